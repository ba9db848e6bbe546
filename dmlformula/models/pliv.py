"""Partially linear instrumental variables: Y = θ′D + g(X) + U, with E[U | Z, X] = 0."""

from typing import Any, Unpack

from ..crossfit.crossfit import CrossFit
from ..data.design import Design
from ..data.periods import over_time
from ..errors import check_choice
from ..estimation.estimate import Estimate
from ..estimation.record import Estimand
from ..estimation.residuals import IV_TYPE, PARTIALLING_OUT, partialled_out, with_learned_g
from ..estimation.solvers import solve_linear
from ..options import Shared, with_shared_options
from ..results.instrumented import IVResults
from .model import Model, fit_model


def partialling_out(design: Design, fit: CrossFit) -> Estimate:
    """(Y − ℓ − θ′(D − m))(Z − r): two-stage least squares on the residuals."""
    u, v, w = partialled_out(design, fit)
    return solve_linear(y=u, d=v, z=w).named(outcome_slopes=lambda: [1.0])


def iv_type(design: Design, fit: CrossFit) -> Estimate:
    """(Y − θ′D − g)(Z − r), with g learned at the partialling-out estimate."""
    return with_learned_g(partialling_out(design, fit), design, fit)


SCORES = {PARTIALLING_OUT: partialling_out, IV_TYPE: iv_type}


@with_shared_options
def pliv(
    formula: str,
    data: Any,
    *,
    score: str = "partialling-out",
    unit: Any = None,
    time: Any = None,
    hac: int | None = None,
    **options: Unpack[Shared],
) -> IVResults:
    """Estimate the partially linear model Y = θ′D + g(X) + U with instruments for D.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatments | controls | instruments"``, with at least as many instruments as
        treatments. List an exogenous treatment among the instruments too. A factor with more than
        20 levels, such as ``C(firm)``, is a fixed effect, as if it were named in ``absorb``.
    data : DataFrame
    score : {"partialling-out", "iv-type"}
    unit, time, hac : optional
        For a panel or a time series, as in ``plr``.

    Examples
    --------
    >>> import dmlformula as dml
    >>> formula = "lwage ~ educ | exper + black + south + smsa | nearc4"
    >>> result = dml.pliv(formula, dml.datasets.load_card(), learner="lasso")
    >>> len(result.robust_conf_set())
    1
    """
    check_choice("score", score, SCORES)
    model = Model(
        "pliv",
        "Partially linear IV",
        Estimand("PLIV", "Coefficient on the treatment", score),
        SCORES[score],
        ("score", "unit", "time", "hac"),
        roles={"treatment": "any", "instrument": "any"},
        absorbs=True,
        **over_time(unit, time, hac),
    )
    return fit_model(model, formula, data, options)
