"""A linear score whose rows were added up, in the form that the solver and the covariances take.

With r = (z, y, d) for a row, the solution needs only Σw·rr′. Its square root is a few rows with the
same cross-products, on which ``solve_linear`` runs as usual. The error needs each independent
unit's Σw·zr′, of which its score at any θ is a linear function. Where the units are single rows, a
square root of those products' own cross-products again stands for them all.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import Floats
from ..crossfit.sample import Sample
from ..inference.covariance import correlation
from ..inference.jackknife import Leverage
from .estimate import Equation, Estimate, Moment
from .solvers import loadings, solve_linear


def square_root(gram: Floats) -> Floats:
    """R with R′R equal to some cross-products, or to each of a stack, whatever their units."""
    spectrum, directions = np.linalg.eigh(correlation(gram))
    roots = np.sqrt(np.where(spectrum > 1e-14, spectrum, 0.0))
    scale = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))
    return np.swapaxes(directions, -1, -2) * roots[..., None] * scale[..., None, :]


def columns_of(moment: Moment) -> list[Floats]:
    """r: the instruments, the outcome and, unless they are the instruments, the regressors."""
    y, d, z = moment
    return [*z.T, y, *(() if z is d else d.T)]


@dataclass(frozen=True)
class Summed:
    """The sums of one score with l instruments, whose r has c columns.

    Attributes
    ----------
    gram : ndarray
        ``(c, c)``, Σw·rr′.
    units : ndarray
        ``(units, l, c)``, each unit's Σw·zr′.
    noise : ndarray or None
        If the units are clusters, ``(units, l, l)``: each one's Σ(w·slope)²·zz′, the slope being
        that of y on the outcome. A cluster then has a row for each instrument.
    """

    gram: Floats
    units: Floats
    noise: Floats | None

    @cached_property
    def _rows(self) -> Floats:
        return square_root(self.gram)

    @property
    def moment(self) -> Moment:
        """The few rows that stand for all."""
        count = self.units.shape[1]
        z, y, d = np.hsplit(self._rows, [count, count + 1])
        return Moment(y[:, 0], d if d.shape[1] else z, z)

    def solve(self) -> Estimate:
        """The estimate, with an influence for each unit."""
        return self.by_unit(solve_linear(*self.moment, Sample()))

    def _by_unit(self, values: Floats) -> Floats:
        """``(units, l)``: Σw·z·v, for a combination v of the columns, given on the few rows."""
        return self.units @ _coefficients(self._rows, values)

    def scores(self, values: Floats) -> Floats:
        """Rows whose mean has the covariance of the few rows' mean of z·v."""
        sums = self._by_unit(values)
        if self.noise is not None:
            sums = (sums[:, :, None] * np.eye(sums.shape[1])).reshape(-1, sums.shape[1])
        return sums * (len(sums) / len(values))

    def by_unit(self, estimate: Estimate) -> Estimate:
        """An estimate from the few rows, with the influence and the leverage of the units."""
        (moment,), resid = estimate.moments, np.asarray(estimate.resid)
        gain = _coefficients(moment.z, loadings(moment, Sample()))
        influence = len(resid) * self.scores(resid) @ gain
        if self.noise is None:
            return replace(estimate, influence=influence)
        left = np.tile(gain, (len(self.units), 1))
        right = np.column_stack([self._by_unit(column).ravel() for column in moment.d.T])
        root = np.sqrt(self.noise) if len(gain) == 1 else square_root(self.noise)
        leverage = Leverage(left[:, None], right[:, None])
        equation = Equation(influence, leverage, (root @ gain).reshape(left.shape))
        return replace(estimate, influence=influence, equations=(equation,))


def _coefficients(columns: Floats, values: Floats) -> Floats:
    """Those that give some values exactly. Columns may repeat, and have any units."""
    scale = np.linalg.norm(columns, axis=0) + 1e-300
    return (np.linalg.lstsq(columns / scale, values, rcond=1e-10)[0].T / scale).T
