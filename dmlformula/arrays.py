"""Names for the types of arrays, and small operations on codes and columns."""

from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd

# Shapes and dtypes are given where an array is declared; the aliases only say what it holds.
Floats = np.ndarray[Any, Any]
Ints = np.ndarray[Any, Any]
Mask = np.ndarray[Any, Any]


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


def row_codes(columns: Floats) -> Floats:
    """One number for each row, the same for rows that are identical and else almost never."""
    mixed = np.zeros(len(columns))
    weights = np.random.default_rng(0).uniform(1, 2, columns.shape[1])
    for weight, column in zip(weights, columns.T, strict=True):
        mixed += (column - column[0]) * (weight / (np.ptp(column[:1000]) or abs(column[0]) or 1))
    return mixed
