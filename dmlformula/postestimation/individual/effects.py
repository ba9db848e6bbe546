"""Learning each row's effect from the scores: held out, and for new rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...arrays import Floats, Mask, spread_rows
from ...data.controls import Controls
from ...errors import LearnerError, check_choice
from ...estimation.engine import Run
from ...learning.base import Job, Learner, predict
from ...learning.composite import WithControls
from ...learning.effects import default_for_effects
from ...learning.folds import Folds
from ...learning.registry import has_known, learners, resolve, walk
from ...learning.trees import CausalForest
from ...runtime.parallel import on_threads
from ...runtime.workers import Workers
from .features import Features
from .scores import Scores, held_out
from .splits import on_each_split

_PERMUTED_ROWS, _TREES_TO_TEST = 500, 200


class Task(NamedTuple):
    """A job on the rows that are used, and its equation a − τb = 0 as two weighted columns."""

    job: Job
    equation: Floats
    used: Mask


def effect_learner(given: Any, rows: int) -> Learner:
    """The learner that ``iate`` is given."""
    if isinstance(given, str) and given in ("auto", CausalForest.name):
        return default_for_effects(rows) if given == "auto" else CausalForest()
    if isinstance(given, str):
        check_choice("learner", given, [*learners(), CausalForest.name])
    learner = resolve(given)
    if has_known(learner) or any(isinstance(member, WithControls) for member in walk(learner)):
        raise LearnerError(
            "`iate` learns from `by`, and takes neither `Known` nor `with_controls`."
        )
    return learner


@dataclass(eq=False)
class Effects:
    """Individual effects of one treatment.

    Attributes
    ----------
    mean : ndarray
        The held-out effects over the splits, or a forest's out of bag; NaN in rows not used.
    se : ndarray or None
        The causal forest's standard errors.
    """

    run: Run
    features: Features
    learner: Learner
    parameter: int
    mean: Floats = field(init=False)
    se: Floats | None = None
    _predictor: Callable[[Controls], Floats] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictor": None}

    @property
    def is_forest(self) -> bool:
        """Whether they are a causal forest's, and out of bag."""
        return isinstance(self.learner, CausalForest)

    def __post_init__(self) -> None:
        if not self.is_forest:
            self.mean = np.mean(self.by_split, axis=0)
            return
        self.mean, self.se = np.full((2, self.run.design.n), np.nan)
        self.mean[self._whole.used], self.se[self._whole.used] = self.predict(None)

    @cached_property
    def _whole(self) -> Task:
        return _pooled(on_each_split(self.run, lambda scores: self._task(scores[self.parameter])))

    @cached_property
    def by_split(self) -> list[Floats]:
        """Each split's effects, each fold's from the other folds.

        A forest's tests need these too. Among rows that are alike, an out-of-bag effect falls as
        the row's own outcome rises, and would sort them by their noise.
        """
        learner = self.learner
        if isinstance(learner, CausalForest):
            learner = replace(learner, n_estimators=min(learner.n_estimators, _TREES_TO_TEST))

        def one(scores: list[Scores]) -> Floats:
            job, _, used = self._task(scores[self.parameter])
            values = held_out(job, predict(learner, self.features.x, job).folds)
            return np.where(used, values, np.nan)

        return on_each_split(self.run, one)

    def _task(self, scores: Scores) -> Task:
        """The R-loss if the learner sees all controls, or else the mean of the signal."""
        design, used = self.run.design, self.features.by.present & (scores.weights > 0)
        if self.features.are_all and all(x.takes_weights for x in walk(self.learner)):
            (target, precision), equation = scores.weighted(), np.column_stack(scores.equation)
            weights: Floats | None = precision * design.row_weights
        else:
            target, weights = scores.signal, design.weights
            equation = np.column_stack([target, np.ones(design.n)])
        job = scores.job(target, weights)
        job = job if used.all() else replace(job, folds=job.folds.restrict(used, used))
        return Task(job, equation * design.row_weights[:, None], used)

    def predict(self, x: Controls | None) -> tuple[Floats, ...]:
        """The effect at some rows and, from the forest, its error; without rows, out of bag."""
        with on_threads(self.run.options.n_jobs) as workers:
            job, own = replace(self._whole.job, workers=workers, done={}), self.features.x
            if isinstance(self.learner, CausalForest):
                return self.learner.effects(own, job, x, self._whole.equation)
            assert x is not None
            self._predictor = self._predictor or self.learner.fit(own, job)
            return (self._predictor(x)[:, 0],)

    def importance(self) -> pd.Series:
        """Each term's share in the squared changes of the effect when the terms are shuffled."""
        used = np.flatnonzero(self._whole.used)
        x = self.features.x.take(used[spread_rows(len(used), _PERMUTED_ROWS)])
        order = np.random.default_rng(self.run.options.seed).permutation(x.shape[0])
        terms, owners = list(dict.fromkeys(self.features.terms)), np.array(self.features.terms)
        copies = [x.dense, *(np.where(owners == t, x.dense[order], x.dense) for t in terms)]
        stacked = Controls(np.asfortranarray(np.vstack(copies)), None, x.names)
        effects = self.predict(stacked)[0].reshape(len(copies), -1)
        changes = np.mean((effects[1:] - effects[0]) ** 2, axis=1)
        shares = pd.Series(changes / (changes.sum() or 1), terms, name="importance")
        return shares.sort_values(ascending=False, kind="stable")


def _pooled(tasks: list[Task]) -> Task:
    """One task on all rows, with the mean of the splits' losses and equations."""
    first, used = tasks[0].job, np.all([task.used for task in tasks], axis=0)
    each = [np.ones(len(used)) if t.job.weights is None else t.job.weights for t in tasks]
    target = np.average([task.job.targets[:, 0] for task in tasks], axis=0, weights=each)
    rows = np.array([[False, True]])
    folds = Folds.from_blocks(1 * used, rows, rows, first.folds.part[first.folds.cell])
    weights = None if first.weights is None else np.mean(each, axis=0)
    job = replace(first, targets=target[:, None], weights=weights, folds=folds, workers=Workers())
    return Task(job, np.mean([task.equation for task in tasks], axis=0), used)
