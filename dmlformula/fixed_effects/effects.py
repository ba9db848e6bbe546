"""Fixed effects, removed exactly."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from ..arrays import Floats, Ints
from ..errors import IdentificationError

# Shares of a column's length: the error left in the normal equations, and what is only rounding.
_TOLERANCE, _NOTHING = 1e-11, 1e-7
_MOST_STEPS = 20_000


class Effects:
    """Weighted least squares on the dummies of some factors, whose codes run from zero."""

    def __init__(self, factors: Sequence[Ints], weights: Floats | None) -> None:
        self._factors = [codes.astype(np.intp, copy=False) for codes in factors]
        self._weights = np.ones(len(factors[0])) if weights is None else weights
        self._roots = [np.sqrt(np.bincount(codes, self._weights)) for codes in self._factors]
        # Less if the levels fall into sets that no row links.
        self.rank = sum(map(len, self._roots)) - len(factors) + 1
        # Each dummy has length one, so that a single factor needs one step and balanced ones few.
        dummies = sparse.hstack(
            [
                sparse.csr_array(
                    (np.sqrt(self._weights) / roots[codes], codes, np.arange(len(codes) + 1))
                )
                for codes, roots in zip(self._factors, self._roots, strict=True)
            ],
            format="csr",
        )
        self._gram = (dummies.T @ dummies).tocsr()

    def absorb(self, values: Floats) -> Floats:
        """The residuals of a vector or of each column; exactly zero where only rounding is left."""
        left = np.array(values, dtype=float, order="F")
        for column in left.reshape(len(left), -1, order="F").T:
            self._sweep(column)
        return left

    def _sweep(self, column: Floats) -> None:
        column -= column.mean()
        weighted = column * self._weights
        length, levels = (
            np.sqrt(weighted @ column),
            list(zip(self._factors, self._roots, strict=True)),
        )
        sums = np.concatenate([np.bincount(codes, weighted) / roots for codes, roots in levels])
        coefs, failed = cg(self._gram, sums, rtol=0, atol=_TOLERANCE * length, maxiter=_MOST_STEPS)
        if failed:
            raise IdentificationError(
                "The fixed effects cannot be told apart: too few rows link their levels."
            )
        for codes, roots in levels:
            column -= (coefs[: len(roots)] / roots).take(codes)
            coefs = coefs[len(roots) :]
        if np.einsum("i,i,i", column, column, self._weights) <= (_NOTHING * length) ** 2:
            column[:] = 0.0
