"""Learning a function of the controls beside fixed effects, which are then removed exactly."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import Floats, Mask, spread_rows
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Request
from ..data.controls import Controls
from ..data.design import ONCE, WITHIN
from ..fixed_effects.effects import Effects
from ..fixed_effects.removal import DEMEANED
from ..learning.base import Job
from ..learning.composite import NEGLIGIBLE
from ..learning.linear import Lasso
from ..learning.linear.columns import Columns

_PLENTY = 100_000
"""So many rows are enough to learn the demeaned targets well. Beyond them, learning in levels helps
only if there are dummies to show, and a first pass that is to be repeated needs no more."""


def net_of_effects(fit: CrossFit, requests: Sequence[Request]) -> list[Floats]:
    """Each target less its held-out prediction, and less what that leaves of any fixed effects.

    Strong effects drown what a learner needs, the variation within their levels. So the demeaned
    targets are learned too, and the two residuals are mixed by their squared error.
    """
    design, effects, mean = fit.design, fit.design.effects, fit.sample.mean
    learned = [r for r in requests if design.has_view(WITHIN) and not fit.is_known(r.role)]
    plenty = learned and design.n > _PLENTY and design.x.names == design.controls(WITHIN).names
    in_levels = [r for r in requests if not (plenty and r in learned)]
    errors = _less([r.target for r in in_levels], fit.each(in_levels))
    if effects is None:
        return errors
    left = dict(zip(in_levels, effects.absorb_each(errors), strict=True))
    for request, other in zip(learned, _within(fit, effects, learned), strict=True):
        if request not in left:
            left[request] = other
            continue
        gap = other - left[request]
        share = np.clip(-mean(left[request] * gap) / (mean(gap**2) + 1e-300), 0, 1)
        left[request] += share * gap
        for name, weight in zip(fit.names(request), np.atleast_1d(share), strict=True):
            weights = {name: 1 - weight, name + DEMEANED: weight}
            fit.negligible.update(key for key, x in weights.items() if x < NEGLIGIBLE)
    return [left[request] for request in requests]


def _within(fit: CrossFit, effects: Effects, requests: Sequence[Request]) -> list[Floats]:
    """The residuals of the demeaned targets.

    With 1/h rows a level, demeaning hides a share h of each row's nonlinear part. The levels' means
    of the predictions then hold h of that part's variance, shrunk by 1 − h. If the product of two
    such errors exceeds a tenth of a standard error, those means are put back, unshrunk, and the
    targets are learned once more. Further passes gain nothing.

    Demeaning also hides the levels' means of the linear part. Other learners get demeaned copies of
    the controls for that. Copies would mislead the default's search for curves, so its targets get
    those means back instead.
    """
    design, mean = fit.design, fit.sample.mean
    demeaned = effects.absorb_each([request.target for request in requests])
    if not requests or not any(x.names for x in design.by_formula(WITHIN).values()):
        return demeaned
    names = [[name + DEMEANED for name in fit.names(request)] for request in requests]
    view = ONCE if all(fit.is_default(request.role) for request in requests) else WITHIN
    lines = _means_of_lines(fit, effects, demeaned) if view == ONCE else [0.0] * len(requests)

    def learn(targets: list[Floats], rows: Mask | None = None) -> tuple[list[Floats], list[Floats]]:
        """The residuals, and the further part of the predictions that the effects account for."""
        learned = fit.each(
            replace(
                request,
                target=target + line,
                rows=rows,
                name=name,
                view=view,
                meanings=[None] * len(name),
            )
            for request, target, line, name in zip(requests, targets, lines, names, strict=True)
        )
        # The lines that were put back are no part of the variance within the levels.
        variances = np.hstack([mean((own - mean(own)) ** 2) for own in demeaned])
        newest = zip(fit.nuisances[-len(variances) :], variances, strict=True)
        fit.nuisances[-len(variances) :] = [n._replace(variance=float(v)) for n, v in newest]
        fitted = _less(learned, lines)
        within = effects.absorb_each(fitted)
        return _less(demeaned, within), _less(fitted, within)

    shown, hidden = len(fit.nuisances), min(effects.rank / design.n, 0.5)
    if design.n > _PLENTY:
        means = learn(
            demeaned, np.bincount(spread_rows(design.n, _PLENTY), minlength=design.n) > 0
        )[1]
        note = f"The demeaned variables are learned twice, the first time from {_PLENTY:,} rows."
    else:
        (left, means), scale = learn(demeaned), np.sqrt(design.n) * hidden
        if all(
            np.all(scale * mean(m**2) <= 0.1 * mean(u**2)) for m, u in zip(means, left, strict=True)
        ):
            return left
        note = "The controls enter nonlinearly, so the demeaned variables are learned twice."
    fit.notes.append(note)
    del fit.nuisances[shown:]
    return learn([own + m / (1 - hidden) for own, m in zip(demeaned, means, strict=True)])[0]


def _less(values: Sequence[Floats], parts: Sequence[Any]) -> list[Floats]:
    return [own - part for own, part in zip(values, parts, strict=True)]


def _means_of_lines(fit: CrossFit, effects: Effects, demeaned: list[Floats]) -> list[Any]:
    """The effects' part of x′β for each target, with β from the lasso within the levels."""
    x, lines = fit.design.controls(ONCE).dense, []
    within = Columns.of(Controls(effects.absorb(x)))
    for target in demeaned:
        job = Job.on_all_rows(target, fit.folds.labels, weights=fit.design.weights)
        models = Lasso().fitted(within, job).values()
        line = (x @ np.column_stack([model.coef for model in models])).reshape(target.shape)
        lines.append(line - effects.absorb(line))
    return lines
