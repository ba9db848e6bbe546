"""Dropping controls that are constant or repeat another, so that they change no result."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from scipy.sparse import csc_array

from ..arrays import Controls, Floats, Ints

SAMPLE = 2_000
"""Checks look at this many rows first, and at all rows only where these leave a doubt."""


@lru_cache(maxsize=8)
def spread_rows(n_rows: int, most: int = SAMPLE) -> Ints:
    """At most so many rows, in order, drawn alike on every call from all over the data."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def standardised(columns: Floats) -> Floats:
    """Columns centred and of length one; a column that varies only by rounding becomes zero."""
    centred = columns - columns[0]
    centred -= centred.mean(axis=0)
    length = np.sqrt(np.einsum("i...,i...->...", centred, centred))
    rounding = 1e-15 * np.sqrt(len(columns)) * np.abs(columns[0])
    centred /= np.where(length > rounding, length, np.inf)
    return centred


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


def row_codes(columns: Floats) -> Floats:
    """One number for each row, the same for rows that are identical and else almost never."""
    mixed = np.zeros(len(columns))
    weights = np.random.default_rng(0).uniform(1, 2, columns.shape[1])
    for weight, column in zip(weights, columns.T, strict=True):
        mixed += (column - column[0]) * (weight / (np.ptp(column[:1000]) or abs(column[0]) or 1))
    return mixed
