"""Least squares on regressors that are added block by block, and the information that they take."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints
from ..fixed_effects.effects import Effects


class Span:
    """Orthonormal columns that span some regressors, free of a constant and any fixed effects.

    Parameters
    ----------
    clusters : sequence of ndarray
        The independent units, one or two ways; none for rows.

    Attributes
    ----------
    columns : ndarray
        ``(n, k)``.
    recipe : ndarray
        For each regressor that was added as ``tracked``, its coefficient in each column.
    """

    def __init__(self, weights: Floats, effects: Effects | None, clusters: Sequence[Ints]) -> None:
        self.weights, self.effects, self.clusters = weights, effects, clusters
        self.columns, self.recipe = np.empty((len(weights), 0)), np.empty((0, 0))

    def _absorbed(self, values: Floats) -> Floats:
        if self.effects is None:
            return values - self.weights @ values / self.weights.sum()
        return self.effects.absorb(values)

    def coordinates(self, values: Floats) -> Floats:
        """The coefficients of some values on the columns."""
        return ((values.T * self.weights) @ self.columns).T

    def left(self, values: Floats) -> Floats:
        """What least squares leaves of some values."""
        values = self._absorbed(values)
        return values - self.columns @ self.coordinates(values)

    def components(self, regressors: Floats, least: float) -> tuple[Floats, Floats]:
        """What is new in some regressors, as principal components down to a sum of squares.

        Also returns the regressors' coefficients in each component.
        """
        left = self.left(regressors)
        rooted = left * np.sqrt(self.weights)[:, None]
        spectrum, turned = np.linalg.eigh(rooted.T @ rooted)
        kept = np.flatnonzero(spectrum > max(least, 1e-12 * spectrum.max(initial=0)))[::-1]
        turned = turned[:, kept] / np.sqrt(spectrum[kept])
        return left @ turned, turned

    def add(self, regressors: Floats, turned: Floats, new: Floats, tracked: bool = False) -> None:
        """Take in some ``components`` of the regressors."""
        earlier = -self.recipe @ self.coordinates(regressors) @ turned
        self.recipe = np.hstack([self.recipe, earlier])
        if tracked:
            own = np.pad(turned, ((0, 0), (self.columns.shape[1], 0)))
            self.recipe = np.vstack([self.recipe, own])
        self.columns = np.hstack([self.columns, new])

    def sums(self, columns: Floats, along: Floats, way: int = 0) -> Floats:
        """Each unit's weighted sum of some columns times a vector."""
        values = self.weights * along
        if not self.clusters:
            return columns * values[:, None]
        return csr_array((values, (self.clusters[way], np.arange(len(values))))) @ columns

    def costs(self, columns: Floats, along: Floats) -> Floats:
        """The share of a vector's variation within the units that each column would take.

        For rows it is about 1/n; for G clusters, and a column and a vector constant in them, 1/G.
        """
        ways = (self.sums(columns, along, way) for way in range(len(self.clusters) or 1))
        squares = np.max([np.einsum("ij,ij->j", sums, sums) for sums in ways], axis=0)
        return squares / (self.weights @ along**2 + 1e-300)

    def leverage(self, vectors: Sequence[Floats], skip: slice) -> Floats:
        """The leverage of each row's unit in all columns but some.

        A cluster's is the greatest along any of the vectors.
        """
        columns = np.delete(self.columns, skip, axis=1)
        if not self.clusters:
            return self.weights * np.einsum("ij,ij->i", columns, columns)
        leverage = np.zeros(len(columns))
        for along in vectors:
            for way, cluster in enumerate(self.clusters):
                taken = np.sum(self.sums(columns, along, way) ** 2, axis=1)
                whole = np.bincount(cluster, self.weights * along**2) + 1e-300
                leverage = np.maximum(leverage, (taken / whole)[cluster])
        return leverage
