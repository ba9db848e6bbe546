"""Boosting that starts from the quadratic lasso: a member of the default stack."""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats
from ..data.controls import Controls
from ..runtime.workers import Workers
from .base import Job, Learner, predict, prepared
from .linear import QuadraticLasso
from .trees.members import StackBoosting

_START, _BOOSTING = QuadraticLasso(), StackBoosting()


@dataclass(frozen=True)
class BoostedLasso(Learner):
    """The quadratic lasso, plus boosted trees on what it leaves in each training part.

    A stack's weights sum to one, so it cannot add a line from one member to a step from another.
    """

    name = "boosted-lasso"
    reuses_others = True

    def prepare(self, x: Controls, workers: Workers) -> Controls:
        for learner in (_START, _BOOSTING):
            prepared(learner, x, workers)
        return x

    def crossfit(self, x: Controls, job: Job) -> list[Floats]:
        folds, count = job.folds, job.targets.shape[1]
        models = _START.fitted(prepared(_START, x, job.workers), job)

        def correct(fold: int) -> Floats:
            test = folds.test_rows(fold)
            if not len(test):
                return np.empty((0, count))
            rows, start = (
                folds.rows(folds.train[fold] | folds.test[fold]),
                np.zeros_like(job.targets),
            )
            for target in range(count):
                start[rows, target] = models[fold, target].predict(rows)
            alone = folds.alone(fold)
            seeds = tuple(job.seed(fold, target) for target in range(count))
            rest = replace(
                job, targets=job.targets - start, folds=alone, kind="mean", seeds=seeds, done={}
            )
            start, step = start[test], predict(_BOOSTING, x, rest).folds[0]
            # A score divides by a probability, which therefore moves at most halfway to 0 or 1.
            return start + (step if job.kind == "mean" else step.clip(-start / 2, (1 - start) / 2))

        return job.workers.map(correct, range(len(folds)))
