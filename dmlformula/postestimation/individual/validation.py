"""Whether held-out effects tell the rows' true effects apart.

Each fold is predicted from the others, so every pair of rows enters a statistic twice, once with
each as the one that was learned from. Where the predictions are mere noise that doubles the
variance, and otherwise it adds less. All differences between rows are given the doubled variance.
"""

import numpy as np
import pandas as pd
from scipy.special import xlogy

from ...arrays import Floats, Ints, Mask
from ...estimation.estimate import Estimate
from ...estimation.solvers import solve_linear
from .effects import Effects
from .scores import Scores

DOUBLED = np.sqrt(2)


def _centred(effects: Effects, scores: Scores) -> tuple[Floats, Mask]:
    """The effects less their fold's mean, which falls as the fold's own outcomes rise."""
    values = effects.by_split[scores.fit.rep]
    used = ~np.isnan(values) & (scores.weights > 0)
    fold = scores.folds.labels
    values, w = np.where(used, values, 0), used * scores.weights
    means = np.bincount(fold, w * values) / np.maximum(np.bincount(fold, w), 1e-300)
    centred = used * (values - means[fold])
    return centred * (np.abs(centred) > 1e-10 * np.abs(values).max()), used


def is_flat(effects: Effects, every: list[Scores]) -> bool:
    """Whether all rows of each fold get the same effect."""
    return not _centred(effects, every[effects.parameter])[0].any()


def ranks(effects: Effects, scores: Scores) -> tuple[Floats, Floats, Mask]:
    """The share of the weight before each row and up to it, from the greatest effect down."""
    values, used = _centred(effects, scores)
    by_lot = np.random.default_rng([scores.fit.options.seed, scores.fit.rep]).random(len(used))
    order, w = np.lexsort([by_lot, -values]), used * scores.weights / (used @ scores.weights)
    after = np.empty(len(used))
    after[order] = np.cumsum(w[order])
    return (after - w).clip(0), after, used


def calibration(effects: Effects, every: list[Scores]) -> Estimate:
    """The best linear predictor of the effect from its held-out estimate."""
    scores = every[effects.parameter]
    values, used = _centred(effects, scores)
    a, b = scores.equation if effects.features.are_all else (scores.signal, np.ones(len(used)))
    basis = np.column_stack([used, values])
    line = solve_linear(a, b[:, None] * basis, basis)
    return line.transform(line.params, np.diag([1, DOUBLED])).named("mean", "slope")


def groups_of(effects: Effects, scores: Scores, count: int) -> Ints:
    """Each row's group, from 0 for the least effects; −1 if it is not used."""
    before, after, used = ranks(effects, scores)
    return np.where(used, count - 1 - ((before + after) / 2 * count).astype(int), -1)


def sorted_groups(effects: Effects, count: int, every: list[Scores]) -> Estimate:
    """The average effect in each group."""
    scores = every[effects.parameter]
    dummies = 1.0 * np.equal.outer(groups_of(effects, scores, count), range(count))
    means, common = solve_linear(scores.signal, dummies, dummies), np.full((count,) * 2, 1 / count)
    widened = means.transform(means.params, common + DOUBLED * (np.eye(count) - common))
    return widened.named(*group_names(count))


def group_names(count: int) -> list[str]:
    """From the least effects to the greatest."""
    return [f"Q{group + 1}" for group in range(count)]


def profile(effects: Effects, count: int, every: list[Scores]) -> pd.DataFrame:
    """Each group's mean of each column that the effects were learned from."""
    scores, x = every[effects.parameter], effects.features.x
    w = np.equal.outer(groups_of(effects, scores, count), range(count)) * scores.weights[:, None]
    return pd.DataFrame(x.dense.T @ w / w.sum(axis=0), list(x.names), group_names(count))


def rate(effects: Effects, every: list[Scores]) -> Estimate:
    """AUTOC and Qini: the signal's covariances with −ln q and with −q, for a row's rank q."""
    scores = every[effects.parameter]
    before, after, used = ranks(effects, scores)
    signal = scores.signal - np.average(scores.signal, weights=used * scores.weights)
    width = np.where(after > before, after - before, np.inf)
    loads = (xlogy(before, before) - xlogy(after, after)) / width, (1 - before - after) / 2
    areas = Estimate.stack([solve_linear(load * signal, used, used) for load in loads])
    return areas.transform(areas.params, DOUBLED * np.eye(2)).named("AUTOC", "Qini")


def targeting_curve(effects: Effects, shares: Floats, every: list[Scores]) -> Floats:
    """The average effect in each share of the rows with the greatest effects, less that in all."""
    scores = every[effects.parameter]
    before, after, _ = ranks(effects, scores)
    order = np.argsort(after)
    sums = np.cumsum(((after - before) * scores.signal)[order])
    return np.interp(shares, np.append(0, after[order]), np.append(0, sums)) / shares - sums[-1]
