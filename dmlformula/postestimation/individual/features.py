"""The variables from which individual effects are learned."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...arrays import Floats, Mask
from ...data.checks.outliers import without_slips
from ...data.controls import Controls, controls_from
from ...data.design import Design
from ...data.imputation import imputed, without_flag
from ...errors import DataError, OptionError
from ...formula.encoder import Encoder, taken
from ...formula.matrix import build_matrix
from ...formula.parser import Term, term_label
from ...formula.terms import Terms, in_text_order
from ...frames.source import Source
from ..moderators import Moderators, any_outside, present_in, written_terms


@dataclass(frozen=True, eq=False)
class Features:
    """Columns on all rows of a design; a row that lacks them has those of another.

    Attributes
    ----------
    terms : list of str
        The term of each column.
    are_all : bool
        Whether they hold all the variables of the controls.
    """

    x: Controls
    terms: list[str]
    by: Moderators
    are_all: bool
    encoder: Encoder

    def on(self, source: Source) -> tuple[Controls, Mask]:
        """The columns on those new rows that have all their variables, and which rows those are."""
        matrix, present = self.encoder(source)
        # Such rows have no flag of a missing value.
        columns, unflagged = (
            dict(zip(matrix.names, matrix.dense.T, strict=True)),
            np.zeros(present.sum()),
        )
        dense = np.array([columns.get(name, unflagged) for name in self.x.names]).T
        return Controls(dense, None, self.x.names), present


def terms_by(design: Design, by: Any, scope: Mapping[str, Any]) -> tuple[str, Terms, list[Term]]:
    """The words for ``by``, and its terms: those of a formula, of a list, or of the controls."""
    if by is None:
        terms, expanded = Terms(design.source, scope), list(design.variables.control_terms)
        terms.add(expanded)
    elif isinstance(by, str):
        terms, expanded = written_terms(design, by, scope)
    elif isinstance(by, list | tuple) and by and all(isinstance(name, str) for name in by):
        names = (f"`{name}`" if name in design.source else name for name in by)
        terms, expanded = written_terms(design, " + ".join(names), scope)
    else:
        raise OptionError("`by` takes a formula's terms, such as 'age + inc', or a list of names.")
    if not expanded:
        raise OptionError("There is nothing for the effect to vary with. Name variables in `by`.")
    return "the controls" if by is None else " + ".join(map(term_label, expanded)), terms, expanded


def find_features(design: Design, by: Any, scope: Mapping[str, Any]) -> Features:
    """Evaluate ``by`` on the rows of a design."""
    label, terms, expanded = terms_by(design, by, scope)
    columns = terms.columns(expanded)
    complete, warnings = without_slips(design, columns, present_in(design, columns))
    present, given = complete, {}
    if design.variables.imputes:
        lacking = [x for x in terms.of(expanded) if not x.shifts]
        present = complete | ~present_in(design, [c for x in lacking for c in x.columns])
        present &= present_in(
            design, [c for x in terms.of(expanded) if x.shifts for c in x.columns]
        )
        given = imputed(lacking, design.rows[present], len(design.source))[0]
    rows = design.rows[present]
    values = terms.evaluate_lean(
        expanded, slice(None) if len(rows) == len(design.source) else rows, given
    )
    values = {name: in_text_order(value) for name, value in values.items()}
    matrix = build_matrix("moderators", expanded, values, len(rows))
    x = controls_from(filled(matrix.dense, present), None, matrix.names)[0]
    if not x.names:
        raise DataError(f"`{label}` is the same in every row, so no effect can vary with it.")
    term_of = dict(zip(matrix.names, map(term_label, matrix.terms), strict=True))
    # A transform, such as a threshold, may hold less than its variable does.
    whole = {expression.plain_name for expression in terms.of(expanded)}
    made_of = (design.variables.of_controls.get(name, ()) for name in design.x.names)
    are_all = set(expanded) >= set(design.variables.control_terms) or all(
        map(whole.issuperset, made_of)
    )
    outside = any_outside(design, columns)
    moderators = Moderators(label, list(x.names), x.dense, present, outside, warnings=warnings)
    whole_rows = np.flatnonzero(complete[present])
    known = {label: without_flag(label, taken(x, whole_rows)) for label, x in values.items()}
    encoder = Encoder("moderators", terms, expanded, known, rows[whole_rows])
    return Features(x, [term_of[name] for name in x.names], moderators, are_all, encoder)


def filled(values: Floats, present: Mask) -> Floats:
    """Columns on all rows, from those that are present. The others repeat a row."""
    if present.all():
        return values
    return np.asfortranarray(values[(np.cumsum(present) - 1).clip(0)])
