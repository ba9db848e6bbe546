"""How strong an omitted confounder would have to be to change a conclusion."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..estimation.record import Record
from ..inference.confounding import Bias, bias_factor
from ..report.head import estimand_line
from ..report.markup import Grid, Report, confidence, formatter
lazy from ..report import plots


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """Bounds under a confounder of a given strength, robustness values, and benchmarks.

    Attributes
    ----------
    cf_y, cf_d, rho, alpha, null : float
        As they were passed to ``Results.sensitivity``.
    """

    cf_y: float
    cf_d: float
    rho: float
    alpha: float
    null: float
    _biases: Mapping[str, Bias]
    _benchmarks: Mapping[tuple[str, str], tuple[float, ...]]
    _record: Record

    @property
    def _assigned(self) -> str:
        return "instrument" if self._record.instruments else "treatment"

    def _called(self, name: str) -> str:
        if self._record.are_levels:
            return f"mean outcome at {name}"
        return name if name == "ATT" else f"effect of {name}"

    def _limits(self, name: str, cf_y: float, cf_d: float) -> list[float]:
        factor = bias_factor(cf_y, cf_d, self.rho) if cf_y and self.rho else 0.0
        if np.isinf(factor):
            return [-np.inf, -np.inf, np.inf, np.inf]
        (lower, upper), (low, high) = self._biases[name].bound([-factor, factor])
        return [low, lower, upper, high]

    @property
    def bounds(self) -> pd.DataFrame:
        """For each parameter, the bounds and their one-sided confidence limits."""
        return pd.DataFrame(self._bounds(), list(self._biases))

    def _bounds(self) -> dict[str, Floats]:
        limits = (self._limits(name, self.cf_y, self.cf_d) for name in self._biases)
        low, lower, upper, high = np.array(list(limits)).T
        middle = {"lower": lower, "estimate": self._record.params, "upper": upper}
        return {"ci_lower": low, **middle, "ci_upper": high}

    def _robustness(self, with_error: bool) -> list[float]:
        return [b.robustness_value(self.null, self.rho, with_error) for b in self._biases.values()]

    @property
    def rv(self) -> pd.Series:
        """The robustness value: the least cf_y = cf_d at which a bound reaches the null."""
        return pd.Series(self._robustness(False), list(self._biases))

    @property
    def rva(self) -> pd.Series:
        """The least cf_y = cf_d at which a bound's confidence limit reaches the null."""
        return pd.Series(self._robustness(True), list(self._biases))

    @property
    def benchmarks(self) -> pd.DataFrame:
        """The strength of each benchmark, and the bounds under a confounder as strong."""
        rows = [
            (*key, *found, *self._limits(key[1], *found[:2])[1:3])
            for key, found in self._benchmarks.items()
        ]
        columns = ["benchmark", "parameter", "cf_y", "cf_d", "rho", "delta_theta", "lower", "upper"]
        return pd.DataFrame(rows, columns=columns).set_index("benchmark")

    def summary_frame(self) -> pd.DataFrame:
        """The bounds and the robustness values."""
        values = {"rv": self._robustness(False), "rva": self._robustness(True)}
        return pd.DataFrame({**self._bounds(), **values}, list(self._biases))

    def summary(self) -> Report:
        """The figures, and what they mean in words."""
        level, percent = confidence(self.alpha), "{:.1%}".format
        shows = dict(zip(self._biases, map(formatter, self._record.se), strict=True))
        rows, notes = [], []
        for name, row in self.summary_frame().iterrows():
            show = shows[name]
            rows.append([name, *map(show, row.iloc[:5]), percent(row.rv), percent(row.rva)])
            significance = (
                f"one that explained {row.rva:.1%} would make it insignificant"
                if row.rva
                else "it is insignificant even without one"
            )
            notes.append(
                f"If omitted confounders explain {percent(self.cf_y)} of the remaining variation "
                f"in the outcome and {percent(self.cf_d)} of that in the {self._assigned}, the "
                f"{self._called(name)} lies between {show(row.lower)} and {show(row.upper)}. A "
                f"confounder would have to explain {row.rv:.1%} of both to move it to "
                f"{self.null:g}; {significance} (one-sided, {100 * self.alpha:g}%)."
            )
        header = ["", f"{level} limit", "Lower", "Estimate", "Upper", f"{level} limit", "RV", "RVa"]
        scenario = f"cf_y = {self.cf_y:g}, cf_d = {self.cf_d:g}, rho = {self.rho:g}"
        facts = [
            ("Outcome", self._record.outcome),
            ("Estimand", estimand_line(self._record.estimand)),
            ("Scenario", scenario),
        ]
        grids, rows = [Grid([], facts, stubs=2), Grid(header, rows)], []
        for label, row in self.benchmarks.iterrows():
            shifts = map(shows[row.parameter], (row.delta_theta, row.lower, row.upper))
            rows.append(
                [
                    label,
                    row.parameter,
                    percent(row.cf_y),
                    percent(row.cf_d),
                    f"{row.rho:.2f}",
                    *shifts,
                ]
            )
        if rows:
            grids.append(
                Grid(
                    ["Benchmark", "", "cf_y", "cf_d", "rho", "Shift", "Lower", "Upper"],
                    rows,
                    stubs=2,
                )
            )
            notes.append(
                "A benchmark is the strength of an observed control, from a fit without it. Shift "
                "is how far that fit's estimate moves; the bounds are for a confounder as strong."
            )
        if any(0 in found[:2] for found in self._benchmarks.values()):
            notes.append(
                "Where a benchmark's cf_y or cf_d is 0, the fit without that control predicted as "
                "well as the fit with it. Its bounds then have no width, and are no evidence of "
                "robustness."
            )
        return Report("Sensitivity to omitted confounders", grids, notes)

    def plot(self, ax: Any = None, parameter: str | None = None, limit: bool = False) -> Any:
        """Contours of the bound nearer the null, or with ``limit`` of its confidence limit."""
        name = self._record.pick(parameter)[1]
        bias, marks = self._biases[name], {"Scenario": (self.cf_d, self.cf_y)}
        value = bias.robustness_value(self.null, self.rho, limit)
        marks["RVa" if limit else "RV"] = (value, value)
        marks |= {
            label: (found[1], found[0])
            for (label, of), found in self._benchmarks.items()
            if of == name
        }
        side = np.copysign(1, self.null - bias.bound(0.0)[0])
        title = f"{'Upper' if side > 0 else 'Lower'} {'confidence limit' if limit else 'bound'}"
        title += f" on the {self._called(name)}"
        return plots.contours(
            lambda cf_d, cf_y: bias.bound(side * bias_factor(cf_y, cf_d, self.rho))[limit],
            marks,
            self.null,
            title,
            self._assigned,
            ax,
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
