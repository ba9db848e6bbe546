"""The interactive instrumental-variable model: effects on compliers with a binary instrument."""

from functools import partial
from typing import Any, Unpack

import numpy as np

from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import probability_of
from ..data.design import Design
from ..errors import check_choice
from ..estimation.estimate import Estimate
from ..estimation.record import Estimand
from ..estimation.solvers import solve_linear
from ..options import Shared, with_shared_options
from ..results.instrumented import IVResults
from .model import Model, fit_model
from .potential import mean_in_arm, signal

ESTIMANDS = {
    "late": ("LATE", "Local average treatment effect"),
    "latt": ("LATT", "Local average effect on treated compliers"),
}


def local_effect(estimand: str, design: Design, fit: CrossFit) -> Estimate:
    """The instrument's effect on Y over its effect on D: on everyone, or on those with Z = 1."""
    arms, y, d = design.instrument_arms, design.y, design.d[:, 0]
    assert arms is not None
    among, modelled = (None, [0, 1]) if estimand == "late" else (1, [0])
    # Under one-sided compliance D is constant in an arm, and that constant is its mean.
    m = {a: np.full(design.n, d[arms.rows(a)][0]) for a in (0, 1)}
    varies = [a for a in modelled if np.ptp(d[arms.rows(a)])]
    *fitted, p = fit.propensities(
        "instrument",
        arms,
        *(mean_in_arm("outcome", design.outcome, y, arms, a) for a in modelled),
        *(
            mean_in_arm("treatment", design.treatments[0], d, arms, a, probability_of)
            for a in varies
        ),
        divides=modelled,
    )
    g = {1: y} | dict(zip(modelled, fitted, strict=False))
    m |= dict(zip(varies, fitted[len(modelled) :], strict=True))
    effect = partial(signal, p=p, code=arms.code, among=among)
    estimate = solve_linear(
        y=effect(y, g[1], arm=1) - effect(y, g[0], arm=0),
        d=effect(d, m[1], arm=1) - effect(d, m[0], arm=0),
    )
    ones = np.ones(design.n)
    return estimate.named(
        outcome_slopes=lambda: [effect(ones, 0 * y, arm=1) - effect(ones, 0 * y, arm=0)]
    )


@with_shared_options
def iivm(
    formula: str, data: Any, *, estimand: str = "late", **options: Unpack[Shared]
) -> IVResults:
    """Estimate the average effect of a binary treatment on those whom a binary instrument moves.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | controls | instrument"``. One-sided compliance needs no option.
    data : DataFrame
    estimand : {"late", "latt"}
        The effect on all compliers, or on the treated ones.

    Examples
    --------
    >>> import dmlformula as dml
    >>> formula = "nettfa ~ p401k | inc + age + fsize + marr | e401k"
    >>> result = dml.iivm(formula, dml.datasets.load_401ksubs(), learner="lasso")
    """
    check_choice("estimand", estimand, ESTIMANDS)
    score = partial(local_effect, estimand)
    model = Model(
        "iivm",
        "Interactive IV model",
        Estimand(*ESTIMANDS[estimand]),
        score,
        ("estimand",),
        roles={"treatment": "binary", "instrument": "binary"},
        narrower="`estimand='latt'`" if estimand == "late" else "",
    )
    return fit_model(model, formula, data, options)
