"""The residuals that the partially linear models share, free of any fixed effects."""

from dataclasses import replace

import numpy as np

from ..arrays import Floats
from ..crossfit import CrossFit
from ..design.absorbed import DEMEANED
from ..nuisances import Request

# Below this weight, a nuisance's trouble does not reach the estimate.
_NEGLIGIBLE = 0.25


def residuals(fit: CrossFit, *requests: Request) -> list[Floats]:
    """Each target less its held-out prediction, and less what that leaves of the fixed effects.

    Strong effects drown what a learner needs, the variation within their levels; yet a demeaned
    target hides a share of each row's own nonlinear part. So both are learned, and are mixed by
    their held-out error within the levels.
    """
    absorb, within = fit.sample.absorb, fit.design.within
    demeaned = {
        request: replace(
            request,
            target=absorb(request.target),
            name=[name + DEMEANED for name in fit.names(request)],
            controls=None if within is fit.design.x else within,
        )
        for request in requests
        if within is not None and not fit.is_known(request.role)
    }
    learned = [*requests, *(demeaned.values() if within is not None and within.shape[1] else ())]
    fitted = dict(zip(learned, fit.each(learned), strict=True))
    found = []
    for request in requests:
        left = absorb(request.target - fitted[request])
        if other := demeaned.get(request):
            gap = absorb(other.target - fitted.get(other, 0.0)) - left
            share = np.clip(-fit.sample.mean(left * gap) / (fit.sample.mean(gap**2) + 1e-300), 0, 1)
            left += share * gap
            for names, weights in ((fit.names(request), 1 - share), (fit.names(other), share)):
                fit.minor.update(np.array(names)[np.atleast_1d(weights) < _NEGLIGIBLE])
        found.append(left)
    return found
