"""Moving a bin's edge to the exact place where the target jumps.

A central bin holds 0.6% of the rows, however many there are. A threshold inside it, such as a limit
on income, would be missed for the same rows in every nuisance, and that bias never shrinks.
"""

import numpy as np

from ...arrays import Floats, Ints
from .binning import MAX_BINS, Bins

# With fewer rows a bin's error is small beside the estimate's; more are not needed to see a jump.
_FEWEST_ROWS, _MOST_ROWS = 2_000, 50_000
# Bins that are averaged on each side, the standard errors by which the sides must differ, and the
# most jumps in one fit.
_SIDE, _SURE, _MOST_JUMPS = 3, 6.0, 6


Edge = tuple[int, int, float]
"""A column, one of its bins, and where that bin now ends."""


def sharpen(bins: Bins, codes: Ints, rows: Ints, y: Floats) -> list[Edge]:
    """Recode some rows of the data in place. The first of them have the targets ``y``."""
    moved: list[Edge] = []
    if len(y) < _FEWEST_ROWS or not bins.values:
        return moved
    columns, some = list(bins.values), slice(0, len(y), -(-len(y) // _MOST_ROWS))
    for at, middle in _jumps(codes[some].T[columns], y[some]):
        column, values = codes[:, columns[at]], bins.values[columns[at]]
        near = np.flatnonzero((column >= middle - _SIDE) & (column <= middle + _SIDE))
        x, known = values[rows[near]], near < len(y)
        last = _last_before_jump(x[known], y[near[known]])
        code = column[near[last]]
        if code < column[near].max():
            column[near[(column[near] == code) & (x > x[last])]] = code + 1
            moved.append((columns[at], int(code), float(x[last])))
    return moved


def _jumps(columns: Ints, y: Floats) -> list[tuple[int, int]]:
    """The columns and bins across which the mean changes far more than it does beside them."""
    tallies = [[np.bincount(column, w, MAX_BINS) for column in columns] for w in (None, y)]
    running = np.cumsum(np.pad(tallies, ((0, 0), (0, 0), (1, 0))), axis=2)
    count, total = running[..., _SIDE:] - running[..., :-_SIDE]
    reach = _SIDE + 1
    with np.errstate(all="ignore"):
        gap = np.abs((total / count)[:, reach:] - (total / count)[:, :-reach])
        z = np.nan_to_num(gap / y.std() / np.sqrt(1 / count[:, reach:] + 1 / count[:, :-reach]))
    beside = np.pad(gap, ((0, 0), (reach, reach)), constant_values=np.nan)
    z[~(gap > 2 * np.fmax(beside[:, : -2 * reach], beside[:, 2 * reach :]))] = 0
    found: list[tuple[int, int]] = []
    while z.max() > _SURE and len(found) < _MOST_JUMPS:
        column, start = divmod(int(z.argmax()), z.shape[1])
        found.append((column, start + _SIDE))
        z[column, max(0, start - reach) : start + reach] = 0
    return found


def _last_before_jump(x: Floats, y: Floats) -> int:
    """The row with the largest x on the left of the best single split."""
    order = np.argsort(x)
    left, sums = np.arange(1, len(x)), np.cumsum(y[order] - y.mean())[:-1]
    gains = sums**2 / (left * (len(x) - left)) * (np.diff(x[order]) > 0)
    return int(order[gains.argmax()])
