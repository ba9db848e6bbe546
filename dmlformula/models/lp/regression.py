"""The last regression of one horizon, on the past, the learners' terms and the fixed effects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Mask, standardised
from ...data.design import Design
from ...data.factors import Grouping
from ...estimation.estimate import Estimate
from ...estimation.solvers import solve_linear
from ...estimation.span import Span
from ...estimation.unshrunk import Unshrunk
from ...fixed_effects.blocks import blocks_of
from ...fixed_effects.effects import Effects


class Regressors(NamedTuple):
    """``along`` is what the learners leave of the shock, and ``terms`` what they used for it."""

    design: Design
    along: Floats
    terms: Floats

    def on(self, rows: Mask, factors: Sequence[Grouping] | None = None) -> Unshrunk:
        """The regression on some rows, by default with the design's own fixed effects."""
        design, weights = self.design, self.design.row_weights * rows
        factors = design.layout.factors if factors is None else factors
        effects = Effects(blocks_of(factors, weights), weights) if factors else None
        last = Unshrunk(Span.of(design, weights, effects), design.x, self.along)
        last.add_lines(standardised(design.layout.linear))
        last.add_terms(self.terms)
        return last


class Horizon(NamedTuple):
    """The outcome y, the shocks v and the instruments w, less their held-out predictions."""

    last: Unshrunk
    y: Floats
    v: Floats
    w: Floats

    @property
    def rows(self) -> Mask:
        """The rows whose outcome is seen so far ahead."""
        return self.last.span.weights > 0

    @property
    def left(self) -> list[Floats]:
        """What the regression leaves of y, v and w; zero in the other rows."""
        return [(self.last.span.left(x).T * self.rows).T for x in self[1:]]

    def solved(self, small_sample: bool, roles: Sequence[Floats] = ()) -> Estimate:
        """Two-stage least squares on those, or on some other ``roles``."""
        y, v, w = roles or self.left
        estimate = solve_linear(y, v, w).named(outcome_slopes=lambda: [1.0])
        if not small_sample:
            return estimate
        scale = self.last.inflation(np.asarray(estimate.resid), list(w.T))
        return estimate.named(influence=estimate.influence * scale[:, None])
