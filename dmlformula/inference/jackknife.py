"""The cluster jackknife: how far a solution moves when each cluster is left out of its equation.

With s a cluster's summed influence and H its share of the Jacobian, the solution moves by
(I − H)⁻¹s. That is exact for a linear equation, and one Newton step for any other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask, crossed
from ..errors import IdentificationError
from .covariance import cluster_sums

_ROUNDING = 1e-9
_BATCH_ROWS = 10_000


class Leverage(NamedTuple):
    """Row i's share of a Jacobian is ``left[i].T @ right[i]``; both have the shape (n, r, k).

    The shares add up to the identity matrix. For a linear score r is one.
    """

    left: Floats
    right: Floats

    @classmethod
    def of_mean(cls, weights: Floats) -> Leverage:
        """That of a weighted mean."""
        shares = (weights / weights.sum())[:, None, None]
        return cls(shares, np.broadcast_to(1.0, shares.shape))


def jackknife(influence: Floats, leverage: Leverage, cluster: Ints) -> Floats:
    """(G, k): terms whose cross-products add up to the covariance of the solution.

    In the usual factor (G − 1)/G only the clusters with some leverage count, so that a group of
    five clusters gets the error that it would have by itself.
    """
    sums = cluster_sums(influence, cluster) / len(influence)
    traces = np.bincount(cluster, np.einsum("irk,irk->i", *leverage))
    if influence.shape[1] == 1:
        _refuse_leverage_one(traces)
        shifts = sums / (1 - traces)[:, None]
    else:
        shifts = _shifts(sums, leverage, cluster)
    counts = traces != 0
    return shifts * (1 + counts * (np.sqrt(1 - 1 / np.count_nonzero(counts)) - 1))[:, None]


def _shifts(sums: Floats, leverage: Leverage, cluster: Ints) -> Floats:
    """(I − H)⁻¹s for every cluster, in no more time than it takes to form the Jacobian."""
    shifts, count = np.empty_like(sums), sums.shape[1]
    for which, rows in _by_size(cluster):
        left, right = (factor[rows].reshape(len(which), -1, count) for factor in leverage)
        s, left = sums[which, :, None], left.transpose(0, 2, 1)
        if right.shape[1] < count:
            # Woodbury's identity leaves a system as small as the cluster.
            shifts[which] = (s + left @ _solve(right @ left, right @ s))[..., 0]
        else:
            shifts[which] = _solve(left @ right, s)[..., 0]
    return shifts


def recentring(
    loadings: Floats, weights: Floats, level: Ints, cluster: Ints
) -> tuple[Floats, Mask]:
    """How weighted loadings change when their levels' means are those of the other clusters.

    Means that were removed in the sample, such as a constant or periods' effects, move when a
    large cluster is left out, and this makes the jackknife refit them. Also returns the rows that
    are changed: those of levels that most clusters share. In a level of two or three clusters the
    jackknife would double the variance.
    """
    cell = crossed(level, cluster)
    of_cell = np.empty(int(cell.max()) + 1, dtype=np.intp)
    of_cell[cell] = level
    shared = (2 * np.bincount(of_cell) > cluster.max() + 1)[of_cell]
    others = np.bincount(level, weights)[of_cell] - np.bincount(cell, weights)
    means = cluster_sums(loadings, cell) / np.where(shared & (others > 0), others, np.inf)[:, None]
    change = means[cell]
    change *= weights[:, None]
    return change, shared[cell]


def _by_size(cluster: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Batches of clusters of one size, with a row of their rows for each."""
    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    starts = np.cumsum(sizes) - sizes
    # There are under √(2n) sizes.
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for which in np.array_split(alike, min(len(alike), 1 + len(alike) * size // _BATCH_ROWS)):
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
            "between clusters, and it has no clustered standard error. Leave out the term that "
            "varies in only one cluster, or merge its level with another. For a policy that one "
            "cluster adopts, use `dml.did`."
        )
