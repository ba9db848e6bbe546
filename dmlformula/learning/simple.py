"""Learners that do not look at the controls."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Floats
from ..data.controls import Controls
from ..errors import LearnerError
from .base import Job, Learner, Predictor


@dataclass(frozen=True)
class Mean(Learner):
    """The mean of the training part, for a treatment that was randomised."""

    name = "mean"

    def crossfit(self, prepared: Any, job: Job) -> list[Floats]:
        folds = job.folds
        w = np.ones(len(folds.cell)) if job.weights is None else job.weights
        sums = np.column_stack(
            [np.bincount(folds.cell, w * t, len(folds.part)) for t in (1.0, *job.targets.T)]
        )
        totals = [sums[cells].sum(axis=0) for cells in folds.train]
        return [
            np.tile(total[1:] / total[0], (folds.sizes[cells].sum(), 1))
            for total, cells in zip(totals, folds.test, strict=True)
        ]

    def fit(self, x: Controls, job: Job) -> Predictor:
        return partial(constant, self.crossfit(x, job)[0][0])


def constant(values: Floats, x: Any) -> Floats:
    """The same predictions for every row."""
    return np.tile(values, (x.shape[0], 1))


@dataclass(frozen=True, eq=False)
class Known(Learner):
    """Predictions made elsewhere, or a propensity that is known by design.

    Parameters
    ----------
    values : str, float, array, or several of them
        A column's name, a constant, or one value for each row of the data. Where a role has
        several nuisances, give a list of names or a column for each: one for each treatment, or
        one for each arm, the reference first. A two-level treatment has one propensity.

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = {"y": [10, 8, 13, 7], "d": [3, 2, 5, 1], "l": [7, 9, 9, 9], "m": [2, 3, 3, 3]}
    >>> known = {"outcome": dml.Known("l"), "treatment": dml.Known("m")}
    >>> float(dml.plr("y ~ d | 1", data, learner=known).params["d"].round(6))
    1.6
    """

    values: Any = field(repr=False)
    name = "known"

    def fit(self, x: Controls, job: Job) -> Predictor:
        raise LearnerError("`Known` holds predictions for the rows of the data, and for no others.")

    def crossfit(self, prepared: Any, job: Job) -> list[Floats]:
        columns = self.values.reshape(len(self.values), -1)
        if max(job.slots) >= columns.shape[1]:
            raise LearnerError(
                f"`Known` has {columns.shape[1]} column(s), but `{job.names[-1]}` needs column "
                f"{max(job.slots) + 1}. Give one for each treatment or arm, the reference first."
            )
        columns = columns[:, job.slots]
        if job.kind == "probability" and not ((columns >= 0) & (columns <= 1)).all():
            raise LearnerError(f"The `Known` values for `{job.names[0]}` must lie from 0 to 1.")
        return [columns[job.folds.test_rows(fold)] for fold in range(len(job.folds))]
