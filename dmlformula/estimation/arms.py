import numpy as np
from dataclasses import replace
from ..arrays import standardised
from ..crossfit.arms import in_every_arm
from ..crossfit.requests import mean_of
from .residuals import residuals
from .unshrunk import *

def pooled(design, fit, arms, p):
    A, n, y = len(arms), design.n, design.y
    D = 1.0 * np.equal.outer(arms.code, range(1, A))
    first = pilot(span_of(design, fit.nuisances, D[:, 0] - p[:, 1]), y, D, p[:, 1:])
    target = y - D @ first
    if design.effects is not None:
        (target,) = residuals(fit, mean_of("outcome", target, name="g(X)"))
    own = fit(mean_of("outcome", target, name="pooled", arms=arms.code))
    nu = fit.nuisances[-1]
    g = (y - D @ first - target)[:, None] + np.append(0, first) + nu.by_arm
    if K("ARM", 0):
        g = g + np.array(fit.each([mean_of("outcome", target - own, name=f"a{a}", rows=arms.rows(a)) for a in range(A)])).T
    if K("T", 0):
        t = np.array(fit.each([mean_of("outcome", y, name=f"a{a}", rows=arms.rows(a)) for a in range(A)])).T
        for a in range(A):
            r = arms.rows(a); gap = (t - g)[r, a]
            g[:, a] += np.clip(gap @ (y - g[:, a])[r] / (gap @ gap), 0, 1) * (t - g)[:, a]
    return g, nu

def balanced(design, fit, arms, p, g, nu, contrast, among):
    A, n, y, code = len(arms), design.n, design.y, arms.code
    i = np.arange(n)
    member, chance = (np.ones(n), 1) if among is None else (1.0 * arms.rows(among), p[:, among])
    c = np.array([contrast.get(a, 0) for a in range(A)])
    alpha = chance * c[code] / p[i, code]
    if K("CAP", 0):
        for a in range(A):
            r = arms.rows(a); m = np.abs(alpha[r]).mean(); cap = m * K("CAP", 0) * r.sum() ** .5
            alpha[r] = alpha[r].clip(-cap, cap)
    w = design.row_weights
    span = Span(w, design.effects, design.clusters)
    x = standardised(design.x.dense)
    dummies = np.broadcast_to(np.eye(A)[:, None, 1:], (A, n, A - 1))
    raws = [dummies]; span.add(dummies[code, i], 1e-10)
    if not K("OFF", 0):
        raws.append(np.broadcast_to(x, (A, *x.shape))); span.add_lines(x, alpha)
        t = terms_of(design, fit.nuisances)
        t = np.concatenate([np.broadcast_to(t, (A, *t.shape)), nu.terms(in_every_arm(design.x, A)).reshape(A, n, -1)], axis=2)
        raws.append(t); span.add_curves(t[code, i], alpha)
        if K("HP", 1):
            lo = standardised(np.log(p[:, 1:] / p[:, :1])) if K("HP", 1) == 1 else standardised(p[:, 1:])
            raws.append(np.concatenate([dummies * lo, np.broadcast_to(lo, dummies.shape)], axis=2)); span.add(raws[-1][code, i], 1e-10)
        if K("HX", 0):
            raws.append(dummies * x); span.add_lines(raws[-1][code, i], alpha, K("HX", 0))
    R = np.concatenate(raws, axis=2); R = R - R[code, i]
    r = y - g[i, code]
    beta = span.recipe @ span.coordinates(span.absorb(r))
    left = span.left(r)
    g = g + (R @ beta).T + (r - left)[:, None]
    target = np.einsum("a,i,aik->k", c, w * member, R) @ span.recipe
    alpha = span.left(alpha - c.sum() * member) * K("SH", 1) + c.sum() * member + span.columns @ target
    fit.sample.inflation = span.inflation(alpha, (A - 1) * bool(design.clusters))
    return member * (g @ c) + alpha * left
