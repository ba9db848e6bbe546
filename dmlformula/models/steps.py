"""The steps of a fit that rows in memory and partitions share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..crossfit.splits import fold_columns
from ..data.build import build_design
from ..data.checks.identification import check_design
from ..data.checks.outliers import with_far_cells_named
from ..data.design import Design
from ..data.reading import Call
from ..errors import FormulaError, OptionError
from ..estimation.engine import Run, Split
from ..estimation.record import Positions, Record
from ..fixed_effects.checks import without_singletons
from ..fixed_effects.removal import with_fixed_effects
from ..formula.parser import FORM, Formula
from ..frames.source import Source
from ..learning.base import Learner
from ..learning.composite import WithControls
from ..learning.simple import Known
from ..options import Options
from ..postestimation.diagnostics import diagnostics, shown_controls
from ..runtime.caller import caller_scope
from ..runtime.parallel import on_threads
from ..version import __version__

if TYPE_CHECKING:
    from .model import Model


def learner_roles(model: Model, formula: Formula) -> tuple[str, ...]:
    """The roles of a call, whose formula must have the parts that the model has."""
    if formula.instruments is None:
        if "instrument" in model.roles and "instrument" not in model.optional:
            raise FormulaError(f"`{model.name}` needs instruments. {FORM}")
        return ("outcome", *(role for role in model.roles if role != "instrument"))
    if "instrument" not in model.roles:
        raise FormulaError(f"`{model.name}` takes no instruments; {model.with_instruments}. {FORM}")
    return ("outcome", *model.roles)


def call_of(
    model: Model, formula: Formula, data: Any, options: Options, learners: list[Learner]
) -> Call:
    """What the user passed that bears on the data."""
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
    return Call(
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


def design_of(model: Model, call: Call, options: Options, learners: list[Learner]) -> Design:
    """Read the data, check them, and give them the shape that the score works on."""
    removes = model.absorbs and not model.removes_effects
    with on_threads(options.n_jobs):
        design = build_design(call, model)
        design = without_singletons(design) if removes else design
        design = design.warning(*check_design(design, model))
        design = with_far_cells_named(design, any(learner.standardises for learner in learners))
        if model.reshape is None and not design.large_factors:
            return design
        design = model.reshape(design) if model.reshape else design
        return with_fixed_effects(design) if removes else design


def _lost_clusters(design: Design) -> Iterator[str]:
    counts = design.variables.clusters, design.account.n_clusters, design.cluster_counts
    for name, given, used in zip(*counts, strict=False):
        if used < given:
            yield f"No row is used from {given - used:,} of the {given:,} clusters of `{name}`."


def record_of(model: Model, formula: str, run: Run, splits: list[Split], n_rows: int) -> Record:
    """What is known of some splits on so many rows."""
    design, options, account = run.design, run.options, run.design.account
    method, estimand, caveats = run.method(splits), model.estimand, list(account.caveats)
    # With several comparisons, a row that one of them trims may count in another.
    whole = method.clipping if method.clipping and method.clipping.comparisons == 1 else None
    trimmed = whole.trimmed if whole and not account.n_used else 0
    if any(overlap.trimmed for split in splits for overlap in split.overlaps):
        kept = f"rows with propensities from {options.trim:g} to {1 - (options.trim or 0):g}"
        estimand = estimand._replace(abbreviation=f"{estimand.abbreviation}, trimmed")
        estimand = estimand.qualified(f"among {kept}")
        left_out = f", which leaves out {trimmed:,} of {n_rows:,}" if trimmed else ""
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
        terms=list(design.variables.typed),
        version=__version__,
        nobs=account.n_used or n_rows - trimmed,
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
