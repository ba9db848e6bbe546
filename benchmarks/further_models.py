"""Coverage of odds ratios, counts, doses, discontinuities, attrition and tail means.

python benchmarks/further_models.py [estimator ...] [--first 0] [--draws 300] [--learner auto]

Each number gives a design of its own: 500 to 2,500 rows, 4 to 12 controls, and one of the nonlinear
shapes of confounding in shapes.py. The truth is that of 60,000 rows; the fit sees the first.
"""

import argparse
import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special
from shapes import confounders, controls, pick, standard

import dmlformula as dml

POPULATION = 60_000
SHAPES = ("additive", "interactions", "index", "steps", "surface", "mixed")


@dataclass
class Population:
    """Controls, and the parts m and g that they give the assignment and the outcome."""

    rng: np.random.Generator
    learner: str

    def __post_init__(self):
        rng = self.rng
        self.n = int(np.exp(rng.uniform(np.log(500), np.log(2500))))
        self.x = controls(rng, POPULATION, rng.integers(4, 13))
        parts = confounders(rng, pick(rng, SHAPES), self.x).clip(-4, 4)
        self.m, self.g = parts * rng.uniform([[0.4], [0.5]], [[1.0], [1.5]])
        self.u, self.v, self.z = rng.standard_normal((3, POPULATION))
        self.binary = self.coin(0.03 + 0.94 * special.expit(self.m))
        self.varying = pick(rng, [0, 0.5]) * standard(pick(rng, [self.x[0], self.g])).clip(-4, 4)

    def coin(self, chance):
        return 1.0 * (self.rng.random(POPULATION) < chance)

    def treatment(self):
        return pick(self.rng, [self.binary, self.m + self.v])

    def fit(self, model, formula="y ~ d | .", options=(), **columns):
        columns |= {f"x{j + 1}": x for j, x in enumerate(self.x)}
        data = pd.DataFrame({name: values[: self.n] for name, values in columns.items()})
        return model(formula, data, learner=self.learner, n_rep=1, n_jobs=1, **dict(options))


def judged(result, truth):
    low, high = result.conf_int().iloc[0]
    return {
        "covers": low <= truth <= high,
        "bias, in errors": (result.params.iloc[0] - truth) / result.bse.iloc[0],
        "warned": bool(result.warnings),
    }


def log_odds(s):
    d, effect = s.treatment(), pick(s.rng, [0, 0.5, 1])
    y = s.coin(special.expit(effect * d + s.g + pick(s.rng, [0, -2])))
    return judged(s.fit(dml.plr, options={"family": "logit"}, y=y, d=d), effect)


def _counts(s, level=0, **options):
    d, effect = s.treatment() + 0.5 * level, pick(s.rng, [0, 0.2, 0.4])
    spread = pick(s.rng, [1, s.rng.gamma(2, 0.5, POPULATION)])
    y = s.rng.poisson(np.exp(effect * d + 0.5 * s.g + level + pick(s.rng, [-1, 1])) * spread)
    return judged(s.fit(dml.plr, options={"family": "poisson"} | options, y=y, d=d), effect)


def poisson(s):
    return _counts(s)


def poisson_effects(s):
    group = s.rng.integers(s.n // s.rng.integers(5, 20), size=POPULATION)
    level = 0.5 * s.rng.standard_normal(group.max() + 1)[group]
    s.x = np.vstack([s.x, group])
    return _counts(s, level, absorb=f"x{len(s.x)}")


def ratio(s):
    contrast = pick(s.rng, ["ratio", "odds-ratio"])
    chances = special.expit(s.g - pick(s.rng, [0, 1.5]) + np.outer([0, 1], 0.7 + s.varying))
    y = s.coin(np.where(s.binary, chances[1], chances[0]))
    index = (np.log if contrast == "ratio" else special.logit)(chances.mean(axis=1))
    found = s.fit(dml.irm, options={"contrast": contrast}, y=y, d=s.binary)
    return judged(found, np.exp(index[1] - index[0]))


def indicator(s):
    """The assignment follows what is recorded, as it must for the flag to be enough."""
    lost = s.coin(special.expit(standard(s.x[1]) - 1)) == 1
    s.x[0, lost] = np.nan
    d = np.where(lost, 0.7, s.m) + s.v
    return judged(s.fit(dml.plr, options={"missing": "indicator"}, y=0.5 * d + s.g + s.u, d=d), 0.5)


def attrition(s):
    y = (0.5 + s.varying) * s.binary + s.g + s.u
    seen = s.coin(0.1 + 0.9 * special.expit(0.5 + s.binary - s.g)) == 1
    found = s.fit(dml.ssm, y=np.where(seen, y, np.nan), d=s.binary)
    return judged(found, 0.5 + s.varying.mean())


def selection(s):
    v = pick(s.rng, [s.v, s.rng.logistic(0, 0.55, POPULATION)])
    y = (0.5 + s.varying) * s.binary + s.g + 0.7 * v + 0.7 * s.u
    seen = s.z + 0.7 * s.binary + 0.4 * s.g + v > 0
    found = s.fit(dml.ssm, "y ~ d | . | z", y=np.where(seen, y, np.nan), d=s.binary, z=s.z)
    return judged(found, 0.5 + s.varying.mean())


def _discontinuity(s, fuzzy):
    score = s.z + 0.3 * s.m
    d = s.coin(special.expit(np.where(score >= 0, 1.5, -1.5) + 0.5 * s.u)) if fuzzy else score >= 0
    y = 0.5 * d + np.sin(score) + 0.2 * score**2 + s.g + 0.7 * s.u
    columns = {"y": y, "s": score} | ({"d": d} if fuzzy else {})
    formula = "y ~ d | {} | s" if fuzzy else "y ~ s | {}"
    adjusted, plain = (s.fit(dml.rdd, formula.format(x), **columns) for x in ".1")
    return judged(adjusted, 0.5) | {
        "without controls": judged(plain, 0.5)["covers"],
        "length over that": adjusted.bse.iloc[0] / plain.bse.iloc[0],
    }


def sharp(s):
    return _discontinuity(s, fuzzy=False)


def fuzzy(s):
    return _discontinuity(s, fuzzy=True)


def dose(s):
    noise = pick(
        s.rng, [s.v, s.v * (0.5 + special.expit(2 * s.g)), standard(s.rng.gamma(4, 1, POPULATION))]
    )
    curve = pick(s.rng, [np.sin, np.tanh, lambda d: 0.2 * d**2, lambda d: 0.5 * d])
    slope = pick(s.rng, [np.tanh, lambda d: 0.5 * d])

    def mean(d):
        return curve(d) + s.varying * slope(d) + s.g

    d = s.m + noise
    found = s.fit(dml.dose, y=mean(d) + s.u, d=d)
    grid = np.linspace(*np.quantile(d[: s.n], [0.01, 0.99]), 30)
    truth = [mean(at).mean() for at in grid]
    each, band = (found.predict({"d": grid}, joint=joint) for joint in (False, True))
    return judged(found, np.mean(mean(d + 1e-4) - mean(d)) / 1e-4) | {
        "curve, pointwise": ((each.lower <= truth) & (truth <= each.upper)).mean(),
        "joint band": ((band.lower <= truth) & (truth <= band.upper)).all(),
    }


def learned_instruments(s):
    z = s.rng.standard_normal((pick(s.rng, [1, 3, 10]), POPULATION)) + 0.5 * s.m
    pull = standard(
        pick(s.rng, [z[0] ** 2, np.sin(2 * z[0]), z.sum(axis=0), z[0] * (s.x[0] > 0.5)])
    )
    d = s.rng.uniform(0.5, 1) * pull + s.m + 0.6 * s.u + 0.8 * s.v
    columns = {f"z{j}": own for j, own in enumerate(z)} | {"y": 0.5 * d + s.g + s.u, "d": d}
    formula = f"y ~ d | . | {' + '.join(list(columns)[:-2])}"
    return judged(s.fit(dml.pliv, formula, {"instruments": "learned"}, **columns), 0.5)


def cvar(s):
    level = pick(s.rng, [0.25, 0.5, 0.75, 0.9])
    outcomes = np.array([s.g + s.u, s.g + 0.5 + s.varying + 1.3 * s.u])
    low, high = (y[y >= np.quantile(y, level)].mean() for y in outcomes)
    y = np.where(s.binary, outcomes[1], outcomes[0])
    found = s.fit(dml.qte, options={"estimand": "cvar", "quantiles": level}, y=y, d=s.binary)
    return judged(found, high - low)


_ALL = (log_odds, poisson, poisson_effects, ratio, indicator, attrition, selection, sharp, fuzzy)
ESTIMATORS = {x.__name__: x for x in (*_ALL, dose, learned_instruments, cvar)}


def one_draw(name, number, learner):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    return ESTIMATORS[name](Population(rng, learner))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("estimators", nargs="*", help=", ".join(ESTIMATORS))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--learner", default="auto")
    given = parser.parse_args()
    numbers = range(given.first, given.first + given.draws)
    for name in given.estimators or ESTIMATORS:
        rows = pd.DataFrame(
            Parallel(-1)(delayed(one_draw)(name, k, given.learner) for k in numbers)
        )
        spread = {"spread, in errors": rows["bias, in errors"].std().round(2).item()}
        print(name, rows.astype(float).mean().round(3).to_dict() | spread, flush=True)
