"""One boosted model in the making, with the memory that its kernel works in."""

import numpy as np

from ...arrays import Floats
from ...runtime.workers import stop_if_cancelled
from .binning import MAX_BINS, Bins
from .fitted import KeptTree, TreeSum
from .guard import new_guard
from .histograms import STRIDE
from .rounds import SLOT, Mode, Plan, Workspace, add_trees
from .training import TARGET_STEPS, WORK_PER_CALL, BinnedRows

_NO_TREE = KeptTree.blank(0)


class Booster:
    """A boosted model that is advanced some rounds at a time."""

    def __init__(
        self, bins: Bins, sample: BinnedRows, plan: Plan, logistic: bool, seed: int
    ) -> None:
        n, (n_all, p), n_bins = len(sample.target), sample.codes.shape, int(bins.start[-1])
        self._sample, self._logistic = sample, logistic and sample.spread > 0
        most_leaves = max(1, min(2 ** min(plan.max_depth, 62), n // plan.min_leaf))
        # Growing the best leaf first needs a histogram for each leaf, and matters only if the
        # leaves can run out. Otherwise the smaller child goes first, and few leaves are ever open.
        best_first = plan.max_leaves < most_leaves
        slots = 1 + (plan.max_leaves if best_first else min(plan.max_depth, n.bit_length()))
        leaves = np.zeros((slots, SLOT + 1), dtype=np.int64)
        leaves[:, SLOT] = np.arange(slots)
        self._most_leaves = min(most_leaves, plan.max_leaves)
        work = n_all * (p + 4) + n_bins * self._most_leaves
        self._rounds_per_call = max(1, WORK_PER_CALL // work)
        mean = sample.mean
        # For log loss the scores are odds, which a leaf multiplies: no row needs an exponential.
        self._scores = np.full(n_all, mean / (TARGET_STEPS - mean) if self._logistic else mean)
        # Under squared loss equal weights may as well be ones, for which histograms are faster.
        unit = not self._logistic and not np.ptp(sample.weight)
        weight = np.ones_like(sample.weight) if unit else sample.weight
        space = Workspace(
            random=np.array([seed], dtype=np.uint64),
            leaves=leaves,
            rows=np.empty(n_all, dtype=np.uint32),
            spare=np.empty(n_all, dtype=np.uint32),
            pairs=np.empty((n, 2), dtype=np.int64),
            tally=np.zeros(2 * STRIDE * p, dtype=np.int64),
            histograms=np.empty((slots, 2 * n_bins), dtype=np.int64),
            every_code=np.arange(MAX_BINS, dtype=np.uint8),
            goes_left=np.empty(MAX_BINS, dtype=np.uint8),
            scores=self._scores,
        )
        mode = Mode(self._logistic, unit, best_first)
        self._arguments = sample.for_kernel(bins, weight), plan, mode, new_guard(bins), space

    def advance(self, rounds: int) -> Floats:
        """Add some trees, and predict the held-out rows in the user's units."""
        for done in range(0, rounds if self._sample.spread else 0, self._rounds_per_call):
            stop_if_cancelled()
            add_trees(min(self._rounds_per_call, rounds - done), *self._arguments, _NO_TREE)
        scores = self._scores[len(self._sample.target) :]
        return scores / (1 + scores) if self._logistic else self._sample.in_units(scores)

    def keep(self, rounds: int) -> TreeSum:
        """Grow all the trees, keeping their splits."""
        start, trees = self._scores[0], []
        for _ in range(rounds if self._sample.spread else 0):
            stop_if_cancelled()
            trees.append(KeptTree.blank(2 * self._most_leaves))
            add_trees(1, *self._arguments, trees[-1])
        if not self._logistic:
            return self._sample.tree_sum(trees, start)
        for tree in trees:
            np.log(tree.values, out=tree.values, where=tree.values > 0)
        return TreeSum(trees, np.log(start), 1.0, logistic=True)
