"""The largest designs that are accepted; anything larger is refused before it is allocated."""

from .errors import DataError

MAX_COLUMNS = 100_000
"""Columns of controls, after expansion."""
MAX_VALUES = 2_000_000_000
"""Stored values in one matrix: 16 GB. Dummies of a factor with many levels count once a row."""
MAX_PARAMETERS = 500
"""Columns of treatments or of instruments, groups, and basis functions."""
MAX_CELLS = 2_500
"""Group-time effects in ``did``."""
MAX_DEGREE = 1_000
"""The degree of ``poly`` and the degrees of freedom of a spline."""


def check_size(what: str, rows: int, columns: int, stored: int, most: int = MAX_COLUMNS) -> None:
    """Refuse a matrix with too many columns or too many stored values."""
    if columns > most or stored > MAX_VALUES:
        raise DataError(
            f"The {what} would have {columns:,} columns on {rows:,} rows "
            f"({8e-9 * stored:,.1f} GB of memory), which is too large. The limits are {most:,} "
            f"columns and {8e-9 * MAX_VALUES:.0f} GB. Use fewer variables, levels or interactions."
        )
