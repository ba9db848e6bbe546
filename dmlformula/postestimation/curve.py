"""A conditional effect as a function of its variables, from the coefficients of each split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Floats
from ..estimation.record import Record
from ..formula.encoder import Encoder
from ..frames.source import Source
from ..inference.repetitions import combine_each
from .basis import with_intercept

# A variable with fewer values than this is plotted at those values alone.
DISCRETE = 30


def curve_at(record: Record, basis: Floats, index: Any, alpha: float, joint: bool) -> pd.DataFrame:
    """Some rows of a basis times a record's parameters, with errors and limits.

    The splits are combined point by point, as medians of coefficients depend on the basis.
    """
    variances = np.array([np.sum(basis @ v * basis, axis=1) for v in record.split_covariances])
    effect, se = combine_each(record.split_params @ basis.T, variances, record.combine)
    known = ~np.isnan(se)
    points, margin = basis[known], se.copy()
    jointly = record.split_covariances.mean(axis=0) if joint and len(points) else None
    margin[known] *= record.critical_values(alpha, jointly, points)
    return pd.DataFrame(
        {"effect": effect, "se": se, "lower": effect - margin, "upper": effect + margin}, index
    )


@dataclass(frozen=True, eq=False)
class Curve:
    """``record`` holds the coefficients on a basis: a block for each of ``parameters``."""

    record: Record
    encoder: Encoder
    parameters: tuple[str, ...]

    def at(self, data: Any, alpha: float, joint: bool, parameter: str | None) -> pd.DataFrame:
        """The effect at some rows, with its error and limits."""
        source, record = data if isinstance(data, Source) else Source(data), self.record
        basis = with_intercept(*self.encoder(source), absent=np.nan)
        j, count = replace(record, names=self.parameters).pick(parameter)[0], basis.shape[1]
        own = record.select(slice(j * count, (j + 1) * count))
        return curve_at(own, basis, source.index, alpha, joint)

    @property
    def numeric(self) -> list[str]:
        """The variables along which a curve can be drawn."""
        sample = self.encoder.sample
        return [x for x in sample if sample[x].dtype.kind == "f" and sample[x].nunique() > 2]

    def lines(self, along: str, alpha: float) -> dict[str, pd.DataFrame]:
        """Each effect over a variable's usual range, with the others at their typical values."""
        sample = self.encoder.sample
        inner = sample[along][sample[along].between(*sample[along].quantile([0.01, 0.99]))]
        grid = np.unique(inner)
        grid = grid if len(grid) < DISCRETE else np.linspace(grid[0], grid[-1], 200)
        typical = {
            name: values.quantile(0.5, "lower") if name in self.numeric else values.mode()[0]
            for name, values in sample.items()
        }
        data, lines = pd.DataFrame(typical | {along: grid}), {}
        for name in self.parameters:
            line, band = (self.at(data, alpha, joint, name) for joint in (False, True))
            lines[name] = line.assign(x=grid, low=band["lower"], high=band["upper"])
        return lines
