"""The variables along which an effect may vary, and what they must not be."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..errors import (
    DataError,
    DMLWarning,
    FormulaError,
    quoted,
)
from ..formula import Term, parse_part
from .columns import Column
from .design import Design
from .expressions import present_rows
from .terms import Terms


@dataclass(frozen=True)
class Moderators:
    """Columns on the rows of a design. They are zero where a moderator is missing."""

    label: str
    names: list[str]
    columns: Floats
    present: Mask
    warnings: tuple[DMLWarning, ...] = ()


def present_in(design: Design, columns: list[Column]) -> Mask:
    """The rows in which the moderators have values."""
    if design.unit_rows is not None:
        _refuse_changing(columns, *design.unit_rows)
    present = present_rows(len(design.source), columns)[design.rows]
    if not present.any():
        raise DataError(
            f"{quoted(column.name for column in columns)} is missing in every row used."
        )
    return present


def _refuse_changing(columns: list[Column], rows: Ints, unit: Ints) -> None:
    """Once fixed effects are removed, b must not change: the change in b·D is not b times D's."""
    for column in columns:
        if np.diff(column.labels(slice(None)).codes[rows])[np.diff(unit) == 0].any():
            raise DataError(
                f"`{column.name}` changes within units, so the effects by it cannot come from this "
                f"fit. Refit with the treatments `d + d:{column.name}`."
            )


def refuse_roles(design: Design, variables: list[str]) -> None:
    """Refuse the outcome, a treatment or an instrument."""
    if used := [variable for variable in variables if variable in design.role_variables]:
        raise FormulaError(
            f"`{used[0]}` is {design.role_variables[used[0]]}, so effects cannot be estimated "
            "conditional on it. Use a variable that was fixed before the treatment."
        )


def expand(terms: Terms, text: str) -> list[Term]:
    """The terms of a formula, or the one column that has this text as its name."""
    return terms.expand(parse_part("moderators", f"`{text}`" if text in terms.source else text))


def written_terms(design: Design, text: str, scope: Mapping[str, Any]) -> tuple[Terms, list[Term]]:
    """The moderators that a user wrote, on the data of a fit."""
    terms = Terms(design.source, scope)
    expanded = expand(terms, text)
    refuse_roles(design, [v for x in terms.expressions.values() for v in x.variables])
    return terms, expanded
