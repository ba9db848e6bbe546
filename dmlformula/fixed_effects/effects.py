"""Least squares on the intercepts and slopes of any number of levels, without their dummies.

The normal equations are solved by conjugate gradients. Where few rows link two large factors, as
with workers and firms, ``within`` supplies the preconditioner that makes this quick. Its own solver
is not used: it adds up in whichever order its threads finish, so the last digits would vary.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
lazy import within
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.sparse.linalg import LinearOperator, cg
lazy from within import config

from ..arrays import Floats, Ints, varies_within
from ..data.factors import Grouping
from ..errors import IdentificationError
from ..limits import check_size
from ..runtime.workers import Workers, current_workers, stop_if_cancelled
from .blocks import Block, blocks_of

# Shares of a column's length: the error left in the normal equations, and what is only rounding.
_TOLERANCE, _NOTHING = 1e-11, 1e-7
_MOST_STEPS = 20_000
# A factor with this few levels costs about as few steps, however poorly it is linked.
_FEW_LEVELS = 100
# With fewer rows, handing a column to another thread costs more than solving it.
_FEW_ROWS = 50_000


class Effects:
    """The fixed effects of some blocks, and a constant."""

    def __init__(self, blocks: Sequence[Block], weights: Floats) -> None:
        n, self.weights = len(weights), weights
        if not any(block.has_intercept for block in blocks):
            blocks = [*blocks, *blocks_of([Grouping(np.zeros(n, dtype=np.intp), "", {})], weights)]
        self.blocks = blocks
        self._kept: list[tuple[Floats, Floats]] = []

        # Each block's first column, and for every row the place and value of each of its entries.
        spans, places, values, width = [], [], [], 0
        for block in blocks:
            count = block.n_levels
            spans.append(slice(width, width + count))
            for part in block.parts:
                places += [
                    (part.codes + width + k * count).astype(np.int32)
                    for k in range(len(part.columns))
                ]
                values += part.columns
            width += count * len(block.columns)
        check_size("fixed effects", n, len(values), n * len(values))
        starts = np.arange(n + 1, dtype=np.int32) * len(values)
        entries = np.column_stack(values).ravel(), np.column_stack(places).ravel(), starts
        self._columns = sparse.csr_array(entries, shape=(n, width))
        half = sparse.eye_array(width, format="csr") / 2
        for i, j in combinations(range(len(values)), 2):
            products = weights * values[i] * values[j]
            half += sparse.csr_array((products, (places[i], places[j])), shape=half.shape)
        self._gram = half + half.T

        large = [
            (block.codes, np.arange(span.start, span.stop))
            for block, span in zip(blocks, spans, strict=True)
            if block.has_intercept and block.n_levels > _FEW_LEVELS
        ]
        # Among well-linked levels the preconditioner is needless, and also costs the most to build.
        pairs = combinations(large, 2) if large[1:] and not self._converges_quickly() else ()
        self._links = [_Link(*pair, weights) for pair in pairs]

    def reweighted(self, weights: Floats) -> Effects:
        """The same effects under other weights, such as those that trimming leaves."""
        if np.array_equal(weights, self.weights):
            return self
        return Effects([block.reweighted(weights) for block in self.blocks], weights)

    def _converges_quickly(self) -> bool:
        sums = self._gram @ np.random.default_rng(0).standard_normal(self._gram.shape[0])
        return not cg(self._gram, sums, rtol=1e-5, maxiter=20)[1]

    @cached_property
    def rank(self) -> int:
        """The degrees of freedom that the effects take."""
        columns = sum(block.leverage(self.weights).sum() for block in self.blocks)
        return round(columns) - self.redundant(range(len(self.blocks)))

    def redundant(self, chosen: Sequence[int]) -> int:
        """How many columns of some blocks others repeat, as far as pairs of blocks show it.

        Two factors share a constant in each set of levels that the rows link, and also a slope
        on whatever one of them fixes, as the years fix a trend. Differences lack that constant.
        """
        total = 0
        for j in chosen:
            block = self.blocks[j]
            others = [i for i in chosen if i != j and self.blocks[i].has_intercept]
            if block.has_intercept:
                total += max((self._linked_sets(i, j) for i in others if i < j), default=0)
            for slope in block.slopes:
                fixing = (i for i in others if not varies_within(self.blocks[i].codes, slope).any())
                total += max((self._linked_sets(i, j) for i in fixing), default=0)
            if block.earlier is not None:
                movers = block.codes != block.earlier.codes
                total += _count_sets(block.codes[movers], block.earlier.codes[movers])
        return total

    def _linked_sets(self, first: int, second: int) -> int:
        codes = self.blocks[first].codes
        return _count_sets(codes, self.blocks[second].codes + codes.max() + 1)

    def absorb(self, values: Floats) -> Floats:
        """The residuals of a vector or of each column; exactly zero where only rounding is left."""
        return self.absorb_each([values])[0]

    def absorb_each(self, arrays: Sequence[Floats]) -> list[Floats]:
        """``absorb`` for several arrays, whose columns share the threads."""
        found, columns = [], []
        for values in arrays:
            left = next((left for known, left in self._kept if known is values), None)
            if left is None:
                left = np.array(values, dtype=float, order="F")
                columns += list(left.reshape(len(left), -1, order="F").T)
            found.append(left)
        workers = current_workers() if len(self.weights) > _FEW_ROWS else Workers()
        workers.map(self._sweep, columns)
        return found

    def keep(self, arrays: Sequence[Floats]) -> list[Floats]:
        """``absorb_each``, for arrays that every split will ask for again."""
        found = self.absorb_each(arrays)
        self._kept = list(zip(arrays, found, strict=True))
        return found

    def _sweep(self, column: Floats) -> None:
        column -= column.mean()
        weighted = column * self.weights
        length = np.sqrt(weighted @ column)
        inverse = LinearOperator(self._gram.shape, self._precondition, dtype=float)
        coefs, failed = cg(
            self._gram,
            weighted @ self._columns,
            rtol=0,
            atol=_TOLERANCE * length,
            maxiter=_MOST_STEPS,
            M=inverse,
        )
        if failed:
            raise IdentificationError(
                "The fixed effects cannot be told apart: too few rows link their levels."
            )
        column -= self._columns @ coefs
        if np.einsum("i,i,i", column, column, self.weights) <= (_NOTHING * length) ** 2:
            column[:] = 0.0

    def _precondition(self, sums: Floats) -> Floats:
        stop_if_cancelled()
        coefs = sums.copy()
        for link in self._links:
            coefs[link.positions] = 0.0
        for link in self._links:
            coefs[link.positions] += link.solve(sums[link.positions])
        return coefs


def _count_sets(first: Ints, second: Ints) -> int:
    """Into how many sets some pairs link the levels that occur in them."""
    count = 1 + int(max(first.max(initial=0), second.max(initial=0)))
    links = sparse.coo_array((np.ones(len(first), dtype=bool), (first, second)), (count, count))
    sets = connected_components(links, directed=False)[1]
    return int(np.count_nonzero(np.bincount(sets[first])))


class _Link:
    """An approximate inverse of the normal equations of two factors' intercepts."""

    def __init__(
        self, first: tuple[Ints, Ints], second: tuple[Ints, Ints], weights: Floats
    ) -> None:
        factors, positions = zip(first, second, strict=True)
        self.positions = np.concatenate(positions)
        self._roots = np.sqrt(np.concatenate([np.bincount(codes, weights) for codes in factors]))
        # Finer than the default, as a fit solves many times. Finer still is slow to build.
        local = config.LocalSolverConfig(approx_chol=config.ApproxCholConfig(split_merge=4))
        effects = [within.Effect(codes.astype(np.uint32), intercept=True) for codes in factors]
        solver = within.Solver(effects, weights, within.PreconditionerConfig.Additive(local))
        self._inverse: Any = solver.preconditioner

    def solve(self, sums: Floats) -> Floats:
        return self._roots * self._inverse.apply(self._roots * sums)
