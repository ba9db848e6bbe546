"""Controls that some rows lack, under ``missing="indicator"``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..arrays import Ints, Mask
from ..errors import DataError
from ..formula.expressions import Categories, Expression, Value, present_rows

LEVEL = "(missing)"


def imputed(
    controls: Sequence[Expression], rows: Ints, n_rows: int
) -> tuple[dict[str, Value], str]:
    """The values of those controls that some of the rows lack, and a note on them."""
    values, counts = {}, []
    for control in controls:
        present = present_rows(n_rows, control.columns)[rows]
        if not present.any():
            raise DataError(f"`{control.label}` is missing in every row used. Leave it out.")
        if not present.all():
            values[control.label] = _filled(control.label, control.evaluate(rows[present]), present)
            counts.append(f"`{control.label}` ({np.sum(~present):,} rows)")
    note = (
        "Where a control is missing, a number has its median and a flag, and a factor a level of "
        f"its own: {', '.join(counts)}."
    )
    return values, note if counts else ""


def _filled(label: str, value: Value, present: Mask) -> Value:
    place = np.cumsum(present) - 1
    if isinstance(value, Categories):
        levels = [*value.labels.categories, LEVEL]
        codes = np.where(present, value.labels.codes[place], len(levels) - 1)
        return replace(value, labels=pd.Categorical.from_codes(codes, levels, ordered=True))
    filled = {name: np.where(present, x[place], np.median(x)) for name, x in value.items()}
    return filled | {f"{label}[missing]": 1.0 * ~present}


def without_flag(label: str, value: Value) -> Value:
    """A control's value without the flag that marks where it is missing."""
    if isinstance(value, Categories):
        return value
    return {name: x for name, x in value.items() if name != f"{label}[missing]"}
