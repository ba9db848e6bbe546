"""What each row of one split says about its own effect."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Floats
from ...crossfit.crossfit import CrossFit
from ...crossfit.overlap import floors
from ...estimation.estimate import Estimate, Moment
from ...estimation.solvers import loadings
from ...learning.base import Job, predict
from ...learning.effects import SLOPE
from ...learning.folds import Folds

_CLIP = 0.01
# A row's first stage counts as at least this share of the mean one, as a propensity is clipped.
_LEAST_SLOPE = 0.1
# Under three rows a level, the rows of a level can hardly be told apart.
_LEAST_HIDDEN, _MOST_HIDDEN = 0.02, 1 / 3


@dataclass(frozen=True, eq=False)
class Scores:
    """The scores of one treatment, or of one arm against the reference.

    Attributes
    ----------
    parameter : int
        The treatment's column.
    """

    estimate: Estimate
    fit: CrossFit
    parameter: int
    folds: Folds

    @cached_property
    def weights(self) -> Floats:
        """The sampling weights, zero for trimmed rows."""
        return self.fit.sample.weigh(np.ones((self.fit.design.n, 1)))[:, 0]

    @cached_property
    def _arms(self) -> tuple[Floats, Floats, Floats] | None:
        """For a discrete treatment: the propensities, the outcome's residual, a first effect."""
        estimate, design, j = self.estimate, self.fit.design, self.parameter
        if design.instruments or design.arms is None:
            return None
        if estimate.arm_models is not None:
            p, g = estimate.arm_models()
            return p, design.y - g[np.arange(design.n), design.arms.code], g[:, j + 1] - g[:, 0]
        y, v, _ = estimate.moments[0]
        p = np.column_stack([1 - (design.d - v).sum(axis=1), design.d - v])
        floor = floors(_CLIP, np.bincount(design.arms.code) / design.n)
        return p.clip(floor, 1), y - v @ estimate.params, np.full(design.n, estimate.params[j])

    @cached_property
    def first(self) -> Floats:
        """The effect that the fit's own models give each row."""
        if self._arms is not None:
            return self._arms[2]
        return np.full(self.fit.design.n, self.estimate.params[self.parameter])

    @cached_property
    def _moment(self) -> Moment:
        """Residuals with E[z(y − τ(X)·d) | X] = 0, all of shape (n,): Robinson's, or two-stage."""
        design, j = self.fit.design, self.parameter
        if self._arms is not None and (self.estimate.arm_models or len(design.treatments) > 1):
            (p, resid, first), arms = self._arms, design.arms
            assert arms is not None
            pair = arms.rows(0) | arms.rows(j + 1)
            v = pair * (arms.rows(j + 1) - p[:, j + 1] / (p[:, 0] + p[:, j + 1]))
            return Moment(resid + v * first, v, v)
        y, d, _ = whole = self.estimate.moments[0]
        z = loadings(whole, self.fit.sample)[:, j] / np.where(self.weights, self.weights, np.inf)
        # With further treatments, the part of this one that they leave stands for it.
        own = d[:, j] if design.instruments else z / (self.weights @ z**2)
        return Moment(y - d @ self.estimate.params + own * self.first, own, z * self.weights.sum())

    @cached_property
    def _hidden(self) -> float:
        """The share of the rows that fixed effects take, unless it is too small to matter."""
        design = self.fit.design
        share = 0.0 if design.effects is None else design.effects.rank / design.n
        return min(share, _MOST_HIDDEN) if share > _LEAST_HIDDEN else 0.0

    @cached_property
    def equation(self) -> tuple[Floats, Floats]:
        """a and b, with E[a − τ(X)·b | X] = 0.

        With 1/h rows a level, demeaning mixes each row's products with its neighbours'. It leaves
        1 − h of the level's mean, but 1 − 2h of the differences from it, which are scaled up again.
        """
        (y, d, z), h = self._moment, self._hidden
        products = np.column_stack([z * (y - self.first * d), z * d])
        if h:
            products += self.fit.sample.absorb(products) * h / (1 - 2 * h)
        return products[:, 0] + self.first * products[:, 1], products[:, 1]

    @cached_property
    def _slope(self) -> Floats:
        """E[b | X], held out: the local first stage, or the treatment's variance."""
        design, b = self.fit.design, self.equation[1]
        mean = self.fit.sample.mean(b)
        if not design.x.shape[1]:
            return np.full(design.n, mean)
        job = self.job(b, design.weights)
        return held_out(job, predict(SLOPE, design.x, job).folds).clip(_LEAST_SLOPE * mean)

    def _corrected(self, slope: Floats) -> Floats:
        a, b = self.equation
        return self.first + (a - self.first * b) / slope

    @cached_property
    def signal(self) -> Floats:
        """The doubly robust signal, whose mean given any controls is the average effect there."""
        if self._arms is None or self.estimate.arm_models is None or self._hidden:
            return self._corrected(self._slope)
        (p, resid, first), arms, a = self._arms, self.fit.design.arms, self.parameter + 1
        assert arms is not None
        return first + (arms.rows(a) / p[:, a] - arms.rows(0) / p[:, 0]) * resid

    def weighted(self) -> tuple[Floats, Floats]:
        """A target and weights whose least squares is the R-loss (Nie and Wager 2021).

        Where b may be negative, the target is the signal, weighted by about its precision.
        """
        design = self.fit.design
        if design.instruments or self._hidden:
            return self.signal, self._slope ** (2 if design.instruments else 1)
        # The target would be unbounded where the treatment is just as it was predicted.
        b = self.equation[1] + 1e-4 * self.equation[1].mean()
        return self._corrected(b), b

    def job(self, target: Floats, weights: Floats | None) -> Job:
        """The job of learning something on this split's folds."""
        fit, design = self.fit, self.fit.design
        seed = int(np.random.SeedSequence([fit.options.seed, fit.rep, 0, 1]).generate_state(1)[0])
        return Job(
            np.asfortranarray(target[:, None]),
            self.folds,
            weights=None if weights is None else weights / weights.mean(),
            names=("the effect",),
            seeds=(seed,),
            workers=fit.pool,
            clusters=min(design.independent_units, key=np.max, default=None),
        )


def held_out(job: Job, by_fold: list[Floats]) -> Floats:
    """Each row's prediction from its own fold; zero if it has none."""
    values = np.zeros(len(job.targets))
    for fold, piece in enumerate(by_fold):
        values[job.folds.test_rows(fold)] = piece[:, 0]
    return values
