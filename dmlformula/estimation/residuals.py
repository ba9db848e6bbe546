"""The residuals that the partially linear models share, free of any fixed effects."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.linalg import solve_triangular

from ..arrays import Floats, Mask
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Meaning, Request, mean_of
from ..data.design import Design
from ..errors import quoted
from .backfitting import net_of_effects
from .estimate import Estimate
from .solvers import solve_linear
from .unshrunk import Unshrunk, terms_of

PARTIALLING_OUT, IV_TYPE = "partialling-out", "iv-type"

_OWN_SHARE = 0.2
"""A column with less than this share of its variance to itself is learned net of the earlier ones.
Below it, as at a variance inflation factor over 5, their errors dominate what is left of it."""


def residuals(fit: CrossFit, *requests: Request) -> list[Floats]:
    """Each target less its held-out prediction, and less what that leaves of any fixed effects."""
    asked, slopes = zip(*(_disentangled(fit, request) for request in requests), strict=True)
    found = zip(net_of_effects(fit, asked), slopes, strict=True)
    return [left if back is None else left @ back for left, back in found]


def partialled_out(design: Design, fit: CrossFit) -> list[Floats]:
    """The residuals of the outcome, the treatments and any instruments.

    The default learner learns the outcome net of a first estimate θ̃, as E[Y|X] = θ̃′m + g. Learned
    whole, it would have other errors in θ′m than m has, and these pull a large effect towards zero.
    """
    outcome, others = mean_of("outcome", design.y), [mean_of("treatment", design.d)]
    others += [mean_of("instrument", design.z)] if design.instruments else []
    if not fit.is_default():
        return residuals(fit, outcome, *others)
    assigned = residuals(fit, *others)
    v, w = assigned[0], assigned[-1]
    expected = np.hstack([r.target - left for r, left in zip(others, assigned, strict=True)])

    @cache
    def regression() -> tuple[Unshrunk, Floats, list[Floats]]:
        along, *further = (w @ np.linalg.lstsq(w, v, rcond=None)[0] if design.instruments else v).T
        last = Unshrunk.on(design, along)
        last.add_controls()
        return last, terms_of(design, fit.nuisances), further

    def pilot() -> Floats:
        last, terms, _ = regression()
        z = design.z if design.instruments else None
        return last.pilot(terms, design.y, design.d, expected, z)

    effect, known = fit.overall(pilot), len(fit.nuisances)
    target = design.y - design.d @ effect
    (left,) = residuals(fit, mean_of("outcome", target, name="g(X)", meanings=[Meaning("g")]))
    fit.show(outcome, design.y - left - v @ effect)
    if not fit.has_all_rows:
        return [left + v @ effect, *assigned]
    last, terms, further = regression()
    last.add_terms(np.hstack([terms, terms_of(design, fit.nuisances[known:])]))
    fit.warnings += last.check(left, further)
    left, *assigned = map(last.span.left, (left, *assigned))
    fit.sample.inflation = last.inflation(left, list(assigned[-1].T))
    fit.sample.regressors = last.span.columns.shape[1]
    return [left + assigned[0] @ effect, *assigned]


def with_learned_g(first: Estimate, design: Design, fit: CrossFit) -> Estimate:
    """Learn g from Y − θ̃′D, and solve (Y − θ′D − g)·z with the instruments z that gave θ̃.

    Group effects and the weak-instrument set keep to the first score: g holds one estimate of θ,
    which suits neither effects that vary nor instruments too weak to give it. The default learner
    has learned g already.
    """
    if fit.is_default():
        return first
    d, target = fit.sample.absorb(design.d), design.y - design.d.dot(first.params)
    (left,) = residuals(
        fit, mean_of("outcome", target, name="g(X)", slot=1, meanings=[Meaning("g")])
    )
    estimate = solve_linear(y=left + d.dot(first.params), d=d, z=first.moments[0].z)
    return estimate.named(moments=first.moments, outcome_slopes=first.outcome_slopes)


def _tangled(target: Floats) -> tuple[Floats, Mask]:
    """The triangular factor of some columns, and those that the earlier ones all but give."""
    factor = np.asarray(np.linalg.qr(target - target.mean(axis=0), mode="r"))
    tangled = np.diag(factor) ** 2 < _OWN_SHARE * np.sum(factor**2, axis=0)
    return factor, tangled & ((target != 0) & (target != 1)).any(axis=0)


def _disentangled(fit: CrossFit, request: Request) -> tuple[Request, Floats | None]:
    """Take the earlier columns out of one that they all but give, as d does its square.

    Learned apart, such columns' errors would swamp the small difference that identifies their
    effects. Also returns the matrix that turns the new columns back into the old.
    """
    target = request.target
    if target.ndim == 1 or target.shape[1] == 1 or fit.is_known(request.role):
        return request, None
    factor, tangled = fit.overall(lambda: _tangled(target))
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
