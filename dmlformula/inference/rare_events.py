"""The variance that a group cannot show because its outcome all but never varies.

A group without events has residuals near zero, and so would seem to be known exactly. Zero events
leave room for a mean of three (the rule of three), so each group's variance counts at least three.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, crossed

EVENTS = 3
_HEAD = 500


def _usual(y: Floats, group: Ints, count: int) -> tuple[Floats, Ints, Ints]:
    """Each group's most frequent outcome, the rows that have it, and the rows that do not."""
    pair = crossed(group, pd.factorize(y)[0])
    ties = np.bincount(pair)[pair]
    most, usual = np.zeros(count, dtype=int), np.zeros(count)
    np.maximum.at(most, group, ties)
    usual[group[ties == most[group]]] = y[ties == most[group]]
    return usual, most, np.bincount(group, minlength=count) - most


def unseen_variance(y: Floats, group: Ints, size: float = 0.0) -> Floats | None:
    """Each row's share in the variance of the events that its group lacks; None if none does.

    ``size`` is an event's square where ``y`` shows none at all.
    """
    count = int(group.max()) + 1
    # The first rows settle it for nearly all data.
    head, sizes = y[:_HEAD], np.bincount(group[:_HEAD], minlength=count)
    ties = len(head) - len(np.unique(head))
    if sizes.min() - ties > EVENTS or _usual(head, group[:_HEAD], count)[2].min() >= EVENTS:
        return None
    usual, same, events = _usual(y, group, count)
    variance = np.zeros(count)
    for k in np.flatnonzero((events < EVENTS) & (same >= EVENTS)):
        steps = y[y != usual[k]] - usual[k]
        square = np.mean(steps**2) if len(steps) else size
        variance[k] = (EVENTS - events[k]) * square / (same[k] + events[k])
    return variance[group] if variance.any() else None


def unseen_in_any(y: Floats, groupings: Iterable[Ints]) -> Floats | None:
    """The most that each row lacks in any of several ways of grouping the rows."""
    found = [x for group in groupings if (x := unseen_variance(y, group)) is not None]
    return np.max(found, axis=0) if found else None
