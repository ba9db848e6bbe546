"""``lag``, ``lead`` and ``diff``: the values of other periods of the same unit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..errors import FormulaError
from ..frames.timeline import Timeline
from ..limits import MAX_DEGREE
from .transforms import Coded

NAMES = ("lag", "lead", "diff")


@dataclass
class Lags:
    """The three functions on the rows of some data, for one expression.

    Attributes
    ----------
    asked : set of int
        The numbers of periods that the expression has looked back; negative for leads.
    absent : ndarray or False
        The rows for which one of those periods has no value.
    """

    timeline: Timeline
    asked: set[int] = field(default_factory=set)
    absent: Any = False

    def lag(self, x: Any, k: Any = 1, *, offset: Any = None) -> Any:
        """x, k periods before; a column for each of several k. formulaic calls k ``offset``."""
        return _for_each(k if offset is None else offset, lambda count: self._before(x, count))

    def lead(self, x: Any, k: Any = 1) -> Any:
        """x, k periods later."""
        return _for_each(k, lambda count: self._before(x, -count))

    def diff(self, x: Any, k: Any = 1) -> Any:
        """The change in x over k periods."""
        return _for_each(k, lambda count: 1.0 * x - self._before(x, count))

    def since_first(self, x: Any) -> Any:
        """The change since the unit's first value, from which that over any periods follows."""
        return 1.0 * x - _taken(x, self.timeline.first_rows(pd.notna(x)))

    def _before(self, x: Any, count: int) -> Any:
        self.asked.add(count)
        rows = self.timeline.rows_before(count)
        gaps = np.asarray(pd.isna(x)) if isinstance(x, pd.Series) else np.zeros(len(rows), bool)
        self.absent = self.absent | (rows < 0) | gaps[rows]
        return _taken(x, rows)


def _for_each(k: Any, column: Callable[[int], Any]) -> Any:
    counts = np.ravel(k[: MAX_DEGREE + 1] if isinstance(k, range) else k)
    if counts.dtype.kind not in "iuf" or not 0 < len(counts) <= MAX_DEGREE or (counts % 1).any():
        raise FormulaError(
            f"The periods must be a whole number, or a list of up to {MAX_DEGREE:,} of them."
        )
    columns = {int(count): column(int(count)) for count in counts}
    return columns if np.ndim(k) else columns[int(k)]


def _taken(x: Any, rows: Ints) -> Any:
    """Some rows of whatever an expression gives, and a missing value for row -1."""
    x = getattr(x, "__wrapped__", x)
    if isinstance(x, Coded):
        return replace(x, values=_taken(x.values, rows))
    if isinstance(x, dict):
        return {key: _taken(own, rows) for key, own in x.items() if not str(key).startswith("__")}
    if np.ndim(x) == 2:
        return np.where(rows[:, None] < 0, np.nan, np.asarray(x, dtype=float)[rows])
    values = pd.Series(x)
    values = values.astype(float) if values.dtype.kind in "biu" else values
    return pd.Series(values.array.take(rows, allow_fill=True))
