"""The residuals that the partially linear models share, free of any fixed effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..crossfit import CrossFit
from ..design.absorbed import DEMEANED
from ..learning.composite import NEGLIGIBLE
from ..nuisances import Request

_MOST_PASSES = 3


def residuals(fit: CrossFit, *requests: Request) -> list[Floats]:
    """Each target less its held-out prediction, and less what that leaves of the fixed effects.

    Strong effects drown what a learner needs, the variation within their levels. So the demeaned
    targets are learned too, and the two residuals are mixed by their squared error.
    """
    sample, fitted = fit.sample, fit.each(requests)
    left = {r: sample.absorb(r.target - values) for r, values in zip(requests, fitted, strict=True)}
    learned = [r for r in requests if fit.design.within is not None and not fit.is_known(r.role)]
    for request, other in zip(learned, _within(fit, learned), strict=True):
        gap = other - left[request]
        share = np.clip(-sample.mean(left[request] * gap) / (sample.mean(gap**2) + 1e-300), 0, 1)
        left[request] += share * gap
        for name, weight in zip(fit.names(request), np.atleast_1d(share), strict=True):
            weights = {name: 1 - weight, name + DEMEANED: weight}
            fit.minor.update(key for key, x in weights.items() if x < NEGLIGIBLE)
    return list(left.values())


def _within(fit: CrossFit, requests: Sequence[Request]) -> list[Floats]:
    """The residuals of the demeaned targets, by backfitting.

    Demeaning takes from each row a share h of its own nonlinear part, where 1/h is the rows of a
    level. A further pass puts the levels' mean prediction back, which leaves h² of it, and so on
    until the product of two such errors is a tenth of a standard error.
    """
    design, absorb = fit.design, fit.sample.absorb
    demeaned = targets = [absorb(request.target) for request in requests]
    if design.within is None or design.effects is None or not design.within.shape[1]:
        return demeaned
    hidden = design.effects.rank / design.n
    more = sum(hidden ** (2 * k) * np.sqrt(design.n) > 0.1 for k in range(1, _MOST_PASSES))
    for to_come in reversed(range(1 + more)):
        fitted = fit.each(
            replace(
                request,
                target=target,
                name=[name + DEMEANED + "*" * to_come for name in fit.names(request)],
                controls=design.within,
                interim=bool(to_come),
            )
            for request, target in zip(requests, targets, strict=True)
        )
        left = [own - absorb(values) for own, values in zip(demeaned, fitted, strict=True)]
        targets = [own + values for own, values in zip(left, fitted, strict=True)]
    return left
