"""From a call to a ``Design``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints
from ..errors import DataError, FormulaError, quoted
from ..formula.encoder import Encoder
from ..formula.expressions import Categories, Value, present_rows
from ..formula.matrix import build_matrix
from ..formula.parser import Term, term_label
from ..formula.roles import variables_of
from ..formula.terms import Terms, in_text_order, labels_of
from ..formula.windows import check_windows
from ..frames.columns import Column, Rows
from .controls import controls_from
from .design import Design
from .factors import DECLARED, MOST_DUMMIES, Grouping, grouping_of, lies_within, with_large_marked
from .imputation import imputed
from .parts import Account, RowIndex, Variables
from .reading import Call, Reading
from .requirements import Requirements
from .roles import RoleColumns, role_columns
from .rows import check_missing, gaps_in, many_dropped, weighted_rows


def build_design(call: Call, needs: Requirements) -> Design:
    """Evaluate a formula on the rows that a model can use."""
    reading, usable, stand_in, notes = needs.missing(Reading(call))
    terms, source = reading.terms, reading.call.source
    columns = reading.other_columns + reading.control_columns
    check_missing(usable.sum(), len(usable), gaps_in(columns), call.missing)
    kept, weights = weighted_rows(np.flatnonzero(usable), reading.weights)
    rows: Rows = slice(None) if len(kept) == len(source) else kept
    check_windows(terms, reading.roles, reading.every_control, kept)

    def evaluated(role: str, words: str, on: Rows = rows) -> RoleColumns:
        own, count = reading.roles.get(words, []), len(kept if isinstance(on, slice) else on)
        return role_columns(role, needs.roles.get(role, "any"), own, terms, on, count)

    outcomes = None
    if needs.reads_all_outcomes:
        seen_in = present_rows(len(source), terms.columns(reading.roles["the outcome"]))
        if not seen_in[kept].any():
            raise DataError("The outcome is missing in every row that has the other variables.")
        y = evaluated("outcome", "the outcome", np.flatnonzero(seen_in))
        outcomes = np.full(len(source), np.nan)
        outcomes[seen_in] = y.values[:, 0]
    else:
        y = evaluated("outcome", "the outcome")
    if len(y.names) != 1:
        raise FormulaError(
            f"The outcome must be one numeric or two-level variable, but "
            f"{quoted(labels_of(reading.roles['the outcome']))} gives {len(y.names)} columns. "
            "Fit one outcome at a time."
        )
    d, z = evaluated("treatment", "a treatment"), evaluated("instrument", "an instrument")
    labels = {column: column.labels(slice(None))[rows] for column in reading.index.values()}
    panel = {role: labels[column] for role, column in reading.index.items()}
    clusters = tuple(
        pd.factorize((labels[x] if x in labels else x.labels(rows)).codes)[0]
        for x in reading.clusters
    )
    n_clusters = tuple(
        int(own.max()) + 1 if isinstance(rows, slice) else _count_levels(column)
        for own, column in zip(clusters, reading.clusters, strict=True)
    )

    filled, note = imputed(reading.imputed, kept, len(source))
    notes += (note,) if note else ()
    values = terms.evaluate_lean(
        reading.every_control, rows if stand_in is None else stand_in[kept], filled
    )
    values = {label: in_text_order(value) for label, value in values.items()}
    factors = _factors(reading, values, clusters)
    unseen = (
        _without_dummies(factors, panel if needs.within_units else {}, clusters)
        if needs.absorbs
        else set()
    )
    if needs.removes_effects:
        unseen |= {label for label, factor in factors.items() if factor.why_large == DECLARED}
    seen = [[term for term in part if term_label(term) not in unseen] for part in reading.controls]
    matrices = [
        build_matrix("controls", part, values, len(kept), allow_sparse=True) for part in seen
    ]
    (x, redundant), *others = (controls_from(m.dense, m.sparse, m.names) for m in matrices)
    redundant += sorted(map(term_label, set(seen[0]) - set(matrices[0].terms)))
    term_of = {name: term for m in matrices for name, term in zip(m.names, m.terms, strict=True)}
    names_of: dict[str, set[str]] = {}
    for name, term in term_of.items():
        names_of.setdefault(term_label(term), set()).add(name)
    factors = {k: f._replace(columns=frozenset(names_of.get(k, ()))) for k, f in factors.items()}

    encoders = {}
    if call.is_sample:
        roles = zip("ydz", reading.roles.items(), (y, d, z), strict=False)
        encoders = {k: Encoder(role, terms, own, x.factors, kept) for k, (role, own), x in roles}
        encoders["x"] = Encoder("controls", terms, seen[0], values, kept)
    design = Design(
        y=y.values[:, 0] if outcomes is None else _without_gaps(outcomes[kept]),
        d=d.values,
        z=z.values,
        x=x,
        outcome=y.names[0],
        treatments=d.names,
        instruments=z.names,
        source=source,
        rows=kept,
        variables=replace(
            _variables(reading, term_of, d.terms | z.terms),
            typed=reading.typed,
            imputes=bool(filled),
            control_terms=tuple(seen[0]),
            encoders=encoders,
            dose=_dose_encoder(reading, d, kept),
        ),
        index=RowIndex(
            panel, None if stand_in is None else stand_in[kept] == kept, outcomes=outcomes
        ),
        account=Account(int(len(source) - usable.sum()), n_clusters=n_clusters, notes=notes),
        arms=d.arms,
        instrument_arms=z.arms,
        weights=weights,
        clusters=clusters,
        other_controls={
            ("", text): own for text, (own, _) in zip(call.other_controls, others, strict=True)
        },
        factors=factors,
    )
    design = design.leaving_out(usable.sum() - len(kept), "of weight zero are left out")
    # That a lag costs each unit its first rows selects on nothing.
    lagged = (x.beyond_ends for x in terms.expressions.values() if x.shifts)
    expected = reduce(np.logical_or, lagged, usable)
    dropped = many_dropped(1 - expected.mean(), gaps_in(columns, ~expected))
    return design.noting(*_notes(d, terms, redundant)).warning(*dropped)


def _without_gaps(y: Floats) -> Floats:
    """Rows that lack the outcome repeat those of others, so that the checks see its own spread."""
    return np.where(np.isnan(y), np.resize(y[~np.isnan(y)], len(y)), y)


def _dose_encoder(reading: Reading, d: RoleColumns, kept: Ints) -> Encoder | None:
    """That of several treatments that are functions of one number, such as a spline."""
    own, terms = reading.roles["a treatment"], reading.terms
    columns = {x.name: x for expression in terms.of(own) for x in expression.inputs}
    if len(d.names) == 1 or d.arms or len(columns) > 1 or any(x.shifts for x in terms.of(own)):
        return None
    is_number = all(column.is_numeric for column in columns.values())
    return Encoder("dose", terms, own, d.factors, kept) if is_number else None


def _count_levels(column: Column) -> int:
    return int(np.count_nonzero(np.bincount(column.codes(slice(None)).astype(np.intp) + 1)[1:]))


def _factors(
    reading: Reading, values: Mapping[str, Value], clusters: Sequence[Ints]
) -> dict[str, Grouping]:
    """The terms of the controls that group the rows, by label."""
    for term, count in reading.absorbed.items():
        if sum(isinstance(values[factor.expr], Categories) for factor in term) > count:
            raise DataError(
                f"A slope in `absorb` must be a number, unlike that of `{term_label(term)}`. For "
                "an effect of each combination of levels, write `a^b`."
            )
    found = {term_label(t): grouping_of(t, values, reading.terms) for t in reading.every_control}
    factors = {label: factor for label, factor in found.items() if factor is not None}
    return with_large_marked(factors, set(map(term_label, reading.absorbed)), clusters)


def _without_dummies(
    factors: dict[str, Grouping], panel: dict[str, pd.Categorical], clusters: Sequence[Ints]
) -> set[str]:
    """The large factors, if no learner could make use of their dummies.

    Folds keep clusters whole, so the dummies of a factor within them could teach nothing.
    """
    large = {label: factor for label, factor in factors.items() if factor.why_large}
    if "unit" in panel:
        return {label for label, factor in large.items() if factor.adds_to(panel["unit"].codes)}
    useless = any(
        factor.n_levels > MOST_DUMMIES or any(lies_within(factor.codes, c) for c in clusters)
        for factor in large.values()
    )
    return set(large) if useless else set()


def _variables(reading: Reading, term_of: dict[str, Term], assigned: dict[str, Term]) -> Variables:
    expressions = reading.terms.expressions
    reads = {term: variables_of([term], expressions) for term in reading.every_control}
    outcome = reading.terms.of(reading.roles["the outcome"])[0].reads[:1]
    lags = {
        label: x.periods_back
        for label, x in expressions.items()
        if x.periods_back is not None and set(outcome) & set(x.reads)
    }
    held = {name: lags.keys() & labels_of([term]) for name, term in (term_of | assigned).items()}
    return Variables(
        roles={variable: found.role for found in reading.by_role for variable in found.own},
        of_controls={name: reads[term] for name, term in term_of.items()},
        written=frozenset(term_of),
        products=frozenset(name for name, term in assigned.items() if term[1:]),
        moderators=frozenset(name for found in reading.by_role for name in found.moderators),
        by_row={label: x.reads[:1] == outcome for label, x in expressions.items() if x.by_row},
        past_outcomes={name: min(lags[x] for x in own) for name, own in held.items() if own},
        changes=reading.changes,
        weights=reading.weights.name if reading.weights else "",
        clusters=tuple(column.name for column in reading.clusters),
        index={role: column.name for role, column in reading.index.items()},
    )


def _notes(d: RoleColumns, terms: Terms, redundant: list[str]) -> Iterator[str]:
    if d.arms and d.names != (d.arms.name,):
        yield f"Contrasts are against {d.arms.label(0)}."
    if outside := dict.fromkeys(name for x in terms.expressions.values() for name in x.from_caller):
        yield f"Not in the data, and taken from your own variables: {quoted(outside)}."
    if redundant:
        yield f"Left out as constant or as copies of other controls: {quoted(redundant)}."
