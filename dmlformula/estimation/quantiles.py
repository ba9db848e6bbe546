"""The solver for a score that is a step function of a quantile."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from ..arrays import Floats, effective_size
from ..crossfit.sample import current_sample
from ..errors import IdentificationError
from ..inference.jackknife import Leverage
from .estimate import Equation, Estimate


def weighted_quantiles(y: Floats, weights: Floats, levels: Any) -> Floats:
    """Where the weighted distribution function of y first reaches some levels.

    Weights may be negative, as compliers' are; the function is then sorted to make it monotone.
    """
    y, weights = y[weights != 0], weights[weights != 0]
    if not weights.sum():
        raise IdentificationError("There are no rows, or no compliers, to take a quantile of.")
    order = np.argsort(y, kind="stable")
    distribution = np.sort(np.cumsum(weights[order]) / weights.sum())
    return y[order][
        np.minimum(np.searchsorted(distribution, np.subtract(levels, 1e-12)), len(y) - 1)
    ]


def solve_quantiles(
    y: Floats, kappa: Floats, offsets: Floats, covariance: Callable[[Floats], Floats]
) -> Estimate:
    """Solve mean(κ·1(y ≤ θ) + offset) = 0 for each column of offsets.

    The score's slope is a density. Its inverse is measured as the rise of the quantile function
    over Hall and Sheather's bandwidth, which suits skewed outcomes and has no units.
    ``covariance`` gives that of the means of some columns.
    """
    sample = current_sample()
    weights, offsets = sample.weigh(kappa[:, None])[:, 0], sample.weigh(offsets)

    def levels(rows: Any) -> Floats:
        return -offsets[rows].sum(axis=0) / (weights[rows].sum() or np.inf)

    params = sample.solve(lambda rows: weighted_quantiles(y[rows], weights[rows], levels(rows)))
    size = max(2.0, effective_size(weights))
    level = np.clip(levels(slice(None)), 0.5 / size, 1 - 0.5 / size)
    z = ndtri(level)
    width = (1.96**2 / size * 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)) ** (1 / 3)
    ends = np.clip([level - width, level + width], level / 4, 1 - (1 - level) / 4)
    low, high = weighted_quantiles(y, weights, ends)
    score = weights[:, None] * (y[:, None] <= params) + offsets
    # At a step the score has no exact root, and what is left over is not part of the noise.
    score -= (
        sample.weigh(np.ones((len(y), 1)))
        * score.sum(axis=0)
        / sample.weigh(np.ones((len(y), 1))).sum()
    )
    sparsity = (high - low) / (ends[1] - ends[0])
    score = sample.even_out(-score / weights.mean())
    noise = np.sqrt(np.diag(covariance(score)))
    steps = _step_variance(y, weights, params, level, noise, noise * sparsity)
    # A cluster's share in the density at a quantile is taken to be its share in the weights.
    influence, leverage = score * sparsity, Leverage.of_mean(weights)
    loadings = leverage.left[:, 0]
    equations = tuple(Equation(column[:, None], leverage, loadings) for column in influence.T)
    return Estimate(params, influence, added_covariance=np.diag(steps), equations=equations)


def _step_variance(
    y: Floats, weights: Floats, params: Floats, level: Floats, noise: Floats, se: Floats
) -> Floats:
    """What to add to the variances where many rows share a value, as with counts or round sums.

    There a quantile stays put or jumps, and its slope shows neither. Its interval must hold the
    quantiles at the ends of the level's own interval (Woodruff 1952), and it is known only to
    within the step to the next value.
    """
    values, place = np.unique(y, return_inverse=True)
    mass = np.abs(np.bincount(place, weights) / weights.sum())
    shared = np.bincount(place, weights != 0) > 1
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    step = np.minimum(gaps[:-1], gaps[1:])[np.searchsorted(values, params).clip(0, len(values) - 1)]
    low, high = weighted_quantiles(y, weights, [level - 1.96 * noise, level + 1.96 * noise])
    heaped = [
        (mass[shared & (values >= a) & (values <= b)] > s / 2).any()
        for a, b, s in zip(low, high, noise, strict=True)
    ]
    reach = np.maximum(params - low, high - params) / 1.96
    return np.where(heaped | (se == 0), np.maximum(reach**2 - se**2, 0) + step**2 / 12, 0.0)
