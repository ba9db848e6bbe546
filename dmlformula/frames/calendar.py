"""Labels of periods: their order, and how many periods lie between them."""

from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..errors import DataError

_YEARS = (1500, 2500)
_LONGEST_HOLIDAY = 6
"""The most days from one trading day to the next; a longer break is a gap in the data."""


def numbered(time: pd.Categorical) -> tuple[Ints, pd.Index]:
    """Some labels of periods numbered in time's order, and the periods."""
    periods = time.categories
    if not time.ordered:
        if all(isinstance(period, str) for period in periods):
            periods = _read_periods(periods)
        order = periods.argsort()
        time, periods = time.reorder_categories(time.categories[order]), periods[order]
    return time.codes.astype(np.int64), periods


def _read_periods(labels: pd.Index) -> pd.Index:
    """Text that is unmistakably numbers, or dates with the year first."""
    numbers = pd.to_numeric(labels, errors="coerce")
    if not numbers.isna().any():
        return numbers
    if _are_dates(labels):
        return labels
    raise DataError(
        f"The periods are text, such as `{labels[0]}`, whose order is unclear. Convert `time` to "
        "numbers, to dates with `pandas.to_datetime`, or to an ordered categorical."
    )


def _are_dates(labels: pd.Index) -> bool:
    return bool(labels.astype(str).str.fullmatch(r"\d{4}(-\d\d(-\d\d)?|-?[Qq][1-4])").all())


def period_label(period: Any) -> str:
    """A period as it is shown; a date loses its time of midnight."""
    return str(period).removesuffix(" 00:00:00")


def uneven(periods: pd.Index) -> bool:
    """Whether the calendar has a period between two of these."""
    return bool((np.diff(on_calendar(periods)) != 1).any())


def on_calendar(periods: pd.Index) -> Ints:
    """Ascending periods counted from the first, in the longest step that reaches them all."""
    if len(periods) < 3:
        return np.arange(len(periods))
    if periods.dtype.kind == "f":
        # Fractions of a year are rounded.
        steps = np.diff(periods)
        ticks = np.cumsum([0, *np.rint(steps / np.mean(steps[steps < 1.2 * steps.min()]))])
    elif periods.dtype.kind in "iu":
        ticks = _coded_dates(periods.to_numpy(dtype=np.int64))
    elif isinstance(periods, pd.DatetimeIndex):
        ticks = _dates(periods)
    elif isinstance(periods, pd.PeriodIndex):
        ticks = _dates(periods.to_timestamp())
    elif isinstance(periods, pd.TimedeltaIndex):
        ticks = periods.asi8
    elif _are_dates(periods):
        ticks = _dates(pd.DatetimeIndex([pd.Period(label).start_time for label in periods]))
    else:
        ticks = np.arange(len(periods))
    return _in_steps(ticks)


def _in_steps(ticks: Ints) -> Ints:
    ticks = (ticks - ticks[0]).astype(np.int64)
    return ticks // max(np.gcd.reduce(ticks), 1)


def _coded_dates(codes: Ints) -> Ints:
    """Read 20014 as a quarter, 200112 as a month and 20011231 as a day, if all codes are such."""
    for scale, parts in ((10, 4), (100, 12), (10_000, 1231)):
        year, part = np.divmod(codes, scale)
        if np.all((year >= _YEARS[0]) & (year <= _YEARS[1]) & (part >= 1) & (part <= parts)):
            if parts <= 12:
                return year * parts + part
            days = pd.to_datetime(codes.astype(str), format="%Y%m%d", errors="coerce")
            return codes if days.hasnans else _dates(days)
    return codes


def _dates(dates: pd.DatetimeIndex) -> Ints:
    """By the calendar or by the clock, whichever leaves the fewer periods empty."""
    grids = map(_in_steps, (_by_calendar(dates), dates.tz_localize(None).asi8))
    return min((x for x in grids if (np.diff(x) > 0).all()), key=lambda ticks: ticks[-1])


def _by_calendar(dates: pd.DatetimeIndex) -> Ints:
    """Count in the coarsest unit that tells the dates apart, as months differ in length."""
    local = dates.tz_localize(None)
    for unit in ("Y", "Q", "M", "W", "D"):
        if np.diff(ticks := local.to_period(unit).asi8).all():
            break
    else:
        return dates.asi8
    if unit == "D" and local.day_of_week.max() < 5:
        return np.cumsum([0, *np.where(np.diff(ticks) <= _LONGEST_HOLIDAY, 1, _weekdays(local))])
    return ticks


def _weekdays(dates: pd.DatetimeIndex) -> Ints:
    days = dates.to_numpy().astype("datetime64[D]")
    return np.busday_count(days[:-1], days[1:])
