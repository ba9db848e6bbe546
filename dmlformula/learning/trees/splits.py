"""The split search and the partition that every tree learner uses.

A set of rows is described by a pair of integers. Its *total* is the weighted sum of the target.
Its *mass* holds the sum of the weights in the high bits and the number of rows in the low ones, so
one vector addition updates all three. Integer sums are exact: neither the order of the rows nor
the subtraction of one histogram from another can turn a tie between splits into a win.

The search reads *running* pairs: for each bin of a column, the pair of that bin and all before it.
"""

from typing import Any

import numpy as np

from ...arrays import Ints
from .binning import MAX_BINS
from .machine import inner

COUNT_BITS = 27
COUNT_MASK = (1 << COUNT_BITS) - 1
# The low byte of a split's key holds its position.
POSITION_MASK = MAX_BINS - 1
# A level leaves a node along with the best one if it gains at least this share of what that does.
_COMPANION_SHARE = 0.25


@inner
def mean_of(total: int, mass: int) -> float:
    """The weighted mean of a set of rows."""
    return total / (mass >> COUNT_BITS)


@inner
def split_gain(part: int, part_mass: int, total: int, mass: int, min_leaf: int) -> float:
    """The fall in squared error from splitting a part off a node; zero if a side is too small."""
    rest_mass = mass - part_mass
    left, right = float(part_mass >> COUNT_BITS), float(rest_mass >> COUNT_BITS)
    contrast = float(part) * right - float(total - part) * left
    gain = contrast * contrast / (left * right * float(mass >> COUNT_BITS))
    allowed = ((part_mass & COUNT_MASK) >= min_leaf) & ((rest_mass & COUNT_MASK) >= min_leaf)
    return gain if allowed else 0.0


@inner
def split_key(gain: float, position: int) -> Any:
    """The bits of a gain, with the last byte replaced so that earlier positions win ties.

    Positive floats order as their bits do, so a search is a maximum of integers, which has no
    branch to mispredict and compiles to vector instructions.
    """
    return (np.float64(gain).view(np.int64) | POSITION_MASK) - position


@inner
def position_of(key: int) -> int:
    """The position in a key."""
    return POSITION_MASK - (key & POSITION_MASK)


@inner
def gain_of(key: int) -> Any:
    """The gain in a key."""
    return np.int64(key & ~POSITION_MASK).view(np.float64)


@inner
def _bin_pair(running: Ints, at: int) -> tuple[int, int]:
    if at == 0:
        return running[0], running[1]
    return running[2 * at] - running[2 * at - 2], running[2 * at + 1] - running[2 * at - 1]


@inner
def best_split(running: Ints, nominal: bool, min_leaf: int) -> Any:
    """The key of one column's best split, which is at most ``POSITION_MASK`` if none gains."""
    size = len(running) >> 1
    total, mass = running[2 * size - 2], running[2 * size - 1]
    best = 0
    if nominal:
        for at in range(size):
            part, part_mass = _bin_pair(running, at)
            best = max(best, split_key(split_gain(part, part_mass, total, mass, min_leaf), at))
    else:
        for at in range(size - 1):
            part, part_mass = running[2 * at], running[2 * at + 1]
            best = max(best, split_key(split_gain(part, part_mass, total, mass, min_leaf), at))
    return best


@inner
def choose_sides(
    running: Ints, codes: Ints, nominal: bool, key: int, min_leaf: int, goes_left: Ints
) -> tuple[int, int]:
    """Mark the codes that a split sends left, and return the left child's pair.

    ``codes`` holds the code of each running pair.
    """
    at = position_of(key)
    if nominal:
        return _choose_levels(running, codes, at, min_leaf, goes_left)
    # Codes that no training row of the node has go to the nearer side.
    above = at + 1
    while running[2 * above + 1] == running[2 * at + 1]:
        above += 1
    cut = np.uint8((np.int64(codes[at]) + np.int64(codes[above])) >> 1)
    for code in range(MAX_BINS):
        goes_left[code] = np.uint8(code) <= cut
    return running[2 * at], running[2 * at + 1]


@inner
def _choose_levels(
    running: Ints, codes: Ints, best: int, min_leaf: int, goes_left: Ints
) -> tuple[int, int]:
    """Send left the best level, and those that stand out nearly as far in the same direction.

    Taking one level at a time would need trees as deep as the factor has levels. The split still
    competes with the gain of its one best level, so a factor has no edge over other controls.
    """
    size = len(running) >> 1
    total, mass = running[2 * size - 2], running[2 * size - 1]
    left, left_mass = _bin_pair(running, best)
    needed = _COMPANION_SHARE * split_gain(left, left_mass, total, mass, min_leaf)
    mean = mean_of(total, mass)
    high = mean_of(left, left_mass) > mean
    for code in range(MAX_BINS):
        goes_left[code] = code == codes[best]
    for at in range(size):
        part, part_mass = _bin_pair(running, at)
        if (
            at != best
            and split_gain(part, part_mass, total, mass, min_leaf) >= needed
            and (mean_of(part, part_mass) > mean) == high
            and ((mass - left_mass - part_mass) & COUNT_MASK) >= min_leaf
        ):
            goes_left[codes[at]] = True
            left += part
            left_mass += part_mass
    return left, left_mass


@inner
def partition(rows: Ints, column: Ints, goes_left: Ints, spare: Ints) -> Any:
    """Move the rows that go left to the front, and count them.

    Each row is written to both sides and only one cursor advances, as a branch here would be
    mispredicted half the time. Both sides keep their order, so memory is always read forwards.
    """
    left = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        rows[left] = row
        spare[np.uint64(i) - left] = row
        left += np.uint64(goes_left[column[row]])
    right = rows[np.int64(left) :]
    for i in range(len(right)):
        right[i] = spare[i]
    return np.int64(left)
