"""All that is known about a fit without its rows: what tables, tests and saved files need."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats
from ..crossfit.splits import SplitPlan
from ..errors import OptionError, check_choice
from ..inference import intervals
from ..inference.degrees_of_freedom import Joint, Noise
from ..inference.instruments import Instruments
from ..inference.repetitions import combine


class Diagnostic(NamedTuple):
    """How well one learner predicted one nuisance, over the splits."""

    nuisance: str
    role: str
    learner: str
    rmse: float
    r2: float
    weight: float
    """Its weight in a stack; NaN for the learner whose predictions the score used."""


class Estimand(NamedTuple):
    """What is estimated."""

    abbreviation: str
    words: str
    score: str = ""
    """Which of a model's scores is solved, where it has several."""
    qualifiers: Sequence[str] = ()
    exponentiated: str = ""
    """What exp(coef) is, such as "Odds ratio", if the parameters are logarithms."""
    is_ratio: bool = False
    """Whether the parameters are ratios, whose tests and intervals are made on the log scale."""

    def qualified(self, words: str) -> Estimand:
        """The estimand with a further qualifier, such as "by region"."""
        return self._replace(qualifiers=(*self.qualifiers, words))


class Clipping(NamedTuple):
    """What was done about extreme propensities in a typical split."""

    clip: float | None
    trim: float | None
    floor: float
    """The least propensity that clipping leaves, which in a rare arm is below ``clip``."""
    rows: int
    clipped: int
    trimmed: int
    comparisons: int


@dataclass(frozen=True)
class Method:
    """How a fit was made. Clusters and fixed effects come with their numbers of levels."""

    learners: dict[str, str]
    splits: SplitPlan
    equation: str = "dml2"
    clusters: Sequence[tuple[str, int]] = ()
    lags: int | None = None
    weights: str = ""
    fixed_effects: dict[str, int] = field(default_factory=dict)
    clipping: Clipping | None = None
    is_panel: bool = False


class Branch(NamedTuple):
    """A node of a treatment rule: a split with two children, or a leaf.

    A row goes to the first child if its variable is at most ``threshold``, or among the first of
    the two lists of ``levels``.
    """

    arm: int
    share: float
    """Of the rows, by their weights."""
    gain: float
    """The mean effect in these rows, less the cost, of the best treatment; in the sample."""
    children: Sequence[int] = ()
    variable: str = ""
    """The factor of a formula that is split on."""
    name: str = ""
    threshold: float = 0.0
    levels: Sequence[Sequence[Any]] = ()


class Rule(NamedTuple):
    """A tree that assigns one of a treatment's arms. Its root comes first."""

    treatment: str
    arms: Sequence[str]
    nodes: Sequence[Branch]


class Discontinuity(NamedTuple):
    """What ``rdd`` reports beside its estimate. Each pair is for below and above the cutoff.

    ``bins`` and ``lines`` hold the score's and the outcome's values in the plot.
    """

    score: str
    cutoff: float
    conventional: Sequence[float]
    """The estimate without the correction for bias, and its standard error."""
    first_stage: Sequence[float]
    """The jump in the treatment and its robust standard error, if the design is fuzzy."""
    bandwidths: Sequence[float]
    bias_bandwidths: Sequence[float]
    rows: Sequence[int]
    """Those within the bandwidths."""
    kernel: str
    order: int
    bins: Sequence[Sequence[float]]
    lines: Sequence[Sequence[Sequence[float]]]


class Positions(NamedTuple):
    """Where the parameters lie, with one value in each list for each of them."""

    axis: str = ""
    """What to plot them along, such as "Quantile"."""
    values: Sequence[float] = ()
    before: Sequence[bool] = ()
    """Whether it is from before any treatment."""
    blocks: Sequence[int] = ()
    """Which of the fit's own parameters it was derived from."""
    base: float | None = None
    """The place on the axis with which the periods after a treatment are compared."""
    usual: Sequence[float] = ()
    """The stretch of the axis that holds all but the outermost rows."""


@dataclass(frozen=True, eq=False)
class Record:
    """The outcome of a fit.

    Attributes
    ----------
    model, title : str
        The model's function, and its name in words.
    names : list of str
        The parameters.
    controls, terms : list of str
        The columns that the learners saw, and the terms that the user wrote.
    version : str
        That of the package that made the fit.
    split_params, split_covariances : ndarray
        Shapes (splits, k) and (splits, k, k).
    df : float
        Those of the sandwich, which no degrees of freedom exceed; for independent rows, infinite.
    first_stages : list
        For an instrumental-variable model, one for each split.
    kind : str
        Which class of results holds it. Averages of group-time effects have an ``overall``.
    curve : Record or None
        After ``dose``, the mean outcome at the knots of its spline.
    saved_lines : dict
        Lines of the summary that a file in an older format holds only as text.
    caveats : list of str
        Notes that a table shows too.
    noise : Noise or None
        Under the cluster jackknife, what gives each parameter or contrast its degrees of freedom.
    joint : Joint or None
        For joint inference, if small cohorts borrow a covariance for it.
    """

    model: str
    title: str
    estimand: Estimand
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
    method: Method
    n_trimmed: int = 0
    n_left_out: int = 0
    diagnostics: Sequence[Diagnostic] = ()
    first_stages: Sequence[Instruments] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    positions: Positions = field(default_factory=Positions)
    kind: str = "estimates"
    overall: Record | None = None
    caveats: Sequence[str] = ()
    noise: Noise | None = None
    joint: Joint | None = None
    saved_lines: dict[str, str] = field(default_factory=dict)
    rule: Rule | None = None
    curve: Record | None = None
    discontinuity: Discontinuity | None = None
    terms: Sequence[str] = ()
    version: str = ""

    @property
    def quantity(self) -> str:
        """What the parameters are, in words for an axis."""
        estimand = self.estimand
        if estimand.exponentiated or estimand.is_ratio:
            return f"{estimand.abbreviation.capitalize()} of {self.outcome}"
        return f"{'Mean potential' if self.are_levels else 'Effect on'} {self.outcome}"

    def quantity_of(self, name: str) -> str:
        """The same for one of them."""
        return (
            f"{self.quantity} at {name}"
            if self.are_levels
            else f"Effect of {name} on {self.outcome}"
        )

    @property
    def are_levels(self) -> bool:
        """Whether the parameters are mean outcomes, and not effects."""
        return self.estimand.abbreviation.startswith("APO")

    def select(self, which: slice) -> Record:
        """The record of some of the parameters."""
        return replace(
            self,
            names=self.names[which],
            split_params=self.split_params[:, which],
            split_covariances=self.split_covariances[:, which, which],
            noise=self.noise and self.noise._replace(root=self.noise.root[which]),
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

    def df_of(self, r: Floats) -> Floats:
        """The degrees of freedom of each row of Rθ."""
        if self.noise is None:
            return np.full(len(r), self.df)
        return np.minimum(self.noise.df_each(r), self.df)

    @cached_property
    def df_params(self) -> Floats:
        """The degrees of freedom of each parameter."""
        return self.df_of(np.eye(len(self.names)))

    def t_values(self, se: Floats | None = None) -> Floats:
        """The test statistics for no effect: for zero, or for a ratio of one."""
        params, se = self.params, self.se if se is None else se
        if self.estimand.is_ratio:
            params, se = np.log(params), se / params
        return intervals.t_values(params, se)

    @property
    def p_values(self) -> Floats:
        """Two-sided p-values for no effect."""
        return intervals.p_values(self.t_values(), self.df_params)

    def basis_of_test(self, count: int) -> tuple[Floats, Noise]:
        """The covariance for so many restrictions, and its noise. One alone is the t test."""
        if self.joint is not None and count > 1:
            return self.joint.covariance, Noise.by_parameter(*self.joint)
        covariance = self.covariance
        even = np.full(covariance.shape, 1 / self.df)
        return covariance, self.noise or Noise.by_parameter(covariance, even)

    def critical_values(self, alpha: float, jointly: Any = None, at: Any = None) -> Floats:
        """For the parameters or the rows of ``at``: pointwise or, given a covariance, joint."""
        if alpha >= 0.8:
            raise OptionError(f"`alpha` is the error rate: 0.05 gives 95%, so {alpha} is a slip.")
        if jointly is not None:
            alpha = intervals.joint_level(alpha, jointly, self.seed, at)
        if self.noise is None:
            count = len(self.names if at is None else at)
            return np.full(count, intervals.critical_value(alpha, self.df))
        return intervals.critical_value(alpha, self.df_params if at is None else self.df_of(at))

    def _among_all(self) -> tuple[Floats, Floats]:
        """The covariance and each parameter's degrees of freedom, for inference on all at once."""
        covariance, noise = self.basis_of_test(len(self.names))
        return covariance, noise.df_each(np.eye(len(covariance)))

    def limits(self, alpha: float, joint: bool = False) -> Floats:
        """The lower and upper confidence limits, ``(k, 2)``."""
        margin = self.critical_values(alpha) * self.se
        if joint:
            covariance, df = self._among_all()
            level = intervals.joint_level(alpha, covariance, self.seed)
            band = intervals.critical_value(level, df) * np.sqrt(np.diag(covariance))
            margin = np.maximum(margin, band)
        params, steps = self.params[:, None], np.outer(margin, [-1, 1])
        return params * np.exp(steps / params) if self.estimand.is_ratio else params + steps

    def p_values_to_adjust(self) -> Floats:
        """Each parameter's p-value, right in the far tail too, where an adjustment reads it."""
        covariance, df = self._among_all()
        t = self.t_values(np.sqrt(np.diag(covariance)))
        return np.maximum(self.p_values, intervals.p_values(t, df))
