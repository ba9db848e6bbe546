"""The controls as bytes, from their ranks alone, in an order that their content decides."""

from abc import ABC
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.sparse import csc_array

from ...arrays import Floats, Ints, Mask
from ...data.controls import Controls
from ...runtime.workers import Workers
from ..base import Learner

MAX_BINS = 256
# A sparse column that is not a dummy (a level times a number) is cut into this many levels.
_SPARSE_BINS = 4
# Bundles that a sparse column tries before it starts its own; more would make bundling quadratic.
_OPEN_BUNDLES = 32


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
    """

    codes: Ints
    start: Ints
    nominal: Mask
    values: dict[int, Floats]


class BinnedLearner(Learner, ABC):
    """A learner that works on the binning which all tree learners share."""

    sharpens: ClassVar[bool] = False

    def prepare(self, x: Controls, workers: Workers) -> Bins:
        """Bin the controls, unless another tree learner already has."""
        bins = x.derived(Bins, lambda: bin_controls(x, workers))
        return bins if self.sharpens else replace(bins, values={})


def bin_controls(x: Controls, workers: Workers) -> Bins:
    """Bin the dense columns and bundle the sparse ones."""
    n = x.shape[0]
    binned = workers.map(lambda values: bin_column(values, MAX_BINS), x.dense.T)
    columns = [codes for codes in binned if codes.any()]
    levels = [] if x.sparse is None else _sparse_levels(x.sparse)
    columns, levels = _canonical(columns, levels, n)
    bundles = _bundle(levels, n)
    every = columns + bundles or [np.zeros(n, dtype=np.uint8)]
    start = np.cumsum([0, *(int(codes.max()) + 1 for codes in every)], dtype=np.int64)
    nominal = np.arange(len(every)) >= len(columns)
    origin = {id(codes): values for codes, values in zip(binned, x.dense.T, strict=True)}
    coarse = {j: origin[id(codes)] for j, codes in enumerate(columns) if codes.max() > MAX_BINS / 4}
    return Bins(np.ascontiguousarray(np.array(every).T), start, nominal, coarse)


def bin_column(values: Floats, most: int) -> Ints:
    """Give each distinct value a bin or, if they are too many, cut at quantiles.

    The quantiles follow the arcsine law, so the bins narrow towards both ends: a few extreme rows
    of a skewed control often hold much of the outcome's variance.
    """
    order = np.argsort(values)
    ascending = values[order]
    ends = np.append(np.flatnonzero(ascending[1:] != ascending[:-1]) + 1, len(values))
    if len(ends) > most:
        # A value that many rows share needs one bin, so it must not use up many quantiles.
        counts = np.diff(ends, prepend=0)
        mass = np.cumsum(np.minimum(counts, max(2, len(values) // most)))
        quantiles = np.sin(np.linspace(0, np.pi / 2, most + 1)[1:]) ** 2
        ends = ends[np.unique(np.searchsorted(mass, np.rint(quantiles * mass[-1])))]
    codes = np.empty(len(values), dtype=np.uint8)
    codes[order] = np.repeat(np.arange(len(ends), dtype=np.uint8), np.diff(ends, prepend=0))
    return codes


def _sparse_levels(sparse: csc_array) -> list[Ints]:
    """The rows of each dummy, and of each bin of the other sparse columns."""
    sparse = sparse.copy()
    sparse.sum_duplicates()
    sparse.eliminate_zeros()
    levels = []
    for low, high in zip(sparse.indptr[:-1], sparse.indptr[1:], strict=True):
        if high > low:
            codes = bin_column(sparse.data[low:high], _SPARSE_BINS)
            levels += [sparse.indices[low:high][codes == code] for code in range(codes.max() + 1)]
    return [rows for rows in levels if len(rows) < sparse.shape[0]]


def _canonical(columns: list[Ints], levels: list[Ints], n: int) -> tuple[list[Ints], list[Ints]]:
    """Sort the columns and the sparse levels by content, and drop repeats.

    The order breaks ties between splits and meets the random draws, so it must not be the
    formula's. Columns are ranked by their product with a summary of each row, which no reordering
    of rows or columns changes. Only those that tie on it are ranked by their bytes.
    """
    columns = list({codes.tobytes(): codes for codes in columns}.values())
    levels = list({rows.tobytes(): rows for rows in levels}.values())
    summary = np.zeros(n, dtype=np.int64)
    for codes in columns:
        summary += np.square(codes, dtype=np.uint16)
    for rows in levels:
        summary[rows] += len(rows)
    columns.sort(key=lambda codes: (int(codes @ summary), codes.tobytes()))
    levels.sort(key=lambda rows: (-len(rows), int(summary[rows].sum()), rows.tolist()))
    return columns, levels


def _bundle(levels: list[Ints], n: int) -> list[Ints]:
    """Pack levels that share no row into byte columns, in which zero stands for none of them."""
    bundles: list[Ints] = []
    filled: dict[int, int] = {}
    for rows in levels:
        home = next((b for b in filled if not bundles[b][rows].any()), len(bundles))
        if home == len(bundles):
            bundles.append(np.zeros(n, dtype=np.uint8))
        filled[home] = filled.get(home, 0) + 1
        bundles[home][rows] = filled[home]
        if filled[home] == MAX_BINS - 1:
            del filled[home]
        elif len(filled) > _OPEN_BUNDLES:
            del filled[next(iter(filled))]
    return bundles
