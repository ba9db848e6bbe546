"""The default learner of individual effects."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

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

_RIDGE = 0.8
_EVIDENCE = 8.0
"""The fall in the loss, in rows' worth of noise, at which the fitted weights count for half."""


@dataclass(frozen=True)
class _EffectStack(Stack):
    """A stack that keeps to a ridge and a constant, its first members, unless others do better.

    Where effects differ little, fitted weights are mostly noise, and differ from fold to fold.
    """

    rows: int = 0

    def _weights(self, errors: Floats) -> Floats:
        fitted, plain = super()._weights(errors), np.zeros(len(errors))
        plain[:2] = _RIDGE, 1 - _RIDGE
        noise = np.diag(errors).min() / self.rows or 1.0
        gain = (plain @ errors @ plain - fitted @ errors @ fitted) / noise
        return plain + expit(2 * (gain / _EVIDENCE - 1)) * (fitted - plain)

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
    members += [StackBoosting(), BoostedLasso()]
    return Named([_EffectStack(members, nested=True, rows=rows)], "auto")


SLOPE = Stack([Mean(), Splines(), StackBoosting()])
"""For how strongly the instrument moves the treatment, or the treatment varies, in each row."""
