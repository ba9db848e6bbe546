"""From a model, a formula and data to results."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ..crossfit.splits import fold_columns
from ..data.build import build_design
from ..data.checks.identification import check_design
from ..data.checks.no_overlap import check_cells
from ..data.checks.outliers import with_far_cells_named
from ..data.checks.small_samples import small_arms
from ..data.design import Design
from ..data.reading import Call
from ..data.requirements import Check, Requirements
from ..errors import FormulaError, OptionError
from ..estimation.engine import Run, Score, Split, run_together, splitter_for
from ..estimation.record import Estimand, Positions, Record
from ..fixed_effects.checks import without_singletons
from ..fixed_effects.removal import with_fixed_effects
from ..formula.parser import FORM, Formula, parse_formula
from ..frames.source import Source
from ..learning.base import Learner
from ..learning.composite import WithControls
from ..learning.registry import resolve_roles, walk, with_known_values
from ..learning.simple import Known
from ..options import Options, read_options
from ..postestimation.diagnostics import diagnostics, fit_warnings, shown_controls
from ..postestimation.transformed import Derived
from ..results.results import Results, results_of
from ..runtime.caller import caller_scope, warn_caller
from ..runtime.parallel import on_threads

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
    roles = _learner_roles(model, parts)
    learner_sets = [resolve_roles(learner, roles) for learner in candidates.learners]
    everyone = [
        member
        for by_role in learner_sets
        for learner in by_role.values()
        for member in walk(learner)
    ]
    design = _design(model, parts, data, options, everyone)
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
        record = _record(model, formula, run, splits)
        record, own = model.finish(record, run, splits) if model.finish else (record, run)
        warnings = [*design.account.warnings, *fit_warnings(run, splits, record, model.narrower)]
        found |= {str(warning): warning for warning in warnings}
        candidates.results.append(results_of(replace(record, warnings=[*map(str, warnings)]), own))
    warn_caller(found.values())
    return candidates.results[0]


def _learner_roles(model: Model, formula: Formula) -> tuple[str, ...]:
    """The roles of a call, whose formula must have the parts that the model has."""
    if formula.instruments is None:
        if "instrument" in model.roles and "instrument" not in model.optional:
            raise FormulaError(f"`{model.name}` needs instruments. {FORM}")
        return ("outcome", *(role for role in model.roles if role != "instrument"))
    if "instrument" not in model.roles:
        raise FormulaError(f"`{model.name}` takes no instruments; {model.with_instruments}. {FORM}")
    return ("outcome", *model.roles)


def _design(
    model: Model, formula: Formula, data: Any, options: Options, learners: list[Learner]
) -> Design:
    """Read the data, check them, and give them the shape that the score works on."""
    if options.absorb is not None and not model.absorbs:
        raise OptionError(
            f"`{model.name}` cannot remove fixed effects, as `plr` and `irm` do. Write "
            "`C(name)` among the controls to have the learners estimate them."
        )
    known = [learner.values for learner in learners if isinstance(learner, Known)]
    named = [
        x for values in known for x in (values if isinstance(values, list | tuple) else [values])
    ]
    by_unit = model.clusters_units and "unit" in model.index
    call = Call(
        formula,
        Source(data).indexed(model.index),
        caller_scope(),
        clusters=options.clusters or ([model.index["unit"]] if by_unit else []),
        weights=options.weights,
        index=model.index,
        folds=fold_columns(options.folds),
        absorb=options.absorb,
        missing=options.missing,
        reserved=[
            x if isinstance(x, str) else getattr(x, "name", "") for x in (*named, *model.columns)
        ],
        other_controls=list(
            dict.fromkeys(x.formula for x in learners if isinstance(x, WithControls))
        ),
        compares_periods=model.compares_periods,
    )
    design = build_design(call, model)
    removes = model.absorbs and not model.removes_effects
    design = without_singletons(design) if removes else design
    design = design.warning(*check_design(design, model))
    design = with_far_cells_named(design, any(learner.standardises for learner in learners))
    if model.reshape is None and not design.large_factors:
        return design
    with on_threads(options.n_jobs):
        design = model.reshape(design) if model.reshape else design
        return with_fixed_effects(design) if removes else design


def _lost_clusters(design: Design) -> Iterator[str]:
    counts = design.variables.clusters, design.account.n_clusters, design.cluster_counts
    for name, given, used in zip(*counts, strict=False):
        if used < given:
            yield f"No row is used from {given - used:,} of the {given:,} clusters of `{name}`."


def _record(model: Model, formula: str, run: Run, splits: list[Split]) -> Record:
    design, options, account = run.design, run.options, run.design.account
    method, estimand, caveats = run.method(splits), model.estimand, list(account.caveats)
    # With several comparisons, a row that one of them trims may count in another.
    whole = method.clipping if method.clipping and method.clipping.comparisons == 1 else None
    trimmed = whole.trimmed if whole and not account.n_used else 0
    if any(overlap.trimmed for split in splits for overlap in split.overlaps):
        kept = f"rows with propensities from {options.trim:g} to {1 - (options.trim or 0):g}"
        estimand = estimand._replace(abbreviation=f"{estimand.abbreviation}, trimmed")
        estimand = estimand.qualified(f"among {kept}")
        left_out = f", which leaves out {trimmed:,} of {design.n:,}" if trimmed else ""
        caveats.append(f"The estimate is for {kept}{left_out}.")
    notes = list(dict.fromkeys([*account.notes, *splits[0].notes]))
    notes += _lost_clusters(design)
    if options.trim and not splits[0].overlaps:
        notes.append("`trim` had no effect: this score divides by no propensity.")
    first_stages = [split.instruments for split in splits if split.instruments]
    return Record(
        **run.estimates(splits),
        caveats=caveats,
        model=model.name,
        title=model.title,
        estimand=estimand,
        formula=formula,
        outcome=design.outcome,
        treatments=list(design.treatments),
        instruments=list(design.instruments),
        controls=shown_controls(design),
        nobs=account.n_used or design.n - trimmed,
        n_trimmed=trimmed,
        n_left_out=account.n_left_out,
        n_missing=account.n_missing,
        combine=options.combine,
        df=run.dependence.df,
        seed=int(options.seed),
        method=method,
        diagnostics=diagnostics(splits),
        first_stages=first_stages,
        notes=notes,
        positions=model.positions(design) if model.positions else Positions(),
        kind="instrumented" if first_stages else model.kind,
    )
