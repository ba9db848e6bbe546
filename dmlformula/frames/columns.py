"""One column as people store it, read as numbers or as labels."""

import re
import unicodedata
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..arrays import Floats, Ints, Mask
from ..errors import DataError, quoted

Rows = Ints | slice

OFF = {"no", "n", "false", "f", "untreated", "not treated", "control", "controls", "placebo", "off"}
ON = {"yes", "y", "true", "t", "treated", "treatment", "treat", "on"}

_MISSING_MARK = re.compile(
    r"\.[a-z.]?|\?+|[-–—]+|n/a|n\.a\.|#n/a|nan|null|<na>|#\w+[/0]*[!?]|missing", re.IGNORECASE
)
_NUMBER_LIKE = re.compile(
    r"[-+−(<>'=]*\s*[$€£¥]?\s*[-−]?[.,]?\d[\d\s.,'\u2019]*(e[-+]?\d+)?\s*[-%$€£¥)]?", re.I
)
_DATE_LIKE = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[- ]?[a-z]{3}[- ]?\d{2,4})([ T].*)?", re.I
)
_NUMERIC_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DROP_OR_CHANGE = (
    "Drop those rows, or change the transform. For the outcome, dropping would select on it: fit "
    "it in levels, or whether it is positive."
)


class Column:
    """A named variable, positioned like the rows of the data.

    Attributes
    ----------
    is_numeric : bool
        Whether it is stored as numbers or truth values.
    is_categorical : bool
        Whether it is stored as text or as categories.
    is_text : bool
        Whether it is plain text. Such a column may be numbers in disguise, whereas a categorical
        column is what its owner says it is. With ``coded_text``, plain text arrives as categories.
    """

    def __init__(self, name: str, raw: Any, coded_text: bool = False) -> None:
        self.name, self.is_text, self.is_categorical = name, False, False
        dtype = getattr(raw, "dtype", None)
        # Plain numbers skip pandas, whose overhead would be most of a small fit's time.
        self.is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        if self.is_numeric:
            self._array: Any = raw.values if isinstance(raw, pd.Series) else np.asarray(raw)
            return
        values = raw if isinstance(raw, pd.Series) else pd.Series(raw, copy=False)
        values = _unboxed(name, pd.Series(values.array, dtype=values.dtype, copy=False))
        declared = isinstance(values.dtype, pd.CategoricalDtype) and not coded_text
        self.is_text = coded_text or (not declared and types.is_string_dtype(values.dtype))
        self.is_categorical, self.is_numeric = declared or self.is_text, values.dtype.kind in "biuf"
        self._array = (
            _tidy_labels(name, values, declared) if self.is_categorical else values
        ).array

    @property
    def is_boolean(self) -> bool:
        """Whether it is stored as truth values."""
        return bool(self._array.dtype.kind == "b")

    @property
    def stored(self) -> np.ndarray:
        """A column of numbers that lacks none, in its own type."""
        return np.asarray(self._array)

    @property
    def levels(self) -> list[Any]:
        """The categories of a text or categorical column, used or not."""
        return list(self._array.categories) if self.is_categorical else []

    @cached_property
    def missing(self) -> Mask | None:
        """Which rows have no value, or ``None`` if all have one."""
        # Arrow and nullable floats can hold NaN beside their own null.
        floating = self._array.dtype.kind == "f"
        mask = np.isnan(_widened(self._array)) if floating else np.asarray(pd.isna(self._array))
        return mask if mask.any() else None

    def floats(self, rows: Rows) -> Floats | None:
        """Some rows as float64 if they are numbers, also numbers held as text."""
        if self.is_numeric:
            return _widened(self._array[rows])
        if self.is_text:
            values = _used(self._take(rows))
            numbers = self._text_as_numbers(values.cat.categories)
            return None if numbers is None else np.append(numbers, np.nan)[values.cat.codes]
        return None

    def narrow(self, rows: Rows) -> Floats | None:
        """Some rows as they are stored, if these are finite numbers that float64 would widen."""
        if not isinstance(self._array, np.ndarray) or self._array.dtype == float:
            return None
        values = self._array[rows]
        return values if values.dtype.kind != "f" or np.isfinite(values).all() else None

    def read(self, rows: Rows) -> pd.Series:
        """Some rows as float64 if they are numbers, and else as they are stored."""
        floats = self.floats(rows)
        return self._take(rows) if floats is None else pd.Series(floats, copy=False)

    def numbers(self, rows: Rows, what: str) -> Floats:
        """Some rows as finite float64, for a role that takes nothing else."""
        if (floats := self.floats(rows)) is None:
            raise DataError(f"The {what} `{self.name}` must be numbers.")
        check_finite(self.name, floats)
        return floats

    def labels(self, rows: Rows) -> pd.Categorical:
        """Some rows as categories, without unused ones. Whole numbers are labelled as integers."""
        values = self._take(rows)
        if not self.is_categorical:
            codes, levels = pd.factorize(values, sort=True)
            if values.dtype.kind == "f":
                floats = np.asarray(levels, dtype=float)
                check_finite(self.name, floats[~np.isnan(floats)])
                self._check_digits(floats)
                whole = np.all((floats == np.round(floats)) & (np.abs(floats) < 2**53))
                levels = floats.astype(np.int64) if whole else floats
            levels = pd.Index(levels if levels.dtype == np.int64 else list(levels))
            return pd.Categorical.from_codes(codes, levels, validate=False)
        labels = _used(values).array
        if self.is_text:
            self._check_spellings(labels.categories)
            numbers = pd.to_numeric(labels.categories, errors="coerce")
            if not numbers.isna().any():
                labels = labels.reorder_categories(labels.categories[numbers.argsort()])
        return labels

    def codes(self, rows: Rows) -> Ints:
        """Numbers that are equal where some rows are."""
        return self._array.codes[rows] if self.is_categorical else self._take(rows).factorize()[0]

    def take(self, rows: Ints) -> Column:
        """A column of some of the rows."""
        return Column(self.name, self._take(rows), self.is_text)

    def plain(self, rows: Rows) -> pd.Series:
        """Some rows for an expression that treats text as text."""
        return self._take(rows).astype(object) if self.is_text else self.read(rows)

    def _take(self, rows: Rows) -> pd.Series:
        return pd.Series(self._array[rows], copy=False)

    def _check_digits(self, levels: Floats) -> None:
        """Refuse labels so long, and so close, that floating point may have merged some."""
        precision = np.dtype(f"f{self._array.dtype.itemsize}")
        steps = np.spacing(np.abs(levels[1:]).astype(precision))
        if np.any((steps > 1) & (np.diff(levels) <= steps)):
            raise DataError(
                f"`{self.name}` holds identifiers such as {levels[-1]:.0f} as floating-point "
                "numbers, which have too few digits to keep them apart. Read it again as text or "
                "integers, for example with `dtype='Int64'` in `pandas.read_csv`."
            )

    def _text_as_numbers(self, levels: pd.Index) -> np.ndarray | None:
        numbers = np.asarray(pd.to_numeric(levels, errors="coerce"), dtype=float)
        unread = np.isnan(numbers)
        if not unread.any():
            # Leading zeros mark codes, such as postcodes.
            return None if levels.str.fullmatch(r"0\d+").any() else numbers
        words = [level for level in levels[:5000] if not _MISSING_MARK.fullmatch(level)]
        if 2 * sum(bool(_DATE_LIKE.fullmatch(word)) for word in words) > len(words):
            raise date_error(self.name)
        if 2 * sum(bool(_NUMBER_LIKE.fullmatch(word)) for word in words) > len(words):
            raise DataError(
                f"`{self.name}` holds numbers as text, and some cells are not plain numbers: "
                f"{quoted(levels[unread], most=4)}. Convert it, for example with the `decimal=`, "
                "`thousands=` or `na_values=` of `pandas.read_csv`. If these are categories, "
                f"write `C({self.name})`."
            )
        return None

    def _check_spellings(self, levels: pd.Index) -> None:
        keep = f"To keep the levels as they are, convert `{self.name}` with `.astype('category')`."
        if marks := [level for level in levels if _MISSING_MARK.fullmatch(level)]:
            raise DataError(
                f"`{self.name}` has cells that read {quoted(marks)}, which may stand for missing "
                f"values. If they do, replace them with NaN. {keep}"
            )
        folded = levels.str.normalize("NFKC").str.casefold().str.rstrip(".,;")
        if folded.has_duplicates:
            twins = levels[folded == folded[folded.duplicated()][0]]
            raise DataError(
                f"`{self.name}` has levels that differ only in letter case, width or a final stop: "
                f"{quoted(twins)}. If they are the same, spell them alike, for example with "
                f"`.str.lower()`. {keep}"
            )


def check_finite(name: str, values: np.ndarray) -> None:
    """Refuse infinities, NaN that a transform made, and values whose squares overflow."""
    with np.errstate(all="ignore"):
        if np.dot(values, values) < 1e250:
            return
    if count := np.isinf(values).sum():
        raise DataError(
            f"`{name}` is infinite in {count:,} of {len(values):,} rows, as are the logarithm "
            f"of zero and a division by zero. {_DROP_OR_CHANGE}"
        )
    if count := np.isnan(values).sum():
        raise DataError(
            f"`{name}` is undefined (NaN) in {count:,} rows whose inputs are not missing, as is "
            "the logarithm of a negative number or a value outside all bins. " + _DROP_OR_CHANGE
        )
    raise DataError(
        f"`{name}` is too large to compute with ({np.abs(values).max():.1e}). Rescale it."
    )


def date_error(name: str) -> DataError:
    """The error for dates where a model needs numbers or categories."""
    return DataError(
        f"`{name}` holds dates or times. Turn it into a number, such as a year or a count of "
        f"days, or write `C({name})` for one dummy a date."
    )


def _widened(array: Any) -> Floats:
    if isinstance(array, np.ndarray):
        return array.astype(float, copy=False)
    return array.to_numpy(dtype=float, na_value=np.nan)


def _used(values: pd.Series) -> pd.Series:
    """Drop unused categories; pandas' own method sorts all the rows to find them."""
    counts = np.bincount(values.cat.codes.to_numpy(dtype=np.int64) + 1)[1:]
    levels = values.cat.categories
    if len(counts) == len(levels) and counts.all():
        return values
    return values.cat.set_categories(levels[np.flatnonzero(counts)])


def _unboxed(name: str, values: pd.Series) -> pd.Series:
    """Give numbers and dates that are held as objects, sparsely or by Arrow their own type."""
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind not in "biuf":
        values = values.array.__arrow_array__().to_pandas()
    if values.dtype.kind == "c":
        raise DataError(f"`{name}` holds complex numbers.")
    if values.dtype != object:
        return values
    present = values.notna()
    kind = types.infer_dtype(values[present])
    if kind in _NUMERIC_OBJECTS:
        floats = values.where(present, np.nan).astype(float)
        if kind in ("integer", "decimal") and 2**53 <= floats.abs().max() < np.inf:
            # As text, long identifiers keep every digit, and still read as numbers.
            return values.where(present, None).map(str, na_action="ignore")
        return floats
    if kind in ("date", "datetime", "datetime64"):
        return pd.to_datetime(values, utc=True).dt.tz_localize(None)
    return values


def _tidy_labels(name: str, values: pd.Series, declared: bool) -> pd.Series:
    """Strip labels, read blank ones as missing, and merge the spellings of yes and no."""
    coded = isinstance(values.dtype, pd.CategoricalDtype)
    try:
        codes, levels = (values.cat.codes, values.cat.categories) if coded else values.factorize()
    except TypeError:
        raise DataError(f"`{name}` holds lists or other containers, not single values.") from None
    if declared and types.infer_dtype(levels) != "string":
        return values
    tidy = [" ".join(unicodedata.normalize("NFC", str(x)).split()) or None for x in levels]
    if all(level is None or level.casefold() in OFF | ON for level in tidy):
        spelling = {level.casefold(): level for level in sorted(filter(None, tidy))}
        tidy = [level and spelling[level.casefold()] for level in tidy]
    merged, levels = pd.factorize(np.array(tidy, dtype=object), sort=not declared)
    codes = np.append(merged, -1)[codes]
    ordered = declared and values.cat.ordered
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object), ordered))
