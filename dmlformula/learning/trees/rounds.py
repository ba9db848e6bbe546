"""Rounds of boosting: gradients, the growth of one shallow tree, and its step.

Held-out rows, and training rows left out of a round, are routed while each tree grows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...arrays import Floats, Ints, Mask
from .fitted import KeptTree, keep_split
from .guard import NOW, ONCE_USED, Guard, choose_columns, noise_gain, remember_cut
from .histograms import fill_histogram, subtract_histogram
from .machine import draw, entry, inner
from .splits import (
    COUNT_BITS,
    COUNT_MASK,
    best_split,
    choose_sides,
    gain_of,
    mean_of,
    partition,
    position_of,
    split_gain,
    split_key,
)
from .training import TARGET_STEPS, KernelRows

# The fields of an open leaf: where its fitted rows start, the range of its other rows, its pair,
# its depth, its number in the tree, its best split, and which histogram is its own.
_FIRST, _OTHER_FROM, _OTHER_TO, _TOTAL, _MASS, _DEPTH, _NODE, _COLUMN, _KEY, SLOT = range(10)
# Newton's step on the log odds is unbounded in a leaf of near-certain rows.
_LONGEST_STEP = 4.0
_MOST_ODDS = 1e12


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


class Mode(NamedTuple):
    """Whether the loss is log loss, the weights are all one, and the best leaf is split first."""

    logistic: bool
    unit: bool
    best_first: bool


class Workspace(NamedTuple):
    """The memory that the rounds work in."""

    random: Ints
    leaves: Ints
    rows: Ints
    spare: Ints
    pairs: Ints
    tally: Ints
    histograms: Ints
    every_code: Ints
    goes_left: Ints
    scores: Floats


@inner
def _gradients(target: Ints, weight: Ints, scores: Floats, logistic: bool, pairs: Ints) -> None:
    """Give each row the pair whose mean over a leaf is Newton's step."""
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
def _search(
    leaf: Ints,
    running: Ints,
    live: Ints,
    start: Ints,
    nominal: Mask,
    min_leaf: int,
    penalties: Floats,
    cuts: Ints,
    noise: float,
) -> None:
    """Note the split whose gain most exceeds its penalty, if any does."""
    best = 0.0
    for j in live:
        key = best_split(running[2 * start[j] : 2 * start[j + 1]], nominal[j], min_leaf)
        surplus = gain_of(key) - penalties[NOW, j] * noise
        if surplus > best:
            best, leaf[_COLUMN], leaf[_KEY] = surplus, j, key
    for i in range(1, cuts[0, 0] + 1):
        at = 2 * (start[cuts[i, 0]] + cuts[i, 1])
        gain = split_gain(running[at], running[at + 1], leaf[_TOTAL], leaf[_MASS], min_leaf)
        if gain > best:
            best, leaf[_COLUMN], leaf[_KEY] = gain, cuts[i, 0], split_key(gain, cuts[i, 1])


@inner
def _leaf_step(total: int, mass: int, also: Ints, pairs: Ints, rate: float, logistic: bool) -> Any:
    """What a leaf adds to its rows' scores, or multiplies their odds by."""
    for i in range(len(also)):
        # Held-out rows come last, and have no gradient.
        if also[i] >= len(pairs):
            break
        total += pairs[also[i], 0]
        mass += pairs[also[i], 1]
    step = mean_of(total, mass)
    if logistic:
        return math.exp(rate * min(max(step / TARGET_STEPS, -_LONGEST_STEP), _LONGEST_STEP))
    return rate * step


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
    for field in range(SLOT + 1):
        leaves[best, field], leaves[last, field] = leaves[last, field], leaves[best, field]


@entry
def add_trees(
    rounds: int,
    data: KernelRows,
    plan: Plan,
    mode: Mode,
    guard: Guard,
    space: Workspace,
    kept: KeptTree,
) -> None:
    """Grow a tree for each round, and move the scores of all rows by its leaves.

    Where ``kept`` has room, there is one round, whose tree is written into it.
    """
    codes, columns, start, nominal, target, weight = data
    rate, subsample, min_leaf, max_depth, max_leaves, guarded = plan
    logistic, unit, best_first = mode
    penalties, cuts, clock, listed = guard
    state, leaves, rows, spare, pairs, tally, histograms, every_code, goes_left, scores = space
    for _ in range(rounds):
        _gradients(target, weight, scores, logistic, pairs)
        noise = noise_gain(pairs, weight) if guarded else 0.0
        live = listed[: choose_columns(penalties, clock, listed)] if guarded else listed
        n_fitted = _draw_rows(len(target), subsample, state, rows, spare)
        running = histograms[leaves[0, SLOT]]
        fill_histogram(rows[:n_fitted], codes, live, start, pairs, unit, tally, running)
        end = 2 * start[live[0] + 1]
        _set_leaf(leaves[0], (0, n_fitted, len(rows), running[end - 2], running[end - 1], 0, 0))
        _search(leaves[0], running, live, start, nominal, min_leaf, penalties, cuts, noise)
        n_open = n_leaves = 1
        while n_open:
            if best_first:
                _bring_best_last(leaves[:n_open])
            leaf = leaves[n_open - 1]
            first, total, mass, j = leaf[_FIRST], leaf[_TOTAL], leaf[_MASS], leaf[_COLUMN]
            own = rows[first : first + (mass & COUNT_MASK)]
            others = rows[leaf[_OTHER_FROM] : leaf[_OTHER_TO]]
            if not leaf[_KEY] or n_leaves >= max_leaves:
                also = others if guarded else others[:0]
                step = _leaf_step(total, mass, also, pairs, rate, logistic)
                _step(own, step, logistic, scores)
                _step(others, step, logistic, scores)
                if len(kept.values):
                    kept.values[leaf[_NODE]] = step
                n_open -= 1
                continue

            penalties[NOW, j] = penalties[ONCE_USED, j]
            if guarded and not nominal[j]:
                remember_cut(cuts, j, position_of(leaf[_KEY]))
            running = histograms[leaf[SLOT]]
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
            depth, child = leaf[_DEPTH] + 1, 2 * n_leaves - 1
            if len(kept.values):
                keep_split(kept.splits[leaf[_NODE]], j, child, goes_left)
            large = (first, leaf[_OTHER_FROM], other, left, left_mass, depth, child)
            small = (
                middle,
                other,
                leaf[_OTHER_TO],
                total - left,
                mass - left_mass,
                depth,
                child + 1,
            )
            if 2 * (middle - first) < len(own):
                large, small = small, large
            sibling = leaves[n_open]
            _set_leaf(leaf, large)
            _set_leaf(sibling, small)
            n_open, n_leaves = n_open + 1, n_leaves + 1
            if depth < max_depth and n_leaves < max_leaves:
                # Only the smaller child is counted; the larger is what remains of the parent.
                counted = histograms[sibling[SLOT]]
                own = rows[small[_FIRST] : small[_FIRST] + (small[_MASS] & COUNT_MASK)]
                fill_histogram(own, codes, live, start, pairs, unit, tally, counted)
                subtract_histogram(running, counted, live, start)
                for child in range(n_open - 2, n_open):
                    running = histograms[leaves[child, SLOT]]
                    _search(
                        leaves[child],
                        running,
                        live,
                        start,
                        nominal,
                        min_leaf,
                        penalties,
                        cuts,
                        noise,
                    )
