"""Time every public call from pandas and polars: python benchmarks/breadth.py [rows ...]

The data are skewed, categorical, clustered and weighted, and also wide for one call. The learner
is least squares, so that what shows is the rest of each call. Run nothing else meanwhile.
"""

import sys
import tempfile
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
from scipy.special import expit

import dmlformula as dml

X = "income + np.log(income) + age + region + job + urban"
OPTIONS = {"learner": "linear", "n_rep": 1, "cluster": "village", "weights": "w"}


def survey(n):
    rng = np.random.default_rng(0)
    unit, period = np.divmod(np.arange(n), 5)
    income, age = rng.lognormal(10, 1, n), rng.integers(18, 90, n)
    z = rng.random(n) < expit(np.log(income) - 10)
    d = rng.random(n) < 0.2 + 0.6 * z
    start = rng.integers(2, 7, n)[unit]
    columns = {
        "y": d + np.log(income) + rng.standard_t(4, n),
        "d": d,
        "z": z,
        "z2": z + rng.standard_normal(n),
    }
    columns |= {
        "income": income,
        "age": age,
        "urban": rng.random(n) < 0.3,
        "w": rng.gamma(3, size=n)[unit],
    }
    columns |= {
        name: np.array([f"{name} {k}" for k in range(count)])[rng.zipf(1.3, n) % count]
        for name, count in (("region", 6), ("job", 12))
    }
    columns |= {"unit": unit, "time": period, "on": period >= start, "village": unit // 4}
    columns |= {f"v{j}": rng.exponential(size=n).astype("float32") for j in range(100)}
    return pd.DataFrame(columns)


def robinson(design, fit):
    y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    u, v = design.y - y_hat, (design.d - d_hat)[:, 0]
    return dml.solve_nonlinear(lambda theta: v * (u - v * theta), start=0.0)


def fits(data):
    plain, keys = f"y ~ d | {X}", {"unit": "unit", "time": "time"}
    return {
        "plr": lambda: dml.plr(plain, data, **OPTIONS),
        "plr, 100 more controls": lambda: dml.plr(
            plain + "".join(f" + v{j}" for j in range(100)), data, **OPTIONS
        ),
        "plr, two-way clusters": lambda: dml.plr(
            plain, data, **OPTIONS | {"cluster": ["village", "age"]}
        ),
        "plr, hac": lambda: dml.plr(plain, data, **OPTIONS | {"cluster": None}, hac=10),
        "irm": lambda: dml.irm(plain, data, **OPTIONS),
        "pliv": lambda: dml.pliv(f"{plain} | z + z2", data, **OPTIONS),
        "iivm": lambda: dml.iivm(f"{plain} | z", data, **OPTIONS),
        "plpr": lambda: dml.plpr(plain, data, **keys, **OPTIONS),
        "did": lambda: dml.did(f"y ~ on | {X}", data, **keys, **OPTIONS),
        "qte": lambda: dml.qte(plain, data, quantiles=0.5, **OPTIONS),
        "estimate": lambda: dml.estimate(robinson, plain, data, **OPTIONS),
        "compare": lambda: dml.compare(dml.plr, plain, data, ["linear", "lasso"], n_rep=1),
    }


def methods(done, path):
    plr, irm, pliv, did = (done[name] for name in ("plr", "irm", "pliv", "did"))
    curve = irm.cate("bs(age, df=4)")
    return {
        "summaries and tables": lambda: (irm.summary().as_html(), dml.table([plr, irm]).as_latex()),
        "tests and bands": lambda: (
            did.conf_int(joint=True),
            did.p_adjust(),
            did.pretrend_test(),
            plr.t_test("d = 1"),
        ),
        "instrument tests": lambda: (pliv.first_stage, pliv.robust_conf_set(), pliv.overid_test()),
        "output by row": lambda: (irm.predictions(), irm.influence(), irm.resid, irm.folds()),
        "gate": lambda: irm.gate("region"),
        "gate, IV": lambda: pliv.gate("region"),
        "cate": lambda: irm.cate("bs(age, df=4)"),
        "predict, all rows, joint": lambda: curve.predict(joint=True),
        "sensitivity, with a benchmark": lambda: plr.sensitivity(benchmark="income").summary(),
        "aggregate": lambda: did.aggregate("event"),
        "five plots": lambda: (
            curve.plot(),
            did.plot(),
            plr.plot_splits(),
            irm.plot_overlap(),
            plr.plot_residuals(),
            plt.close("all"),
        ),
        "save and load": lambda: (did.save(path), dml.load(path)),
    }


def timed(calls, times, column):
    done = {}
    for name, call in calls.items():
        start = time.perf_counter()
        done[name] = call()
        times.setdefault(column, {})[name] = time.perf_counter() - start
    return done


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plt.switch_backend("agg")
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        # The first pass loads the code, and is overwritten.
        for n in (1_000, *map(int, sys.argv[1:] or (1_000, 100_000, 1_000_000))):
            frame = survey(n)
            for kind, data in (("pandas", frame), ("polars", pl.from_pandas(frame))):
                column = f"{n:,} {kind}"
                timed(
                    methods(timed(fits(data), times, column), f"{folder}/fit.json"), times, column
                )
    print(pd.DataFrame(times).round(3).to_string())
