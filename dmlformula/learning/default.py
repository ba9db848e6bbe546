"""The default learner."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..arrays import spread_rows
from ..data.controls import Controls
from .base import Job, Learner, Predictor, side_by_side
from .boosted_lasso import BoostedLasso
from .composite import Named, Stack
from .linear import Lasso
from .refinement import LASSO, lasso_fits
from .smooth import KernelRidge
from .splines import Splines
from .trees import StackBoosting, StackForest

_CURVES = KernelRidge(), Splines()
MANY_ROWS = 100_000
"""With more training rows, boosting from the lasso does all that the forest and boosting from a
constant would, and these would take most of the fit's time."""


@dataclass(frozen=True)
class Default(Named):
    """A stack whose members also offer their terms, for a last regression without shrinkage."""

    def _member(self, job: Job) -> Learner:
        return self.learners[int(job.folds.train_sizes.max() > MANY_ROWS)]

    def terms(self, x: Controls, job: Job) -> list[Predictor]:
        """For each target, the terms of the first fold's quadratic lasso, kernel and splines.

        Each is scaled by its likely effect, in standard deviations of the noise.
        """
        fold, no_rows = job.folds.tested()[0], x.take(np.arange(0))
        train = job.folds.train_rows(fold)
        rows = train[spread_rows(len(train), 10_000)]
        found: list[Predictor] = []
        for target, values in enumerate(job.targets.T):
            lasso = lasso_fits(x, job)[fold, target]
            noise = max(
                np.std(values[rows] - lasso.predict(rows)), 1e-5 * np.ptp(values[rows]), 1e-300
            )
            scaled = replace(lasso, coef=lasso.coef * (noise if lasso.logistic else 1 / noise))
            curves = [member.fitted(x, job)[fold, target].on(no_rows).terms for member in _CURVES]
            found.append(partial(side_by_side, [scaled.on(no_rows).terms, *curves]))
        return found


_SMOOTH = [Lasso(), LASSO, *_CURVES]
_EVERY = [*_SMOOTH, StackForest(), BoostedLasso(), StackBoosting()]
DEFAULT = Default([Stack(_EVERY), Stack([*_SMOOTH, BoostedLasso()])], "auto")
