"""The controls as bytes, from their ranks alone, in an order that their content decides."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ...arrays import Floats, Ints, Mask
from ...data.controls import Controls
from ...runtime.workers import Workers
from .machine import entry

MAX_BINS = 256
# A sparse column that is not a dummy (a level times a number) is cut into this many levels.
_SPARSE_BINS = 4
# Bundles that a sparse column tries before it starts its own; more would make bundling quadratic.
_OPEN_BUNDLES = 32
_TILE = 128


class Level(NamedTuple):
    """The rows in which a sparse control is not zero, and is above ``low`` and at most ``high``."""

    control: int
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Bins:
    """Binned controls, without constant or repeated columns (unless nothing else is left).

    Attributes
    ----------
    codes : ndarray
        ``(n, p)`` uint8 in C order.
    start : ndarray
        ``(p + 1,)`` int64, where each column's bins begin when all are laid end to end.
    nominal : ndarray
        ``(p,)`` bool. A nominal column bundles sparse columns that are never set in the same row:
        its code says which one is, and the codes have no order.
    values : dict
        The controls behind the columns whose edges a fit may move to a jump in its target.
    controls, edges : list
        The dense control behind each column that is not nominal, and the edges of its bins.
    bundles : list
        For each nominal column, the levels that its codes stand for, from one.
    """

    codes: Ints
    start: Ints
    nominal: Mask
    values: dict[int, Floats]
    controls: list[int]
    edges: list[Floats]
    bundles: list[list[Level]]


def bin_controls(x: Controls, workers: Workers) -> Bins:
    """Bin the dense columns and bundle the sparse ones."""
    n = x.shape[0]
    edges = workers.map(lambda values: edges_of(values, MAX_BINS), x.dense.T)
    binned = workers.map(lambda j: codes_of(x.dense[:, j], edges[j]), range(len(edges)))
    columns = [codes for codes in binned if codes.any()]
    rows_of = {} if x.sparse is None else _sparse_levels(x.sparse)
    columns, levels = _canonical(columns, rows_of, n)
    bundles, members = _bundle(levels, rows_of, n)
    every = columns + bundles or [np.zeros(n, dtype=np.uint8)]
    start = np.cumsum([0, *(int(codes.max()) + 1 for codes in every)], dtype=np.int64)
    nominal = np.arange(len(every)) >= len(columns)
    position = {id(codes): j for j, codes in enumerate(binned)}
    controls = [position[id(codes)] for codes in columns]
    coarse = {
        j: x.dense[:, controls[j]] for j, codes in enumerate(columns) if codes.max() > MAX_BINS / 4
    }
    return Bins(
        transposed(np.array(every)),
        start,
        nominal,
        coarse,
        controls,
        [edges[j] for j in controls],
        members,
    )


def bin_column(values: Floats, most: int) -> Ints:
    """The bin of each value."""
    return codes_of(values, edges_of(values, most))


def edges_of(values: Floats, most: int) -> Floats:
    """The points midway between bins: one for each value or, if they are too many, quantiles.

    The quantiles follow the arcsine law, so the bins narrow towards both ends: a few extreme rows
    of a skewed control often hold much of the outcome's variance.
    """
    ascending = np.sort(values)
    ends = np.append(np.flatnonzero(ascending[1:] != ascending[:-1]) + 1, len(values))
    if len(ends) > most:
        # A value that many rows share needs one bin, so it must not use up many quantiles.
        counts = np.diff(ends, prepend=0)
        mass = np.cumsum(np.minimum(counts, max(2, len(values) // most)))
        quantiles = np.sin(np.linspace(0, np.pi / 2, most + 1)[1:]) ** 2
        ends = ends[np.unique(np.searchsorted(mass, np.rint(quantiles * mass[-1])))]
    below, above = ascending[ends[:-1] - 1], ascending[ends[:-1]]
    middle = below / 2 + above / 2
    return np.where(middle < above, middle, below)


def codes_of(values: Floats, edges: Floats) -> Ints:
    """How many of some ascending edges lie below each value."""
    codes, padded = np.empty(len(values), dtype=np.uint8), np.full(MAX_BINS, np.inf)
    padded[: len(edges)] = edges
    values = np.ascontiguousarray(values, dtype=float).view()
    # Always read-only, so that the kernel is compiled for one type of array.
    values.flags.writeable = False
    _search(values, padded, codes)
    return codes


@entry
def _search(values: Floats, edges: Floats, codes: Ints) -> None:
    """A bisection without branches, which on unsorted values is ten times as fast as numpy's."""
    for i in range(len(values)):
        value, code = values[i], np.int64(0)
        for bit in range(7, -1, -1):
            code += np.int64(edges[np.uint64(code + (1 << bit) - 1)] < value) << bit
        codes[i] = code


def transposed(codes: Ints) -> Ints:
    """A transposed copy, made in square tiles that stay in the cache."""
    out = np.empty(codes.shape[::-1], dtype=codes.dtype)
    _transpose(codes, out)
    return out


@entry
def _transpose(codes: Ints, out: Ints) -> None:
    for top in range(0, codes.shape[0], _TILE):
        for left in range(0, codes.shape[1], _TILE):
            for j in range(np.uint64(left), np.uint64(min(left + _TILE, codes.shape[1]))):
                for i in range(np.uint64(top), np.uint64(min(top + _TILE, codes.shape[0]))):
                    out[j, i] = codes[i, j]


def _sparse_levels(sparse: csc_array) -> dict[Level, Ints]:
    """The rows of each dummy, and of each bin of the other sparse columns."""
    sparse = sparse.copy()
    sparse.sum_duplicates()
    sparse.eliminate_zeros()
    levels = {}
    for j in np.flatnonzero(np.diff(sparse.indptr)).tolist():
        own = slice(sparse.indptr[j], sparse.indptr[j + 1])
        edges = edges_of(sparse.data[own], _SPARSE_BINS)
        codes = codes_of(sparse.data[own], edges)
        for code, ends in enumerate(itertools.pairwise([-np.inf, *edges.tolist(), np.inf])):
            levels[Level(j, *ends)] = sparse.indices[own][codes == code]
    return {level: rows for level, rows in levels.items() if len(rows) < sparse.shape[0]}


def _canonical(
    columns: list[Ints], rows_of: dict[Level, Ints], n: int
) -> tuple[list[Ints], list[Level]]:
    """Sort the columns and the sparse levels by content, and drop repeats.

    The order breaks ties between splits and meets the random draws, so it must not be the
    formula's. Columns are ranked by their product with a summary of each row, which no reordering
    of rows or columns changes. Only those that tie on it are ranked by their bytes.
    """
    columns = list({codes.tobytes(): codes for codes in columns}.values())
    levels = list({rows.tobytes(): level for level, rows in rows_of.items()}.values())
    summary = np.zeros(n, dtype=np.int64)
    for codes in columns:
        summary += np.square(codes, dtype=np.uint16)
    for rows in map(rows_of.__getitem__, levels):
        summary[rows] += len(rows)
    columns.sort(key=lambda codes: (int(codes @ summary), codes.tobytes()))

    def rank(level: Level) -> tuple[int, int, list[int]]:
        rows = rows_of[level]
        return -len(rows), int(summary[rows].sum()), rows.tolist()

    return columns, sorted(levels, key=rank)


def _bundle(
    levels: list[Level], rows_of: dict[Level, Ints], n: int
) -> tuple[list[Ints], list[list[Level]]]:
    """Pack levels that share no row into byte columns, in which zero stands for none of them."""
    bundles: list[Ints] = []
    filled: dict[int, int] = {}
    members: dict[int, list[Level]] = {}
    for level in levels:
        rows = rows_of[level]
        home = next((b for b in filled if not bundles[b][rows].any()), len(bundles))
        if home == len(bundles):
            bundles.append(np.zeros(n, dtype=np.uint8))
        filled[home] = filled.get(home, 0) + 1
        bundles[home][rows] = filled[home]
        members.setdefault(home, []).append(level)
        if filled[home] == MAX_BINS - 1:
            del filled[home]
        elif len(filled) > _OPEN_BUNDLES:
            del filled[next(iter(filled))]
    return bundles, list(members.values())
