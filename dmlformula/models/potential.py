"""The outcome models and the doubly robust signals that the interactive models share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, varies_within
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import Request, mean_of
from ..crossfit.sample import current_sample
from ..data.parts import Arms
from ..estimation.arms import ArmRegression
from ..estimation.estimate import Representer


def mean_in_arm(
    role: str,
    name: str,
    target: Floats,
    arms: Arms,
    arm: int,
    ask: Callable[..., Request] = mean_of,
) -> Request:
    """Ask for g_a(X) = E[target | arm a, X]."""
    label = f"E[{name}|{arms.label(arm)},X]"
    return ask(role, target, rows=arms.rows(arm), name=label, slot=arm)


def signal(
    y: Floats, g: Floats, p: Floats, code: Ints, arm: int, among: int | None = None
) -> Floats:
    """Values whose mean is E[Y(a)], or E[Y(a)·1(D = t)] among the rows of arm t.

    With g = E[Y | D = a, X] and propensities p, they are g + 1(D = a)(Y − g)/p_a, or
    1(D = t)·g + p_t·1(D = a)(Y − g)/p_a. For t = a this is 1(D = a)·Y, whatever g is.
    """
    if among == arm:
        return (code == arm) * y
    correction = (code == arm) * (y - g) / p[:, arm]
    return g + correction if among is None else (code == among) * g + p[:, among] * correction


class Contrast(NamedTuple):
    """Arms' mean outcomes, each with a sign, among all rows or those of one arm."""

    signs: Mapping[int, int]
    among: int | None = None


@dataclass(frozen=True)
class Assignment:
    """The rows' arms, each arm's propensity and, if there is one, the last regression."""

    code: Ints
    p: Floats
    regression: ArmRegression | None = None

    def weights(self, contrast: Contrast) -> Floats:
        """How much a contrast's signal rises with each row's outcome."""
        inverse = self._plain(1.0, {}, contrast)
        if self.regression is None:
            return inverse
        member = (
            np.ones(len(inverse), bool) if contrast.among is None else self.code == contrast.among
        )
        return inverse + self.regression.reweighting(inverse, contrast.signs, member)

    def signal(self, y: Floats, g: Mapping[int, Floats], contrast: Contrast) -> Floats:
        """Values whose mean is a contrast, times the share of the rows that it is among."""
        plain = self._plain(y, g, contrast)
        if self.regression is None:
            return plain
        return plain + (self.weights(contrast) - self._plain(1.0, {}, contrast)) * self.residual(
            y, g
        )

    def _plain(self, y: Any, g: Mapping[int, Any], contrast: Contrast) -> Any:
        return sum(
            sign * signal(y, g.get(arm, 0.0), self.p, self.code, arm, contrast.among)
            for arm, sign in contrast.signs.items()
        )

    def residual(self, y: Floats, g: Mapping[int, Floats]) -> Floats:
        """Y − g(D, X); NaN in an arm that has no model."""
        unmodelled = np.array([0.0 if a in g else np.nan for a in range(self.p.shape[1])])
        return y - sum((self.code == a) * g[a] for a in g) + unmodelled.take(self.code)

    def representer(self, resid: Floats, contrasts: Sequence[Contrast]) -> Representer:
        """The Riesz representers of some contrasts, beside the outcome's residual."""
        alphas, functionals, p = [], [], self.p
        for signs, among in contrasts:
            member, chance = (1, 1) if among is None else (self.code == among, p[:, among])
            share = 1 if among is None else current_sample().mean(self.code == among)
            inverse = sum(sign * (self.code == a) / p[:, a] for a, sign in signs.items())
            alphas.append(chance / share * inverse)
            functionals.append(member * chance / share**2 * sum(1 / p[:, a] for a in signs))
        return Representer(resid, np.array(alphas).T, np.array(functionals).T)

    def inflation(self, resid: Floats, contrasts: Sequence[Contrast]) -> Floats | None:
        """What scales each row's influence for its leverage in the last regression."""
        if self.regression is None:
            return None
        return self.regression.inflation(resid, [self.weights(x) for x in contrasts])


def has_last_regression(fit: CrossFit) -> bool:
    """Whether the arms share an outcome model, which the default learner and fixed effects need."""
    design = fit.design
    if design.effects is not None or not (fit.is_default() and fit.has_all_rows):
        return design.effects is not None
    # An arm whose outcome never varies has that value as its mean, and nothing to learn.
    return design.arms is None or bool(varies_within(design.arms.code, design.y).all())


def outcome_by_arm(
    fit: CrossFit, arms: Arms, modelled: Sequence[int], divides: Sequence[int]
) -> tuple[Assignment, dict[int, Floats]]:
    """The propensities of a treatment, and the outcome's mean in at least the ``modelled`` arms."""
    design = fit.design
    if not has_last_regression(fit):
        outcomes = (mean_in_arm("outcome", design.outcome, design.y, arms, a) for a in modelled)
        *g, p = fit.propensities("treatment", arms, *outcomes, divides=divides)
        return Assignment(arms.code, p), dict(zip(modelled, g, strict=True))
    p = fit.propensities("treatment", arms, divides=divides)
    regression = ArmRegression.on_all_rows(fit, arms.code, p)
    g = regression.learn(design.outcome, arms.name, arms.labels, design.y)
    show_outcomes(fit, arms, g)
    fit.sample.regressors = regression.last.span.columns.shape[1]
    return Assignment(arms.code, p, regression), regression.mended(design.y, g)


def show_outcomes(fit: CrossFit, arms: Arms, g: Floats) -> None:
    """List each arm's part of a shared outcome model among the nuisances."""
    for arm, values in enumerate(() if fit.is_known("outcome") else g.T):
        fit.show(mean_in_arm("outcome", fit.design.outcome, fit.design.y, arms, arm), values)
