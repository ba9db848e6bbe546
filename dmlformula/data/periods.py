"""The rows of a panel or of a time series, and their dependence over time."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..errors import DataError, FormulaError, OptionError, SmallSampleWarning, quoted
from ..frames.calendar import numbered, period_label, uneven
from ..frames.timeline import in_order
from ..options import check_whole
from .checks.mistakes import LAG_BY_UNIT
from .checks.small_samples import FEW_CLUSTERS
from .design import Design

MAX_LAGS = 10_000


def periods_of(design: Design) -> tuple[Ints, pd.Index]:
    """Each row's period, numbered among all that the data have, and those periods."""
    return numbered(design.index.panel["time"])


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


def by_unit_and_time(design: Design) -> Design:
    """Sort a panel, refusing repeated unit-periods."""
    units, (time, periods) = design.index.panel["unit"], periods_of(design)
    order = in_order(np.arange(design.n), units.codes.astype(np.int64), time, units, periods)
    if shift := design.variables.ungrouped_shift:
        raise FormulaError(
            f"`{shift}` would run from one unit into the next. Instead, {LAG_BY_UNIT}"
        )
    return design.take(order)


def check_units_are_whole(design: Design) -> None:
    """Refuse clusters that cut through the units of a sorted panel."""
    same_unit = np.diff(design.index.panel["unit"].codes) == 0
    if design.clusters and all(np.diff(cluster)[same_unit].any() for cluster in design.clusters):
        raise DataError(
            f"`{design.variables.clusters[0]}` changes within units, but a panel is clustered by "
            "unit or above. Leave `cluster` out, or name a group that units never leave."
        )


def over_time(unit: Any, time: Any, hac: int | None) -> dict[str, Any]:
    """What a model needs to take its rows as a panel or a time series, if they are one."""
    if unit is not None and time is None:
        raise OptionError("`unit=` needs `time=`. Only to cluster by the units, use `cluster=`.")
    if hac is None and time is None:
        return {}
    index = {role: given for role, given in (("unit", unit), ("time", time)) if given is not None}
    return {"index": index, "reshape": partial(in_time, hac), "clusters_units": hac is None}


def in_time(hac: int | None, design: Design, least: int = 0) -> Design:
    """Sort the rows and, unless they are clustered, let them depend on their neighbours in time.

    Without ``hac``, the lags follow from the number of periods and are at ``least`` some number.
    """
    if hac is not None:
        check_whole("hac", hac, 0, MAX_LAGS)
    design = by_unit_and_time(design) if "unit" in design.index.panel else _one_series(design)
    if design.clusters:
        if hac is not None:
            raise OptionError("`hac` and `cluster` cannot be combined; choose one.")
        return design
    times = periods_of(design)[0] if design.index.panel else design.rows
    count = int(np.count_nonzero(np.bincount(times)))
    # Andrews' (1991) bandwidth for a score with an autocorrelation of 0.5.
    lags = min(max(int(1.4 * count ** (1 / 3)), least), count // 4) if hac is None else hac
    if count <= max(lags, 2):
        raise OptionError(f"`hac={lags}` needs more than {count:,} periods.")
    if count < FEW_CLUSTERS:
        is_panel = "unit" in design.index.panel
        advice = " If the units are independent, cluster by them." if is_panel else ""
        design = design.warning(
            SmallSampleWarning(
                f"The standard errors rest on only {count} periods. With fewer than "
                f"{FEW_CLUSTERS} they are unreliable.{advice}"
            )
        )
    return replace(design, index=replace(design.index, lags=lags, times=times))


def _one_series(design: Design) -> Design:
    order, index = np.arange(design.n), design.source.index
    dated = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
    is_sorted = not dated or index.is_monotonic_increasing
    periods = index.unique() if dated else pd.Index([])
    if design.index.panel:
        time, periods = periods_of(design)
        order, is_sorted = in_order(order, 0 * time, time, None, periods), np.diff(time).min() > 0
    if shifted := next(iter(design.variables.by_row), None):
        instead = "`lag`, `lead` and `diff` follow `time=` in any order and across gaps."
        if not is_sorted:
            raise DataError(
                f"`{shifted}` reads neighbouring rows. Sort the data by time first. {instead}"
            )
        if uneven(periods):
            raise DataError(
                f"`{shifted}` reads neighbouring rows, but some periods have no row. Add empty "
                f"rows for them, for example with `reindex`. {instead}"
            )
    return design.take(order)
