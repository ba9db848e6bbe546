"""Least squares on regressors that are added block by block, and the information that they take."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints, Mask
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

    def add(self, regressors: Floats, turned: Floats, new: Floats, tracked: int = 0) -> None:
        """Take in some ``components`` of the regressors, the last ``tracked`` with a recipe."""
        earlier = np.empty((0, new.shape[1]))
        if len(self.recipe):
            earlier = -self.recipe @ self.coordinates(regressors) @ turned
        own = np.pad(turned[len(turned) - tracked :], ((0, 0), (self.columns.shape[1], 0)))
        self.recipe = np.vstack([np.hstack([self.recipe, earlier]), own])
        self.columns = np.hstack([self.columns, new])

    def sums(self, columns: Floats, along: Floats, way: int = 0) -> Floats:
        """Each unit's weighted sum of some columns times a vector."""
        values = self.weights * along
        if not self.clusters:
            return columns * values[:, None]
        return csr_array((values, (self.clusters[way], np.arange(len(values))))) @ columns

    def costs(self, columns: Floats, vectors: Sequence[Floats]) -> Floats:
        """The greatest share that each column would take of any of some vectors' variation.

        For rows it is about 1/n. For G clusters and a column that is constant in them it is 1/G.
        """
        costs = np.zeros(columns.shape[1])
        for along, way in product(vectors, range(len(self.clusters) or 1)):
            sums, whole = self._overlap(columns, along, way)
            costs = np.maximum(costs, np.einsum("ij,ij->j", sums, sums) / whole.sum())
        return costs

    def leverage(self, resid: Floats, loadings: Sequence[Floats], counted: Mask) -> Floats:
        """The leverage of each row's unit in some columns.

        A cluster's is the greatest along any parameter's ``loadings`` on the residuals, along the
        residuals' variation within it, and along its mean. The last counts only by the share of a
        variance that rests on the means, which is small if the treatment varies within clusters.
        """
        columns, leverage = self.columns[:, counted], np.zeros(len(self.weights))
        if not self.clusters:
            return self.weights * np.einsum("ij,ij->i", columns, columns)
        for way, unit in enumerate(self.clusters):
            mean = self._leverage_along(columns, np.ones(len(unit)), way)
            within = resid - self._means(resid, way)
            # The regression has shrunk the residuals' means.
            between = (resid - within) / np.sqrt(np.maximum(1 - mean, 1e-3))
            for along in loadings:
                parts = np.sum(self.sums(np.column_stack([between, within]), along, way) ** 2, 0)
                leverage = np.maximum(leverage, mean * parts[0] / (parts.sum() + 1e-300))
            for along in (within, *loadings):
                leverage = np.maximum(leverage, self._leverage_along(columns, along, way))
        return leverage

    def _means(self, values: Floats, way: int) -> Floats:
        """The mean in each row's cluster."""
        unit = self.clusters[way]
        total, mass = np.bincount(unit, self.weights * values), np.bincount(unit, self.weights)
        return (total / (mass + 1e-300))[unit]

    def _leverage_along(self, columns: Floats, along: Floats, way: int) -> Floats:
        sums, whole = self._overlap(columns, along, way)
        return (np.einsum("ij,ij->i", sums, sums) / whole)[self.clusters[way]]

    def _overlap(self, columns: Floats, along: Floats, way: int) -> tuple[Floats, Floats]:
        """The ``sums`` of some columns, and the units' own squares of the vector."""
        return self.sums(columns, along, way), self.sums(along[:, None], along, way)[:, 0] + 1e-300
