"""The effect on each cohort in each period."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Mask
from ...crossfit.crossfit import CrossFit
from ...crossfit.requests import Nuisance, Request
from ...data.design import Design
from ...estimation.estimate import Estimate
from ...estimation.solvers import solve_linear
from ...inference.rare_events import EVENTS, unseen_variance
from .cells import Cell
from .comparison import Lead, check_some_kept, compared, requests_for
from .small_cohorts import small_cohort_covariance


class Signal(NamedTuple):
    """A cell's effect is the mean of ``values`` over the share of the rows that are ``treated``."""

    cell: Cell
    values: Floats
    kept: Mask
    scale: Floats
    leads: list[Lead]

    @property
    def treated(self) -> Mask:
        """The cohort's rows that count."""
        return self.kept & self.cell.treated.rows


def group_time_effects(design: Design, fit: CrossFit) -> Estimate:
    """The score for the effect on the treated, in each cohort and period.

    In a panel it is applied to the change from the base period. With repeated cross-sections the
    treated rows are compared with three groups, each reweighted to the treated rows' controls, so
    that the mix of units may change over time (Sant'Anna and Xu).
    """
    return solved(fit, signals(fit))


def signals(fit: CrossFit) -> Iterator[Signal]:
    """Each cell's, one at a time."""
    cells = fit.design.layout.cells
    requests: dict[Hashable, Request] = {}
    for cell in cells:
        for comparison in cell.comparisons:
            requests |= requests_for(fit, cell, comparison, requests)
    fit.each(requests.values())
    fitted = dict(zip(requests, fit.nuisances, strict=True))
    return (_signal(fit, cell, fitted) for cell in cells)


def _signal(fit: CrossFit, cell: Cell, fitted: dict[Hashable, Nuisance]) -> Signal:
    n = fit.design.n
    total, kept, scale = np.zeros(n), np.ones(n, dtype=bool), np.ones(n)
    leads = [compared(fit, cell, comparison, fitted) for comparison in cell.comparisons]
    for comparison, lead in zip(cell.comparisons, leads, strict=True):
        rows = np.flatnonzero(comparison.with_treated)
        total[rows] -= comparison.sign * lead.signal
        if lead.kept is not True:
            kept[rows] &= lead.kept
        if np.ndim(lead.scale):
            scale[rows] = np.maximum(scale[rows], lead.scale)
    check_some_kept(cell, kept & cell.treated.rows)
    return Signal(cell, kept * total, kept, scale, leads)


def solved(fit: CrossFit, every: Iterable[Signal]) -> Estimate:
    """The cells' effects from their signals."""
    design, layout = fit.design, fit.design.layout
    effects = Estimate.stack([_effect(signal, fit.options.small_sample) for signal in every])
    names = (f"ATT({layout.label(c.cohort)}, {layout.label(c.period)})" for c in layout.cells)
    added_covariance, joint = small_cohort_covariance(design, effects.influence)
    added_covariance += np.diag([_rare_events(design, cell) for cell in layout.cells])
    return effects.named(
        *names, moments=(), resid=None, added_covariance=added_covariance, joint=joint
    )


def _effect(signal: Signal, small_sample: bool) -> Estimate:
    estimate = solve_linear(y=signal.values, d=signal.treated)
    if not small_sample:
        return estimate
    return estimate.named(influence=estimate.influence * signal.scale[:, None])


def _rare_events(design: Design, cell: Cell) -> float:
    """The variance that a cell's groups cannot show, where their outcomes all but never vary."""
    y, total = design.layout.target(cell, design)[1], 0.0
    # A small cohort already borrows its variance.
    groups = [group for group in cell.own_groups if not group.is_small] + cell.other_groups
    if all(len(np.unique(y[group.head])) > EVENTS for group in groups):
        return total
    member = np.select([group.rows for group in groups], range(1, len(groups) + 1))
    outcomes = design.y if design.layout.outcomes is None else design.layout.outcomes
    if (unseen := unseen_variance(y, member, np.ptp(outcomes) ** 2)) is None:
        return total
    for group in groups:
        w = group.rows * design.row_weights
        total += np.sum(w**2 * unseen) / w.sum() ** 2
    return total
