"""The ACIC 2016 competition, against its published entries: python benchmarks/acic.py FOLDER

The data are those of Dorie, Hill, Shalit, Scott and Cervone (2019, Statistical Science 34(1)), from
the GitHub repository vdorie/aciccomp, and do not ship. FOLDER holds:

- x.csv, the controls;
- draws.npz, with a row for each draw in z, y, mu0, mu1 and e: the treatment, the outcome, its true
  means and the true propensity;
- entries.csv, with the columns draw, entry, estimate, lower and upper.

The target is the mean effect on the treated rows. Errors are in standard deviations of the outcome.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from designs import Draw
from intervals import oracle
from joblib import Parallel, delayed


def one_draw(x, z, y, mu0, mu1, e):
    warnings.simplefilter("ignore")
    known = {"outcome": np.column_stack([mu0, mu1]), "treatment": e}
    draw = Draw(x.assign(y=y, d=z), known, "irm", options={"estimand": "att"})
    return {"The default": draw.call(n_rep=1, n_jobs=1), "The true nuisances": oracle(draw)}


def scores(folder):
    with np.load(folder / "draws.npz") as stored:
        z, y, mu0, mu1, e = (stored[name].astype(float) for name in ("z", "y", "mu0", "mu1", "e"))
    x = pd.read_csv(folder / "x.csv")
    fits = Parallel(-1)(delayed(one_draw)(x, *row) for row in zip(z, y, mu0, mu1, e, strict=True))
    ours = [(k, name, *limits) for k, fit in enumerate(fits) for name, limits in fit.items()]
    ours = pd.DataFrame(ours, columns=["draw", "entry", "estimate", "lower", "upper"])
    every = pd.concat([ours, pd.read_csv(folder / "entries.csv")], ignore_index=True)
    truth, scale = np.average(mu1 - mu0, axis=1, weights=z)[every.draw], y.std(axis=1)[every.draw]
    each = {
        "RMSE": ((every.estimate - truth) / scale) ** 2,
        "Coverage, %": 100.0 * ((every.lower <= truth) & (truth <= every.upper)),
        "Length": (every.upper - every.lower) / scale,
    }
    means = pd.DataFrame(each).groupby(every.entry).mean()
    return means.assign(RMSE=np.sqrt(means.RMSE)).sort_values("RMSE")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(scores(parser.parse_args().folder).round(4).to_string())
