"""Workers, firms and years beside pyfixest: ``python benchmarks/fixed_effects.py``.

Each year a tenth of the workers move to a nearby firm, so the firms are linked in one long chain,
which is the hard case for removing their effects.
"""

import time
import tracemalloc

import numpy as np
import pandas as pd
import pyfixest as pf

import dmlformula as dml

YEARS = 10
CONTROLS = "x1 + x2 + x3 + x4 + x5"
EFFECTS = "worker + firm + year"


def employment(rows, curved=False, seed=0):
    """The effect of d is 0.5. Workers, firms and years each move x1, d and y.

    With ``curved``, two controls confound nonlinearly too.
    """
    rng = np.random.default_rng(seed)
    workers, firms = rows // YEARS, rows // 100
    moves = (rng.random((workers, YEARS)) < 0.1) * rng.choice(
        [-5, -3, -1, 1, 2, 4], (workers, YEARS)
    )
    firm = ((rng.integers(firms, size=(workers, 1)) + moves.cumsum(axis=1)) % firms).ravel()
    worker, year = np.divmod(np.arange(rows), YEARS)
    effect = rng.standard_normal(workers)[worker] + rng.standard_normal(firms)[firm] + 0.1 * year
    x = rng.standard_normal((5, rows))
    x[0] += 0.5 * effect
    effect += curved * (np.sin(2 * x[3]) + 0.5 * x[4] ** 2)
    d = effect + x[0] - 0.5 * x[1] + rng.standard_normal(rows)
    y = 0.5 * d + effect + x[0] + x[2] + rng.standard_normal(rows)
    controls = {f"x{j + 1}": column for j, column in enumerate(x)}
    return pd.DataFrame({"y": y, "d": d, "worker": worker, "firm": firm, "year": year, **controls})


def ours(data, **options):
    result = dml.plr(f"y ~ d | {CONTROLS}", data, cluster="worker", **options)
    return result.params["d"], result.bse["d"]


def pyfixest(data):
    formula = f"y ~ d + {CONTROLS} | {EFFECTS}"
    result = pf.feols(formula, data, vcov={"CRV1": "worker"}, demeaner=pf.LsmrDemeaner())
    return result.coef()["d"], result.se()["d"]


JOBS = {
    "pyfixest": pyfixest,
    "linear": lambda data: ours(data, absorb=EFFECTS, learner="linear"),
    "default": lambda data: ours(data, absorb=EFFECTS),
    "default, no effects": ours,
}


def measure(job, data, repeats):
    """The estimate, its error, the least of some times, and the peak of Python's memory."""
    tracemalloc.start()
    estimate, se = job(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job(data)
        times.append(time.perf_counter() - start)
    return {"estimate": estimate, "se": se, "seconds": min(times), "MB": peak / 1e6}


if __name__ == "__main__":
    for job in JOBS.values():
        job(employment(30_000))
    for rows in (100_000, 1_000_000):
        data, curved, found = employment(rows), employment(rows, curved=True), {}
        for name, job in JOBS.items():
            found[name] = measure(job, data, 1 if "default" in name else 5)
            if "default" in name:
                found[f"{name}, curved"] = measure(job, curved, 1)
        print(f"{rows:,} rows", pd.DataFrame(found).T.to_string(), sep="\n", flush=True)
