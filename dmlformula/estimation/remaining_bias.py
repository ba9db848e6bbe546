"""The bias that learners leave: found among some regressors, or allowed for in the error."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats
from ..crossfit.requests import Nuisance
from .span import Span


def bias_among(span: Span, regressors: Floats, along: Floats, resid: Floats) -> tuple[float, float]:
    """The bias, in standard errors, that lies among some regressors, and its own t statistic.

    It is the product of two residuals' coefficients on them, without each unit's product with
    itself: a second-order U-statistic, as in Liu, Mukherjee and Robins (2020). It needs no inverse,
    so the regressors may outnumber the rows. Of two ways of clustering, the one with the smaller t
    counts.
    """
    columns, ways = span.left(regressors), range(len(span.clusters) or 1)
    found = (_bias(span, columns, along, resid, way) for way in ways)
    return min(found, key=lambda bias: abs(bias[1]))


def _bias(
    span: Span, columns: Floats, along: Floats, resid: Floats, way: int
) -> tuple[float, float]:
    first, second = span.sums(columns, along, way), span.sums(columns, resid, way)
    own = np.einsum("ij,ij->i", first, second)
    total = first.sum(axis=0) @ second.sum(axis=0) - own.sum()
    variance = _paired(first, second) - own @ own
    rooted = columns * np.sqrt(span.weights)[:, None]
    lengths = np.einsum("ij,ij->i", rooted, rooted)
    # The regressors' mean eigenvalue, which is one if they are orthonormal.
    scale = (_paired(rooted, rooted) - lengths @ lengths) / (lengths.sum() + 1e-300)
    error = np.linalg.norm(span.sums(resid[:, None], along, way))
    if min(variance, scale, error) <= 0 or lengths.sum() < 1e-10:
        return 0.0, 0.0
    return total / scale / error, total / np.sqrt(variance)


def _paired(first: Floats, second: Floats) -> float:
    """The sum of the squared inner products of all pairs of rows."""
    if first.shape[1] > len(first):
        return float(np.sum((first @ second.T) ** 2))
    return float(np.sum((first.T @ first) * (second.T @ second)))


def allowance(influence: Floats, nuisances: Sequence[Nuisance]) -> Floats:
    """What to add to a covariance for the bias that the learners' errors may leave.

    A learner's error stops falling once it has all the rows that it can use, while the standard
    error goes on falling. The bias is at most the product of two nuisances' errors, each over its
    noise, times the influence's standard deviation. The errors are taken to be the spreads between
    the folds' models, and that bound to be one standard deviation of the bias.
    """
    shares = {True: 0.0, False: 0.0}
    for own in (nuisance for nuisance in nuisances if nuisance.spread and nuisance.mse):
        side = own.role == "outcome"
        shares[side] = max(shares[side], own.spread / own.mse)
    if not (product := shares[True] * shares[False]):
        return np.zeros((influence.shape[1], influence.shape[1]))
    # A group's effect has the influence of its own rows alone.
    scaled = influence * np.sqrt(np.count_nonzero(influence, axis=0)) / len(influence)
    return product * scaled.T @ scaled
