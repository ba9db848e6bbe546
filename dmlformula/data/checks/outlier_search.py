"""Finding the cells of a column that are cut off from all its others."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, spread_rows
from ...runtime.workers import for_columns


class Far(NamedTuple):
    """Some far rows of a column, with the median and the range of the others."""

    rows: Ints
    median: float
    low: float
    high: float
    gap: float
    """How many times as far from the median as any other cell the farthest is."""
    dominates: bool
    """Whether they hold most of the column's variance."""

    @property
    def is_gross(self) -> bool:
        """Whether they lie a whole digit beyond the rest, as a heavy tail's seldom do."""
        return self.dominates and self.gap > 10


def find_far(columns: Floats, most: int) -> dict[int, Far]:
    """By column, at most so many cells that are cut off from the rest.

    They are over twice as far from the median as any other, and many standard deviations out.
    """
    n = len(columns)
    if n < 20:
        return {}
    # A sample without its tails clears nearly every column.
    sample = np.sort(columns[spread_rows(n, 256)], axis=0)
    centre, tail = sample[len(sample) // 2], len(sample) // 10
    spread = (sample[-1 - tail] - sample[tail]) / 3
    low, high = np.array(for_columns(lambda end: end(columns, axis=0), (np.min, np.max), n))
    reach = np.maximum(high - centre, centre - low)
    suspects = np.flatnonzero(reach > _least_distance(n) / 2 * spread)
    found = {int(j): _far(columns[:, j], centre[j], most) for j in suspects}
    return {j: far for j, far in found.items() if far is not None}


def _least_distance(n: int) -> float:
    """In standard deviations: from n^¼ on, one row's product of residuals outweighs the noise.

    Small samples, such as those of countries, have true values up to ten.
    """
    return max(n**0.25, 10)


def _far(values: Floats, near_median: float, most: int) -> Far | None:
    distance = np.abs(values - near_median)
    if np.count_nonzero(distance > 0.75 * distance.max()) > most:
        return None
    median = float(np.median(values))
    distance = np.abs(values - median)
    # Where nearly all cells are zero, the few others are the control, and no slip.
    most = min(most, (int(np.count_nonzero(distance)) - 1) // 2)
    order = np.argpartition(-distance, most)[: most + 1]
    order = order[np.argsort(-distance[order])]
    for count in np.flatnonzero(distance[order[:-1]] > 2 * distance[order[1:]])[::-1] + 1:
        rows, rest = order[:count], np.delete(values, order[:count])
        if distance[rows].min() > _least_distance(len(values)) * rest.std():
            dominates = bool(distance[rows] @ distance[rows] > len(rest) * rest.var())
            gap = distance[order[0]] / distance[order[count]]
            return Far(np.sort(rows), median, rest.min(), rest.max(), gap, dominates)
    return None
