"""Cross-validation inside each training part, for the stopping round and the pruning."""

from collections.abc import Callable, Sequence

import numpy as np

from ...arrays import Floats, Ints, Mask
from ..base import Job
from .binning import Bins
from .training import BinnedRows

# Losses this close are a tie, so that the rounding of a change of units decides nothing.
TIE = 1e-7

Loss = Callable[[Floats], float]
LossCurve = Sequence[float]


def validate(
    bins: Bins,
    job: Job,
    most: int,
    trace: Callable[[BinnedRows, int, list[Loss]], Sequence[LossCurve]],
) -> dict[tuple[int, int], int]:
    """Find the first step along a path of models at which the pooled validation loss is least.

    Parameters
    ----------
    most : int
        The most rounds of validation for each fold.
    trace : callable
        Given an inner fit's sample, a seed, and a loss for each outer fold that uses the fit,
        returns each loss along the path. A curve may stop short, but only by its own values: the
        other losses read targets that its fold must not see.

    Returns
    -------
    dict
        The step for each fold and target. A fold that cannot be validated is left out.
    """
    inner, rounds = job.folds.inner
    users: dict[int, list[tuple[int, Mask]]] = {}
    for fold in job.folds.tested():
        for fit, cells in rounds[fold][:most]:
            users.setdefault(fit, []).append((fold, cells))

    def run(task: tuple[int, int]) -> Sequence[LossCurve]:
        fit, target = task
        test = inner.test_rows(fit)
        losses = [_loss(job, target, test, cells) for _, cells in users[fit]]
        sample = BinnedRows.of(bins, job, target, inner.train_rows(fit), test)
        return trace(sample, job.seed(fit, target), losses)

    tasks = [(fit, target) for fit in users for target in range(job.targets.shape[1])]
    curves: dict[tuple[int, int], list[LossCurve]] = {}
    for (fit, target), traced in zip(tasks, job.workers.map(run, tasks), strict=True):
        for (fold, _), curve in zip(users[fit], traced, strict=True):
            curves.setdefault((fold, target), []).append(curve)
    return {task: _first_best(found) for task, found in curves.items()}


def _loss(job: Job, target: int, predicted: Ints, cells: Mask) -> Loss:
    """The weighted squared error in some cells, which for a probability is the Brier score."""
    at = np.flatnonzero(cells[job.folds.cell[predicted]])
    truth = job.targets[:, target][predicted[at]]
    weights = 1.0 if job.weights is None else job.weights[predicted[at]]
    return lambda predictions: float((weights * np.square(predictions[at] - truth)).sum())


def _first_best(curves: list[LossCurve]) -> int:
    pooled = np.zeros(max(map(len, curves)))
    for curve in curves:
        pooled[: len(curve)] += curve
        pooled[len(curve) :] += curve[-1]
    return int(np.argmax(pooled <= pooled.min() * (1 + TIE)))
