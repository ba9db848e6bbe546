"""The search for further terms: each parent times each shape of each control, on binned rows."""

import numpy as np
from scipy.sparse import csc_array

from ...arrays import Floats
from .terms import ABOVE, BELOW, FALLING, RISING, Factor, Term, Values

_BINS = 32
# Knots lie at these quantiles, which are closer together in the tails.
_EVEN = np.arange(1, _BINS) / _BINS
_QUANTILES = (_EVEN + np.sin(np.pi / 2 * _EVEN) ** 2) / 2
_SORTED_ROWS = 4_000
# The least share of a parent's weight that a step or a hinge must set apart.
_LEAST_SHARE = 1e-3


class Screen:
    """The controls of one training set, cut at their knots."""

    def __init__(self, values: Values) -> None:
        self._values, (p, n) = values, values.z.shape
        ordered = np.sort(values.z[:, :_SORTED_ROWS], axis=1)
        self.knots = ordered[:, (_QUANTILES * ordered.shape[1]).astype(int)]
        codes = np.empty((n, p), dtype=np.int32)
        for j, (knots, z) in enumerate(zip(self.knots, values.z, strict=True)):
            codes[:, j] = _BINS * j + (z > knots[:, None]).sum(axis=0, dtype=np.uint8).astype(
                np.int32
            )
        starts = np.arange(n + 1, dtype=np.int32) * p
        self._bins = csc_array((np.ones(n * p), codes.ravel(), starts), shape=(p * _BINS, n))
        counts, sums = (
            np.bincount(codes.ravel(), w, p * _BINS) for w in (None, values.z.T.ravel())
        )
        self._centres = (sums / np.maximum(counts, 1)).reshape(p, _BINS, 1)
        self.bends = np.count_nonzero(counts.reshape(p, _BINS), axis=1) > 2
        """Whether each control has values enough for a step to differ from a line."""

    def gains(self, parents: list[Term], left: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The fall in squared error from the best line, step and hinge, and the knots of those.

        Both are ``(3, controls, parents)``. Each is measured beside its parent and the line alone.
        """
        columns = np.array([self._values.of(parent) for parent in parents])
        products = np.vstack([columns * (weights * left), columns**2 * weights])
        tallies = (self._bins @ products.T).reshape(len(self.knots), _BINS, 2, -1)
        cross, mass = tallies[:, :, 0], tallies[:, :, 1]

        def total(values: Floats) -> Floats:
            return values.sum(axis=1, keepdims=True)

        def below(values: Floats) -> Floats:
            return values.cumsum(axis=1)[:, :-1]

        whole = total(mass) + 1e-300
        mean = total(mass * self._centres) / whole
        x, knot = self._centres - mean, self.knots[:, :, None] - mean
        spread = total(mass * x**2) + 1e-9 * whole
        slope = total(cross * x) / spread
        cross = cross - mass * (total(cross) / whole + slope * x)
        m0, m1, m2, c0, c1 = map(below, (mass, mass * x, mass * x**2, cross, cross * x))
        step = c0**2 / np.maximum(m0 - m0**2 / whole - m1**2 / spread, _LEAST_SHARE * whole)
        h0, h1 = knot * m0 - m1, knot * m1 - m2
        length = knot * h0 - h1 - h0**2 / whole - h1**2 / spread
        hinge = (knot * c0 - c1) ** 2 / np.maximum(length, _LEAST_SHARE * spread)
        line, bent = (slope**2 * spread)[:, 0], np.array([step, hinge])
        most = bent.max(axis=2, keepdims=True)
        knots = np.take_along_axis(self.knots[None], (bent >= most * (1 - 1e-7)).argmax(axis=2), 2)
        gains = np.array([line, *((line + most[:, :, 0]) * self.bends[:, None])])
        return gains, np.concatenate([0 * knots[:1], knots])

    def factors(self, kind: int, control: int, knot: float, parent: Term) -> list[Factor]:
        """The factors that a line, a step or a hinge stands for: a side each."""
        if kind == 0 and parent and not self.bends[control]:
            kind, knot = 1, self._values.z[control].min()
        shapes = [(0,), (ABOVE, BELOW) if parent else (ABOVE,), (RISING, FALLING)][kind]
        return [Factor(control, shape, knot) for shape in shapes]
