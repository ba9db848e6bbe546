"""A last regression, without shrinkage, of what the default learner leaves.

Every learner shrinks, and so leaves part of each confounder in both residuals. That part lies
among the terms that the learners used, so least squares on those terms takes it out.
"""

import os
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Floats, Ints, standardised
from ..crossfit.requests import Nuisance
from ..data.design import Design

K = lambda name, default: float(os.environ.get(name, default))
MOST_ROWS = 100_000
_MOST_LINEAR = 2_000
_LINEAR_SHARE, _CURVED_SHARE = 0.5, K("CS", 0.1)
_LEAST_SIGNAL = K("LS", 0.1)


class Span:
    """Columns that are orthonormal under some weights, and free of what ``absorb`` removes."""

    def __init__(self, weights: Floats, absorb: Callable[[Floats], Floats], clusters: Sequence[Ints]) -> None:
        self.weights, self._absorb, self._clusters = weights, absorb, clusters
        self.columns = np.empty((len(weights), 0))

    def left(self, values: Floats) -> Floats:
        """What least squares leaves of some columns."""
        values = self._absorb(values)
        return values - self.columns @ ((values.T * self.weights) @ self.columns).T

    def components(self, columns: Floats, least: float) -> Floats:
        """The principal components of what is new in some columns, down to a sum of squares."""
        left = self.left(columns)
        rooted = left * np.sqrt(self.weights)[:, None]
        spectrum, turned = np.linalg.eigh(rooted.T @ rooted)
        kept = np.flatnonzero(spectrum > max(least, 1e-12 * spectrum.max(initial=0)))[::-1]
        return left @ (turned[:, kept] / np.sqrt(spectrum[kept]))

    def add(self, columns: Floats) -> None:
        self.columns = np.hstack([self.columns, columns])

    def _overlaps(self, columns: Floats, along: Floats) -> list[tuple[Floats, Floats]]:
        found = []
        for cluster in self._clusters or [np.arange(len(along))]:
            sums = csr_array((self.weights * along, (cluster, np.arange(len(along))))) @ columns
            found.append((sums**2, np.bincount(cluster, self.weights * along**2)))
        return found

    def cost(self, columns: Floats, along: Floats) -> Floats:
        return np.max([x.sum(axis=0) / total.sum() for x, total in self._overlaps(columns, along)], axis=0)

    def inflation(self, along: Floats) -> Floats:
        each = [x.sum(axis=1) / (total + 1e-300) for x, total in self._overlaps(self.columns, along)]
        leverage = np.max([h[c] for h, c in zip(each, self._clusters)], axis=0) if self._clusters else each[0]
        return np.maximum(1 - leverage, 0.05) ** -0.5


def terms_of(design: Design, nuisances: Iterable[Nuisance]) -> Floats:
    each = [n.terms(design.controls(n.view)) for n in nuisances if n.terms is not None]
    return np.hstack([np.empty((design.n, 0)), *each])


def span_of(design: Design, nuisances: Iterable[Nuisance], along: Floats) -> Span:
    weights = design.row_weights

    def absorb(values: Floats) -> Floats:
        if design.effects is not None:
            return design.effects.absorb(values)
        return values - np.average(values, axis=0, weights=weights)

    lags = design.index.lags
    span = Span(weights, absorb, design.clusters if lags is None else [np.arange(design.n) // (lags + 1)])
    if design.n > MOST_ROWS:
        return span
    x = design.x.dense
    if x.shape[1] <= min(_MOST_LINEAR, design.n * _LINEAR_SHARE):
        lines = span.components(standardised(x), 1e-10)
        if span.cost(lines, along).sum() <= _LINEAR_SHARE:
            span.add(lines)
    curves = span.components(terms_of(design, nuisances), _LEAST_SIGNAL)
    span.add(curves[:, np.cumsum(span.cost(curves, along)) <= _CURVED_SHARE])
    return span


def pilot(span: Span, y: Floats, d: Floats, expected: Floats) -> Floats:
    """A first estimate: the coefficients on d, given its predictions and the span."""
    roots = np.sqrt(span.weights)[:, None]
    own, given = span.left(d) * roots, standardised(span.left(expected)) * roots
    given *= np.linalg.norm(span.left(expected), axis=0) > 1e-7 * np.linalg.norm(own, axis=0)
    own = own - given @ np.linalg.lstsq(given, own, rcond=1e-7)[0]
    scale = np.linalg.norm(own, axis=0) + 1e-300
    return np.linalg.lstsq(own / scale, span.left(y) * roots[:, 0], rcond=1e-7)[0] / scale
