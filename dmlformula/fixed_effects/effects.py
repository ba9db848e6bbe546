"""Least squares on the intercepts and slopes of any number of levels, without their dummies.

The normal equations are solved by conjugate gradients. Where few rows link two large factors, as
with workers and firms, ``within`` supplies the preconditioner that makes this quick. Its own solver
is not used: it adds up in whichever order its threads finish, so the last digits would vary.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from ..arrays import Floats, Ints, varies_within
from ..data.factors import Grouping
from ..errors import IdentificationError
from ..limits import check_size
from ..runtime.workers import Workers, current_workers, stop_if_cancelled

# Shares of a column's length: the error left in the normal equations, and what is only rounding.
_TOLERANCE, _NOTHING = 1e-11, 1e-7
_MOST_STEPS = 20_000
# A factor with this few levels costs about as few steps, however poorly it is linked.
_FEW_LEVELS = 100
# With fewer rows, handing a column to another thread costs more than solving it.
_FEW_ROWS = 50_000


class Block(NamedTuple):
    """One way of grouping the rows, with columns that are orthonormal within each of its levels."""

    codes: Ints
    columns: list[Floats]
    has_intercept: bool

    def leverage(self, weights: Floats) -> Floats:
        """Each row's weight in its own fitted value, under this block alone."""
        return weights * sum(column**2 for column in self.columns)


def blocks_of(factors: Iterable[Grouping], weights: Floats) -> list[Block]:
    """Gather intercepts and slopes by their levels, leaving out intercepts that others imply."""
    blocks: list[Block] = []
    for factor in sorted(factors, key=lambda factor: (bool(factor.slopes), -factor.n_levels)):
        codes, ones = factor.codes.astype(np.intp, copy=False), np.ones(len(weights))
        implied = any(b.has_intercept and not varies_within(b.codes, codes).any() for b in blocks)
        if not factor.slopes:
            if not implied:
                blocks.append(Block(codes, [_orthonormal(ones, [], codes, weights)], True))
            continue
        if (block := next((b for b in blocks if np.array_equal(b.codes, codes)), None)) is None:
            blocks.append(block := Block(codes, [], False))
        constant = [_orthonormal(ones, [], codes, weights)] if implied else []
        for slope in factor.slopes.values():
            block.columns.append(_orthonormal(slope, constant + block.columns, codes, weights))
    return blocks


def _orthonormal(values: Floats, earlier: list[Floats], codes: Ints, weights: Floats) -> Floats:
    """Within each level, the part of some values that is new, of length one; zero if none is."""
    whole = left = np.bincount(codes, weights * values**2)
    for column in earlier:
        values = values - column * np.bincount(codes, weights * column * values)[codes]
        left = np.bincount(codes, weights * values**2)
    return values * (np.where(left > 1e-24 * whole, left, np.inf) ** -0.5)[codes]


class Effects:
    """The fixed effects of some factors. They always include a constant."""

    def __init__(self, factors: Sequence[Grouping], weights: Floats | None) -> None:
        n, has_slopes = len(factors[0].codes), any(factor.slopes for factor in factors)
        self.weights = np.ones(n) if weights is None else weights
        if all(factor.slopes for factor in factors):
            factors = [*factors, Grouping(np.zeros(n, dtype=np.intp), "", {})]
        self.blocks = blocks_of(factors, self.weights)
        self._kept: list[tuple[Floats, Floats]] = []

        positions, values, intercepts, width = [], [], [], 0
        for block in self.blocks:
            count = int(block.codes.max()) + 1
            if block.has_intercept and count > _FEW_LEVELS:
                intercepts.append((block.codes, np.arange(width, width + count)))
            for column in block.columns:
                positions.append((block.codes + width).astype(np.int32))
                values.append(column)
                width += count
        check_size("fixed effects", n, len(values), n * len(values))
        starts = np.arange(n + 1, dtype=np.int32) * len(values)
        entries = np.column_stack(values).ravel(), np.column_stack(positions).ravel(), starts
        self._columns = sparse.csr_array(entries, shape=(n, width))
        half = sparse.eye_array(width, format="csr") / 2
        for i, j in combinations(range(len(values)), 2):
            products = self.weights * values[i] * values[j]
            half += sparse.csr_array((products, (positions[i], positions[j])), shape=half.shape)
        self._gram = half + half.T
        self._links = [_Link(*pair, self.weights) for pair in combinations(intercepts, 2)]
        filled = np.count_nonzero(self._columns.power(2).sum(axis=0)) if has_slopes else width
        # Less if the levels fall into sets that no row links.
        self.rank = int(filled) - sum(block.has_intercept for block in self.blocks) + 1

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


class _Link:
    """An approximate inverse of the normal equations of two factors' intercepts."""

    def __init__(
        self, first: tuple[Ints, Ints], second: tuple[Ints, Ints], weights: Floats
    ) -> None:
        import within
        from within import config

        factors, positions = zip(first, second, strict=True)
        self.positions = np.concatenate(positions)
        self._roots = np.sqrt(np.concatenate([np.bincount(codes, weights) for codes in factors]))
        # A finer factorisation than the default halves the steps, of which a fit takes many.
        local = config.LocalSolverConfig(
            approx_chol=config.ApproxCholConfig(split_merge=8),
            schur=config.Schur.approximate(config.ApproxSchurConfig(split=8)),
        )
        effects = [within.Effect(codes.astype(np.uint32), intercept=True) for codes in factors]
        solver = within.Solver(effects, weights, within.PreconditionerConfig.Additive(local))
        self._inverse: Any = solver.preconditioner

    def solve(self, sums: Floats) -> Floats:
        return self._roots * self._inverse.apply(self._roots * sums)
