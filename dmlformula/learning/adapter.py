"""Any scikit-learn estimator as a learner: a fresh copy for each fold and target."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, issparse
lazy from sklearn import config_context, get_config
lazy from sklearn.base import is_classifier

from ..arrays import Floats, Ints
from ..data.controls import Controls
from ..errors import DMLError, LearnerError
from ..runtime.threads import foreign_code
from ..runtime.workers import Workers
from . import estimators
from .base import Job, Learner, Predictor, failure, not_probabilities, prepared
from .simple import constant

DENSE_UP_TO = 50_000_000
"""Up to this many values sparse controls are made dense, which every estimator takes."""


class Training(NamedTuple):
    """The rows that one fit learns from."""

    x: Any
    y: Floats
    weights: Floats | None
    clusters: Ints | None


class PerFit(Learner):
    """A learner that shares no work between folds and targets."""

    def prepare(self, x: Controls, workers: Workers) -> Any:
        return self.matrix(x, dense=x.shape[0] * x.shape[1] <= DENSE_UP_TO)

    def matrix(self, x: Controls, dense: bool) -> Any:
        """The controls as the estimator takes them."""
        if x.sparse is None:
            return x.dense
        if dense:
            return np.hstack([x.dense, x.sparse.toarray()])
        joined = hstack([csr_array(x.dense), x.sparse], format="csr")
        # Most of scikit-learn takes 32-bit indices only.
        indices, starts = joined.indices.astype(np.int32), joined.indptr.astype(np.int32)
        return csr_array((joined.data, indices, starts), shape=joined.shape)

    @abstractmethod
    def fit_one(self, train: Training, job: Job, seed: int, /) -> Callable[[Any], Floats]:
        """Learn a target that is not constant, and return what predicts it from a ``matrix``."""

    def crossfit(self, prepared: Any, job: Job) -> list[Floats]:
        def one(task: tuple[int, int]) -> Floats:
            target, fold = task
            if not len(test := job.folds.test_rows(fold)):
                return np.empty(0)
            with self._reporting(job, fold, target):
                return _predictions(self._learn(prepared, job, fold, target), _take(prepared, test))

        n_folds = len(job.folds)
        fits = job.workers.map(one, itertools.product(range(len(job.names)), range(n_folds)))
        return [np.column_stack(fits[fold::n_folds]) for fold in range(n_folds)]

    def fit(self, x: Controls, job: Job) -> Predictor:
        matrix = prepared(self, x, job.workers)

        def one(target: int) -> Callable[[Any], Floats]:
            with self._reporting(job, 0, target):
                return self._learn(matrix, job, 0, target)

        return partial(
            self._predict, job.workers.map(one, range(len(job.names))), not issparse(matrix)
        )

    def _predict(self, models: list[Callable[[Any], Floats]], dense: bool, x: Controls) -> Floats:
        matrix = self.matrix(x, dense)
        return np.column_stack([_predictions(model, matrix) for model in models])

    def _learn(self, matrix: Any, job: Job, fold: int, target: int) -> Callable[[Any], Floats]:
        rows = job.folds.train_rows(fold)
        y = job.targets[rows, target]
        if np.ptp(y) == 0:
            return partial(constant, y[:1])
        weights, clusters = (None if v is None else v[rows] for v in (job.weights, job.clusters))
        return self.fit_one(
            Training(_take(matrix, rows), y, weights, clusters), job, job.seed(fold, target)
        )

    @contextmanager
    def _reporting(self, job: Job, fold: int, target: int) -> Iterator[None]:
        """Name the learner, the nuisance and the fold in any warning or error."""
        try:
            with foreign_code(lambda text: job.warn(self, fold, target, text)):
                yield
        except Exception as error:
            kind = "" if isinstance(error, DMLError) else f"{type(error).__name__}: "
            raise failure(self, job, fold, target, f"{kind}{error}") from error


def _take(matrix: Any, rows: Ints) -> Any:
    return matrix.iloc[rows] if isinstance(matrix, pd.DataFrame) else matrix[rows]


def _predictions(model: Callable[[Any], Floats], matrix: Any) -> Floats:
    return np.asarray(model(matrix), dtype=float).reshape(matrix.shape[0])


@dataclass(frozen=True)
class Adapter(PerFit):
    """A user's estimator. ``origin`` tells apart the objects that the user passed.

    ``config`` is scikit-learn's configuration at the call, which other threads do not inherit.
    """

    estimator: Any = field(compare=False, repr=False)
    origin: int
    config: dict[str, Any] = field(compare=False, repr=False)

    @classmethod
    def of(cls, estimator: Any) -> Adapter:
        """Adapt a copy of an estimator."""
        # The weights and clusters are passed on here, whatever the estimators have requested.
        config = get_config() | {"enable_metadata_routing": False}
        return cls(estimators.fresh_copy(estimator), id(estimator), config)

    @property
    def label(self) -> str:
        return type(estimators.innermost(self.estimator)).__name__

    @property
    def takes_weights(self) -> bool:
        return not estimators.why_no_weights(self.estimator)

    def matrix(self, x: Controls, dense: bool) -> Any:
        matrix = super().matrix(x, dense)
        # A column transformer may pick controls by name; other estimators may refuse our names.
        if isinstance(matrix, np.ndarray) and estimators.picks_columns(self.estimator):
            return pd.DataFrame(matrix, columns=list(x.names), copy=False)
        return matrix

    def fit_one(self, train: Training, job: Job, seed: int) -> Callable[[Any], Floats]:
        with config_context(**self.config):
            model = estimators.fresh_copy(self.estimator)
            estimators.seed_and_limit(model, seed)
            estimators.split_by_cluster(model, train.clusters)
            if isinstance(train.x, pd.DataFrame):
                estimators.check_keeps_added(model, list(train.x), job.written)
                estimators.hide_symbols(model)
            if train.weights is not None:
                estimators.accept_weights(model)
            if _is_classifier(model):
                return partial(self._configured, _fit_classifier(model, train))
            _fit(model, train)
            return partial(self._configured, model.predict)

    def _configured(self, predict: Callable[[Any], Floats], matrix: Any) -> Floats:
        with config_context(**self.config):
            return predict(matrix)


def _is_classifier(model: Any) -> bool:
    tagged = hasattr(model, "__sklearn_tags__")
    return hasattr(model, "predict_proba") or (tagged and is_classifier(model))


def _fit(model: Any, train: Training) -> None:
    weights = {} if train.weights is None else {"sample_weight": train.weights}
    with estimators.own_generator(model):
        model.fit(train.x, train.y, **weights)


def _fit_classifier(model: Any, train: Training) -> Callable[[Any], Floats]:
    """The mean of a target that takes two values, from the probability of the higher."""
    low, high = train.y.min(), train.y.max()
    if not ((train.y == low) | (train.y == high)).all():
        raise LearnerError(
            f"it is a classifier, but this target takes {len(np.unique(train.y)):,} values. Give "
            "each role its own learner: `learner={'outcome': ..., 'treatment': ...}`. Under fixed "
            "effects, which are taken out of the targets, each must be a regressor."
        )
    _fit(model, train._replace(y=(train.y == high).astype(int)))
    # A stack knows what it can predict only once it is fitted.
    if not hasattr(model, "predict_proba"):
        raise LearnerError("it gives labels but no probabilities (`predict_proba`).")
    return partial(_mean_of_two, model, low, high)


def _mean_of_two(model: Any, low: float, high: float, matrix: Any) -> Floats:
    chance = np.asarray(model.predict_proba(matrix))[:, 1]
    if chance.min() < -1e-6 or chance.max() > 1 + 1e-6:
        raise LearnerError(not_probabilities(chance))
    return low + (high - low) * chance
