"""The causal forest."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints
from ...data.controls import Controls
from ...errors import LearnerError
from ...runtime.workers import Workers
from ..base import Job, Learner, Predictor, prepared, side_by_side
from .binning import Bins, bin_controls
from .deep import Limits
from .fitted import Binning
from .honest import TREES_IN_BAG, Moments, honest_forest
from .settings import check_settings, feature_count, row_limit
from .training import BinnedRows

_TASKS = 8
# With fewer, a tree has no unit to choose its splits or none to fill its leaves.
_LEAST_UNITS = 4
# With fewer, some row may be in all bags but one, and has no out-of-bag error.
_LEAST_TREES = 40 * TREES_IN_BAG


@dataclass(frozen=True)
class CausalForest(Learner):
    """An honest forest for ``iate``, with out-of-bag effects and pointwise intervals.

    Each tree chooses its splits on a quarter of the rows, or of the clusters, and estimates its
    leaves on another quarter. With instruments it is the instrumental forest.

    Parameters
    ----------
    n_estimators : int, default 2000
        The number of trees. They grow in bags of 8, and there are at least 320.
    min_samples_leaf : int or float, optional
        The fewest rows in a leaf, among those that choose the splits; a float is a share of all
        rows. By default it grows with the cube root of the rows.
    max_features : int, float, "sqrt", "log2" or None, optional
        The number or share of the variables that a split tries. By default 20 more than the square
        root of their number.
    max_depth : int, optional

    Examples
    --------
    >>> CausalForest(n_estimators=4000).label
    'causal-forest(n_estimators=4000)'
    """

    name: ClassVar[str] = "causal-forest"

    n_estimators: int = 2000
    min_samples_leaf: int | float | None = None
    max_features: int | float | str | None = None
    max_depth: int | None = None

    def __post_init__(self) -> None:
        check_settings(
            self,
            n_estimators="count",
            min_samples_leaf="count share none",
            max_features="count share rule none",
            max_depth="count none",
        )

    def prepare(self, x: Controls, workers: Workers) -> Bins:
        """Bin the variables, unless another tree learner already has."""
        return replace(x.derived(Bins, lambda: bin_controls(x, workers)), values={})

    def crossfit(self, bins: Bins, job: Job) -> list[Floats]:
        """As a member of a stack, it is an honest forest of the weighted target."""

        def one(fold: int) -> Floats:
            train, new = job.folds.train_rows(fold), bins.codes[job.folds.test_rows(fold)]
            each = (self._grow(bins, job, fold, t, train, new) for t in range(len(job.names)))
            return np.column_stack([effects for effects, _ in each])

        return job.workers.map(one, range(len(job.folds)))

    def fit(self, x: Controls, job: Job) -> Predictor:
        """Keep the rows. The same trees grow again for new ones, as they are too many to store."""

        def predict(target: int, new: Controls) -> Floats:
            return self.effects(x, job.alone(), new, target=target)[0]

        return partial(side_by_side, [partial(predict, t) for t in range(len(job.names))])

    def effects(
        self,
        x: Controls,
        job: Job,
        new: Controls | None = None,
        equation: Floats | None = None,
        target: int = 0,
    ) -> tuple[Floats, Floats]:
        """Effects and their standard errors: out of bag, or at some new rows.

        The job's target and weights choose the splits. The leaves solve the same weighted mean or,
        if it is given, the ``equation`` a − θb = 0 whose columns are a and b.
        """
        bins = prepared(self, x, job.workers)
        codes = None if new is None else Binning.of(bins).codes(new)
        forest = replace(self, n_estimators=max(self.n_estimators, _LEAST_TREES))
        return forest._grow(bins, job, 0, target, job.folds.train_rows(0), codes, equation)

    def _grow(
        self,
        bins: Bins,
        job: Job,
        fold: int,
        target: int,
        train: Ints,
        new: Ints | None,
        equation: Floats | None = None,
    ) -> tuple[Floats, Floats]:
        sample, n = BinnedRows.of(bins, job, target, train, train[:0]), len(train)
        if new is not None:
            sample = replace(sample, codes=np.vstack([sample.codes, new]))
        if equation is None:
            weights = np.ones(len(job.targets)) if job.weights is None else job.weights
            equation = np.column_stack([weights * job.targets[:, target], weights])
        unit = np.arange(n) if job.clusters is None else pd.factorize(job.clusters[train])[0]
        if unit.max() + 1 < _LEAST_UNITS:
            raise LearnerError(f"The causal forest needs at least {_LEAST_UNITS} rows or clusters.")
        moments = Moments(np.ascontiguousarray(equation[train]), unit, 0 if new is None else n)
        bags = math.ceil(self.n_estimators / TREES_IN_BAG)
        seeds = [job.seed(fold, target, task) for task in range(_TASKS)]
        limits = self._limits(n, len(bins.nominal))
        return honest_forest(bins, sample, moments, limits, bags, seeds, job.workers)

    def _limits(self, n: int, p: int) -> Limits:
        leaf = row_limit(self.min_samples_leaf or max(5, round(n ** (1 / 3) / 2)), n)
        features = feature_count(self.max_features or int(np.sqrt(p)) + 20, p)
        return Limits(leaf, 2 * leaf, row_limit(self.max_depth, n), features, draws=n)
