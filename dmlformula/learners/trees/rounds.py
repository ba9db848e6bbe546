"""Rounds of boosting. The trees are shallow, so histograms of many rows take most of the time.

Held-out rows, and training rows left out of a round, are routed while each tree grows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from .binning import MAX_BINS, Bins
from .machine import add_pair, draw, entry, inner
from .sample import TARGET_STEPS, WORK_PER_CALL, Sample
from .splits import COUNT_BITS, COUNT_MASK, best_split, choose_sides, gain_of, mean_of, partition

# The fields of an open leaf: where its fitted rows start, the range of its other rows, its pair,
# its depth, its best split, and which histogram is its own.
_FIRST, _OTHER_FROM, _OTHER_TO, _TOTAL, _MASS, _DEPTH, _COLUMN, _KEY, _SLOT = range(9)
# Newton's step on the log odds is unbounded in a leaf of near-certain rows.
_LONGEST_STEP = 4.0
_MOST_ODDS = 1e12
# Histograms are filled in tiles of rows and columns that fit the first-level cache.
_TILE_ROWS, _TILE_COLUMNS = 2048, 10


class Plan(NamedTuple):
    """How each round's tree is grown. Gains are in units of the gain that noise gives a split."""

    rate: float
    subsample: float
    min_leaf: int
    max_depth: int
    max_leaves: int
    first_use: float
    later_use: float


class Booster:
    """One boosted model, which can be advanced some rounds at a time."""

    def __init__(self, bins: Bins, sample: Sample, plan: Plan, logistic: bool, seed: int) -> None:
        n, (n_all, p) = len(sample.target), sample.codes.shape
        self._sample, self._logistic = sample, logistic and sample.spread > 0
        self._rounds_per_call = max(1, WORK_PER_CALL // (n_all * (p + 4) + int(bins.start[-1])))
        mean = sample.mean
        # For log loss the scores are odds, which a leaf multiplies: no row needs an exponential.
        self._scores = np.full(n_all, mean / (TARGET_STEPS - mean) if self._logistic else mean)
        best_first = plan.max_leaves < min(2 ** min(plan.max_depth, 62), n // plan.min_leaf)
        slots = 1 + (plan.max_leaves if best_first else min(plan.max_depth, n // plan.min_leaf))
        leaves = np.zeros((slots, _SLOT + 1), dtype=np.int64)
        leaves[:, _SLOT] = np.arange(slots)
        self._arguments = (
            *(sample.codes, np.ascontiguousarray(sample.codes.T), bins.start, bins.nominal),
            *(sample.target, sample.weight, self._logistic, best_first, *plan),
            *(np.array([seed], dtype=np.uint64), np.full(p, plan.first_use), leaves),
            *np.empty((2, n_all), dtype=np.uint32),
            np.empty((n, 2), dtype=np.int64),
            np.empty((slots, 2 * bins.start[-1]), dtype=np.int64),
            *np.tile(np.arange(MAX_BINS, dtype=np.uint8), (2, 1)),
            self._scores,
        )

    def advance(self, rounds: int) -> None:
        """Add some trees."""
        for done in range(0, rounds if self._sample.spread else 0, self._rounds_per_call):
            _boost(min(self._rounds_per_call, rounds - done), *self._arguments)

    def predict(self) -> Floats:
        """The predictions for the held-out rows, in the user's units."""
        scores = self._scores[len(self._sample.target) :]
        return scores / (1 + scores) if self._logistic else self._sample.in_units(scores)


@inner
def _gradients(target: Ints, weight: Ints, scores: Floats, logistic: bool, pairs: Ints) -> float:
    """Give each row the pair whose mean over a leaf is Newton's step.

    Returns the gain that a given split would have on average if the gradients were noise.
    """
    squares = curvature = 0
    if logistic:
        for row in range(len(target)):
            chance = scores[row] / (1.0 + scores[row])
            pairs[row, 0] = weight[row] * np.int64(target[row] - chance * TARGET_STEPS)
            bend = np.int64(weight[row] * chance * (1.0 - chance)) + 1
            pairs[row, 1] = (bend << COUNT_BITS) + 1
    else:
        for row in range(len(target)):
            pairs[row, 0] = weight[row] * np.int64(target[row] - scores[row])
            pairs[row, 1] = (weight[row] << COUNT_BITS) + 1
    # Scaled to sum as integers, exactly and in vector instructions.
    scale = len(target) / 2.0**56
    for row in range(len(target)):
        squares += np.int64(min(float(pairs[row, 0]) ** 2 * scale / 2.0**20, 2.0**62 / len(target)))
        curvature += pairs[row, 1] >> COUNT_BITS
    return squares / scale * 2.0**20 / curvature


@inner
def _draw_rows(n: int, subsample: float, state: Ints, rows: Ints, spare: Ints) -> Any:
    """List a round's rows first, then all the others, and count the former."""
    for row in range(len(rows)):
        rows[row] = row
    wanted = max(1, int(subsample * n))
    if wanted < n:
        taken = 0
        for row in range(n):
            rows[np.uint64(taken)] = row
            spare[np.uint64(row - taken)] = row
            taken += draw(state, n - row) < wanted - taken
        others = rows[wanted:n]
        for i in range(len(others)):
            others[i] = spare[i]
    return wanted


@inner
def _fill_histogram(rows: Ints, codes: Ints, start: Ints, pairs: Ints, running: Ints) -> None:
    """Write the running pairs of every column."""
    p = codes.shape[1]
    for i in range(len(running)):
        running[i] = 0
    for low in range(0, len(rows), _TILE_ROWS):
        tile = rows[low : low + _TILE_ROWS]
        for left in range(0, p, _TILE_COLUMNS):
            for i in range(len(tile)):
                row = tile[i]
                total, mass = pairs[row, 0], pairs[row, 1]
                for j in range(np.uint64(left), np.uint64(min(left + _TILE_COLUMNS, p))):
                    add_pair(running, start[j] + codes[row, j], total, mass)
    for j in range(p):
        column = running[2 * start[j] : 2 * start[j + 1]]
        total = mass = 0
        for at in range(len(column) >> 1):
            total += column[2 * at]
            mass += column[2 * at + 1]
            column[2 * at], column[2 * at + 1] = total, mass


@inner
def _search(
    leaf: Ints, running: Ints, start: Ints, nominal: Mask, min_leaf: int, toll: Floats, noise: float
) -> None:
    """Note the split whose gain most exceeds its column's toll, if any does."""
    best = 0.0
    for j in range(len(nominal)):
        key = best_split(running[2 * start[j] : 2 * start[j + 1]], nominal[j], min_leaf)
        surplus = gain_of(key) - toll[j] * noise
        if surplus > best:
            best, leaf[_COLUMN], leaf[_KEY] = surplus, j, key


@inner
def _step(rows: Ints, step: float, logistic: bool, scores: Floats) -> None:
    if logistic:
        for i in range(len(rows)):
            scores[rows[i]] = min(max(scores[rows[i]] * step, 1 / _MOST_ODDS), _MOST_ODDS)
    else:
        for i in range(len(rows)):
            scores[rows[i]] += step


@inner
def _set_leaf(leaf: Ints, fields: tuple[int, ...]) -> None:
    for field in range(_COLUMN):
        leaf[field] = fields[field]
    leaf[_KEY] = 0


@inner
def _bring_best_last(leaves: Ints) -> None:
    last = len(leaves) - 1
    best = last
    for i in range(last):
        if leaves[i, _KEY] > leaves[best, _KEY]:
            best = i
    for field in range(_SLOT + 1):
        leaves[best, field], leaves[last, field] = leaves[last, field], leaves[best, field]


@entry
def _boost(
    rounds: int,
    codes: Ints,
    columns: Ints,
    start: Ints,
    nominal: Mask,
    target: Ints,
    weight: Ints,
    logistic: bool,
    best_first: bool,
    rate: float,
    subsample: float,
    min_leaf: int,
    max_depth: int,
    max_leaves: int,
    first_use: float,
    later_use: float,
    state: Ints,
    toll: Floats,
    leaves: Ints,
    rows: Ints,
    spare: Ints,
    pairs: Ints,
    histograms: Ints,
    every_code: Ints,
    goes_left: Ints,
    scores: Floats,
) -> None:
    """Add trees. Without a limit on the leaves they grow depth first, to need few histograms."""
    for _ in range(rounds):
        noise = _gradients(target, weight, scores, logistic, pairs)
        n_fitted = _draw_rows(len(target), subsample, state, rows, spare)
        running = histograms[leaves[0, _SLOT]]
        _fill_histogram(rows[:n_fitted], codes, start, pairs, running)
        _set_leaf(leaves[0], (0, n_fitted, len(rows), running[-2], running[-1], 0))
        _search(leaves[0], running, start, nominal, min_leaf, toll, noise)
        n_open = n_leaves = 1
        while n_open:
            if best_first:
                _bring_best_last(leaves[:n_open])
            leaf = leaves[n_open - 1]
            first, total, mass, j = leaf[_FIRST], leaf[_TOTAL], leaf[_MASS], leaf[_COLUMN]
            own = rows[first : first + (mass & COUNT_MASK)]
            others = rows[leaf[_OTHER_FROM] : leaf[_OTHER_TO]]
            if not leaf[_KEY] or n_leaves >= max_leaves:
                step = rate * mean_of(total, mass)
                if logistic:
                    longest = rate * _LONGEST_STEP
                    step = math.exp(min(max(step / TARGET_STEPS, -longest), longest))
                _step(own, step, logistic, scores)
                _step(others, step, logistic, scores)
                n_open -= 1
                continue

            toll[j] = later_use
            running = histograms[leaf[_SLOT]]
            left, left_mass = choose_sides(
                running[2 * start[j] : 2 * start[j + 1]],
                every_code,
                nominal[j],
                leaf[_KEY],
                min_leaf,
                goes_left,
            )
            middle = first + partition(own, columns[j], goes_left, spare)
            other = leaf[_OTHER_FROM] + partition(others, columns[j], goes_left, spare)
            depth = leaf[_DEPTH] + 1
            large = (first, leaf[_OTHER_FROM], other, left, left_mass, depth)
            small = (middle, other, leaf[_OTHER_TO], total - left, mass - left_mass, depth)
            if 2 * (middle - first) < len(own):
                large, small = small, large
            sibling = leaves[n_open]
            _set_leaf(leaf, large)
            _set_leaf(sibling, small)
            n_open, n_leaves = n_open + 1, n_leaves + 1
            if depth < max_depth and n_leaves < max_leaves:
                # Only the smaller child is counted; the larger is what remains of the parent.
                counted = histograms[sibling[_SLOT]]
                own = rows[small[_FIRST] : small[_FIRST] + (small[_MASS] & COUNT_MASK)]
                _fill_histogram(own, codes, start, pairs, counted)
                for i in range(len(running)):
                    running[i] -= counted[i]
                for child in range(n_open - 2, n_open):
                    running = histograms[leaves[child, _SLOT]]
                    _search(leaves[child], running, start, nominal, min_leaf, toll, noise)
