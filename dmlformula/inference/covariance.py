"""The covariance of estimates, from their influence values and the dependence between rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows are independent, clustered one or two ways, or consecutive periods of a time series.

    ``times`` numbers the periods of a time series, so that a dropped row leaves a gap.
    ``inflation`` scales each row, where fixed effects have taken degrees of freedom.
    """

    clusters: tuple[Ints, ...] = ()
    lags: int | None = None
    times: Ints | None = None
    inflation: Floats | None = None

    @property
    def df(self) -> float:
        """Degrees of freedom for critical values: the clusters less one, or infinity."""
        return float(min((int(cluster.max()) for cluster in self.clusters), default=np.inf))

    def covariance(self, influence: Floats) -> Floats:
        """The covariance of the column means of ``influence``.

        Two ways of clustering add their one-way variances. Not subtracting the intersection's
        keeps the matrix positive semidefinite, and covers better with few clusters.
        """
        if self.inflation is not None:
            influence = influence * self.inflation[:, None]
        if self.clusters:
            total: Any = sum(_clustered(influence, cluster) for cluster in self.clusters)
        else:
            total = influence.T @ influence
        if self.lags and self.times is not None:
            series = np.zeros((self.times[-1] + 1, influence.shape[1]))
            series[self.times] = influence
            for lag in range(1, self.lags + 1):
                cross = series[lag:].T @ series[:-lag]
                total += (1 - lag / (self.lags + 1)) * (cross + cross.T)
        return np.asarray(total) / len(influence) ** 2


def _clustered(influence: Floats, cluster: Ints) -> Floats:
    sums = np.array([np.bincount(cluster, column) for column in influence.T])
    count = sums.shape[1]
    return count / (count - 1) * (sums @ sums.T)


def correlation(covariance: Floats) -> Floats:
    """Scale one or several covariance matrices; a parameter without error is uncorrelated."""
    se = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    scale = np.where(se > 0, se, np.inf)
    scaled = covariance / scale[..., None] / scale[..., None, :]
    return np.where(np.eye(se.shape[-1], dtype=bool), 1.0, scaled)


def wald(values: Floats, covariance: Floats) -> tuple[float, int]:
    """The statistic v′V⁻¹v and its degrees of freedom, whatever the units of each value."""
    se = np.sqrt(np.diag(covariance))
    varies = se > 0
    spectrum, directions = np.linalg.eigh(correlation(covariance[np.ix_(varies, varies)]))
    kept = spectrum > 1e-12 * len(values)
    projected = (values[varies] / se[varies]) @ directions[:, kept]
    return float(np.sum(projected**2 / spectrum[kept])), int(kept.sum())
