"""The degrees of freedom of a covariance that is estimated from few or unequal clusters.

They match the estimate's noise if all rows were independent and equally noisy (Satterthwaite; Bell
and McCaffrey 2002). Clusters with shares S in a variance count as 1/ΣS² equal ones, and leave one
degree of freedom fewer. A Wald statistic inverts the estimate, and so finds whichever direction
came out too small. Its law is Hotelling's, matched likewise (Tipton and Pustejovsky 2015).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .covariance import correlation

MOST_CORRELATED = 12
"""Up to so many parameters, contrasts allow for their correlation, which takes k⁴ numbers."""
_BLOCK = 20_000


class Noise(NamedTuple):
    """How noisy an estimated covariance is, in any direction.

    ``root`` (k, m) gives the parameters in terms of m uncorrelated axes of variance one.
    ``overlap`` holds, for each way of clustering, the cross-products of the clusters' shares:
    (m², m²) for those in each covariance of the axes, or (m, m) for those in the variances alone.
    For one axis it is one over the degrees of freedom.
    """

    root: Floats
    overlap: Floats

    @classmethod
    def by_parameter(cls, covariance: Floats, overlap: Floats) -> Noise:
        """With the parameters themselves as the axes, and one way of clustering."""
        return cls(np.diag(np.sqrt(np.diag(covariance))), overlap[None])

    @property
    def _pairs(self) -> tuple[Ints, Ints]:
        """The two axes of each row of ``overlap``."""
        entries, count = np.arange(self.overlap.shape[1]), self.root.shape[1]
        return (entries, entries) if len(entries) == count else np.divmod(entries, count)

    def df_each(self, r: Floats) -> Floats:
        """The degrees of freedom of each row of Rθ.

        Of two ways of clustering the noisier counts: a group may span all the years and yet hold
        few of the states.
        """
        (first, second), noise = self._pairs, np.zeros(len(r))
        for start in range(0, len(r), _BLOCK):
            loads = _unit_rows(r[start : start + _BLOCK] @ self.root)
            weights = loads[:, first] * loads[:, second]
            noise[start : start + _BLOCK] = np.sum(weights @ self.overlap * weights, axis=2).max(0)
        with np.errstate(divide="ignore"):
            return np.maximum(1 / noise, 1)

    def df_jointly(self, r: Floats) -> float:
        """Those of the Wishart matrix that is as noisy as the covariance of Rθ."""
        _, spectrum, directions = np.linalg.svd(_unit_rows(r @ self.root), full_matrices=False)
        basis, (first, second) = directions[spectrum > 1e-9], self._pairs
        projection, count = basis.T @ basis, len(basis)
        weights = np.outer(projection[first, second], projection[first, second])
        weights += projection[np.ix_(first, first)] * projection[np.ix_(second, second)]
        noise = np.sum(self.overlap * weights, axis=(1, 2)).max()
        return max(float(count * (count + 1) / noise), 1.0) if noise > 0 else np.inf


class Joint(NamedTuple):
    """What joint tests and bands rest on where small cohorts borrow a covariance.

    ``noise`` is (k, k): the entry (j, l) is one over the degrees of freedom with which the
    covariance of parameters j and l is estimated.
    """

    covariance: Floats
    noise: Floats


def _unit_rows(loads: Floats) -> Floats:
    return loads / (np.linalg.norm(loads, axis=1, keepdims=True) + 1e-300)


def cluster_products(loadings: Floats, cluster: Ints) -> Floats:
    """(G, k, k): each cluster's part in the covariance of parameters with these loadings."""
    count = loadings.shape[1]
    products = np.empty((int(cluster.max()) + 1, count, count))
    for i, j in zip(*np.triu_indices(count), strict=True):
        products[:, i, j] = np.bincount(cluster, loadings[:, i] * loadings[:, j])
        products[:, j, i] = products[:, i, j]
    return products


def noise_of_variances(ways: Sequence[Floats]) -> Noise:
    """From each cluster's part in each variance: (G, k) for each way of clustering."""
    total, overlaps = ways[0].sum(axis=0), []
    for parts in ways:
        shares = parts / np.where(total > 0, total, np.inf)
        overlap = shares.T @ shares
        left = np.sqrt(_left_by_the_estimate(np.diag(overlap)))
        overlaps.append(overlap / np.outer(left, left))
    return Noise(np.diag(np.sqrt(total)), np.array(overlaps))


def noise_of_covariances(ways: Sequence[Floats]) -> Noise:
    """From each cluster's part in the covariance: (G, k, k) for each way of clustering."""
    total, overlaps = ways[0].sum(axis=0), []
    scale = np.sqrt(np.diag(total))[:, None]
    spectrum, directions = np.linalg.eigh(correlation(total))
    kept = spectrum > 1e-15 * len(total)
    directions, roots = directions[:, kept], np.sqrt(spectrum[kept])
    whiten = directions / roots / np.where(scale > 0, scale, np.inf)
    for parts in ways:
        shares = whiten.T @ parts @ whiten
        squares, axes = np.linalg.eigh(np.tensordot(shares, shares, axes=([0, 1], [0, 1])))
        stretch = axes * _left_by_the_estimate(squares) ** -0.25 @ axes.T
        entries = (stretch @ shares @ stretch).reshape(len(shares), -1)
        overlaps.append(entries.T @ entries)
    return Noise(scale * directions * roots, np.array(overlaps))


def _left_by_the_estimate(squares: Floats) -> Floats:
    """(G − 1)/G for G = 1/ΣS², at least two: an estimate takes one of its own clusters."""
    return 1 - np.minimum(squares, 0.5)
