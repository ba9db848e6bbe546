"""The rows of one fit, with the target and the weights as integers."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints
from ...errors import LearnerError
from ..base import Job
from .binning import Bins
from .splits import COUNT_MASK

# The target's range is cut into this many steps. That is far finer than any fit can resolve, yet
# coarse enough that the rounding error of a change of units seldom moves a value to another step.
TARGET_STEPS = 1 << 24
# The weights sum to at most this. A mass holds 16 times more, for heavy rows that are redrawn.
_TOTAL_WEIGHT = 1 << 32
# Probabilities stay this far from zero and one, so that their odds are finite.
_MARGIN = 1e-9
# Row visits after which a kernel returns to Python, where Ctrl-C is noticed.
WORK_PER_CALL = 30_000_000


@dataclass(frozen=True, eq=False)
class Sample:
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
    """

    codes: Ints
    target: Ints
    weight: Ints
    low: float
    spread: float

    @classmethod
    def of(cls, bins: Bins, job: Job, target: int, train: Ints, test: Ints) -> "Sample":
        """Gather the rows of one fit. No target outside ``train`` is read."""
        if len(train) + len(test) > COUNT_MASK:
            raise LearnerError(f"The tree learners take at most {COUNT_MASK:,} rows.")
        y = job.targets[:, target][train]
        low, spread = float(y.min()), float(np.ptp(y))
        steps = np.rint((y - low) / (spread or 1.0) * TARGET_STEPS).astype(np.int64)
        weights = np.ones(len(train)) if job.weights is None else job.weights[train]
        codes = bins.codes.take(np.concatenate([train, test]), axis=0)
        return cls(codes, steps, _integer_weights(weights), low, spread)

    @property
    def mean(self) -> float:
        """The weighted mean of the training targets, in steps."""
        return int(self.weight @ self.target) / int(self.weight.sum())

    def in_units(self, steps: Floats) -> Floats:
        """Turn predictions in steps into the user's units."""
        return self.low + steps * (self.spread / TARGET_STEPS)


def _integer_weights(weights: Floats) -> Ints:
    relative = weights / weights.max()
    # Summed as integers, so that the order of the rows cannot change the scale.
    bound = int(np.ceil(relative * COUNT_MASK).astype(np.int64).sum()) // COUNT_MASK + 1
    return np.maximum(np.rint(relative * (_TOTAL_WEIGHT // bound)), 1).astype(np.int64)


def fits_of(job: Job) -> list[tuple[int, int]]:
    """The folds and targets that have rows to predict."""
    wanted = np.flatnonzero(job.folds.test @ job.folds.sizes)
    return [(int(fold), target) for fold in wanted for target in range(job.targets.shape[1])]


def assemble(job: Job, predictions: list[Floats]) -> list[Floats]:
    """Arrange one prediction for each of ``fits_of(job)`` as ``crossfit`` returns them."""
    folds = [np.empty((n, job.targets.shape[1])) for n in job.folds.test @ job.folds.sizes]
    for (fold, target), values in zip(fits_of(job), predictions, strict=True):
        usable = values.clip(_MARGIN, 1 - _MARGIN) if job.kind == "probability" else values
        folds[fold][:, target] = usable
    return folds
