"""Products of lines, hinges and steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..refinement import Curve

LINE, ABOVE, BELOW, RISING, FALLING = range(5)
"""The shapes of a factor: the control itself, a step on either side, a hinge on either side."""


class Factor(NamedTuple):
    """A function of one control."""

    control: int
    shape: int = LINE
    knot: float = 0.0

    def at(self, z: Floats) -> Floats:
        """Its values, for controls given as ``(p, rows)``."""
        if self.shape == LINE:
            return z[self.control]
        past = z[self.control] - self.knot
        if self.shape in (ABOVE, BELOW):
            return 1.0 * ((past > 0) == (self.shape == ABOVE))
        return np.maximum(past if self.shape == RISING else -past, 0)


Term = tuple[Factor, ...]
"""A product of factors, in sorted order. The empty one is the constant."""


class Values:
    """The values of terms on some rows, each computed once."""

    def __init__(self, z: Floats) -> None:
        self.z = np.ascontiguousarray(z.T)
        self._known: dict[Term, Floats] = {(): np.ones(len(z))}

    def of(self, term: Term) -> Floats:
        """``(rows,)``."""
        if term not in self._known:
            self._known[term] = self.of(term[:-1]) * term[-1].at(self.z)
        return self._known[term]

    def keep(self, terms: list[Term]) -> None:
        """Forget all the others."""
        self._known = {term: self.of(term) for term in [(), *terms]}


@dataclass(frozen=True, eq=False)
class Spline(Curve):
    """A sum of terms, and the standard deviation of the noise about it."""

    coefs: dict[Term, float]
    noise: float

    def _parts(self, z: Floats) -> Floats:
        values = Values(z)
        return np.array([coef * values.of(term) for term, coef in self.coefs.items()])

    def at(self, z: Floats) -> Floats:
        return self._parts(z).sum(axis=0)

    def terms(self, z: Floats) -> Floats:
        return self._parts(z).T / self.noise
