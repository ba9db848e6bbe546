"""Learning the nuisances: from cross-products over all partitions, or else from the sample."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit

from ..crossfit.crossfit import CrossFit, Target
from ..data.controls import Controls
from ..learning.apart import fit_folds_apart
from ..learning.base import Complaint, Job, Learner, Predicted, Predictor, by_fold, predict
from ..learning.linear import Lasso, Linear
from ..learning.linear.columns import Columns
from ..learning.linear.model import UNCONVERGED, LinearFit, LinearFits
from ..learning.linear.moments import CellMoments
from ..learning.linear.ordinary import from_moments
from ..learning.simple import Known
from .passes import Passes
from .replay import Scorer, on_rows

_MOST_COLUMNS = 1_000
# Newton's error is the square of its last step, here a root mean square in the log odds.
_MOST_STEPS, _SETTLED = 30, 1e-6
_LONGEST_STEP, _JUDGED_ROWS = 1.0, 20_000


class Teaching(CrossFit):
    """The cross-fit on the sample. It keeps each fold's predictors in ``scorer.learned``."""

    has_all_rows: ClassVar[bool] = False

    def __init__(self, passes: Passes, scorers: Sequence[Scorer], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._passes, self._scorer, self._turn = passes, scorers[self.rep], threading.Lock()

    def overall[T](self, figure: Callable[[], T]) -> T:
        self._scorer.learned.figures.append(found := figure())
        return found

    def _predict(self, learner: Learner, x: Controls, job: Job, columns: list[Target]) -> Predicted:
        if isinstance(learner, Known):
            return predict(learner, x, job)
        learned, position = self._scorer.learned, columns[0].position
        adds_up = learner.adds_up if job.kind == "mean" else isinstance(learner, Linear)
        if not adds_up or x.shape[1] > _MOST_COLUMNS:
            predictors, predicted = fit_folds_apart(learner, x, job)
            with self._turn:
                learned.predictors[position] = predictors
                learned.from_sample += job.names
            return predicted
        some, own = on_rows(x, job, self.folds, self._learned_from(columns[0].request)[0])
        complaints: list[Complaint] = []
        with self._turn:
            if job.kind == "mean":
                moments = self._total(job, position, _moments, CellMoments.plus)
                predictors, predicted = fit_folds_apart(
                    learner, some, replace(own, moments=moments)
                )
                complaints = predicted.complaints
            else:
                predictors = self._logits(some, replace(own, complaints=complaints), position)
            learned.predictors[position] = predictors
        held_out = (x.take(job.folds.test_rows(fold)) for fold in range(len(job.folds)))
        return Predicted(
            [f(rows) for f, rows in zip(predictors, held_out, strict=True)], [], complaints
        )

    def _total[T](
        self, job: Job, position: int, measure: Callable[[Controls, Job], T], add: Any
    ) -> T:
        title = f"Learning {', '.join(job.names)}"
        return self._passes.total(title, partial(_measured, self._scorer, position, measure), add)

    def _logits(self, x: Controls, job: Job, position: int) -> list[Predictor]:
        """Newton's method on all rows. Each step is weighted least squares, and takes a pass.

        It starts from a lasso on the sample, whose penalty keeps a rare level out.
        """
        columns, blank = Columns.of(x), x.take(np.arange(0))
        # Every fold needs a model, though the sample may have none of its rows in this arm.
        every = replace(job, folds=replace(job.folds, test=job.folds.train | job.folds.test))
        models = Lasso(3 / np.sqrt(x.shape[0])).models(columns, every)
        for _ in range(_MOST_STEPS):
            sent = {key: model.on(blank) for key, model in models.items() if model.logistic}
            moments, moved = self._total(job, position, partial(_newton, sent), _each_plus), 0.0
            for (fold, target), own in moments.items():
                found = from_moments(columns, job, own, job.folds.train[fold])
                if not found:
                    self._scorer.learned.from_sample.append(job.names[target])
                    continue
                models[fold, target], size = _stepped(models[fold, target], found[0])
                moved = max(moved, size)
            if moved < _SETTLED:
                return by_fold(models, x)
        job.warn(Linear(), 0, 0, UNCONVERGED)
        return by_fold(models, x)


def _stepped(before: LinearFit, goal: LinearFit) -> tuple[LinearFit, float]:
    """Newton's step, cut short where it could overshoot, and the size of the whole step."""
    # The sample's last rows include one of each level.
    rows = np.arange(before.columns.n_rows)[-_JUDGED_ROWS:]
    start, end = before.index(rows), goal.index(rows)
    # A row far out on a control moves far, in proportion to its own log odds.
    share = 1 / max(np.max(np.abs(end - start) / (_LONGEST_STEP + np.abs(start) / 2)), 1)
    level = before.level + before.coef @ (goal.centre - before.centre)
    stepped = replace(
        goal,
        level=level + share * (goal.level - level),
        coef=before.coef + share * (goal.coef - before.coef),
        logistic=True,
    )
    return stepped, float(np.sqrt(np.mean(expit(start) * expit(-start) * (end - start) ** 2)))


def _measured[T](
    scorer: Scorer, position: int, measure: Callable[[Controls, Job], T], frame: pd.DataFrame
) -> T | None:
    found = scorer.job(frame, position)
    return None if found is None else measure(*found)


def _moments(x: Controls, job: Job) -> CellMoments:
    return CellMoments.of(Columns.of(x), job, np.ones(len(job.folds.part), dtype=bool))


def _newton(models: LinearFits, x: Controls, job: Job) -> dict[tuple[int, int], CellMoments]:
    def step(model: LinearFit, fold: int, target: int) -> CellMoments:
        index = model.on(x).index(np.arange(x.shape[0])).clip(-30, 30)
        chance = expit(index)
        curvature = chance * (1 - chance)
        response = index + (job.targets[:, target] - chance) / curvature
        weights = curvature if job.weights is None else curvature * job.weights
        working = replace(job, targets=response[:, None], weights=weights)
        return CellMoments.of(Columns.of(x), working, job.folds.train[fold])

    return {key: step(model, *key) for key, model in models.items()}


def _each_plus(
    first: dict[Any, CellMoments], second: dict[Any, CellMoments]
) -> dict[Any, CellMoments]:
    return {key: own.plus(second[key]) for key, own in first.items()}
