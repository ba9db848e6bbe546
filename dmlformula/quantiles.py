"""The solver for a score that is a step function of a quantile."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from .arrays import Floats
from .errors import IdentificationError
from .scores import Estimate, current_sample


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


def solve_quantiles(y: Floats, kappa: Floats, offsets: Floats) -> Estimate:
    """Solve mean(κ·1(y ≤ θ) + offset) = 0 for each column of offsets.

    The score's slope is a density. Its inverse is measured as the rise of the quantile function
    over Hall and Sheather's bandwidth, which suits skewed outcomes and has no units.
    """
    sample = current_sample()
    weights, offsets = sample.weigh(kappa[:, None])[:, 0], sample.weigh(offsets)

    def levels(rows: Any) -> Floats:
        return -offsets[rows].sum(axis=0) / (weights[rows].sum() or np.inf)

    params = sample.solve(lambda rows: weighted_quantiles(y[rows], weights[rows], levels(rows)))
    size = max(2.0, weights.sum() ** 2 / (weights @ weights))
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
    return Estimate(params, sample.even_out(-score * sparsity / weights.mean()))
