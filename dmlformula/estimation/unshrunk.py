"""The default learner's last regression, which shrinks nothing.

Every learner shrinks, and so leaves part of each confounder in the outcome's residual and in the
treatment's alike. That part lies among the controls and the terms that the learners used, so least
squares on those, over all the rows, takes it out. Shrinking k terms biases an estimate by under
k/√n standard errors, so beyond ``MANY_ROWS`` the regression is not worth its memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import pinv

from ..arrays import Floats, Ints, standardised
from ..crossfit.requests import Nuisance
from ..data.controls import Controls
from ..data.design import ONCE, Design
from ..errors import DMLWarning, LearnerWarning
from ..learning.default import MANY_ROWS
from .remaining_bias import bias_among
from .span import Span

# The shares of the information that may go to the controls as they stand, to the learners' terms,
# and to all regressors once a test has shown a bias. At the most they make an interval 1.4, 1.05
# and 2 times as long.
_LINES, _TERMS, _ALL = 0.5, 0.1, 0.75
# A term counts if the square of its t statistic is expected to be this large.
_LEAST_SIGNAL = 0.1
_ROUNDING = 1e-10
_FULLER = 4.0
_MOST_LINES, _MOST_MULTIPLIED, _MOST_TESTED = 2_000, 20, 4
# The t statistics of a bias from which it is removed, and from which it is warned of if it stays.
_REMOVED, _WARNED = 2.0, 3.0
# A residual near zero cannot show its unit's noise, however far it is scaled up.
_MOST_LEVERAGE, _MOST_SHARE = 0.95, 0.5


@dataclass
class Unshrunk:
    """The regression on some rows.

    Attributes
    ----------
    x : Controls
        On those rows.
    along : ndarray
        What the controls leave of the treatment or the instrument. Its sum of squares is the
        information on the effect.
    sign : float
        Whether confounding along it raises the estimate (1) or lowers it (−1); 0 if that differs
        between the parameters.
    """

    span: Span
    x: Controls
    along: Floats
    sign: float = 0.0
    spent: float = 0.0
    _lines: int = 0

    @classmethod
    def on(cls, design: Design, along: Floats, weights: Floats | None = None) -> Unshrunk:
        """On all rows, by default with the design's own weights."""
        x = design.controls(ONCE) if design.has_view(ONCE) else design.x
        weights, effects = design.row_weights if weights is None else weights, design.effects
        span = Span.of(design, weights, effects and effects.reweighted(weights))
        sign = np.sign(along @ span.left(design.d[:, 0])) if len(design.treatments) == 1 else 0.0
        return cls(span, x, along, float(sign))

    def add(
        self,
        regressors: Floats,
        least: float = _ROUNDING,
        share: float = _TERMS,
        tracked: int = 0,
    ) -> None:
        """Add the leading components of some regressors, up to a share of the information."""
        new, turned = self.span.components(regressors, least)
        # Terms were chosen on these rows, and could also fit the clusters' own shocks.
        costs = self.span.costs(
            new, [self.along, np.ones(len(new))] if self.span.clusters else [self.along]
        )
        fits = np.cumsum(costs) <= share
        self.span.add(regressors, turned[:, fits], new.compress(fits, axis=1), tracked)
        self.spent += costs[fits].sum()

    def _add_whole(self, regressors: Floats, share: float) -> bool:
        """Add all of some regressors or, if they cost more than a share, none."""
        if regressors.shape[1] > min(_MOST_LINES, share * len(regressors)):
            return False
        new, turned = self.span.components(regressors, _ROUNDING)
        if (cost := self.span.costs(new, [self.along]).sum()) <= share:
            self.span.add(regressors, turned, new)
            self.spent += cost
        return bool(cost <= share)

    def add_controls(self) -> None:
        """Add the controls as they stand, unless they are too many."""
        if len(self.along) <= MANY_ROWS and not self._lines:
            self._add_whole(standardised(self.x.dense), _LINES)
            self._lines = self.span.columns.shape[1]

    def add_lines(self, regressors: Floats) -> None:
        """Add some regressors in place of the controls, whatever they cost."""
        new, turned = self.span.components(regressors, _ROUNDING)
        self.span.add(regressors, turned, new)
        self._lines = self.span.columns.shape[1]

    def add_terms(self, terms: Floats, tracked: int = 0) -> None:
        """Add what the learners used, each scaled by its likely effect over the noise."""
        self.add(terms, _LEAST_SIGNAL, tracked=tracked)

    def trial(self, terms: Floats) -> Unshrunk:
        """A copy with some terms added."""
        other = replace(self, span=copy(self.span))
        other.add_terms(terms)
        return other

    def pilot(
        self, terms: Floats, y: Floats, d: Floats, expected: Floats, z: Floats | None = None
    ) -> Floats:
        """A first estimate: the coefficients on d, beside some predictions and terms.

        With instruments it is the k-class estimator with k just under one, as in Fuller (1977):
        two-stage least squares where they are strong, and still bounded where they are weak.
        """
        trial, count = self.trial(terms), d.shape[1]
        trial.add(standardised(expected), share=np.inf)
        roots = np.sqrt(self.span.weights)[:, None]
        scale = np.linalg.norm(d - d.mean(axis=0), axis=0) + 1e-300
        own, left = np.split(trial.span.left(np.column_stack([d / scale, y])) * roots, [count], 1)
        if z is not None:
            basis, share = (
                trial.span.components(standardised(z), _ROUNDING)[0] * roots,
                _FULLER / len(y),
            )
            own, left = (np.vstack([basis.T @ x, np.sqrt(share) * x]) for x in (own, left))
        return pinv(own, atol=1e-7) @ left[:, 0] / scale

    def check(
        self, resid: Floats, others: Sequence[Floats] = (), without_arms: Unshrunk | None = None
    ) -> Iterator[DMLWarning]:
        """Look for confounding among further regressors, and add those that show it or warn.

        ``others`` are the like of ``along`` for further treatments. Regressors that are free of the
        treatment could show no confounding, so a regression that holds the arms is tested on a copy
        ``without_arms``.
        """
        if len(self.along) > MANY_ROWS:
            return
        tested = without_arms or self
        for words, regressors in self._further(resid):
            found = (
                bias_among(tested.span, regressors, *tested._apart(along, resid))
                for along in [self.along, *others[:_MOST_TESTED]]
            )
            size, t = max(found, key=lambda bias: abs(bias[1]))
            if abs(t) <= _REMOVED:
                continue
            if self._add_whole(regressors, _ALL - self.spent):
                if without_arms is not None:
                    without_arms.add(regressors, share=np.inf)
                continue
            # Both residuals lack what the regression took, which makes t too large by this much.
            kept = (1 - self.spent) ** (2 if self.span.is_series else 1)
            if abs(t) * kept > _WARNED and abs(size) > 1:
                side = {1: "too high", -1: "too low", 0: "off"}[np.sign(size * self.sign)]
                yield LearnerWarning(
                    f"Bias may remain: the estimate is probably {side}, "
                    f"by about {abs(size):.1f} standard errors. The learners leave confounding in "
                    f"{words}, which are too many for these rows to adjust for in full. Use fewer "
                    "controls, or write among them any index or transform that you know to matter."
                )
                return

    def _apart(self, along: Floats, resid: Floats) -> tuple[Floats, Floats]:
        """What the regression leaves of both, the second also free of the first."""
        along, left, w = self.span.left(along), self.span.left(resid), self.span.weights
        return along, left - along * (w @ (along * left)) / (w @ along**2 + 1e-300)

    def inflation(
        self, resid: Floats, loadings: Sequence[Floats], means: slice = slice(0)
    ) -> Floats:
        """What scales each row's influence for its unit's leverage.

        The controls count as in HC2, and the terms, which were chosen on these rows, as in HC3.
        So do the controls of a series, since residuals that persist are fitted more closely.
        ``loadings`` holds each parameter's weights on the residuals. A unit that carries much of a
        variance is scaled as by the jackknife, since a variance that rests on a few is more
        often too small than too large. Clusters have a jackknife of their own, which also allows
        for the columns ``means``.
        """
        span = self.span
        every, chosen = np.ones((2, span.columns.shape[1]), dtype=bool)
        every[means], chosen[means], chosen[: self._lines] = not span.clusters, False, False
        counted = np.array([every, every if span.is_series else chosen])
        leverage = np.minimum(span.leverage(counted, resid, loadings), _MOST_LEVERAGE)
        inflation = 1 / np.sqrt((1 - leverage[:, 0]) * (1 - leverage[:, 1]))
        if span.clusters and not span.is_series:
            return inflation
        unit = span.clusters[0] if span.clusters else np.arange(len(resid))
        squares = np.array([np.bincount(unit, (x * span.weights) ** 2) for x in loadings])
        shares = np.max(squares / (squares.sum(axis=1, keepdims=True) + 1e-300), axis=0)
        return inflation / (1 - np.minimum(shares[unit], _MOST_SHARE))

    def _further(self, resid: Floats) -> Iterator[tuple[str, Floats]]:
        z = standardised(self.x.dense)
        if not self._lines:
            yield "the controls", z
        if z.shape[1] > _MOST_MULTIPLIED:
            squares = standardised(np.column_stack([resid, self.along])).T @ standardised(z**2)
            z = z[:, np.argsort(-np.sum(squares**2, axis=0))[:_MOST_MULTIPLIED]]
        first, second = np.triu_indices(z.shape[1])
        yield "the squares and products of the controls", standardised(z[:, first] * z[:, second])


def terms_of(design: Design, nuisances: Iterable[Nuisance], rows: Ints | None = None) -> Floats:
    """The terms that the default learner used for some nuisances, on some rows."""
    rows = np.arange(design.n) if rows is None else rows
    used = [n for n in nuisances if n.by_arm is None and len(rows) <= MANY_ROWS]
    each = [n.terms(design.controls(n.view).take(rows)) for n in used if n.terms is not None]
    return np.hstack([np.empty((len(rows), 0)), *each])


def net_name(outcome: str, given: str) -> str:
    """The name of an outcome's model, where a first estimate of the effect was taken out of it."""
    return f"E[{outcome}|{given}] (net of the effect)"
