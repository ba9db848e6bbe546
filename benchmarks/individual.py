"""Individual effects and rules beside grf, EconML and DoubleML.

    python benchmarks/individual.py acic FOLDER [--first 0]    # accuracy; FOLDER as in acic.py
    python benchmarks/individual.py setups [--draws 10]        # Nie and Wager's four setups
    python benchmarks/individual.py forest [--rows 5000]       # speed, given the same nuisances
    python benchmarks/individual.py tests [--draws 200]        # size, power, the value's coverage
    python benchmarks/individual.py search                     # speed of one search of depth 2

grf needs `Rscript` on the path. `--alone` leaves out the peers.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from designs import frame
from joblib import Parallel, delayed
from scipy.special import expit

import dmlformula as dml

GRF = """
library(grf); files <- commandArgs(TRUE); data <- read.csv(files[1]); set.seed(1)
x <- as.matrix(data[, !names(data) %in% c("y", "d", "l", "m", "group")])
grow <- function(rows) causal_forest(x[rows, ], data[["y"]][rows], data[["d"]][rows],
    data[["l"]][rows], data[["m"]][rows], clusters = data[["group"]][rows])
"""
GRF_EFFECTS = """
seconds <- system.time(found <- predict(grow(TRUE), estimate.variance = TRUE))[[3]]
write.csv(data.frame(effect = found$predictions, se = sqrt(found$variance.estimates), seconds),
          files[2])
"""
# As its manual advises, groups and RATE take their ranks from one half and are judged on the other.
GRF_TESTS = """
half <- seq_len(nrow(x)) <= nrow(x) / 2; judge <- grow(!half)
ranks <- rank(predict(grow(half), x[!half, ])$predictions, ties.method = "random") / sum(!half)
rate <- function(target)
    with(rank_average_treatment_effect(judge, ranks, target), estimate / std.err)
top <- average_treatment_effect(judge, subset = ranks > 0.8)
bottom <- average_treatment_effect(judge, subset = ranks <= 0.2)
write.csv(data.frame(calibration = test_calibration(grow(TRUE))[2, 3], AUTOC = rate("AUTOC"),
    Qini = rate("QINI"), ends = (top[1] - bottom[1]) / sqrt(top[2]^2 + bottom[2]^2)), files[2])
"""


def grf(data, task=GRF_EFFECTS):
    """Its default forest. Columns l and m, if there are any, are the nuisances."""
    with tempfile.TemporaryDirectory() as folder:
        script, given, found = (Path(folder, name) for name in ("run.R", "in.csv", "out.csv"))
        script.write_text(GRF + task)
        pd.get_dummies(data, dtype=float).to_csv(given, index=False)
        subprocess.run(["Rscript", script, given, found], check=True)
        return pd.read_csv(found, index_col=0).reset_index(drop=True)


def econml(data):
    from econml.dml import CausalForestDML

    x = pd.get_dummies(data.drop(columns=["y", "d"]), dtype=float).to_numpy()
    forest = CausalForestDML(discrete_treatment=True, n_estimators=2000, random_state=0)
    return forest.fit(data.y, data.d, X=x).effect(x)


def setup(name, rng, n=2000, p=12, spread=1.0):
    """Data, true effects and nuisances after Nie and Wager (2021, Biometrika 108, section 4)."""
    x = rng.random((p, n)) if name == "A" else rng.standard_normal((p, n))
    wave, sums = np.sin(np.pi * x[0] * x[1]), np.maximum([x[:3].sum(axis=0), x[3] + x[4]], 0)
    base, e, tau = {
        "A": (
            wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2,
            wave.clip(0.1, 0.9),
            x[:2].mean(axis=0),
        ),
        "B": (np.maximum(x[0] + x[1], x[2]).clip(0) + sums[1], 0.5, x[0] + np.logaddexp(0, x[1])),
        "C": (2 * np.logaddexp(0, x[:3].sum(axis=0)), expit(-x[1] - x[2]), np.ones(n)),
        "D": (sums.mean(axis=0), 1 / (1 + np.exp(-x[0]) + np.exp(-x[1])), sums[0] - sums[1]),
    }[name]
    d, tau = 1 * (rng.random(n) < e), spread * tau
    data = frame(x, y=base + (d - 0.5) * tau + rng.standard_normal(n), d=d)
    return data, tau, {"l": base + (e - 0.5) * tau, "m": e + np.zeros(n)}


def rmse(effects, tau):
    return np.sqrt(np.mean((effects - tau) ** 2))


def covers(found, tau):
    return (np.abs(found.effect - tau) < 1.96 * found.se).where(found.se.notna()).mean()


def accuracy(data, tau, given):
    fit = dml.irm("y ~ d | .", data, n_rep=given.n_rep)
    forests = {"forest": fit.iate(learner="causal-forest").predict()}
    row = {"default": rmse(fit.iate().effects, tau)}
    if not given.alone:
        forests["grf"], row["EconML"] = grf(data), rmse(econml(data), tau)
    for name, found in forests.items():
        row[name] = rmse(found.effect, tau)
        row[f"{name} covers"] = covers(found, tau)
    return row


def acic(given):
    with np.load(given.folder / "draws.npz") as stored:
        z, y, tau = stored["z"], stored["y"].astype(float), stored["mu1"] - stored["mu0"]
    x, rows = pd.read_csv(given.folder / "x.csv"), {}
    for k in range(given.first, given.first + 77, 7):
        rows[k] = accuracy(x.assign(y=y[k] / y[k].std(), d=1 * z[k]), tau[k] / y[k].std(), given)
    return pd.DataFrame(rows).assign(mean=lambda table: table.mean(axis=1)).T


def setups(given):
    def mean(name):
        draws = (setup(name, np.random.default_rng([2021, k])) for k in range(given.draws or 10))
        return pd.DataFrame(accuracy(data, tau, given) for data, tau, _ in draws).mean()

    return pd.DataFrame({name: mean(name) for name in "ABCD"}).T


def timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def forest(given):
    from econml.grf import CausalForest

    data, tau, known = setup("D", np.random.default_rng(2019), given.rows, 20)
    learner = {"outcome": dml.Known(known["l"]), "treatment": dml.Known(known["m"])}
    fit = dml.plr("y ~ d | .", data, learner=learner)
    fit.iate(learner=dml.CausalForest(1))
    ours, seconds = timed(lambda: fit.iate(learner="causal-forest").predict())
    found = {"dmlformula": ours.assign(seconds=seconds)}
    if not given.alone:
        x = data.drop(columns=["y", "d"]).to_numpy()
        peer = CausalForest(given.econml_trees, min_samples_leaf=5)
        v, u = data.d - known["m"], data.y - known["l"]
        effect, seconds = timed(lambda: peer.fit(x, v, u).oob_predict(x)[:, 0])
        found["EconML"] = pd.DataFrame({"effect": effect, "se": np.nan, "seconds": seconds})
        found["grf"] = grf(data.assign(**known))
    rows = {name: [x.seconds[0], rmse(x.effect, tau), covers(x, tau)] for name, x in found.items()}
    return pd.DataFrame(rows, ["seconds", "RMSE", "covers"]).T


def one_test(spread, clustered, seed, alone):
    """Rejections at 5%, two-sided; and one-sided, as grf's test is."""
    warnings.simplefilter("ignore")
    rng, n, new = np.random.default_rng([2025, seed]), 1000, 20_000
    data, tau, _ = setup("D", rng, n + new, 6, spread)
    data, fresh = data[:n].copy(), data[n:]
    if clustered:
        data["group"] = np.arange(n) // 10
        shocks = rng.normal(0, 0.5, (2, n // 10))[:, data.group]
        data["y"] += shocks[0] + shocks[1] * data.d
    fit = dml.irm("y ~ d | .", data, cluster="group" if clustered else None, n_rep=1, n_jobs=1)
    found, rule = fit.iate(), fit.policy()
    line, groups, rate = found.calibration(), found.sorted_groups(), found.rate()
    low, high = rule.conf_int().loc["over nobody"]
    row = {
        "calibration": line.pvalues["slope"] < 0.05,
        "groups": groups.equality_test().pvalue < 0.05,
        "Q5 - Q1": groups.t_test("Q5 = Q1").pvalue < 0.05,
        **(rate.pvalues < 0.05),
        "value covers": low <= np.mean(rule.predict(fresh).to_numpy() * tau[n:]) <= high,
        "calibration, one-sided": line.tvalues["slope"] > 1.645,
    }
    if alone or not spread:
        return row
    t = grf(data, GRF_TESTS).iloc[0]
    return row | {
        "grf: calibration, one-sided": t.calibration > 1.645,
        "grf: Q5 - Q1": abs(t.ends) > 1.96,
        **(abs(t[["AUTOC", "Qini"]]) > 1.96).add_prefix("grf: "),
    }


def tests(given):
    rows = {}
    for spread in (0, 0.25):
        for clustered in (False, True):
            seeds = range(given.first, given.first + (given.draws or 200))
            draws = Parallel(-1)(
                delayed(one_test)(spread, clustered, k, given.alone) for k in seeds
            )
            rows[f"spread {spread}, clustered {clustered}"] = (
                pd.DataFrame(draws).astype(float).mean()
            )
    return pd.DataFrame(rows)


def search(_):
    from doubleml.utils import DoubleMLPolicyTree

    from dmlformula.learning.trees.binning import MAX_BINS, bin_column
    from dmlformula.postestimation.individual.policy import Search
    from dmlformula.postestimation.individual.variables import Offered
    from dmlformula.runtime.parallel import on_threads

    data, tau, _ = setup("D", rng := np.random.default_rng(2020), 100_000, 20)
    x, signal = data.drop(columns=["y", "d"]), tau + rng.normal(0, 2, len(tau))

    def ours():
        offered = [Offered(name, name, x[name].to_numpy()) for name in x]
        with on_threads(None) as workers:
            codes = np.array(workers.map(lambda own: bin_column(own.values, MAX_BINS), offered))
            return Search(offered, codes, 2, np.inf).tree(
                signal[:, None], np.ones(len(x)), workers
            )[1]

    def greedy():
        return DoubleMLPolicyTree(signal, x, depth=2).fit().policy_tree.predict(x)

    found = {call.__name__: [timed(call) for _ in range(5)] for call in (ours, greedy)}
    rows = {
        name: [min(s for _, s in runs), np.mean(runs[0][0] * tau)] for name, runs in found.items()
    }
    return pd.DataFrame(rows, ["seconds", "true gain"]).T


if __name__ == "__main__":
    parts = {part.__name__: part for part in (acic, setups, forest, tests, search)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?")
    for option, default in (("first", 0), ("draws", None), ("rows", 5000), ("n-rep", None)):
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--econml-trees", type=int, default=2000, help="fewer give a lower bound")
    parser.add_argument("--alone", action="store_true")
    warnings.simplefilter("ignore")
    arguments = parser.parse_args()
    print(parts[arguments.part](arguments).round(3).to_string())
