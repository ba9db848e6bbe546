"""Which rows of the data are used: missing values, and weights of zero."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..errors import DataError, DataWarning, DMLWarning
from ..formula.expressions import missing_rows
from ..frames.columns import Column

MIN_ROWS = 3
MANY_DROPPED = 0.1
"""The share of rows lost to missing values from which the loss is a warning."""


def gaps_in(columns: list[Column], among: Mask | None = None) -> dict[str, int]:
    """How many values each column lacks, in all rows or in some."""
    return {
        name: int(np.count_nonzero(mask if among is None else mask & among))
        for name, mask in missing_rows(columns).items()
    }


def _worst(counts: Mapping[str, int]) -> str:
    """The columns with the most missing values, and their counts."""
    worst = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    return ", ".join(f"`{name}` ({counts[name]:,})" for name in worst[:6])


def check_missing(left: int, n_rows: int, gaps: Mapping[str, int], missing: str) -> None:
    """Refuse missing values if the user asks for that, or if they leave too few rows."""
    where = _worst(gaps)
    if where and missing == "raise":
        raise DataError(f"Values are missing in {where}. Pass `missing='drop'` to drop those rows.")
    if left < MIN_ROWS:
        reason = f" Of {n_rows:,} rows, values are missing in {where}." if where else ""
        raise DataError(f"{f'Only {left}' if left else 'No'} rows are left to fit.{reason}")


def many_dropped(share: float, gaps: Mapping[str, int]) -> Iterator[DMLWarning]:
    """Warn where so many rows are dropped that those left may be another population."""
    if share > MANY_DROPPED:
        yield DataWarning(
            f"{share:.0%} of the rows are dropped, as values are missing in "
            f"{_worst(gaps)}. The estimate is for the other rows only. With "
            "`missing='indicator'` the rows that lack only controls are kept, and `dml.ssm` "
            "allows for outcomes that are missing."
        )


def check_weights(weights: Column, rows: Ints) -> Floats:
    """The weights of some rows, none of them negative."""
    w = weights.numbers(rows, "weights")
    if negative := np.sum(w < 0):
        raise DataError(f"The weights `{weights.name}` are negative in {negative:,} rows.")
    return w


def weighted_rows(rows: Ints, weights: Column | None) -> tuple[Ints, Floats | None]:
    """The rows of positive weight, and their weights scaled to mean one unless all are equal."""
    if weights is None:
        return rows, None
    w = check_weights(weights, rows)
    rows, w = rows[w > 0], w[w > 0]
    if len(rows) < MIN_ROWS:
        raise DataError(f"The weights `{weights.name}` are zero in all but {len(rows)} rows.")
    return rows, w / w.mean() if np.ptp(w) else None
