"""Adaptive regression splines (Friedman 1991), with steps: a member of the default stack."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...arrays import Floats, Ints
from ..base import Job
from ..linear.model import LinearFit
from ..linear.training import row_weights
from ..refinement import Refined, Refinement, newton_step
from .screening import Screen
from .stepwise import stepwise
from .terms import ABOVE, BELOW, LINE, Factor, Spline, Term, Values

_MOST_CONTROLS, _MOST_TERMS, _MOST_FACTORS = 100, 80, 3
# In each pass, the terms that are multiplied by a further factor, and the products that are tried.
_PASSES, _PARENTS, _TRIED = 12, 24, 40
# Prices in squared t statistics: of any term, of the search for a knot, and of each product.
_TERM, _KNOT, _PRODUCT = 3.0, 3.0, 3.0
# The search ends with a pass that beats its prices by less than this.
_WORTH_A_PASS = 10.0
_SLOPE_ROWS = 400


@dataclass(frozen=True)
class Splines(Refinement):
    """Least squares on products of up to three lines, hinges and steps, chosen stepwise.

    A term enters only if it beats what noise would give in the search that found it, and is then
    not shrunk at all. A probability is fitted as log odds.
    """

    name = "splines"

    def refine(self, start: LinearFit, job: Job, train: Ints, target: int) -> Refined:
        head, columns = train[:_SLOPE_ROWS], start.columns
        controls = np.flatnonzero(columns.units[:, 1])
        if len(controls) > _MOST_CONTROLS:
            controls = start.steepest(start.slopes(head), _MOST_CONTROLS)
        if not len(controls):
            return Refined(start, controls, None)
        # Ties are broken in an order that the values decide, and not the formula.
        controls = controls[
            np.argsort((np.sin(np.arange(len(head))) @ columns.scores(controls, head)) ** 2)
        ]
        others = start.without(np.arange(len(columns.values)))
        place = {j: k for k, j in enumerate(controls.tolist())}
        tried = [
            tuple(sorted(Factor(place[j]) for j in term if j >= 0))
            for term in start.largest_terms(head, _TRIED).tolist()
            if all(j in place for j in term if j >= 0)
        ]
        search = _Search(
            columns.scores(controls, train), row_weights(job, train), len(columns.values)
        )
        y, offset = job.targets[train, target], others.index(train)
        spline = search.run(y, offset, start.index(train), start.logistic, tried)
        used = sorted({factor.control for term in spline.coefs for factor in term})
        coefs = {
            tuple(f._replace(control=used.index(f.control)) for f in term): coef
            for term, coef in spline.coefs.items()
        }
        return Refined(others, controls[used], replace(spline, coefs=coefs))


class _Search:
    """Passes that each screen for new terms, choose among old and new, and move the steps."""

    def __init__(self, z: Floats, weights: Floats, n_controls: int) -> None:
        self._values, self._weights = Values(z), weights
        self._screen = Screen(self._values)
        # The largest of k independent gains of noise is a little under 2 log k.
        self._control = 2 * np.log1p(n_controls / 2.5)

    def run(
        self, y: Floats, offset: Floats, index: Floats, logistic: bool, tried: list[Term]
    ) -> Spline:
        """Improve on the fit ``index``, of which the part ``offset`` stays."""
        terms: list[Term] = [()]
        for count in range(_PASSES):
            response, weights = (
                newton_step(y, self._weights, index) if logistic else (y, self._weights)
            )
            spline, left, surplus = self._choose(
                terms, tried, response - offset, response - index, weights
            )
            if count == _PASSES - 1 or (count and surplus < _WORTH_A_PASS):
                break
            index = response - left
            moved = (self._sharpened(*item, left, weights) for item in spline.coefs.items())
            terms = list(dict.fromkeys(moved))
            self._values.keep(terms)
            tried = self._candidates(
                terms, count, left / spline.noise / np.sqrt(weights.mean()), weights
            )
        return spline

    def _price(self, term: Term) -> float:
        further = sum(a.control != b.control for a, b in pairwise(term))
        knots = sum(factor.shape != LINE for factor in term)
        return (
            _TERM + self._control * (1 + 0.7 * further) + _KNOT * knots + _PRODUCT * (len(term) - 1)
        )

    def _choose(
        self, terms: list[Term], tried: list[Term], response: Floats, left: Floats, weights: Floats
    ) -> tuple[Spline, Floats, float]:
        """The best terms, from the most important down, what they leave, and their surplus.

        A term costs more where the residuals so far, ``left``, are large: noise gains more there.
        """
        every, level = list(dict.fromkeys(terms + tried)), response.mean()
        roots, columns = np.sqrt(weights), np.empty((len(every) + 1, len(response)))
        for column, values in zip(
            columns, [*map(self._values.of, every), response - level], strict=True
        ):
            np.multiply(values, roots, out=column)
        gram, squares = columns @ columns.T, weights * left**2
        local = np.square(columns, out=columns) @ squares
        noisier = local / (gram.diagonal() * squares.mean() + 1e-300)
        prices = np.array([self._price(term) for term in every]) * np.maximum(noisier[:-1], 1)
        lengths = np.sqrt(gram.diagonal()[:-1])
        chosen, coefs, variance, surplus = stepwise(
            gram, len(terms), prices, len(response), min(_MOST_TERMS, len(response) // 4)
        )
        kept = np.flatnonzero(chosen)
        left = response - level - coefs @ np.array([self._values.of(every[k]) for k in kept])
        order = [0, *(1 + np.argsort(-np.abs(coefs * lengths[chosen])[1:], kind="stable"))]
        coefs[0] += level
        noise = np.sqrt(variance / weights.mean())
        return Spline({every[kept[k]]: coefs[k] for k in order}, noise), left, surplus

    def _sharpened(self, term: Term, coef: float, left: Floats, weights: Floats) -> Term:
        """Move each of a term's steps to its best place among nearby rows, and update ``left``."""
        values = self._values
        for k, factor in enumerate(term):
            if factor.shape not in (ABOVE, BELOW) or not self._screen.bends[factor.control]:
                continue
            z, knots = values.z[factor.control], self._screen.knots[factor.control]
            low, high = knots.take(
                np.searchsorted(knots, factor.knot) + np.array([-2, 1]), mode="clip"
            )
            near = np.flatnonzero((z >= low) & (z <= high))
            near = near[np.argsort(z[near])]
            if not len(gaps := np.flatnonzero(np.diff(z[near]))):
                continue
            height = coef * values.of(term[:k] + term[k + 1 :])[near]
            rest = left[near] + coef * values.of(term)[near]
            costs = np.cumsum(weights[near] * height * (height - 2 * rest))
            best = gaps[np.argmin(costs[gaps] * (1 if factor.shape == BELOW else -1))]
            if best + 1 != np.count_nonzero(z[near] <= factor.knot):
                # Short of midway, where a held-out whole number would lie on the knot itself.
                knot = 0.501 * z[near[best]] + 0.499 * z[near[best + 1]]
                moved = (*term[:k], factor._replace(knot=knot), *term[k + 1 :])
                left += coef * (values.of(term) - values.of(moved))
                term = moved
        return term

    def _candidates(
        self, terms: list[Term], count: int, left: Floats, weights: Floats
    ) -> list[Term]:
        """The most promising products of a further factor with a term, or with a part of one."""
        parts = [
            part
            for term in terms[1:]
            for part in (
                term,
                *(term[:k] + term[k + 1 :] for k in range(len(term))),
                *((Factor(f.control),) for f in term),
            )
            if 0 < len(part) < _MOST_FACTORS
        ]
        parts = list(dict.fromkeys(parts))
        # Parents that do not fit into one pass take turns.
        turn = count * _PARENTS % len(parts) if len(parts) > _PARENTS else 0
        parents = [(), *(parts[turn:] + parts[:turn])[:_PARENTS]]
        gains, knots = self._screen.gains(parents, left, weights)
        # The screen overlooks how much the model already explains of a control that it holds.
        used = sorted({factor.control for term in terms for factor in term})
        gains[0] += _KNOT
        gains[:, used] += 4
        gains[:, used, 0] += 6
        tried: list[Term] = []
        best = np.argsort(-np.log(gains.ravel() + 1e-9).round(5), kind="stable")[:_TRIED]
        best = best[gains.ravel()[best] > _TERM + _KNOT + self._control + _PRODUCT]
        for kind, control, k in np.column_stack(np.unravel_index(best, gains.shape)).tolist():
            factors = self._screen.factors(kind, control, knots[kind, control, k], parents[k])
            tried += [*(tuple(sorted((*parents[k], factor))) for factor in factors), parents[k]]
        return tried + [(Factor(control),) for control in used]
