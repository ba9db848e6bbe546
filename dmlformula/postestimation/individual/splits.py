"""Going through a fit's splits again, with their scores for individual effects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ...crossfit.crossfit import CrossFit
from ...crossfit.sample import solving_on
from ...crossfit.splits import plan_splits
from ...data.design import Design
from ...errors import DMLWarning, OptionError, check_choice, quoted
from ...estimation.engine import Run, Score
from ...estimation.estimate import Estimate
from ...estimation.record import Estimand, Positions, Record
from ...runtime.parallel import map_splits
from ...runtime.workers import Workers
from ..transformed import Derived, on_present, transformed
from .scores import Scores

MODELS = ("plr", "irm", "pliv", "iivm")


def check_model(record: Record, run: Run, what: str) -> None:
    """Refuse a fit in which a row has no one effect."""
    if record.model not in MODELS:
        raise OptionError(f"`{what}` follows {quoted(MODELS)}, and not `{record.model}`.")
    if record.estimand.exponentiated or record.estimand.is_ratio:
        raise OptionError(
            f"`{what}` works with effects in the outcome's own units. Fit the model without "
            "`family` or `contrast`."
        )
    if products := run.design.variables.products:
        raise OptionError(
            f"`{what}` learns how the effect varies. "
            f"Fit the model without {quoted(sorted(products))}."
        )


def treatment_of(design: Design, parameter: str | None) -> int:
    """The position of the treatment, or of the arm, that is asked for."""
    if parameter is None and len(design.treatments) > 1:
        raise OptionError(f"Say which effect, with `parameter=`: {quoted(design.treatments)}.")
    check_choice("parameter", parameter or design.treatments[0], design.treatments)
    return design.treatments.index(parameter or design.treatments[0])


def with_folds(run: Run) -> Run:
    """A fit that had nothing to learn gets folds, as effects and rules must be held out."""
    if run.splitter.plan.kind != "none":
        return run
    splitter = plan_splits(run.design, run.options)
    whole = run.splitter.folds(0)
    stores = {rep: replace(run.stores[0], folds=whole) for rep in range(splitter.n_rep)}
    return replace(run, splitter=splitter, stores=stores)


def scores_of(run: Run, estimate: Estimate, fit: CrossFit) -> list[Scores]:
    """Those of each treatment, or of each arm but the reference."""
    folds = run.splitter.folds(fit.rep)
    return [Scores(estimate, fit, j, folds) for j in range(len(run.design.treatments))]


def on_each_split[T](run: Run, task: Callable[[list[Scores]], T]) -> list[T]:
    """Apply a function to the scores of each split."""

    def one(rep: int, workers: Workers) -> T:
        estimate, fit = run.solve(rep, workers)
        with solving_on(fit.sample):
            return task(scores_of(run, estimate, fit))

    return map_splits(one, run.splitter.n_rep, run.options.n_jobs, run.options.progress, local=True)


def estimated(
    record: Record,
    run: Run,
    function: Callable[[list[Scores]], Estimate],
    estimand: Estimand,
    present: Any,
    found: list[DMLWarning] | None = None,
    notes: tuple[str, ...] = (),
) -> Derived:
    """Results from a function of each split's scores, which uses the rows that are ``present``."""
    scored = replace(run, score=partial(_scored, run, run.score, function))
    counts, lacking = on_present(record, run, present)
    record, derived = transformed(
        replace(record, method=replace(record.method, splits=run.splitter.plan)),
        scored,
        Estimate.named,
        "",
        [*(found or ()), *lacking],
        **counts,
        diagnostics=(),
        notes=[*record.notes, *notes],
        positions=Positions(),
    )
    return replace(record, estimand=estimand), derived


def _scored(
    run: Run,
    score: Score,
    function: Callable[[list[Scores]], Estimate],
    design: Design,
    fit: CrossFit,
) -> Estimate:
    return function(scores_of(run, score(design, fit), fit))
