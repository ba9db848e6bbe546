"""Moments of the dense columns once a ridge on the sparse ones has been taken out of them.

With Z the dense columns, the targets and a constant, and S the sparse columns, a training set gives
Γ = (S′S + λ)⁻¹S′Z. Any model in the dense columns then has the residuals (Z − SΓ)u, so its fit and
its held-out loss need only cross-products, however many levels a factor has.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array

from ...arrays import Floats, Mask
from ..base import Job
from .columns import Columns
from .model import LinearFit, training_cells
from .moments import CellMoments, Moments
from .training import row_weights

# Values of the dense columns that are gathered at once.
_BLOCK = 2**20


class Sums(NamedTuple):
    """Some cells' moments, S′S, and S′Z with Z taken about the moments' mean."""

    moments: Moments
    gram: csr_array
    border: Floats


class LevelMoments:
    """The sums of each cell. Like ``CellMoments``, a set's depend on no other row."""

    def __init__(self, columns: Columns, job: Job, dense: CellMoments, ridge: float) -> None:
        self._columns, self._job, self._dense = columns, job, dense
        self._sparse = csr_array(columns.sparse)
        filled = np.bincount(self._sparse.indices, minlength=self._sparse.shape[1])
        # The ridge counts as so many of a column's own rows, whatever its units.
        self._ridge = diags_array(
            ridge * (self._sparse.power(2).sum(axis=0) + 1e-300) / filled.clip(1)
        )
        self._steps = _steps(int(np.diff(self._sparse.indptr).max()))
        cells = np.flatnonzero(training_cells(job) & (job.folds.sizes > 0)).tolist()
        self._cells = dict(zip(cells, job.workers.map(self._measure, cells), strict=True))

    def _measure(self, cell: int) -> Sums:
        only = np.arange(len(self._job.folds.part)) == cell
        moments, rows, k = self._dense.pool(only), self._job.folds.rows(only), self._columns.n_dense
        own, mean = self._sparse[rows], moments.origin + moments.offset
        weighted = (own.T * row_weights(self._job, rows)).tocsr()
        pieces = np.array_split(np.arange(k), k * len(rows) // _BLOCK + 1)
        border = [weighted @ self._columns.only(j).gather(rows, mean[j]).T for j in pieces]
        border += [weighted @ (self._job.targets[rows] - mean[k:]), weighted.sum(axis=1)]
        return Sums(moments, weighted @ own, np.column_stack(border))

    def pool(self, cells: Mask) -> Sums:
        """The sums of a set of cells."""
        parts = [sums for cell, sums in self._cells.items() if cells[cell]]
        if len(parts) == 1:
            return parts[0]
        moments = self._dense.pool(cells)
        border = sum(_about(part, moments) for part in parts)
        return Sums(moments, sum(part.gram for part in parts), np.asarray(border))

    def fit(self, cells: Mask) -> LevelFit:
        """Regress every dense column and target on the sparse columns."""
        sums = self.pool(cells)
        gram = csr_array(sums.gram + self._ridge)
        scale = 1 / gram.diagonal()[:, None]
        coef = self._steps[0] * scale * sums.border
        for step in self._steps[1:]:
            coef += step * scale * (sums.border - gram @ coef)
        return LevelFit(self._columns, sums._replace(gram=gram), coef)


class LevelFit:
    """Γ for one training set. ``moments`` are those of what it leaves, its penalty included."""

    def __init__(self, columns: Columns, sums: Sums, coef: Floats) -> None:
        self._columns, self._coef, self._plain = columns, coef, sums.moments
        self._held: dict[int, Moments] = {}
        left, plain = self._left(sums), sums.moments
        self._shift = left[-1, :-1] / left[-1, -1]
        scatter = left[:-1, :-1] - self._shift[:, None] * left[-1, :-1]
        self.moments = plain._replace(offset=plain.offset + self._shift, scatter=scatter)

    def _left(self, sums: Sums) -> Floats:
        """(Z − SΓ)′(Z − SΓ) over some rows, with Z taken about the training mean."""
        gap = np.append(sums.moments.gap(self._plain), 1.0)
        half = self._coef.T @ (sums.gram @ self._coef / 2 - _about(sums, self._plain))
        return (
            np.pad(sums.moments.scatter, (0, 1))
            + sums.moments.weight * np.outer(gap, gap)
            + half
            + half.T
        )

    def held_out(self, sums: Sums) -> Moments:
        """The moments of what this fit leaves in other rows, about its own intercept."""
        if id(sums) not in self._held:
            centring = np.vstack([np.eye(len(self._shift)), -self._shift])
            scatter = centring.T @ self._left(sums) @ centring
            self._held[id(sums)] = self.moments._replace(scatter=scatter)
        return self._held[id(sums)]

    def complete(self, model: LinearFit, target: int) -> LinearFit:
        """Give a model of the dense columns the coefficients of the sparse ones."""
        k, u = self._columns.n_dense, np.zeros(len(self._shift))
        u[:k], u[k + target] = -model.coef, 1.0
        levels = self._coef @ np.append(u, -self._shift @ u)
        centre, coef = np.pad(model.centre, (0, len(levels))), np.append(model.coef, levels)
        return replace(model, columns=self._columns, centre=centre, coef=coef)


def _about(sums: Sums, other: Moments) -> Floats:
    """S′Z with Z taken about another mean."""
    return sums.border + np.outer(sums.border[:, -1], np.append(sums.moments.gap(other), 0.0))


def _steps(overlap: int) -> Floats:
    """Chebyshev's steps towards Γ, where a row has at most ``overlap`` sparse values.

    One factor needs one step. For several, these come within a few per cent, which is as good a
    learner; unlike an iteration to a tolerance they treat all columns alike, in any order.
    """
    if overlap <= 1:
        return np.ones(1)
    count = min(2 + 2 * overlap, 12)
    return 1 / (overlap * (0.55 + 0.45 * np.cos(np.pi * (np.arange(count) + 0.5) / count)))
