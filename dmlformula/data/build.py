"""From a formula and a frame to a checked ``Design``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Floats, Ints, crossed, is_dummy
from ..errors import DataError, FormulaError, IdentificationError, quoted
from ..fixed_effects.removal import without_singletons
from ..formula.expressions import Categories, Value, present_rows
from ..formula.matrix import Matrix, build_matrix
from ..formula.parser import Formula, Part, Term, parse_part, term_label
from ..formula.roles import RoleVariables, check_roles, role_variables, variables_of
from ..formula.terms import Terms, in_text_order, labels_of, untreated_first, without_constant
from ..formula.windows import check_windows
from ..frames.columns import Column, Rows
from ..frames.source import UNNAMED, Source
from ..limits import MAX_PARAMETERS
from .checks.far_cells import with_far_cells_named
from .checks.identification import check_design
from .controls import controls_from
from .design import Arms, Design, Grouping
from .periods import numbered
from .rows import check_missing, filled_within, many_dropped, stand_ins, weighted_rows

MAX_ARMS = 20
_ANY_TREATMENT = "`dml.plr` or `dml.pliv`; in a panel, `dml.plpr`"


@dataclass(frozen=True)
class Needs:
    """What a call asks of the data besides the formula.

    Attributes
    ----------
    clusters, weights, panel
        Column names or arrays; ``panel`` has them by role, such as ``"unit"``.
    required : columns whose missing rows are dropped too, such as the user's folds.
    reserved : columns that have some other role, and so are not part of ``.``.
    other_controls : formulas of learners that have their own controls.
    discrete : the roles that the model needs as arms: ``"treatment"``, ``"instrument"``.
    binary : those of them that must have two levels.
    absorbs : whether the model can take factors as fixed effects.
    by_period : whether it reads a unit's controls in some periods only.
    standardises : whether a learner scales the controls by their spread.
    """

    clusters: Sequence[Any] = ()
    weights: Any = None
    panel: Mapping[str, Any] = field(default_factory=dict)
    required: Sequence[Any] = ()
    reserved: Sequence[str] = ()
    other_controls: Sequence[str] = ()
    discrete: Sequence[str] = ()
    binary: Sequence[str] = ()
    absorbs: bool = False
    by_period: bool = False
    standardises: bool = False
    missing: str = "drop"


def build_design(
    formula: Formula, source: Source, scope: Mapping[str, Any], needs: Needs
) -> Design:
    """Expand a formula on the complete rows of a frame, and check the result."""
    terms = Terms(source, scope)
    y_terms, d_terms = terms.expand(formula.outcome), terms.expand(formula.treatments)
    z_terms = terms.expand(formula.instruments) if formula.instruments else []
    roles = {"the outcome": y_terms, "a treatment": d_terms}
    if formula.instruments:
        roles["an instrument"] = z_terms
    clusters = [source.variable("cluster", given) for given in needs.clusters]
    panel = {role: source.variable(role, given) for role, given in needs.panel.items()}
    weights = None if needs.weights is None else source.variable("weights", needs.weights)
    extras = [*clusters, *panel.values(), *(source.variable("folds", x) for x in needs.required)]
    extras += [weights] if weights else []

    taken = {*(column.name for column in extras), *needs.reserved}
    parts = [formula.controls, *(parse_part("controls", text) for text in needs.other_controls)]
    x_terms, by_role = zip(
        *(_control_terms(part, terms, roles, taken) for part in parts), strict=True
    )

    every_control = [term for part in x_terms for term in part]
    x_columns = terms.columns(every_control)
    needed = terms.columns([term for part in roles.values() for term in part]) + extras
    complete, stand_in = present_rows(len(source), needed + x_columns), None
    if needs.by_period and needs.missing == "drop" and not complete.all():
        unit = panel["unit"].labels(slice(None)).codes
        time = numbered(panel["time"].labels(slice(None)))[0]
        named = [source.column(x) for x in needs.required if isinstance(x, str)]
        settings = [filled_within(x, unit) if x else None for x in (weights, *clusters, *named)]
        filled = _filled(terms, every_control, unit, time) + [x for x in settings if x]
        if filled:
            given = [new or old for new, old in zip(settings, (weights, *clusters), strict=False)]
            needs = replace(needs, weights=given[0], clusters=given[1:])
            in_frame = [column for column in filled if column.name in source]
            design = build_design(formula, source.replacing(in_frame), scope, needs)
            names = quoted(column.name for column in filled)
            return design.noting(f"Constant within units, and so filled in where missing: {names}.")
        stand_in = stand_ins(x_columns, unit)
        complete = present_rows(len(source), needed) & (stand_in >= 0)
    check_missing(complete, needed + x_columns, needs.missing)
    kept, w = weighted_rows(np.flatnonzero(complete), weights)
    rows: Rows = slice(None) if len(kept) == len(source) else kept
    x_rows = rows if stand_in is None else stand_in[kept]
    check_windows(terms, roles, every_control, kept)

    y, y_names, *_ = _role("outcome", y_terms, terms, rows, len(kept), False)
    if len(y_names) != 1:
        raise FormulaError(
            f"The outcome must be one numeric or two-level variable, but "
            f"{quoted(labels_of(y_terms))} gives {len(y_names)} columns. Fit one outcome at a time."
        )
    d, d_names, arms, d_products = _role(
        "treatment", d_terms, terms, rows, len(kept), "treatment" in needs.discrete
    )
    z, z_names, z_arms, z_products = _role(
        "instrument", z_terms, terms, rows, len(kept), "instrument" in needs.discrete
    )
    for role, found in (("treatment", arms), ("instrument", z_arms)):
        if role in needs.binary and found is not None and len(found) > 2:
            raise DataError(
                f"The {role} `{found.name}` has {len(found)} levels, {quoted(found.levels)}, but "
                f"this model needs two. Recode it, or use {_ANY_TREATMENT}."
            )
    matrices = [_controls(part, terms, x_rows, len(kept)) for part in x_terms]
    controls = [controls_from(m.dense, m.sparse, m.names) for m in matrices]
    x, redundant = controls[0]
    redundant += sorted(map(term_label, set(x_terms[0]) - set(matrices[0].terms)))
    reads = {term: variables_of([term], terms.expressions) for term in every_control}
    outcome = terms.of(y_terms)[0].reads[:1]

    notes = [f"Contrasts are against {arms.label(0)}."] if arms and d_names != (arms.name,) else []
    if zero := complete.sum() - len(kept):
        notes.append(f"{zero:,} rows of weight zero are left out.")
    if from_caller := dict.fromkeys(
        name for x in terms.expressions.values() for name in x.from_caller
    ):
        notes.append(f"Not in the data, and taken from your own variables: {quoted(from_caller)}.")
    if redundant:
        notes.append(f"Left out as constant or as copies of other controls: {quoted(redundant)}.")
    design = Design(
        y=y[:, 0],
        d=d,
        z=z,
        x=x,
        outcome=y_names[0],
        treatments=d_names,
        instruments=z_names,
        source=source,
        rows=kept,
        arms=arms,
        instrument_arms=z_arms,
        weights=w,
        weights_name=weights.name if weights else None,
        clusters=tuple(pd.factorize(column.labels(rows).codes)[0] for column in clusters),
        cluster_names=tuple(column.name for column in clusters),
        other_controls={
            ("", text): own
            for text, (own, _) in zip(needs.other_controls, controls[1:], strict=True)
        },
        written=frozenset(name for matrix in matrices for name in matrix.names),
        products=d_products | z_products,
        moderators=frozenset(name for found in by_role[0] for name in found.moderators),
        recorded=None if stand_in is None else stand_in[kept] == kept,
        control_variables={
            name: reads[term]
            for matrix in matrices
            for name, term in zip(matrix.names, matrix.terms, strict=True)
        },
        factors=_factors(matrices, terms),
        role_variables={variable: found.role for found in by_role[0] for variable in found.own},
        panel={role: column.labels(slice(None))[rows] for role, column in panel.items()},
        shifted={
            label: x.reads[:1] == outcome for label, x in terms.expressions.items() if x.shifts
        },
        n_missing=int(len(source) - complete.sum()),
        n_left_out=int(zero),
        notes=tuple(notes),
        warnings=tuple(many_dropped(complete, needed + x_columns)),
    )
    design = without_singletons(design) if needs.absorbs else design
    design = design.warning(*check_design(design, needs.discrete, needs.absorbs))
    return with_far_cells_named(design, needs.standardises)


def _filled(terms: Terms, controls: list[Term], unit: Ints, time: Ints) -> list[Column]:
    """The controls that a unit has in some of its rows, filled in for the others."""
    expressions = terms.of(controls)
    as_they_are = {name for x in expressions if x.fills or x.shifts for name in x.reads}
    names = dict.fromkeys(name for x in expressions for name in x.reads if name not in as_they_are)
    columns = [terms.source.column(name) for name in names if name in terms.source]
    return [filled for column in columns if (filled := filled_within(column, unit, time))]


def _factors(matrices: list[Matrix], terms: Terms) -> dict[str, Grouping]:
    columns: dict[Term, set[str]] = {}
    for matrix in matrices:
        for term, name in zip(matrix.terms, matrix.names, strict=True):
            columns.setdefault(term, set()).add(name)
    found = {}
    for term, names in columns.items():
        if codes := terms.codes(term):
            found[term_label(term)] = Grouping(
                reduce(crossed, codes), names, len(codes) < len(term)
            )
    return found


def _control_terms(
    part: Part, terms: Terms, roles: Mapping[str, list[Term]], taken: set[str]
) -> tuple[list[Term], list[RoleVariables]]:
    """Expand the controls, ``.`` being every column without another role, and sort the rest."""
    controls = terms.expand(part)
    written = set(variables_of(controls, terms.expressions))
    by_role: list[RoleVariables] = []
    for role, role_terms in roles.items():
        if not role_terms:
            raise FormulaError(f"The formula does not name {role}.")
        by_role.append(role_variables(role, role_terms, terms.expressions, written))
    if part.has_dot:
        taken = taken | {variable for found in by_role for variable in found.own + found.others}
        taken |= {
            name
            for label in labels_of(roles["the outcome"])
            for name in terms.expressions[label].reads
        }
        unused = [x for x in terms.source.names if x not in taken and not UNNAMED.fullmatch(x)]
        controls = terms.expand(part, unused)
    check_roles(by_role, set(variables_of(controls, terms.expressions)))
    return controls, by_role


def _role(
    role: str, role_terms: list[Term], terms: Terms, rows: Rows, n_rows: int, discrete: bool
) -> tuple[Floats, tuple[str, ...], Arms | None, frozenset[str]]:
    """The columns of a role, their names, their arms if they have any, and which are products."""
    values = {k: untreated_first(v) for k, v in terms.evaluate(role_terms, rows).items()}
    values = without_constant(role_terms, values)
    if discrete and len(values) == 1:
        values = {label: _as_levels(role, label, value) for label, value in values.items()}
    for label, value in values.items():
        if isinstance(value, Categories) and len(value.labels.categories) == 1:
            raise IdentificationError(
                f"The {role} `{label}` is constant: it is `{value.labels[0]}` on every row used."
            )
    matrix = build_matrix(f"{role}s", role_terms, values, n_rows, MAX_PARAMETERS)
    arms = _arms(matrix.dense, values)
    if discrete and role_terms and arms is None:
        raise DataError(
            f"This model takes one discrete {role}, coded against a reference level, but the "
            f"formula gives {quoted(matrix.names)}. For effects by group use `.gate()`; for "
            f"several {role}s use {_ANY_TREATMENT}."
        )
    products = (name for name, term in zip(matrix.names, matrix.terms, strict=True) if term[1:])
    return matrix.dense, tuple(matrix.names), arms, frozenset(products)


def _as_levels(role: str, label: str, value: Value) -> Value:
    """Read a numeric variable with few values as categories; 0/1 keeps its plain name."""
    if isinstance(value, dict):
        column, *others = value.values()
        if others or is_dummy(column):
            return value
        count = len(pd.unique(column))
    else:
        count = len(value.labels.categories)
    if count > MAX_ARMS:
        raise DataError(
            f"The {role} `{label}` takes {count:,} values, but this model needs a discrete one, "
            f"with at most {MAX_ARMS} levels. For a continuous {role} use {_ANY_TREATMENT}."
        )
    if isinstance(value, Categories):
        return value
    return Categories(Column(label, column).labels(slice(None)))


def _arms(columns: Floats, values: Mapping[str, Value]) -> Arms | None:
    if len(values) != 1 or not is_dummy(columns) or columns.sum(axis=1).max() > 1:
        return None
    ((label, value),) = values.items()
    code = (columns @ np.arange(1, columns.shape[1] + 1)).astype(np.int16)
    if isinstance(value, dict):
        return Arms(label, ("0", "1"), code) if len(value) == 1 else None
    firsts = [int(np.argmax(code == arm)) for arm in range(columns.shape[1] + 1)]
    return Arms(label, tuple(str(value.labels[row]) for row in firsts), code)


def _controls(x_terms: list[Term], terms: Terms, rows: Rows, n_rows: int) -> Matrix:
    values = {k: in_text_order(v) for k, v in terms.evaluate_lean(x_terms, rows).items()}
    return build_matrix("controls", x_terms, values, n_rows, allow_sparse=True)
