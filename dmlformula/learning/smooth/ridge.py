"""A line plus a ridge on bumps, with the penalty that has the greatest marginal likelihood."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Floats
from ..refinement import Curve, blocks, newton_step
from .features import Bumps

_PENALTIES = np.geomspace(1e-6, 1e5, 56)[:, None]


class Rows(NamedTuple):
    """Training rows, with the part of their fit that is given and, for a logit, their log odds."""

    z: Floats
    y: Floats
    weights: Floats
    offset: Floats
    log_odds: Floats | None

    def first(self, count: int) -> Rows:
        """Some of the rows."""
        z, y, weights, offset = (values[:count] for values in self[:4])
        return Rows(z, y, weights, offset, None if self.log_odds is None else self.log_odds[:count])

    def working(self) -> tuple[Floats, Floats]:
        """The response and the weights of least squares."""
        if self.log_odds is None:
            return self.y - self.offset, self.weights
        response, weights = newton_step(self.y, self.weights, self.log_odds)
        return response - self.offset, weights


@dataclass(frozen=True, eq=False)
class Surface(Curve):
    """A line and bumps. ``loss`` is minus twice the log likelihood, less that of the line alone."""

    bumps: Bumps
    line: Floats
    coef: Floats
    penalty: float
    loss: float

    def at(self, z: Floats) -> Floats:
        return self.line[0] + z @ self.line[1:] + self.bumps.at(z) @ self.coef

    def terms(self, z: Floats) -> Floats:
        return self.bumps.at(z) @ (self.bumps.whitening / np.sqrt(self.penalty))


def fit_surface(rows: Rows, bumps: Bumps) -> Surface:
    """Take the line out of the bumps and the response, and try every penalty on what is left."""
    (response, weights), (n, p) = rows.working(), rows.z.shape
    level, roots = np.average(response, weights=weights), np.sqrt(weights)

    def block(part: slice) -> Floats:
        z = rows.z[part]
        columns = np.empty((len(z), p + len(bumps.centres) + 2), order="F")
        columns[:, 0], columns[:, 1 : p + 1], columns[:, -1] = 1, z, response[part] - level
        bumps.at(z, out=columns[:, p + 1 : -1])
        columns *= roots[part, None]
        return columns

    gram, q = sum((x.T @ x for x in map(block, blocks(n))), np.zeros(())), p + 1
    lines = np.linalg.solve(gram[:q, :q] + 1e-9 * gram[0, 0] * np.eye(q), gram[:q, q:])
    left = gram[q:, q:] - gram[q:, :q] @ lines
    spectrum, turned = np.linalg.eigh(bumps.whitening.T @ left[:-1, :-1] @ bumps.whitening)
    spectrum, turned = np.maximum(spectrum, 0), bumps.whitening @ turned
    cross = left[-1, :-1] @ turned
    explained = np.sum(cross**2 / (spectrum + _PENALTIES), axis=1) / (left[-1, -1] + 1e-300)
    losses = max(n - q, 0) * np.log(np.maximum(1 - explained, 1e-12))
    losses += np.log1p(spectrum / _PENALTIES).sum(axis=1)
    best = int(losses.argmin())
    coef = turned @ (cross / (spectrum + _PENALTIES[best]))
    line = lines[:, -1] - lines[:, :-1] @ coef
    line[0] += level
    return Surface(bumps, line, coef, _PENALTIES[best, 0] / weights.mean(), losses[best])
