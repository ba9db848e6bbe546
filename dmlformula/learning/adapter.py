"""Any scikit-learn estimator as a learner: a fresh copy for each fold and target."""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack

from ..arrays import Floats, Ints
from ..data.controls import Controls
from ..errors import DMLError, LearnerError
from ..runtime.threads import foreign_code
from ..runtime.workers import Workers
from . import estimators
from .base import Job, Learner, failure, not_probabilities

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
        if x.sparse is None:
            return x.dense
        if x.shape[0] * x.shape[1] <= DENSE_UP_TO:
            return np.hstack([x.dense, x.sparse.toarray()])
        joined = hstack([csr_array(x.dense), x.sparse], format="csr")
        # Most of scikit-learn takes 32-bit indices only.
        indices, starts = joined.indices.astype(np.int32), joined.indptr.astype(np.int32)
        return csr_array((joined.data, indices, starts), shape=joined.shape)

    def fit_predict(self, train: Training, test: Any, job: Job, seed: int, /) -> Floats:
        """Learn a target that is not constant, and predict it for the test rows."""
        raise NotImplementedError

    def crossfit(self, prepared: Any, job: Job) -> list[Floats]:
        def take(rows: Ints) -> Any:
            return prepared.iloc[rows] if isinstance(prepared, pd.DataFrame) else prepared[rows]

        def one(task: tuple[int, int]) -> Floats:
            target, fold = task
            train, test = job.folds.train_rows(fold), job.folds.test_rows(fold)
            y = job.targets[train, target]
            if len(test) == 0 or np.ptp(y) == 0:
                return np.full(len(test), y[0])
            weights, clusters = (
                None if v is None else v[train] for v in (job.weights, job.clusters)
            )
            training = Training(take(train), y, weights, clusters)
            try:
                with foreign_code(lambda text: job.warn(self, fold, target, text)):
                    values = self.fit_predict(training, take(test), job, job.seed(fold, target))
                return np.asarray(values, dtype=float).reshape(len(test))
            except Exception as error:
                kind = "" if isinstance(error, DMLError) else f"{type(error).__name__}: "
                raise failure(self, job, fold, target, f"{kind}{error}") from error

        n_folds = len(job.folds)
        fits = job.workers.map(one, itertools.product(range(len(job.names)), range(n_folds)))
        return [np.column_stack(fits[fold::n_folds]) for fold in range(n_folds)]


@dataclass(frozen=True)
class Adapter(PerFit):
    """A user's estimator. ``origin`` tells apart the objects that the user passed.

    ``config`` is scikit-learn's configuration at the call, which other threads do not inherit.
    """

    estimator: Any = field(compare=False, repr=False)
    origin: int
    config: dict[str, Any] = field(compare=False, repr=False)

    @classmethod
    def of(cls, estimator: Any) -> "Adapter":
        """Adapt a copy of an estimator."""
        from sklearn import get_config

        # The weights and clusters are passed on here, whatever the estimators have requested.
        config = get_config() | {"enable_metadata_routing": False}
        return cls(estimators.fresh_copy(estimator), id(estimator), config)

    @property
    def label(self) -> str:
        return type(estimators.innermost(self.estimator)).__name__

    def prepare(self, x: Controls, workers: Workers) -> Any:
        matrix = super().prepare(x, workers)
        # A column transformer may pick controls by name; other estimators may refuse our names.
        if isinstance(matrix, np.ndarray) and estimators.picks_columns(self.estimator):
            return pd.DataFrame(matrix, columns=list(x.names), copy=False)
        return matrix

    def fit_predict(self, train: Training, test: Any, job: Job, seed: int) -> Floats:
        from sklearn import config_context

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
                return _classify(model, train, test)
            _fit(model, train)
            return model.predict(test)


def _is_classifier(model: Any) -> bool:
    from sklearn.base import is_classifier

    tagged = hasattr(model, "__sklearn_tags__")
    return hasattr(model, "predict_proba") or (tagged and is_classifier(model))


def _fit(model: Any, train: Training) -> None:
    weights = {} if train.weights is None else {"sample_weight": train.weights}
    with estimators.own_generator(model):
        model.fit(train.x, train.y, **weights)


def _classify(model: Any, train: Training, test: Any) -> Floats:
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
    chance = np.asarray(model.predict_proba(test))[:, 1]
    if chance.min() < -1e-6 or chance.max() > 1 + 1e-6:
        raise LearnerError(not_probabilities(chance))
    return low + (high - low) * chance
