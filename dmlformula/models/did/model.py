"""Difference in differences, with trends that are parallel given the controls."""

from functools import partial
from typing import Any, Unpack

from ...data.reading import complete_rows
from ...errors import OptionError, check_choice
from ...estimation.record import Estimand, Positions
from ...options import Shared, check_whole, with_shared_options
from ..model import Model, fit_model
from .cohorts import staggered
from .effects import group_time_effects
from .missing import controls_by_period, without_unseen_adopters
from .results import DiDResults

CONTROLS = {"never": "never-treated", "notyet": "not-yet-treated"}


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
        period on. Controls that change over time are taken from the earlier period of each pair;
        in a panel, ``diff(x)`` is the change in x between the two.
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
    # Only under anticipation may a unit be affected in the rows before it is seen treated.
    in_panel = without_unseen_adopters if anticipation and cohort is None else controls_by_period
    model = Model(
        "did",
        "Difference in differences",
        Estimand("DiD", estimand),
        group_time_effects,
        ("unit", "time", "cohort", "control", "anticipation", "base"),
        roles={"treatment": "binary"},
        index={"time": time} | ({} if unit is None else {"unit": unit}),
        within_units=unit is not None,
        compares_periods=True,
        columns=(cohort,),
        # The arms that count are the cohorts, which `staggered` checks.
        checks=(),
        reshape=partial(staggered, control, anticipation, base, cohort),
        missing=complete_rows if unit is None else in_panel,
        with_instruments="for a treatment that needs them, use `dml.pliv` with fixed effects",
        positions=lambda design: Positions(before=design.layout.before),
        kind="cells",
        absorbs=True,
        removes_effects=True,
    )
    return fit_model(model, formula, data, options)
