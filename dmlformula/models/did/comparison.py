"""One group's mean outcome at the treated rows' controls."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask, spread_rows, standardised
from ...crossfit.crossfit import CrossFit
from ...crossfit.overlap import with_level_effects
from ...crossfit.requests import Nuisance, Request, mean_of, probability_of
from ...crossfit.sample import Sample
from ...data.controls import Controls
from ...estimation.arms import ArmRegression, can_pool
from ...estimation.span import Span
from ...estimation.unshrunk import Unshrunk
from ...fixed_effects.effects import Effects
from ...fixed_effects.removal import inflation
from ..potential import Assignment, Contrast
from .cells import Cell, ComparisonGroup
from .levels import effects_in

_ON_TREATED = Contrast({1: 1, 0: -1}, among=1)
_LEAST_OVERLAP = 0.05
"""Controls that leave less than this share of the variance of being treated separate the sides."""


class Lead(NamedTuple):
    """One comparison, on the rows of the treated and of a group."""

    signal: Floats
    kept: Mask | bool
    """The rows that ``trim`` keeps."""
    scale: Floats | float
    """What scales each row's influence, for its leverage."""
    p: Floats
    y: Floats
    g: Floats
    """The group's mean outcome at each row's controls."""


def _keys(fit: CrossFit, cell: Cell, comparison: ComparisonGroup) -> tuple[Hashable, Hashable]:
    """What tells one outcome model, and one propensity model, from another."""
    change = None if fit.design.layout.outcomes is None else (cell.period, cell.base)
    rows = id(comparison.group), cell.view
    return ("outcome", change, *rows), ("propensity", id(cell.treated), *rows)


def _pools(fit: CrossFit, cell: Cell) -> bool:
    """Whether each of a cell's groups shares an outcome model with the treated rows."""
    groups = (cell.treated, *(comparison.group for comparison in cell.comparisons))
    return can_pool(fit, 2) and all(group.can_teach for group in groups)


def _separated(x: Controls, treated: Mask, propensity: Floats) -> bool:
    """Whether the controls tell the two sides apart, as a region's dummy does if it is a cohort.

    A shared model could then not tell the treatment's effect from theirs.
    """
    rows = spread_rows(len(treated), 10_000)
    left, target = (
        np.mean((treated - propensity) ** 2) / treated.var(),
        standardised(1.0 * treated[rows]),
    )
    if 2 * x.dense.shape[1] <= len(rows) and target.any():
        columns = standardised(x.dense[rows])
        left = min(left, 1 - target @ columns @ np.linalg.lstsq(columns, target, rcond=1e-7)[0])
    return bool(left < _LEAST_OVERLAP)


def _outcome_request(fit: CrossFit, cell: Cell, comparison: ComparisonGroup) -> Request:
    (name, y), group = fit.design.layout.target(cell, fit.design), comparison.group
    return mean_of("outcome", y, rows=group.rows, name=f"E[{name}|{group.label},X]", view=cell.view)


def requests_for(fit: CrossFit, cell: Cell, comparison: ComparisonGroup) -> dict[Hashable, Request]:
    """The group's own outcome model and the propensity, where there is enough to learn."""
    (outcome, propensity), group = _keys(fit, cell, comparison), comparison.group
    requests = {}
    if group.can_teach and not _pools(fit, cell):
        requests[outcome] = _outcome_request(fit, cell, comparison)
    if group.can_teach and cell.treated.can_teach:
        requests[propensity] = probability_of(
            "treatment",
            cell.treated.rows,
            within=comparison.with_treated,
            name=f"P({cell.treated.label}, not {group.label}|X)",
            view=cell.view,
        )
    return requests


def compared(
    fit: CrossFit, cell: Cell, comparison: ComparisonGroup, fitted: Mapping[Hashable, Nuisance]
) -> Lead:
    """The treated rows' lead over a group."""
    design, rows = fit.design, np.flatnonzero(comparison.with_treated)
    (name, y), arm = design.layout.target(cell, design), cell.treated.rows[rows]
    learned, effects = fitted.get(_keys(fit, cell, comparison)[1]), effects_in(fit, cell, rows, arm)
    w = design.row_weights[rows]
    m = np.full(len(rows), Sample(w).mean(arm)) if learned is None else learned.values[rows]
    p, kept = np.array([1 - m, m]).T, None
    if effects is not None and not fit.is_known("treatment"):
        p = with_level_effects(p, arm, effects)
    if learned is not None or effects is not None:
        p, kept = fit.bound(design.treatments[0], p, divides=[0])
    inside = True if kept is None else kept
    if _pools(fit, cell) and not _separated(design.controls(cell.view).take(rows), arm, m):
        regression = _regression(fit, cell, rows, p, effects, learned)
        labels = comparison.group.label, cell.treated.label
        both = regression.learn(name, " or ".join(labels), labels, y)
    else:
        if _pools(fit, cell):
            g = fit(_outcome_request(fit, cell, comparison))[rows]
        else:
            g = _own_model(fit, cell, comparison, fitted, y, rows)
        if effects is None:
            signal = Assignment(arm, p).signal(y[rows], {0: g}, _ON_TREATED)
            return Lead(signal, inside, 1.0, p, y[rows], g)
        regression, both = (
            _regression(fit, cell, rows, p, effects, learned),
            np.column_stack([g, g]),
        )
        regression.add_arms()
    means = regression.mended(y[rows], both)
    assignment = Assignment(regression.code, p, regression)
    scale = regression.inflation(
        assignment.residual(y[rows], means), [assignment.weights(_ON_TREATED)]
    )
    if effects is not None:
        taken = inflation(effects, range(len(effects.blocks)), regression.last.span.clusters)
        scale = scale if taken is None else scale * taken
    signal = assignment.signal(y[rows], means, _ON_TREATED)
    return Lead(signal, inside, scale, p, y[rows], means[0])


def _own_model(
    fit: CrossFit,
    cell: Cell,
    comparison: ComparisonGroup,
    fitted: Mapping[Hashable, Nuisance],
    y: Floats,
    rows: Ints,
) -> Floats:
    """The comparison group's mean outcome given the controls, as far as it could be learned."""
    if (own := fitted.get(_keys(fit, cell, comparison)[0])) is not None:
        return own.values[rows]
    # In repeated cross-sections, a cohort's base period takes the shape of the others'.
    other = fitted.get(_keys(fit, cell, cell.comparisons[-1])[0])
    shape = np.zeros(len(rows)) if other is None else other.values[rows]
    weights = comparison.group.rows[rows] * fit.design.row_weights[rows]
    return shape + np.average(y[rows] - shape, weights=weights)


def _regression(
    fit: CrossFit,
    cell: Cell,
    rows: Ints,
    p: Floats,
    effects: Effects | None,
    learned: Nuisance | None,
) -> ArmRegression:
    design, code = fit.design, cell.treated.rows[rows].astype(int)
    clusters = [pd.factorize(cluster[rows])[0] for cluster in design.clusters]
    # A panel's units are its rows by now.
    span = Span(design.row_weights[rows], effects, [x for x in clusters if x.max() + 1 < len(rows)])
    last = Unshrunk(span, design.controls(cell.view).take(rows), code - p[:, 1])
    return ArmRegression(fit, last, rows, code, p, [learned] if learned else [], cell.view)
