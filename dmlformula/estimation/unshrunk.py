"""A last regression, without shrinkage, of what the default learner leaves.

Every learner shrinks, and so leaves part of each confounder in both residuals. That part lies
among the terms that the learners used, so least squares on those terms takes it out.
"""

import os
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints, standardised
from ..crossfit.requests import Nuisance
from ..data.design import Design
from ..fixed_effects.effects import Effects

K = lambda name, default: float(os.environ.get(name, default))
MOST_ROWS = 100_000
_MOST_LINEAR = 2_000
_LINEAR_SHARE, _CURVED_SHARE = 0.5, K("CS", 0.1)
_LEAST_SIGNAL = K("LS", 0.1)


class Span:
    """Regressors as columns that are orthonormal, and free of a constant and any fixed effects."""

    def __init__(self, weights: Floats, effects: Effects | None, clusters: Sequence[Ints]) -> None:
        self.weights, self._effects, self._clusters = weights, effects, clusters
        self.columns, self.recipe = np.empty((len(weights), 0)), np.empty((0, 0))

    def absorb(self, values: Floats) -> Floats:
        if self._effects is not None:
            return self._effects.absorb(values)
        return values - self.weights @ values / self.weights.sum()

    def coordinates(self, values: Floats) -> Floats:
        return ((values.T * self.weights) @ self.columns).T

    def left(self, values: Floats) -> Floats:
        """What least squares leaves of some columns."""
        values = self.absorb(values)
        return values - self.columns @ self.coordinates(values)

    def add(self, regressors: Floats, least: float, along: Floats | None = None, share: float = 1.0, whole: bool = False) -> None:
        values = self.absorb(regressors)
        known = self.coordinates(values)
        left = values - self.columns @ known
        rooted = left * np.sqrt(self.weights)[:, None]
        spectrum, turned = np.linalg.eigh(rooted.T @ rooted)
        kept = np.flatnonzero(spectrum > max(least, 1e-12 * spectrum.max(initial=0)))[::-1]
        turned = turned[:, kept] / np.sqrt(spectrum[kept])
        new = left @ turned
        if along is not None:
            fits = np.cumsum(self.cost(new, along)) <= share
            fits &= fits.all() or not whole
            new, turned = new[:, fits], turned[:, fits]
        self.columns = np.hstack([self.columns, new])
        self.recipe = np.block([[self.recipe, -self.recipe @ known @ turned], [np.zeros((len(turned), self.recipe.shape[1])), turned]])

    def _overlaps(self, columns: Floats, along: Floats) -> list[tuple[Floats, Floats]]:
        found = []
        for cluster in self._clusters or [np.arange(len(along))]:
            sums = csr_array((self.weights * along, (cluster, np.arange(len(along))))) @ columns
            found.append((sums**2, np.bincount(cluster, self.weights * along**2)))
        return found

    def cost(self, columns: Floats, along: Floats) -> Floats:
        return np.max([x.sum(axis=0) / total.sum() for x, total in self._overlaps(columns, along)], axis=0)

    def inflation(self, along: Floats, first: int = 0) -> Floats:
        each = [x.sum(axis=1) / (total + 1e-300) for x, total in self._overlaps(self.columns[:, first:], along)]
        leverage = np.max([h[c] for h, c in zip(each, self._clusters)], axis=0) if self._clusters else each[0]
        return np.maximum(1 - leverage, 0.05) ** -0.5

    def add_lines(self, x: Floats, along: Floats, share: float = _LINEAR_SHARE) -> None:
        if x.shape[1] <= min(_MOST_LINEAR, len(x) * share) and len(x) <= MOST_ROWS:
            self.add(x, 1e-10, along, share, whole=True)
        else:
            self.recipe = np.vstack([self.recipe, np.zeros((x.shape[1], self.recipe.shape[1]))])

    def add_curves(self, terms: Floats, along: Floats) -> None:
        self.add(terms, _LEAST_SIGNAL, along, _CURVED_SHARE)


def terms_of(design: Design, nuisances: Iterable[Nuisance]) -> Floats:
    each = [n.terms(design.controls(n.view)) for n in nuisances if n.terms is not None and n.by_arm is None and design.n <= MOST_ROWS]
    return np.hstack([np.empty((design.n, 0)), *each])


def span_of(design: Design, nuisances: Iterable[Nuisance], along: Floats) -> Span:
    lags = design.index.lags
    span = Span(design.row_weights, design.effects, design.clusters if lags is None else [np.arange(design.n) // (lags + 1)])
    if design.n <= MOST_ROWS:
        span.add_lines(standardised(design.x.dense), along)
        span.add_curves(terms_of(design, nuisances), along)
    return span


def pilot(span: Span, y: Floats, d: Floats, expected: Floats) -> Floats:
    """A first estimate: the coefficients on d, given its predictions and the span."""
    roots = np.sqrt(span.weights)[:, None]
    own, given = span.left(d) * roots, standardised(span.left(expected)) * roots
    given *= np.linalg.norm(span.left(expected), axis=0) > 1e-7 * np.linalg.norm(own, axis=0)
    own = own - given @ np.linalg.lstsq(given, own, rcond=1e-7)[0]
    scale = np.linalg.norm(own, axis=0) + 1e-300
    return np.linalg.lstsq(own / scale, span.left(y) * roots[:, 0], rcond=1e-7)[0] / scale
