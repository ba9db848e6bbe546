"""The cluster jackknife: how far a solution moves when each cluster is left out of its equation.

With s a cluster's summed influence and H its share of the Jacobian, the solution moves by
(I − H)⁻¹s. That is exact for a linear equation, and one Newton step for any other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..errors import IdentificationError
from .covariance import cluster_sums

_ROUNDING = 1e-9


class Leverage(NamedTuple):
    """Row i's share of a Jacobian is ``left[i].T @ right[i]``; both have the shape (n, r, k).

    The shares add up to the identity matrix. For a linear score r is one.
    """

    left: Floats
    right: Floats

    @classmethod
    def of_mean(cls, weights: Floats) -> "Leverage":
        """That of a weighted mean."""
        shares = (weights / weights.sum())[:, None, None]
        return cls(shares, np.broadcast_to(1.0, shares.shape))


def jackknife(influence: Floats, leverage: Leverage, cluster: Ints) -> Floats:
    """(G, k): terms whose cross-products add up to the covariance of the solution.

    The jackknife's usual factor (G − 1)/G suits G clusters of leverage 1/G. In place of 1/G stands
    the typical leverage of the clusters that inform the same parameters, so that a group of five
    clusters gets the error that it would have by itself. A cluster of less leverage than that has
    its own, and so never counts for less than in Bell and McCaffrey's (2002) estimator.
    """
    shifts, own, typical = leave_out(influence, leverage, cluster)
    return shifts * np.sqrt(1 - np.clip(np.minimum(own, typical), 0, 0.5))[:, None]


def leave_out(
    influence: Floats, leverage: Leverage, cluster: Ints
) -> tuple[Floats, Floats, Floats]:
    """For each cluster, the solution's fall without it, its leverage, and the typical leverage.

    The last two are tr H and tr(H·ΣH²)/tr H, which for one parameter are H and ΣH².
    """
    sums, (left, right) = cluster_sums(influence, cluster) / len(influence), leverage
    own = np.bincount(cluster, np.einsum("irk,irk->i", left, right))
    if (count := influence.shape[1]) == 1:
        _refuse_leverage_one(own)
        return sums / (1 - own)[:, None], own, np.full(len(own), own @ own)
    shifts, squares = np.empty_like(sums), np.zeros((count, count))
    for which, rows in _by_size(cluster):
        a, b = (factor[rows].reshape(len(which), -1, count) for factor in leverage)
        s, turned = sums[which, :, None], a.transpose(0, 2, 1)
        if a.shape[1] < count:
            # Woodbury's identity leaves a system as small as the cluster.
            hat = b @ turned
            shifts[which] = (s + turned @ _solve(hat, b @ s))[..., 0]
            squares += a.reshape(-1, count).T @ (hat @ b).reshape(-1, count)
        else:
            hat = turned @ b
            shifts[which] = _solve(hat, s)[..., 0]
            squares += (hat @ hat).sum(axis=0)
    weighted = (right.reshape(-1, count) @ squares).reshape(right.shape)
    typical = np.bincount(cluster, np.einsum("irk,irk->i", left, weighted))
    return shifts, own, typical / np.where(own > 0, own, np.inf)


def _by_size(cluster: Ints) -> Iterator[tuple[Ints, Ints]]:
    """The clusters of each size, with a row of their rows for each. There are under √(2n) sizes."""
    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        which = np.flatnonzero(sizes == size)
        yield which, order[starts[which, None] + np.arange(size)]


def _solve(hat: Floats, values: Floats) -> Floats:
    """(I − H)⁻¹ times some values, for a stack of matrices H."""
    rest = np.eye(hat.shape[1]) - hat
    # A determinant is cheap, but can also be small as the product of many harmless factors.
    _refuse_leverage_one(np.linalg.eigvals(hat[np.abs(np.linalg.det(rest)) < 1e3 * _ROUNDING]))
    return np.linalg.solve(rest, values)


def _refuse_leverage_one(leverages: Floats) -> None:
    if (np.abs(1 - leverages) < _ROUNDING).any():
        raise IdentificationError(
            "One cluster alone determines a parameter, so nothing shows how that parameter varies "
            "between clusters, and it has no clustered standard error. Leave out the term that is "
            "nonzero in only one cluster, or merge its level with another."
        )
