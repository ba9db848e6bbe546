"""Results with a curve of the mean outcome along a dose."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..crossfit.sample import current_sample
from ..errors import DataError
from ..estimation.engine import Run, Split
from ..estimation.estimate import Estimate
from ..estimation.record import Record
from ..estimation.solvers import solve_linear
from ..estimation.splines import spline_basis
from ..frames.source import Source
from ..postestimation.basis import with_intercept
from ..postestimation.curve import DISCRETE, curve_at
from ..postestimation.transformed import Derived
from ..report.markup import confidence
from .results import Results
lazy from ..report import plots


class DoseResults(Results, kind="dose"):
    """The average derivative of an outcome by a dose, and the curve of its mean."""

    @property
    def _curve(self) -> Record:
        assert self._record.curve is not None
        return self._record.curve

    @property
    def _range(self) -> tuple[str, float, float]:
        """The dose's name, and its least and greatest value in the fit."""
        positions = self._curve.positions
        return positions.axis, positions.values[0], positions.values[-1]

    def _grid(self) -> Floats:
        low, high = self._curve.positions.usual
        return np.linspace(low, high, 200)

    def _basis(self, doses: Floats) -> Floats:
        return spline_basis(np.array(self._curve.positions.values), doses)

    def predict(
        self, new_data: Any = None, alpha: float = 0.05, joint: bool = False
    ) -> pd.DataFrame:
        """The mean outcome if everyone had each of some doses.

        Parameters
        ----------
        new_data : DataFrame or dict, default doses from the 1st to the 99th percentile
            With a column named as the treatment is. The default doses are the result's index.
        alpha : float
        joint : bool
            Give a band that covers the curve at all the doses at once.

        Returns
        -------
        DataFrame
            With columns ``effect``, which holds that mean, ``se``, ``lower`` and ``upper``.
        """
        name, low, high = self._range
        given = (
            pd.DataFrame(index=pd.Index(self._grid(), name=name)) if new_data is None else new_data
        )
        source = Source(given)
        if (doses := source.column(name).floats(slice(None))) is None:
            raise DataError(f"The dose `{name}` must be numbers.")
        if (outside := (doses < low) | (doses > high)).any():
            raise DataError(
                f"The dose {doses[outside][0]:g} lies outside the data, in which `{name}` runs "
                f"from {low:.6g} to {high:.6g}. Nothing shows the outcome there."
            )
        return curve_at(self._curve, self._basis(doses), source.index, alpha, joint)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The curve from the dose's 1st to its 99th percentile, with pointwise and joint bands."""
        line, band = (self.predict(None, alpha, joint) for joint in (False, True))
        line = line.assign(x=line.index, low=band["lower"], high=band["upper"])
        labels = self._range[0], f"Mean of {self._record.outcome}", confidence(alpha)
        return plots.curves({"": line}, *labels, ax, zero=False)


class BasisResults(DoseResults, kind="basis"):
    """The coefficients of ``plr`` on a basis of one dose, such as a spline, and their curve."""

    @property
    def _encoder(self) -> Any:
        return self._rows("predict").design.variables.dose

    @cached_property
    def _curve(self) -> Record:
        run = self._rows("predict")
        derived = run.derive(partial(_with_level, run.design.y, run.design.d))
        return replace(self._record, **derived.estimates(derived.splits()))

    @property
    def _range(self) -> tuple[str, float, float]:
        ((name, values),) = self._encoder.sample.items()
        return name, values.min(), values.max()

    def _grid(self) -> Floats:
        values = self._encoder.sample.iloc[:, 0]
        grid = np.unique(values[values.between(*values.quantile([0.01, 0.99]))])
        return grid if len(grid) < DISCRETE else np.linspace(grid[0], grid[-1], 200)

    def _basis(self, doses: Floats) -> Floats:
        matrix, present = self._encoder(Source({self._range[0]: doses}))
        return with_intercept(matrix, present, absent=np.nan)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The curve or, after ``load``, the coefficients."""
        if self._run is None or self._encoder.depends_on_other_rows:
            return Results.plot(self, ax, alpha, joint)
        return super().plot(ax, alpha, joint)


def _with_level(y: Floats, d: Floats, estimate: Estimate) -> Estimate:
    """The mean of Y − θ′D, and then θ."""
    level, count = solve_linear(y - d @ estimate.params), len(estimate.params)
    derivative = np.eye(count + 1)
    derivative[0, 1:] = -current_sample().mean(d)
    both = Estimate.stack([level, estimate])
    return both.transform(both.params, derivative)


def with_curve(record: Record, run: Run, splits: list[Split]) -> Derived:
    """Give a fit on a basis of one dose its curve."""
    return replace(record, kind="basis") if run.design.variables.dose else record, run
