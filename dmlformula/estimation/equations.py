"""The equations that an estimate was solved from, and the clustered errors that follow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Floats
from ..crossfit.sample import Sample
from ..inference.covariance import Dependence, cluster_sums
from ..inference.degrees_of_freedom import (
    MOST_CORRELATED,
    Noise,
    cluster_products,
    noise_of_covariances,
    noise_of_variances,
)
from ..inference.jackknife import Leverage, jackknife
from .estimate import Equation, Estimate, Moment
from .solvers import loadings

Term = tuple[Equation, Floats]
"""An equation, and the derivative of an estimate's parameters by that equation's."""


def covariance_of(estimate: Estimate, sample: Sample, dependence: Dependence) -> Floats:
    """The covariance that the rows show: by the jackknife if that applies, else the sandwich."""
    if not dependence.jackknife:
        return dependence.covariance(estimate.influence)
    ways = dependence.ways
    totals = [np.zeros((len(estimate.params), int(way.max()) + 1)) for way in ways]
    for equation, derivative in _terms(estimate, sample):
        influence, moved = dependence.inflated(equation.influence), derivative.any(axis=1)
        for way, total in zip(ways, totals, strict=True):
            if equation.leverage is None:
                count = total.shape[1]
                parts = cluster_sums(influence, way) * np.sqrt(count / (count - 1)) / len(way)
            else:
                parts = jackknife(influence, equation.leverage, way)
            total[moved] += derivative[moved] @ parts.T
    return dependence.across_ways([total @ total.T for total in totals])


def noise_of(estimate: Estimate, sample: Sample, dependence: Dependence) -> Noise | None:
    """How noisy the jackknife's covariance is. Separate equations count as independent."""
    if not dependence.jackknife:
        return None
    ways, count = dependence.clusters, len(estimate.params)
    terms: Any = _terms(estimate, sample)
    if count <= MOST_CORRELATED and any(
        e.loadings.shape[1] > 1 for e, _ in _terms(estimate, sample)
    ):
        parts: list[Any] = [0.0] * len(ways)
        for equation, derivative in terms:
            loads = equation.loadings @ derivative.T
            parts = [x + cluster_products(loads, way) for x, way in zip(parts, ways, strict=True)]
        return noise_of_covariances(parts)
    parts = [np.zeros((int(way.max()) + 1, count), order="F") for way in ways]
    for equation, derivative in terms:
        moved = derivative.any(axis=1)
        for way, part in zip(ways, parts, strict=True):
            part[:, moved] += _variances(equation.loadings, derivative[moved], way)
    return noise_of_variances(parts)


def _variances(loads: Floats, derivative: Floats, cluster: Floats) -> Floats:
    """Each cluster's part in the variance of some functions of one equation's parameters."""
    if loads.shape[1] == 1:
        return cluster_sums(loads**2, cluster) * derivative.T**2
    return cluster_sums((loads @ derivative.T) ** 2, cluster)


def _terms(estimate: Estimate, sample: Sample) -> Iterator[Term]:
    """An estimate as a function of equations, built one at a time to spare memory."""
    identity = np.eye(estimate.influence.shape[1])
    if estimate.joint is not None and estimate.joint.equations is not None:
        for j, equation in estimate.joint.equations():
            yield equation, identity[:, [j]]
    elif estimate.parts and estimate.outcome_slopes is None:
        outer = identity if estimate.derivative is None else estimate.derivative
        ends = np.cumsum([part.influence.shape[1] for part in estimate.parts])
        for part, block in zip(estimate.parts, np.hsplit(outer, ends[:-1]), strict=True):
            for equation, inner in _terms(part, sample):
                yield equation, block @ inner
    else:
        start = 0
        for equation in _own_equations(estimate, sample):
            end = start + equation.influence.shape[1]
            yield equation, identity[:, start:end]
            start = end


def _own_equations(estimate: Estimate, sample: Sample) -> Iterator[Equation]:
    """The equations of an estimate that a solver, or a user, gave."""
    if estimate.equations:
        yield from estimate.equations
    elif estimate.moments:
        ends = np.cumsum([moment.d.shape[1] for moment in estimate.moments])
        slopes = estimate.outcome_slopes() if estimate.outcome_slopes else [None] * len(ends)
        blocks = np.hsplit(estimate.influence, ends[:-1])
        for moment, slope, influence in zip(estimate.moments, slopes, blocks, strict=True):
            yield from _linear(moment, slope, influence, sample)
    else:
        # Influence values that a user computed are taken for those of means.
        weights = sample.weigh(np.ones((len(estimate.influence), 1)))
        for influence in estimate.influence.T:
            mean = Equation(influence[:, None], Leverage.of_mean(weights[:, 0]), weights)
            yield mean.in_own_units()


def _linear(moment: Moment, slope: Any, influence: Floats, sample: Sample) -> Iterator[Equation]:
    """A linear score's equations: one for each parameter if no row informs two, as with groups."""
    loads, count = loadings(moment, sample), influence.shape[1]
    apart = count == 1 or np.count_nonzero((loads != 0) | (moment.d != 0), axis=1).max() == 1
    for which in [slice(j, j + 1) for j in range(count)] if apart else [slice(None)]:
        leverage = Leverage(loads[:, None, which], moment.d[:, None, which])
        equation = Equation(influence[:, which], leverage, loads[:, which])
        if slope is None:
            yield equation.in_own_units()
        else:
            yield equation._replace(loadings=loads[:, which] * np.reshape(slope, (-1, 1)))
