"""Boosting that starts from the quadratic lasso: a member of the default stack."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import Floats
from ..data.controls import Controls
from ..runtime.workers import Workers
from .base import Job, Kind, Learner, Predictor, by_fold, predict, prepared
from .linear.model import LinearFits
from .refinement import LASSO, lasso_fits
from .trees.members import StackBoosting

_BOOSTING = StackBoosting()


@dataclass(frozen=True)
class BoostedLasso(Learner):
    """The quadratic lasso, plus boosted trees on what it leaves in each training part.

    A stack's weights sum to one, so it cannot add a line from one member to a step from another.
    """

    name = "boosted-lasso"
    reuses_others = True

    def prepare(self, x: Controls, workers: Workers) -> Controls:
        for learner in (LASSO, _BOOSTING):
            prepared(learner, x, workers)
        return x

    def crossfit(self, x: Controls, job: Job) -> list[Floats]:
        models = lasso_fits(x, job)

        def correct(fold: int) -> Floats:
            if not len(test := job.folds.test_rows(fold)):
                return np.empty((0, job.targets.shape[1]))
            start, rest = _residual_job(models, job, fold)
            return _added(job.kind, start[test], predict(_BOOSTING, x, rest).folds[0])

        return job.workers.map(correct, range(len(job.folds)))

    def fit(self, x: Controls, job: Job) -> Predictor:
        return self.fit_folds(x, job)[0]

    def fit_folds(self, x: Controls, job: Job) -> list[Predictor]:
        models = lasso_fits(x, job)
        starts = dict(zip(job.folds.tested(), by_fold(models, x), strict=True))

        def fit(fold: int) -> Predictor:
            step = _BOOSTING.fit(x, _residual_job(models, job, fold)[1])
            return partial(_predict, job.kind, starts[fold], step)

        return job.workers.map(fit, starts)


def _residual_job(models: LinearFits, job: Job, fold: int) -> tuple[Floats, Job]:
    """One fold's linear predictions, and the job of learning what they leave."""
    folds, targets = job.folds, range(job.targets.shape[1])
    rows, start = folds.rows(folds.train[fold] | folds.test[fold]), np.zeros_like(job.targets)
    for target in targets:
        start[rows, target] = models[fold, target].predict(rows)
    seeds = tuple(job.seed(fold, target) for target in targets)
    left, alone = job.targets - start, folds.alone(fold)
    return start, replace(job, targets=left, folds=alone, kind="mean", seeds=seeds, done={})


def _added(kind: Kind, start: Floats, step: Floats) -> Floats:
    """A score divides by a probability, which therefore moves at most halfway to 0 or 1."""
    return start + (step if kind == "mean" else step.clip(-start / 2, (1 - start) / 2))


def _predict(kind: Kind, start: Predictor, step: Predictor, x: Controls) -> Floats:
    return _added(kind, start(x), step(x))
