"""The interactive model: Y = g(D, X) + U for a discrete D, with E[U | D, X] = 0."""

from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit
from ..data.design import Design
from ..data.parts import Arms
from ..errors import check_choice
from ..estimation.estimate import Estimate, Representer
from ..estimation.record import Estimand
from ..estimation.solvers import solve_linear
from ..options import Shared, with_shared_options
from ..results.results import Results
from .model import Model, fit_model
from .plr import residual_representer
from .potential import Contrast, mean_in_arm, outcome_by_arm
from .ratios import RATIOS, ratio_of_means

ESTIMANDS = {
    "ate": ("ATE", "Average treatment effect"),
    "att": ("ATT", "Average effect on the treated"),
    "atc": ("ATC", "Average effect on the untreated"),
    "apo": ("APO", "Average potential outcome of each level"),
    "overlap": ("ATO", "Average effect with overlap weights"),
}


def average_effects(estimand: str, design: Design, fit: CrossFit, apart: bool = False) -> Estimate:
    """Each arm's mean outcome less the reference arm's, over all rows or over one arm's.

    With ``apart``, the two means of each such difference are the parameters.
    """
    arms, y = _arms(design), design.y
    every = range(len(arms))
    # The outcomes of the arm that is averaged over are observed, and need no model.
    modelled = list({"att": every[:1], "atc": every[1:]}.get(estimand, every))
    assignment, g = outcome_by_arm(fit, arms, modelled, divides=modelled)
    targets = [Contrast({a: 1, 0: -1}, {"att": a, "atc": 0}.get(estimand)) for a in every[1:]]
    targets = [Contrast({a: 1}) for a in every] if estimand == "apo" else targets
    if apart:
        targets = [Contrast({a: 1}, x.among) for x in targets for a in x.signs]
    p, resid = assignment.p, assignment.residual(y, g)
    fit.sample.inflation, fit.sample.resid = assignment.inflation(resid, targets), resid
    estimates = [
        solve_linear(y=assignment.signal(y, g, x), d=1.0 if x.among is None else arms.rows(x.among))
        for x in targets
    ]

    def every_model() -> list[Floats]:
        outcome = partial(mean_in_arm, "outcome", design.outcome, y, arms)
        return [g[a] if a in g else fit(outcome(a)) for a in every]

    def representer() -> Representer:
        resid = assignment.residual(y, dict(enumerate(every_model())))
        return assignment.representer(fit.sample.restored(resid), targets)

    names = [f"{arms.name}[{level}]" for level in arms.levels] if estimand == "apo" else []
    return Estimate.stack(estimates).named(
        *names,
        resid=resid,
        representer=representer,
        arm_models=lambda: (p, np.column_stack(every_model())),
        outcome_slopes=lambda: [assignment.weights(x) for x in targets],
    )


def overlap_effects(design: Design, fit: CrossFit) -> Estimate:
    """Effects weighted by e(1 − e), e being an arm's propensity against the reference arm.

    The efficient score is Robinson's on the rows of the two arms, and divides by nothing.
    """
    arms, y = _arms(design), design.y
    assignment, g = outcome_by_arm(fit, arms, range(len(arms)), divides=[])
    p, resid, estimates, residuals = assignment.p, assignment.residual(y, g), [], []
    if assignment.regression is not None:
        fit.sample.inflation = assignment.regression.inflation(
            resid, [assignment.regression.last.along]
        )
    for a in range(1, len(arms)):
        e = p[:, a] / (p[:, 0] + p[:, a])
        v = (arms.rows(0) | arms.rows(a)) * (arms.rows(a) - e)
        estimates.append(solve_linear(y=y - e * g[a] - (1 - e) * g[0], d=v, z=v))
        residuals.append(v)

    def representer() -> Representer:
        each = [residual_representer(resid, v[:, None]) for v in residuals]
        return Representer(
            fit.sample.restored(resid),
            np.hstack([r.alpha for r in each]),
            np.hstack([r.functional for r in each]),
        )

    return Estimate.stack(estimates).named(
        resid=resid,
        representer=representer,
        arm_models=lambda: (p, np.column_stack([g[a] for a in range(len(arms))])),
        outcome_slopes=lambda: [1.0] * len(estimates),
    )


def _arms(design: Design) -> Arms:
    assert design.arms is not None
    return design.arms


@with_shared_options
def irm(
    formula: str,
    data: Any,
    *,
    estimand: str = "ate",
    contrast: str = "difference",
    **options: Unpack[Shared],
) -> Results:
    """Estimate average effects of a discrete treatment, however they vary with the controls.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | controls"``. The treatment has 2 to 20 levels, each compared with
        the first, or with the one named in ``C(d, Treatment("level"))``.
    data : DataFrame
    estimand : {"ate", "att", "atc", "apo", "overlap"}
        The effect on everyone, on those who got the level, or on those who got the reference
        level; each level's mean outcome; or the effect weighted towards rows with good overlap.
    contrast : {"difference", "ratio", "odds-ratio"}
        How the two mean outcomes are compared. The tests and intervals of a ratio are made on the
        log scale, and its p-value is for a ratio of one.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.irm("y ~ d | .", dml.datasets.make_irm(), estimand="att", learner="lasso")
    """
    check_choice("estimand", estimand, ESTIMANDS)
    score: Any = overlap_effects if estimand == "overlap" else partial(average_effects, estimand)
    check_choice("contrast", contrast, ("difference", *RATIOS))
    words = Estimand(*ESTIMANDS[estimand])
    if contrast in RATIOS:
        score, words = ratio_of_means(contrast, estimand, partial(score, apart=True))
    model = Model(
        "irm",
        "Interactive regression model",
        words,
        score,
        ("estimand", "contrast"),
        roles={"treatment": "discrete"},
        absorbs=True,
        needs_all_rows="`contrast`" if contrast in RATIOS else "",
        narrower="`estimand='att'` or `'overlap'`" if estimand == "ate" else "`estimand='overlap'`",
    )
    return fit_model(model, formula, data, options)
