"""The covariance of estimates, from their influence values and the dependence between rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array
lazy from scipy.ndimage import convolve1d

from ..arrays import Floats, Ints, crossed


@dataclass(frozen=True, eq=False)
class Dependence:
    """Rows are independent, clustered one or two ways, or dependent over some ``lags`` in time.

    ``times`` numbers the rows' periods, so that a dropped period leaves a gap.
    ``inflation`` scales each row, where fixed effects have taken degrees of freedom.
    ``small_sample`` asks for the cluster jackknife, or for the kernel's corrections.
    """

    clusters: tuple[Ints, ...] = ()
    lags: int | None = None
    times: Ints | None = None
    inflation: Floats | None = None
    small_sample: bool = False

    @property
    def jackknife(self) -> bool:
        """Whether estimates get the cluster jackknife in place of the sandwich."""
        return bool(self.clusters and self.small_sample)

    @property
    def df(self) -> float:
        """The sandwich's degrees of freedom: the clusters less one, the kernel's, or infinity."""
        if self.lags is not None and self.small_sample:
            return self._kernel_moments[1]
        return float(min((int(cluster.max()) for cluster in self.clusters), default=np.inf))

    @property
    def _bartlett(self) -> Floats:
        assert self.lags is not None
        return 1 - np.abs(np.arange(-self.lags, self.lags + 1)) / (self.lags + 1)

    @cached_property
    def _kernel_moments(self) -> tuple[float, float]:
        """The share of the variance that the kernel finds, and its degrees of freedom.

        Both are exact for T independent periods whose mean is estimated. With the kernel's matrix
        K and the demeaning M, they are tr(KM)/T and tr(KM)²/tr(KMKM).
        """
        assert self.times is not None
        present = 1.0 * (np.bincount(self.times) > 0)
        count, sums = present.sum(), present * _smoothed(present, self._bartlett)
        trace = count - sums.sum() / count
        squares = present @ _smoothed(present, self._bartlett**2)
        squares += (sums.sum() / count) ** 2 - 2 * sums @ sums / count
        return trace / count, trace**2 / squares

    @property
    def ways(self) -> tuple[Ints, ...]:
        """The clusters that a covariance sums over: of two ways, also their combinations."""
        if len(self.clusters) == 2:
            return (*self.clusters, crossed(*self.clusters))
        return self.clusters

    def across_ways(self, covariances: Sequence[Floats]) -> Floats:
        """One covariance from that of each of ``ways``."""
        return _two_way(*covariances) if len(self.clusters) == 2 else covariances[0]

    def inflated(self, influence: Floats) -> Floats:
        """Influence values with what the fixed effects took of them restored."""
        return influence if self.inflation is None else influence * self.inflation[:, None]

    def covariance(self, influence: Floats) -> Floats:
        """The sandwich covariance of the column means of ``influence``."""
        influence = self.inflated(influence)
        if self.clusters:
            total = self.across_ways([_clustered(influence, way) for way in self.ways])
        elif self.times is not None:
            series = cluster_sums(influence, self.times)
            total = series.T @ _smoothed(series, self._bartlett)
            total = (total + total.T) / 2 / (self._kernel_moments[0] if self.small_sample else 1)
        else:
            total = influence.T @ influence
        return np.asarray(total) / len(influence) ** 2


def _smoothed(series: Floats, kernel: Floats) -> Floats:
    """Each period's sum of its neighbours, under a kernel's weights."""
    return convolve1d(series, kernel, axis=0, mode="constant")


def cluster_sums(values: Floats, cluster: Ints) -> Floats:
    """(G, k): the sums of some columns within each cluster."""
    if values.flags.c_contiguous and values.shape[1] > 1:
        return summing(np.ones(len(values)), cluster) @ values
    sums = np.empty((values.shape[1], int(cluster.max()) + 1))
    for j, column in enumerate(values.T):
        sums[j] = np.bincount(cluster, column)
    return sums.T


def summing(weights: Floats, cluster: Ints) -> csc_array:
    """(G, n): the matrix that takes weighted sums within the clusters, reading row by row."""
    return csc_array((weights, cluster, np.arange(len(weights) + 1)))


def _clustered(influence: Floats, cluster: Ints) -> Floats:
    sums = cluster_sums(influence, cluster)
    return len(sums) / (len(sums) - 1) * (sums.T @ sums)


def _two_way(first: Floats, second: Floats, both: Floats) -> Floats:
    """Cameron, Gelbach and Miller's (2011), with no variance below either one-way variance.

    Their difference can be negative, so in every direction it is held to at least the mean of the
    one-way matrices.
    """
    total = first + second
    scale = np.sqrt(np.diag(total))
    spectrum, directions = np.linalg.eigh(correlation(total))
    kept = spectrum > 1e-12 * len(total)
    directions, roots = directions[:, kept], np.sqrt(spectrum[kept])
    inverse = directions / roots / np.where(scale > 0, scale, np.inf)[:, None]
    shares, turned = np.linalg.eigh(inverse.T @ (total - both) @ inverse)
    root = scale[:, None] * (directions * roots) @ turned * np.sqrt(np.maximum(shares, 0.5))
    se = np.sqrt(np.max([np.diag(x) for x in (total - both, first, second)], axis=0))
    return correlation(root @ root.T) * np.outer(se, se)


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
