"""One group's mean outcome at the treated rows' controls."""

from collections.abc import Container, Hashable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, Mask, spread_rows, standardised
from ...crossfit.crossfit import CrossFit
from ...crossfit.overlap import with_level_effects
from ...crossfit.requests import Nuisance, Request, mean_of, probability_of
from ...crossfit.sample import Sample
from ...data.controls import Controls
from ...errors import IdentificationError
from ...estimation.arms import ArmRegression, can_pool
from ...estimation.span import Span
from ...estimation.unshrunk import Unshrunk
from ...fixed_effects.effects import Effects
from ...fixed_effects.removal import inflation
from ..potential import Assignment, Contrast
from .cells import Cell, ComparisonGroup, Group
from .levels import effects_in

_ON_TREATED = Contrast({1: 1, 0: -1}, among=1)
_LEAST_OVERLAP = 0.05
"""Controls that leave less than this share of the variance of being treated separate the sides."""
_AMPLE = 5_000
"""A comparison group of so many units gains little from the treated rows, and learns by itself.
Its model then serves every cohort."""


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


def _propensity_key(cell: Cell, comparison: ComparisonGroup) -> Hashable:
    return "propensity", id(cell.treated), id(comparison.group), cell.view


def _outcome_models(fit: CrossFit, cell: Cell, group: Group) -> dict[Hashable, tuple[int, Cell]]:
    """The models that add up to a group's outcome in a cell: for each, its sign and its periods.

    In a panel every change is the difference of two changes since one period. So the default, which
    is costly, learns one model for each period in place of one for each pair.
    """
    layout, parts = fit.design.layout, [(1, cell)]
    if fit.is_default() and (first := layout.anchors.get((cell.cohort, cell.period))) is not None:
        ends = (1, cell.period), (-1, cell.base)
        parts = [(sign, cell._replace(period=t, base=first)) for sign, t in ends if t != first]
    return {
        (layout.outcomes is not None and (x.period, x.base), id(group), cell.view): (sign, x)
        for sign, x in parts
    }


def _pools(fit: CrossFit, cell: Cell) -> bool:
    """Whether each of a cell's groups shares an outcome model with the treated rows."""
    groups = (cell.treated, *(comparison.group for comparison in cell.comparisons))
    is_ample = all(comparison.group.size >= _AMPLE for comparison in cell.comparisons)
    return can_pool(fit, 2) and all(group.can_teach for group in groups) and not is_ample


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


def requests_for(
    fit: CrossFit, cell: Cell, comparison: ComparisonGroup, known: Container[Hashable]
) -> dict[Hashable, Request]:
    """The group's own outcome model and the propensity, where there is enough to learn."""
    group, requests = comparison.group, {}
    if group.can_teach and not _pools(fit, cell):
        for key, (_, part) in _outcome_models(fit, cell, group).items():
            if key not in known:
                requests[key] = _outcome_request(fit, part, comparison)
    propensity = _propensity_key(cell, comparison)
    if group.can_teach and cell.treated.can_teach and propensity not in known:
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
    learned = fitted.get(_propensity_key(cell, comparison))
    effects = effects_in(fit, cell, rows, arm)
    w = design.row_weights[rows]
    m = np.full(len(rows), Sample(w).mean(arm)) if learned is None else learned.values[rows]
    p, kept = np.array([1 - m, m]).T, None
    if effects is not None and not fit.is_known("treatment"):
        p = with_level_effects(p, arm, effects)
    if learned is not None or effects is not None:
        p, kept = fit.bound(design.treatments[0], p, divides=[0])
    inside = True if kept is None else kept
    check_some_kept(cell, arm & inside)
    w = w * inside
    effects = effects and effects.reweighted(w)
    if _pools(fit, cell) and not _separated(design.controls(cell.view).take(rows), arm, m):
        regression = _regression(fit, cell, rows, p, w, effects, learned)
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
        regression = _regression(fit, cell, rows, p, w, effects, learned)
        both = np.column_stack([g, g])
        regression.add_arms()
    means = regression.mended(y[rows], both)
    assignment = Assignment(regression.code, p, regression)
    scale = regression.inflation(
        assignment.residual(y[rows], means), [assignment.weights(_ON_TREATED)]
    )
    signal = assignment.signal(y[rows], means, _ON_TREATED)
    return Lead(signal, inside, scale, p, y[rows], means[0])


def check_some_kept(cell: Cell, treated: Mask) -> None:
    """Refuse a trimming that keeps none of the ``treated`` rows."""
    if not treated.any():
        raise IdentificationError(f"`trim` leaves no rows of {cell.treated.label}.")


def _own_model(
    fit: CrossFit,
    cell: Cell,
    comparison: ComparisonGroup,
    fitted: Mapping[Hashable, Nuisance],
    y: Floats,
    rows: Ints,
) -> Floats:
    """The comparison group's mean outcome given the controls, as far as it could be learned."""

    def learned(group: Group) -> Floats:
        models = _outcome_models(fit, cell, group).items()
        return np.sum([sign * fitted[key].values[rows] for key, (sign, _) in models], axis=0)

    if comparison.group.can_teach:
        return learned(comparison.group)
    # In repeated cross-sections, a cohort's base period takes the shape of the others'.
    other = cell.comparisons[-1].group
    shape = learned(other) if other.can_teach else np.zeros(len(rows))
    weights = comparison.group.rows[rows] * fit.design.row_weights[rows]
    return shape + np.average(y[rows] - shape, weights=weights)


def _regression(
    fit: CrossFit,
    cell: Cell,
    rows: Ints,
    p: Floats,
    weights: Floats,
    effects: Effects | None,
    learned: Nuisance | None,
) -> ArmRegression:
    design, code = fit.design, cell.treated.rows[rows].astype(int)
    clusters = [pd.factorize(cluster[rows])[0] for cluster in design.clusters]
    # A panel's units are its rows by now.
    span = Span(weights, effects, [x for x in clusters if x.max() + 1 < len(rows)])
    last = Unshrunk(span, design.controls(cell.view).take(rows), code - p[:, 1])
    taken = inflation(effects, range(len(effects.blocks)), span.clusters) if effects else None
    earlier, restored = [learned] if learned else [], 1.0 if taken is None else taken
    return ArmRegression(fit, last, rows, code, p, earlier, weights, cell.view, restored=restored)
