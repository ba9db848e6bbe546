"""The part of a quantile's score that is learned: for each arm apart, or for both at once."""

import numpy as np

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit
from ..crossfit.overlap import floors
from ..crossfit.requests import probability_of
from ..data.design import Design
from ..data.parts import Arms
from ..errors import (
    OptionError,
    WeakInstrumentWarning,
)
from ..estimation.arms import ArmRegression
from ..estimation.estimate import Estimate
from ..estimation.quantiles import weighted_quantiles
from ..estimation.solvers import solve_linear
from ..inference.covariance import Dependence
from ..inference.instruments import WEAK_F
from .potential import Assignment, Contrast, mean_in_arm, signal


def nested_propensities(role: str, arms: Arms, fit: CrossFit) -> list[Floats]:
    """For each fold, propensities cross-fitted inside its training part; infinite outside it."""
    folds, floor = (
        fit.folds,
        floors(fit.options.clip or 1e-6, np.bincount(arms.code) / len(arms.code)),
    )
    if len(folds) in (2, 4) and (len(folds) == 2 or len(fit.design.clusters) == 2):
        raise OptionError("`qte` splits each training part again, and needs at least 3 folds.")
    parts = [cells[folds.cell] for cells in folds.train]
    names = (f"{arms.chance(1)} without fold {k + 1}" for k in range(len(parts)))
    fitted = fit.each(
        probability_of(role, arms.rows(1), within=part, name=next(names)) for part in parts
    )
    return [
        np.where(part, np.array([1 - m, m]).clip(floor[:, None]), np.inf).T
        for part, m in zip(parts, fitted, strict=True)
    ]


def _signs(a: int, arms: Arms, design: Design) -> dict[int, int]:
    """The instrument's arms in which some take the treatment a, each with its sign."""
    return {z: 1 if z == a else -1 for z in (0, 1) if (design.d[arms.rows(z), 0] == a).any()}


def complier_weights(a: int, arms: Arms, p: Floats, design: Design) -> Floats:
    """The weights under which the outcomes of those who take a have the compliers' distribution."""
    signs = _signs(a, arms, design).items()
    return (design.d[:, 0] == a) * sum(sign * arms.rows(z) / p[:, z] for z, sign in signs)


def shared_offsets(
    levels: Floats, arms: Arms, p: Floats, design: Design, fit: CrossFit
) -> list[Floats]:
    """``own_offsets`` for both treatments, from models that the arms share.

    The preliminary quantiles come from weighting on all the rows. Without an instrument, one model
    of lying below one's own arm's quantile serves both.
    """
    y, taken, earlier = design.y, design.d[:, 0].astype(int), list(fit.nuisances)
    kappas = [complier_weights(a, arms, p, design) for a in (0, 1)]
    first = np.array(
        [weighted_quantiles(y, design.row_weights * kappa, levels) for kappa in kappas]
    )
    offsets, scales = [np.empty((design.n, len(levels))) for _ in kappas], []
    for j, level in enumerate(levels):
        name, below = f"{design.outcome} <= q{level:g}", 1.0 * (y <= first[taken, j])
        tasks = [(name, below - level, {a: Contrast({a: 1}) for a in (0, 1)})]
        if design.instruments:
            tasks = [
                (
                    f"{name}, {design.treatments[0]}={a}",
                    (taken == a) * (below - level),
                    {a: Contrast({a: 1, 1 - a: -1})},
                )
                for a in (0, 1)
            ]
        for label, target, contrasts in tasks:
            regression = ArmRegression.on_all_rows(fit, arms.code, p, earlier)
            # The targets are shares below a quantile, whose bias is not the quantile's own.
            regression.last.sign = 0.0
            assignment = Assignment(arms.code, p, regression)
            g = regression.mended(target, regression.learn(label, arms.name, arms.labels, target))
            scales.append(
                regression.inflation(
                    assignment.residual(target, g),
                    [assignment.weights(x) for x in contrasts.values()],
                )
            )
            for a, contrast in contrasts.items():
                offsets[a][:, j] = assignment.signal(target, g, contrast) - kappas[a] * below
    if design.instruments:
        shares = np.tile([taken[arms.rows(z)].mean() for z in (0, 1)], (design.n, 1))
        uptake = regression.mended(design.d[:, 0], shares)
        compliers = assignment.signal(taken, uptake, Contrast({1: 1, 0: -1}))
        warn_if_weak(solve_linear(compliers), design, fit)
    fit.sample.inflation = np.mean(scales, axis=0)
    return offsets


def own_offsets(
    a: int,
    levels: Floats,
    arms: Arms,
    p: Floats,
    nested: list[Floats],
    design: Design,
    fit: CrossFit,
) -> Floats:
    """The score less κ·1(Y ≤ θ), for the instrument's effect on 1(D = a)(1(Y ≤ θ) − τ).

    The regression of that target depends on θ, and is learned only at a preliminary quantile
    that weighting gives on each fold's training part.
    """
    y, taken = design.y, design.d[:, 0] == a
    signs = _signs(a, arms, design)
    first = np.array(
        [
            weighted_quantiles(
                y, design.row_weights * complier_weights(a, arms, inner, design), levels
            )
            for inner in nested
        ]
    )
    below, offsets = (
        taken[:, None] & (y[:, None] <= first[fit.folds.labels]),
        np.zeros((design.n, len(levels))),
    )
    share, also = np.zeros(design.n), f", {design.treatments[0]}={a}" if design.instruments else ""
    for z, sign in signs.items():
        names = [f"P({design.outcome} <= q{level:g}{also}|{arms.label(z)},X)" for level in levels]
        mu = fit(
            probability_of(
                "outcome",
                below,
                rows=arms.rows(z),
                name=names,
                by_fold=lambda k: taken[:, None] & (y[:, None] <= first[k]),
            )
        )
        m = np.ones(design.n)
        if not taken[arms.rows(z)].all():
            m = fit(
                mean_in_arm(
                    "treatment", f"{design.treatments[0]}={a}", taken, arms, z, probability_of
                )
            )
        share += sign * signal(taken, m, p, arms.code, z)
        offsets += (
            sign
            * np.array(
                [
                    signal(-tau * taken, g - tau * m, p, arms.code, z)
                    for tau, g in zip(levels, mu.T, strict=True)
                ]
            ).T
        )
    if a == 1 and design.instruments:
        warn_if_weak(solve_linear(share), design, fit)
    return offsets


def warn_if_weak(compliers: Estimate, design: Design, fit: CrossFit) -> None:
    """Warn where the share of compliers is not clearly above zero."""
    variance = Dependence(design.clusters).covariance(compliers.influence).item()
    if compliers.params[0] ** 2 < WEAK_F * variance:
        fit.warnings.append(
            WeakInstrumentWarning(
                f"Weak first stage: F = {compliers.params[0] ** 2 / variance:.2f}, so the "
                "intervals may not cover. `dml.iivm` has a robust set for the average effect."
            )
        )
