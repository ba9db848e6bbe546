"""Least squares and the logit on a sample's rows, by proximal Newton steps on a working set."""

import numpy as np

from ...arrays import Floats, Ints
from ...runtime.workers import stop_if_cancelled
from .columns import inverse_spread
from .curvature import Curvature
from .model import UNCONVERGED, LinearFit
from .solvers import Penalty
from .training import TrainingRows

_MOST_STEPS = 200
# The last step's squared effect on the fit, relative to the target's variance. What remains after
# a Newton step is of the order of its square, which is ample for comparing penalties.
_EXACT, _ROUGH = 1e-13, 1e-2
# In a rough logit, a column whose slope is past its bound by this share waits for the next penalty.
_ROUGH_EXCESS = 0.2
# A change of d in the log odds changes no row's curvature by more than a factor of exp(d). Old
# curvature serves until then, and below a factor of two a full step is sure to lower the loss.
_STALE, _STALE_UNPENALISED, _SAFE = 0.3, 1e-3, 0.69
# With no more dense columns than this, all of them are in the working set.
_FEW = 32
# The share of rows whose log odds must be running away before separation is worth a warning.
_SEPARATED = 0.1


def log_loss(margin: Floats) -> Floats:
    """log(1 + exp(−margin)), several times quicker than ``numpy.logaddexp``."""
    return np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0.0)


class RowFit:
    """One target's fit, which starts each solution from the last.

    Penalties are on the scale of a target with unit variance, for a probability too.

    Attributes
    ----------
    mean, spread : float
        Of the target. Nothing can be solved if the spread is zero.
    coef : ndarray
        Of the standardised columns, for the standardised target or the log odds.
    index : ndarray
        Their combination with the intercept, for every row of the data.
    residual : ndarray
        For the sample's rows.
    slope : ndarray
        The weighted mean of each standardised column times the residual.
    """

    def __init__(self, sample: TrainingRows, target: Floats, logistic: bool) -> None:
        self.sample, self.logistic = sample, logistic
        y = target[sample.rows]
        self._limits = y.min(), y.max()
        with np.errstate(over="ignore", invalid="ignore"):
            self.mean = y[0] + sample.share @ (y - y[0])
            inverse = inverse_spread(sample.share @ (y - self.mean) ** 2, self.mean)
        self.spread = float(1 / inverse) if inverse else 0.0
        self.coef, self.complaint = np.zeros(sample.columns.width), ""
        if not self.spread:
            return
        # For a probability, the sign that turns log odds into those of the observed class.
        self._y = 2 * y - 1 if logistic else (y - self.mean) * inverse
        self._level = np.log(self.mean / (sample.share @ (1 - y))) if logistic else 0.0
        self.index = np.full(sample.columns.n_rows, self._level)
        self._curvature: Curvature | None = None
        self._drift = 0.0
        self._measure()

    def _measure(self) -> None:
        """Renew the residuals, the rows' curvatures and the slopes."""
        self._fitted, share = self.index[self.sample.rows], self.sample.share
        if self.logistic:
            odds = np.exp((self._y * self._fitted).clip(-60.0, 60.0))
            missed = 1 / (1 + odds)
            self.residual, self._weights = self._y * missed, share * odds * missed * missed
        else:
            self.residual, self._weights = self._y - self._fitted, share
        weighted = share * self.residual
        self.slope, self._level_slope = self.sample.correlate(weighted), weighted.sum()

    def solve(self, penalty: Penalty, loadings: Floats | None = None, exact: bool = True) -> None:
        """Minimise the penalised loss; all penalties given to one fit must be of one kind."""
        loadings = np.ones(len(self.coef)) if loadings is None else loadings
        unit = self.spread if self.logistic else 1.0
        penalty = Penalty(penalty.l1 * unit, penalty.l2 * unit**2)
        bound, settled = penalty.l1 * loadings if penalty.l1 else None, False
        if self._curvature is None and bound is not None and (np.abs(self.slope) <= bound).all():
            return
        for _ in range(_MOST_STEPS):
            stop_if_cancelled()
            lax = settled and self.logistic and not exact
            chosen = self._widened(bound, _ROUGH_EXCESS if lax else 1e-10)
            if chosen is None and settled:
                return
            curvature = self._renewed(chosen, penalty)
            change = self._step(curvature, penalty, loadings, exact)
            tolerance = max(_EXACT if exact else _ROUGH, curvature.quadratic.noise)
            settled = not self.logistic or change < tolerance * unit**2
        self.complaint = UNCONVERGED

    def _widened(self, bound: Floats | None, excess: float) -> Ints | None:
        """A new working set, or None if no column outside the present one wants to enter."""
        varying, k = self.sample.varying, self.sample.columns.n_dense
        if bound is None or k <= _FEW:
            return varying if self._curvature is None else None
        urge = np.abs(self.slope) / bound
        if self._curvature is not None:
            outside = urge > 1 + excess
            outside[self._curvature.chosen] = False
            if not outside.any():
                return None
        kept = self.coef != 0.0
        kept[k:] = self.sample.inverse[k:] > 0
        # Columns that are nearly due come too, which saves passes over the rows. The set at most
        # doubles, since of many correlated columns that are due only a few will enter.
        near = np.flatnonzero((urge > 0.7) & ~kept)
        room = max(_FEW, int(np.count_nonzero(self.coef[:k])))
        if len(near) > room:
            near = near[urge[near] >= np.partition(urge[near], -room)[-room] * (1 - 1e-9)]
        kept[near] = True
        return np.flatnonzero(kept)

    def _renewed(self, chosen: Ints | None, penalty: Penalty) -> Curvature:
        if chosen is None:
            assert self._curvature is not None
            if self._drift < (_STALE if any(penalty) else _STALE_UNPENALISED):
                return self._curvature
            chosen = self._curvature.chosen
        self._curvature, self._drift = Curvature(self.sample, chosen, self._weights, penalty), 0.0
        return self._curvature

    def _profiled_slope(self, curvature: Curvature) -> Floats:
        return (self.slope[curvature.chosen] - curvature.mean * self._level_slope) / curvature.total

    def _step(self, curvature: Curvature, penalty: Penalty, loadings: Floats, exact: bool) -> float:
        """Take one step, and return the weighted sum of squares of the full step's effect."""
        chosen, total = curvature.chosen, curvature.total
        goal = self.coef.copy()
        goal[chosen], solved = curvature.quadratic.step(
            self._profiled_slope(curvature),
            self.coef[chosen],
            Penalty(penalty.l1 / total, penalty.l2 / total),
            loadings[chosen],
            exact,
        )
        self.complaint = "" if solved else UNCONVERGED
        step = goal - self.coef
        rise = self._level_slope / total - curvature.mean @ step[chosen]
        move = self.sample.index(step) + rise
        self._moved, length = move[self.sample.rows], 1.0
        if self.logistic:
            furthest = np.abs(self._moved).max()
            if self._drift + furthest > _SAFE:
                length = self._backtrack(step, furthest, penalty, loadings)
            self._drift += length * furthest
        change = self._weights @ self._moved**2
        self.coef = goal if length == 1.0 else self.coef + length * step
        self._level += length * rise
        self.index += length * move
        self._measure()
        return change

    def _backtrack(
        self, step: Floats, furthest: float, penalty: Penalty, loadings: Floats
    ) -> float:
        """Halve a long step until it lowers the objective."""

        def objective(length: float) -> float:
            coef = self.coef + length * step
            used = coef != 0.0
            loss = self.sample.share @ log_loss(self._y * (self._fitted + length * self._moved))
            return (
                loss + penalty.l1 * loadings[used] @ abs(coef[used]) + penalty.l2 / 2 * coef @ coef
            )

        length, present = 1.0, objective(0.0)
        while length * furthest > _SAFE - _STALE and objective(length) > present * (1 + 1e-13):
            length /= 2
        return length

    def refit(self) -> Floats:
        """Least squares on the columns with nonzero coefficients."""
        curvature, coef = self._curvature, self.coef.copy()
        if curvature is None:
            return coef
        slope = self._profiled_slope(curvature)
        coef[curvature.chosen] = curvature.quadratic.refit(slope, coef[curvature.chosen])
        return coef

    def model(self, coef: Floats | None = None) -> LinearFit:
        """The present fit, or that with other coefficients, in the units of the data."""
        sample = self.sample
        if not self.spread:
            return LinearFit.constant(sample.columns, self.mean)
        level, coef = self._level, (self.coef if coef is None else coef) * sample.inverse
        if not self.logistic:
            level, coef = self.mean + self.spread * level, self.spread * coef
        settings = self.logistic, self._limits, self.complaint
        return LinearFit(sample.columns, level, sample.centre, coef, *settings)

    def unpenalised(self) -> LinearFit:
        """Fit least squares or the plain logit."""
        if not self.spread:
            return self.model()
        self.solve(Penalty(0.0))
        if self.logistic:
            # At a finite optimum the last step moves no row; separated rows never slow down.
            running = (self._y * self._moved > 0.1) & (np.abs(self.residual) < 1e-6)
            if (share := self.sample.share @ running) > _SEPARATED:
                self.complaint = (
                    f"the controls separate the two classes in {share:.0%} of the training rows, "
                    'so the logit gives them probabilities of 0 or 1; try "lasso"'
                )
        return self.model()
