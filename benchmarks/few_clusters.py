"""Coverage and power with few or unequal clusters: the jackknife beside the plain sandwich.

python benchmarks/few_clusters.py [--draws 500] [--seed 0] [--unseen] [--only TEXT]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import dmlformula as dml

STATES = np.maximum(8, 30 * np.exp(np.random.default_rng(3).normal(0, 1.1, 30))).astype(int)
SCHOOLS = np.geomspace(10, 120, 24).astype(int)
FIRMS = (400 / np.arange(1, 41)).astype(int)
FAST = {"learner": "linear", "n_rep": 1, "n_jobs": 1}


def rows(rng, sizes, treated=None):
    """No effect. A control, the treatment and the error each have a part that a cluster shares.

    With `treated`, that many clusters are drawn to get a treatment of one, and the others none.
    """
    g = np.repeat(np.arange(len(sizes)), sizes)
    own, shared = rng.standard_normal((4, len(g))), rng.standard_normal((4, len(sizes)))[:, g]
    x, z = own[0] + 0.5 * shared[0], shared[3] + 0.3 * own[3]
    d = shared[1] + 0.3 * (x + own[1])
    if treated:
        d = 1.0 * (rng.permutation(len(sizes)) < treated)[g]
    error = 0.5 * shared[2] + own[2]
    return pd.DataFrame({"y": x + error, "d": d, "x": x, "z": z, "g": g, "error": error})


def first(result):
    return result.conf_int().to_numpy()[0]


def effect(model, sizes, treated=None, controls="x", weighted=False, **options):
    def draw(rng, small_sample):
        data = rows(rng, sizes, treated)
        weights = rng.lognormal(sigma=0.7, size=len(data)) if weighted else None
        data["y"] = data.error if controls == "1" else data.y
        keys = {"cluster": "g", "weights": weights, "small_sample": small_sample}
        return first(model(f"y ~ d | {controls}", data, **FAST | keys | options))

    return draw


def instrumented(sizes, treated=None, strength=1.0, robust=False):
    def draw(rng, small_sample):
        data, model = rows(rng, sizes, treated), dml.iivm if treated else dml.pliv
        noise = 0.5 * data.error + rng.standard_normal(len(data))
        if treated:
            data["z"], data["d"] = data.d, 1.0 * (3 * data.d - 1.5 + noise > 0)
        else:
            data["d"] = strength * data.z + noise
        fit = model("y ~ d | x | z", data, cluster="g", small_sample=small_sample, **FAST)
        if not robust:
            return first(fit)
        pieces = fit.robust_conf_set()
        return next((piece for piece in pieces if piece[0] <= 0 <= piece[1]), pieces[0])

    return draw


def group(sizes, count, years=None, predicted=False):
    """The effect in one of several groups of clusters, from `gate` or from `cate`'s `predict`."""

    def draw(rng, small_sample):
        data, cluster = rows(rng, sizes), "g"
        data["d"] += rng.standard_normal(len(data))
        data["last"] = 1.0 * (data.g % count == count - 1)
        if years:
            data["year"], cluster = rng.integers(years, size=len(data)), ["g", "year"]
            data["y"] += 0.5 * rng.standard_normal(years)[data.year]
        fit = dml.plr("y ~ d | x", data, cluster=cluster, small_sample=small_sample, **FAST)
        if predicted:
            return fit.cate("last").predict({"last": [1.0]}).to_numpy()[0, 2:]
        return first(fit.gate(data.g % count))

    return draw


def policy(sizes, treated, model, controls="1"):
    """Units within states over four periods, and a law that some states pass in the third."""

    def draw(rng, small_sample):
        units = rows(rng, sizes, treated)
        unit, time = np.divmod(np.arange(4 * len(units)), 4)
        data = units.iloc[unit].assign(unit=unit, time=time).reset_index(drop=True)
        data["d"] *= time >= 2
        shocks = 0.3 * rng.standard_normal((len(sizes), 4)).cumsum(axis=1)
        data["y"] += shocks[data.g, time] + rng.standard_normal(len(data))
        keys = FAST | {"cluster": "g", "small_sample": small_sample}
        if model is dml.plr:
            return first(dml.plr(f"y ~ d | {controls}", data, absorb="unit + time", **keys))
        fit = model(f"y ~ d | {controls}", data, unit="unit", time="time", **keys)
        return first(fit.aggregate("overall") if model is dml.did else fit)

    return draw


DESIGNS = {
    "`plr`, 30 very unequal clusters": effect(dml.plr, STATES),
    "`plr`, 10 equal clusters": effect(dml.plr, [30] * 10),
    "`plr`, 3 of 40 treated, no controls": effect(dml.plr, [20] * 40, 3, "1"),
    "`irm`, 5 of 40 treated, no controls": effect(dml.irm, [20] * 40, 5, "1"),
    "`irm`, 6 of 30 unequal treated": effect(dml.irm, STATES, 6),
    "`pliv`, 30 very unequal clusters": instrumented(STATES),
    "`gate`, 4 equal clusters of 20": group([30] * 20, 5),
    "`did`, 12 of 30 unequal states treated": policy(STATES // 4, 12, dml.did),
    "`did`, 4 of 30 equal states treated": policy([8] * 30, 4, dml.did),
}
UNSEEN = {
    "`plr`, 40 clusters by Zipf's law": effect(dml.plr, FIRMS),
    "`plr`, IV-type score, 24 uneven clusters, weights": effect(
        dml.plr, SCHOOLS, weighted=True, score="iv-type"
    ),
    "`plr`, 100 equal clusters": effect(dml.plr, [10] * 100),
    "`plr`, fixed effects, 4 of 24 uneven states treated": policy(SCHOOLS // 5, 4, dml.plr),
    "`plpr`, 8 of 40 Zipf states treated": policy(FIRMS // 8, 8, dml.plpr),
    "`irm`, ATT, 6 of 24 uneven treated": effect(dml.irm, SCHOOLS, 6, estimand="att"),
    "`irm`, 8 of 40 Zipf treated, no controls": effect(dml.irm, FIRMS, 8, "1"),
    "`iivm`, 8 of 24 uneven assigned": instrumented(SCHOOLS, 8),
    "`pliv`, 40 Zipf clusters": instrumented(FIRMS),
    "The same, weak, `robust_conf_set`": instrumented(FIRMS, strength=0.15, robust=True),
    "`qte`, median, 8 of 24 uneven treated": effect(dml.qte, SCHOOLS, 8, "1", quantiles=0.5),
    "`gate`, 6 uneven clusters of 24, two-way with 12 years": group(SCHOOLS, 4, years=12),
    "`predict` for 4 uneven clusters of 24": group(SCHOOLS, 6, predicted=True),
    "`did`, 19 of 24 uneven states treated": policy(SCHOOLS // 5, 19, dml.did),
    "`did`, 6 of 40 Zipf states treated, a control": policy(FIRMS // 8, 6, dml.did, "x"),
}


def row(name, design, seeds):
    """The power is the chance that an interval leaves out an effect of 0.5."""
    cells = []
    for small_sample in (False, True):
        low, high = np.array([design(np.random.default_rng(s), small_sample) for s in seeds]).T
        covers, power = np.mean((low <= 0) & (high >= 0)), np.mean((high < 0.5) | (low > 0.5))
        cells += [f"{100 * covers:.1f}", f"{100 * power:.0f}"]
    return f"| {name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unseen", action="store_true", help="designs not used in development")
    parser.add_argument("--only", default="", help="designs whose name has this text")
    given = parser.parse_args()
    warnings.simplefilter("ignore", dml.DMLWarning)
    print("| Design | Sandwich covers, % | Its power, % | Jackknife covers, % | Its power, % |")
    print("|---|--:|--:|--:|--:|")
    for name, design in (UNSEEN if given.unseen else DESIGNS).items():
        if given.only in name:
            print(row(name, design, range(given.seed, given.seed + given.draws)), flush=True)
