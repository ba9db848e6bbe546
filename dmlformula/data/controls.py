"""The matrix of controls that learners receive, without constants and copies."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csc_array, vstack

from ..arrays import Floats, Ints, Mask, spread_rows, standardised

_DERIVING = threading.RLock()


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

    def take(self, rows: Ints) -> Controls:
        """Some of the rows; no copy is made of all of them in their order."""
        if len(rows) == len(self.dense) and np.array_equal(rows, np.arange(len(rows))):
            return Controls(self.dense, self.sparse, self.names)
        sparse = None if self.sparse is None else self.sparse[rows]
        return Controls(self.dense.T.take(rows, axis=1).T, sparse, self.names)

    def above(self, other: Controls) -> Controls:
        """These rows, followed by others with the same columns."""
        sparse = None if self.sparse is None else vstack([self.sparse, other.sparse], format="csc")
        return Controls(np.asfortranarray(np.vstack([self.dense, other.dense])), sparse, self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Controls, (self.dense, self.sparse, self.names)

    def select(self, columns: Mask) -> Controls:
        """Some of the columns."""
        dense, rest = np.split(columns, [self.dense.shape[1]])
        sparse = (
            self.sparse[:, np.flatnonzero(rest)] if self.sparse is not None and rest.any() else None
        )
        names = tuple(name for name, kept in zip(self.names, columns, strict=True) if kept)
        return Controls(self.dense.T[dense].T, sparse, names)

    def derived[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Build something from the controls once, for all the learners that ask by this key."""
        with _DERIVING:
            if key not in self._derived:
                self._derived[key] = build()
            return self._derived[key]

    def forget(self) -> None:
        """Free what was derived, once a fit is over."""
        self._derived.clear()


def controls_from(
    dense: Floats, sparse: csc_array | None, names: list[str]
) -> tuple[Controls, list[str]]:
    """The controls without constants and copies in other units, and the names of those.

    The columns, in Fortran order, are taken over and may be changed.
    """
    redundant = _redundant(dense)
    kept = [j for j in range(dense.shape[1]) if j not in redundant]
    for position, j in enumerate(kept):
        if position != j:
            dense[:, position] = dense[:, j]
    if sparse is not None:
        sparse.eliminate_zeros()
        filled = np.flatnonzero(np.diff(sparse.indptr))
        kept += list(dense.shape[1] + filled)
        sparse = sparse[:, filled]
    dense = dense[:, : dense.shape[1] - len(redundant)]
    controls = Controls(dense, sparse, tuple(names[j] for j in kept))
    return controls, [names[j] for j in sorted(redundant)]


def with_columns(x: Controls, further: Mapping[str, Floats]) -> Controls:
    """Some controls and any further dense ones, again without constants and copies."""
    count = x.dense.shape[1]
    dense = np.empty((len(x.dense), count + len(further)), order="F")
    for column, values in zip(dense.T, (*x.dense.T, *further.values()), strict=True):
        column[:] = values
    return controls_from(dense, x.sparse, [*x.names[:count], *further, *x.names[count:]])[0]


def _redundant(dense: Floats) -> set[int]:
    sample = standardised(dense[spread_rows(len(dense), 256)])
    marks = np.abs(np.random.default_rng(0).standard_normal(len(sample)) @ sample)
    doubtful = sorted({*np.flatnonzero(marks == 0), *(j for g in _alike(marks) for j in g)})
    if not doubtful:
        return set()
    probe = np.random.default_rng(0).standard_normal(len(dense))
    marks = np.array([abs(probe @ standardised(dense[:, j])) for j in doubtful])
    redundant = {doubtful[j] for j in np.flatnonzero(marks == 0)}
    for group in _alike(marks):
        originals: list[Floats] = []
        for j in sorted({doubtful[k] for k in group} - redundant):
            column = standardised(dense[:, j])
            if any(abs(column @ original) > 1 - 1e-12 for original in originals):
                redundant.add(j)
            else:
                originals.append(column)
    return redundant


def _alike(marks: Floats) -> list[Ints]:
    """Groups of two or more columns whose random projections all but agree."""
    order = np.argsort(marks)
    apart = np.diff(marks[order]) > 1e-6
    groups = [] if apart.all() else np.split(order, np.flatnonzero(apart) + 1)
    return [group for group in groups if len(group) > 1]
