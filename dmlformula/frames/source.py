"""Where a formula's names are looked up: a frame's columns and its index."""

import copy
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ..errors import DataError, FormulaError, suggest
from .columns import Column
from .timeline import Timeline

UNNAMED = re.compile(r"Unnamed: \d+|")
"""What readers call a column without a header: a saved index, or a trailing separator."""
_SHORT = 2_000


def tidy_header(header: Any) -> str:
    """A column's name as text, without surrounding spaces or a byte-order mark."""
    return str(header).strip().lstrip("\ufeff")


class Source:
    """A user's frame as it was at the call. It is only ever read.

    Attributes
    ----------
    index : pandas.Index
        The frame's own, or the row numbers of a frame that has none.
    names : list of str
        The columns, as text and without surrounding spaces.
    timeline : Timeline
        What ``lag`` follows.
    """

    def __init__(self, data: Any) -> None:
        self._sample: Any = None
        if isinstance(data, dict):
            is_one_row = data and all(map(np.isscalar, data.values()))
            data = pd.DataFrame([data] if is_one_row else data)
        if isinstance(data, pd.DataFrame):
            self._frame, self.index = data.copy(deep=False), data.index
            # pandas would copy the attributes deeply for each column that is read.
            headers, self._frame.attrs = data.columns.tolist(), {}
        else:
            frame = nw.from_native(data, pass_through=True)
            frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
            if not isinstance(frame, nw.DataFrame):
                raise DataError(
                    "`data` must be a pandas, polars, Arrow or dask frame, or the path of Parquet "
                    f"files, not {type(data).__name__}."
                )
            self._frame, self.index = frame.clone().to_native(), pd.RangeIndex(len(frame))
            headers = frame.columns
            self._sample = frame[self._sampled()]
        self.names = [tidy_header(header) for header in headers]
        self._headers = headers
        self._positions: dict[str, list[int]] = {}
        for position, (header, name) in enumerate(zip(headers, self.names, strict=True)):
            for spelling in {str(header), name}:
                self._positions.setdefault(spelling, []).append(position)
        self._columns: dict[str, Column] = {}
        self.timeline = Timeline(len(self))

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._positions or name in self.index.names

    def column(self, name: str) -> Column:
        """A column or a level of the index, by name."""
        if name not in self._columns:
            positions = self._positions.get(name, [])
            if len(positions) > 1:
                raise DataError(f"The data have {len(positions)} columns named `{name}`.")
            if positions:
                column = self._fetch(positions[0])
            elif name in self:
                column = Column(name, self.index.get_level_values(name))
            else:
                raise self.unknown(name)
            self._columns[name] = column
        return self._columns[name]

    def _sampled(self) -> Any:
        return np.linspace(0, len(self) - 1, min(len(self), 256)).astype(int)

    def check_unchanged(self, names: Iterable[str]) -> None:
        """A polars or Arrow frame may share its memory with arrays that have since been edited."""
        for name in () if self._sample is None else self._positions.keys() & set(names):
            at = self._positions[name][0]
            now = nw.from_native(self._frame)[:, at][self._sampled()]
            if repr(now.to_list()) != repr(self._sample[:, at].to_list()):
                raise DataError(
                    f"`{name}` has changed since the fit, through an array or frame that shares "
                    "its memory. Fit the model again."
                )

    def replacing(self, columns: list[Column]) -> Source:
        """The same frame with other values in some columns."""
        other = copy.copy(self)
        other._columns = self._columns | {column.name: column for column in columns}
        return other

    def indexed(self, index: Mapping[str, Any]) -> Source:
        """The same frame, with its "unit" and "time" if it has any."""
        other = copy.copy(self)
        columns = {role: self.variable(role, given) for role, given in index.items()}
        other.timeline = Timeline(len(self), **columns)
        return other

    def variable(self, what: str, given: Any) -> Column:
        """An option that is either a column's name or one value for each row."""
        if isinstance(given, Column):
            return given
        if isinstance(given, str | int):
            return self.column(str(given))
        series = nw.from_native(given, allow_series=True, pass_through=True)
        if isinstance(series, nw.Series) and not isinstance(given, pd.Series):
            self._check_length(what, len(series))
            return _foreign_column(series.name or what, series)
        values = self.aligned(what, given)
        if values.ndim == 2 and values.shape[1] == 1:
            values = np.asarray(values)[:, 0]
        if values.ndim != 1:
            raise DataError(f"`{what}` must be a column's name or one value for each row.")
        name = getattr(given, "name", None)
        return Column(name if isinstance(name, str) and name else what, values)

    def aligned(self, what: str, values: Any) -> Any:
        """Line values up with the rows: pandas objects by their index, others by position."""
        if isinstance(values, pd.Series | pd.DataFrame):
            if values.index.equals(self.index):
                return values
            if values.index.is_unique and self.index.isin(values.index).all():
                return values.reindex(self.index)
            raise DataError(
                f"The index of `{what}` does not match the data's. Make it a column of the data, "
                "or pass `.to_numpy()` to line it up by position."
            )
        if not isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
            listed = isinstance(values, list | tuple) and np.ndim(values[:1]) == 1
            values = pd.Series(values, dtype=object) if listed else np.asarray(values)
        self._check_length(what, len(values) if values.ndim else 1)
        return values

    def _check_length(self, what: str, count: int) -> None:
        if count != len(self):
            raise DataError(f"`{what}` has {count:,} values, but the data have {len(self):,} rows.")

    def unknown(self, name: str) -> FormulaError:
        """The error for a name that is not a column, with the likely reason."""
        problem = f"`{name}` is not a column of the data."
        if name.startswith("i.") and name[2:] in self:
            return FormulaError(f"{problem} For its dummies write `C({name[2:]})`.")
        for header in self.names:
            for separator in ";\t|, ":
                pieces = [piece.strip("\"' ") for piece in header.split(separator)]
                if len(pieces) > max(1, len(self.names)) and name in pieces:
                    return FormulaError(
                        f"{problem} It is part of the header `{header}`, so the file was read "
                        f"with the wrong separator. Read it with `sep={separator!r}`."
                    )
        if self._is_in_first_rows(name):
            return FormulaError(
                f"{problem} It stands in one of the first rows, so the file has title rows above "
                "its header. Read it with `skiprows=` or `header=`."
            )
        if nearest := suggest(name, [name.strip("\"'") for name in self.names]):
            quoted = any(header.strip("\"'") == name for header in self.names)
            advice = " Its header has quotes: read the file with `skipinitialspace=True`."
            return FormulaError(problem + (advice if quoted else nearest))
        shown = ", ".join(self.names[:20]) + (", ..." if len(self.names) > 20 else "")
        return FormulaError(f"{problem} The columns are: {shown}.")

    def _is_in_first_rows(self, name: str) -> bool:
        if not isinstance(self._frame, pd.DataFrame):
            return False
        top = self._frame.iloc[:20, :200]
        cells = [*top.to_numpy(dtype=object).ravel(), *np.ravel(top.index.tolist())]
        return any(
            name in (piece.strip("\"' ") for piece in re.split("[;\t]", cell))
            for cell in cells
            if isinstance(cell, str)
        )

    def _fetch(self, position: int) -> Column:
        name = self.names[position]
        if not isinstance(self._frame, pd.DataFrame):
            return _foreign_column(name, nw.from_native(self._frame, eager_only=True)[:, position])
        if self._table is not None:
            return Column(name, self._table[:, position])
        # By label is several times the quicker, but needs labels that tell columns apart.
        if self._frame.columns.is_unique and isinstance(self._headers[position], str):
            return Column(name, self._frame[self._headers[position]])
        return Column(name, self._frame.iloc[:, position])

    @cached_property
    def _table(self) -> np.ndarray | None:
        """A short frame of floats as one array, since pandas is slow to hand out each column."""
        is_short = len(self) < max(self._frame.shape[1], _SHORT)
        return (
            self._frame.to_numpy()
            if is_short and {*self._frame.dtypes} == {np.dtype(float)}
            else None
        )


def _foreign_column(name: str, series: Any) -> Column:
    """A polars or Arrow column. Its own library codes the labels, with no Python object a row."""
    kind = series.dtype
    if kind in (nw.Int128, nw.UInt128):
        return Column(name, pd.Series(series.to_list(), dtype=object))
    if kind.is_integer() and series.null_count():
        # By way of floats, long identifiers would lose their last digits.
        numbers, absent = series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        return Column(name, pd.arrays.IntegerArray(numbers, absent))
    if getattr(getattr(series.to_native(), "type", None), "ordered", False):
        return Column(name, series.to_native().to_pandas())
    if kind not in (nw.String, nw.Categorical, nw.Enum):
        return Column(name, series.to_numpy())
    if kind == nw.Categorical and not isinstance(next(iter(series.drop_nulls().head(1)), ""), str):
        return Column(name, pd.Categorical(series.to_list()))
    text, ordered = series.cast(nw.String), isinstance(kind, nw.Enum)
    levels = list(kind.categories) if ordered else sorted(text.drop_nulls().unique().to_list())
    codes = np.full(len(text), -1)
    if levels:
        coded = text.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int64)
        codes = coded.fill_null(-1).to_numpy()
    return Column(name, pd.Categorical.from_codes(codes, levels, ordered), kind == nw.String)
