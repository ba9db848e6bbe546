"""Cross-validation inside each training part, for the stopping round and the pruning."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ..base import Job

# Losses this close are a tie, so that the rounding of a change of units decides nothing.
TIE = 1e-7


class Check(NamedTuple):
    """One outer fold's use of an inner fit: the rows on which that fold validates it."""

    fold: int
    rows: Ints


def inner_fits(job: Job, most: int) -> dict[int, list[Check]]:
    """The inner fits that the folds with test rows need, with at most ``most`` for each fold."""
    folds = job.folds
    fits: dict[int, list[Check]] = {}
    for fold in np.flatnonzero(folds.test @ folds.sizes):
        for fit, cells in folds.inner[1][fold][:most]:
            fits.setdefault(fit, []).append(Check(int(fold), folds.rows(cells)))
    return fits


class Loss:
    """The weighted squared error on some rows, which for a probability is the Brier score."""

    def __init__(self, job: Job, target: int, rows: Ints, predicted_rows: Ints) -> None:
        self._at = np.searchsorted(predicted_rows, rows)
        self._truth = job.targets[:, target][rows]
        self._weights = 1.0 if job.weights is None else job.weights[rows]

    def __call__(self, predictions: Floats) -> float:
        return float((self._weights * np.square(predictions[self._at] - self._truth)).sum())


def first_best(losses: Floats) -> int:
    """The first position at which the loss is least."""
    return int(np.argmax(losses <= losses.min() * (1 + TIE)))
