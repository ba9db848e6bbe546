"""The terms and columns that a call names, before any row is dropped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..arrays import Ints, Mask
from ..errors import FormulaError
from ..formula.absorb import absorbed_terms
from ..formula.expressions import change_error, present_rows
from ..formula.parser import Formula, Part, Term, parse_part, term_label
from ..formula.roles import RoleVariables, check_roles, role_variables, variables_of
from ..formula.terms import Terms, labels_of
from ..frames.source import UNNAMED, Source


@dataclass(frozen=True)
class Call:
    """What the user passed that bears on the data. Columns are given by name or as arrays."""

    formula: Formula
    source: Source
    scope: Mapping[str, Any]
    clusters: Sequence[Any]
    weights: Any
    index: Mapping[str, Any]
    folds: Sequence[Any]
    absorb: Any
    missing: str
    reserved: Sequence[str]
    """Columns that have some other role, and so are no part of ``.``."""
    other_controls: Sequence[str]
    """The formulas of learners that have their own controls."""
    compares_periods: bool = False
    is_sample: bool = False
    """Whether other rows will have to be coded as these are."""


class Reading:
    """A call's formula expanded into terms, with the columns of its options.

    Attributes
    ----------
    roles : dict
        The terms of "the outcome", "a treatment" and perhaps "an instrument".
    controls : list
        The terms of the formula's controls with the fixed effects, then those of each learner's.
    typed : tuple of str
        The formula's controls alone, as they are shown.
    absorbed : dict
        The terms that ``absorb`` declares; see ``absorbed_terms``.
    control_columns, other_columns : list of Column
        What must be present for the controls, and for everything else.
    imputed : list of Expression
        The controls that rows may lack, under ``missing="indicator"``. A lag is none of them.
    """

    def __init__(self, call: Call) -> None:
        self.call, formula, source = call, call.formula, call.source
        self.terms = terms = Terms(source, call.scope)
        parts = {
            "the outcome": formula.outcome,
            "a treatment": formula.treatments,
            "an instrument": formula.instruments,
        }
        self.roles = {role: terms.expand(part) for role, part in parts.items() if part}
        self.clusters = [source.variable("cluster", given) for given in call.clusters]
        self.index = {role: source.variable(role, given) for role, given in call.index.items()}
        self.weights = None if call.weights is None else source.variable("weights", call.weights)
        folds = [source.variable("folds", given) for given in call.folds]
        options = [*self.clusters, *self.index.values(), *folds, *filter(None, [self.weights])]
        self.absorbed = {} if call.absorb is None else absorbed_terms(call.absorb, terms)
        terms.may_identify = set(labels_of(list(self.absorbed)))
        levels = [term[-count:] for term, count in self.absorbed.items()]
        self._levels = variables_of(levels, terms.expressions)
        self._taken = {*(column.name for column in options), *call.reserved}

        own, self.by_role = self._control_terms(formula.controls)
        self.typed = tuple(map(term_label, own))
        known = {frozenset(term): term for term in own}
        self.absorbed = {known.get(frozenset(t), t): count for t, count in self.absorbed.items()}
        self.controls = [sorted(dict.fromkeys([*own, *self.absorbed]), key=len)]
        self.controls += [
            self._control_terms(parse_part("controls", text))[0] for text in call.other_controls
        ]
        self.every_control = [term for part in self.controls for term in part]
        self.changes = self._changes() if call.compares_periods else frozenset()
        controls = terms.of(self.every_control)
        self.imputed = [x for x in controls if call.missing == "indicator" and not x.shifts]
        self.control_columns = [c for x in controls if x not in self.imputed for c in x.columns]
        self.other_columns = (
            terms.columns([t for part in self.roles.values() for t in part]) + options
        )

    def _changes(self) -> frozenset[str]:
        """The controls ``diff(x)``, each made into a level whose changes are those of x."""
        found = frozenset(x.label for x in self.terms.of(self.every_control) if x.cumulate())
        for term in self.every_control:
            if term[1:] and found.intersection(labels_of([term])):
                raise change_error(term_label(term))
        return found

    def _control_terms(self, part: Part) -> tuple[list[Term], list[RoleVariables]]:
        """Expand the controls, ``.`` being every column without another role, and sort the rest."""
        terms, expressions, levels = self.terms, self.terms.expressions, self._levels
        controls = terms.expand(part)
        written = {*variables_of(controls, expressions), *levels}
        by_role = []
        for role, own in self.roles.items():
            if not own:
                raise FormulaError(f"The formula does not name {role}.")
            by_role.append(role_variables(role, own, expressions, written))
        if part.has_dot:
            taken = self._taken.union(
                levels,
                *(x.own + x.others for x in by_role),
                *(x.reads for x in terms.of(self.roles["the outcome"])),
            )
            unused = [x for x in terms.source.names if x not in taken and not UNNAMED.fullmatch(x)]
            controls = terms.expand(part, unused)
        for found in by_role:
            if both := set(found.own).intersection(variables_of(list(self.absorbed), expressions)):
                raise FormulaError(f"`{min(both)}` is {found.role}, so it cannot be in `absorb`.")
        check_roles(by_role, {*variables_of(controls, expressions), *levels})
        return controls, by_role


class UsableRows(NamedTuple):
    """What a model's rule for missing values leaves."""

    reading: Reading
    """Read again, if the rule filled in some values."""
    usable: Mask
    stand_in: Ints | None = None
    """For each row, that whose controls it takes, if some rows lack their own."""
    notes: tuple[str, ...] = ()


def complete_rows(reading: Reading) -> UsableRows:
    """The usual rule for missing values: a row must have them all."""
    columns = reading.other_columns + reading.control_columns
    return UsableRows(reading, present_rows(len(reading.call.source), columns))


def outcome_may_be_missing(reading: Reading) -> UsableRows:
    """The rule of a model of attrition, which keeps the rows that lack only the outcome."""
    outcome = reading.terms.columns(reading.roles["the outcome"])
    reading.other_columns = [x for x in reading.other_columns if x not in outcome]
    return complete_rows(reading)
