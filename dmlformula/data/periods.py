"""Periods and their order, and the rows of a panel or of one time series."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..errors import DataError, FormulaError, OptionError, quoted
from ..options import check_whole
from .checks.mistakes import LAG_BY_UNIT
from .design import Design


def periods_of(design: Design) -> tuple[Ints, pd.Index]:
    """Each row's period, numbered among all that the data have, and those periods."""
    return numbered(design.index.panel["time"])


def numbered(time: pd.Categorical) -> tuple[Ints, pd.Index]:
    """Some labels of periods numbered in time's order, and the periods."""
    periods = time.categories
    if not time.ordered:
        if all(isinstance(period, str) for period in periods):
            periods = _read_periods(periods)
        order = periods.argsort()
        time, periods = time.reorder_categories(time.categories[order]), periods[order]
    return time.codes.astype(np.int64), periods


def without_empty_periods(design: Design) -> Design:
    """A period whose rows were all dropped is the same as one that the data never had."""
    time = design.index.panel["time"]
    used = np.bincount(time.codes, minlength=len(time.categories)) > 0
    if used.all():
        return design
    panel = design.index.panel | {"time": time.set_categories(time.categories[used])}
    empty = quoted(map(period_label, time.categories[~used]))
    return replace(design, index=replace(design.index, panel=panel)).noting(
        f"These periods have no usable row: {empty}."
    )


def _read_periods(labels: pd.Index) -> pd.Index:
    """Text that is unmistakably numbers, or dates with the year first."""
    numbers = pd.to_numeric(labels, errors="coerce")
    if not numbers.isna().any():
        return numbers
    if labels.str.fullmatch(r"\d{4}(-\d\d(-\d\d)?|-?[Qq][1-4])").all():
        return labels
    raise DataError(
        f"The periods are text, such as `{labels[0]}`, whose order is unclear. Convert `time` to "
        "numbers, to dates with `pandas.to_datetime`, or to an ordered categorical."
    )


def period_label(period: Any) -> str:
    """A period as it is shown; a date loses its time of midnight."""
    return str(period).removesuffix(" 00:00:00")


def uneven(periods: pd.Index) -> bool:
    """Whether the steps between periods differ by more than the calendar explains."""
    if len(periods) < 3:
        return False
    if isinstance(periods, pd.DatetimeIndex):
        # Months differ in length, and days may skip a long weekend.
        return bool(np.ptp((periods[1:] - periods[:-1]).days) > 6)
    if isinstance(periods, pd.PeriodIndex):
        periods = pd.Index(periods.asi8)
    if periods.dtype.kind not in "iuf":
        return False
    steps = np.diff(periods)
    # Fractions of a year are rounded.
    return bool(np.ptp(steps) > (0.2 * steps.min() if periods.dtype.kind == "f" else 0))


def by_unit_and_time(design: Design) -> Design:
    """Sort a panel, refusing repeated unit-periods and clusters that cut through units."""
    unit, (time, periods) = design.index.panel["unit"].codes.astype(np.int64), periods_of(design)
    position = unit * len(periods) + time
    order = np.argsort(position, kind="stable")
    if (repeated := order[1:][np.diff(position[order]) == 0]).size:
        row = repeated[0]
        raise DataError(
            f"{len(repeated):,} rows repeat a unit and period, such as unit "
            f"`{design.index.panel['unit'][row]}` in `{period_label(periods[time[row]])}`. "
            "A panel has one row for each; drop or average the repeats."
        )
    same_unit = np.diff(unit[order]) == 0
    if design.variables.ungrouped_shift:
        raise FormulaError(
            f"`{design.variables.ungrouped_shift}` would run from one unit into the next. Instead, "
            + LAG_BY_UNIT
        )
    if all(np.diff(cluster[order])[same_unit].any() for cluster in design.clusters):
        raise DataError(
            f"`{design.variables.clusters[0]}` changes within units, but a panel is clustered by "
            "unit or above. Leave `cluster` out, or name a group that units never leave."
        )
    return design.take(order)


def serial(lags: int | None, time: Any) -> dict[str, Any]:
    """What a model needs to take its rows as a time series, if the user asks for that."""
    if lags is None:
        if time is not None:
            raise OptionError(
                "`time` orders a time series, and needs `hac=`. For a panel see `dml.plpr`."
            )
        return {}
    check_whole("hac", lags, 0, 10_000)
    return {"index": {} if time is None else {"time": time}, "reshape": partial(_in_order, lags)}


def _in_order(lags: int, design: Design) -> Design:
    if design.clusters:
        raise OptionError("`hac` and `cluster` cannot be combined; choose one.")
    if lags >= design.n:
        raise OptionError(f"`hac={lags}` needs more than {design.n:,} periods.")
    times = periods_of(design)[0] if design.index.panel else design.rows
    order = np.argsort(times, kind="stable")
    if (repeated := np.flatnonzero(np.diff(times[order]) == 0)).size:
        raise DataError(
            f"The period `{period_label(design.index.panel['time'][order[repeated[0]]])}` has "
            "several rows, but `hac` is for one time series. For a panel use `cluster=` or "
            "`dml.plpr`."
        )
    index, shifted = design.source.index, next(iter(design.variables.shifted), None)
    dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and not design.index.panel
    if design.variables.shifted and (
        (np.diff(times) < 0).any() or (dated and not index.is_monotonic_increasing)
    ):
        raise DataError(f"`{shifted}` reads neighbouring rows. Sort the data by time first.")
    if (
        design.variables.shifted
        and (dated or design.index.panel)
        and uneven(index if dated else periods_of(design)[1])
    ):
        raise DataError(
            f"`{shifted}` reads neighbouring rows, but some periods have no row. Add empty rows "
            "for them, for example with `reindex`."
        )
    design = design.take(order)
    return replace(design, index=replace(design.index, lags=lags, times=times[order]))
