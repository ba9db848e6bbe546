"""An estimate as a function of the equations that it was solved from."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..crossfit.sample import Sample
from ..inference.covariance import cluster_sums
from ..inference.jackknife import Leverage
from .estimate import Equation, Estimate, Moment
from .solvers import loadings


def equations_of(estimate: Estimate, sample: Sample) -> Iterator[tuple[Equation, Floats]]:
    """Each equation, and the derivative of the estimate by its solution; one at a time."""
    count = estimate.influence.shape[1]
    if estimate.joint is not None and estimate.joint.equations is not None:
        found = estimate.joint.equations()
    elif estimate.parts and estimate.outcome_slopes is None:
        outer = np.eye(count) if estimate.derivative is None else estimate.derivative
        ends = np.cumsum([part.influence.shape[1] for part in estimate.parts])
        for part, block in zip(estimate.parts, np.hsplit(outer, ends[:-1]), strict=True):
            for equation, inner in equations_of(part, sample):
                yield equation, block @ inner
        return
    else:
        found = _solved(estimate, sample)
    for start, equation in found:
        yield equation, np.eye(count, equation.influence.shape[1], -start)


def are_centred(values: Floats, level: Ints) -> bool:
    """Whether some columns add up to zero in every level, as after a fit in the sample."""
    sums = np.abs(cluster_sums(values, level)).sum(axis=0)
    return bool((sums <= 1e-8 * np.abs(values).sum(axis=0)).all())


def _solved(estimate: Estimate, sample: Sample) -> Iterator[tuple[int, Equation]]:
    """The equations of what a solver or a user gave, each after its first parameter's position."""
    start, moments = 0, estimate.moments
    if estimate.equations:
        for equation in estimate.equations:
            yield start, equation
            start += equation.influence.shape[1]
    elif moments:
        slopes = estimate.outcome_slopes() if estimate.outcome_slopes else [None] * len(moments)
        resid = estimate.resid if len(moments) == 1 else None
        for moment, slope in zip(moments, slopes, strict=True):
            influence = estimate.influence[:, start : start + moment.d.shape[1]]
            for j, equation in _linear(moment, influence, resid, sample):
                yield from ((start + j, part) for part in _on_outcome(equation, slope))
            start += moment.d.shape[1]
    else:
        # Influence values that a user computed are taken for those of means.
        weights = sample.weigh(np.ones((len(estimate.influence), 1)))
        leverage = Leverage.of_mean(weights[:, 0])
        for j, influence in enumerate(estimate.influence.T):
            yield j, Equation(influence[:, None], leverage, weights).in_own_units()


def _linear(
    moment: Moment, influence: Floats, resid: Floats | None, sample: Sample
) -> Iterator[tuple[int, Equation]]:
    """A linear score's equation; one for each parameter if no row informs two, as with groups."""
    loads, count = loadings(moment, sample), influence.shape[1]
    apart = count == 1 or np.count_nonzero((loads != 0) | (moment.d != 0), axis=1).max() == 1
    for which in [slice(j, j + 1) for j in range(count)] if apart else [slice(0, count)]:
        leverage = Leverage(loads[:, None, which], moment.d[:, None, which])
        yield which.start, Equation(influence[:, which], leverage, loads[:, which], resid)


def _on_outcome(equation: Equation, slope: Any) -> Iterator[Equation]:
    """A linear equation with its loadings on the outcome, given the slope of its ``y`` on that.

    Without controls, the arms' means come from the sample itself. The estimate is then a contrast
    of means, in each of which a cluster has its own leverage.
    """
    if slope is None:
        yield equation.in_own_units()
        return
    influence, slope = equation.influence, np.asarray(slope)
    loads = equation.loadings * slope.reshape(-1, 1)
    if slope.ndim == 0 or loads.shape[1] > 1 or not are_centred(influence, 1 * (slope > 0)):
        yield equation._replace(loadings=loads)
        return
    for arm in (slope[:, None] > 0, slope[:, None] <= 0):
        if (own := arm * loads).any():
            yield Equation(arm * influence, Leverage.of_mean(own[:, 0]), own)
