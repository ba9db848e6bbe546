"""The default learner of individual effects."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..data.controls import Controls
from .base import Job, Learner, Predictor
from .boosted_lasso import BoostedLasso
from .composite import Named, Stack
from .linear import Lasso, Ridge
from .refinement import LASSO
from .simple import Mean
from .smooth import KernelRidge
from .splines import Splines
from .trees import StackBoosting

_RANKING = 0.01


@dataclass(frozen=True)
class _EffectStack(Stack):
    """A stack that keeps a trace of its first member, so that it ranks the rows even if flat."""

    def _weights(self, errors: Floats) -> Floats:
        return (1 - _RANKING) * super()._weights(errors) + _RANKING * np.eye(len(errors))[0]

    def crossfit(self, prepared: Controls, job: Job) -> list[Floats]:
        found = super().crossfit(prepared, job)
        return [values.clip(*_bounds(job, fold)) for fold, values in enumerate(found)]

    def fit(self, x: Controls, job: Job) -> Predictor:
        predictor, bounds = super().fit(x, job), _bounds(job, 0)
        return lambda new: predictor(new).clip(*bounds)


def _bounds(job: Job, fold: int) -> tuple[float, float]:
    """Twice the range of the better-informed half of the training targets.

    Nested weights never see the rows that they predict, and a product of splines can be hundreds
    of times too large at one that lies far out. The other targets are too noisy to bound anything.
    """
    rows = job.folds.train_rows(fold)
    if job.weights is not None:
        rows = rows[job.weights[rows] >= np.median(job.weights[rows])]
    low, high = job.targets[rows].min(), job.targets[rows].max()
    return low - (high - low) / 2, high + (high - low) / 2


def default_for_effects(rows: int) -> Learner:
    """Its weights are nested: chosen on the rows that are then tested, they would find noise."""
    members = [Ridge(alpha=rows), Mean(), Lasso(), LASSO, KernelRidge(), Splines()]
    return Named([_EffectStack([*members, StackBoosting(), BoostedLasso()], nested=True)], "auto")


SLOPE = Stack([Mean(), Splines(), StackBoosting()])
"""For how strongly the instrument moves the treatment, or the treatment varies, in each row."""
