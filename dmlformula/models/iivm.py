"""The interactive instrumental-variable model: effects on compliers with a binary instrument."""

from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import probability_of
from ..data.design import Design
from ..data.parts import Arms
from ..errors import check_choice
from ..estimation.arms import ArmRegression
from ..estimation.estimate import Estimate, FirstStage, Representer
from ..estimation.record import Estimand
from ..estimation.solvers import solve_linear
from ..estimation.unshrunk import terms_of
from ..options import Shared, with_shared_options
from ..results.instrumented import IVResults
from .model import Model, fit_model
from .potential import Assignment, Contrast, has_last_regression, mean_in_arm, show_outcomes

ESTIMANDS = {
    "late": ("LATE", "Local average treatment effect"),
    "latt": ("LATT", "Local average effect on treated compliers"),
}


def local_effect(estimand: str, design: Design, fit: CrossFit) -> Estimate:
    """The instrument's effect on Y over its effect on D: on everyone, or on those with Z = 1."""
    arms, y, d = design.instrument_arms, design.y, design.d[:, 0]
    assert arms is not None
    contrast = Contrast({1: 1, 0: -1}, None if estimand == "late" else 1)
    divides, shared = [0, 1] if estimand == "late" else [0], has_last_regression(fit)
    modelled = [0, 1] if shared else divides
    # Under one-sided compliance D is constant in an arm, and that constant is its mean.
    ends = fit.overall(lambda: [(d[arms.rows(a)].min(), d[arms.rows(a)].max()) for a in (0, 1)])
    m = {a: np.full(design.n, ends[a][0]) for a in (0, 1)}
    varies = [a for a in modelled if ends[a][0] < ends[a][1]]
    apart = [] if shared else modelled
    requests = [
        *(mean_in_arm("outcome", design.outcome, y, arms, a) for a in apart),
        *(
            mean_in_arm("treatment", design.treatments[0], d, arms, a, probability_of)
            for a in varies
        ),
    ]
    answers = fit.propensities("instrument", arms, *requests, divides=divides)
    *fitted, p = answers if requests else [answers]
    g = {1: y} | dict(zip(apart, fitted, strict=False))
    m |= dict(zip(varies, fitted[len(apart) :], strict=True))
    assignment = Assignment(arms.code, p)
    if shared:
        assignment = Assignment(arms.code, p, ArmRegression.on_all_rows(fit, arms.code, p))
        g, m = _shared_models(assignment, arms, np.column_stack([m[0], m[1]]))
    estimate = solve_linear(
        y=assignment.signal(y, g, contrast), d=assignment.signal(d, m, contrast)
    )
    if shared:
        fit.sample.resid = assignment.residual(y, g) - estimate.params * assignment.residual(d, m)
        fit.sample.inflation = assignment.inflation(fit.sample.resid, [contrast])

    def representer() -> Representer:
        if 1 not in modelled:
            g[1] = fit(mean_in_arm("outcome", design.outcome, y, arms, 1))
        if 1 not in modelled and ends[1][0] < ends[1][1]:
            m[1] = fit(mean_in_arm("treatment", design.treatments[0], d, arms, 1, probability_of))
        left, uptake = (fit.sample.restored(assignment.residual(*x)) for x in ((y, g), (d, m)))
        among = 1.0 if contrast.among is None else arms.rows(1)
        stage = FirstStage(solve_linear(estimate.moments[0].d, among), uptake)
        return assignment.representer(left, [contrast])._replace(first_stage=stage)

    return estimate.named(
        outcome_slopes=lambda: [assignment.weights(contrast)], representer=representer
    )


def _shared_models(assignment: Assignment, arms: Arms, m: Floats) -> list[dict[int, Floats]]:
    """The outcome's and the treatment's means by arm, the first learned net of the effect."""
    regression = assignment.regression
    assert regression is not None
    design = regression.fit.design
    y, d, terms = design.y, design.d[:, 0], terms_of(design, regression.earlier)
    if regression.fit.is_default():
        regression.last.add_controls()
    expected = np.column_stack([assignment.p[:, 1], np.sum(assignment.p * m, axis=1)])
    (effect,) = regression.last.pilot(terms, y, design.d, expected, design.z)
    effect = 0.0 if regression.fit.is_known("outcome") else effect
    g = regression.learn(design.outcome, arms.name, arms.labels, y - effect * d) + effect * m
    show_outcomes(regression.fit, arms, g)
    return [regression.mended(y, g), regression.mended(d, m)]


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
        absorbs=True,
        needs_all_rows="",
        narrower="`estimand='latt'`" if estimand == "late" else "",
    )
    return fit_model(model, formula, data, options)
