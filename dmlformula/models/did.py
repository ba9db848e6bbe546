"""Difference in differences, with trends that are parallel given the controls."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats, Mask
from ..crossfit import CrossFit
from ..design import Design
from ..design.cohorts import Cell, Comparison, staggered
from ..engine import Model, fit_model
from ..errors import IdentificationError, OptionError, check_choice
from ..inference.covariance import Dependence
from ..nuisances import Request, mean_of, probability_of
from ..options import Shared, check_whole, with_shared_options
from ..results import Results
from ..scores import Estimate, Sample, solve_linear
from .potential import signal

CONTROLS = {"never": "never-treated", "notyet": "not-yet-treated"}


def group_time_effects(design: Design, fit: CrossFit) -> Estimate:
    """The score for the effect on the treated, in each cohort and period.

    In a panel it is applied to the change from the base period. With repeated cross-sections the
    treated rows are compared with three groups, each reweighted to the treated rows' controls, so
    that the mix of units may change over time (Sant'Anna and Xu).
    """
    layout = design.layout
    requests: dict[Hashable, Request] = {}
    for cell in layout.cells:
        for comparison in cell.comparisons:
            requests |= _nuisances(design, cell, comparison)
    fitted = dict(zip(requests, fit.each(requests.values()), strict=True))
    effects = Estimate.stack([_effect(design, fit, cell, fitted) for cell in layout.cells])
    names = (f"ATT({layout.label(c.cohort)}, {layout.label(c.period)})" for c in layout.cells)
    borrowed = _borrowed_variance(design, effects.influence)
    return effects.named(*names, moments=(), resid=None, borrowed=borrowed)


def _keys(design: Design, cell: Cell, comparison: Comparison) -> tuple[Hashable, Hashable]:
    """What tells one outcome model, and one propensity model, from another."""
    change = None if design.layout.outcomes is None else (cell.period, cell.base)
    rows = id(comparison.group), id(cell.controls)
    return ("outcome", change, *rows), ("propensity", id(cell.treated), *rows)


def _nuisances(design: Design, cell: Cell, comparison: Comparison) -> dict[Hashable, Request]:
    """The comparison group's outcome model and the propensity, where there is enough to learn."""
    (outcome, propensity), group = _keys(design, cell, comparison), comparison.group
    if group.is_small:
        return {}
    name, y = design.layout.target(cell, design)
    requests = {
        outcome: mean_of(
            "outcome", y, rows=group.rows, name=f"E[{name}|{group.label},X]", controls=cell.controls
        )
    }
    if not cell.treated.is_small:
        name = f"P({cell.treated.label}, not {group.label}|X)"
        requests[propensity] = probability_of(
            "treatment",
            cell.treated.rows,
            within=comparison.with_treated,
            name=name,
            controls=cell.controls,
        )
    return requests


def _effect(design: Design, fit: CrossFit, cell: Cell, fitted: dict[Hashable, Floats]) -> Estimate:
    y, treated = design.layout.target(cell, design)[1], cell.treated.rows
    total, kept = treated * y, np.ones(design.n, dtype=bool)
    for comparison in cell.comparisons:
        (outcome, propensity), rows = (
            _keys(design, cell, comparison),
            np.flatnonzero(comparison.with_treated),
        )
        arm, w = treated[rows], None if design.weights is None else design.weights[rows]
        g = (
            fitted[outcome][rows]
            if outcome in fitted
            else np.average(y[rows], weights=~arm * (1 if w is None else w))
        )
        m = (
            fitted[propensity][rows]
            if propensity in fitted
            else np.full(len(rows), Sample(w).mean(arm))
        )
        p = np.array([1 - m, m]).T
        if propensity in fitted:
            p, inside = fit.bound(design.treatments[0], p, divides=[0])
            kept[rows] &= True if inside is None else inside
        total[rows] += comparison.sign * signal(y[rows], g, p, arm, arm=0, among=1)
    if not (kept & treated).any():
        raise IdentificationError(f"`trim` leaves no rows of {cell.treated.label}.")
    return solve_linear(y=kept * total, d=kept * treated)


def _borrowed_variance(design: Design, influence: Floats) -> Floats:
    """The part of a small cohort's variance that its own residuals cannot show.

    Units with shares a of their group's weight and variance σ² show σ²(Σa² − 2Σa³ + (Σa²)²) of
    σ²Σa²: nothing at all for one unit. The rest is taken from the comparison group's σ².
    """
    cells, cohort = design.layout.cells, design.layout.cohort
    unit = design.clusters[0] if design.clusters else np.arange(design.n)

    def shares(rows: Mask) -> Floats:
        mass = np.bincount(unit, rows * (1.0 if design.weights is None else design.weights))
        return mass / mass.sum()

    borrowed = np.zeros((len(cells), len(cells)))
    for g in {cell.cohort for cell in cells if cell.is_small}:
        own = [j for j, cell in enumerate(cells) if cell.cohort == g and cell.is_small]
        factors = []
        for j in own:
            small = (shares(group.rows) for group in cells[j].own_groups if group.is_small)
            shown = sum(np.sum(shares(group.rows) ** 2) for group in cells[j].other_groups)
            factors.append(np.sqrt(sum(2 * np.sum(a**3) - (a @ a) ** 2 for a in small) / shown))
        compared = influence[:, own] * (cohort != g)[:, None] * factors
        borrowed[np.ix_(own, own)] = Dependence(design.clusters[:1]).covariance(compared)
    return borrowed


@with_shared_options
def did(
    formula: str,
    data: Any,
    *,
    time: Any,
    unit: Any = None,
    cohort: Any = None,
    control: str = "never",
    anticipation: int = 0,
    base: str = "varying",
    **options: Unpack[Shared],
) -> Results:
    """Estimate group-time effects of a treatment that stays on (Callaway and Sant'Anna 2021).

    ``aggregate`` turns them into an event study or one number.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treated | controls"``, where ``treated`` is 1 from a unit's first treated
        period on. Controls that change over time are taken from the earlier period of each pair.
    data : DataFrame
    time : str
        Periods: numbers, dates or ordered categories. Event time counts the data's own periods.
    unit : str, optional
        For a panel, which may be unbalanced. Errors are clustered by unit, or by ``cluster``.
    cohort : str, optional
        Each row's first treated period, with 0 or a missing value for never. Repeated
        cross-sections need it.
    control : {"never", "notyet"}
        Compare with units that are never treated, or also with those not yet treated.
    anticipation : int
        How many periods before the treatment it may already have an effect.
    base : {"varying", "universal"}
        Compare each period before the treatment with the one before it, or with the last one.

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.make_did()
    >>> result = dml.did("y ~ d | x1 + x2 + x3", data, unit="unit", time="time", learner="lasso")
    >>> list(result.aggregate("event").params.index[-2:])
    ['event[2]', 'event[3]']
    """
    check_choice("control", control, CONTROLS)
    check_choice("base", base, ("varying", "universal"))
    check_whole("anticipation", anticipation, 0, 1000)
    if unit is None and cohort is None:
        raise OptionError(
            "`did` needs `unit=` for a panel, or `cohort=` for repeated cross-sections."
        )
    estimand = f"Effects on the treated against {CONTROLS[control]} units, {base} base period"
    model = Model(
        "did",
        "Difference in differences",
        ("DiD", estimand + f", anticipation of {anticipation}" * bool(anticipation)),
        group_time_effects,
        ("unit", "time", "cohort", "control", "anticipation", "base"),
        binary=("treatment",),
        panel={"time": time} | ({} if unit is None else {"unit": unit}),
        reserved=(cohort,),
        reshape=partial(staggered, control, anticipation, base, cohort),
        axes=lambda design: design.layout.axes,
    )
    return fit_model(model, formula, data, options)
