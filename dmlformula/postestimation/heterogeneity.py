"""Effects within groups, or along the columns of a basis."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np

from ..arrays import Floats, Ints, is_dummy, partitions
from ..crossfit.crossfit import CrossFit
from ..data.design import Design
from ..errors import (
    DataWarning,
    DMLWarning,
    OptionError,
    WeakInstrumentWarning,
    quoted,
)
from ..estimation.engine import Run, Score
from ..estimation.estimate import Estimate, Moment
from ..estimation.instruments import examine
from ..estimation.record import Positions, Record
from ..estimation.residual_checks import PRETEST_LEVEL, predicts_assignment
from ..estimation.residuals import IV_TYPE, PARTIALLING_OUT, with_learned_g
from ..estimation.solvers import solve_linear, with_rare_events
from ..inference.instruments import WEAK_F
from ..inference.rare_events import unseen_in_any
from .diagnostics import diagnostics, shown_controls
from .moderators import Moderators, interacted, products, times, with_moderators
from .transformed import Derived, on_present, transformed


@runtime_checkable
class Nonlinear(Protocol):
    """A score whose effects by group do not follow from a linear equation."""

    def along(self, run: Run, by: Moderators) -> Run:
        """The run whose first parameters are the effects along some moderators."""


def moderated(record: Record, run: Run, by: Moderators) -> Derived:
    """The effect within groups, or as a linear function of a basis."""
    found, notes, effects = list(by.warnings), [*record.notes, *by.notes], run.design.effects
    if isinstance(run.score, Nonlinear):
        effects = None
    # A model with propensities has a signal for each row, which is free of the effects already.
    if record.method.clipping is not None:
        effects = None
    if effects is not None and not run.can_refit:
        raise OptionError(
            "Under fixed effects, effects by group or along a variable need a refit, which `Known` "
            "cannot do. Give the treatments as `d + d:moderator`, with the moderator among the "
            "controls and a column of `Known` values for each."
        )
    # Under fixed effects there is a refit in any case.
    record, run, confounded = controlling_for(record, run, by, refit=effects is None)
    found += confounded
    said, weak = group_strengths({} if by.groups is None else _first_stages(run, by))
    notes, found = notes + said, found + weak
    unseen = unseen_in_any(run.design.y, _cells(run.design, by))
    function = partial(_projected, by, unseen)
    if isinstance(run.score, Nonlinear):
        run = run.score.along(run, by)
        function = partial(_leading, products(record.names, by.names), None)
    elif effects is not None:
        # Times a moderator, a treatment's own fixed effects are no longer ones that are removed.
        run = replace(run.on(interacted(by, run.design)), score=partial(_iv_type, run.score))
        record = refitted(record, run)
        function = partial(_leading, products(record.names, by.names), unseen)
        notes.append(f"From a refit with the treatments times `{by.label}`.")
    # Without a refit, g would hold one effect for all rows, so the first score is the one used.
    if record.estimand.score:
        score = PARTIALLING_OUT if effects is None else IV_TYPE
        record = replace(record, estimand=record.estimand._replace(score=score))
    counts, lacking = on_present(record, run, by.present)
    return transformed(
        record,
        run,
        function,
        f"{'as a function of' if by.groups is None else 'by'} {by.label}",
        found + lacking,
        **counts,
        notes=notes,
        positions=Positions(blocks=[j for j in range(len(record.names)) for _ in by.names]),
    )


def controlling_for(
    record: Record, run: Run, by: Moderators, refit: bool = True
) -> tuple[Record, Run, list[DMLWarning]]:
    """The fit or, if moderators that are no controls predict the treatment, a refit with them."""
    if not by.outside or not predicts_assignment(by.columns, *run.replay(0), run.dependence):
        return record, run, []
    warning = _not_a_control(run, by)
    if refit and run.can_refit:
        run = run.on(with_moderators(by, run.design))
        record = refitted(record, run)
    return record, run, [warning]


def refitted(record: Record, run: Run) -> Record:
    """The record with what a refit says of its learners."""
    splits = run.splits()
    return replace(
        record,
        diagnostics=diagnostics(splits),
        controls=shown_controls(run.design),
        method=run.method(splits),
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
    return chosen.named(*names)


def _not_a_control(run: Run, by: Moderators) -> DMLWarning:
    design = run.design
    remedy = "come from a refit that controls for it" if run.can_refit else "may be badly biased"
    return DataWarning(
        f"`{by.label}` is not a control, yet it predicts "
        f"{quoted(design.instruments or design.treatments)} beyond the controls "
        f"(p < {PRETEST_LEVEL}), so the effects by it {remedy}. If it was fixed before the "
        "treatment, add it to the controls: the overall "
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
            strengths[name] = examine(inside, estimate, fit.sample, run.dependence).f.min()
    return strengths


def group_strengths(strengths: dict[str, float]) -> tuple[list[str], list[DMLWarning]]:
    """The note on the groups' first-stage F, if they have any, and the warning of a weak one."""
    shown = "; ".join(f"{f:,.1f}" for f in strengths.values())
    notes = [f"First-stage F by group: {shown}."] if strengths else []
    if not (weak := [name for name, f in strengths.items() if f < WEAK_F]):
        return notes, []
    return notes, [
        WeakInstrumentWarning(
            f"Weak first stage in {quoted(weak)}: F is as low as {min(strengths.values()):.2f}, "
            "and the intervals there may not cover. Use fewer groups."
        )
    ]


def project(estimate: Estimate, basis: Floats, names: Sequence[str]) -> Estimate:
    """Replace each θ of z·(y − d′θ) by b′β, and z by z ⊗ b, for the rows' basis values b.

    This is the R-learner for the partially linear models and the doubly robust learner for the
    interactive ones. With group dummies it solves the score within each group.
    """
    if sum(moment.d.shape[1] for moment in estimate.moments) != len(estimate.params):
        raise OptionError(
            "Group and conditional effects belong to `plr`, `pliv`, `irm`, `iivm`, `plpr` and a "
            "score made by `solve_linear`."
        )
    varying = []
    for y, d, z in estimate.moments:
        spread = times(d, basis)
        varying.append(solve_linear(y, spread, spread if z is d else times(z, basis)))
    return Estimate.stack(varying).named(
        *products(estimate.names, names), outcome_slopes=estimate.outcome_slopes
    )
