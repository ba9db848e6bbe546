"""Histograms of many columns over many rows, where boosting spends most of its time."""

import numpy as np

from ...arrays import Ints
from .binning import MAX_BINS
from .machine import add_pair, inner, prefetch
from .splits import COUNT_BITS

# Each column's room in the tally. The padding keeps the first bins of all the columns, which are
# the only ones that dummies use, from competing for one set of the cache.
STRIDE = MAX_BINS + 8
# Rows and words of the tally are taken in tiles that fit the first-level cache together.
_TILE_ROWS, _TILE_WORDS = 1024, 20
# Where all weights are one, a row's target and its count share a word. The rows are then taken in
# blocks whose count cannot overflow its bits.
_SHARED_BITS = 17
_BLOCK_ROWS = 1 << (_SHARED_BITS - 1)
# A child's rows are scattered, so each is asked for this many rows before it is needed.
_AHEAD = 24


@inner
def fill_histogram(
    rows: Ints,
    codes: Ints,
    live: Ints,
    start: Ints,
    pairs: Ints,
    unit: bool,
    tally: Ints,
    running: Ints,
) -> None:
    """Write the running pairs of the ``live`` columns; ``tally`` is zero before and after."""
    width, room = (_TILE_WORDS, STRIDE) if unit else (_TILE_WORDS // 2, 2 * STRIDE)
    for block in range(0, len(rows), _BLOCK_ROWS):
        for low in range(block, min(block + _BLOCK_ROWS, len(rows)), _TILE_ROWS):
            for left in range(0, len(live), width):
                tile = tally[room * left :]
                _count(rows[low:], codes, live[left : left + width], pairs, unit, tile)
        for k, j in enumerate(live):
            _accumulate(
                tally[room * k :], unit, block > 0, running[2 * start[j] : 2 * start[j + 1]]
            )


@inner
def subtract_histogram(running: Ints, part: Ints, live: Ints, start: Ints) -> None:
    """Take a child's running pairs from its parent's, which leaves those of the other child."""
    for j in live:
        for i in range(np.uint64(2 * start[j]), np.uint64(2 * start[j + 1])):
            running[i] -= part[i]


@inner
def _count(rows: Ints, codes: Ints, live: Ints, pairs: Ints, unit: bool, tally: Ints) -> None:
    """Add the first tile of some rows to the tally of some columns."""
    first, last = np.int64(live[0]), np.int64(live[-1])
    # Adjacent columns need no look-up, which shows in a loop this short.
    adjacent = last - first == len(live) - 1
    for i in range(min(_TILE_ROWS, len(rows))):
        later = rows[np.uint64(min(i + _AHEAD, len(rows) - 1))]
        prefetch(codes, later * codes.shape[1] + last)
        prefetch(pairs, 2 * later)
        row = rows[i]
        total, mass = pairs[row, 0], pairs[row, 1]
        shared = (total << _SHARED_BITS) + 1
        if unit and adjacent:
            for k in range(len(live)):
                tally[np.uint64(k * STRIDE) + codes[row, np.uint64(first + k)]] += shared
        elif unit:
            for k in range(len(live)):
                tally[np.uint64(k * STRIDE) + codes[row, live[k]]] += shared
        else:
            for k in range(len(live)):
                add_pair(tally, k * STRIDE + codes[row, live[k]], total, mass)


@inner
def _accumulate(tally: Ints, unit: bool, onto: bool, running: Ints) -> None:
    """Move one column's tally into its running pairs, or ``onto`` what they hold."""
    total = mass = shared = 0
    for at in range(len(running) >> 1):
        if unit:
            shared += tally[at]
            tally[at] = 0
            count = shared & ((1 << _SHARED_BITS) - 1)
            total, mass = shared >> _SHARED_BITS, (count << COUNT_BITS) + count
        else:
            total += tally[2 * at]
            mass += tally[2 * at + 1]
            tally[2 * at] = tally[2 * at + 1] = 0
        if onto:
            add_pair(running, at, total, mass)
        else:
            running[2 * at], running[2 * at + 1] = total, mass
