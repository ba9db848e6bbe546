"""Intercepts and slopes by level as well-scaled columns, each held as one number for each row."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, varies_within
from ..data.factors import Grouping


class Block(NamedTuple):
    """One way of grouping the rows, with columns that have length one within each of its levels."""

    codes: Ints
    columns: list[Floats]
    has_intercept: bool
    slopes: list[Floats]
    """The numbers as they were given."""
    earlier: Block | None = None
    """In first differences, what a row has in the columns of the level that it has just left."""

    @property
    def parts(self) -> list[Block]:
        """All that the rows have in its columns."""
        return [self] if self.earlier is None else [self, self.earlier]

    @property
    def n_levels(self) -> int:
        """The number of levels."""
        return 1 + max(int(part.codes.max()) for part in self.parts)

    def leverage(self, weights: Floats) -> Floats:
        """Each row's weight in its own fitted value, if the columns are orthogonal."""
        return weights * sum(column**2 for part in self.parts for column in part.columns)

    def reweighted(self, weights: Floats) -> Block:
        """The same intercepts and slopes, with length one under other weights."""
        assert self.earlier is None
        columns: list[Floats] = []
        for column in self.columns:
            columns.append(_orthonormal(column, columns, self.codes, weights))
        return self._replace(columns=columns)


def blocks_of(factors: Iterable[Grouping], weights: Floats) -> list[Block]:
    """Gather intercepts and slopes by their levels, leaving out intercepts that others imply."""
    blocks: list[Block] = []
    for factor in sorted(factors, key=lambda factor: (bool(factor.slopes), -factor.n_levels)):
        codes, ones = factor.codes.astype(np.intp, copy=False), np.ones(len(weights))
        implied = any(b.has_intercept and not varies_within(b.codes, codes).any() for b in blocks)
        if not factor.slopes:
            if not implied:
                blocks.append(Block(codes, [_orthonormal(ones, [], codes, weights)], True, []))
            continue
        if (block := next((b for b in blocks if np.array_equal(b.codes, codes)), None)) is None:
            blocks.append(block := Block(codes, [], False, []))
        constant = [_orthonormal(ones, [], codes, weights)] if implied else []
        for slope in factor.slopes.values():
            if (column := _orthonormal(slope, constant + block.columns, codes, weights)).any():
                block.columns.append(column)
                block.slopes.append(slope)
    return [block for block in blocks if block.columns]


def _orthonormal(values: Floats, earlier: list[Floats], codes: Ints, weights: Floats) -> Floats:
    """Within each level, the part of some values that is new, of length one; zero if none is."""
    whole = left = np.bincount(codes, weights * values**2)
    # The second round takes out the rounding of the first, which is large for calendar years.
    for column in earlier + earlier:
        values = values - column * np.bincount(codes, weights * column * values)[codes]
        left = np.bincount(codes, weights * values**2)
    return values * (np.where(left > 1e-28 * whole, left, np.inf) ** -0.5)[codes]


def in_differences(block: Block, rows: Ints, weights: Floats) -> Block:
    """The change in a block's columns from the row before, on some rows that have these weights."""
    now, before, count = block.codes[rows], block.codes[rows - 1], block.n_levels
    gained, lost = [], []
    for column in block.columns:
        new = column[rows] - (now == before) * column[rows - 1]
        old = (now != before) * -column[rows - 1]
        squares = np.bincount(now, weights * new**2, count) + np.bincount(
            before, weights * old**2, count
        )
        scale = np.where(squares > 1e-20, squares, np.inf) ** -0.5
        gained.append(new * scale[now])
        lost.append(old * scale[before])
    return Block(now, gained, False, [], Block(before, lost, False, []))
