"""The rows of one fit, with the target and the weights as integers."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from ...errors import LearnerError
from ..base import Job
from .binning import Bins, transposed
from .fitted import KeptTree, TreeSum
from .jumps import Edge, sharpen
from .splits import COUNT_MASK

# The target's range is cut into this many steps. That is far finer than any fit can resolve, yet
# coarse enough that the rounding error of a change of units seldom moves a value to another step.
TARGET_STEPS = 1 << 24
# The bits of the weights' sum. A mass holds four more, for heavy rows that are drawn many times.
_WEIGHT_BITS = 32
# Row visits after which a kernel returns to Python, where Ctrl-C is noticed.
WORK_PER_CALL = 30_000_000


class KernelRows(NamedTuple):
    """The fields of ``BinnedRows`` and ``Bins`` that a kernel reads."""

    codes: Ints
    columns: Ints
    start: Ints
    nominal: Mask
    target: Ints
    weight: Ints


@dataclass(frozen=True, eq=False)
class BinnedRows:
    """A training set, followed by the held-out rows that ride down its trees.

    Attributes
    ----------
    codes : ndarray
        ``(training + held-out rows, p)`` uint8 in C order.
    target : ndarray
        The training targets, from 0 to ``TARGET_STEPS``.
    weight : ndarray
        The training weights, positive.
    low, spread : float
        The least training target and their range, in the user's units.
    moved : list
        The edges of bins that were moved to jumps in the target.
    """

    codes: Ints
    target: Ints
    weight: Ints
    low: float
    spread: float
    moved: list[Edge]

    @classmethod
    def of(cls, bins: Bins, job: Job, target: int, train: Ints, test: Ints) -> BinnedRows:
        """Gather the rows of one fit. No target outside ``train`` is read."""
        if len(train) + len(test) > COUNT_MASK:
            raise LearnerError(f"The tree learners take at most {COUNT_MASK:,} rows.")
        y = job.targets[:, target][train]
        low, spread = float(y.min()), float(np.ptp(y))
        steps = np.rint((y - low) / (spread or 1.0) * TARGET_STEPS).astype(np.int64)
        weights = _integer_weights(job.weights, train)
        rows = np.concatenate([train, test])
        codes = bins.codes.take(rows, axis=0)
        moved = sharpen(bins, codes, rows, steps)
        return cls(codes, steps, weights, low, spread, moved)

    @property
    def keeps_trees(self) -> bool:
        """Without held-out rows to route, the splits are kept for later ones."""
        return len(self.codes) == len(self.target)

    def for_kernel(self, bins: Bins, weight: Ints) -> KernelRows:
        """The arrays that a kernel reads."""
        return KernelRows(self.codes, self.columns, bins.start, bins.nominal, self.target, weight)

    def tree_sum(self, trees: list[KeptTree], start: float = 0.0, share: float = 1.0) -> TreeSum:
        """start + share·(the sum of some trees), all in steps, as a model in the user's units."""
        step = self.spread / TARGET_STEPS
        return TreeSum(trees, self.low + start * step, share * step)

    @cached_property
    def columns(self) -> Ints:
        """A transposed copy of the codes, in which a pass over one column reads no other."""
        return transposed(self.codes)

    @property
    def mean(self) -> float:
        """The weighted mean of the training targets, in steps."""
        return int(self.weight @ self.target) / int(self.weight.sum())

    def in_units(self, steps: Floats) -> Floats:
        """Turn predictions in steps into the user's units."""
        return self.low + steps * (self.spread / TARGET_STEPS)


def _integer_weights(weights: Floats | None, rows: Ints) -> Ints:
    """Scale by a power of two, which leaves no simple ratio of weights midway between integers."""
    if weights is None:
        return np.full(len(rows), 1 << (_WEIGHT_BITS - len(rows).bit_length()))
    relative = weights[rows] / weights[rows].max()
    # Summed as integers, so that the order of the rows cannot change the scale.
    total = int(np.rint(relative * 2.0**_WEIGHT_BITS).astype(np.int64).sum())
    scale = 2.0 ** (2 * _WEIGHT_BITS - total.bit_length())
    return np.maximum(np.rint(relative * scale), 1).astype(np.int64)
