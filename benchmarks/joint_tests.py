"""The size and power of joint tests and bands where the treated units or the clusters are few.

python benchmarks/joint_tests.py [--draws 500] [--seed 0] [--unseen]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.signal import lfilter

import dmlformula as dml

CASTLE = [7] + [8] * 13 + [9] * 4 + [10] * 2 + [11] + [0] * 29


def panel(rng, starts, periods, trend, persistence=0.0, treated_sd=1.0):
    """No effect; before the treatment the treated drift by `trend` over all the periods."""
    starts = np.array(starts)
    unit, time = np.divmod(np.arange(len(starts) * periods), periods)
    noise = lfilter([1], [1, -persistence], rng.standard_normal((len(starts), periods))).ravel()
    treated, x = starts[unit] > 0, rng.standard_normal(len(starts))[unit]
    y = np.where(treated, treated_sd, 1) * noise + trend * treated * time / periods
    d = treated & (time + 1 >= starts[unit])
    return pd.DataFrame({"unit": unit, "time": time + 1, "y": y, "d": d, "x": x})


def pretrends(starts, periods, controls="1", control="never", **errors):
    def draw(rng, shift):
        data = panel(rng, starts, periods, 2 * shift, **errors)
        keys = {"unit": "unit", "time": "time", "control": control}
        cells = dml.did(f"y ~ d | {controls}", data, **keys, learner="lasso", n_rep=1, n_jobs=1)
        event = cells.aggregate("event")
        return cells.pretrend_test().pvalue < 0.05, misses(event)

    return draw


def misses(result):
    band = result.conf_int(joint=True)
    return bool(((band[0] > 0) | (band[1] < 0)).any())


def treatments(count, clusters):
    def draw(rng, shift):
        cluster = np.repeat(np.arange(clusters), 20)
        d = rng.standard_normal((count, len(cluster)))
        y = rng.standard_normal(clusters)[cluster] + rng.standard_normal(len(cluster))
        data = {f"d{j}": d[j] for j in range(count)} | {"y": y + shift * 0.15 * d.sum(axis=0)}
        fit = dml.plr(f"y ~ {' + '.join(list(data)[:-1])} | 1", data, cluster=cluster)
        return fit.wald_test(np.eye(count)).pvalue < 0.05, misses(fit)

    return draw


def groups(count, clusters):
    def draw(rng, shift):
        cluster = np.repeat(np.arange(clusters), 20)
        d, group = rng.standard_normal(len(cluster)), cluster % count
        y = shift * 0.6 * d * (group % 2) + rng.standard_normal(len(cluster))
        found = dml.plr("y ~ d | 1", {"y": y, "d": d}, cluster=cluster).gate(group)
        return found.equality_test().pvalue < 0.05, misses(found)

    return draw


def survey(starts, periods, states=None, weighted=False, repeated=False, skewed=False):
    """Unit effects, trends that follow a control, and the default's repeated splits."""

    def draw(rng, shift):
        data = panel(rng, starts, periods, 2 * shift, persistence=0.5)
        data["y"] += rng.standard_normal(len(starts))[data.unit] + data.x * data.time / periods
        keys = {} if repeated else {"unit": "unit"}
        if skewed:
            data["y"] += rng.lognormal(size=len(data))
        if weighted:
            keys["weights"] = rng.lognormal(sigma=0.7, size=len(starts))[data.unit]
        if states:
            keys["cluster"] = state = data.unit.to_numpy() * states // len(starts)
            data["y"] += 0.5 * rng.standard_normal((states, periods))[state, data.time - 1]
        data["start"] = np.array(starts)[data.unit]
        keys |= {"time": "time", "cohort": "start", "learner": "linear", "n_rep": 3, "n_jobs": 1}
        cells = dml.did("y ~ d | x", data, **keys)
        return cells.pretrend_test().pvalue < 0.05, misses(cells.aggregate("event"))

    return draw


def uneven(count, clusters, weighted=False, years=None):
    """Effects by group, where the clusters' sizes differ and the treatment is alike within them."""

    def draw(rng, shift):
        cluster = np.repeat(np.arange(clusters), np.geomspace(8, 80, clusters).astype(int))
        x, noise, own = rng.standard_normal((3, len(cluster)))
        shared, level = rng.standard_normal((2, clusters))[:, cluster]
        d, group = x + own + shared, cluster % count
        y = shift * 0.6 * d * (group % 2) + x + level + noise
        keys = {"cluster": "cluster", "learner": "linear", "n_rep": 3, "n_jobs": 1}
        data = {"y": y, "d": d, "x": x, "cluster": cluster}
        if weighted:
            keys["weights"] = rng.lognormal(sigma=0.7, size=len(y))
        if years:
            data["year"] = rng.integers(years, size=len(y))
            data["y"] = y + rng.standard_normal(years)[data["year"]]
            keys["cluster"] = ["cluster", "year"]
        found = dml.plr("y ~ d | x", data, **keys).gate(group)
        return found.equality_test().pvalue < 0.05, misses(found)

    return draw


def one_cohort(treated, periods, **options):
    return pretrends([periods] * treated + [0] * (50 - treated), periods, **options)


DESIGNS = {
    "The castle laws' cohorts": pretrends(CASTLE, 11),
    "The same, with a control": pretrends(CASTLE, 11, "x"),
    "The same, against the not yet treated": pretrends(CASTLE, 11, control="notyet"),
    **{
        f"{treated} of 50 treated, {periods} periods": one_cohort(treated, periods)
        for treated in (1, 5, 12, 25)
        for periods in (3, 20)
    },
    "38 of 50 treated, 10 periods": one_cohort(38, 10),
    "5 of 50, 12 periods, random walks": one_cohort(5, 12, persistence=1.0),
    "5 of 50, 12 periods, twice as noisy": one_cohort(5, 12, treated_sd=2.0),
    "10 treatments, 15 clusters": treatments(10, 15),
    "8 groups of 5 clusters": groups(8, 40),
    "4 groups of 8 uneven clusters, two-way with 15 years": uneven(4, 32, years=15),
}
THREE = [4] * 3 + [6] * 6 + [7] * 9 + [0] * 42
STATES = np.repeat([5] * 4 + [6] * 4 + [0] * 22, 8).tolist()
UNSEEN = {
    "Cohorts of 3, 6 and 9 among 60": survey(THREE, 8),
    "The same, skewed errors": survey(THREE, 8, skewed=True),
    "The same, weighted": survey(THREE, 8, weighted=True),
    "8 of 30 states treated, 8 units in each": survey(STATES, 7, states=30),
    "The same, as cross-sections": survey(STATES, 7, states=30, repeated=True),
    "4 groups of 8 uneven clusters": uneven(4, 32),
    "The same, with weights": uneven(4, 32, weighted=True),
    "3 groups of 15 uneven clusters, two-way with 10 years": uneven(3, 45, years=10),
}


def rates(design, shift, seeds):
    warnings.simplefilter("ignore", dml.DMLWarning)
    return 100 * np.mean([design(np.random.default_rng(seed), shift) for seed in seeds], axis=0)


def row(name, design, seeds):
    (size, missed), (power, _) = (rates(design, shift, seeds) for shift in (0, 1))
    return f"| {name} | {size:.1f} | {power:.0f} | {100 - missed:.1f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unseen", action="store_true", help="designs not used in development")
    parser.add_argument("--only", default="", help="the designs whose names hold this text")
    given = parser.parse_args()
    designs = UNSEEN if given.unseen else DESIGNS
    designs = {name: design for name, design in designs.items() if given.only in name}
    seeds = range(given.seed, given.seed + given.draws)
    print("| Design | Size, % | Power, % | Joint band covers, % |\n|---|--:|--:|--:|")
    print(*Parallel(-1)(delayed(row)(*named, seeds) for named in designs.items()), sep="\n")
