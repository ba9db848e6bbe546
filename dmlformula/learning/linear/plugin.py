"""The lasso with the plug-in penalty of Belloni, Chen, Chernozhukov and Hansen (2012)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ...arrays import Floats, Ints
from ...errors import LearnerError
from ..base import Job, Kind
from .columns import Columns
from .model import LinearFit, LinearFits, LinearLearner, fit_folds
from .newton import RowFit
from .solvers import Penalty
from .training import TrainingRows

_MOST_ROUNDS = 15
_FIRST_COLUMNS = 5
# The change in the residuals' spread, as a share of the target's, at which the loadings are kept.
_SETTLED = 1e-5
# Keeps some penalty on a column whose rows are all fitted perfectly.
_LEAST_LOADING = 1e-6


@dataclass(frozen=True)
class RLasso(LinearLearner):
    """The lasso with a penalty from theory, robust to heteroskedasticity, as R's hdm defines it.

    The penalty is λ = 2c√n Φ⁻¹(1 − γ/2p) with γ = 0.1/ln n, and each column's loading is renewed
    from the residuals up to 15 times. A probability gets one logistic fit, with the penalty
    (c/4)Φ⁻¹(1 − γ/2p)/√n against the mean log loss. Predictions of a mean stay within the range
    of the training targets; with ``post``, of those and their fitted values, so that a fit to the
    whole sample is exactly least squares on the chosen columns.

    Parameters
    ----------
    post : bool, default True
        Refit the chosen columns without a penalty.
    c : float, default 1.1
        The constant in the penalty.
    c_logit : float, optional
        The constant for a probability, if it is not ``c``.

    Examples
    --------
    >>> RLasso(post=False, c=0.5, c_logit=1.1).label
    'rlasso(post=False, c=0.5, c_logit=1.1)'
    """

    name = "rlasso"
    post: bool = True
    c: float = 1.1
    c_logit: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.post, bool | np.bool_):
            raise LearnerError(f"`post` of `RLasso` must be True or False, not {self.post!r}.")
        self._check_positive("c")
        if self.c_logit is not None:
            self._check_positive("c_logit")

    def models(self, columns: Columns, job: Job) -> LinearFits:
        """Fit each fold on its rows, which the loadings need in any case."""

        def fit_fold(fold: int) -> list[LinearFit]:
            cells = job.folds.train[fold]
            sample = TrainingRows(columns, job, cells)
            return job.workers.map(lambda y: self._fit(sample, y, job.kind), job.targets.T)

        return fit_folds(job, fit_fold)

    def _fit(self, sample: TrainingRows, y: Floats, kind: Kind) -> LinearFit:
        fit = RowFit(sample, y, kind == "probability")
        n, p = len(sample.rows), len(sample.varying)
        if not fit.spread or not p:
            return fit.model()
        level = -ndtri(0.1 / np.log(n) / (2 * p)) / np.sqrt(n)
        if not fit.logistic:
            return self._iterate(fit, y, self.c * level)
        fit.solve(Penalty((self.c_logit or self.c) / 4 * level / fit.spread))
        return _refit(fit, y, np.flatnonzero(fit.coef)) if self.post else fit.model()

    def _iterate(self, fit: RowFit, y: Floats, level: float) -> LinearFit:
        """Alternate between the lasso and the loadings that its residuals imply."""
        sample = fit.sample
        n = len(sample.rows)
        # A tiny sample starts from fewer columns, which would otherwise leave no residual.
        strongest = np.argsort(-np.abs(fit.slope))[: min(_FIRST_COLUMNS, (n - 1) // 2)]
        model = _refit(fit, y, np.sort(strongest))
        seen = y[sample.rows]
        residual, spread = (seen - model.index(sample.rows)) / fit.spread, 1.0
        for turn in range(_MOST_ROUNDS):
            squares = sample.correlate(n * (sample.share * residual) ** 2, squared=True)
            loadings = np.maximum(np.sqrt(squares), _LEAST_LOADING)
            fit.solve(Penalty(level / 2 if self.post and not turn else level), loadings)
            model, residual = fit.model(), fit.residual
            if self.post:
                model = _refit(fit, y, np.flatnonzero(fit.coef))
                fitted = model.index(sample.rows)
                residual, reached = (seen - fitted) / fit.spread, np.append(fitted, model.limits)
                model = replace(model, limits=(reached.min(), reached.max()))
            last, spread = spread, np.sqrt(sample.share @ residual**2)
            if abs(spread - last) < _SETTLED:
                break
        return model


def _refit(fit: RowFit, y: Floats, chosen: Ints) -> LinearFit:
    """Fit some of the columns without a penalty."""
    model = RowFit(fit.sample.only(chosen), y, fit.logistic).unpenalised()
    return replace(model, complaint=fit.complaint or model.complaint)
