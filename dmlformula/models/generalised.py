"""The partially linear logit and Poisson models: E[Y | D, X] = h(θ′D + g(X)).

Their efficient score is (Y − h)(D − m), where m is the mean of D given X under weights h′ (Belloni,
Chernozhukov and Wei 2016; Liu, Zhang and Zhou 2021). Near the truth that is Robinson's score for
the working response of a Newton step, so each step is a weighted ``plr``.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..arrays import Floats, Mask, is_dummy
from ..crossfit.crossfit import CrossFit
from ..crossfit.requests import mean_of, probability_of
from ..data.design import Design
from ..errors import DataError, IdentificationError, LearnerError, quoted
from ..estimation.engine import Run
from ..estimation.estimate import Estimate
from ..estimation.glm import LOGIT, Family, fitted_index, linearised
from ..estimation.record import Estimand
from ..estimation.residuals import partialled_out, residuals
from ..estimation.solvers import solve_linear
from ..fixed_effects.checks import without_singletons
from ..postestimation.moderators import Moderators, times, with_moderators
from .model import Model

_LEAST_PER_LEVEL = 8
"""With fewer rows for each fixed effect, the logit's bias exceeds what its correction removes."""


def in_family(family: Family, linear: Model) -> Model:
    """The model that takes the place of the linear one."""

    def reshape(design: Design) -> Design:
        design = with_outcome_checked(family, design)
        return linear.reshape(design) if linear.reshape else design

    short = "log odds ratio" if family is LOGIT else "semi-elasticity"
    return replace(
        linear,
        title=f"Partially linear {family.name} model",
        estimand=Estimand(short, f"Effect on the {family.scale}", exponentiated=family.ratio),
        score=IndexScore(family),
        reshape=reshape,
        finish=None,
        needs_all_rows="`family`",
    )


@dataclass(frozen=True, eq=False)
class IndexScore:
    """The score of a family. With a ``basis``, each coefficient is a linear function of that."""

    family: Family
    basis: Floats | None = None

    def __call__(self, design: Design, fit: CrossFit) -> Estimate:
        if any(map(fit.is_known, fit.learners)):
            raise LearnerError(
                "With `family` the nuisances are learned under weights that the fit finds, so "
                "`Known` cannot stand for them. Give each role a learner."
            )
        step = self._near_truth(design, fit)
        with fit.on(step):
            if self.basis is None:
                u, v = partialled_out(step, fit)
            else:
                u, v = self._residuals(step, fit)
        z = v * (step.row_weights / design.row_weights)[:, None]
        return solve_linear(y=u, d=v, z=z)

    def along(self, run: Run, by: Moderators) -> Run:
        """A refit, as the weights depend on the effects. Rows without moderators come last."""
        basis = by.columns if by.present.all() else np.column_stack([by.columns, ~by.present])
        if basis is not by.columns and len(run.design.treatments) > 1:
            raise DataError(f"`{by.label}` is missing in some rows. Fit the model without them.")
        # The weights depend on the moderators, so even a randomised treatment's mean does.
        return replace(run.on(with_moderators(by, run.design)), score=replace(self, basis=basis))

    def _spread(self, values: Floats) -> Floats:
        return values if self.basis is None else times(values, self.basis)

    def _near_truth(self, design: Design, fit: CrossFit) -> Design:
        """The last Newton step, from a likelihood on the treatments and held-out predictions."""
        family, mean = self.family, fit.sample.mean(design.y)
        start = np.full(design.n, family.link(mean))
        if family is not LOGIT:
            start = np.log((design.y + mean) / 2)
        index = self._fitted(design, [], start)
        if design.has_controls:
            known = [self._first_guess(design, fit)]
            step, shown = (
                linearised(family, design, self._fitted(design, known, index)),
                len(fit.nuisances),
            )
            with fit.on(step):
                u, v = residuals(fit, mean_of("outcome", step.y), mean_of("treatment", step.d))
            del fit.nuisances[shown:]
            index = self._fitted(design, [*known, step.y - u, self._spread(step.d - v)], index)
        step = linearised(family, design, index)
        if family is LOGIT and step.effects is not None:
            step = replace(step, y=step.y - _bias_of_effects(step, index))
        return step

    def _first_guess(self, design: Design, fit: CrossFit) -> Floats:
        """The index that the controls alone give, up to a scale."""
        y = design.y
        if self.family is LOGIT:
            ask = probability_of if is_dummy(y) else mean_of
            edge = min(0.01, min(y.mean(), 1 - y.mean()) / 10)
            return LOGIT.link(fit(ask("outcome", y)).clip(edge, 1 - edge))
        target = np.log(y + fit.sample.mean(y) / 2)
        return (
            target - residuals(fit, mean_of("outcome", target, name="First guess of the index"))[0]
        )

    def _fitted(self, design: Design, known: list[Floats], start: Floats) -> Floats:
        own = [] if self.basis is None else [self.basis]
        regressors = np.column_stack([self._spread(design.d), *own, *known])
        if (index := fitted_index(self.family, design, regressors, start)) is None:
            within = "" if self.basis is None else " in some group"
            culprits = quoted(design.treatments) + (" and the controls" if known else "")
            raise IdentificationError(
                f"Separation: `{design.outcome}` is predicted without error by {culprits}{within}, "
                f"as where it is 0 in a whole arm, so the {self.family.ratio.lower()} is 0 or "
                "infinite. Merge rare levels, or estimate a difference in means with `dml.irm`."
            )
        return index

    def _residuals(self, step: Design, fit: CrossFit) -> list[Floats]:
        """Those of the outcome, and of the treatments times the basis.

        The outcome is learned net of the effects that vary, and these are then put back.
        """
        assert self.basis is not None
        u, v = residuals(fit, mean_of("outcome", step.y), mean_of("treatment", step.d))
        absorb, roots = fit.sample.absorb, np.sqrt(step.row_weights)[:, None]
        spread, raw = absorb(self._spread(v)), self._spread(step.d)
        first = np.linalg.lstsq(spread * roots, u * roots[:, 0], rcond=None)[0]
        (left,) = residuals(fit, mean_of("outcome", step.y - raw @ first, name="g(X)"))
        return [left + spread @ first, spread]


def _bias_of_effects(step: Design, index: Floats) -> Floats:
    """What to take from the working response, for the bias that each fixed effect's noise gives.

    It is the first-order bias of Cordeiro and McCullagh (1991), with the effects' leverage.
    """
    assert step.effects is not None
    leverage = sum(block.leverage(step.row_weights) for block in step.effects.blocks)
    return leverage * (LOGIT.mean(index) - 0.5) / np.maximum(LOGIT.variance(index), 1e-10)


def with_outcome_checked(family: Family, design: Design) -> Design:
    """Refuse outcomes that a family cannot take, and leave out the levels that explain them."""
    y, name = design.y, design.outcome
    if (wrong := (y < 0) | (y > family.highest)).any():
        need = "from 0 to 1" if family is LOGIT else "0 or more"
        advice = f"Recode it, as in `I({name} > 1)`" if family is LOGIT else "Correct those rows"
        raise DataError(
            f"The {family.name} model needs an outcome that is {need}, but `{name}` is not in "
            f"{wrong.sum():,} rows, such as {y[wrong][0]:g}. {advice}, or leave out `family`."
        )
    while design.large_factors and (flat := _without_variation(family, design)).any():
        if flat.all():
            raise DataError(f"`{name}` never varies within the levels of the fixed effects.")
        rest = design.take(np.flatnonzero(~flat))
        which = "0 or always 1" if family is LOGIT else "0"
        reason = f"are left out, as `{name}` is always {which} in their level of a fixed effect"
        design = without_singletons(rest.with_further("", {}).leaving_out(flat.sum(), reason))
    levels = sum(x.n_levels for x in design.absorbable_factors) if design.large_factors else 0
    if family is LOGIT and design.n < _LEAST_PER_LEVEL * levels:
        raise IdentificationError(
            f"The logit has {design.n / levels:.1f} rows for each fixed effect, and with under "
            f"{_LEAST_PER_LEVEL} its odds ratios are badly biased. Leave out `family` for the "
            "effect on the probability, or use `family='poisson'` for a risk ratio."
        )
    return design


def _without_variation(family: Family, design: Design) -> Mask:
    flat = np.zeros(design.n, dtype=bool)
    for codes in (x.codes for x in design.absorbable_factors if not x.slopes):
        for end in (0, family.highest):
            flat |= (np.bincount(codes, design.y != end) == 0)[codes]
    return flat
