"""The partially linear panel model: Y_it = θ′D_it + g(X_it) + a_i + b_t + U_it."""

from functools import partial
from typing import Any, Unpack

from ...crossfit.crossfit import CrossFit
from ...data.checks.small_samples import small_arms
from ...data.design import Design
from ...errors import check_choice
from ...estimation.estimate import Estimate
from ...estimation.record import Estimand
from ...fixed_effects.panel import with_panel_effects
from ...options import Shared, with_shared_options
from ...results.results import Results
from ..model import Model, fit_model
from ..pliv import partialling_out as two_stage
from ..plr import partialling_out as robinson
from .checks import beside_within, on_serial_correlation, serial_correlation

APPROACHES = {
    "fd": "first differences",
    "cre": "correlated random effects",
    "within": "the within transformation",
}


def partialling_out(design: Design, fit: CrossFit) -> Estimate:
    """Robinson's score, with whatever the learners left of the fixed effects removed exactly."""
    estimate = (two_stage if design.instruments else robinson)(design, fit)
    if fit.rep == 0:
        fit.notes += beside_within(design, estimate)
    if fit.rep == 0 and design.layout.is_dynamic:
        note, warnings = on_serial_correlation(serial_correlation(design, estimate))
        fit.notes.append(note)
        fit.warnings += warnings
    return estimate.named(representer=None)


@with_shared_options
def plpr(
    formula: str,
    data: Any,
    *,
    unit: Any,
    time: Any,
    approach: str = "fd",
    time_effects: bool = True,
    hac: int | None = None,
    **options: Unpack[Shared],
) -> Results:
    """Estimate a partially linear panel model with fixed effects (Clarke and Polselli).

    Errors are clustered by unit, or by a ``cluster`` that contains the units.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatments | controls"``, without the units' and periods' effects, and
        perhaps with ``| instruments``. A lag of the outcome, ``lag(y)``, is instrumented by its
        earlier level (Anderson and Hsiao).
    data : DataFrame
        One row for each unit and period. The panel may be unbalanced and have gaps.
    unit, time : str
        Columns or levels of the index. Periods are numbers, dates or ordered categories.
    approach : {"fd", "cre", "within"}
        Difference consecutive periods and learn from both periods' controls; learn levels
        and demeaned variables from the controls and their unit means; or demean everything,
        which is exact only for a linear g.
    time_effects : bool
    hac : int, optional
        The lags of Driscoll-Kraay errors, in place of clustered ones.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.plpr("y ~ d | .", dml.datasets.make_panel(), unit="unit", time="time")
    """
    check_choice("approach", approach, APPROACHES)
    effects = "unit and time effects" if time_effects else "unit effects"
    model = Model(
        "plpr",
        "Partially linear panel regression",
        Estimand("PLPR", f"Coefficient on the treatment with {effects}, by {APPROACHES[approach]}"),
        partialling_out,
        ("unit", "time", "approach", "time_effects", "hac"),
        roles={"treatment": "any", "instrument": "any"},
        optional=("instrument",),
        within_units=True,
        clusters_units=hac is None,
        index={"unit": unit, "time": time},
        # A treatment that is set by unit and period is what a panel is for.
        checks=(small_arms,),
        absorbs=True,
        reshape=partial(with_panel_effects, approach, bool(time_effects), hac),
    )
    return fit_model(model, formula, data, options)
