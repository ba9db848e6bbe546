"""The overall effect on the treated as one score, for effects by trait and for sensitivity."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ...arrays import Floats
from ...crossfit.crossfit import CrossFit
from ...data.design import Design
from ...data.parts import Arms
from ...estimation.engine import Run
from ...estimation.estimate import Estimate, Representer
from ...estimation.record import Positions, Record
from ...estimation.solvers import solve_linear
from ...postestimation.heterogeneity import moderated, refitted
from ...postestimation.moderators import Moderators, with_moderators
from ...postestimation.transformed import Derived
from .aggregates import AVERAGES, Averages
from .effects import Signal, signals, solved


def _weighted(fit: CrossFit, every: Iterable[Signal]) -> Iterator[tuple[float, Signal]]:
    """The signals after treatment, each with its weight in the overall effect."""
    layout = fit.design.layout
    lengths = Counter(cell.cohort for cell in layout.cells if cell.period >= cell.cohort)
    shares = {g: float(fit.sample.mean(layout.cohort == g)) for g in lengths}
    for signal in every:
        if signal.cell.period >= (g := signal.cell.cohort):
            yield shares[g] / sum(shares.values()) / lengths[g], signal


def _odds(signal: Signal) -> Iterator[tuple[int, Floats]]:
    """For each comparison its sign, and on all rows the odds of being treated."""
    for comparison, lead in zip(signal.cell.comparisons, signal.leads, strict=True):
        odds = np.zeros(len(signal.values))
        odds[comparison.with_treated] = lead.p[:, 1] / lead.p[:, 0]
        yield comparison.sign, odds * signal.kept


def _slopes(signal: Signal) -> Floats:
    """How much each row's signal rises with its outcome."""
    groups = (comparison.group.rows for comparison in signal.cell.comparisons)
    others = (sign * odds * rows for (sign, odds), rows in zip(_odds(signal), groups, strict=True))
    return signal.treated + np.sum(list(others), axis=0)


def overall_effect(design: Design, fit: CrossFit) -> Estimate:
    """Each row's signal, averaged over the cells. It gives the effect in any group too."""
    values, treated, slopes = np.zeros((3, design.n))
    scale = np.ones(design.n)
    for weight, signal in _weighted(fit, signals(fit)):
        each = weight / fit.sample.mean(signal.treated)
        values += each * signal.values
        treated += each * signal.treated
        slopes += each * _slopes(signal)
        scale = np.maximum(scale, signal.scale)
    fit.sample.inflation = scale
    return solve_linear(values, treated).named("ATT", outcome_slopes=lambda: [slopes])


def by_unit(record: Record, run: Run) -> Derived:
    """A fit of the overall effect, whose two arms are the treated and the other rows."""
    design, layout = run.design, run.design.layout
    after = [cell.treated.rows for cell in layout.cells if cell.period >= cell.cohort]
    code = np.any(after, axis=0).astype(np.int16)
    arms = Arms(design.treatments[0], ("0", "1"), code)
    y = design.y if layout.outcomes is None else layout.outcomes[-1] - layout.outcomes[0]
    design = replace(design, y=y, d=1.0 * code[:, None], arms=arms)
    estimand = record.estimand.qualified(AVERAGES["overall"])
    record = replace(record, names=["ATT"], estimand=estimand, positions=Positions(), caveats=())
    return record, replace(run, design=design, score=overall_effect)


def by_trait(record: Record, run: Run, by: Moderators) -> Derived:
    """Trends may differ by the trait, so the comparisons always adjust for it."""
    layout = run.design.layout
    if by.outside and run.can_refit:
        run = run.on(with_moderators(by, run.design))
        record = refitted(record, run)
        by = replace(
            by, outside=False, notes=(*by.notes, f"From a refit that controls for `{by.label}`.")
        )
    found, derived = moderated(record, run, by)
    absent = int(layout.rows_read[~by.present].sum())
    return replace(found, nobs=record.nobs - absent, n_missing=record.n_missing + absent), derived


def with_representer(design: Design, fit: CrossFit) -> Estimate:
    """The overall effect, whose bias is at most that of its cells pooled.

    With weights w, Cauchy and Schwarz bound Σ w·σ·ν by the root of Σ w·σ² times Σ w·ν².
    """
    every = list(signals(fit))
    variance, squares, functional = np.zeros((3, design.n))
    for weight, signal in _weighted(fit, every):
        share = fit.sample.mean(signal.treated)
        resid = signal.treated * (signal.values - fit.sample.mean(signal.values) / share)
        for comparison, lead in zip(signal.cell.comparisons, signal.leads, strict=True):
            own = comparison.group.rows
            resid[own] = (lead.y - lead.g)[own[comparison.with_treated]]
        variance += weight * signal.kept * resid**2
        squares += weight * (_slopes(signal) / share) ** 2
        odds = np.sum([odds for _, odds in _odds(signal)], axis=0)
        functional += weight * signal.treated * (1 + odds) / share**2
    representer = Representer(np.sqrt(variance), np.sqrt(squares)[:, None], functional[:, None])
    overall = Averages(design.layout, "overall")(solved(fit, every))
    return overall.named(representer=lambda: representer)
