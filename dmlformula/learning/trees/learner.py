"""The loop over folds and targets that all the tree learners share."""

import itertools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from ...arrays import Floats
from ...data.controls import Controls
from ...runtime.workers import Workers
from ..base import Job, Kind, Learner, Predictor, prepared, side_by_side
from .binning import Bins, bin_controls
from .fitted import Binning, TreeSum
from .training import BinnedRows

# Probabilities stay this far from zero and one, so that their odds are finite.
_MARGIN = 1e-9


class Fitted(NamedTuple):
    """One fit's predictions of its held-out rows or, if it has none, the models to average."""

    held_out: Floats
    models: list[TreeSum]


Fitter = Callable[[BinnedRows, int, int], Fitted]
"""Makes the final fit, given its rows, its fold and its target."""


class BinnedLearner(Learner):
    """A learner that works on the binning which all tree learners share."""

    sharpens: ClassVar[bool] = False

    def prepare(self, x: Controls, workers: Workers) -> Bins:
        """Bin the controls, unless another tree learner already has."""
        bins = x.derived(Bins, lambda: bin_controls(x, workers))
        return bins if self.sharpens else replace(bins, values={})

    @abstractmethod
    def fitter(self, bins: Bins, job: Job) -> Fitter:
        """Do any cross-validation for all the job's folds and targets."""

    def crossfit(self, bins: Bins, job: Job) -> list[Floats]:
        """Route each fold's test rows down its trees as they grow."""
        folds, n_targets, fitter = job.folds, job.targets.shape[1], self.fitter(bins, job)
        predictions = [np.empty((n, n_targets)) for n in folds.test @ folds.sizes]

        def run(task: tuple[int, int]) -> None:
            fold, target = task
            rows = BinnedRows.of(bins, job, target, folds.train_rows(fold), folds.test_rows(fold))
            predictions[fold][:, target] = _bounded(job.kind, fitter(rows, fold, target).held_out)

        job.workers.map(run, itertools.product(folds.tested(), range(n_targets)))
        return predictions

    def fit(self, x: Controls, job: Job) -> Predictor:
        """Keep the edges of the bins and the splits of the trees."""
        bins = prepared(self, x, job.workers)
        binning, fitter = Binning.of(bins), self.fitter(bins, job)

        def one(target: int) -> Predictor:
            rows = BinnedRows.of(bins, job, target, job.folds.train_rows(0), np.arange(0))
            models = fitter(rows, 0, target).models
            return partial(_predict, job.kind, binning.with_edges(rows.moved), models)

        return partial(side_by_side, job.workers.map(one, range(job.targets.shape[1])))


def _predict(kind: Kind, binning: Binning, models: list[TreeSum], x: Controls) -> Floats:
    codes = binning.codes(x)
    return _bounded(kind, np.mean([model.predict(codes) for model in models], axis=0))


def _bounded(kind: Kind, values: Floats) -> Floats:
    return values.clip(_MARGIN, 1 - _MARGIN) if kind == "probability" else values
