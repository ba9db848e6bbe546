"""Histograms of all the columns over many rows, where boosting spends most of its time."""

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
    rows: Ints, codes: Ints, start: Ints, pairs: Ints, unit: bool, tally: Ints, running: Ints
) -> None:
    """Write the running pairs of every column; ``tally`` is zero before and after."""
    p = codes.shape[1]
    width = _TILE_WORDS if unit else _TILE_WORDS // 2
    for block in range(0, len(rows), _BLOCK_ROWS):
        for low in range(block, min(block + _BLOCK_ROWS, len(rows)), _TILE_ROWS):
            for left in range(0, p, width):
                _count(rows[low:], codes, left, min(left + width, p), pairs, unit, tally)
        for j in range(p):
            column = running[2 * start[j] : 2 * start[j + 1]]
            _accumulate(tally[(1 if unit else 2) * STRIDE * j :], unit, block > 0, column)


@inner
def _count(
    rows: Ints, codes: Ints, left: int, right: int, pairs: Ints, unit: bool, tally: Ints
) -> None:
    """Add the first tile of some rows to the tally of some columns."""
    for i in range(min(_TILE_ROWS, len(rows))):
        later = rows[np.uint64(min(i + _AHEAD, len(rows) - 1))]
        prefetch(codes, later * codes.shape[1] + right - 1)
        prefetch(pairs, 2 * later)
        row = rows[i]
        total, mass = pairs[row, 0], pairs[row, 1]
        if unit:
            shared = (total << _SHARED_BITS) + 1
            for j in range(np.uint64(left), np.uint64(right)):
                tally[j * np.uint64(STRIDE) + codes[row, j]] += shared
        else:
            for j in range(np.uint64(left), np.uint64(right)):
                add_pair(tally, j * np.uint64(STRIDE) + codes[row, j], total, mass)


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
