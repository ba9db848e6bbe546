"""The first stage and the over-identifying restrictions of a solved linear score."""

from typing import Any

import numpy as np

from ..arrays import Floats
from ..crossfit.sample import Sample
from ..inference.covariance import Dependence, wald
from ..inference.instruments import Instruments
from .estimate import Estimate, Moment
from .solvers import invert, solve_linear
from .summed import Summed
from .uncertainty import covariance_of, noise_of


def examine(
    moment: Moment,
    solved: Estimate,
    sample: Sample,
    dependence: Dependence,
    summed: Summed | None = None,
) -> Instruments:
    """Measure the instruments of the linear score that an estimate was solved from.

    Where the rows were ``summed``, the moment is that of the few rows that stand for them.
    """
    y, d, z = moment
    (n, k), l = d.shape, z.shape[1]  # noqa: E741
    coefs, errors, f, partial_r2 = np.empty((k, l)), np.empty((k, l)), np.empty(k), np.empty(k)
    pooled, df = Sample(sample.weights, effects=sample.effects), []

    def on_instruments(target: Any) -> Estimate:
        stage = solve_linear(target, z, z, pooled).named(outcome_slopes=solved.outcome_slopes)
        return stage if summed is None else summed.by_unit(stage)

    def scores(values: Floats) -> Floats:
        return sample.weigh(z) * values[:, None] if summed is None else summed.scores(values)

    for j in range(k):
        stage = on_instruments(d[:, j])
        covariance = covariance_of(stage, pooled, dependence)
        coefs[j], errors[j], own = stage.params, np.sqrt(np.diag(covariance)), d[:, j]
        if k > 1:
            own = np.asarray(solve_linear(own, np.delete(d, j, axis=1), z, pooled).resid)
            stage = on_instruments(own)
            covariance = covariance_of(stage, pooled, dependence)
        statistic, rank = wald(stage.params, covariance)
        f[j] = statistic / (l - k + 1) if rank else np.inf
        if noise := noise_of(stage, pooled, dependence):
            df.append(max(noise.df_jointly(np.eye(l)), l))
        partial_r2[j] = 1 - sample.mean(np.asarray(stage.resid) ** 2) / sample.mean(own**2)
    if (z == z[0]).all():
        partial_r2[:] = np.nan
    weighted = sample.weigh(z)
    hansen = 0.0
    if l > k:
        # The minimum of the efficient GMM criterion, with its weights taken at the estimate.
        spread = dependence.covariance(scores(y - d @ solved.params))
        scale = np.sqrt(np.diag(spread))
        precision = np.linalg.pinv(spread / np.outer(scale, scale), hermitian=True)
        zy, zd = weighted.T @ y / (n * scale), weighted.T @ d / (n * scale[:, None])
        gap = zy - zd @ invert(zd.T @ precision @ zd) @ (zd.T @ precision @ zy)
        hansen = float(gap @ precision @ gap)
    # The weak-instrument set keeps the sandwich: its test estimates no effect for a large cluster
    # to pull towards itself, and covers better than the jackknife's test of the reduced form.
    means, covariance = np.zeros(1), np.zeros((1, 1))
    if k == 1:
        means = np.concatenate([y @ weighted, d[:, 0] @ weighted]) / n
        covariance = dependence.covariance(np.hstack([scores(y), scores(d[:, 0])]))
    own_df = np.array(df) if df else None
    return Instruments(coefs, errors, f, partial_r2, hansen, means, covariance, own_df)
