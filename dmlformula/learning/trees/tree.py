"""One regression tree, pruned by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...arrays import Floats, Ints
from ..base import Job
from .binning import Bins
from .deep import CHILD, HELD_FROM, HELD_TO, MASS, TOTAL, Limits, grow_trees
from .fitted import LEFT_CHILD
from .learner import BinnedLearner, Fitted, Fitter
from .machine import entry
from .settings import check_settings, row_limit
from .splits import mean_of, split_gain
from .training import BinnedRows
from .validation import Loss, LossCurve, validate

# The price of a split, as a share of the root's squared error: from the root alone to a full tree.
_PRICES = np.geomspace(1.01, 1e-7, 85)
# The price where the training part is too small to cross-validate.
_USUAL_PRICE = 0.01
_MOST_ROUNDS = 10


@dataclass(frozen=True)
class Tree(BinnedLearner):
    """A regression tree with cost-complexity pruning; a probability is the tree on zeros and ones.

    The price of a split is the one with the least squared error in cross-validation inside the
    training part.

    Parameters
    ----------
    min_samples_leaf : int or float, default 7
        The fewest rows in a leaf; a float is a share of the training rows.
    max_depth : int, optional
        The most splits between the root and a leaf.
    min_samples_split : int or float, default 2
        The fewest rows in a node that is split.

    Examples
    --------
    >>> Tree(min_samples_leaf=20).label
    'tree(min_samples_leaf=20)'
    """

    name: ClassVar[str] = "tree"

    min_samples_leaf: int | float = 7
    max_depth: int | None = None
    min_samples_split: int | float = 2

    def __post_init__(self) -> None:
        check_settings(
            self,
            min_samples_leaf="count share",
            max_depth="count none",
            min_samples_split="two share",
        )

    def fitter(self, bins: Bins, job: Job) -> Fitter:
        """Cross-validate the price of a split."""

        def trace(sample: BinnedRows, seed: int, losses: list[Loss]) -> Sequence[LossCurve]:
            path = (pruned.held_out for pruned in map(self._grow(bins, sample), _PRICES))
            return list(zip(*([loss(step) for loss in losses] for step in path), strict=True))

        best = validate(bins, job, _MOST_ROUNDS, trace)

        def predict(sample: BinnedRows, fold: int, target: int) -> Fitted:
            step = best.get((fold, target))
            return self._grow(bins, sample)(_USUAL_PRICE if step is None else _PRICES[step])

        return predict

    def _grow(self, bins: Bins, sample: BinnedRows) -> Callable[[float], Fitted]:
        """Grow a whole tree, and return what prunes it at a price."""
        n = len(sample.target)
        min_leaf = row_limit(self.min_samples_leaf, n)
        min_split = max(row_limit(self.min_samples_split, n), 2 * min_leaf)
        limits = Limits(min_leaf, min_split, row_limit(self.max_depth, n), len(bins.nominal), 0)
        grown = grow_trees(bins, sample, limits, trees=1, seed=0)
        root_error = float((sample.weight * np.square(sample.target - sample.mean)).sum())
        worth, steps = np.empty(len(grown.nodes)), np.empty(len(sample.codes))

        def predict(price: float) -> Fitted:
            _prune(grown.nodes, grown.held_out, price * root_error, worth, steps)
            if not sample.keeps_trees:
                return Fitted(sample.in_units(steps[n:]), [])
            tree = grown.kept()
            tree.splits[worth <= 0, LEFT_CHILD] = 0
            return Fitted(np.empty(0), [sample.tree_sum([tree])])

        return predict


@entry
def _prune(nodes: Ints, held_out: Ints, price: float, worth: Floats, steps: Floats) -> None:
    """Predict from the subtree whose gains most exceed the price of its splits."""
    # Children come after their parents, so one backward pass values every branch.
    for i in range(len(nodes) - 1, -1, -1):
        node, child = nodes[i], nodes[i, CHILD]
        worth[i] = 0.0
        if child:
            left = nodes[child]
            gain = split_gain(left[TOTAL], left[MASS], node[TOTAL], node[MASS], np.int64(1))
            worth[i] = max(0.0, gain - price + worth[child] + worth[child + 1])
    # Going forward, a negative worth marks the nodes below a leaf of the pruned tree.
    for i in range(len(nodes)):
        node, child = nodes[i], nodes[i, CHILD]
        if worth[i] == 0:
            for at in range(node[HELD_FROM], node[HELD_TO]):
                steps[held_out[at]] = mean_of(node[TOTAL], node[MASS])
        if worth[i] <= 0 and child:
            worth[child] = worth[child + 1] = -1.0
