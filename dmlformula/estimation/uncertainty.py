"""The covariance of one split's estimate and, under the cluster jackknife, how noisy that is."""

from collections.abc import Iterator

import numpy as np

from ..arrays import Floats, Ints
from ..crossfit.sample import Sample
from ..data.design import Design
from ..inference.covariance import Dependence, cluster_sums
from ..inference.degrees_of_freedom import (
    MOST_CORRELATED,
    Noise,
    cluster_products,
    noise_of_covariances,
    noise_of_variances,
)
from ..inference.jackknife import jackknife, recentring
from ..options import Options
from .equations import are_centred, equations_of
from .estimate import Equation, Estimate


def dependence_of(design: Design, options: Options) -> Dependence:
    """How a design's rows depend on each other."""
    index, inflation = design.index, None if design.absorbed is None else design.absorbed.inflation
    return Dependence(design.clusters, index.lags, index.times, inflation, options.small_sample)


def inflation_of(estimate: Estimate, sample: Sample) -> Floats | None:
    """What scales each row's influence for its leverage in the last regression.

    A doubly robust score is the row's own effect plus its weighted residual. The regression shrank
    only the residual, so only that is scaled up.
    """
    if sample.inflation is None or sample.resid is None or estimate.outcome_slopes is None:
        return sample.inflation
    taken, start = (sample.inflation - 1) * sample.resid, 0
    before, after = np.zeros((2, len(taken)))
    for (y, d, _), slope in zip(estimate.moments, estimate.outcome_slopes(), strict=True):
        error = y - d @ estimate.params[start : start + d.shape[1]]
        before += error**2
        after += (error + slope * taken) ** 2
        start += d.shape[1]
    return np.sqrt(after / np.where(before > 0, before, np.inf))


def covariance_of(estimate: Estimate, sample: Sample, dependence: Dependence) -> Floats:
    """The covariance that the rows show: by the jackknife if that applies, else the sandwich."""
    if not dependence.jackknife:
        return dependence.covariance(estimate.influence)
    ways = dependence.ways
    totals = [np.zeros((len(estimate.params), int(way.max()) + 1)) for way in ways]
    for equation, derivative in equations_of(estimate, sample):
        moved = derivative.any(axis=1)
        for way, total in zip(ways, totals, strict=True):
            total[moved] += derivative[moved] @ _by_cluster(equation, way, sample, dependence).T
    return dependence.across_ways([total @ total.T for total in totals])


def _by_cluster(
    equation: Equation, cluster: Ints, sample: Sample, dependence: Dependence
) -> Floats:
    """(G, k): terms whose cross-products add up to the covariance of an equation's solution."""
    influence, leverage, _, resid = equation
    n = len(influence)
    if leverage is None:
        sums = cluster_sums(dependence.inflated(influence), cluster) / n
        return sums * np.sqrt(len(sums) / (len(sums) - 1))
    if resid is None:
        return jackknife(dependence.inflated(influence), leverage, cluster)
    loads, weights = leverage.left[:, 0], sample.weigh(np.ones((n, 1)))[:, 0]
    refitted, left = loads, np.ones(n)
    for level in _levels(sample, n):
        if are_centred(loads, level):
            change, rows = recentring(loads, weights, level, cluster)
            left[rows] *= 1 - weights[rows] / np.bincount(level, weights)[level[rows]]
            refitted = refitted + change
            change *= n * resid[:, None]
            influence = np.add(influence, change, out=change)
    leverage = leverage._replace(left=refitted[:, None])
    if dependence.inflation is not None:
        # What the levels that are refitted take from a row is not restored a second time.
        influence = influence * (dependence.inflation * np.sqrt(left))[:, None]
    return jackknife(influence, leverage, cluster)


def _levels(sample: Sample, n: int) -> Iterator[Ints]:
    """The levels whose means may have been removed in the sample: fixed effects, or a constant."""
    if sample.effects is None:
        yield np.zeros(n, dtype=np.intp)
    else:
        yield from (block.codes for block in sample.effects.blocks if block.has_intercept)


def noise_of(estimate: Estimate, sample: Sample, dependence: Dependence) -> Noise | None:
    """How noisy the jackknife's covariance is. Separate equations count as independent."""
    if not dependence.jackknife:
        return None
    ways, count = dependence.clusters, len(estimate.params)
    widths = (equation.loadings.shape[1] for equation, _ in equations_of(estimate, sample))
    if 1 < count <= MOST_CORRELATED and any(width > 1 for width in widths):
        parts = [np.zeros((int(way.max()) + 1, count, count)) for way in ways]
        for equation, derivative in equations_of(estimate, sample):
            for way, part in zip(ways, parts, strict=True):
                part += cluster_products(equation.loadings @ derivative.T, way)
        return noise_of_covariances(parts)
    parts = [np.zeros((int(way.max()) + 1, count), order="F") for way in ways]
    for equation, derivative in equations_of(estimate, sample):
        moved = derivative.any(axis=1)
        for way, part in zip(ways, parts, strict=True):
            part[:, moved] += _variances(equation.loadings, derivative[moved], way)
    return noise_of_variances(parts)


def _variances(loadings: Floats, derivative: Floats, cluster: Ints) -> Floats:
    """Each cluster's part in the variances of some functions of one equation's solution."""
    if loadings.shape[1] == 1:
        return cluster_sums(loadings**2, cluster) * derivative.T**2
    return cluster_sums((loadings @ derivative.T) ** 2, cluster)
