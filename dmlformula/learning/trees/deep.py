"""Deep trees, grown depth first. Most of their nodes are small, so each step is cheap on few rows.

Held-out rows are routed while the tree grows, so splits are stored only where there are none.
"""

from typing import Any, NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ...runtime.workers import stop_if_cancelled
from .binning import MAX_BINS, Bins
from .fitted import KeptTree, keep_split
from .machine import add_pair, draw, entry, inner, lowest_bit, take_flags
from .splits import (
    COUNT_BITS,
    COUNT_MASK,
    POSITION_MASK,
    best_split,
    choose_sides,
    mean_of,
    partition,
)
from .training import WORK_PER_CALL, BinnedRows, KernelRows

# The fields of a node: where its training rows start, the range of its held-out rows, its pair,
# its depth, the number of columns known to be constant in it, and its left child (0 in a leaf).
FIRST, HELD_FROM, HELD_TO, TOTAL, MASS, DEPTH, CONSTANT, CHILD = range(8)
# The fields of the progress that is kept between calls of the kernel.
_TREES_LEFT, _WAITING, _NODES = range(3)
# Bytes in a line of the cache.
_LINE = 64


class Limits(NamedTuple):
    """How trees are grown. With no ``draws``, one whole tree is grown on all the training rows."""

    min_leaf: int
    min_split: int
    max_depth: int
    features: int
    draws: int


class Grown(NamedTuple):
    """The held-out rows' summed predictions, and the last tree's nodes and order of those rows."""

    sums: Floats
    nodes: Ints
    held_out: Ints
    splits: Ints

    def kept(self) -> KeptTree:
        """The last tree, if its splits were kept."""
        means = self.nodes[:, TOTAL] / (self.nodes[:, MASS] >> COUNT_BITS)
        return KeptTree(self.splits[: len(means)].copy(), means)


class Growth(NamedTuple):
    """What the kernel keeps between its calls."""

    random: Ints
    progress: Ints
    nodes: Ints
    waiting: Ints
    order: Ints
    rows: Ints
    pairs: Ints
    splits: Ints


class Scratch(NamedTuple):
    """Room for one node's work."""

    spare: Ints
    gathered: Ints
    words: Ints
    marks: Ints


def workspace(
    sample: BinnedRows, limits: Limits, trees: int, seed: int, keep: bool
) -> tuple[Growth, Scratch]:
    """The memory in which some trees grow, one after another."""
    n, (n_all, p) = len(sample.target), sample.codes.shape
    most_leaves = max(1, min(n, limits.draws or n) // limits.min_leaf)
    growth = Growth(
        random=np.array([seed], dtype=np.uint64),
        progress=np.array([trees, 0, 0], dtype=np.int64),
        nodes=np.empty((2 * most_leaves, CHILD + 1), dtype=np.int64),
        waiting=np.empty(most_leaves + 1, dtype=np.int64),
        order=np.arange(p, dtype=np.int64),
        rows=np.arange(n_all, dtype=np.uint32),
        pairs=np.empty((n, 2), dtype=np.int64),
        splits=KeptTree.blank(2 * most_leaves if keep else 0).splits,
    )
    scratch = Scratch(
        spare=np.empty(n_all, dtype=np.uint32),
        gathered=np.empty((n, 2), dtype=np.int64),
        words=np.zeros((3, 2 * MAX_BINS), dtype=np.int64),
        marks=np.zeros((4, MAX_BINS), dtype=np.uint8),
    )
    return growth, scratch


def grow_trees(bins: Bins, sample: BinnedRows, limits: Limits, trees: int, seed: int) -> Grown:
    """Grow some trees on a sample."""
    growth, scratch = workspace(sample, limits, trees, seed, sample.keeps_trees)
    n, sums, progress = len(sample.target), np.zeros(len(sample.codes)), growth.progress
    while progress[_TREES_LEFT] or progress[_WAITING]:
        stop_if_cancelled()
        _grow(sample.for_kernel(bins, sample.weight), limits, growth, scratch, sums)
    return Grown(sums[n:], growth.nodes[: progress[_NODES]], growth.rows, growth.splits)


@inner
def _plant(
    target: Ints, weight: Ints, draws: int, state: Ints, rows: Ints, times: Ints, pairs: Ints
) -> tuple[int, int]:
    """Draw a tree's rows, list the distinct ones, and return their pair."""
    n = len(target)
    for row in range(n):
        times[row] = draws == 0
    for _ in range(draws):
        times[np.uint64(draw(state, n))] += 1
    total = mass = 0
    for row in range(n):
        drawn = weight[row] * times[row]
        pairs[row, 0] = drawn * target[row]
        pairs[row, 1] = (drawn << COUNT_BITS) + (drawn > 0)
        rows[mass & COUNT_MASK] = row
        total += pairs[row, 0]
        mass += pairs[row, 1]
    for row in range(n, len(rows)):
        rows[row] = row
    return total, mass


@inner
def _gather(rows: Ints, pairs: Ints, gathered: Ints) -> None:
    """Copy a node's pairs side by side, so that only one pass over them can miss the cache."""
    for i in range(len(rows)):
        total, mass = pairs[rows[i], 0], pairs[rows[i], 1]
        gathered[i, 0], gathered[i, 1] = total, mass


@inner
def _tally(
    rows: Ints, column: Ints, pairs: Ints, histogram: Ints, seen: Ints, running: Ints, codes: Ints
) -> Any:
    """Write the running pairs of the bins that a node occupies, and count those bins.

    Only they are read and cleared, so a node of ten rows does not pay for 256 bins.
    """
    for i in range(len(rows)):
        code = column[rows[i]]
        add_pair(histogram, code, pairs[i, 0], pairs[i, 1])
        seen[code] = 1
    size = total = mass = 0
    for word in range(MAX_BINS // 64):
        bits = take_flags(seen, word)
        while bits:
            code = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            total += histogram[2 * code]
            mass += histogram[2 * code + 1]
            histogram[2 * code] = histogram[2 * code + 1] = 0
            running[2 * size], running[2 * size + 1], codes[size] = total, mass, code
            size += 1
    return size


@inner
def _tally_binary(
    rows: Ints, column: Ints, pairs: Ints, total: int, mass: int, running: Ints, codes: Ints
) -> Any:
    """``_tally`` for two bins, in registers: additions to one place in memory would queue up."""
    ones = ones_mass = 0
    for i in range(len(rows)):
        ones += pairs[i, 0] * column[rows[i]]
        ones_mass += pairs[i, 1] * column[rows[i]]
    running[0], running[1], running[2], running[3] = total - ones, mass - ones_mass, total, mass
    codes[0], codes[1] = 0, 1
    return 1 + ((ones_mass != 0) & (ones_mass != mass))


@inner
def _is_pure(rows: Ints, target: Ints) -> bool:
    i = 1
    while i < len(rows) and target[rows[i]] == target[rows[0]]:
        i += 1
    return i == len(rows)


@inner
def _set_node(node: Ints, fields: tuple[int, ...]) -> None:
    for field in range(CHILD):
        node[field] = fields[field]
    node[CHILD] = 0


@inner
def grow_on_listed(
    data: KernelRows, limits: Limits, growth: Growth, scratch: Scratch, sums: Floats, ends: Any
) -> Any:
    """Grow one tree on ``growth.rows[: ends[0]]``, and send the rows up to ``ends[1]`` down it.

    ``growth.pairs`` must hold every training row's pair. Returns the number of nodes.
    """
    total = mass = 0
    for i in range(ends[0]):
        total += growth.pairs[growth.rows[i], 0]
        mass += growth.pairs[growth.rows[i], 1]
    _set_node(growth.nodes[0], (0, ends[0], ends[1], total, mass, 0, 0))
    growth.progress[_TREES_LEFT], growth.progress[_WAITING], growth.progress[_NODES] = 0, 1, 1
    growth.waiting[0] = 0
    while growth.progress[_WAITING]:
        _grow(data, limits, growth, scratch, sums)
    return growth.progress[_NODES]


@entry
def _grow(data: KernelRows, limits: Limits, growth: Growth, scratch: Scratch, sums: Floats) -> None:
    """Split nodes until the trees are done or it is time to return to Python."""
    codes, columns, start, nominal, target, weight = data
    min_leaf, min_split, max_depth, features, draws = limits
    state, progress, nodes, waiting, order, rows, pairs, splits = growth
    spare, gathered, words, marks = scratch
    n_all, p = codes.shape
    histogram, seen, goes_left = words[2], marks[2], marks[3]
    trees_left, n_waiting, n_nodes = progress[_TREES_LEFT], progress[_WAITING], progress[_NODES]
    work = 0
    while work < WORK_PER_CALL and (trees_left or n_waiting):
        if not n_waiting:
            total, mass = _plant(target, weight, draws, state, rows, spare, pairs)
            _set_node(nodes[0], (0, len(target), n_all, total, mass, 0, 0))
            trees_left, n_waiting, n_nodes, waiting[0] = trees_left - 1, 1, 1, 0
            work += n_all
        n_waiting -= 1
        node = nodes[waiting[n_waiting]]
        first, total, mass, constant = node[FIRST], node[TOTAL], node[MASS], node[CONSTANT]
        own = rows[first : first + (mass & COUNT_MASK)]
        held_out = rows[node[HELD_FROM] : node[HELD_TO]]
        # In a forest, a node that no held-out row reaches cannot change a prediction.
        if draws and not len(held_out) and not len(splits):
            continue

        # A large node uses every line of a column; a small one does better with a line a row.
        table = columns if len(own) * _LINE > len(target) else codes.T
        best = best_column = best_size = slot = np.int64(0)
        if len(own) >= min_split and node[DEPTH] < max_depth and not _is_pure(own, target):
            _gather(own, pairs, gathered)
            # ``order`` holds the constant columns, then those not yet tried, then the tried ones.
            untried, skipped, tried = p, 0, 0
            while untried > constant and (tried < features or untried == p):
                tried += 1
                at = skipped + draw(state, untried - skipped) if draws else untried - 1
                if at < constant:
                    skipped += 1
                    continue
                j = order[at]
                work += len(own) + 16
                if start[j + 1] - start[j] == 2:
                    size = _tally_binary(
                        own, table[j], gathered, total, mass, words[slot], marks[slot]
                    )
                else:
                    size = _tally(
                        own, table[j], gathered, histogram, seen, words[slot], marks[slot]
                    )
                if size == 1:
                    order[at], order[constant] = order[constant], j
                    constant, skipped = constant + 1, skipped + 1
                    continue
                untried -= 1
                order[at], order[untried] = order[untried], j
                key = best_split(words[slot][: 2 * size], nominal[j], min_leaf)
                if key > best | POSITION_MASK:
                    best, best_column, best_size, slot = key, j, size, 1 - slot
        if not best:
            mean = mean_of(total, mass)
            for i in range(len(held_out)):
                sums[held_out[i]] += mean
            continue

        running, column = words[1 - slot][: 2 * best_size], table[best_column]
        left, left_mass = choose_sides(
            running, marks[1 - slot], nominal[best_column], best, min_leaf, goes_left
        )
        if len(splits):
            keep_split(splits[waiting[n_waiting]], best_column, n_nodes, goes_left)
        middle = first + partition(own, column, goes_left, spare)
        held = node[HELD_FROM] + partition(held_out, column, goes_left, spare)
        depth, node[CHILD] = node[DEPTH] + 1, n_nodes
        _set_node(nodes[n_nodes], (first, node[HELD_FROM], held, left, left_mass, depth, constant))
        _set_node(
            nodes[n_nodes + 1],
            (middle, held, node[HELD_TO], total - left, mass - left_mass, depth, constant),
        )
        waiting[n_waiting], waiting[n_waiting + 1] = n_nodes + 1, n_nodes
        n_waiting, n_nodes = n_waiting + 2, n_nodes + 2
    progress[_TREES_LEFT], progress[_WAITING], progress[_NODES] = trees_left, n_waiting, n_nodes
