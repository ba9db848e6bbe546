"""Which variable has which role, and the overlaps between roles that make no sense."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import FormulaError, quoted
from .expressions import Expression
from .parser import FORM, Term, term_label


@dataclass
class RoleVariables:
    """The variables of the outcome, the treatments or the instruments.

    Attributes
    ----------
    own : list of str
        Those that are the role itself, and so cannot be controls.
    moderators : dict
        Those that only interact with it, as ``female`` in ``d + d:female``, each with its term.
        They must be controls, or their own effect would be taken for part of the treatment's.
    others : list of str
        Those that may be controls but need not be, as ``y0`` in ``I(y - y0)``.
    """

    role: str
    own: list[str] = field(default_factory=list)
    moderators: dict[str, str] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)


def variables_of(terms: Sequence[Term], expressions: Mapping[str, Expression]) -> list[str]:
    """The variables that some terms read, in order."""
    factors = dict.fromkeys(factor.expr for term in terms for factor in term)
    return list(dict.fromkeys(v for label in factors for v in expressions[label].variables))


def role_variables(
    role: str, terms: Sequence[Term], expressions: Mapping[str, Expression], controls: set[str]
) -> RoleVariables:
    """Sort a part's variables, given those that are written out among the controls."""
    read = [(term, variables_of([term], expressions)) for term in terms]
    found = RoleVariables(role, own=[variables[0] for _, variables in read if len(variables) == 1])
    for term, variables in read:
        label = term_label(term)
        if len(variables) < 2:
            continue
        if not set(variables) & set(found.own):
            if len(term) == 1:
                found.own.append(variables[0])
                found.others += variables[1:]
                continue
            if not set(variables) & controls:
                raise FormulaError(
                    f"It is unclear which variable in `{label}` is {role}. Name the other, the "
                    "moderator, among the controls. For one product, use `I(a * b)`."
                )
            found.own += [v for v in variables if v not in controls] or variables[:1]
        found.moderators |= {v: label for v in variables if v not in found.own + found.others}
    return found


def check_roles(by_role: Sequence[RoleVariables], controls: set[str]) -> None:
    """Refuse a variable that has two roles, and a moderator that is not a control."""
    outcome, *others = by_role
    for found in by_role:
        if both := [variable for variable in found.own if variable in controls]:
            # `y ~ x + d | x + z` is how other packages write an instrumental-variable model.
            form = f" {FORM}" if len(both) < len(found.own) else ""
            advice = "Remove it from the part after `|`."
            if found.role == "an instrument":
                advice = (
                    "If it is a control, list it only there: controls are not repeated among the "
                    "instruments. If it is the instrument, remove it from the controls."
                )
            raise FormulaError(f"`{both[0]}` is both {found.role} and a control. {advice}{form}")
    for found in others:
        if both := [v for v in (*found.own, *found.moderators, *found.others) if v in outcome.own]:
            raise FormulaError(f"`{both[0]}` is both the outcome and {found.role}.")
        if lacking := [variable for variable in found.moderators if variable not in controls]:
            raise FormulaError(
                f"`{found.moderators[lacking[0]]}` is {found.role}, so its moderator must be a "
                f"control. Add {quoted(lacking)} to the part after `|`."
            )
