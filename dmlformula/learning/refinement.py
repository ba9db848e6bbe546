"""Learners that begin where the quadratic lasso ends, fold by fold."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from ..arrays import Floats, Ints
from ..data.controls import Controls
from ..runtime.workers import Workers
from .base import Job, Learner, Predictor, by_fold, prepared
from .linear import QuadraticLasso
from .linear.model import LinearFit

LASSO = QuadraticLasso()
MOST_ROWS = 50_000
"""A curve has some tens of parameters, which so many rows fix well enough. Of far more it
gets a share, so that its error still falls as the standard error does."""
_SHARE = 1 / 8
_BLOCK = 2048
# Newton's step overshoots where a fit is too sure, so each row gets this share of the mean
# curvature.
_DAMPING = 0.25


def blocks(count: int) -> list[slice]:
    """Cut some rows into blocks whose terms stay in the cache."""
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]


def lasso_fits(x: Controls, job: Job) -> dict[tuple[int, int], LinearFit]:
    """The quadratic lasso of each fold and target."""
    return LASSO.fitted(prepared(LASSO, x, job.workers), job)


def newton_step(y: Floats, weights: Floats, index: Floats) -> tuple[Floats, Floats]:
    """The response and the weights by which least squares improves some log odds."""
    chance = expit(index)
    curvature = chance * (1 - chance)
    curvature += _DAMPING * curvature.mean() + 1e-6
    return index + (y - chance) / curvature, weights * curvature


class Curve(ABC):
    """A function of some controls, which are given in standard deviations as ``(rows, p)``."""

    @abstractmethod
    def at(self, z: Floats) -> Floats:
        """Its value in each row."""

    @abstractmethod
    def terms(self, z: Floats) -> Floats:
        """The terms that it is made of, each scaled by its likely effect over the noise."""


class Refined:
    """A linear model, plus a curve in some of its controls."""

    def __init__(self, linear: LinearFit, controls: Ints, curve: Curve | None) -> None:
        self.linear, self.controls, self.curve = linear, controls, curve

    def on(self, x: Controls) -> Refined:
        """The same model on other rows."""
        return Refined(self.linear.on(x), self.controls, self.curve)

    def predict(self, rows: Ints) -> Floats:
        """Predict some rows."""
        index = self.linear.index(rows)
        if self.curve is not None:
            for block in blocks(len(rows)):
                index[block] += self.curve.at(
                    self.linear.columns.scores(self.controls, rows[block])
                )
        return self.linear.link(index)

    def predict_new(self, x: Controls) -> Floats:
        """Predict other rows."""
        return self.on(x).predict(np.arange(x.shape[0]))

    def terms(self, x: Controls) -> Floats:
        """The curve's terms on some rows."""
        if self.curve is None:
            return np.empty((x.shape[0], 0))
        return self.curve.terms(
            self.linear.columns.on(x).scores(self.controls, np.arange(x.shape[0]))
        )


class Refinement(Learner):
    """A learner that is told by the quadratic lasso which controls matter."""

    reuses_others = True
    standardises = True

    def prepare(self, x: Controls, workers: Workers) -> Controls:
        prepared(LASSO, x, workers)
        return x

    @abstractmethod
    def refine(self, start: LinearFit, job: Job, train: Ints, target: int) -> Refined:
        """Fit one target on some training rows, which come in random order."""

    def fitted(self, x: Controls, job: Job) -> dict[tuple[int, int], Refined]:
        """The model of each fold and target, kept for whatever builds on them."""

        def fit(key: tuple[int, int]) -> Refined:
            train, rng = job.folds.train_rows(key[0]), np.random.default_rng(job.seed(*key))
            most = max(MOST_ROWS, min(int(_SHARE * len(train)), 5 * MOST_ROWS))
            train = rng.choice(train, min(len(train), most), replace=False)
            if np.ptp(job.targets[train, key[1]]) == 0:
                return Refined(starts[key], train[:0], None)
            return self.refine(starts[key], job, train, key[1])

        if (name := (self, "models", id(x))) not in job.done:
            starts = lasso_fits(x, job)
            job.done[name] = dict(zip(starts, job.workers.map(fit, starts), strict=True))
        return job.done[name]

    def crossfit(self, x: Controls, job: Job) -> list[Floats]:
        models, count = self.fitted(x, job), job.targets.shape[1]

        def predict(fold: int) -> Floats:
            if not len(rows := job.folds.test_rows(fold)):
                return np.empty((0, count))
            return np.column_stack([models[fold, target].predict(rows) for target in range(count)])

        return job.workers.map(predict, range(len(job.folds)))

    def fit(self, x: Controls, job: Job) -> Predictor:
        return self.fit_folds(x, job)[0]

    def fit_folds(self, x: Controls, job: Job) -> list[Predictor]:
        return by_fold(self.fitted(x, job), x)
