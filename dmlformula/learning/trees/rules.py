"""The exact search for a tree of depth two that assigns the arms with the greatest total gain.

The best such tree follows from two-way histograms of the gains. A budget limits the weight of the
rows that get any arm but the first. It is counted in whole steps, each leaf's weight rounded up.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...runtime.workers import Workers
from .machine import entry, inner

_STEPS = 1024


class Cut(NamedTuple):
    """Codes up to ``code`` go left, and ``budget`` of the weight may be treated there."""

    column: int
    code: int
    budget: float


def best_root(
    codes: Ints, gains: Floats, weights: Floats, depth: int, budget: float, workers: Workers
) -> Cut | None:
    """The first split of the best tree of depth one or two, unless no split gains anything.

    ``codes`` is ``(p, n)``, and ``gains`` holds each row's weighted gain from each arm but the
    first. Of trees that gain alike, that with the fewest splits is taken.
    """
    if budget < weights.min() * (1 - 1e-9):
        return None
    limited = budget < weights.sum()
    step = max(budget / _STEPS, weights.min() if np.ptp(weights) == 0 else 0) if limited else np.inf
    steps = int(budget / step + 1e-9) + 1 if limited else 1
    values = np.ascontiguousarray(np.column_stack([weights / step, gains]))
    sizes = codes.max(axis=1).astype(np.int64) + 1

    def search(column: int, seconds: Ints) -> tuple[Floats, Ints]:
        """For each cut of a column, the greatest gain, and the steps that its left side takes."""
        best = np.zeros((sizes[column], 2, steps))
        for second in seconds:
            sums = np.zeros((sizes[column], int(second.max()) + 1, values.shape[1]))
            _offer_splits(codes[column], second, values, sums, best)
        np.maximum.accumulate(best, axis=2, out=best)
        totals = best[:, 0] + best[:, 1, ::-1]
        return totals.max(axis=1), totals.argmax(axis=1)

    no_cut, tie = np.zeros_like(codes[:1]), 1e-12 * np.abs(gains).sum()
    # The last cut of a column sends all rows left, and so stands for the tree without a split.
    chosen, value = None, search(0, no_cut)[0][-1]
    for seconds in (no_cut, codes)[:depth]:
        found = workers.map(partial(search, seconds=seconds), range(len(codes)))
        for column, (totals, spent) in enumerate(found):
            if totals.max() > value + tie:
                code, value = int(totals.argmax()), totals.max()
                chosen = Cut(column, code, (spent[code] + 1e-8) * step)
    return chosen


@inner
def _offer(best: Floats, gain: float, steps: int) -> None:
    if 0 <= steps < len(best):
        best[steps] = max(best[steps], gain)


@inner
def _offer_leaves(best: Floats, gain: float, mass: float, other: float, other_mass: float) -> None:
    """Treat one of two leaves, or the other, or both."""
    if len(best) == 1 and mass == other_mass == 0:
        best[0] = max(best[0], max(gain, 0.0) + max(other, 0.0))
        return
    first, second = int(mass + 1 - 1e-7), int(other_mass + 1 - 1e-7)
    _offer(best, gain, first)
    _offer(best, other, second)
    _offer(best, gain + other, first + second)


@entry
def _offer_splits(first: Ints, second: Ints, values: Floats, sums: Floats, best: Floats) -> None:
    """For each cut of one column and each side of it, try each cut of a second column.

    ``best[cut, side, k]`` is the greatest gain so far for k steps of the budget.
    """
    rows, columns, width = sums.shape
    for i in range(len(first)):
        for k in range(width):
            sums[first[i], second[i], k] += values[i, k]
    for r in range(rows):
        for k in range(width):
            running = 0.0
            for c in range(columns):
                running += sums[r, c, k]
                sums[r, c, k] = running + (sums[r - 1, c, k] if r else 0.0)
    for r in range(rows):
        left, right = best[r, 0], best[r, 1]
        for c in range(columns):
            a = b = d = e = -np.inf
            for k in range(1, width):
                corner, side, top = sums[r, c, k], sums[r, -1, k], sums[-1, c, k]
                a, b = max(a, corner), max(b, side - corner)
                d, e = max(d, top - corner), max(e, sums[-1, -1, k] - side - top + corner)
            corner, side, top = sums[r, c, 0], sums[r, -1, 0], sums[-1, c, 0]
            _offer_leaves(left, a, corner, b, side - corner)
            _offer_leaves(right, d, top - corner, e, sums[-1, -1, 0] - side - top + corner)
