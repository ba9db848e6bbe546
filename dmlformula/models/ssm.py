"""Average effects where the outcome is missing for some rows (Bia, Huber and Lafférs 2024).

S is one where the outcome is seen. The score is that of ``irm``, with the residuals of those rows
weighted also by one over π = P(S = 1 | D, X).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np
from scipy.special import ndtri

from ..arrays import Floats, Mask
from ..crossfit.crossfit import CrossFit
from ..crossfit.overlap import bounded
from ..crossfit.requests import Nuisance, mean_of, probability_of
from ..data.checks.small_samples import LEARNABLE_ARM, SMALL_ARM
from ..data.design import Design
from ..data.parts import Arms
from ..data.reading import outcome_may_be_missing
from ..errors import (
    DataError,
    DMLWarning,
    IdentificationError,
    SmallSampleWarning,
    WeakInstrumentWarning,
    quoted,
)
from ..estimation.arms import ArmRegression
from ..estimation.estimate import Estimate
from ..estimation.record import Estimand
from ..estimation.solvers import solve_linear
from ..inference.covariance import Dependence
from ..inference.instruments import WEAK_F
from ..options import Shared, with_shared_options
from ..results.results import Results
from .model import Model, fit_model
from .potential import Assignment, Contrast

_WITH_TREATMENT, _WITH_INSTRUMENTS = "with the treatment", "with the instruments"


class Selection(NamedTuple):
    """The layout: which rows have the outcome, and the names of any instruments for that."""

    observed: Mask
    instruments: tuple[str, ...]


class _Adjusted(NamedTuple):
    """For one variable: each effect's signal and weights, and the residual of every row."""

    signals: list[Floats]
    weights: list[Floats]
    resid: Floats
    inflation: Floats | None


@dataclass(frozen=True)
class _Adjustment:
    """``p`` holds the arms' propensities, and ``pi`` each row's chance of being observed."""

    fit: CrossFit
    arms: Arms
    p: Floats
    pi: Floats
    earlier: Sequence[Nuisance]

    def __call__(self, name: str, y: Floats) -> _Adjusted:
        fit, arms, observed = self.fit, self.arms, self.fit.design.layout.observed
        regression, every = None, range(len(arms))
        if fit.is_default():
            regression = ArmRegression.on_all_rows(fit, arms.code, self.p, self.earlier, observed)
            g = regression.mended(y, regression.learn(name, arms.name, arms.labels, y))
        else:
            asked = (
                mean_of(
                    "outcome",
                    y,
                    rows=observed & arms.rows(a),
                    name=f"E[{name}|{arms.label(a)},X]",
                    slot=a,
                )
                for a in every
            )
            g = dict(enumerate(fit.each(asked)))
        assignment = Assignment(arms.code, self.p * self.pi[:, None], regression)
        resid, contrasts = assignment.residual(y, g), [Contrast({a: 1, 0: -1}) for a in every[1:]]
        filled = y - ~observed * resid
        return _Adjusted(
            [assignment.signal(filled, g, x) for x in contrasts],
            [observed * assignment.weights(x) for x in contrasts],
            resid,
            assignment.inflation(observed * resid, contrasts),
        )


def selected_effects(design: Design, fit: CrossFit) -> Estimate:
    """Each arm's mean outcome less the reference arm's, among all rows, observed or not."""
    arms, observed = design.arms, design.layout.observed
    assert arms is not None
    p, earlier = fit.propensities("treatment", arms), list(fit.nuisances)
    pi = _chance(fit, _WITH_TREATMENT, f"{arms.name},X")
    adjust = _Adjustment(fit, arms, p, pi, earlier)
    outcome = adjust(design.outcome, design.y)
    fit.sample.inflation, fit.sample.resid = outcome.inflation, observed * outcome.resid
    if design.layout.instruments:
        return _with_control_function(outcome, adjust)
    return Estimate.stack([solve_linear(signal) for signal in outcome.signals]).named(
        resid=np.where(observed, outcome.resid, np.nan), outcome_slopes=lambda: outcome.weights
    )


def _chance(fit: CrossFit, view: str, given: str) -> Floats:
    """That of being observed. It is clipped as a propensity is, but never trimmed."""
    observed, name = fit.design.layout.observed, f"{fit.design.outcome} observed"
    if observed.all():
        return np.ones(len(observed))
    pi = fit(probability_of("selection", observed, name=f"P({name}|{given})", view=view))
    both, _, overlap = bounded(name, np.c_[1 - pi, pi], [1], replace(fit.options, trim=None))
    fit.overlaps.append(overlap)
    return np.maximum(pi, both[:, 1])


def _with_control_function(outcome: _Adjusted, adjust: _Adjustment) -> Estimate:
    """Among the observed, E[Y | D, X, Z] = g(D, X) + ρ′b(Π), where Π = P(S = 1 | D, X, Z).

    So the effect on g is the effect on Y less ρ times that on b (Das, Newey and Vella 2003). The
    term Π·b′(Π)·(S − Π) makes S·b(Π) insensitive to errors in Π.
    """
    fit, design = adjust.fit, adjust.fit.design
    observed = design.layout.observed
    chance = _chance(fit, _WITH_INSTRUMENTS, f"{adjust.arms.name},X,Z").clip(1e-3, 1 - 1e-3)
    fit.warnings += _weak_instruments(design, adjust.pi, chance)
    slopes = (_control_terms(chance + 1e-6) - _control_terms(chance - 1e-6)) / 2e-6
    corrections = slopes * chance * (observed - chance)
    terms = [adjust(f"selection term {k + 1}", b) for k, b in enumerate(_control_terms(chance))]
    z = np.array([term.resid for term in terms])
    rho = solve_linear(observed * outcome.resid, (observed * z + corrections).T, z.T)
    effects = []
    for j, signal in enumerate(outcome.signals):
        inverse = (
            adjust.arms.rows(j + 1) / adjust.p[:, j + 1] - adjust.arms.rows(0) / adjust.p[:, 0]
        ) / adjust.pi
        on_terms = np.array([term.signals[j] for term in terms]) + inverse * corrections
        own = solve_linear(signal - rho.params @ on_terms)
        derivative = np.append(1, -fit.sample.mean(on_terms.T))
        effects.append(Estimate.stack([own, rho]).transform(own.params, derivative))
    return Estimate.stack(effects)


def _control_terms(chance: Floats) -> Floats:
    """The inverse Mills ratio, which is exact for normal errors, and Lee's (1982) next term."""
    index = ndtri(chance)
    mills = np.exp(-(index**2) / 2) / np.sqrt(2 * np.pi) / chance
    return np.array([mills, index * mills])


def _weak_instruments(design: Design, pi: Floats, chance: Floats) -> Iterator[DMLWarning]:
    # A learner's noise is in both chances, so the test is of the gain in squared error.
    gain = solve_linear((design.layout.observed - pi) ** 2 - (design.layout.observed - chance) ** 2)
    t = gain.params[0] / np.sqrt(Dependence(design.clusters).covariance(gain.influence).item())
    if not 2 * t > np.sqrt(WEAK_F):
        yield WeakInstrumentWarning(
            f"{quoted(design.layout.instruments)} hardly predicts whether `{design.outcome}` is "
            "observed, so the correction for selection rests on noise and the interval may not "
            "cover. Find a stronger instrument, or leave it out and assume attrition at random."
        )


def with_selection(design: Design) -> Design:
    """Mark the observed rows, and show the selection's learner the treatment and instruments."""
    arms, observed = design.arms, ~np.isnan(design.index.outcomes[design.rows])
    assert arms is not None
    for arm in range(len(arms)):
        count = design.count_units(observed & arms.rows(arm))
        found = f"is observed in only {design.units(count)}" if count else "is missing in every row"
        found = f"`{design.outcome}` {found} with `{arms.label(arm)}`"
        if count < min(LEARNABLE_ARM, design.count_units(arms.rows(arm))):
            raise IdentificationError(f"{found}, so that arm's mean cannot be estimated.")
        if count < SMALL_ARM:
            design = design.warning(SmallSampleWarning(f"{found}, so the errors are unreliable."))
    if observed.all() and design.instruments:
        raise DataError(
            f"`{design.outcome}` is never missing, so there is no selection to correct. Where it "
            "was not observed, set it to NaN."
        )
    columns = dict(zip(design.treatments, design.d.T, strict=True))
    design = design.with_further(_WITH_TREATMENT, columns)
    shares = (
        f"{np.mean(~observed[arms.rows(a)]):.1%} with `{arms.label(a)}`" for a in range(len(arms))
    )
    reason = "at random given the treatment and the controls"
    if design.instruments:
        columns |= dict(zip(design.instruments, design.z.T, strict=True))
        design = design.with_further(_WITH_INSTRUMENTS, columns)
        reason = (
            f"for reasons that may be unobserved, with {quoted(design.instruments)} as instrument"
        )
    return replace(
        design,
        z=design.z[:, :0],
        instruments=(),
        instrument_arms=None,
        layout=Selection(observed, design.instruments),
        index=replace(design.index, strata=2 * arms.code + observed),
    ).noting(
        f"`{design.outcome}` is missing in {np.sum(~observed):,} rows ({', '.join(shares)}), "
        f"taken to be {reason}."
    )


@with_shared_options
def ssm(formula: str, data: Any, **options: Unpack[Shared]) -> Results:
    """Estimate an average effect where the outcome is missing for some rows.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | controls"``, for a discrete treatment and an outcome that is
        missing at random given both. With ``| instruments``, which move who is observed and not
        the outcome, selection may also depend on unobservables.
    data : DataFrame
        With NaN where the outcome was not observed. A dict of learners may name the role
        "selection".

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.make_irm()
    >>> data["y"] = data["y"].mask(data.index % 4 == 0)
    >>> dml.ssm("y ~ d | .", data, learner="lasso").nobs
    1000
    """
    model = Model(
        "ssm",
        "Sample selection model",
        Estimand("ATE", "Average treatment effect, with or without an observed outcome"),
        selected_effects,
        roles={"treatment": "discrete", "selection": "any", "instrument": "any"},
        optional=("instrument",),
        missing=outcome_may_be_missing,
        reads_all_outcomes=True,
        reshape=with_selection,
    )
    return fit_model(model, formula, data, options)
