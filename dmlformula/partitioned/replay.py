"""A model's own score on one partition, with nuisances that were learned beforehand."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit, Store, Target
from ..crossfit.requests import Nuisance, Request
from ..crossfit.sample import solving_on
from ..data.controls import Controls
from ..estimation.engine import Score
from ..estimation.estimate import Estimate
from ..learning.base import Job, Learner, Predictor
from ..learning.folds import Folds
from ..learning.registry import with_known_values
from ..learning.simple import Known
from ..options import Options
from ..runtime.workers import Workers
from .coding import Coding
from .keys import FoldRule


@dataclass
class Learned:
    """What one split's score learned, in the order in which it asked.

    Attributes
    ----------
    predictors : dict
        Each fold's, by the position of a job's first target.
    figures : list
        The answers to ``CrossFit.overall``.
    from_sample : list of str
        The nuisances whose learner saw only the sample.
    """

    predictors: dict[int, list[Predictor]] = field(default_factory=dict)
    figures: list[Any] = field(default_factory=list)
    from_sample: list[str] = field(default_factory=list)


class _Reached(BaseException):
    """Leaves a score that has asked for the job to be measured."""


@dataclass(frozen=True)
class Scorer:
    """All that a worker needs to run one split's score."""

    coding: Coding
    rule: FoldRule
    score: Score
    learners: Mapping[str, Learner]
    options: Options
    rep: int
    learned: Learned

    def estimate(self, frame: pd.DataFrame) -> tuple[Estimate, CrossFit] | None:
        """A partition's unsolved score, unless it has no usable row."""
        if (fit := self._fit(frame)) is None:
            return None
        with solving_on(fit.sample):
            return self.score(fit.design, fit), fit

    def job(self, frame: pd.DataFrame, position: int) -> tuple[Controls, Job] | None:
        """A partition's part of the job for some target, on the rows that are learned from."""
        if (fit := self._fit(frame)) is None:
            return None
        fit.wanted = position
        with solving_on(fit.sample), suppress(_Reached):
            self.score(fit.design, fit)
        return fit.reached

    def _fit(self, frame: pd.DataFrame) -> _Replay | None:
        if (design := self.coding.design(frame)) is None:
            return None
        learners = {k: with_known_values(x, design.values) for k, x in self.learners.items()}
        store = Store(self.rule.folds(design, self.rep))
        fit = _Replay(design, learners, self.options, self.rep, store, Workers())
        fit.predictors, fit.figures = self.learned.predictors, iter(self.learned.figures)
        fit.sample.is_partition = True
        return fit


def on_rows(x: Controls, job: Job, folds: Folds, rows: Any) -> tuple[Controls, Job]:
    """A job on the rows that are learned from, with the cells that all rows have."""
    if rows is None:
        return x, job
    rows = np.flatnonzero(rows)
    weights = None if job.weights is None else job.weights[rows]
    targets, own = np.asfortranarray(job.targets[rows]), replace(folds, cell=folds.cell[rows])
    return x.take(rows), replace(job, targets=targets, folds=own, weights=weights, clusters=None)


class _Replay(CrossFit):
    has_all_rows: ClassVar[bool] = False
    predictors: Mapping[int, list[Predictor]]
    figures: Iterator[Any]
    wanted: int | None = None
    reached: tuple[Controls, Job] | None = None

    def overall[T](self, figure: Callable[[], T]) -> T:
        return next(self.figures)

    def show(self, request: Request, values: Floats) -> None:
        """Only the sample's nuisances are listed."""

    def _learn(self, columns: list[Target]) -> None:
        request, position, x = columns[0].request, columns[0].position, self.design.x
        learner, values = (
            self._learner(request.role),
            np.zeros((self.design.n, len(columns)), order="F"),
        )
        if position == self.wanted:
            rows, weights = self._learned_from(request)
            targets = np.array([column.target for column in columns]).T
            job = self._job(columns, targets, self.folds, weights)
            self.reached = on_rows(x, job, self.folds, rows)
            raise _Reached
        if isinstance(learner, Known):
            values = learner.values.reshape(len(values), -1)[:, [own.slot for own in columns]]
        # A job that was asked for together with the wanted one may not be learned yet.
        for fold, predictor in enumerate(self.predictors.get(position, ())):
            if len(rows := self.folds.test_rows(fold)):
                values[rows] = predictor(x.take(rows))
        values = values.clip(0, 1) if request.kind == "probability" else values
        for column, own in zip(columns, values.T, strict=True):
            self.store.nuisances[column.position, column.name] = Nuisance(
                column.name,
                request.role,
                "",
                own,
                0,
                0,
                0,
                [],
                [],
                None,
                request.kind,
                column.meaning,
            )
