"""Cross-products of each cell's columns and targets, from which any set of cells is pooled."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from ..base import Job
from .columns import Columns, inverse_spread
from .model import training_cells

# Moments are the quicker for this few columns, and up to the most if rows outnumber them.
_FEW, _MOST = 600, 2000
_MEMORY = 768 * 2**20
# Rows of one task, unless the columns are so many that the partial sums would fill the memory.
_TASK = 2**15


class Moments(NamedTuple):
    """Weighted moments of the columns and then the targets, over some rows.

    The mean is ``origin + offset``. The origin is a value that the column takes, so a constant
    column has a scatter of exactly zero and a distant one loses no digits.
    """

    weight: float
    origin: Floats
    offset: Floats
    scatter: Floats
    low: Floats
    high: Floats

    def gap(self, other: Moments | Standardised) -> Floats:
        """This mean less another, without the rounding of a distant origin."""
        return (self.origin - other.origin) + (self.offset - other.offset)


def pooled(parts: Sequence[Moments]) -> Moments:
    """The moments of several sets of rows together."""
    if len(parts) == 1:
        return parts[0]
    weights, origin = np.array([part.weight for part in parts]), parts[0].origin
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.array([(part.origin - origin) + part.offset for part in parts])
        offset = weights @ means / weights.sum()
        means -= offset
        scatter = (means.T * weights) @ means
        for part in parts:
            scatter += part.scatter
    low = np.minimum.reduce([part.low for part in parts])
    high = np.maximum.reduce([part.high for part in parts])
    return Moments(weights.sum(), origin, offset, scatter, low, high)


class CellMoments(NamedTuple):
    """The moments of the cells that have rows and that some fit needs.

    A set's moments are sums over its own cells and never a total less the others, so they do not
    depend on any other row, not even through rounding.
    """

    cells: Mapping[int, Moments]

    @classmethod
    def of(cls, columns: Columns, job: Job, needed: Mask) -> CellMoments:
        """Measure some cells."""
        folds = job.folds
        cells = np.flatnonzero(needed & (folds.sizes > 0)).tolist()
        # The narrowest type gets numpy's radix sort.
        order = folds.cell.astype(np.min_scalar_type(len(needed))).argsort(kind="stable")
        rows = np.split(order, folds.sizes.cumsum()[:-1])
        moments = job.workers.map(lambda cell: _measure(columns, job, rows[cell]), cells)
        return cls(dict(zip(cells, moments, strict=True)))

    def pool(self, cells: Mask) -> Moments:
        """The moments of a set of cells."""
        return pooled([own for cell, own in self.cells.items() if cells[cell]])

    def plus(self, other: CellMoments) -> CellMoments:
        """With those of further rows."""
        both = self.cells, other.cells
        every = sorted({*self.cells, *other.cells})
        return CellMoments({k: pooled([x[k] for x in both if k in x]) for k in every})


def _measure(columns: Columns, job: Job, rows: Ints) -> Moments:
    first, y = rows[:9], job.targets.T.take(rows, axis=1)
    head = np.concatenate([columns.gather(first), y[:, :9]])
    origin = np.sort(head, axis=1)[:, len(first) // 2].copy()
    size = max(_TASK, 100 * columns.width)
    pieces = [slice(start, start + size) for start in range(0, len(rows), size)]
    sums = job.workers.map(lambda s: _sums(columns, job, rows[s], y[:, s], origin), pieces)
    with np.errstate(over="ignore", invalid="ignore"):
        total = sum(sums[1:], sums[0])
        weight, offset = total[-1, -1], total[-1, :-1] / total[-1, -1]
        scatter = total[:-1, :-1] - offset[:, None] * total[-1, :-1]
    return Moments(weight, origin, offset, scatter, y.min(axis=1), y.max(axis=1))


def _sums(columns: Columns, job: Job, rows: Ints, y: Floats, origin: Floats) -> Floats:
    """Cross-products about the origin of the columns, the targets and a constant."""
    p, weights = columns.width, job.weights
    roots = np.ones(len(rows)) if weights is None else np.sqrt(weights[rows])
    total = np.zeros((len(origin) + 1, len(origin) + 1))
    with np.errstate(over="ignore", invalid="ignore"):
        for part in columns.blocks(len(rows)):
            block = columns.gather(rows[part], origin, roots[part], spare=len(y) + 1)
            block[p:-1] = (y[:, part] - origin[p:, None]) * roots[part]
            block[-1] = roots[part]
            total += block @ block.T
    return total


def cell_moments(columns: Columns, job: Job, spare: int = 0) -> CellMoments | None:
    """The job's moments, or None if it is better done on the rows.

    There must be room for ``spare`` more matrices besides the cells' and a few in passing.
    """
    if job.moments is not None:
        return job.moments
    p, needed = columns.width, training_cells(job)
    few = p <= _FEW or p <= min(columns.n_rows, _MOST)
    fits = 8 * (needed.sum() + spare + 4) * p * p <= _MEMORY
    suited = job.kind == "mean" and columns.sparse is None and few and fits
    return CellMoments.of(columns, job, needed) if suited else None


class Standardised:
    """A training set's correlations. A constant column or target has none, even with itself."""

    def __init__(self, moments: Moments, width: int) -> None:
        self.weight, self.low, self.high = moments.weight, moments.low, moments.high
        self.origin, self.offset = moments.origin, moments.offset
        self.mean = moments.origin + moments.offset
        self.inverse = inverse_spread(moments.scatter.diagonal() / moments.weight, self.mean)
        scale = self.inverse / np.sqrt(moments.weight)
        self.gram = moments.scatter[:width, :width] * scale[:width]
        self.gram *= scale[:width, None]
        self.cross = moments.scatter[width:, :width] * scale[:width] * scale[width:, None]
        self.varying = np.flatnonzero(self.inverse[:width])
