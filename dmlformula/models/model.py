"""From a model, a formula and data to results."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ..data.checks.no_overlap import check_cells
from ..data.checks.small_samples import small_arms
from ..data.design import Design
from ..data.requirements import Check, Requirements
from ..estimation.engine import Run, Score, Split, run_together, splitter_for
from ..estimation.record import Estimand, Positions, Record
from ..formula.parser import parse_formula
from ..learning.registry import resolve_roles, walk, with_known_values
from ..options import read_options
from ..partitioned.partitions import Partitions, is_partitioned
from ..postestimation.diagnostics import fit_warnings
from ..postestimation.transformed import Derived
from ..results.results import Results, results_of
from ..runtime.caller import warn_caller
from .steps import call_of, design_of, learner_roles, record_of
lazy from .beyond_memory import PartitionedFit

CROSS_SECTION_CHECKS = (check_cells, small_arms)


@dataclass(frozen=True)
class Model(Requirements):
    """What sets one model apart from the others: these fields, and those of ``Requirements``.

    Attributes
    ----------
    name, title : str
        Its function's name, and its name in words.
    estimand : Estimand
    score : callable
    options : tuple of str
        The names of its own options, for suggestions.
    reshape : callable or None
        Turns the design of the user's rows into the one that the score works on.
    positions : callable or None
        From that design to where each parameter lies in a plot.
    finish : callable or None
        Adds to the record what only this model reports, and gives the run of its parameters.
    kind : str
        The family of its results, if that has methods of its own.
    narrower : str
        The estimands that a warning of poor overlap suggests.
    with_instruments : str
        What to use instead, if it takes none.
    is_users : bool
        Whether the score is the user's, and so may answer otherwise when it is called again.
    needs_all_rows : str
        What keeps it from running on partitions, if anything does.
    """

    name: str
    title: str
    estimand: Estimand
    score: Score
    options: tuple[str, ...] = ()
    _: KW_ONLY
    checks: tuple[Check, ...] = CROSS_SECTION_CHECKS
    reshape: Callable[[Design], Design] | None = None
    positions: Callable[[Design], Positions] | None = None
    finish: Callable[[Record, Run, list[Split]], Derived] | None = None
    kind: str = "estimates"
    narrower: str = ""
    with_instruments: str = "see `dml.pliv` and `dml.iivm`"
    is_users: bool = False
    needs_all_rows: str = "this model"


@dataclass
class Candidates:
    """Passed as ``learner=``, has a model fit several learners on the same splits."""

    learners: Sequence[Any]
    results: list[Results] = field(default_factory=list)


def fit_model(model: Model, formula: str, data: Any, given: Any) -> Any:
    """Check the call, build the design, run the splits, and warn of whatever went wrong."""
    options = read_options(given, model.options)
    candidates = (
        options.learner
        if isinstance(options.learner, Candidates)
        else Candidates([options.learner])
    )
    parts = parse_formula(formula)
    roles = learner_roles(model, parts)
    learner_sets = [resolve_roles(learner, roles) for learner in candidates.learners]
    everyone = [
        member
        for by_role in learner_sets
        for learner in by_role.values()
        for member in walk(learner)
    ]
    if is_partitioned(data):
        job = PartitionedFit(model, formula, parts, Partitions.of(data), options, learner_sets)
        if (data := job.in_memory()) is None:
            return job.results()
    design = design_of(model, call_of(model, parts, data, options, everyone), options, everyone)
    if design.instruments:
        # Those that a model adds are earlier values of its treatments.
        for by_role in learner_sets:
            by_role.setdefault("instrument", by_role["treatment"])

    splitter = splitter_for(
        design, [x for by_role in learner_sets for x in by_role.values()], options
    )
    # A refit may need the folds again, after the user has changed their array.
    options = replace(options, learner=None, folds=copy.deepcopy(options.folds))
    runs = [
        Run(
            design,
            model.score,
            {role: with_known_values(learner, design.values) for role, learner in by_role.items()},
            options,
            splitter,
            checks={} if model.is_users else None,
        )
        for by_role in learner_sets
    ]
    found: dict[str, Warning] = {}
    for run, splits in zip(runs, run_together(runs), strict=True):
        record = record_of(model, formula, run, splits, design.n)
        record, own = model.finish(record, run, splits) if model.finish else (record, run)
        warnings = [*design.account.warnings, *fit_warnings(run, splits, record, model.narrower)]
        found |= {str(warning): warning for warning in warnings}
        candidates.results.append(results_of(replace(record, warnings=[*map(str, warnings)]), own))
    warn_caller(found.values())
    return candidates.results[0]
