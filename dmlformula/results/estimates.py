"""The part of a result that needs no rows: estimates, intervals, tests and the summary."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
lazy from statsmodels.stats.multitest import multipletests

from ..errors import OptionError, check_choice, quoted
from ..estimation.record import Diagnostic, Record
from ..inference import hypotheses, intervals
from ..inference.repetitions import centre
from ..report.markup import Report
from ..report.summary import summarise
lazy from ..report.effects import plot_effects, plot_splits
lazy from ..report.statsmodels_summary import Summary

_ADJUSTMENTS = ("romano-wolf", "holm", "bonferroni", "sidak", "fdr_bh", "fdr_by")


class ModelNames(NamedTuple):
    """What was fitted, under the names that statsmodels' tools look for."""

    name: str
    formula: str
    endog_names: str
    exog_names: list[str]
    control_names: list[str]
    instrument_names: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """Estimates and inference, named as in statsmodels. Every property hands out a copy."""

    _record: Record

    def _series(self, values: Any) -> pd.Series:
        return pd.Series(values, index=list(self._record.names))

    @property
    def params(self) -> pd.Series:
        """The estimates: the median, or mean, over the splits."""
        return self._series(self._record.params)

    @property
    def bse(self) -> pd.Series:
        """Standard errors, with the spread between splits."""
        return self._series(self._record.se)

    @property
    def bse_unadjusted(self) -> pd.Series:
        """The median, or mean, of the splits' own standard errors."""
        return self._series(centre(self._record.split_se, self._record.combine))

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors; for ratios, on the log scale."""
        return self._series(self._record.t_values())

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for no effect."""
        return self._series(self._record.p_values)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._record.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for missing values."""
        return self._record.n_missing

    @property
    def df_resid(self) -> float:
        """The clusters less one, a kernel's, or infinity. Tests use ``df``, which may be less."""
        return self._record.df

    @property
    def df(self) -> pd.Series:
        """Each parameter's degrees of freedom: with clusters, the effective ones less one."""
        return self._series(self._record.df_params)

    @property
    def use_t(self) -> bool:
        """Whether tests use Student's t, as they do with dependent rows, and not the normal."""
        return bool(np.isfinite(self.df_resid))

    @property
    def model(self) -> ModelNames:
        """The formula, and the names of the outcome, parameters, controls and instruments."""
        r = self._record
        return ModelNames(
            r.model, r.formula, r.outcome, [*r.names], [*r.controls], [*r.instruments]
        )

    @property
    def warnings(self) -> list[str]:
        """The text of every warning that the fit raised."""
        return list(self._record.warnings)

    @property
    def splits(self) -> pd.DataFrame:
        """Each split's estimate and standard error: a row for each split and parameter."""
        r = self._record
        count = len(r.split_params)
        return pd.DataFrame(
            {
                "split": np.repeat(np.arange(count), len(r.names)),
                "parameter": list(r.names) * count,
                "coef": r.split_params.ravel(),
                "se": r.split_se.ravel(),
            }
        )

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Held-out RMSE, R² and stacking weight: a row for each nuisance and learner."""
        return pd.DataFrame(list(self._record.diagnostics), columns=list(Diagnostic._fields))

    def fit(self, **options: Any) -> Self:
        """Return these results: the model was fitted when it was called."""
        if options:
            raise OptionError(
                f"`fit` takes no {quoted(options)}. Errors are always robust, and options such as "
                "`cluster=` and `weights=` go in the model's own call."
            )
        return self

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        names = list(self._record.names)
        return pd.DataFrame(self._record.covariance, index=names, columns=names)

    def conf_int(self, alpha: float = 0.05, joint: bool = False) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        joint : bool
            Widen them into a sup-t band that covers all the parameters at once.
        """
        return pd.DataFrame(self._record.limits(alpha, joint), index=list(self._record.names))

    confint = conf_int

    def p_adjust(self, method: str = "romano-wolf") -> pd.Series:
        """P-values adjusted for testing all the parameters.

        Parameters
        ----------
        method : {"romano-wolf", "holm", "bonferroni", "sidak", "fdr_bh", "fdr_by"}
        """
        check_choice("method", method, _ADJUSTMENTS)
        r = self._record
        adjusted = self._series(r.p_values_to_adjust())
        if method == "romano-wolf":
            covariance = r.basis_of_test(len(r.names))[0]
            return self._series(intervals.romano_wolf(adjusted.to_numpy(), covariance, r.seed))
        adjusted[adjusted.notna()] = multipletests(adjusted.dropna(), method=method)[1]
        return adjusted

    def _tested(self, r: Any, q: Any, covariance: Any) -> tuple[Any, Any, Any, Any]:
        tested = r, q, self._record.params, covariance
        return hypotheses.in_logs(*tested) if self._record.estimand.is_ratio else tested

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses one by one, such as ``"d1 = d2"``; a matrix works too.

        Like their p-values, hypotheses that ratios are equal, or have some value, are tested and
        shown in logarithms.
        """
        record = self._record
        r, q = hypotheses.restrictions(r_matrix, record.names)
        return hypotheses.t_test(*self._tested(r, q, record.covariance), record.df_of(r))

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """Test linear hypotheses jointly, such as ``"d1 = 0, d2 = 0"``.

        The statistic is chi-squared or, with clusters or ``use_f``, F. It is always a scalar.
        With clusters the F is Hotelling's, which allows for the noise in their covariance.
        """
        r, q = hypotheses.restrictions(r_matrix, self._record.names)
        covariance, noise = self._record.basis_of_test(len(r))
        df = noise.df_jointly(r)
        return hypotheses.wald_test(*self._tested(r, q, covariance), df, use_f)

    def f_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses jointly, with the F statistic."""
        return self.wald_test(r_matrix, use_f=True)

    def equality_test(self) -> Any:
        """Test that the parameters are all equal, or that a conditional effect is constant.

        Where the fit had several effects, each may have its own common value.
        """
        r = self._record
        block, unit = np.array(r.positions.blocks or np.zeros(len(r.names))), np.eye(len(r.names))
        later = np.flatnonzero(block[1:] == block[:-1]) + 1
        if not len(later):
            raise OptionError("`equality_test` needs two or more groups or parameters.")
        return self.wald_test(unit[later] - (0 if r.kind == "curve" else unit[later - 1]))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The summary's table of coefficients."""
        t, limits = "t" if self.use_t else "z", self.conf_int(alpha)
        return pd.DataFrame(
            {
                "coef": self.params,
                "std err": self.bse,
                t: self.tvalues,
                f"P>|{t}|": self.pvalues,
                f"[{alpha / 2:g}": limits[0],
                f"{1 - alpha / 2:g}]": limits[1],
            }
        )

    def summary(self, alpha: float = 0.05, details: bool = False) -> Summary:
        """What was estimated and how, the estimates, the quality of the nuisances, and warnings.

        Parameters
        ----------
        alpha : float
        details : bool
            Also list the columns that the learners saw, and each member of a stack.

        Returns
        -------
        statsmodels.iolib.summary.Summary
            With ``as_text``, ``as_html``, ``as_latex`` and ``as_markdown``.
        """
        return Summary(self._report(alpha, details))

    def _report(self, alpha: float = 0.05, details: bool = False) -> Report:
        return summarise(self._record, self.summary_frame(alpha), alpha, details)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """Each estimate with its interval, or with ``joint`` its band. Returns matplotlib axes.

        Effects by quantile, period or event time are drawn along that axis, with both.
        """
        return plot_effects(self._record, ax, alpha, joint)

    def plot_splits(self, ax: Any = None, parameter: str | None = None, alpha: float = 0.05) -> Any:
        """One parameter's estimate in each split, against the combined one."""
        return plot_splits(self._record, ax, parameter, alpha)

    def __repr__(self) -> str:
        return self._report().as_text()

    def _repr_html_(self) -> str:
        return self._report().as_html()
