"""Start-up, cores, rows, memory and derived results: python benchmarks/scaling.py [section ...]

Run nothing else meanwhile. The memory section needs Linux.
"""

import cProfile
import os
import pstats
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from jobs import FOREST, boosting, ours
from problems import DICTIONARY, pension, simulated
from speed import best_time

import dmlformula as dml

OURS = """import dmlformula as dml; d = dml.datasets.load_401ksubs()
print(dml.plr('nettfa ~ e401k | inc + age + fsize', d, learner={!r}))"""
THEIRS = """import doubleml, pandas, sklearn.linear_model as lm; d = pandas.read_csv({!r})
data = doubleml.DoubleMLData(d, 'nettfa', 'e401k', ['inc', 'age', 'fsize'])
print(doubleml.DoubleMLPLR(data, lm.LinearRegression(), lm.LinearRegression()).fit())"""


def startup():
    def process(code, **variables):
        command = [sys.executable, "-c", code]
        return lambda: subprocess.run(
            command, env=os.environ | variables, check=True, capture_output=True
        )

    with tempfile.TemporaryDirectory() as empty:
        default = process(OURS.format("auto"), NUMBA_CACHE_DIR=empty)
        print(f"First default call, compiling: {best_time(default):.1f} s")
        print(f"A later process, default: {best_time(default, 5):.2f} s")
    print(f"A later process, linear: {best_time(process(OURS.format('linear')), 5):.2f} s")
    theirs = process(THEIRS.format(str(dml.datasets.loaders.SHIPPED / "401ksubs.csv")))
    print(f"DoubleML's import and first linear fit: {best_time(theirs, 5):.2f} s")


def cores():
    for title, problem, learner, n_rep in [
        ("Default, 401(k)", pension(), "auto", 5),
        ("Default, 1,000,000 x 50", simulated(10**6, 50), "auto", 1),
        ("Forest, 401(k)", pension(), dml.Forest(**FOREST), 1),
        ("Boosting, 100,000 x 20", simulated(10**5, 20), boosting(), 1),
        ("Lasso, 275 columns, 20 splits", pension(DICTIONARY), "lasso", 20),
        ("Lasso, 1,000,000 x 50", simulated(10**6, 50), "lasso", 1),
    ]:
        ours(learner)(problem.head())()
        one, two = (
            best_time(ours(learner, n_rep=n_rep, n_jobs=jobs)(problem), 3) for jobs in (1, 2)
        )
        print(f"{title}: {one:.2f} s on one core, {two:.2f} s on two, {one / two:.2f}x")


def rows():
    problems = [simulated(10**k, 20) for k in (4, 5, 6)]
    forest = dml.Forest(**FOREST | {"n_estimators": 8})
    for learner in ("linear", "lasso", "rlasso", forest, boosting(n_estimators=30), "auto"):
        times = [best_time(ours(learner)(problem), 1) for problem in problems]
        growth = ", ".join(f"{x:.1f}x" for x in np.divide(times[1:], times[:-1]))
        name = getattr(learner, "name", learner)
        print(f"{name}, 10^4 to 10^6 rows: {np.round(times, 3)} s; {growth}")


def extra_megabytes(call):
    def read(key):
        return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000

    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    call()
    return read("VmHWM") - before


def memory():
    problem = simulated(10**6, 50)
    ours("lasso")(problem.head())()
    print(f"The data: {problem.data.memory_usage().sum() / 1e6:.0f} MB")
    for n_rep in (1, 20, 40):
        extra = extra_megabytes(ours("lasso", n_rep=n_rep)(problem))
        print(f"Lasso, {n_rep} splits: {extra:.0f} MB more")


def checks():
    call, profile = ours("lasso")(simulated(10**6, 50)), cProfile.Profile()
    call()
    profile.runcall(call)
    stats = pstats.Stats(profile).get_stats_profile().func_profiles
    spent = sum(
        stats[name].cumtime
        for name in ("check_design", "check_finite", "complete_rows", "controls_from")
    )
    print(f"Checks: {spent:.3f} s of a lasso fit's {stats['plr'].cumtime:.3f} s at 1,000,000 x 50")


def interrupt():
    # A shell starts background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    problem = simulated(10**6, 20)
    for learner in ("auto", "forest", "boosting", "tree", "nnet", peers.lightgbm(None)):
        ours(learner)(problem.head())()
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        start = time.perf_counter()
        try:
            ours(learner, n_rep=2)(problem)()
        except KeyboardInterrupt:
            late = time.perf_counter() - start - 2
            print(f"Ctrl-C, {str(learner)[:13]}, 1,000,000 rows: {late:.2f} s")


def million():
    problem = simulated(10**6, 50)
    ours("auto")(problem.head())()
    start, fit = time.perf_counter(), ours("auto")(problem)()
    seconds, errors = time.perf_counter() - start, fit.diagnostics.query("weight.isna()").rmse
    print(f"Default, 1,000,000 x 50: {seconds:.1f} s, RMSE {errors.to_numpy()[1:].round(4)}")
    call = peers.doubleml("plr", lambda: peers.lightgbm(1), n_jobs_cv=-1)(problem)
    start, fit = time.perf_counter(), call()
    seconds, errors = time.perf_counter() - start, np.ravel([*fit.nuisance_loss.values()])
    print(f"DoubleML with LightGBM, one split: {seconds:.1f} s, RMSE {errors.round(4)}")


def derived():
    import doubleml
    import patsy
    from sklearn.linear_model import LogisticRegression

    data = dml.datasets.make_irm(100_000).assign(group=lambda f: pd.qcut(f.x2, 5, labels=False))
    peer_data = doubleml.DoubleMLData(data, "y", "d", [f"x{j + 1}" for j in range(10)])
    dummies, basis = (
        pd.get_dummies(data.group),
        patsy.dmatrix("bs(x1, df=4)", data, return_type="dataframe"),
    )
    grid = data.iloc[:100]
    for model, kind in ((dml.plr, doubleml.DoubleMLPLR), (dml.irm, doubleml.DoubleMLIRM)):
        mine = model(data.attrs["formula"], data, learner="linear")
        peer = kind(
            peer_data,
            peers.least_squares(),
            LogisticRegression() if model is dml.irm else peers.least_squares(),
        ).fit()
        calls = {
            "gate": (lambda r: r.gate("group").conf_int(), lambda r: r.gate(dummies).confint()),
            "gate, joint": (
                lambda r: r.gate("group").conf_int(joint=True),
                lambda r: r.gate(dummies).confint(joint=True),
            ),
            "cate, with a band": (
                lambda r: r.cate("bs(x1, df=4)").predict(grid, joint=True),
                lambda r: r.cate(
                    patsy.dmatrix("bs(x1, df=4)", data, return_type="dataframe")
                ).confint(basis.iloc[:100], joint=True),
            ),
            "sensitivity": (
                lambda r: r.sensitivity().summary_frame(),
                lambda r: r.sensitivity_analysis(),
            ),
            "benchmark": (
                lambda r: r.sensitivity(benchmark="x1").benchmarks,
                lambda r: r.sensitivity_benchmark(["x1"]),
            ),
            "contours": (
                lambda r: r.sensitivity().plot().figure.clear(),
                lambda r: r.sensitivity_analysis().sensitivity_plot(),
            ),
        }
        for title, pair in calls.items():
            a, b = (
                best_time(lambda f=f, r=r: f(r), 0.5)
                for f, r in zip(pair, (mine, peer), strict=True)
            )
            print(f"{model.__name__}, {title}: {a:.4f} s against {b:.4f} s, {b / a:.1f}x")


SECTIONS = {
    f.__name__: f for f in (startup, memory, cores, rows, checks, interrupt, million, derived)
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
        sys.stdout.flush()
