"""The last regression of a model with arms, which mends its outcome model and its weights.

The outcome's residual is regressed on the arms, any fixed effects and, with the default learner,
the controls and the learners' terms. Adding that fit to the outcome model is the same as changing
the inverse-propensity weights as little as will balance all those regressors exactly.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..crossfit.arms import in_every_arm
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Nuisance, mean_of
from ..data.design import Design
from ..fixed_effects.effects import Effects
from ..fixed_effects.removal import inflation
from ..learning.default import MANY_ROWS
from .residuals import residuals
from .unshrunk import Unshrunk, net_name, terms_of

# Log odds that vary by less than this standard deviation differ by little more than the folds do.
_LEAST_SPREAD = 0.1


def can_pool(fit: CrossFit, count: int) -> bool:
    """Whether one model is learned for so many arms, which takes a copy of the rows for each."""
    return fit.is_default() and fit.design.n * count <= 2 * MANY_ROWS


@dataclass
class ArmRegression:
    """The regression on some rows of a fit, with their arms and each arm's propensity.

    Attributes
    ----------
    rows : ndarray
        Their positions in the design.
    view : str
        The view of the controls that they are learned from.
    earlier : sequence of Nuisance
        The propensities and whatever else was learned, for their terms.
    weights : ndarray
        The rows' weights in the arms' means.
    observed : ndarray or None
        The rows that have the outcome, if not all do. The means are still those of all rows.
    restored : ndarray or 1
        What makes up for the fixed effects' leverage, as far as the design does not already.
    """

    fit: CrossFit
    last: Unshrunk
    rows: Ints
    code: Ints
    p: Floats
    earlier: Sequence[Nuisance]
    weights: Floats
    view: str = ""
    observed: Mask | None = None
    restored: Floats | float = 1.0
    _by_arm: list[Callable[[int], Floats]] = field(default_factory=list)
    _arm_columns: slice = field(init=False)

    @classmethod
    def on_all_rows(
        cls,
        fit: CrossFit,
        code: Ints,
        p: Floats,
        earlier: Sequence[Nuisance] = (),
        observed: Mask | None = None,
    ) -> ArmRegression:
        """Of a whole design. The information is that on its rarest arm."""
        rarest = np.bincount(code).argmin()
        weights = fit.design.row_weights if fit.sample.weights is None else fit.sample.weights
        seen = weights if observed is None else weights * observed
        last = Unshrunk.on(fit.design, (code == rarest) - p[:, rarest], seen)
        earlier = earlier or list(fit.nuisances)
        rows, restored = np.arange(len(code)), _for_fewer_rows(fit.design, last.span.effects)
        return cls(fit, last, rows, code, p, earlier, weights, "", observed, restored)

    @property
    def count(self) -> int:
        """The number of arms."""
        return self.p.shape[1]

    def _dummies(self, arm: int | Ints) -> Floats:
        return 1.0 * np.equal.outer(arm, range(1, self.count))

    def _observed(self, by_arm: Callable[[int], Floats]) -> Floats:
        values = by_arm(0).copy()
        for arm in range(1, self.count):
            values[self.code == arm] = by_arm(arm)[self.code == arm]
        return values

    def _add_by_arm(self, by_arm: Callable[[int], Floats], **limits: float) -> None:
        self._by_arm.append(by_arm)
        observed = self._observed(by_arm)
        self.last.add(observed, tracked=observed.shape[1], **limits)

    def _in_arm(self, arm: int) -> Floats:
        """The regressors that depend on the arm, if every row were in one."""
        return np.hstack([by_arm(arm) for by_arm in self._by_arm])

    def learn(self, name: str, given: str, labels: Sequence[str], y: Floats) -> Floats:
        """``(rows, arms)``: each arm's mean of an outcome, given on all rows of the design.

        The default learner fits one model to all arms, with the arm as a further control, once a
        first estimate of the arms' effects has been taken out. So does any fixed effect's part.
        """
        fit, design, rows = self.fit, self.fit.design, self.rows
        if fit.is_known("outcome"):
            self.add_arms()
            asked = (
                mean_of("outcome", y, rows=self.code == a, name=f"E[{name}|{label},X]", slot=a)
                for a, label in enumerate(labels)
            )
            return np.column_stack(fit.each(asked))
        if fit.is_default():
            self.last.add_controls()
        terms, known = terms_of(design, self.earlier, rows), len(fit.nuisances)
        effects = np.append(
            0.0, self.last.pilot(terms, y[rows], self._dummies(self.code), self.p[:, 1:])
        )
        code, within = np.zeros(design.n, dtype=int), np.bincount(rows, minlength=design.n) > 0
        code[rows] = self.code
        target = y - effects[code]
        if design.effects is not None:
            (target,) = residuals(fit, mean_of("outcome", target, name=net_name(name, "X")))
        details = {"view": self.view, "within": None if within.all() else within}
        if can_pool(fit, self.count):
            pooled = net_name(name, f"{given},X")
            fit(mean_of("outcome", target, name=pooled, rows=self.observed, arms=code, **details))
            learned = np.asarray(fit.nuisances[-1].by_arm)
        else:
            names = [net_name(name, f"{label},X") for label in labels]
            seen = True if self.observed is None else self.observed
            each = (
                mean_of("outcome", target, name=names[a], rows=seen & (code == a), **details)
                for a in range(self.count)
            )
            learned = np.column_stack(fit.each(each))
        g = (y - effects[code] - target)[rows, None] + effects + learned[rows]
        if not fit.is_default():
            self.add_arms()
            return g
        terms = np.hstack([terms, terms_of(design, fit.nuisances[known:], rows)])
        own = self._terms_by_arm(fit.nuisances[-1])
        without_arms = self.last.trial(np.hstack([terms, own[0]]))
        self.add_arms()
        self._add_terms(terms, own)
        fit.warnings += self.last.check(y[rows] - self.own(g), without_arms=without_arms)
        return g

    def add_arms(self) -> None:
        """Add a dummy for each arm, as ``learn`` does."""
        start = self.last.span.columns.shape[1]
        self._add_by_arm(lambda arm: np.tile(self._dummies(arm), (len(self.rows), 1)), share=np.inf)
        self._arm_columns = slice(start, self.last.span.columns.shape[1])

    def _terms_by_arm(self, pooled: Nuisance) -> Floats:
        """``(arms, rows, terms)``: those of a model for all arms, if every row were in each."""
        if pooled.by_arm is None or pooled.terms is None:
            return np.empty((self.count, len(self.rows), 0))
        x = self.fit.design.controls(self.view).take(self.rows)
        own = pooled.terms(in_every_arm(x, self.count))
        return own.reshape(self.count, len(self.rows), own.shape[1])

    def _add_terms(self, terms: Floats, own: Floats) -> None:
        self._by_arm.append(own.__getitem__)
        observed = own[self.code, np.arange(len(self.rows))]
        self.last.add_terms(np.hstack([terms, observed]), tracked=own.shape[2])
        # An effect that varies with the propensity is the kind that biases an average.
        log_odds = np.log(self.p[:, 1:].clip(1e-3) / self.p[:, :1].clip(1e-3))
        log_odds -= log_odds.mean(axis=0)
        self._add_by_arm(
            lambda arm: np.hstack([log_odds, log_odds * self._dummies(arm)]),
            least=_LEAST_SPREAD**2 * np.bincount(self.code).min(),
        )

    def own(self, g: Floats) -> Floats:
        """Each row's value in its own arm."""
        return g[np.arange(len(g)), self.code]

    def mended(self, y: Floats, g: Floats) -> dict[int, Floats]:
        """The arms' means of something, plus the regression of what they leave of it."""
        span, resid = self.last.span, y - self.own(g)
        coef = span.recipe @ span.coordinates(resid)
        fitted = np.column_stack([self._in_arm(arm) @ coef for arm in range(self.count)])
        means = g + fitted + (resid - span.left(resid) - self.own(fitted))[:, None]
        return dict(enumerate(means.T))

    def reweighting(self, weights: Floats, contrast: Mapping[int, int], member: Mask) -> Floats:
        """What to add to the weights on the residuals, for a contrast of arms among some rows."""
        span, total = self.last.span, sum(contrast.values()) * member
        changes = sum(
            self.weights
            * (contrast.get(a, 0) * member - total * (self.code == a))
            @ self._in_arm(a)
            for a in range(self.count)
        )
        return span.left(weights - total) + total + span.columns @ (changes @ span.recipe) - weights

    def inflation(self, resid: Floats, weights: Sequence[Floats]) -> Floats:
        """What scales each row's influence for its leverage, given each parameter's weights."""
        return self.restored * self.last.inflation(resid, weights, self._arm_columns)


def _for_fewer_rows(design: Design, effects: Effects | None) -> Floats | float:
    """Trimming leaves a level fewer rows, so its effect takes more of each one's residual."""
    if effects is None or effects is design.effects or design.absorbed is None:
        return 1.0
    before = design.absorbed.inflation
    after = inflation(effects, range(len(effects.blocks)), design.clusters)
    return 1.0 if before is None or after is None else after / np.where(before > 0, before, np.inf)
