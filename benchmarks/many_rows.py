"""Coverage where rows are many: python benchmarks/many_rows.py ROWS [--first 0] [--draws 36]

Each number is a design with 5 to 24 controls and a nonlinear shape of confounding; every third is
fitted by `irm`. Beyond a million rows the data are a dask frame, so the learners see a sample.
"Plain" is the interval from the influence values alone, without the allowance for the learners.
"""

import argparse
import re
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
from further_models import SHAPES
from scipy.special import expit
from shapes import confounders, controls

import dmlformula as dml


def one_draw(number, rows):
    rng = np.random.default_rng([19, number])
    x = controls(rng, rows, rng.integers(5, 25))
    m, g = confounders(rng, SHAPES[number // 3 % len(SHAPES)], x) * rng.uniform(0.7, 2)
    model, d = dml.plr, m + rng.standard_normal(rows)
    if number % 3 == 2:
        model, d = dml.irm, rng.random(rows) < 0.05 + 0.9 * expit(m)
    columns = {f"x{j + 1}": values for j, values in enumerate(x)}
    data = pd.DataFrame(columns | {"d": d, "y": 0.5 * d + g + rng.standard_normal(rows)})
    fit = model("y ~ d | .", dd.from_pandas(data, 10, sort=False) if rows > 10**6 else data)
    said = re.search(r"up to ([\d.]+) times", " ".join(str(fit).split()))
    z, factor = (fit.params.iloc[0] - 0.5) / fit.bse.iloc[0], float(said[1]) if said else 1.0
    return {"model": model.__name__, "z": z, "plain z": z * factor, "factor": factor}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--draws", type=int, default=36)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    found = pd.DataFrame(one_draw(given.first + k, given.rows) for k in range(given.draws))
    print(
        found.round(2).to_string(),
        "\nCovered:",
        (found[["z", "plain z"]].abs() < 1.96).sum().to_dict(),
    )
    print("The factor's quartiles:", found.factor.quantile([0, 0.25, 0.5, 0.75, 1]).tolist())
