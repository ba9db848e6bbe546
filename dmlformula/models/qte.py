"""Quantile treatment effects by localised DML (Kallus, Mao and Uehara)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from ..arrays import Floats, effective_size
from ..crossfit.crossfit import CrossFit
from ..data.checks.small_samples import FEW_CLUSTERS
from ..data.design import Design
from ..data.parts import Arms
from ..errors import (
    DMLWarning,
    IdentificationError,
    OptionError,
    SmallSampleWarning,
    check_choice,
)
from ..estimation.estimate import Estimate
from ..estimation.quantiles import solve_quantiles, weighted_quantiles
from ..estimation.record import Estimand, Positions
from ..estimation.solvers import solve_linear
from ..estimation.uncertainty import inflation_of
from ..inference.covariance import Dependence
from ..options import Shared, with_shared_options
from ..results.results import Results
from .iivm import local_effect
from .irm import average_effects
from .model import Model, fit_model
from .potential import has_last_regression
from .quantile_scores import (
    complier_weights,
    nested_propensities,
    own_offsets,
    shared_offsets,
    warn_if_weak,
)

# The rows of an arm beyond a quantile below which it is refused, and below which it is warned of.
LEAST_BEYOND, FEW_BEYOND = 2, 5


def quantile_effects(levels: Floats, design: Design, fit: CrossFit) -> Estimate:
    """The quantiles of Y(1) less those of Y(0), among compliers.

    Without an instrument the treatment is its own, and everyone complies.
    """
    role, arms = design.assigning
    assert arms is not None
    _check_tails(levels, design, fit)
    p = fit.propensities(role, arms)
    if has_last_regression(fit):
        offsets = shared_offsets(levels, arms, p, design, fit)
    else:
        nested = nested_propensities(role, arms, fit)
        offsets = [own_offsets(a, levels, arms, p, nested, design, fit) for a in (0, 1)]
    covariance = Dependence(design.clusters).covariance
    untreated, treated = (
        solve_quantiles(design.y, complier_weights(a, arms, p, design), offsets[a], covariance)
        for a in (0, 1)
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
    return effects.named(*_names(levels, design))


def tail_effects(levels: Floats, design: Design, fit: CrossFit) -> Estimate:
    """The mean of Y(1) above each of its quantiles q, less that of Y(0); among compliers.

    That mean is the least value of q + E[(Y − q)₊]/(1 − τ), so an error in q matters only to second
    order (Rockafellar and Uryasev 2000). With weighted quantiles it is an average effect.
    """
    role, arms = design.assigning
    assert arms is not None
    _check_tails(np.maximum(levels, 0.5), design, fit)
    p, effects, scales = fit.propensities(role, arms, divides=[0, 1]), [], []
    weights = (fit.sample.weigh(complier_weights(a, arms, p, design)[:, None]) for a in (0, 1))
    quantiles = np.array([weighted_quantiles(design.y, w[:, 0], levels) for w in weights])
    score = partial(local_effect, "late") if design.instruments else partial(average_effects, "ate")
    for level, q in zip(levels, quantiles[design.d[:, 0].astype(int)].T, strict=True):
        y = q + np.maximum(design.y - q, 0) / (1 - level)
        with fit.on(tail := replace(design, y=y, outcome=f"{design.outcome} above q{level:g}")):
            effects.append(score(tail, fit))
        scale = inflation_of(effects[-1], fit.sample)
        scales.append(np.ones(design.n) if scale is None else scale)
    fit.sample.resid = None
    fit.sample.inflation = np.mean(scales, axis=0)
    if design.instruments:
        warn_if_weak(solve_linear(effects[0].moments[0].d), design, fit)
    stacked = Estimate.stack(effects)
    return stacked.transform(stacked.params, np.eye(len(levels))).named(*_names(levels, design))


def _names(levels: Floats, design: Design) -> list[str]:
    return [f"{design.treatments[0]}[{level:g}]" for level in levels]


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


ESTIMANDS = {
    "quantile": ("QTE", "Difference in quantiles", quantile_effects),
    "cvar": ("CVaR", "Difference in the means above the quantiles", tail_effects),
}


@with_shared_options
def qte(
    formula: str,
    data: Any,
    *,
    quantiles: float | Sequence[float] = (0.25, 0.5, 0.75),
    estimand: str = "quantile",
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
    estimand : {"quantile", "cvar"}
        The effect on each quantile, or on the mean above it: the conditional value at risk.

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
    check_choice("estimand", estimand, ESTIMANDS)
    abbreviation, words, score = ESTIMANDS[estimand]
    model = Model(
        "qte",
        "Quantile treatment effects",
        Estimand(abbreviation, f"{words} (among compliers, if there is an instrument)"),
        partial(score, levels),
        ("quantiles", "estimand"),
        optional=("instrument",),
        absorbs=True,
        roles={"treatment": "binary", "instrument": "binary"},
        positions=lambda design: Positions("Quantile", levels.tolist()),
    )
    return fit_model(model, formula, data, options)
