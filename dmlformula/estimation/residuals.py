"""The residuals that the partially linear models share, free of any fixed effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Meaning, Request, mean_of
from ..data.design import WITHIN, Design
from ..errors import quoted
from ..fixed_effects.effects import Effects
from ..fixed_effects.removal import DEMEANED
from ..learning.composite import NEGLIGIBLE
from .estimate import Estimate
from .solvers import solve_linear

PARTIALLING_OUT, IV_TYPE = "partialling-out", "iv-type"

_MOST_PASSES = 3
"""With two rows a level, three passes leave under 2% of the bias that one does."""
_OWN_SHARE = 0.2
"""A column with less than this share of its variance to itself is learned net of the earlier ones.
Below it, as at a variance inflation factor over 5, their errors dominate what is left of it."""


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
    (left,) = residuals(
        fit, mean_of("outcome", target, name="g(X)", slot=1, meanings=[Meaning("g")])
    )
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
    names, meanings = list(fit.names(request)), list(fit.meanings(request))
    fit.notes.append(
        f"Learned net of the {request.role}s before them, which explain over {1 - _OWN_SHARE:.0%} "
        f"of their variance: {quoted(np.array(names)[tangled])}."
    )
    for j in np.flatnonzero(tangled):
        names[j], meanings[j] = f"{names[j]} (net)", None
    net = replace(request, target=target @ forward, name=names, meanings=meanings)
    return net, np.linalg.inv(forward)


def _net_of_effects(fit: CrossFit, requests: Sequence[Request]) -> list[Floats]:
    """The residuals, with any fixed effects removed.

    Strong effects drown what a learner needs, the variation within their levels. So the demeaned
    targets are learned too, and the two residuals are mixed by their squared error.
    """
    sample, fitted = fit.sample, fit.each(requests)
    errors = [request.target - values for request, values in zip(requests, fitted, strict=True)]
    if (effects := fit.design.effects) is None:
        return errors
    left = dict(zip(requests, effects.absorb_each(errors), strict=True))
    learned = [r for r in requests if fit.design.has_view(WITHIN) and not fit.is_known(r.role)]
    for request, other in zip(learned, _within(fit, effects, learned), strict=True):
        gap = other - left[request]
        share = np.clip(-sample.mean(left[request] * gap) / (sample.mean(gap**2) + 1e-300), 0, 1)
        left[request] += share * gap
        for name, weight in zip(fit.names(request), np.atleast_1d(share), strict=True):
            weights = {name: 1 - weight, name + DEMEANED: weight}
            fit.negligible.update(key for key, x in weights.items() if x < NEGLIGIBLE)
    return list(left.values())


def _within(fit: CrossFit, effects: Effects, requests: Sequence[Request]) -> list[Floats]:
    """The residuals of the demeaned targets, by backfitting.

    Demeaning takes from each row a share h of its own nonlinear part, where 1/h is the rows of a
    level. A further pass puts the levels' mean prediction back, which leaves h² of it, and so on
    until the product of two such errors is a tenth of a standard error. The levels' means hold h of
    that part's variance, and so measure it.
    """
    design, mean = fit.design, fit.sample.mean
    demeaned = targets = effects.absorb_each([request.target for request in requests])
    if not requests or not any(x.names for x in design.by_formula(WITHIN).values()):
        return demeaned
    hidden, shown = effects.rank / design.n, len(fit.nuisances)
    names = [[name + DEMEANED for name in fit.names(request)] for request in requests]
    for passes in range(1, _MOST_PASSES + 1):
        del fit.nuisances[shown:]
        fitted = fit.each(
            replace(request, target=target, name=name, view=WITHIN, meanings=[None] * len(name))
            for request, target, name in zip(requests, targets, names, strict=True)
        )
        within = effects.absorb_each(fitted)
        left = [own - values for own, values in zip(demeaned, within, strict=True)]
        targets = [own + values for own, values in zip(left, fitted, strict=True)]
        bias = np.sqrt(design.n) * hidden ** (2 * passes - 1)
        if all(
            np.all(bias * mean((values - part) ** 2) <= 0.1 * mean(own**2))
            for values, part, own in zip(fitted, within, left, strict=True)
        ):
            break
    if passes > 1:
        fit.notes.append(f"The controls and the fixed effects were backfitted in {passes} passes.")
    return left
