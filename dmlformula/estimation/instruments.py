"""The first stage and the over-identifying restrictions of a solved linear score."""

import numpy as np

from ..arrays import Floats
from ..crossfit.sample import Sample
from ..inference.covariance import Dependence, wald
from ..inference.instruments import Instruments
from .estimate import Moment
from .solvers import invert, solve_linear
from .uncertainty import covariance_of, noise_of


def examine(moment: Moment, params: Floats, sample: Sample, dependence: Dependence) -> Instruments:
    """Measure the instruments of a solved linear score."""
    y, d, z = moment
    (n, k), l = d.shape, z.shape[1]  # noqa: E741
    coefs, errors, f, partial_r2 = np.empty((k, l)), np.empty((k, l)), np.empty(k), np.empty(k)
    pooled, df = Sample(sample.weights, effects=sample.effects), []
    for j in range(k):
        stage = solve_linear(d[:, j], z, z, pooled)
        covariance = covariance_of(stage, pooled, dependence)
        coefs[j], errors[j], own = stage.params, np.sqrt(np.diag(covariance)), d[:, j]
        if k > 1:
            own = np.asarray(solve_linear(own, np.delete(d, j, axis=1), z, pooled).resid)
            stage = solve_linear(own, z, z, pooled)
            covariance = covariance_of(stage, pooled, dependence)
        statistic, rank = wald(stage.params, covariance)
        f[j] = statistic / (l - k + 1) if rank else np.inf
        if noise := noise_of(stage, pooled, dependence):
            df.append(noise.df_jointly(np.eye(l)))
        partial_r2[j] = 1 - sample.mean(np.asarray(stage.resid) ** 2) / sample.mean(own**2)
    if (z == z[0]).all():
        partial_r2[:] = np.nan
    weighted = sample.weigh(z)
    hansen = 0.0
    if l > k:
        # The minimum of the efficient GMM criterion, with its weights taken at the estimate.
        spread = dependence.covariance(weighted * (y - d @ params)[:, None])
        scale = np.sqrt(np.diag(spread))
        precision = np.linalg.pinv(spread / np.outer(scale, scale), hermitian=True)
        zy, zd = weighted.T @ y / (n * scale), weighted.T @ d / (n * scale[:, None])
        gap = zy - zd @ invert(zd.T @ precision @ zd) @ (zd.T @ precision @ zy)
        hansen = float(gap @ precision @ gap)
    products = np.hstack([weighted * y[:, None], weighted * d]) if k == 1 else np.zeros((n, 1))
    # The score test estimates nothing under its hypothesis, which leaves no leverage to correct.
    scores = products.mean(axis=0), dependence.covariance(products)
    return Instruments(coefs, errors, f, partial_r2, hansen, *scores, np.array(df) if df else None)
