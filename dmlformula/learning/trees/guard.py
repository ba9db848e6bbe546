"""A guard against splits on noise, which lets boosting take long steps and fit signal in full.

Plain boosting keeps noise out by stopping early, which also leaves part of every true effect
unfitted. That part is shared by the outcome and the treatment, and so biases the estimate. Here a
split pays a penalty for the search that found it, in units of the gain that noise gives one fixed
split: most for a column not used before, less for a new cut in a used column, and nothing for a
cut already made, whose effect can therefore be fitted to the end.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from .binning import Bins
from .machine import inner
from .splits import COUNT_BITS
from .training import TARGET_STEPS

# The rows of the penalties: what each column charges now, and what it will once it has been used.
NOW, ONCE_USED = range(2)
# The fields of the clock: the columns in use, and the rounds since that number last rose.
_IN_USE, _QUIET = range(2)
# Once a round has found no new column, only every so many rounds look for one.
_SEARCH_EVERY = 4


class Guard(NamedTuple):
    """Each column's penalties, the cuts already made, the clock, and the columns to search."""

    penalties: Floats
    cuts: Ints
    clock: Ints
    listed: Ints


def new_guard(bins: Bins) -> Guard:
    """The guard before the first round.

    The largest of k independent gains of noise is a little under 2 log k. A column's cuts overlap,
    so they count for less than its bins.
    The list of cuts holds its length in row 0, then (column, position).
    """
    cut = 1.5 + np.log(np.diff(bins.start))
    penalties = np.array([cut + 2 * np.log1p(len(cut) / 2.5), cut])
    cuts, clock = np.zeros((bins.start[-1], 2), dtype=np.int64), np.zeros(2, dtype=np.int64)
    return Guard(penalties, cuts, clock, np.arange(len(cut), dtype=np.uint32))


@inner
def choose_columns(penalties: Floats, clock: Ints, live: Ints) -> int:
    """List the columns that a round searches, and count them.

    Most columns never pay their first penalty, so most rounds save time by leaving those out.
    """
    in_use = 0
    for j in range(len(live)):
        live[in_use] = j
        in_use += penalties[NOW, j] == penalties[ONCE_USED, j]
    clock[_QUIET] = 0 if in_use > clock[_IN_USE] else clock[_QUIET] + 1
    clock[_IN_USE] = in_use
    if in_use and clock[_QUIET] % _SEARCH_EVERY:
        return in_use
    for j in range(len(live)):
        live[j] = j
    return len(live)


@inner
def noise_gain(pairs: Ints, weight: Ints) -> float:
    """The gain that a fixed split would have on average if the gradients were noise."""
    # Scaled so that the squares can be summed as integers, exactly and in vector instructions.
    total_weight = curvature = 0
    squares = np.int64(0)
    for row in range(len(weight)):
        total_weight += weight[row]
    scale, cap = (
        2.0**60 * len(pairs) / (float(total_weight) * TARGET_STEPS) ** 2,
        2.0**62 / len(pairs),
    )
    for row in range(len(pairs)):
        squares += np.int64(min(float(pairs[row, 0]) ** 2 * scale, cap))
        curvature += pairs[row, 1] >> COUNT_BITS
    return max(float(squares), 1.0) / scale / curvature


@inner
def remember_cut(cuts: Ints, column: int, position: int) -> None:
    """Add a cut to the list, unless it is there."""
    size = cuts[0, 0] + 1
    for i in range(1, size):
        if cuts[i, 0] == column and cuts[i, 1] == position:
            return
    cuts[0, 0], cuts[size, 0], cuts[size, 1] = size, column, position
