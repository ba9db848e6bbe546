"""A quadratic in a few dense columns and thousands of sparse ones, solved by iteration."""

import numpy as np
from scipy.sparse import csr_array

from ...arrays import Floats
from .active_set import JITTER, workspace
from .descent import cycle
from .solvers import Penalty, Quadratic, Spectrum

_MOST_CYCLES = 2000
_MOST_GRADIENTS = 20_000
# Sweeps between two extrapolations.
_CYCLE = 8


class Bordered(Quadratic):
    """G = [[corner, border], [border′, A − mm′]] with A sparse; centring it would fill it in."""

    def __init__(self, corner: Floats, border: Floats, sparse: csr_array, mean: Floats) -> None:
        self.corner, self.border, self.sparse, self.mean = corner, border, sparse, mean
        self.diagonal = np.maximum(sparse.diagonal() - mean**2, 1e-14 * sparse.diagonal())

    def dense(self) -> Floats:
        """The whole matrix."""
        rest = self.sparse.toarray() - np.outer(self.mean, self.mean)
        return np.block([[self.corner, self.border], [self.border.T, rest]])

    def times(self, v: Floats) -> Floats:
        """Gv."""
        head, tail = v[: len(self.corner)], v[len(self.corner) :]
        rest = head @ self.border + self.sparse @ tail - self.mean * (self.mean @ tail)
        return np.concatenate([self.corner @ head + self.border @ tail, rest])

    def step(
        self, slope: Floats, coef: Floats, penalty: Penalty, loadings: Floats, exact: bool
    ) -> tuple[Floats, bool]:
        """Alternate an exact solution for the dense columns with a sweep of the sparse ones."""
        tolerance = (1e-6 if exact else 1e-3) * penalty.l1 + 1e-12
        bound, ridge = penalty.l1 * loadings, penalty.l2 + JITTER
        starts, others = self.sparse.indptr.astype(np.int64), self.sparse.indices.astype(np.int64)
        rest = starts, others, self.sparse.data, self.mean, self.diagonal
        problem = self.corner, self.border, rest, bound, ridge, tolerance
        coef, slope = coef.copy(), slope.copy()
        trail, space = np.empty((_CYCLE, len(coef))), workspace(len(self.corner))
        for _ in range(_MOST_CYCLES):
            if cycle(*problem, slope, coef, trail, space):
                return coef, True
            leap = self._leap(np.vstack([trail, coef]), slope, bound, ridge)
            coef, slope = coef + leap, slope - self.times(leap)
        return coef, False

    def _leap(self, trail: Floats, slope: Floats, bound: Floats, ridge: float) -> Floats:
        """Extrapolate the sweeps (Anderson), and go as far that way as lowers the objective.

        Descent creeps where the dummies of a factor move together against the intercept, or
        against a control that is constant within levels.
        """
        coef, moves = trail[-1], np.diff(trail, axis=0)
        products = moves @ moves.T
        if not products.trace():
            return np.zeros(len(coef))
        products = products / products.trace() + 1e-12 * np.eye(len(moves))
        mix = np.linalg.solve(products, np.ones(len(moves)))
        active = np.flatnonzero(coef)
        ways = np.zeros((2, len(coef)))
        ways[0, active] = (mix / mix.sum() @ (trail[1:] - coef))[active]
        ways[1, active] = moves[-1, active]
        best, leap = 0.0, np.zeros(len(coef))
        for way in ways:
            length, gain = _line_minimum(
                coef[active],
                way[active],
                bound[active],
                (slope - ridge * coef) @ way,
                float(way @ (self.times(way) + ridge * way)),
            )
            if gain > best:
                best, leap = gain, length * way
        return leap


class Rotated(Quadratic):
    """A bordered quadratic with a ridge or no penalty, solved by conjugate gradients.

    Along its eigenvectors the corner is diagonal, so its conditioning costs no iterations.
    """

    def __init__(self, whole: Bordered, corner: Spectrum) -> None:
        self._vectors, self.noise = corner.vectors, corner.noise
        border = corner.vectors.T @ whole.border
        self._turned = Bordered(np.diag(corner.values), border, whole.sparse, whole.mean)
        self._diagonal = np.concatenate([corner.values, whole.diagonal])

    def step(
        self, slope: Floats, coef: Floats, penalty: Penalty, loadings: Floats, exact: bool
    ) -> tuple[Floats, bool]:
        """Solve for the change in the rotated coefficients, and turn it back."""
        (k, rank), slope = self._vectors.shape, slope - penalty.l2 * coef
        slope = np.concatenate([slope[:k] @ self._vectors, slope[k:]])
        change, solved = self._conjugate(slope, penalty.l2, 1e-22 if exact else 1e-12)
        return coef + np.concatenate([self._vectors @ change[:rank], change[rank:]]), solved

    def _conjugate(self, slope: Floats, l2: float, tolerance: float) -> tuple[Floats, bool]:
        """Solve (G + l2)d = slope, preconditioned by the diagonal."""
        change, way, last = np.zeros(len(slope)), np.zeros(len(slope)), np.inf
        for _ in range(_MOST_GRADIENTS):
            eased = slope / (self._diagonal + l2)
            size = slope @ eased
            if size < max(tolerance, self.noise):
                return change, True
            way, last = eased + size / last * way, size
            bent = self._turned.times(way) + l2 * way
            # All that is left of the slope is rounding, along a dependence among the columns.
            if way @ bent < 1e-13 * size:
                return change, size < 1e-12
            length = size / (way @ bent)
            change, slope = change + length * way, slope - length * bent
        return change, False


def _line_minimum(
    coef: Floats, way: Floats, bound: Floats, slope: float, curvature: float
) -> tuple[float, float]:
    """The t ≥ 0 that minimises curvature·t²/2 − slope·t + Σ bound·|coef + t·way|, and its gain."""
    if curvature <= 0.0:
        return 0.0, 0.0
    slope -= (bound * np.sign(coef)) @ way
    crossing = coef * way < 0.0
    kinks, jumps = -coef[crossing] / way[crossing], 2 * (bound * np.abs(way))[crossing]
    order = kinks.argsort()
    # Each piece's own minimum, held to the piece's end: the furthest of them is the minimum.
    free = (slope - np.append(0.0, jumps[order].cumsum())) / curvature
    length = max(np.minimum(free, np.append(kinks[order], np.inf)).max(), 0.0)
    gain = length * (slope - curvature * length / 2) - jumps @ np.maximum(length - kinks, 0.0)
    return length, gain
