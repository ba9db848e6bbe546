"""What a panel's estimate is checked against: the within estimate, and its errors' correlation."""

from collections.abc import Iterator

import numpy as np

from ...arrays import Floats
from ...data.design import Design
from ...data.periods import periods_of
from ...errors import DataWarning, DMLWarning
from ...estimation.estimate import Estimate
from ...inference.covariance import Dependence
from ...inference.intervals import p_values, t_values

_DIFFERS, _CORRELATED = 0.05, 0.01


def _p_values(values: Floats, influence: Floats, dependence: Dependence) -> Floats:
    se = np.sqrt(np.diag(dependence.covariance(influence)))
    return p_values(t_values(values, se), dependence.df)


def beside_within(design: Design, estimate: Estimate) -> Iterator[str]:
    """Show each linear within estimate that differs by more than chance, by Hausman's test."""
    within = design.layout.within
    if within is None or within.names != design.treatments:
        return
    dependence = Dependence(within.clusters, design.index.lags, within.times, small_sample=True)
    gap, influence = within.params - estimate.params, within.influence.copy()
    influence[design.layout.rows] -= estimate.influence * len(influence) / design.n
    errors = np.sqrt(np.diag(dependence.covariance(within.influence)))
    p = _p_values(gap, influence, dependence)
    # Two forms of much the same estimator can differ significantly, and yet by nothing of note.
    for j in np.flatnonzero((p < _DIFFERS) & (np.abs(gap) > errors / 2)):
        yield (
            f"The linear within estimate of `{within.names[j]}` is {within.params[j]:.3g} (std. "
            f"error {errors[j]:.3g}), which differs from this one by more than chance "
            f"({_shown(p[j])}). The effect may build up over several periods, the treatment may "
            "follow past outcomes or the units' trends, or the controls may act nonlinearly."
        )


def serial_correlation(design: Design, estimate: Estimate) -> float:
    """The p-value of Arellano and Bond's (1991) test that changes two periods apart are unrelated.

    It is NaN if no unit has such a pair.
    """
    period = periods_of(design)[0]
    place = design.index.panel["unit"].codes.astype(np.int64) * (period.max() + 3) + period
    before = np.searchsorted(place, place - 2)
    paired = (place[before] == place - 2) * design.row_weights
    e, v = np.asarray(estimate.resid), estimate.moments[0].d
    products = paired * e * e[before]
    slopes = paired @ (v * e[before, None] + e[:, None] * v[before]) / design.n
    influence = products - paired * products.sum() / (paired.sum() or 1)
    influence -= estimate.influence @ slopes
    index = design.index
    dependence = Dependence(design.clusters, index.lags, index.times, small_sample=True)
    return float(_p_values(products.mean(keepdims=True), influence[:, None], dependence)[0])


def on_serial_correlation(p: float) -> tuple[str, list[DMLWarning]]:
    """A note with that test, and a warning if it rejects."""
    if np.isnan(p):
        return "The periods are too few to test the errors for serial correlation.", []
    warning = DataWarning(
        f"The errors are serially correlated ({_shown(p)}), so earlier outcomes are not valid "
        "instruments and the estimates are biased. Add a further lag of the outcome, and lags of "
        "the treatments and controls."
    )
    note = f"Arellano-Bond test of serial correlation in the errors: {_shown(p)}."
    return note, [warning] if p < _CORRELATED else []


def _shown(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
