"""What every model returns. Its methods need the rows, and only delegate."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import NotSavedError, OptionError
from ..estimation.engine import Run
from ..estimation.record import Record
from ..postestimation.balance import balance_table, contrast
from ..postestimation.basis import find_basis
from ..postestimation.curve import Curve
from ..postestimation.groups import find_groups
from ..postestimation.heterogeneity import controlling_for, moderated
from ..postestimation.individual.effects import Effects, effect_learner
from ..postestimation.individual.features import find_features
from ..postestimation.individual.policy import evaluate_rule, learn_policy
from ..postestimation.individual.splits import check_model, treatment_of, with_folds
from ..postestimation.moderators import Moderators
from ..postestimation.nlcom import nonlinear
from ..postestimation.sensitivity import analyse
from ..postestimation.transformed import Derived
from ..report.markup import confidence
from ..runtime.caller import caller_scope, warn_caller
from . import storage
from .estimates import Estimates
from .sensitivity import Sensitivity
lazy from ..report import diagnostic_plots, plots
lazy from .individual import IndividualEffects
lazy from .policy import Policy

if TYPE_CHECKING:
    # A lazy import would be resolved when the dataclass reads its annotations.
    from ..partitioned.scan import Scan

_FAMILIES: dict[str, type[Results]] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Results(Estimates):
    """The results of a fit: frozen, picklable, and named as statsmodels names things.

    Row-level output is on the index of the data, with NaN for rows that were not used.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(), learner="lasso")
    >>> low, high = result.conf_int().loc["d"]
    >>> bool(low < result.params["d"] < high)
    True
    """

    _run: Run | Scan | None = None

    def __init_subclass__(cls, kind: str = "") -> None:
        """A family of models adds its own methods in a subclass, named by ``Record.kind``."""
        if kind:
            _FAMILIES[kind] = cls

    def _rows(self, what: str, own: bool = False) -> Run:
        if self._run is None:
            raise _not_saved(what)
        if not isinstance(self._run, Run):
            raise NotSavedError(
                f"`{what}` needs the rows in memory. A fit on partitions offers `gate`, and all "
                "that a saved result does. For the rest, fit a sample of the rows as one frame."
            )
        if own and self._run.derived:
            raise OptionError(
                f"`{what}` is not offered for groups, curves or aggregates of effects."
            )
        return self._run

    # A model with very many parameters, as ``did`` has, puts one summary in their place for these.
    def _for_moderators(self, what: str) -> Derived:
        return self._record, self._rows(what, own=True)

    def _moderated(self, record: Record, run: Run, by: Moderators) -> Derived:
        return moderated(record, run, by)

    def _for_sensitivity(self) -> Derived:
        return self._record, self._rows("sensitivity")

    def predictions(self, rep: int = 0) -> pd.DataFrame:
        """One split's held-out predictions, before any clipping: a column for each nuisance."""
        run = self._rows("predictions")
        nuisances = sorted(run.replay(rep)[1].nuisances, key=lambda n: n.role != "outcome")
        values = np.array(
            [
                n.values if n.within is None else np.where(n.within, n.values, np.nan)
                for n in nuisances
            ]
        ).reshape(-1, run.design.n)
        return run.design.on_index(values.T, [nuisance.name for nuisance in nuisances])

    def influence(self, rep: int = 0) -> pd.DataFrame:
        """One split's influence values: the estimation error is about their mean."""
        run = self._rows("influence")
        return run.design.on_index(run.replay(rep)[0].influence, list(self._record.names))

    def folds(self, rep: int = 0) -> pd.Series:
        """The fold in which one split held out each row."""
        run = self._rows("folds")
        return run.design.on_index(run.folds(rep).labels[:, None], ["fold"])["fold"].astype("Int64")

    @property
    def resid(self) -> pd.Series:
        """The outcome's held-out residual in the first split; NaN where the model has none."""
        run = self._rows("resid")
        design, resid = run.design, run.replay(0)[0].resid
        values = np.full(design.n, np.nan) if resid is None else resid
        return design.on_index(values[:, None], ["resid"])["resid"]

    def gate(self, by: Any) -> Results:
        """The effect within each group: from the fit's predictions, or under fixed effects a refit.

        Parameters
        ----------
        by : str, list of str or array
            A column, several to cross, a formula such as ``"pd.qcut(inc, 5)"`` or
            ``"age > 40"``, or a label for each row. If the groups are not among the controls but
            predict the treatment, the nuisances are learned again with them, with a warning.

        Examples
        --------
        >>> import dmlformula as dml
        >>> groups = dml.irm("y ~ d | .", dml.datasets.make_irm(4000)).gate("I(x1 > 0)")
        >>> bool(groups.equality_test().pvalue < 0.05)
        True
        """
        if not isinstance(self._run, Run | None):
            return Results(self._run.gate(self._record, by, caller_scope()))
        record, run = self._for_moderators("gate")
        groups = find_groups(run.design, by, caller_scope())
        return Results(*self._moderated(record, run, groups))

    def cate(self, basis: str) -> ConditionalResults:
        """The effect as a linear function of a formula's terms, with an intercept.

        Examples
        --------
        >>> import dmlformula as dml
        >>> curve = dml.irm("y ~ d | .", dml.datasets.make_irm()).cate("bs(x1, df=4)")
        >>> list(curve.predict({"x1": [-1.0, 0.0, 1.0]}))
        ['effect', 'se', 'lower', 'upper']
        """
        record, run = self._for_moderators("cate")
        columns, encoder = find_basis(run.design, basis, caller_scope())
        record, derived = self._moderated(record, run, columns)
        curve = Curve(record, encoder, tuple(self._record.names))
        return ConditionalResults(replace(record, kind="curve"), derived, curve)

    def iate(
        self, by: Any = None, learner: Any = "auto", parameter: str | None = None
    ) -> IndividualEffects:
        """Each row's own effect, learned freely from some variables.

        Parameters
        ----------
        by : str or list of str, default the controls
            The terms of a formula.
        learner : str, learner or scikit-learn regressor
            The default is a stack that shrinks to a constant where the effects do not differ.
            ``"causal-forest"`` and ``CausalForest`` also give pointwise intervals.
        parameter : str
            Which treatment or arm, where the fit has several.

        Examples
        --------
        >>> import dmlformula as dml
        >>> fit = dml.irm("y ~ d | .", dml.datasets.make_irm(4000), learner="lasso", n_rep=1)
        >>> fit.iate().importance.index[0]
        'x1'
        """
        run = self._rows("iate", own=True)
        check_model(self._record, run, "iate")
        position = treatment_of(run.design, parameter)
        learner = effect_learner(learner, run.design.n)
        features = find_features(run.design, by, caller_scope())
        record, run, found = controlling_for(self._record, run, features.by)
        warn_caller(found := [*features.by.warnings, *found])
        record = replace(record, warnings=[*record.warnings, *map(str, found)])
        return IndividualEffects(record, Effects(with_folds(run), features, learner, position))

    def policy(
        self, by: Any = None, depth: int = 2, cost: Any = 0, budget: float | None = None
    ) -> Policy:
        """The tree that assigns a discrete treatment so as to raise the mean outcome most.

        Parameters
        ----------
        by : str or list of str, default the variables of the controls
            What the rule may depend on.
        depth : int
            From 1 to 6. The search is exact up to 2, and looks two splits ahead beyond that.
        cost : float, str or dict
            Of treating one row, in the outcome's units: a number, a column, or a dict of those
            with an entry for each level but the reference.
        budget : float, optional
            The greatest share of the rows that may be treated.

        Examples
        --------
        >>> import dmlformula as dml
        >>> fit = dml.irm("y ~ d | .", dml.datasets.make_irm(), learner="lasso", n_rep=1)
        >>> list(fit.policy("x1 + x2", cost=0.5).value.params.index)
        ['over nobody', 'over everybody']
        """
        run, options = (
            self._rows("policy", own=True),
            {"depth": depth, "cost": cost, "budget": budget},
        )
        return Policy(*learn_policy(self._record, run, by, caller_scope(), options))

    def evaluate(self, rule: Any, cost: Any = 0) -> Results:
        """The gain from a rule that was fixed beforehand, over treating nobody and everybody.

        Parameters
        ----------
        rule : str or array
            A condition such as ``"age > 40"``, or each row's level of the treatment.
        cost : float, str or dict
            As for ``policy``.

        Examples
        --------
        >>> import dmlformula as dml
        >>> fit = dml.irm("y ~ d | .", dml.datasets.make_irm(), learner="lasso")
        >>> bool(fit.evaluate("x1 > 0").params["over nobody"] > 0)
        True
        """
        run = self._rows("evaluate", own=True)
        return Results(*evaluate_rule(self._record, run, rule, caller_scope(), cost))

    def sensitivity(
        self,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        benchmark: Any = None,
        alpha: float = 0.05,
        null: float = 0.0,
    ) -> Sensitivity:
        """Bound the bias from omitted confounders.

        It follows ``plr``, ``irm``, ``pliv`` and ``iivm``, and bounds the overall effect of
        ``did``. With an instrument, the confounder is one of the instrument and the outcome.

        Parameters
        ----------
        cf_y, cf_d : float
            The shares that they explain of the outcome's residual variance and of the Riesz
            representer's; in ``plr`` the latter is the share of the treatment's residual variance.
        rho : float
            The correlation of the two errors that they cause. 1 is the worst case.
        benchmark : str, list or dict, optional
            Controls whose strength to measure, each by a refit without it. An inner list, or a
            dict's value, is left out as a whole.
        alpha : float
            The level of the one-sided confidence limits.
        null : float
            The effect that the robustness values refer to.

        Examples
        --------
        >>> import dmlformula as dml
        >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(), learner="lasso")
        >>> list(result.sensitivity(benchmark="x1").bounds)
        ['ci_lower', 'lower', 'estimate', 'upper', 'ci_upper']
        """
        scenario = {"cf_y": cf_y, "cf_d": cf_d, "rho": rho, "alpha": alpha, "null": null}
        record, run = self._for_sensitivity()
        found = analyse(run, record, scenario, benchmark)
        return Sensitivity(cf_y, cf_d, rho, alpha, null, *found, record)

    def balance(self, parameter: str | None = None) -> pd.DataFrame:
        """How the controls differ between two arms, of the instrument if there is one.

        Returns
        -------
        DataFrame
            For each control, both arms' means, and their difference in pooled standard deviations:
            ``raw``, and ``weighted`` by the first split's propensities as the estimand requires.

        Examples
        --------
        >>> import dmlformula as dml
        >>> list(dml.irm("y ~ d | .", dml.datasets.make_irm(), learner="lasso").balance())
        ['mean, d=0', 'mean, d=1', 'raw', 'weighted']
        """
        run = self._rows("balance", own=True)
        return balance_table(run.design, contrast(run, self._record, parameter))

    def plot_overlap(self, ax: Any = None, parameter: str | None = None) -> Any:
        """The propensities by arm, beside the controls' balance before and after weighting."""
        return diagnostic_plots.plot_overlap(
            self._rows("plot_overlap", own=True), self._record, parameter, ax
        )

    def plot_residuals(self, ax: Any = None, parameter: str | None = None) -> Any:
        """The outcome's residual against a treatment's, as means in bins with the fitted line."""
        return diagnostic_plots.plot_residuals(
            self._rows("plot_residuals", own=True), self._record, parameter, ax
        )

    def nlcom(self, functions: Any) -> Results:
        """Smooth functions of the parameters, with standard errors by the delta method.

        Parameters
        ----------
        functions : str, list of str or dict
            Expressions in the parameters' names, such as ``"a / b"``, with ``exp``, ``log``,
            ``sqrt`` and ``expit``. A dict's keys name them. They are applied to ``params``,
            after the splits are combined.

        Examples
        --------
        >>> import dmlformula as dml
        >>> card = dml.datasets.load_card()
        >>> fit = dml.plr("lwage ~ educ | exper + black + south", card, learner="lasso")
        >>> list(fit.nlcom({"per cent": "100 * (exp(educ) - 1)"}).params.index)
        ['per cent']
        """
        return Results(nonlinear(self._record, functions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that tables and tests need, and no rows of data, to a JSON file."""
        storage.write(self._record, path)


def load(path: str | os.PathLike[str]) -> Results:
    """Read a result that ``Results.save`` wrote.

    Examples
    --------
    >>> import tempfile, dmlformula as dml
    >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(), learner="lasso")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/fit.json")
    ...     dml.load(f"{folder}/fit.json").params.equals(result.params)
    True
    """
    return results_of(storage.read(path))


def results_of(record: Record, run: Run | Scan | None = None) -> Results:
    """The results of the family that a record belongs to."""
    return _FAMILIES.get(record.kind, Results)(record, run)


def _not_saved(what: str) -> NotSavedError:
    return NotSavedError(
        f"`{what}` needs the data, which a saved result does not hold, nor one from `nlcom`. Fit "
        "the model again, or keep results with `pickle`."
    )


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalResults(Results, kind="curve"):
    """A conditional effect's coefficients, which ``predict`` and ``plot`` turn into a curve."""

    _curve: Curve | None = None

    def predict(
        self,
        new_data: Any = None,
        alpha: float = 0.05,
        joint: bool = False,
        parameter: str | None = None,
    ) -> pd.DataFrame:
        """The effect at new values of the formula's variables.

        Parameters
        ----------
        new_data : DataFrame or dict, default the data of the fit
        alpha : float
        joint : bool
            Give a band that covers the effect at all the rows at once.
        parameter : str
            Which effect, where the fit has several.

        Returns
        -------
        DataFrame
            With columns ``effect``, ``se``, ``lower`` and ``upper``.
        """
        if self._curve is None:
            raise _not_saved("predict")
        data = self._rows("predict").design.source if new_data is None else new_data
        return self._curve.at(data, alpha, joint, parameter)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The effect along the first numeric variable, with pointwise and joint bands.

        The curve spans that variable's 1st to 99th percentile, with any others at their median or
        most frequent value. Without a numeric variable, or after ``load``, the coefficients are
        plotted.
        """
        if self._curve is None or not (numeric := self._curve.numeric):
            return super().plot(ax, alpha, joint)
        lines, label = self._curve.lines(numeric[0], alpha), self._record.quantity
        zero = not self._record.are_levels
        return plots.curves(lines, numeric[0], label, confidence(alpha), ax, zero=zero)
