"""Least squares on regressors that are added block by block, and the information that they take."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..data.design import Design
from ..fixed_effects.effects import Effects
from ..inference.covariance import summing


class Span:
    """Orthonormal columns that span some regressors, free of a constant and any fixed effects.

    Parameters
    ----------
    clusters : sequence of ndarray
        The independent units, one or two ways; none for rows.
    is_series : bool
        Whether they are only the blocks of a series. Those are not independent, so their means
        always count in full.

    Attributes
    ----------
    columns : ndarray
        ``(n, k)``.
    recipe : ndarray
        For each regressor that was added as ``tracked``, its coefficient in each column.
    """

    def __init__(
        self,
        weights: Floats,
        effects: Effects | None,
        clusters: Sequence[Ints],
        is_series: bool = False,
    ) -> None:
        self.weights, self.effects = weights, effects
        self.clusters, self.is_series = clusters, is_series
        self.columns, self.recipe = np.empty((len(weights), 0)), np.empty((0, 0))

    @classmethod
    def of(cls, design: Design, weights: Floats, effects: Effects | None) -> Span:
        """With the dependence between a design's rows."""
        units = design.independent_units
        return cls(weights, effects, units, is_series=bool(units and not design.clusters))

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
        if not self.columns.size:
            return values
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
        # Row by row in memory, as ``sums`` reads them.
        self.columns = np.ascontiguousarray(
            np.hstack([self.columns, new]) if self.columns.size else new
        )

    def sums(self, columns: Floats, along: Floats, way: int = 0) -> Floats:
        """Each unit's weighted sum of some columns times a vector."""
        values = self.weights * along
        if not self.clusters:
            return columns * values[:, None]
        return summing(values, self.clusters[way]) @ columns

    def costs(self, columns: Floats, vectors: Sequence[Floats]) -> Floats:
        """The greatest share that each column would take of any of some vectors' variation.

        For rows it is about 1/n. For G clusters and a column that is constant in them it is 1/G.
        """
        costs = np.zeros(columns.shape[1])
        for along, way in product(vectors, range(len(self.clusters) or 1)):
            sums, whole = self._overlap(columns, along, way)
            costs = np.maximum(costs, np.einsum("ij,ij->j", sums, sums) / whole.sum())
        return costs

    def leverage(self, counted: Mask, resid: Floats, loadings: Sequence[Floats]) -> Floats:
        """``(n, sets)``: the leverage of each row's unit in each set of columns that is counted.

        A cluster's is the greatest along any parameter's ``loadings`` on the residuals, along the
        residuals' variation within it, and along its mean. The last counts only by the share of a
        variance that rests on the means, which is small if the treatment varies within clusters.
        """
        if not self.clusters:
            squares = [
                np.einsum("ij,ij,j->i", self.columns, self.columns, 1.0 * x) for x in counted
            ]
            return (self.weights * squares).T
        leverage = np.zeros((len(resid), len(counted)))
        for way, unit in enumerate(self.clusters):
            own = mean = self._leverage_along(counted, np.ones(len(unit)), way)
            between = self._means(resid, way)
            within = resid - between[unit]
            if not self.is_series:
                # The regression has shrunk the residuals' means.
                restored = between[:, None] ** 2 / np.maximum(1 - mean, 1e-3)
                own = mean * np.max([self._share(restored, within, x, way) for x in loadings], 0)
            for along in (within, *loadings, *([resid] if self.is_series else [])):
                own = np.maximum(own, self._leverage_along(counted, along, way))
            leverage = np.maximum(leverage, own[unit])
        return leverage

    def _share(self, between: Floats, within: Floats, along: Floats, way: int) -> Floats:
        """The part of a variance that is due to the residuals' squared means in the clusters."""
        mass, rest = self.sums(np.column_stack([np.ones(len(within)), within]), along, way).T
        of_means = mass**2 @ between
        return of_means / (of_means + rest @ rest + 1e-300)

    def _means(self, values: Floats, way: int) -> Floats:
        unit = self.clusters[way]
        return np.bincount(unit, self.weights * values) / (np.bincount(unit, self.weights) + 1e-300)

    def _leverage_along(self, counted: Mask, along: Floats, way: int) -> Floats:
        sums, whole = self._overlap(self.columns, along, way)
        return sums**2 @ counted.T / whole[:, None]

    def _overlap(self, columns: Floats, along: Floats, way: int) -> tuple[Floats, Floats]:
        """The ``sums`` of some columns, and the units' own squares of the vector."""
        return self.sums(columns, along, way), self.sums(along[:, None], along, way)[:, 0] + 1e-300
