"""Array type names, codes of factors, and the matrix of controls that learners receive."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

# Shapes and dtypes are given where an array is declared; the aliases only say what it holds.
Floats = np.ndarray[Any, Any]
Ints = np.ndarray[Any, Any]
Mask = np.ndarray[Any, Any]

T = TypeVar("T")

_DERIVING = threading.RLock()


def crossed(first: Ints, second: Ints) -> Ints:
    """Codes from zero for the combinations of two sets of codes."""
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]


def partitions(columns: Floats) -> list[Ints]:
    """The groups of rows that some columns' zeros mark, as codes.

    Columns that saturate their combinations, as a factor's dummies do, give one set of groups.
    Columns that only add up give one each, since their combinations have no parameters.
    """
    given = (column != 0 for column in columns.T)
    marks = [rows.astype(np.int8) for rows in given if np.count_nonzero(~rows) > 2]
    joint = reduce(crossed, marks) if marks else np.zeros(len(columns), dtype=np.int8)
    return [joint] if joint.max() <= len(marks) + 1 else marks


def is_dummy(values: Floats) -> bool:
    """Whether all values are 0 or 1; the first rows settle it for most."""
    return all(((part == 0) | (part == 1)).all() for part in (values[:100], values))


def effective_size(weights: Floats) -> float:
    """How many equal weights would give the same precision (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def varies_within(codes: Ints, values: Any) -> Mask:
    """For each level of a factor, whether its rows differ in some values."""
    one = np.empty(int(codes.max()) + 1, dtype=values.dtype)
    one[codes] = values
    return np.bincount(codes, one[codes] != values) > 0


@dataclass(frozen=True, eq=False)
class Controls:
    """The expanded controls: finite, in the user's units, without an intercept.

    Attributes
    ----------
    dense : ndarray
        ``(n, p)`` float64 in Fortran order. Never written to. It may have no columns.
    sparse : scipy.sparse.csc_array or None
        Further columns that are mostly zero: the terms of factors with many levels.
    names : tuple of str
        The dense columns' names, then the sparse ones'.
    """

    dense: Floats
    sparse: csc_array | None = None
    names: tuple[str, ...] = ()
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows, and dense and sparse columns together."""
        n, p = self.dense.shape
        return n, p + (0 if self.sparse is None else self.sparse.shape[1])

    def take(self, rows: Ints) -> "Controls":
        """Some of the rows; no copy is made of all of them in their order."""
        if len(rows) == len(self.dense) and np.array_equal(rows, np.arange(len(rows))):
            return Controls(self.dense, self.sparse, self.names)
        sparse = None if self.sparse is None else self.sparse[rows]
        return Controls(self.dense.T.take(rows, axis=1).T, sparse, self.names)

    def select(self, columns: Mask) -> "Controls":
        """Some of the columns."""
        dense, rest = np.split(columns, [self.dense.shape[1]])
        sparse = (
            self.sparse[:, np.flatnonzero(rest)] if self.sparse is not None and rest.any() else None
        )
        names = tuple(name for name, kept in zip(self.names, columns, strict=True) if kept)
        return Controls(np.asfortranarray(self.dense[:, dense]), sparse, names)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from the controls once, for all the learners that ask by this key."""
        with _DERIVING:
            if key not in self._derived:
                self._derived[key] = build()
            return self._derived[key]

    def forget(self) -> None:
        """Free what was derived, once a fit is over."""
        self._derived.clear()
