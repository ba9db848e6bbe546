"""Partially linear instrumental variables: Y = θ′D + g(X) + U, with E[U | Z, X] = 0."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import mean_of
from ..data.design import Design
from ..data.periods import over_time
from ..errors import check_choice
from ..estimation.engine import Score
from ..estimation.estimate import Estimate, FirstStage, Representer
from ..estimation.record import Estimand
from ..estimation.residuals import IV_TYPE, PARTIALLING_OUT, partialled_out, with_learned_g
from ..estimation.solvers import solve_linear
from ..options import Shared, with_shared_options
from ..results.instrumented import IVResults
from .model import Model, fit_model
from .plr import residual_representer

_WITH_INSTRUMENTS = "with the instruments"


def partialling_out(design: Design, fit: CrossFit) -> Estimate:
    """(Y − ℓ − θ′(D − m))(Z − r): two-stage least squares on the residuals."""
    u, v, w = partialled_out(design, fit)

    def representer() -> Representer:
        index = (w @ solve_linear(v[:, 0], w, w).params)[:, None]
        reduced, stage = (solve_linear(x, index, index) for x in (u, v[:, 0]))
        restored = fit.sample.restored
        found = residual_representer(restored(reduced.resid), restored(index))
        return found._replace(first_stage=FirstStage(stage, restored(stage.resid)))

    estimate = solve_linear(y=u, d=v, z=w)
    return estimate.named(outcome_slopes=lambda: [1.0], representer=representer)


def iv_type(design: Design, fit: CrossFit) -> Estimate:
    """(Y − θ′D − g)(Z − r), with g learned at the partialling-out estimate."""
    first = partialling_out(design, fit)
    return with_learned_g(first, design, fit).named(representer=first.representer)


def with_learned_instruments(score: Score, design: Design, fit: CrossFit) -> Estimate:
    """A score whose instruments are E[D | Z, X] − E[D | X], the best under equal variances."""
    d, shown = fit.sample.absorb(design.d), len(fit.nuisances)
    names = [f"E[{name}|Z,X]" for name in design.treatments]
    without = [f"E[{name}|X] (first)" for name in design.treatments]
    unknown = [None] * len(names)
    instruments = dict(zip(design.instruments, design.z.T, strict=True))
    with fit.on(design.with_further(_WITH_INSTRUMENTS, instruments)):
        given_z, given_x = fit(
            mean_of("treatment", d, name=names, view=_WITH_INSTRUMENTS, meanings=unknown),
            mean_of("treatment", d, name=without, meanings=unknown),
        )
    # Terms that hold the instruments must stay out of the last regression.
    first_stage = fit.nuisances[shown : shown + len(names)]
    del fit.nuisances[shown:]
    learned = replace(
        design, z=given_z - given_x, instruments=tuple(f"learned {x}" for x in design.treatments)
    )
    with fit.on(learned):
        estimate = score(learned, fit)
    fit.nuisances += first_stage
    return estimate


def _learning_instruments(model: Model) -> Model:
    return replace(
        model,
        estimand=model.estimand.qualified("with learned instruments"),
        score=partial(with_learned_instruments, model.score),
        needs_all_rows="`instruments='learned'`",
    )


SCORES = {PARTIALLING_OUT: partialling_out, IV_TYPE: iv_type}


@with_shared_options
def pliv(
    formula: str,
    data: Any,
    *,
    score: str = "partialling-out",
    instruments: str = "given",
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
    instruments : {"given", "learned"}
        "learned" uses the treatment's prediction from the instruments and the controls, for many
        instruments or ones that act nonlinearly. The error's mean must then be zero at every value
        of the instruments, and not only uncorrelated with them.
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
    check_choice("instruments", instruments, ("given", "learned"))
    model = Model(
        "pliv",
        "Partially linear IV",
        Estimand("PLIV", "Coefficient on the treatment", score),
        SCORES[score],
        ("score", "instruments", "unit", "time", "hac"),
        roles={"treatment": "any", "instrument": "any"},
        absorbs=True,
        needs_all_rows="`score='iv-type'`" if score == IV_TYPE else "",
        **over_time(unit, time, hac),
    )
    model = _learning_instruments(model) if instruments == "learned" else model
    return fit_model(model, formula, data, options)
