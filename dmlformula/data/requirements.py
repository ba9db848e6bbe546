"""What a model declares that it needs of the data."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import DMLWarning
from .design import Design
from .reading import Reading, UsableRows, complete_rows

RoleKind = Literal["any", "discrete", "binary"]
Check = Callable[[Design, "Requirements"], Iterable[DMLWarning]]


@dataclass(frozen=True, kw_only=True)
class Requirements:
    """What a model needs of the data.

    Attributes
    ----------
    roles : mapping
        The roles besides the outcome, each with its own learner, and the values that each may take.
    optional : tuple of str
        The roles that a formula may leave out.
    index : mapping
        The columns that index the rows: "unit", "time".
    clusters_units : bool
        Whether a unit is the default cluster.
    within_units : bool
        Whether it removes the units' own effects, without being asked.
    compares_periods : bool
        Whether it chooses the two periods of each ``diff(x)`` among the controls.
    reads_all_outcomes : bool
        Whether it needs the outcome of every row that has one, and to know which those are.
    columns : tuple of str
        Further columns that the model reads, which are therefore no part of ``.``.
    missing : callable
        Its rule for missing values.
    checks : tuple of callable
        Beside the checks of every model. Each raises, or gives warnings.
    removes_effects : bool
        Whether its score removes the fixed effects itself, from rows of its own choosing.
    absorbs : bool
        Whether it removes fixed effects. Its score must then be built on ``residuals``.
    """

    roles: Mapping[str, RoleKind] = field(default_factory=lambda: {"treatment": "any"})
    optional: tuple[str, ...] = ()
    index: Mapping[str, Any] = field(default_factory=dict)
    clusters_units: bool = True
    within_units: bool = False
    compares_periods: bool = False
    reads_all_outcomes: bool = False
    columns: tuple[str, ...] = ()
    missing: Callable[[Reading], UsableRows] = complete_rows
    checks: tuple[Check, ...] = ()
    absorbs: bool = False
    removes_effects: bool = False

    def in_arms(self, role: str) -> bool:
        """Whether the model learns within the arms of a role."""
        return self.roles.get(role, "any") != "any"
