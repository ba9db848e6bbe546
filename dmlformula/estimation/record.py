"""All that is known about a fit without its rows: what tables, tests and saved files need."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..errors import OptionError, check_choice
from ..inference import intervals
from ..inference.instruments import Instruments
from ..inference.joint import Joint, marginal_df
from ..inference.splits import combine


class Diagnostic(NamedTuple):
    """How well one learner predicted one nuisance, over the splits."""

    nuisance: str
    role: str
    learner: str
    rmse: float
    r2: float
    weight: float
    """Its weight in a stack; NaN for the learner whose predictions the score used."""


@dataclass(frozen=True, eq=False)
class Record:
    """The outcome of a fit.

    Attributes
    ----------
    model, title, estimand : str
        The model's function, its name in words, and an abbreviation such as "ATE".
    names : list of str
        The parameters.
    split_params, split_covariances : ndarray
        Shapes (splits, k) and (splits, k, k).
    df : float
        Degrees of freedom for critical values; infinite for the normal distribution.
    facts : dict
        The lines at the head of the summary.
    first_stages : list
        For an instrumental-variable model, one for each split.
    axes : dict
        Numbers for each parameter. A capitalised key, such as "Quantile", is an axis to plot
        along; "block" tells which of the fit's own parameters it was derived from, and "pre"
        whether it is from before any treatment.
    kind : {"estimates", "curve", "averages"}
        Whether the parameters are a conditional effect's coefficients, or averages of group-time
        effects. The latter have their own average in ``overall``.
    caveats : list of str
        Notes that a table shows too.
    joint : Joint or None
        For joint inference, if that rests on more than the covariance and ``df``.
    """

    model: str
    title: str
    estimand: str
    formula: str
    outcome: str
    names: Sequence[str]
    treatments: Sequence[str]
    instruments: Sequence[str]
    controls: Sequence[str]
    nobs: int
    n_missing: int
    split_params: Floats
    split_covariances: Floats
    combine: str
    df: float
    seed: int
    facts: dict[str, str]
    n_trimmed: int = 0
    n_left_out: int = 0
    diagnostics: Sequence[Diagnostic] = ()
    first_stages: Sequence[Instruments] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    axes: dict[str, list[float]] = field(default_factory=dict)
    kind: str = "estimates"
    overall: "Record | None" = None
    caveats: Sequence[str] = ()
    joint: Joint | None = None

    def select(self, which: slice) -> "Record":
        """The record of some of the parameters."""
        return replace(
            self,
            names=self.names[which],
            split_params=self.split_params[:, which],
            split_covariances=self.split_covariances[:, which, which],
            joint=self.joint and Joint(*(matrix[which, which] for matrix in self.joint)),
        )

    def pick(self, parameter: str | None) -> tuple[int, str]:
        """The position and name of a parameter; by default the first."""
        if parameter is None:
            return 0, self.names[0]
        check_choice("parameter", parameter, self.names)
        return list(self.names).index(parameter), parameter

    @cached_property
    def _combined(self) -> tuple[Floats, Floats]:
        return combine(self.split_params, self.split_covariances, self.combine)

    @property
    def params(self) -> Floats:
        """The estimates, over the splits."""
        return self._combined[0].copy()

    @property
    def covariance(self) -> Floats:
        """Their covariance, the spread between splits included."""
        return self._combined[1].copy()

    @property
    def se(self) -> Floats:
        """Their standard errors."""
        return np.sqrt(np.diag(self._combined[1]))

    @property
    def split_se(self) -> Floats:
        """Each split's own standard errors."""
        return np.sqrt(np.diagonal(self.split_covariances, axis1=1, axis2=2))

    def basis_of_test(self, count: int) -> Joint:
        """What inference on so many restrictions rests on. One alone is the t test."""
        if self.joint is not None and count > 1:
            return self.joint
        return Joint(self.covariance, np.full(self.covariance.shape, 1 / self.df))

    def critical_value(self, alpha: float, jointly: Any = None, at: Any = None) -> float:
        """Pointwise or, given a covariance, joint for its parameters or the rows of ``at``."""
        if alpha >= 0.8:
            raise OptionError(f"`alpha` is the error rate: 0.05 gives 95%, so {alpha} is a slip.")
        if jointly is not None:
            alpha = intervals.joint_level(alpha, jointly, self.seed, at)
        return intervals.critical_value(alpha, self.df)

    def limits(self, alpha: float, joint: bool = False) -> Floats:
        """The lower and upper confidence limits, ``(k, 2)``."""
        margin = self.critical_value(alpha) * self.se
        if joint:
            basis = self.basis_of_test(len(self.names))
            level = intervals.joint_level(alpha, basis.covariance, self.seed)
            critical = [intervals.critical_value(level, df) for df in marginal_df(basis)]
            margin = np.maximum(margin, critical * np.sqrt(np.diag(basis.covariance)))
        return np.column_stack([self.params - margin, self.params + margin])

    def p_values_to_adjust(self) -> Floats:
        """Each parameter's p-value, right in the far tail too, where an adjustment reads it."""
        basis = self.basis_of_test(len(self.names))
        t = intervals.t_values(self.params, np.sqrt(np.diag(basis.covariance)))
        own = intervals.p_values(intervals.t_values(self.params, self.se), self.df)
        return np.maximum(own, intervals.p_values(t, marginal_df(basis)))
