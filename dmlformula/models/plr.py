"""Partially linear regression: Y = θ′D + g(X) + U, with E[U | D, X] = 0."""

from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit
from ..crossfit.sample import current_sample
from ..data.design import Design
from ..data.periods import over_time
from ..errors import OptionError, check_choice
from ..estimation.estimate import Estimate, Representer
from ..estimation.glm import family_of
from ..estimation.record import Estimand
from ..estimation.residuals import IV_TYPE, PARTIALLING_OUT, partialled_out, with_learned_g
from ..estimation.solvers import invert, solve_linear
from ..options import Shared, with_shared_options
from ..results.doses import with_curve
from ..results.results import Results
from .generalised import in_family
from .model import Model, fit_model


def partialling_out(design: Design, fit: CrossFit) -> Estimate:
    """Robinson's score: regress the outcome's residual on the treatments'."""
    u, v = partialled_out(design, fit)
    estimate = solve_linear(y=u, d=v, z=v).named(outcome_slopes=lambda: [1.0])
    return _with_representer(estimate, v, fit)


def iv_type(design: Design, fit: CrossFit) -> Estimate:
    """(Y − θ′D − g)(D − m), with g learned at the partialling-out estimate."""
    first = partialling_out(design, fit)
    estimate, v = with_learned_g(first, design, fit), first.moments[0].z
    return _with_representer(estimate, v, fit)


def _with_representer(estimate: Estimate, v: Floats, fit: CrossFit) -> Estimate:
    restored = fit.sample.restored
    return estimate.named(
        representer=lambda: residual_representer(restored(estimate.resid), restored(v))
    )


def residual_representer(resid: Any, v: Floats) -> Representer:
    """The Riesz representer of the coefficients on residuals v is E[vv′]⁻¹v."""
    sample = current_sample()
    precision = invert(sample.weigh(v).T @ v / sample.weigh(np.ones((len(v), 1))).sum())
    return Representer(resid, v.dot(precision), np.broadcast_to(np.diag(precision), v.shape))


SCORES = {PARTIALLING_OUT: partialling_out, IV_TYPE: iv_type}


@with_shared_options
def plr(
    formula: str,
    data: Any,
    *,
    score: str = "partialling-out",
    family: Any = "gaussian",
    unit: Any = None,
    time: Any = None,
    hac: int | None = None,
    **options: Unpack[Shared],
) -> Results:
    """Estimate the partially linear regression Y = θ′D + g(X) + U.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatments | controls"``. Several treatments are estimated jointly. ``| .``
        is every column that has no other role, and ``| 1`` is no controls. A factor with more
        than 20 levels, such as ``C(firm)``, is a fixed effect, as if it were named in ``absorb``.
    data : DataFrame
        pandas, polars or Arrow.
    score : {"partialling-out", "iv-type"}
    family : {"gaussian", "logit", "poisson"} or a family of statsmodels
        With "logit", θ′D + g(X) is the log odds of an outcome from 0 to 1. With "poisson" it is
        the log of the mean of any outcome that is not negative, and θ a semi-elasticity.
    unit, time : str, optional
        The columns that index a panel or, with ``time`` alone, a time series. ``lag``, ``lead``
        and ``diff`` follow them. A panel is clustered by unit; its fixed effects go in ``absorb``.
    hac : int, optional
        The lags of Newey-West errors or, with ``unit``, of Driscoll-Kraay errors. Folds are then
        stretches of time. Without ``time`` the rows are taken to be in order. A time series of
        T periods has 1.4·T^(1/3) lags by default.

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.load_401ksubs()
    >>> result = dml.plr("nettfa ~ e401k | inc + age + fsize + marr", data, learner="lasso")
    >>> result.nobs
    9275
    """
    check_choice("score", score, SCORES)
    model = Model(
        "plr",
        "Partially linear regression",
        Estimand("PLR", "Coefficient on the treatment", score),
        SCORES[score],
        ("score", "family", "unit", "time", "hac"),
        absorbs=True,
        finish=with_curve,
        needs_all_rows="`score='iv-type'`" if score == IV_TYPE else "",
        **over_time(unit, time, hac),
    )
    if (found := family_of(family)) is not None:
        if score != PARTIALLING_OUT:
            raise OptionError("`family` has a score of its own. Leave out `score`.")
        model = in_family(found, model)
    return fit_model(model, formula, data, options)
