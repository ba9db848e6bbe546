"""Difference in differences, with trends that are parallel given the controls."""

from collections.abc import Hashable
from functools import partial
from typing import Any, Unpack

import numpy as np

from ...crossfit.crossfit import CrossFit
from ...crossfit.requests import Nuisance, Request
from ...data.design import Design
from ...data.reading import complete_rows
from ...errors import IdentificationError, OptionError, check_choice
from ...estimation.estimate import Estimate
from ...estimation.record import Estimand, Positions
from ...estimation.solvers import solve_linear
from ...inference.rare_events import EVENTS, unseen_variance
from ...options import Shared, check_whole, with_shared_options
from ..model import Model, fit_model
from .cells import Cell
from .cohorts import staggered
from .comparison import compared, requests_for
from .missing import controls_by_period
from .results import DiDResults
from .small_cohorts import small_cohort_covariance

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
            requests |= requests_for(fit, cell, comparison)
    fit.each(requests.values())
    fitted = dict(zip(requests, fit.nuisances, strict=True))
    effects = Estimate.stack([_effect(design, fit, cell, fitted) for cell in layout.cells])
    names = (f"ATT({layout.label(c.cohort)}, {layout.label(c.period)})" for c in layout.cells)
    added_covariance, joint = small_cohort_covariance(design, effects.influence)
    added_covariance += np.diag([_rare_events(design, cell) for cell in layout.cells])
    return effects.named(
        *names, moments=(), resid=None, added_covariance=added_covariance, joint=joint
    )


def _effect(
    design: Design, fit: CrossFit, cell: Cell, fitted: dict[Hashable, Nuisance]
) -> Estimate:
    total, kept, scale = np.zeros(design.n), np.ones(design.n, dtype=bool), np.ones(design.n)
    for comparison in cell.comparisons:
        rows, (lead, inside, own) = comparison.with_treated, compared(fit, cell, comparison, fitted)
        total[rows] -= comparison.sign * lead
        kept[rows] &= inside
        scale[rows] = np.maximum(scale[rows], own)
    if not (treated := kept & cell.treated.rows).any():
        raise IdentificationError(f"`trim` leaves no rows of {cell.treated.label}.")
    estimate = solve_linear(y=kept * total, d=treated)
    if not fit.options.small_sample:
        return estimate
    return estimate.named(influence=estimate.influence * scale[:, None])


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
) -> DiDResults:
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
    if anticipation:
        estimand += f", anticipation of {anticipation}"
    model = Model(
        "did",
        "Difference in differences",
        Estimand("DiD", estimand),
        group_time_effects,
        ("unit", "time", "cohort", "control", "anticipation", "base"),
        roles={"treatment": "binary"},
        index={"time": time} | ({} if unit is None else {"unit": unit}),
        columns=(cohort,),
        # The arms that count are the cohorts, which `staggered` checks.
        checks=(),
        reshape=partial(staggered, control, anticipation, base, cohort),
        missing=complete_rows if unit is None else controls_by_period,
        with_instruments="for a treatment that needs them, use `dml.pliv` with fixed effects",
        positions=lambda design: Positions(before=design.layout.before),
        kind="cells",
        absorbs=True,
        removes_effects=True,
    )
    return fit_model(model, formula, data, options)
