"""A fitted linear model, and the loop over folds that all the linear learners share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar

import numpy as np
from scipy.special import expit

from ...arrays import Floats, Ints, Mask
from ...data.controls import Controls
from ...errors import LearnerError
from ...runtime.workers import Workers
from ..base import Job, Learner, Predictor, by_fold, prepared
from .columns import PLAIN, Columns

UNCONVERGED = "the solver did not converge, so its predictions may be poor"

_CLIPPED = (
    "it keeps its predictions within the training range, and so misses extreme rows that a line "
    "would fit. This can bias the estimate; `quadratic-lasso` and `linear` extrapolate"
)


@dataclass(frozen=True, eq=False)
class LinearFit:
    """level + (X − centre)·coef, in the columns' own units, through the link and into a range."""

    columns: Columns
    level: float
    centre: Floats
    coef: Floats
    logistic: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)
    complaint: str = ""

    @classmethod
    def constant(cls, columns: Columns, value: float) -> LinearFit:
        """The model of a target that does not vary."""
        return cls(columns, value, np.zeros(columns.width), np.zeros(columns.width))

    def predict(self, rows: Ints) -> Floats:
        """Predict some rows."""
        return self.link(self.index(rows))

    def on(self, x: Controls) -> LinearFit:
        """The same model on other rows."""
        return replace(self, columns=self.columns.on(x))

    def predict_new(self, x: Controls) -> Floats:
        """Predict other rows."""
        return self.on(x).predict(np.arange(x.shape[0]))

    def slopes(self, rows: Ints) -> Floats:
        """``(rows, p)``: how the index rises with a standard deviation of each dense control."""
        columns, used = self.columns, np.flatnonzero(self.coef[: self.columns.n_dense])
        slopes = np.zeros((len(columns.values), len(rows)))
        for (a, b), coef in zip(columns.terms[used], self.coef[used], strict=True):
            if b > PLAIN:
                first, second = columns.scores(np.array([a, b]), rows).T
                slopes[a] += coef * second
                slopes[b] += coef * first
            else:
                knot = -np.inf if b == PLAIN else columns.units[a, 1 - b]
                slopes[a] += coef * np.sign(columns.values[a, rows] - knot) / columns.units[a, 1]
        return slopes.T

    @staticmethod
    def steepest(slopes: Floats, most: int) -> Ints:
        """The controls that have slopes, from the largest down."""
        size = np.sum(slopes**2, axis=0)
        return np.argsort(-size)[: min(most, np.count_nonzero(size))]

    def largest_terms(self, rows: Ints, most: int) -> Ints:
        """The dense terms in use, from the one that varies most over some rows down."""
        used = np.flatnonzero(self.coef[: self.columns.n_dense])
        size = np.abs(self.coef[used]) * self.columns.only(used).gather(rows).std(axis=1)
        return self.columns.terms[used[np.argsort(-size)[:most]]]

    def without(self, controls: Ints) -> LinearFit:
        """The model less the terms that are made of some dense controls alone."""
        first, second = self.columns.terms.T
        inside = np.isin(first, controls) & (np.isin(second, controls) | (second <= PLAIN))
        coef = self.coef.copy()
        coef[np.flatnonzero(inside)] = 0.0
        return replace(self, coef=coef)

    def terms(self, x: Controls) -> Floats:
        """``(rows, terms)``: each dense term in use, times its coefficient, on some rows."""
        used = np.flatnonzero(self.coef[: self.columns.n_dense])
        columns = self.columns.on(x).only(used)
        return columns.gather(np.arange(x.shape[0]), self.centre[used]).T * self.coef[used]

    def link(self, index: Floats) -> Floats:
        """Turn the linear index into predictions."""
        return expit(index) if self.logistic else index.clip(*self.limits)

    def index(self, rows: Ints) -> Floats:
        """The linear index of some rows."""
        # Reading every row in order is as quick as picking out one in three.
        if self.columns.sparse is not None or 3 * len(rows) > self.columns.n_rows:
            index = self.columns.combine(self.coef, self.centre)[rows]
        else:
            used = np.flatnonzero(self.coef)
            columns, index = self.columns.only(used), np.empty(len(rows))
            for block in columns.blocks(len(rows)):
                index[block] = self.coef[used] @ columns.gather(rows[block], self.centre[used])
        index += self.level
        return index


LinearFits = dict[tuple[int, int], LinearFit]
"""The model of each fold and target."""


def training_cells(job: Job) -> Mask:
    """The cells that the folds with rows to predict learn from."""
    return np.logical_or.reduce(job.folds.train[job.folds.tested()])


def fit_folds(job: Job, fit: Callable[[int], list[LinearFit]]) -> LinearFits:
    """Call ``fit(fold)``, which fits all the targets, for every fold that has rows to predict."""
    folds = job.folds.tested()
    fitted = zip(folds, job.workers.map(fit, folds), strict=True)
    return {(k, t): model for k, models in fitted for t, model in enumerate(models)}


def fit_each(job: Job, fit: Callable[[int, int], LinearFit]) -> LinearFits:
    """Call ``fit(fold, target)`` for every target of every fold that has rows to predict."""
    keys = [(k, t) for k in job.folds.tested() for t in range(job.targets.shape[1])]
    return dict(zip(keys, job.workers.map(lambda key: fit(*key), keys), strict=True))


def _range_hurts(job: Job, target: int, rows: Ints, free: Floats, held: Floats) -> bool:
    """Whether keeping to the range adds enough error to move an estimate by a standard error."""
    if np.array_equal(free, held):
        return False
    learnable = np.logical_or.reduce(job.folds.train)
    scored, n = learnable[job.folds.cell[rows]], learnable @ job.folds.sizes
    with_range, without = ((job.targets[rows, target] - x) ** 2 @ scored for x in (held, free))
    return bool((with_range - without) * scored.sum() / n > without * max(0.01, n**-0.5))


class LinearLearner(Learner):
    """A learner that ends in one linear model for each fold and target."""

    standardises = True
    small: ClassVar[int] = 50_000
    """Below this many values, handing a task to another thread costs more than doing it."""

    def _paced(self, columns: Columns, job: Job) -> Job:
        is_small = columns.n_rows * columns.width < self.small
        return replace(job, workers=Workers()) if is_small else job

    def prepare(self, x: Controls, workers: Workers) -> Columns:
        """View the controls as columns; nothing is copied."""
        return Columns.of(x)

    @abstractmethod
    def models(self, columns: Columns, job: Job) -> LinearFits:
        """Fit the folds that have rows to predict."""

    def fitted(self, columns: Columns, job: Job) -> LinearFits:
        """The job's models, kept for any other learner that builds on them."""
        key = (self, id(columns))
        if key not in job.done:
            job.done[key] = (
                self.models(columns, self._paced(columns, job)) if job.folds.tested() else {}
            )
        return job.done[key]

    def crossfit(self, columns: Columns, job: Job) -> list[Floats]:
        """Predict each fold's test rows from its training rows."""
        job, models = self._paced(columns, job), self.fitted(columns, job)
        rows = job.workers.map(job.folds.test_rows, range(len(job.folds)))
        out = [np.empty((len(test), job.targets.shape[1])) for test in rows]

        def predict(key: tuple[int, int]) -> None:
            fold, target = key
            index = models[key].index(rows[fold])
            out[fold][:, target] = held = models[key].link(index)
            if job.kind == "mean" and _range_hurts(job, target, rows[fold], index, held):
                job.warn(self, fold, target, _CLIPPED)

        job.workers.map(predict, models)
        self._report(models, job)
        return out

    def _report(self, models: LinearFits, job: Job) -> None:
        for (fold, target), model in models.items():
            if model.complaint:
                job.warn(self, fold, target, model.complaint)

    def fit(self, x: Controls, job: Job) -> Predictor:
        """Keep the coefficients, and none of the rows."""
        return self.fit_folds(x, job)[0]

    def fit_folds(self, x: Controls, job: Job) -> list[Predictor]:
        """The folds share their cells' cross-products."""
        self._report(models := self.fitted(prepared(self, x, job.workers), job), job)
        return by_fold(models, x)

    def _check_positive(self, setting: str, most: float = np.inf, hint: str = "") -> None:
        value = getattr(self, setting)
        number = isinstance(value, Real) and not isinstance(value, bool)
        if not (number and 0 < value <= most and value < np.inf):
            bound = "" if most == np.inf else f" of at most {most:g}"
            raise LearnerError(
                f"`{setting}` of `{type(self).__name__}` must be a positive number{bound}, "
                f"not {value!r}.{hint}"
            )
