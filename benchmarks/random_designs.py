"""One draw from each of many random designs: python benchmarks/random_designs.py FIRST COUNT

A design's number fixes everything: its model, size, controls, shape, noise, overlap and clusters.
The default was developed on numbers below 10,000, and revised after a run on 100,000 to 100,599.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from designs import Draw, frame
from intervals import oracle
from joblib import Parallel, delayed
from scipy.signal import lfilter
from scipy.special import expit
from shapes import SHAPES, confounders, controls, pick, standard


@dataclass
class Sample:
    """Controls, the parts m and g that they give the assignment and the outcome, and errors."""

    rng: np.random.Generator
    x: np.ndarray
    m: np.ndarray
    g: np.ndarray
    v: np.ndarray
    u: np.ndarray
    effect: float
    columns: dict
    options: dict

    def draw(self, model, known, formula="y ~ d | .", options=None, **columns):
        data = frame(self.x, **columns, **self.columns)
        return Draw(data, known, model, formula, self.effect, self.options | (options or {}))

    def propensity(self):
        """Good or weak overlap, and arms of like or unlike size."""
        share = pick(self.rng, [0, 0, -1, -2 if len(self.m) > 1000 else 0.5])
        return 0.02 + 0.96 * expit(share + pick(self.rng, [1, 1, 2]) * self.m)

    def varying(self):
        """Each row's deviation from the average effect."""
        return pick(self.rng, [0, 0.5, 1]) * standard(pick(self.rng, [self.x[0], self.g]))

    def coin(self, chance):
        return self.rng.random(len(chance)) < chance


def _errors(rng, n, x):
    kinds = (rng.standard_normal, partial(rng.standard_t, 5), partial(rng.gamma, 2, 1))
    mean, kind = pick(rng, list(zip((0, 0, 2), kinds, strict=True)))
    errors = kind(n) - mean
    return errors / errors.std() * pick(rng, [1, 1, 0.5 + expit(2 * standard(x[0]))])


def _groups(rng, n, count):
    sizes = np.exp(pick(rng, [0, 0.5, 1]) * rng.standard_normal(count))
    drawn = rng.choice(count, n - 3 * count, p=sizes / sizes.sum())
    return np.sort(np.append(drawn, np.tile(np.arange(count), 3)))


def sample(rng, n, shape, structure):
    most = {"sparse": min(n, 300), "dense": min(n // 3, 200)}.get(shape, min(n // 20, 30))
    p = int(np.exp(rng.uniform(np.log(10 if shape == "dense" else 4), np.log(most + 1))))
    group, shared, columns, options = None, None, {}, {}
    if structure == "clusters":
        group = _groups(rng, n, int(np.exp(rng.uniform(np.log(15), np.log(n / 5)))))
        columns, options = {"group": group}, {"cluster": "group"}
    elif structure == "levels":
        group = _groups(rng, n, max(21, n // rng.integers(8, 50)))
        columns = {"group": [f"level {k}" for k in group]}
        if options := pick(rng, [{}, {"cluster": "code"}]):
            columns["code"] = group
    elif structure == "series":
        persist = partial(lfilter, [0.8], [1, -0.6])
        shared, options = persist(rng.standard_normal((p, n))), {"hac": round(1.3 * n ** (1 / 3))}
    if group is not None:
        shared = rng.standard_normal((p, group.max() + 1))[:, group]
    x = controls(rng, n, p, shared)
    m, g = confounders(rng, shape, x) * [[rng.uniform(0.3, 1.2)], [rng.uniform(0.5, 2.5)]]
    v, u = _errors(rng, n, x), _errors(rng, n, x)
    if structure == "clusters":
        common = rng.uniform(0.1, 0.6, (2, 1))
        own = rng.standard_normal((2, group.max() + 1))[:, group]
        v, u = np.sqrt(1 - common) * [v, u] + np.sqrt(common) * own
    elif structure == "levels":
        own = rng.uniform(0.3, 0.8) * rng.standard_normal(group.max() + 1)[group]
        m, g = m + own, g + rng.uniform(1, 3) * own
    elif structure == "series":
        v, u = persist([v, u])
    return Sample(rng, x, m, g, v, u, pick(rng, [0, 0.5, 0.5, 2, 10]), columns, options)


def plr(s):
    d = s.m + s.v
    known = {"outcome": s.effect * s.m + s.g, "treatment": s.m}
    return s.draw("plr", known, y=s.effect * d + s.g + s.u, d=d)


def plr_binary(s):
    e = s.propensity()
    d = s.coin(e)
    known = {"outcome": s.effect * e + s.g, "treatment": e}
    return s.draw("plr", known, y=s.effect * d + s.g + s.u, d=d)


def pliv(s):
    strength, z, mean = s.rng.uniform(0.6, 1.2), s.m + s.v, 0.4 * s.g
    d = strength * z + mean + 0.6 * s.u + 0.8 * s.rng.standard_normal(len(z))
    m = strength * s.m + mean
    known = {"outcome": s.effect * m + s.g, "treatment": m, "instrument": s.m}
    return s.draw("pliv", known, "y ~ d | . | z", y=s.effect * d + s.g + s.u, d=d, z=z)


def irm(s):
    e, effect, estimand = s.propensity(), s.varying(), pick(s.rng, ["ate", "att"])
    d = s.coin(e)
    effect += s.effect - np.average(effect, weights=e if estimand == "att" else None)
    known = {"outcome": np.column_stack([s.g, s.g + effect]), "treatment": e}
    return s.draw("irm", known, options={"estimand": estimand}, y=effect * d + s.g + s.u, d=d)


def iivm(s):
    e, effect, n = s.propensity(), s.effect + s.varying(), len(s.m)
    z, kind = s.coin(e), s.rng.choice([-1, 0, 1], n, p=[0.15, 0.7, 0.15])
    d, taken = np.where(kind == 0, z, kind == 1), np.tile([0.15, 0.85], (n, 1))
    known = {"outcome": s.g[:, None] + effect[:, None] * taken, "treatment": taken, "instrument": e}
    return s.draw("iivm", known, "y ~ d | . | z", y=effect * d + s.g + kind + s.u, d=d, z=z)


def did(s):
    """Two periods, so that the oracle is the effect on the treated's change."""
    e, effect = s.propensity(), s.varying()
    d, effect = s.coin(e), s.effect + effect - np.average(effect, weights=e)
    known = {"outcome": np.column_stack([s.g, s.g + effect]), "treatment": e}
    change = s.draw("irm", known, options={"estimand": "att"}, y=effect * d + s.g + s.u, d=d)
    level, after = s.m + s.rng.standard_normal(len(d)), change.data.assign(unit=range(len(d)))
    periods = [after.assign(y=level, d=False, time=0), after.assign(y=level + after.y, time=1)]
    options = s.options | {"unit": "unit", "time": "time"}
    data = pd.concat(periods, ignore_index=True)
    return Draw(data, None, "did", truth=s.effect, options=options, twin=change)


def plpr(s):
    n = len(s.m)
    unit, time = np.divmod(np.arange(n), s.rng.integers(3, 9))
    own = s.rng.standard_normal(unit.max() + 1)[unit] + 0.3 * time
    s.m, s.g, s.columns = s.m + own, s.g + own, {"unit": unit, "time": time}
    levels = plr(s)
    levels.options = {"absorb": "unit + time", "cluster": "unit"}
    options = {"unit": "unit", "time": "time", "approach": "cre"}
    return Draw(levels.data, None, "plpr", truth=s.effect, options=options, twin=levels)


def qte(s):
    """A constant effect, which shifts every quantile alike. It has no oracle."""
    d, options = s.coin(s.propensity()), {"quantiles": pick(s.rng, [0.25, 0.5, 0.75])}
    return s.draw("qte", None, options=options, y=s.effect * d + s.g + s.u, d=d)


# Each model with the structures of its rows; an entry that is repeated is drawn more often.
MODELS = [
    *[(plr, "rows")] * 3,
    *[(irm, "rows")] * 3,
    *[(model, "rows") for model in (plr_binary, pliv, iivm, did, qte)],
    *[(model, "clusters") for model in (plr, pliv, irm)],
    *[(model, "levels") for model in (plr, irm, pliv)],
    (plpr, "rows"),
    (plr, "series"),
]


def design(number):
    """The families that a design belongs to, and one draw from it."""
    rng = np.random.default_rng([2018, number])
    model, structure = pick(rng, MODELS)
    shape, n = pick(rng, list(SHAPES)), int(200 * 100 ** rng.random())
    size = "200 to 999" if n < 1000 else "1,000 to 4,999" if n < 5000 else "5,000 to 20,000"
    name = model.__name__.partition("_")[0]
    families = {"Model": name, "Shape": shape, "Rows": size, "Structure": structure}
    return families, model(sample(rng, n, shape, structure))


def one_design(number, **options):
    warnings.simplefilter("ignore")
    families, draw = design(number)
    result = draw.fit(n_jobs=1, **options)
    (_, low, high), (_, least, most) = draw.limits(result), oracle(draw)
    return families | {
        "covers": low <= draw.truth <= high,
        "oracle": np.nan if np.isnan(least) else float(least <= draw.truth <= most),
        "ratio": (high - low) / (most - least),
        "warned": any("Bias may remain" in text for text in result.warnings),
    }


def table(found):
    yield "| Family | Designs | Coverage, % | Oracle, % | Median length over oracle | Warned, % |"
    yield "|---|--:|--:|--:|--:|--:|"
    ways = ("Model", "Shape", "Structure", "Rows")
    groups = [(f"{way}: {name}", rows) for way in ways for name, rows in found.groupby(way)]
    for name, rows in [("All", found), *groups]:
        shares = [f"{100 * rows[key].mean():.1f}" for key in ("covers", "oracle", "warned")]
        cells = [name, str(len(rows)), *shares[:2], f"{rows.ratio.median():.2f}", shares[2]]
        yield f"| {' | '.join(cells)} |".replace(" nan ", " ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--n-rep", type=int)
    given = parser.parse_args()
    numbers = range(given.first, given.first + given.count)
    rows = Parallel(-1)(delayed(one_design)(k, n_rep=given.n_rep) for k in numbers)
    print(*table(pd.DataFrame(rows)), sep="\n")
