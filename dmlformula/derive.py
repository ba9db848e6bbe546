"""Results that are a function of each split's estimate, such as effects by group or event time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .arrays import Floats, Ints, is_dummy, partitions
from .caller import warn_caller
from .crossfit import CrossFit
from .design import Design
from .design.cohorts import Staggered
from .design.moderators import Moderators, interacted, products, with_moderators
from .diagnose import diagnostics, unstable
from .errors import (
    DataWarning,
    DMLWarning,
    OptionError,
    WeakInstrumentWarning,
    check_choice,
    quoted,
)
from .inference.aggregation import AVERAGES, Averages
from .inference.heterogeneity import project
from .inference.instruments import WEAK_F, examine
from .inference.rare_events import unseen_in_any, with_rare_events
from .leftovers import predicts_assignment
from .record import Record
from .report.markup import formatter
from .residuals import IV_TYPE, PARTIALLING_OUT, with_learned_g
from .run import Run, Score
from .scores import Estimate, Moment

Derived = tuple[Record, Run]


def _derive(
    record: Record,
    run: Run,
    function: Callable[[Estimate], Estimate],
    words: str,
    found: Iterable[DMLWarning] = (),
    **changes: Any,
) -> Derived:
    """Apply a function to each split's estimate, with the fit's own clusters and weights."""
    derived = run.derive(function)
    splits = derived.splits()
    record = replace(
        record,
        **derived.estimates(splits),
        facts=record.facts | {"Estimand": f"{record.facts['Estimand']}, {words}"},
        first_stages=(),
        **changes,
    )
    found = [*found, *unstable(record)]
    warn_caller(found)
    return replace(record, warnings=[*record.warnings, *map(str, found)]), derived


def moderated(record: Record, run: Run, by: Moderators) -> Derived:
    """The effect within groups, or as a linear function of a basis."""
    found, notes, effects = list(by.warnings), [*record.notes, *by.notes], run.design.effects
    if effects is not None and not run.can_refit:
        raise OptionError(
            "Under fixed effects, effects by group or along a variable need a refit, which `Known` "
            "cannot do. Give the treatments as `d + d:moderator`, with the moderator among the "
            "controls and a column of `Known` values for each."
        )
    if by.outside and predicts_assignment(by.columns, *run.replay(0), run.dependence):
        found.append(_not_a_control(run, by))
        # Under fixed effects there is a refit in any case.
        if effects is None and run.can_refit:
            run = run.on(with_moderators(by, run.design))
            record = _refitted(record, run)
    if by.groups is not None and (strengths := _first_stages(run, by)):
        shown = "; ".join(f"{f:,.1f}" for f in strengths.values())
        notes.append(f"First-stage F by group: {shown}.")
        found += _weak_groups(strengths)
    unseen = unseen_in_any(run.design.y, _cells(run.design, by))
    function = partial(_projected, by, unseen)
    if effects is not None:
        # Times a moderator, a treatment's own fixed effects are no longer ones that are removed.
        run = replace(run.on(interacted(by, run.design)), score=partial(_iv_type, run.score))
        record = _refitted(record, run)
        function = partial(_leading, products(record.names, by.names), unseen)
        notes.append(f"From a refit with the treatments times `{by.label}`.")
    # Without a refit, g would hold one effect for all rows, so the first score is the one used.
    used, other = (PARTIALLING_OUT, IV_TYPE) if effects is None else (IV_TYPE, PARTIALLING_OUT)
    words = record.facts["Estimand"].replace(f"{other} score", f"{used} score")
    record = replace(record, facts=record.facts | {"Estimand": words})
    absent = int(np.sum(~by.present))
    return _derive(
        record,
        run,
        function,
        f"{'as a function of' if by.groups is None else 'by'} {by.label}",
        found,
        nobs=record.nobs - absent,
        n_missing=record.n_missing + absent,
        notes=notes,
        axes={"block": [float(j) for j in range(len(record.names)) for _ in by.names]},
    )


def _refitted(record: Record, run: Run) -> Record:
    return replace(
        record,
        diagnostics=diagnostics(run.splits()),
        controls=list(run.design.x.names),
        facts=record.facts | run.facts(),
    )


def _cells(design: Design, by: Moderators) -> Iterator[Ints]:
    """The arms within the groups, or within those that a basis's dummies mark."""
    if by.groups is None:
        groupings = partitions(by.columns[:, [is_dummy(column) for column in by.columns.T]])
    else:
        groupings = [by.groups]
    for arms in design.assigned:
        for groups in groupings:
            yield groups.astype(np.int32) * (int(arms.max()) + 1) + arms


def _projected(by: Moderators, unseen: Floats | None, estimate: Estimate) -> Estimate:
    return with_rare_events(project(estimate, by.columns, by.names), unseen)


def _iv_type(score: Score, design: Design, fit: CrossFit) -> Estimate:
    """With many treatments, this score suffers much less from their nuisances' errors."""
    return with_learned_g(score(design, fit), design, fit)


def _leading(names: list[str], unseen: Floats | None, estimate: Estimate) -> Estimate:
    chosen = with_rare_events(estimate, unseen).select(slice(len(names)))
    return chosen.named(*names, moments=estimate.moments)


def _not_a_control(run: Run, by: Moderators) -> DMLWarning:
    design = run.design
    remedy = "come from a refit that controls for it" if run.can_refit else "may be badly biased"
    return DataWarning(
        f"`{by.label}` is not a control, yet it predicts "
        f"{quoted(design.instruments or design.treatments)} beyond the controls, so the effects by "
        f"it {remedy}. If it was fixed before the treatment, add it to the controls: the overall "
        "estimate may be confounded too. If it was not, effects by it are not causal."
    )


def _first_stages(run: Run, groups: Moderators) -> dict[str, float]:
    """The strength of the instruments in each group, in the first split."""
    if not run.design.instruments:
        return {}
    estimate, fit = run.replay(0)
    strengths = {}
    for y, d, z in estimate.moments[:1]:
        for name, rows in zip(groups.names, groups.columns.T, strict=True):
            inside = Moment(y * rows, d * rows[:, None], z * rows[:, None])
            strengths[name] = examine(inside, estimate.params, fit.sample, run.dependence).f.min()
    return strengths


def _weak_groups(strengths: dict[str, float]) -> list[DMLWarning]:
    if not (weak := [name for name, f in strengths.items() if f < WEAK_F]):
        return []
    return [
        WeakInstrumentWarning(
            f"Weak first stage in {quoted(weak)}: F is as low as {min(strengths.values()):.2f}, "
            "and the intervals there may not cover. Use fewer groups."
        )
    ]


def aggregated(record: Record, run: Run, by: str) -> tuple[Derived, Derived]:
    """Averages of group-time effects, and their own overall average."""
    if not isinstance(run.design.layout, Staggered):
        raise OptionError("`aggregate` belongs to the results of `did`.")
    check_choice("by", by, AVERAGES)
    averages = Averages(run.design.layout, by)
    record, derived = _derive(record, run, averages, AVERAGES[by], axes={})

    def part(which: slice, **changes: Any) -> Derived:
        chosen = derived.derive(partial(Estimate.select, which=which))
        return replace(record.select(which), **changes), chosen

    show = formatter(record.se[-1])
    line = {"Overall": f"{show(record.params[-1])} (std. error {show(record.se[-1])})"}
    buckets = slice(max(1, len(record.names) - 1))
    overall = part(slice(-1, None))
    details = {"axes": averages.axes, "facts": record.facts | line, "overall": overall[0]}
    return part(buckets, kind="averages", **details), overall
