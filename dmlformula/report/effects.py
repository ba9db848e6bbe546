"""The figures behind the plots of estimates: in a list, along an axis, and over the splits."""

from typing import Any

import numpy as np
import pandas as pd

from ..estimation.record import Record
from . import plots
from .markup import confidence


def plot_effects(record: Record, ax: Any, alpha: float, joint: bool) -> Any:
    """Along the record's axis if it has one, and else a row for each parameter."""
    level, effect = confidence(alpha), record.quantity
    positions = record.positions
    if not positions.axis:
        label = f"{effect}, with {level} {'joint band' if joint else 'interval'}"
        limits, null = record.limits(alpha, joint), int(record.estimand.is_ratio)
        return plots.coefficients(
            record.names, record.params, limits, label, ax, None if record.are_levels else null
        )
    line = pd.DataFrame({"x": positions.values, "effect": record.params})
    line[["lower", "upper", "low", "high"]] = np.hstack(
        [record.limits(alpha), record.limits(alpha, joint=True)]
    )
    if record.model == "lp":
        by_shock = {
            record.treatments[j]: own for j, own in line.groupby(np.array(positions.blocks))
        }
        return plots.curves(by_shock, positions.axis, f"Response of {record.outcome}", level, ax)
    # With a varying base, each earlier period is compared with the one before it.
    before = "Before (one-period changes)" if (line["x"] == positions.base).any() else "Before"
    sides = dict(list(line.groupby(np.where(line["x"] < 0, before, "After"), sort=False)))
    lines = sides if positions.before else {"": line}
    return plots.curves(lines, positions.axis, effect, level, ax, True, positions.base)


def plot_splits(record: Record, ax: Any, parameter: str | None, alpha: float) -> Any:
    """One parameter in each split."""
    j, name = record.pick(parameter)
    margins = record.critical_values(alpha)[j] * record.split_se[:, j]
    overall = [record.params[j], *record.limits(alpha)[j]]
    label = record.quantity_of(name)
    return plots.over_splits(
        record.split_params[:, j], margins, overall, label, confidence(alpha), ax
    )
