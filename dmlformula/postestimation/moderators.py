"""The variables along which an effect may vary, and what they must not be."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..arrays import Floats, Ints, Mask, spread_rows
from ..data.controls import with_columns
from ..data.design import Design
from ..errors import DataError, DMLWarning, FormulaError, quoted
from ..fixed_effects.removal import changed
from ..formula.expressions import present_rows
from ..formula.parser import Term, parse_part
from ..formula.terms import Terms
from ..frames.columns import Column


@dataclass(frozen=True)
class Moderators:
    """Columns on the rows of a design. They are zero where a moderator is missing.

    ``outside`` says that they may hold something that the controls do not.
    """

    label: str
    names: list[str]
    columns: Floats
    present: Mask
    outside: bool
    groups: Ints | None = None
    """If the columns are the dummies of groups, each row's; rows without one come last."""
    notes: tuple[str, ...] = ()
    warnings: tuple[DMLWarning, ...] = ()


def present_in(design: Design, columns: list[Column]) -> Mask:
    """The rows in which the moderators have values."""
    design.source.check_unchanged(column.name for column in columns)
    if design.index.unit_rows is not None:
        _refuse_changing(columns, *design.index.unit_rows)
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
                "fit. Use a trait of the units, such as its value before the treatment. In `plpr` "
                f"you can refit with the treatments `d + d:{column.name}`, and it as a control."
            )


def refuse_roles(design: Design, variables: list[str]) -> None:
    """Refuse the outcome, a treatment or an instrument."""
    if used := [variable for variable in variables if variable in design.variables.roles]:
        raise FormulaError(
            f"`{used[0]}` is {design.variables.roles[used[0]]}, so effects cannot be estimated "
            "conditional on it. Use a variable that was fixed before the treatment."
        )


def written_terms(design: Design, text: str, scope: Mapping[str, Any]) -> tuple[Terms, list[Term]]:
    """The terms of a formula, a bare comparison, or the column that has this text as its name."""
    if text in design.source:
        text = f"`{text}`"
    elif re.fullmatch(r"[^()`]+([<>]|[=!]=)[^()`]+", text):
        text = f"I({text})"
    terms = Terms(design.source, scope)
    expanded = terms.expand(parse_part("moderators", text))
    refuse_roles(design, [v for x in terms.expressions.values() for v in x.unlagged])
    return terms, expanded


def any_outside(design: Design, columns: list[Column]) -> bool:
    """Whether some variable is neither a control nor made from one, as bins of income are."""
    if design.index.unit_rows is not None and design.effects is not None:
        return False  # In a panel they are constant within units, whose effects are removed.
    controls = design.control_variables
    rows = np.random.default_rng(0).permutation(spread_rows(design.n, 1_000))
    for column in (column for column in columns if column.name not in controls):
        own = design.rows[rows]
        values = column.floats(own) if column.is_numeric else column.labels(own).codes
        values = np.nan_to_num(np.asarray(values, dtype=float))
        ordered = (values[np.argsort(x[rows])] for x in design.x.dense.T)
        shuffled = _turns(values)
        if not any(10 * _turns(along) < shuffled for along in ordered):
            return True
    return False


def _turns(values: Floats) -> int:
    """How often a sequence changes between rising and falling."""
    steps = np.sign(np.diff(values))
    return int(np.count_nonzero(np.diff(steps[steps != 0])))


def with_moderators(by: Moderators, design: Design) -> Design:
    """The design with the moderators among every learner's controls."""
    added = dict(zip(by.names, by.columns.T, strict=True)) | {f"{by.label} is known": by.present}
    made_of = {name: [name] for name in added} | design.variables.of_controls
    return replace(
        design,
        x=with_columns(design.x, added),
        other_controls={key: with_columns(x, added) for key, x in design.other_controls.items()},
        variables=replace(design.variables, of_controls=made_of),
    )


def times(values: Floats, basis: Floats) -> Floats:
    """Each column times each column of a basis, the basis varying fastest."""
    if values.shape[1] == 1 and (values == 1).all():
        return basis
    return (np.ascontiguousarray(values.T)[:, None] * basis.T).reshape(-1, len(basis)).T


def products(parameters: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names of the effects that go with ``times``."""
    return [f"{x}:{name}" if len(parameters) > 1 else name for x in parameters for name in names]


def interacted(by: Moderators, design: Design) -> Design:
    """A design with fixed effects, whose treatments and instruments are multiplied by moderators.

    Rows in which the moderators are missing get effects of their own, which come last.
    """
    effects, absent = design.effects, ~by.present[:, None]
    assert effects is not None

    def spread(values: Floats, names: Sequence[str]) -> tuple[Floats, tuple[str, ...]]:
        labels = [f"{x}:{name}" for x in names for name in by.names]
        if not absent.any():
            return times(values, by.columns), tuple(labels)
        columns = np.hstack([times(values, by.columns), values * absent])
        return columns, (*labels, *(f"{x}:unknown" for x in names))

    def multiplied(plain: Design) -> Design:
        d, z = plain.d, plain.z
        # A panel's moderators are constant within units, so their own effects are gone already.
        if plain.index.unit_rows is None:
            plain = with_moderators(by, plain) if effects.absorb(by.columns).any() else plain
            d, z = d - d.mean(axis=0), z - z.mean(axis=0)
        (d, treatments), (z, instruments) = (
            spread(d, plain.treatments),
            spread(z, plain.instruments),
        )
        return replace(plain, d=d, z=z, treatments=treatments, instruments=instruments)

    return changed(design, multiplied)
