"""The lines at the head of a summary: what was estimated, and how."""

import re
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from ..crossfit.splits import TWO_WAY_FOLDS
from ..estimation.record import Estimand, Record
from ..inference.instruments import WEAK_F
from ..postestimation.first_stage import anderson_rubin, first_stage_table
from .markup import confidence, formatter

LISTED_CONTROLS = 30
LISTED_COLUMNS = 12


def head_lines(record: Record, alpha: float, details: bool = False) -> dict[str, str]:
    """Each line by its label."""
    # A file of an older format has no version, and holds the columns alone.
    method, terms = record.method, record.terms if record.version else record.controls
    lines = {
        "Outcome": record.outcome,
        "Estimand": estimand_line(record.estimand),
        "Observations": _observations(record),
        "Controls": _listed(terms) or "none",
        "As columns": _listed(record.controls) if details and terms != record.controls else "",
        "Instruments": _listed(record.instruments),
        "Fixed effects": ", ".join(
            f"{name} ({count:,} levels)" for name, count in method.fixed_effects.items()
        ),
        "Learner": _learners(method.learners),
        "Cross-fitting": _cross_fitting(record),
        "Std. errors": _errors(record),
        "Effective clusters": _effective_clusters(record),
        "Weights": method.weights,
        "Propensities": _propensities(record),
        "Overall": _overall(record.overall),
        **_discontinuity_lines(record),
        **record.saved_lines,
        **_instrument_lines(record, alpha),
        "Software": record.version and f"dmlformula {record.version}",
    }
    return {label: line for label, line in lines.items() if line}


def estimand_line(estimand: Estimand) -> str:
    """An estimand in words."""
    score = [f"{estimand.score} score"] if estimand.score else []
    return ", ".join([estimand.words, *score, *estimand.qualifiers])


def _observations(record: Record) -> str:
    counts = {
        "trimmed": record.n_trimmed,
        "left out, as noted below": record.n_left_out,
        "dropped for missing values": record.n_missing,
    }
    dropped = ", ".join(f"{n:,} {why}" for why, n in counts.items() if n) or "none dropped"
    return f"{record.nobs:,} ({dropped})"


def _listed(names: Sequence[str]) -> str:
    """Names, with a long run of one term's columns as a count."""
    entries: list[str] = []
    for term, group in groupby(names, lambda name: re.sub(r"\[[^]]*\]", "", name)):
        own = list(group)
        entries += own if len(own) <= LISTED_COLUMNS else [f"{term} ({len(own):,} columns)"]
    if len(entries) > LISTED_CONTROLS:
        entries[LISTED_CONTROLS:] = [f"... ({len(names):,} in all)"]
    return ", ".join(entries)


def _learners(labels: dict[str, str]) -> str:
    if len(set(labels.values())) == 1:
        return labels["outcome"]
    return "; ".join(f"{role}: {label}" for role, label in labels.items())


def _cross_fitting(record: Record) -> str:
    method, n_rep = record.method, len(record.split_params)
    kind, count, asked, stratified, gap = method.splits
    if kind == "none":
        return "none: there is nothing to learn"
    folds = f"{count} folds"
    if count < asked:
        at_limit = kind == "two-way" and count == TWO_WAY_FOLDS
        folds += " (the most, two ways)" if at_limit else f" (too few units for {asked})"
    folds = {
        "given": f"{count} given folds",
        "rows": folds,
        "clusters": f"{folds} of whole clusters",
        "two-way": f"{count} x {folds} of clusters",
        "time": f"{folds} of consecutive periods, gap of {method.lags if gap is None else gap}",
    }[kind]
    if stratified:
        folds += ", stratified"
    repeats = "1 split" if n_rep == 1 else f"{record.combine} of {n_rep} splits"
    return f"{folds}; {repeats}; {method.equation.upper()}; seed {record.seed}"


def _errors(record: Record) -> str:
    method, errors = record.method, "heteroskedasticity-robust"
    ways = " and ".join(f"{name} ({count:,})" for name, count in method.clusters)
    if record.discontinuity is not None:
        errors = "robust to the correction for bias" + (f", clustered by {ways}" if ways else "")
    elif ways:
        law = f"t({record.df:.0f})" if record.noise is None else "jackknife"
        errors = f"clustered by {ways}, {law}"
    elif method.lags is not None:
        errors = f"{'Driscoll-Kraay' if method.is_panel else 'Newey-West'}, {method.lags} lags"
        errors += f", t({shown_count(record.df)})" if np.isfinite(record.df) else ""
    return f"{errors}, with the spread between splits" if len(record.split_params) > 1 else errors


def effective_clusters(record: Record) -> str:
    """How many equal clusters would be as informative; a range, if the parameters differ."""
    if record.noise is None:
        return ""
    ends = (shown_count(df + 1) for df in (record.df_params.min(), record.df_params.max()))
    return " to ".join(dict.fromkeys(ends))


def shown_count(count: float) -> str:
    """An effective number of clusters, or degrees of freedom."""
    return f"{count:,.0f}" if count >= 100 else f"{count:.1f}".removesuffix(".0")


def _effective_clusters(record: Record) -> str:
    if record.noise is None:
        return ""
    shown = {shown_count(df) for df in record.df_params}
    law = f"t({shown.pop()})" if len(shown) == 1 else "t with one fewer degrees of freedom (df)"
    return f"{effective_clusters(record)}; tests use {law}"


def _propensities(record: Record) -> str:
    if record.method.clipping is None:
        return ""
    clip, trim, floor, rows, clipped, trimmed, comparisons = record.method.clipping
    said = [f"{trimmed:,} rows trimmed at {trim:g}"] if trim else []
    if clip and clip > (trim or 0):
        rare = "" if floor == clip else " (a tenth of the rarest arm's share)"
        said.append(f"{clipped:,} of {rows:,} clipped at {floor:.3g}{rare}")
    elif not trim:
        said.append("not clipped")
    if comparisons > 1:
        said.append(f"over {comparisons:,} comparisons")
    if len(record.split_params) > 1:
        said.append("in the median split")
    return ", ".join(said)


def _with_error(value: float, se: float) -> str:
    show = formatter(se)
    return f"{show(value)} (std. error {show(se)})"


def _overall(overall: Record | None) -> str:
    return "" if overall is None else _with_error(overall.params[0], overall.se[0])


def _discontinuity_lines(record: Record) -> dict[str, str]:
    if (found := record.discontinuity) is None:
        return {}
    width, for_bias = (
        " and ".join(dict.fromkeys(f"{x:.4g}" for x in pair))
        for pair in (found.bandwidths, found.bias_bandwidths)
    )
    return {
        "Local fit": f"order {found.order}, {found.kernel} kernel, by rdrobust",
        "Bandwidth": f"{width} ({for_bias} for the bias)",
        "Rows within it": "{:,} below the cutoff, {:,} at or above".format(*found.rows),
        "Conventional": _with_error(*found.conventional) if found.conventional else "",
        "First stage": _with_error(*found.first_stage) if found.first_stage else "",
    }


def _instrument_lines(record: Record, alpha: float) -> dict[str, str]:
    """The first stage and, where it is weak, the confidence set that does not rest on it."""
    if not record.first_stages:
        return {}
    f = first_stage_table(record)["F"]
    facts = {"First stage": ", ".join(f"F = {x:,.1f} for {name}" for name, x in f.items())}
    if len(f) == 1 and f.min() < WEAK_F:
        show, pieces = formatter(record.se[0]), anderson_rubin(record, alpha)
        union = " or ".join(f"[{show(low)}, {show(high)}]" for low, high in pieces) or "empty"
        facts["Robust set"] = f"{union} (Anderson-Rubin, {confidence(alpha)})"
    return facts
