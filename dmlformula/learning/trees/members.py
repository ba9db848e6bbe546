"""The forest and the boosting of the default stack, which scale their effort to the data."""

import math
from dataclasses import dataclass
from typing import ClassVar

from ..base import Job
from .binning import Bins
from .boosting import Schedule, boost
from .forest import Forest
from .learner import BinnedLearner, Fitter
from .rounds import Plan

# The most rows that one tree is grown on, which bounds the time at millions of rows.
_FOREST_ROWS, _BOOSTING_ROWS = 50_000, 150_000
# Boosting's rate, depth and schedule, up to each number of training rows. Under the guard, rounds
# beyond the best add little noise and remove shrinkage, hence the stretch.
_EFFORTS = (
    (3_000, 0.5, 3, Schedule(100, validations=4, stretch=2, models=4)),
    (30_000, 0.3, 4, Schedule(200, validations=2, stretch=1.5, models=2)),
    (math.inf, 0.3, 6, Schedule(120, validations=1, stretch=1.25, models=1)),
)
_MANY_COLUMNS = 200


def _training_rows(job: Job) -> int:
    return int(job.folds.train_sizes.max(initial=1))


@dataclass(frozen=True)
class StackForest(BinnedLearner):
    """A small forest, whose leaves grow with the data."""

    name: ClassVar[str] = "forest"
    sharpens = True

    def fitter(self, bins: Bins, job: Job) -> Fitter:
        """Size the forest by the training rows."""
        n, p = _training_rows(job), len(bins.nominal)
        drawn = min(n // 2 + 20, _FOREST_ROWS)
        forest = Forest(
            n_estimators=min(max(10_000 // n, 20), 100),
            min_samples_leaf=max(2, round(drawn ** (1 / 3) * 0.7)),
            max_features=min(p // 2 + 1, 20 + p // 10),
            max_samples=drawn,
        )
        return forest.fitter(bins, job)


@dataclass(frozen=True)
class StackBoosting(BinnedLearner):
    """An average of boosted models that take few, long steps and are guarded against noise."""

    name: ClassVar[str] = "boosting"
    sharpens = True

    def fitter(self, bins: Bins, job: Job) -> Fitter:
        """Choose the effort by the training rows."""
        n = _training_rows(job)
        rate, depth, schedule = next(effort[1:] for effort in _EFFORTS if n <= effort[0])
        if len(bins.nominal) > _MANY_COLUMNS:
            schedule = schedule._replace(
                validations=min(schedule.validations, 2), models=min(schedule.models, 2)
            )
        plan = Plan(
            rate=rate,
            subsample=min(0.6, _BOOSTING_ROWS / n) if n > 100 else 0.8,
            min_leaf=min(max(n // 30, 2), 15),
            max_depth=depth,
            max_leaves=2**depth,
            guarded=True,
        )
        return boost(bins, job, lambda _: plan, schedule)
