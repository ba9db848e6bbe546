"""Which row holds the same unit some periods earlier or later."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..arrays import Ints, Mask
from ..errors import DataError, counted
from .calendar import numbered, on_calendar, period_label
from .columns import Column


@dataclass(frozen=True, eq=False)
class Timeline:
    """The rows' units and periods. Without a ``time``, the rows are one series in their order."""

    n_rows: int
    unit: Column | None = None
    time: Column | None = None

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints, Ints]:
        """The rows that have a unit and a period, in order of both, with those two."""
        unit, period = np.zeros(self.n_rows, dtype=np.int64), np.arange(self.n_rows)
        if self.time is None:
            return period, unit, period
        time = self.time.labels(slice(None))
        code, periods = numbered(time)
        # The user's own order of the periods also says which of them have no row.
        ticks = pd.Index(self.time.levels).get_indexer(periods) if time.ordered else None
        period = np.append(on_calendar(periods) if ticks is None else ticks, -1)[code]
        units = None if self.unit is None else self.unit.labels(slice(None))
        unit = unit if units is None else units.codes.astype(np.int64)
        rows = np.flatnonzero((unit >= 0) & (code >= 0))
        rows = in_order(rows, unit[rows], code[rows], units, periods)
        return rows, unit[rows], period[rows]

    @property
    def order(self) -> Ints:
        """The rows by unit and period."""
        return self._sorted[0]

    def beyond_ends(self, back: int, ahead: int) -> Mask:
        """The rows too near the first or last period of their unit to have such lags or leads."""
        (rows, unit, period), found = self._sorted, np.zeros(self.n_rows, dtype=bool)
        first, last = (np.searchsorted(unit, unit, side) for side in ("left", "right"))
        found[rows] = (period - period[first] < back) | (period[last - 1] - period < ahead)
        return found

    def rows_before(self, count: int) -> Ints:
        """For each row, that of its unit so many periods before, or after if negative; else -1."""
        (rows, unit, period), found = self._sorted, np.full(self.n_rows, -1)
        longest = int(np.ptp(period)) if len(rows) else 0
        if abs(count) <= longest:
            ticks, code = np.unique(period, return_inverse=True)
            earlier = pd.Index(ticks).get_indexer(ticks - count)[code]
            places, wanted = (unit * len(ticks) + x for x in (code, earlier))
            at = np.searchsorted(places, wanted).clip(max=len(rows) - 1)
            found[rows] = np.where((earlier >= 0) & (places[at] == wanted), rows[at], -1)
        if found.max(initial=-1) < 0:
            raise self._too_far(abs(count), longest + 1)
        return found

    def _too_far(self, count: int, span: int) -> DataError:
        apart = f"No two rows{'' if self.unit is None else ' of a unit'} are "
        apart += f"{counted(count, 'period')} apart"
        if count >= span or self.time is None:
            return DataError(f"{apart}: the data span only {counted(span, 'period')}.")
        return DataError(
            f"{apart}. If each value of `{self.time.name}` follows the one before, however long "
            f"after, pass it as `pandas.Categorical(data[{self.time.name!r}], ordered=True)`."
        )

    def first_rows(self, present: Mask) -> Ints:
        """For each row, the earliest of its unit among some that are ``present``; else -1."""
        rows, unit, _ = self._sorted
        first, found = np.full(int(unit.max(initial=0)) + 1, -1), np.full(self.n_rows, -1)
        known = np.flatnonzero(np.asarray(present)[rows])[::-1]
        first[unit[known]] = rows[known]
        found[rows] = first[unit]
        return found


def in_order(
    rows: Ints, unit: Ints, period: Ints, units: pd.Categorical | None, periods: pd.Index
) -> Ints:
    """Some rows sorted by their units and periods, of which no pair may repeat.

    ``units`` and ``periods`` hold the labels of those codes.
    """
    place = unit * len(periods) + period
    order = np.argsort(place, kind="stable")
    if not (repeated := order[1:][np.diff(place[order]) == 0]).size:
        return rows[order]
    when = period_label(periods[period[repeated[0]]])
    if units is None:
        raise DataError(
            f"The period `{when}` has several rows, so these data are not one time series. For a "
            "panel, name the units with `unit=`, or see `dml.plpr`."
        )
    raise DataError(
        f"{len(repeated):,} rows repeat a unit and period, such as unit "
        f"`{units.categories[unit[repeated[0]]]}` in `{when}`. A panel has one row for each; drop "
        "or average the repeats."
    )
