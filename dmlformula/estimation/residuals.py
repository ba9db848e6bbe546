"""The residuals that the partially linear models share, free of any fixed effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Request, mean_of
from ..data.design import WITHIN, Design
from ..fixed_effects.removal import DEMEANED
from ..learning.composite import NEGLIGIBLE
from .estimate import Estimate
from .solvers import solve_linear

PARTIALLING_OUT, IV_TYPE = "partialling-out", "iv-type"

_MOST_PASSES = 3
# A column with less than this share of its variance to itself is learned net of the earlier ones.
_OWN_SHARE = 0.2


def residuals(fit: CrossFit, *requests: Request) -> list[Floats]:
    """Each target less its held-out prediction, and less what that leaves of any fixed effects."""
    asked, slopes = zip(*(_disentangled(fit, request) for request in requests), strict=True)
    found = zip(_net_of_effects(fit, asked), slopes, strict=True)
    return [left if back is None else left @ back for left, back in found]


def with_learned_g(first: Estimate, design: Design, fit: CrossFit) -> Estimate:
    """Learn g from Y − θ̃′D, and solve (Y − θ′D − g)·z with the instruments z that gave θ̃.

    Group effects and the weak-instrument set keep to the first score: g holds one estimate of θ,
    which suits neither effects that vary nor instruments too weak to give it.
    """
    d, target = fit.sample.absorb(design.d), design.y - design.d.dot(first.params)
    (left,) = residuals(fit, mean_of("outcome", target, name="g(X)", slot=1))
    estimate = solve_linear(y=left + d.dot(first.params), d=d, z=first.moments[0].z)
    return estimate.named(moments=first.moments, outcome_slopes=first.outcome_slopes)


def _disentangled(fit: CrossFit, request: Request) -> tuple[Request, Floats | None]:
    """Take the earlier columns out of one that they all but give, as d does its square.

    Learned apart, such columns' errors would swamp the small difference that identifies their
    effects. Also returns the matrix that turns the new columns back into the old.
    """
    target = request.target
    if target.ndim == 1 or target.shape[1] == 1 or fit.is_known(request.role):
        return request, None
    factor = np.asarray(np.linalg.qr(target - target.mean(axis=0), mode="r"))
    tangled = np.diag(factor) ** 2 < _OWN_SHARE * np.sum(factor**2, axis=0)
    tangled &= ((target != 0) & (target != 1)).any(axis=0)
    if not tangled.any():
        return request, None
    forward = np.eye(len(factor))
    forward[:, tangled] = solve_triangular(factor, np.diag(np.diag(factor))[:, tangled])
    names = [name + " (net)" * bool(t) for name, t in zip(fit.names(request), tangled, strict=True)]
    return replace(request, target=target @ forward, name=names), np.linalg.inv(forward)


def _net_of_effects(fit: CrossFit, requests: Sequence[Request]) -> list[Floats]:
    """The residuals, with any fixed effects removed.

    Strong effects drown what a learner needs, the variation within their levels. So the demeaned
    targets are learned too, and the two residuals are mixed by their squared error.
    """
    sample, fitted = fit.sample, fit.each(requests)
    left = {r: sample.absorb(r.target - values) for r, values in zip(requests, fitted, strict=True)}
    learned = [r for r in requests if fit.design.has_view(WITHIN) and not fit.is_known(r.role)]
    for request, other in zip(learned, _within(fit, learned), strict=True):
        gap = other - left[request]
        share = np.clip(-sample.mean(left[request] * gap) / (sample.mean(gap**2) + 1e-300), 0, 1)
        left[request] += share * gap
        for name, weight in zip(fit.names(request), np.atleast_1d(share), strict=True):
            weights = {name: 1 - weight, name + DEMEANED: weight}
            fit.negligible.update(key for key, x in weights.items() if x < NEGLIGIBLE)
    return list(left.values())


def _within(fit: CrossFit, requests: Sequence[Request]) -> list[Floats]:
    """The residuals of the demeaned targets, by backfitting.

    Demeaning takes from each row a share h of its own nonlinear part, where 1/h is the rows of a
    level. A further pass puts the levels' mean prediction back, which leaves h² of it, and so on
    until the product of two such errors is a tenth of a standard error.
    """
    design, absorb = fit.design, fit.sample.absorb
    demeaned = targets = [absorb(request.target) for request in requests]
    if design.effects is None or not any(x.shape[1] for x in design.by_formula(WITHIN).values()):
        return demeaned
    hidden = design.effects.rank / design.n
    more = sum(hidden ** (2 * k) * np.sqrt(design.n) > 0.1 for k in range(1, _MOST_PASSES))
    for to_come in reversed(range(1 + more)):
        fitted = fit.each(
            replace(
                request,
                target=target,
                name=[name + DEMEANED + "*" * to_come for name in fit.names(request)],
                view=WITHIN,
                interim=bool(to_come),
            )
            for request, target in zip(requests, targets, strict=True)
        )
        left = [own - absorb(values) for own, values in zip(demeaned, fitted, strict=True)]
        targets = [own + values for own, values in zip(left, fitted, strict=True)]
    return left
