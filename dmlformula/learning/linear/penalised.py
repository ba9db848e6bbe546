"""The lasso, the ridge and the elastic net."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..base import Job
from .columns import Columns
from .model import LinearFit, LinearFits, LinearLearner, fit_folds
from .paths import Path, PathFactory
from .selection import COARSE, Search, cross_validate, fit_chosen
from .solvers import Penalty

# With this many training rows, and this many for each column, the penalty hardly matters.
_PLENTY, _PLENTY_EACH = 50_000, 500


class _Penalised(LinearLearner):
    """A penalty on standardised columns that is either given or cross-validated."""

    alpha: float | None
    adds_up = True

    def __post_init__(self) -> None:
        if self.alpha is not None:
            hint = ' Leave it out to cross-validate it, or use "linear" for no penalty.'
            self._check_positive("alpha", hint=hint)

    @abstractmethod
    def _mix(self) -> float:
        """The share of the penalty that is on absolute values."""

    def _penalty(self, alpha: float, path: Path, logistic: bool) -> Penalty:
        """Put scikit-learn's penalty on the scale of a target with unit variance."""
        mix, spread = self._mix(), path.spread or 1.0
        l2 = alpha * (1 - mix) if mix else alpha / path.weight
        return Penalty(alpha * mix / spread, l2 / spread**2 if logistic else l2)

    def models(self, columns: Columns, job: Job) -> LinearFits:
        """Fit each fold at the given penalty, or at the one that its inner folds choose."""
        if self.alpha is not None:
            return self._fixed(columns, job, self.alpha)
        search = Search(self._mix(), [np.ones(columns.width)])
        factory = PathFactory(columns, job)
        rows = job.folds.train_sizes.min()
        if job.kind == "probability" and rows >= max(_PLENTY, _PLENTY_EACH * columns.width):
            # The linear probability model's slopes are as noisy as the logit's, and its
            # cross-validation takes one pass over the rows where the logit's takes hundreds.
            linear = replace(job, kind="mean")
            choices = cross_validate(PathFactory(columns, linear), linear, search)
        elif job.kind == "probability":
            choices = cross_validate(factory, job, replace(search, pace=COARSE))
        else:
            choices = cross_validate(factory, job, search)
        return fit_chosen(factory, job, search, choices)

    def _fixed(self, columns: Columns, job: Job, alpha: float) -> LinearFits:
        factory, logistic = PathFactory(columns, job, tuned=False), job.kind == "probability"

        def fit(fold: int) -> list[LinearFit]:
            start = factory.training(job.folds.train[fold])
            paths = (start(t, np.ones(columns.width)) for t in range(job.targets.shape[1]))
            return [path.model(self._penalty(alpha, path, logistic)) for path in paths]

        return fit_folds(job, fit)


@dataclass(frozen=True)
class Lasso(_Penalised):
    """The lasso on standardised controls; logistic for a probability.

    Predictions of a mean stay within the range of the training targets.

    Parameters
    ----------
    alpha : float, optional
        The weight on Σ|b| against half the mean squared error, as in scikit-learn's ``Lasso``,
        or against the mean log loss. By default it is cross-validated inside each training part.

    Examples
    --------
    >>> Lasso(alpha=0.1).label
    'lasso(alpha=0.1)'
    """

    name = "lasso"
    alpha: float | None = None

    def _mix(self) -> float:
        return 1.0


@dataclass(frozen=True)
class Ridge(_Penalised):
    """Ridge regression on standardised controls; logistic for a probability.

    Predictions of a mean stay within the range of the training targets.

    Parameters
    ----------
    alpha : float, optional
        The weight on Σb² against the sum of squared errors, as in scikit-learn's ``Ridge``; for a
        probability, 1/C of its ``LogisticRegression``. By default it is cross-validated inside
        each training part.

    Examples
    --------
    >>> Ridge(alpha=10).label
    'ridge(alpha=10)'
    """

    name = "ridge"
    alpha: float | None = None

    def _mix(self) -> float:
        return 0.0


@dataclass(frozen=True)
class ElasticNet(_Penalised):
    """The elastic net on standardised controls; logistic for a probability.

    Predictions of a mean stay within the range of the training targets.

    Parameters
    ----------
    alpha : float, optional
        The weight on l1_ratio·Σ|b| + (1 − l1_ratio)·Σb²/2 against half the mean squared error, as
        in scikit-learn's ``ElasticNet``, or against the mean log loss. By default it is
        cross-validated inside each training part, for the standardised target.
    l1_ratio : float, default 0.5
        Above 0 and at most 1, which is the lasso.

    Examples
    --------
    >>> ElasticNet(l1_ratio=0.9).label
    'elasticnet(l1_ratio=0.9)'
    """

    name = "elasticnet"
    alpha: float | None = None
    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("l1_ratio", most=1, hint=" For a ratio of 0 use `Ridge`.")

    def _mix(self) -> float:
        return float(self.l1_ratio)
