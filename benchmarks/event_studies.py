"""Time `did` against its peers, and `lp` against separate fits: python benchmarks/event_studies.py

Name `linear`, `default` or `lp` to run fewer. R's did needs `Rscript` on the path, and times
itself without reading the data. diff-diff is no part of the extra `bench`, as installing it takes a
Rust compiler. Run nothing else meanwhile.
"""

import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
from speed import best_time

import dmlformula as dml

UNITS, X = 100_000, [f"x{j + 1}" for j in range(5)]
R_DID = """
data <- data.table::fread(commandArgs(TRUE)[1])
data$cohort <- as.numeric(data$cohort)
cat(system.time(did::att_gt("y", "time", "unit", "cohort", ~ x1 + x2 + x3 + x4 + x5, data,
                            bstrap = FALSE, cband = FALSE, faster_mode = TRUE))[["elapsed"]])
"""


def ours(data, learner):
    return dml.did(f"y ~ d | {' + '.join(X)}", data, unit="unit", time="time", learner=learner)


def r_did(data):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name, index=False)
        return float(subprocess.check_output(["Rscript", "-e", R_DID, file.name]))


def linear(data):
    from diff_diff import CallawaySantAnna

    def peer():
        CallawaySantAnna().fit(data, "y", "unit", "time", "cohort", X)

    mine = best_time(lambda: ours(data, "linear"), 5)
    return {"dmlformula": mine, "diff-diff": best_time(peer, 5), "R's did": r_did(data)}


def default(data):
    import doubleml
    from lightgbm import LGBMClassifier, LGBMRegressor

    def peer():
        coded = data.assign(cohort=data.cohort.replace(0, np.inf))
        given = doubleml.DoubleMLPanelData(coded, "y", "cohort", "time", "unit", X)
        learners = (kind(n_jobs=1, verbose=-1) for kind in (LGBMRegressor, LGBMClassifier))
        fit = doubleml.did.DoubleMLDIDMulti(given, *learners).fit(n_jobs_models=-1)
        cells = fit.gt_combinations
        return fit.coef, [(g, t) for g, _, t in cells]

    def mine():
        fit = ours(data, "auto")
        return fit.params, [eval(name.removeprefix("ATT")) for name in fit.params.index]

    seconds = {}
    for name, call in (("dmlformula", mine), ("DoubleML with LightGBM", peer)):
        start = time.perf_counter()
        effects, cells = call()
        seconds[name] = time.perf_counter() - start
        truth = [data.attrs["event"].get(t - g, 0) for g, t in cells]
        print(f"{name}: RMSE {np.sqrt(np.mean((effects - truth) ** 2)):.4f} in {len(cells)} cells")
    return seconds


def lp(_):
    data = dml.datasets.make_series(1000)
    past = [f"lag({x}, {k})" for x in ("y", "shock", "state") for k in range(1, 5)]

    def separate():
        for h in range(1, 21):
            formula = f"lead(y, {h}) ~ shock | state + {' + '.join(past)}"
            dml.plr(formula, data, time="time")

    def together():
        dml.lp("y ~ shock | state", data, time="time", horizons=19)

    return {"dmlformula": best_time(together, 5), "20 calls of plr": best_time(separate, 5)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ours(dml.datasets.make_did(300), "auto")
    panel = dml.datasets.make_did(UNITS, periods=10)
    jobs = {job.__name__: job for job in (linear, default, lp)}
    for job in map(jobs.get, sys.argv[1:] or jobs):
        seconds = job(panel)
        for name, own in seconds.items():
            print(f"{job.__name__}, {name}: {own:.3g} s, {own / seconds['dmlformula']:.1f}x")
