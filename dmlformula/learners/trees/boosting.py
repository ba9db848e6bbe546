"""Gradient boosting."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...arrays import Floats, Ints
from ..base import Job
from .binning import BinnedLearner, Bins
from .rounds import Booster, Plan
from .sample import Sample, assemble, fits_of
from .settings import check_settings, row_limit
from .validation import TIE, Check, Loss, first_best, inner_fits

# The validation loss is taken whenever the learning rates since the last time sum to this.
_CHECK_EVERY = 0.3
# Checks without a new best after which an inner fit stops, beyond a share of the checks so far.
_PATIENCE, _PATIENCE_SHARE = 4, 0.25


@dataclass(frozen=True)
class Boosting(BinnedLearner):
    """Gradient-boosted trees, with squared loss, or log loss for a probability.

    Parameters
    ----------
    n_estimators : int, default 1000
        The most rounds; without early stopping, exactly this many.
    learning_rate : float, default 0.05
        The share of each tree's Newton step that is taken.
    max_depth : int or None, default 3
        The most splits between the root and a leaf.
    min_samples_leaf : int or float, default 10
        The fewest rows in a leaf; a float is a share of the training rows.
    subsample : float, default 1.0
        The share of the training rows drawn, without replacement, for each round.
    early_stopping : bool, default True
        Choose the number of rounds by cross-validation inside the training part, then fit that
        many on all of it.
    max_leaf_nodes : int, optional
        The most leaves in a tree, which then makes its best splits first. Two splits a tree are
        ``max_leaf_nodes=3``.

    Examples
    --------
    >>> Boosting(learning_rate=0.01, subsample=0.5, max_leaf_nodes=3).label
    'boosting(learning_rate=0.01, subsample=0.5, max_leaf_nodes=3)'
    """

    name: ClassVar[str] = "boosting"

    n_estimators: int = 1000
    learning_rate: float = 0.05
    max_depth: int | None = 3
    min_samples_leaf: int | float = 10
    subsample: float = 1.0
    early_stopping: bool = True
    max_leaf_nodes: int | None = None

    def __post_init__(self) -> None:
        check_settings(
            self,
            n_estimators="count",
            learning_rate="rate",
            max_depth="count none",
            min_samples_leaf="count share",
            subsample="rate",
            early_stopping="flag",
            max_leaf_nodes="two none" if self.max_depth else "two",
        )

    def crossfit(self, prepared: Bins, job: Job) -> list[Floats]:
        """Boost each fold and target."""
        curves = self._validate(prepared, job) if self.early_stopping else {}

        def fit(task: tuple[int, int]) -> Floats:
            fold, target = task
            rows = job.folds.train_rows(fold), job.folds.test_rows(fold)
            booster = self._start(prepared, job, target, *rows, job.seed(fold, target))
            booster.advance(self._rounds(curves.get(task, [])))
            return booster.predict()

        return assemble(job, job.workers.map(fit, fits_of(job)))

    @property
    def _stride(self) -> int:
        return max(1, min(round(_CHECK_EVERY / self.learning_rate), self.n_estimators // 10))

    def _start(
        self, bins: Bins, job: Job, target: int, train: Ints, test: Ints, seed: int
    ) -> Booster:
        sample = Sample.of(bins, job, target, train, test)
        return Booster(bins, sample, self._plan(len(train)), job.kind == "probability", seed)

    def _plan(self, n: int) -> Plan:
        return Plan(
            rate=float(self.learning_rate),
            subsample=float(self.subsample),
            min_leaf=row_limit(self.min_samples_leaf, n),
            max_depth=row_limit(self.max_depth, n),
            max_leaves=row_limit(self.max_leaf_nodes, n),
            first_use=0.0,
            later_use=0.0,
        )

    def _validate(self, bins: Bins, job: Job) -> dict[tuple[int, int], list[list[float]]]:
        fits = inner_fits(job, 5)
        tasks = [(fit, target) for fit in fits for target in range(job.targets.shape[1])]
        traced = job.workers.map(lambda t: self._trace(bins, job, *t, fits[t[0]]), tasks)
        curves: dict[tuple[int, int], list[list[float]]] = {}
        for (fit, target), losses in zip(tasks, traced, strict=True):
            for check, curve in zip(fits[fit], losses, strict=True):
                curves.setdefault((check.fold, target), []).append(curve)
        return curves

    def _trace(
        self, bins: Bins, job: Job, fit: int, target: int, checks: list[Check]
    ) -> list[list[float]]:
        inner = job.folds.inner[0]
        test = inner.test_rows(fit)
        seed = job.seed(fit, target, 1)
        booster = self._start(bins, job, target, inner.train_rows(fit), test, seed)
        losses = [Loss(job, target, check.rows, test) for check in checks]
        curves: list[list[float]] = [[] for _ in checks]
        best = [0] * len(checks)
        for step in range(math.ceil(self.n_estimators / self._stride) + 1):
            live = [
                i for i, at in enumerate(best) if step <= at * (1 + _PATIENCE_SHARE) + _PATIENCE
            ]
            if not live:
                break
            booster.advance(self._stride if step else 0)
            predictions = booster.predict()
            for i in live:
                curves[i].append(losses[i](predictions))
                if curves[i][-1] < curves[i][best[i]] * (1 - TIE):
                    best[i] = step
        return curves

    def _rounds(self, curves: list[list[float]]) -> int:
        if not self.early_stopping:
            return int(self.n_estimators)
        if not curves:
            return min(self.n_estimators, 5 * self._stride)
        longest = max(map(len, curves))
        pooled = np.sum([curve + curve[-1:] * (longest - len(curve)) for curve in curves], axis=0)
        return min(int(self.n_estimators), first_best(pooled) * self._stride)
