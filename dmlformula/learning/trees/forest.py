"""The random forest."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import ClassVar

import numpy as np

from ...arrays import Floats
from ..base import Job
from .binning import Bins
from .deep import Limits, grow_trees
from .learner import BinnedLearner, Fitted, Fitter
from .settings import check_settings, feature_count, row_limit
from .training import BinnedRows

# A forest is grown in up to this many tasks, so that a few folds can keep many cores busy.
_MOST_TASKS = 8
# Rows times trees that make a task worth its start-up.
_TASK_SIZE = 200_000


@dataclass(frozen=True)
class Forest(BinnedLearner):
    """A random forest of regression trees; a probability is the forest on zeros and ones.

    The settings mean what they do in scikit-learn's ``RandomForestRegressor``.

    Parameters
    ----------
    n_estimators : int, default 500
        The number of trees.
    min_samples_leaf : int or float, default 5
        The fewest distinct rows in a leaf; a float is a share of the training rows.
    max_features : int, float, "sqrt", "log2" or None, default 0.5
        The number or share of the controls that a split tries. Constant and repeated controls are
        left out beforehand, and up to 255 dummies of a factor with many levels count as one. If
        all that are drawn are constant in the node, more are drawn.
    max_depth : int, optional
        The most splits between the root and a leaf.
    min_samples_split : int or float, default 2
        The fewest distinct rows in a node that is split.
    max_samples : int or float, optional
        The number or share of rows drawn, with replacement, for each tree. By default, and at most,
        as many as there are training rows.

    Examples
    --------
    >>> Forest(n_estimators=1000, max_features="sqrt").label
    "forest(n_estimators=1000, max_features='sqrt')"
    """

    name: ClassVar[str] = "forest"

    n_estimators: int = 500
    min_samples_leaf: int | float = 5
    max_features: int | float | str | None = 0.5
    max_depth: int | None = None
    min_samples_split: int | float = 2
    max_samples: int | float | None = None

    def __post_init__(self) -> None:
        check_settings(
            self,
            n_estimators="count",
            min_samples_leaf="count share",
            max_features="count share rule none",
            max_depth="count none",
            min_samples_split="two share",
            max_samples="count share none",
        )

    def fitter(self, bins: Bins, job: Job) -> Fitter:
        """A forest needs no cross-validation."""
        return partial(self._grow, bins, job)

    def _grow(self, bins: Bins, job: Job, sample: BinnedRows, fold: int, target: int) -> Fitted:
        limits = self._limits(len(sample.target), len(bins.nominal))
        trees = int(self.n_estimators)
        if sample.keeps_trees:
            seeds = [job.seed(fold, target, tree) for tree in range(trees)]
            kept = job.workers.map(lambda x: grow_trees(bins, sample, limits, 1, x).kept(), seeds)
            return Fitted(np.empty(0), [sample.tree_sum(kept, share=1 / trees)])
        tasks = max(1, min(_MOST_TASKS, trees, trees * limits.draws // _TASK_SIZE))

        def grow(task: int) -> Floats:
            share = len(range(task, trees, tasks))
            return grow_trees(bins, sample, limits, share, job.seed(fold, target, task)).sums

        sums = np.sum(job.workers.map(grow, range(tasks)), axis=0)
        return Fitted(sample.in_units(sums / trees), [])

    def _limits(self, n: int, p: int) -> Limits:
        min_leaf = row_limit(self.min_samples_leaf, n)
        asked = self.max_samples or 1.0
        draws = min(int(asked), n) if isinstance(asked, Integral) else max(1, round(asked * n))
        return Limits(
            min_leaf=min_leaf,
            min_split=max(row_limit(self.min_samples_split, n), 2 * min_leaf),
            max_depth=row_limit(self.max_depth, n),
            features=feature_count(self.max_features, p),
            draws=draws,
        )
