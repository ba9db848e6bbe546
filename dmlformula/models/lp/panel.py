"""Local projections beside the units' fixed effects, which least squares would bias.

A unit's mean outcome holds the effects of its later shocks, so removing it biases a response by a
share of about h/T. Two estimators mend that. The split-panel jackknife is precise, but needs h to
be a small part of T. Forward deviations hold for any T, but are noisy where the outcome is near a
random walk.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask, crossed
from ...crossfit.crossfit import CrossFit
from ...data.factors import Grouping
from ...estimation.estimate import Estimate
from ...estimation.uncertainty import dependence_of
from ...runtime.workers import current_workers
from .regression import Horizon, Regressors

_ALLOWANCE = 1.5
"""In simulations the jackknife's bias was up to three times ((h + 1)/T)² of the greatest response
so far. With half of that as a further standard error, a 95% interval reaches it."""
_ROWS_AT_ONCE = 2_000
"""Only the products of the controls' deviations are needed, so a few units are done at a time."""


def without_bias(fit: CrossFit, regressors: Regressors, horizons: Sequence[Horizon]) -> Estimate:
    """The responses by whichever of the two estimators has the shorter intervals."""
    layout, small_sample = fit.design.layout, fit.options.small_sample
    each = current_workers().map
    jackknife = Estimate.stack(each(lambda x: _split_panel(x, regressors, small_sample), horizons))
    periods = np.array(
        [np.bincount(layout.unit, x.rows)[layout.unit[x.rows]].mean() for x in horizons]
    )
    greatest = np.maximum.accumulate(np.abs(jackknife.params).reshape(len(horizons), -1))
    bias = _ALLOWANCE * (greatest.T * (np.arange(1, len(horizons) + 1) / periods) ** 2).T.ravel()
    found = {"the split-panel jackknife": jackknife.named(added_covariance=np.outer(bias, bias))}
    if not any(factor.slopes for factor in layout.factors):
        forward = each(lambda x: x.solved(small_sample, _forward(x, layout.unit)), horizons)
        found["forward deviations with past values as instruments"] = Estimate.stack(forward)

    def length(name: str) -> float:
        covariance = dependence_of(fit.design, fit.options).covariance(found[name].influence)
        return float(np.log(np.diag(covariance + found[name].added_covariance)).sum())

    chosen = min(found, key=length)
    where = " in the first split" if fit.options.n_rep != 1 and fit.design.clusters else ""
    fit.notes.append(f"The bias from the units' fixed effects is removed{where} by {chosen}.")
    return found[chosen]


def _places(unit: Ints, rows: Mask) -> tuple[Floats, Floats]:
    """How many of some rows each row's unit has up to that row, and in all."""
    counts = np.bincount(unit, rows)
    return np.cumsum(rows) - (np.cumsum(counts) - counts)[unit], counts[unit]


def _split_panel(horizon: Horizon, regressors: Regressors, small_sample: bool) -> Estimate:
    """An effect for each half of a unit's periods doubles the bias (Dhaene and Jochmans 2015)."""
    layout = regressors.design.layout
    place, count = _places(layout.unit, horizon.rows)
    # With an odd number of periods, the middle one goes to either side in turn.
    halves = Grouping(crossed(layout.unit, 1 * (2 * place > count + layout.unit % 2)), "", {})
    halved = horizon._replace(last=regressors.on(horizon.rows, [halves, *layout.factors[1:]]))
    both = Estimate.stack([x.solved(small_sample) for x in (horizon, halved)])
    weights = np.kron([2, -1], np.eye(horizon.v.shape[1]))
    return both.transform(weights @ both.params, weights)


def _forward(horizon: Horizon, unit: Ints) -> list[Floats]:
    """The equation less its unit's later mean, and instruments less their earlier one.

    No instrument then holds a later shock than its error does (Arellano and Bover 1995; Hayakawa
    2009). The controls are partialled out, with their own past as instruments.
    """
    (y, v, w), rows, span = horizon.left, horizon.rows, horizon.last.span
    roles, count = np.column_stack([y, v]), span.columns.shape[1]
    products: Any = 0.0
    starts = np.unique(np.searchsorted(unit, unit[::_ROWS_AT_ONCE]))
    for some in map(slice, starts, [*starts[1:], None], strict=True):
        every = np.hstack([span.columns[some], roles[some], w[some]])
        forward, backward = _deviations(every, unit[some] - unit[some][0], rows[some])
        products += backward.T @ (span.weights[some, None] * forward)
    inverse = np.linalg.pinv(products[:count, :count])
    roles -= span.columns @ (inverse @ products[:count, count : -w.shape[1]])
    w = w - span.columns @ (products[-w.shape[1] :, :count] @ inverse).T
    roles = _deviations(roles, unit, rows)[0]
    return [roles[:, 0], roles[:, 1:], _deviations(w, unit, rows)[1]]


def _deviations(values: Floats, unit: Ints, rows: Mask) -> tuple[Floats, Floats]:
    """From each unit's later mean, at an even variance, and from its earlier mean."""
    place, count = (x[:, None] for x in _places(unit, rows))
    used, later = rows[:, None] & (place > 1) & (place < count), np.maximum(count - place, 1)
    so_far = pd.DataFrame(values * rows[:, None], copy=False).groupby(unit).cumsum().to_numpy()
    after = so_far[np.flatnonzero(np.diff(unit, append=-1))][unit] - so_far
    return (
        (values - after / later) * (used * np.sqrt(later / (later + 1))),
        (values - (so_far - values) / np.maximum(place - 1, 1)) * used,
    )
