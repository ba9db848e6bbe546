"""From a model, a formula and data to results."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..crossfit.splits import fold_columns
from ..data.build import Needs, build_design
from ..data.design import Design
from ..errors import FormulaError
from ..estimation.engine import Run, Score, Split, run_together, splitter_for
from ..estimation.record import Record
from ..fixed_effects.removal import with_fixed_effects
from ..formula.parser import FORM, parse_formula
from ..frames.source import Source
from ..learning.base import Learner
from ..learning.composite import WithControls
from ..learning.registry import ROLES, resolve_roles, walk, with_known_values
from ..learning.simple import Known
from ..options import Options, read_options
from ..postestimation.diagnostics import count_trimmed, diagnostics, fit_warnings, overlap_facts
from ..results.results import Results
from ..runtime.caller import caller_scope, warn_caller

_UNTRIMMED = "`trim` had no effect: this score divides by no propensity."


@dataclass(frozen=True)
class Model:
    """What sets one model apart from the others.

    Attributes
    ----------
    name, title : str
        Its function's name, and its name in words.
    estimand : (str, str)
        What it estimates: an abbreviation, and in words.
    score : callable
    options : tuple of str
        The names of its own options, for suggestions.
    instruments : bool or None
        Whether its formula has an instrument part; ``None`` if that is optional.
    discrete, binary : tuple of str
        The roles that must be discrete, and that must have two levels: "treatment", "instrument".
    panel : mapping
        The columns that index the rows, by role: "unit", "time". A unit is the default cluster.
    reserved : tuple of str
        Further columns that the model reads, which are therefore no part of ``.``.
    reshape : callable or None
        Turns the design of the user's rows into the one that the score works on.
    axes : callable or None
        From that design to numbers that place each parameter in a plot.
    absorbs : bool
        Whether a factor with many levels becomes a fixed effect. The score must then be built on
        ``residuals``, which removes it.
    narrower : str
        The estimands that a warning of poor overlap suggests.
    by_period : bool
        Whether it reads a unit's controls in some periods only, so that the others may lack them.
    with_instruments : str
        What to use instead, if it takes none.
    is_users : bool
        Whether the score is the user's, and so may answer otherwise when it is called again.
    """

    name: str
    title: str
    estimand: tuple[str, str]
    score: Score
    options: tuple[str, ...] = ()
    instruments: bool | None = False
    discrete: tuple[str, ...] = ()
    binary: tuple[str, ...] = ()
    panel: Mapping[str, Any] = field(default_factory=dict)
    reserved: tuple[str, ...] = ()
    reshape: Callable[[Design], Design] | None = None
    axes: Callable[[Design], dict[str, list[float]]] | None = None
    absorbs: bool = False
    narrower: str = ""
    by_period: bool = False
    with_instruments: str = "see `dml.pliv` and `dml.iivm`"
    is_users: bool = False


@dataclass
class Candidates:
    """Passed as ``learner=``, has a model fit several learners on the same splits."""

    learners: Sequence[Any]
    results: list[Results] = field(default_factory=list)


def fit_model(model: Model, formula: str, data: Any, given: Any) -> Results:
    """Check the call, build the design, run the splits, and warn of whatever went wrong."""
    options = read_options(given, model.options)
    candidates = (
        options.learner
        if isinstance(options.learner, Candidates)
        else Candidates([options.learner])
    )
    parts = parse_formula(formula)
    if model.instruments is not None and model.instruments != (parts.instruments is not None):
        problem = (
            "needs instruments"
            if model.instruments
            else f"takes no instruments; {model.with_instruments}"
        )
        raise FormulaError(f"`{model.name}` {problem}. {FORM}")
    roles = ROLES if parts.instruments else ROLES[:2]
    learner_sets = [resolve_roles(learner, roles) for learner in candidates.learners]
    everyone = [
        member
        for by_role in learner_sets
        for learner in by_role.values()
        for member in walk(learner)
    ]
    design = build_design(parts, Source(data), caller_scope(), _needs(model, options, everyone))
    design = model.reshape(design) if model.reshape else design
    design = with_fixed_effects(design) if model.absorbs else design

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
        warnings = [*design.warnings, *fit_warnings(run, splits, record, model.narrower)]
        found |= {str(warning): warning for warning in warnings}
        candidates.results.append(Results(replace(record, warnings=[*map(str, warnings)]), run))
    warn_caller(found.values())
    return candidates.results[0]


def _needs(model: Model, options: Options, learners: list[Learner]) -> Needs:
    known = [learner.values for learner in learners if isinstance(learner, Known)]
    named = [
        x for values in known for x in (values if isinstance(values, list | tuple) else [values])
    ]
    return Needs(
        clusters=options.clusters or [model.panel[role] for role in model.panel.keys() & {"unit"}],
        weights=options.weights,
        panel=model.panel,
        required=fold_columns(options.folds),
        reserved=[
            x if isinstance(x, str) else getattr(x, "name", "") for x in (*named, *model.reserved)
        ],
        other_controls=list(
            dict.fromkeys(x.formula for x in learners if isinstance(x, WithControls))
        ),
        discrete=model.discrete + model.binary,
        binary=model.binary,
        absorbs=model.absorbs,
        by_period=model.by_period,
        standardises=any(learner.standardises for learner in learners),
        missing=options.missing,
    )


def _record(model: Model, formula: str, run: Run, splits: list[Split]) -> Record:
    design, options = run.design, run.options
    trimmed = 0 if design.n_used else count_trimmed(splits)
    estimand, words = model.estimand
    caveats = list(design.caveats)
    if any(overlap.trimmed for split in splits for overlap in split.overlaps):
        kept = f"rows with propensities from {options.trim:g} to {1 - (options.trim or 0):g}"
        estimand, words = f"{estimand}, trimmed", f"{words}, among {kept}"
        left_out = f", which leaves out {trimmed:,} of {design.n:,}" if trimmed else ""
        caveats.append(f"The estimate is for {kept}{left_out}.")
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
        controls=list(design.x.names),
        nobs=design.n_used or design.n - trimmed,
        n_trimmed=trimmed,
        n_left_out=design.n_left_out,
        n_missing=design.n_missing,
        combine=options.combine,
        df=run.dependence.df,
        seed=int(options.seed),
        facts={
            "Estimand": words,
            **design.facts,
            **run.facts(),
            **overlap_facts(run, splits),
        },
        diagnostics=diagnostics(splits),
        first_stages=[split.instruments for split in splits if split.instruments],
        notes=[*design.notes, *[_UNTRIMMED] * (bool(options.trim) and not splits[0].overlaps)],
        axes=model.axes(design) if model.axes else {},
    )
