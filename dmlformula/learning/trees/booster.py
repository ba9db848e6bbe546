"""One boosted model in the making: its plan, and the memory that its kernel works in."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ...runtime.workers import stop_if_cancelled
from .binning import MAX_BINS, Bins
from .guard import new_guard
from .histograms import STRIDE
from .rounds import SLOT, add_trees
from .training import TARGET_STEPS, WORK_PER_CALL, BinnedRows


class Plan(NamedTuple):
    """How each round's tree is grown.

    A ``guarded`` tree makes only the splits that noise would seldom produce (see ``guard``), and
    takes its leaves' values from all the training rows, not only from the round's subsample.
    """

    rate: float
    subsample: float
    min_leaf: int
    max_depth: int
    max_leaves: int
    guarded: bool = False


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
        work = n_all * (p + 4) + n_bins * min(most_leaves, plan.max_leaves)
        self._rounds_per_call = max(1, WORK_PER_CALL // work)
        mean = sample.mean
        # For log loss the scores are odds, which a leaf multiplies: no row needs an exponential.
        self._scores = np.full(n_all, mean / (TARGET_STEPS - mean) if self._logistic else mean)
        # Under squared loss equal weights may as well be ones, for which histograms are faster.
        unit = not self._logistic and not np.ptp(sample.weight)
        weight = np.ones_like(sample.weight) if unit else sample.weight
        self._arguments = (
            *(sample.codes, sample.columns, bins.start, bins.nominal),
            *(sample.target, weight, self._logistic, unit, best_first, *plan),
            *(*new_guard(bins), np.arange(p, dtype=np.uint32)),
            *(np.array([seed], dtype=np.uint64), leaves),
            *np.empty((2, n_all), dtype=np.uint32),
            np.empty((n, 2), dtype=np.int64),
            np.zeros(2 * STRIDE * p, dtype=np.int64),
            np.empty((slots, 2 * n_bins), dtype=np.int64),
            *(np.arange(MAX_BINS, dtype=np.uint8), np.empty(MAX_BINS, dtype=np.uint8)),
            self._scores,
        )

    def advance(self, rounds: int) -> Floats:
        """Add some trees, and predict the held-out rows in the user's units."""
        for done in range(0, rounds if self._sample.spread else 0, self._rounds_per_call):
            stop_if_cancelled()
            add_trees(min(self._rounds_per_call, rounds - done), *self._arguments)
        scores = self._scores[len(self._sample.target) :]
        return scores / (1 + scores) if self._logistic else self._sample.in_units(scores)
