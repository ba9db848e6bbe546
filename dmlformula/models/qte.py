"""Quantile treatment effects by localised DML (Kallus, Mao and Uehara)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats, effective_size
from ..crossfit.crossfit import CrossFit
from ..crossfit.overlap import floors
from ..crossfit.requests import probability_of
from ..data.checks.small_samples import FEW_CLUSTERS
from ..data.design import Design
from ..data.parts import Arms
from ..errors import (
    DMLWarning,
    IdentificationError,
    OptionError,
    SmallSampleWarning,
    WeakInstrumentWarning,
)
from ..estimation.estimate import Estimate
from ..estimation.quantiles import solve_quantiles, weighted_quantiles
from ..estimation.record import Estimand, Positions
from ..estimation.solvers import solve_linear
from ..inference.covariance import Dependence
from ..inference.instruments import WEAK_F
from ..options import Shared, with_shared_options
from ..results.results import Results
from .model import Model, fit_model
from .potential import mean_in_arm, signal

# The rows of an arm beyond a quantile below which it is refused, and below which it is warned of.
LEAST_BEYOND, FEW_BEYOND = 2, 5


def quantile_effects(levels: Floats, design: Design, fit: CrossFit) -> Estimate:
    """The quantiles of Y(1) less those of Y(0), among compliers.

    Without an instrument the treatment is its own, and everyone complies.
    """
    role, arms = design.assigning
    assert arms is not None
    _check_tails(levels, design, fit)
    p, nested = fit.propensities(role, arms), _nested_propensities(role, arms, fit)
    untreated, treated = (
        _potential_quantiles(a, levels, arms, p, nested, design, fit) for a in (0, 1)
    )
    tied = np.minimum(*((design.y[:, None] == q.params).sum(axis=0) for q in (untreated, treated)))
    if (massed := levels[tied > max(5, 2 * np.sqrt(design.n))]).size:
        fit.warnings.append(
            DMLWarning(
                f"Both arms' quantiles at {massed.tolist()} fall on values of the outcome that "
                f"{tied.max():,} rows share. Such quantiles move only in steps, and the errors "
                "allow for that. The effect on `I(y <= c)` from `dml.irm` shows smaller shifts."
            )
        )
    difference = np.hstack([-np.eye(len(levels)), np.eye(len(levels))])
    effects = Estimate.stack([untreated, treated]).transform(
        treated.params - untreated.params, difference
    )
    return effects.named(*(f"{design.treatments[0]}[{level:g}]" for level in levels))


def _check_tails(levels: Floats, design: Design, fit: CrossFit) -> None:
    """A quantile's error is measured on the rows beyond it, which count as weights make them."""
    arms, level = design.arms, levels[np.minimum(levels, 1 - levels).argmin()]
    assert arms is not None
    w = design.row_weights
    sizes = [effective_size(w[arms.rows(arm)]) for arm in (0, 1)]
    size, label = min(sizes), arms.label(int(np.argmin(sizes)))
    beyond = size * min(level, 1 - level) + 1e-9
    rows = "rows" if design.weights is None else "effective rows"
    found = (
        f"About {beyond:.2g} of the {size:,.0f} {rows} with `{label}` lie beyond the quantile "
        f"{level:g}"
    )
    if size >= 2 * FEW_BEYOND:
        edge = np.ceil(1000 * FEW_BEYOND / size - 1e-9) / 1000
        advice = f"Keep the quantiles from {edge:g} to {1 - edge:g}."
    else:
        advice = "So few rows tell the mean better: see `dml.irm`."
    # Too few clusters in all have a warning of their own.
    enough_clusters = min(design.cluster_counts, default=0) >= FEW_CLUSTERS
    if beyond < LEAST_BEYOND:
        raise IdentificationError(f"{found}, too few to give it an error. {advice}")
    if beyond < FEW_BEYOND:
        fit.warnings.append(SmallSampleWarning(f"{found}, so its interval may not cover. {advice}"))
    elif enough_clusters and (count := _clusters_beyond(level, w, design, arms)) < FEW_BEYOND:
        fit.warnings.append(
            SmallSampleWarning(
                f"In one arm the rows beyond the quantile {level:g} come from about {count:.0f} "
                "clusters, so its interval may not cover. Keep nearer the median."
            )
        )


def _clusters_beyond(level: float, w: Floats, design: Design, arms: Arms) -> float:
    counts = []
    for rows in map(arms.rows, (0, 1)):
        edge = weighted_quantiles(design.y[rows], w[rows], level)
        tail = rows & (design.y <= edge if level < 0.5 else design.y >= edge)
        counts += [effective_size(np.bincount(cluster, w * tail)) for cluster in design.clusters]
    return min(counts)


def _nested_propensities(role: str, arms: Arms, fit: CrossFit) -> list[Floats]:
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


def _potential_quantiles(
    a: int,
    levels: Floats,
    arms: Arms,
    p: Floats,
    nested: list[Floats],
    design: Design,
    fit: CrossFit,
) -> Estimate:
    """Solve for θ: the instrument has no effect on 1(D = a)(1(Y ≤ θ) − τ).

    The regression of that target depends on θ, and is learned only at a preliminary quantile
    that weighting gives on each fold's training part.
    """
    y, taken = design.y, design.d[:, 0] == a
    signs = {z: 1 if z == a else -1 for z in (0, 1) if taken[arms.rows(z)].any()}

    def kappa(p: Floats) -> Floats:
        return taken * sum(sign * arms.rows(z) / p[:, z] for z, sign in signs.items())

    first = np.array(
        [weighted_quantiles(y, design.row_weights * kappa(inner), levels) for inner in nested]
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
        _warn_if_weak(solve_linear(share), design, fit)
    return solve_quantiles(y, kappa(p), offsets, Dependence(design.clusters).covariance)


def _warn_if_weak(compliers: Estimate, design: Design, fit: CrossFit) -> None:
    variance = Dependence(design.clusters).covariance(compliers.influence).item()
    if compliers.params[0] ** 2 < WEAK_F * variance:
        fit.warnings.append(
            WeakInstrumentWarning(
                f"Weak first stage: F = {compliers.params[0] ** 2 / variance:.2f}, so the "
                "intervals may not cover. `dml.iivm` has a robust set for the average effect."
            )
        )


@with_shared_options
def qte(
    formula: str,
    data: Any,
    *,
    quantiles: float | Sequence[float] = (0.25, 0.5, 0.75),
    **options: Unpack[Shared],
) -> Results:
    """Estimate how a binary treatment moves the quantiles of the outcome's distribution.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | controls"`` or, for compliers with a binary instrument,
        ``"outcome ~ treatment | controls | instrument"``.
    data : DataFrame
    quantiles : float or list of float
        Up to 99 levels between 0 and 1.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.qte("y ~ d | .", dml.datasets.make_irm(), quantiles=[0.5, 0.9])
    >>> list(result.params.index)
    ['d[0.5]', 'd[0.9]']
    """
    given = np.ravel(quantiles)
    if given.dtype.kind != "f" or not 0 < len(given) < 100 or not ((given > 0) & (given < 1)).all():
        raise OptionError(
            f"`quantiles` must be up to 99 numbers between 0 and 1, not {quantiles!r}."
        )
    levels = np.array(list(dict.fromkeys(given.astype(float).round(6))))
    model = Model(
        "qte",
        "Quantile treatment effects",
        Estimand("QTE", "Difference in quantiles (among compliers, if there is an instrument)"),
        partial(quantile_effects, levels),
        ("quantiles",),
        optional=("instrument",),
        roles={"treatment": "binary", "instrument": "binary"},
        positions=lambda design: Positions("Quantile", levels.tolist()),
    )
    return fit_model(model, formula, data, options)
