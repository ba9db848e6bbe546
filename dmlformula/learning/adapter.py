"""Any scikit-learn estimator as a learner: a fresh copy for each fold and target."""

import copy
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack

from ..arrays import Controls, Floats, Ints
from ..errors import DMLError, LearnerError
from ..parallel import foreign_code
from ..workers import Workers
from .base import Job, Learner, failure

DENSE_UP_TO = 50_000_000
"""Up to this many values sparse controls are made dense, which every estimator takes."""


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

    def fit_predict(
        self, train: Any, y: Floats, weights: Floats | None, test: Any, job: Job, seed: int
    ) -> Floats:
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
            weights = None if job.weights is None else job.weights[train]
            try:
                with foreign_code(lambda text: job.warn(self, fold, target, text)):
                    seed = job.seed(fold, target)
                    values = self.fit_predict(take(train), y, weights, take(test), job, seed)
                return np.asarray(values, dtype=float).reshape(len(test))
            except Exception as error:
                kind = "" if isinstance(error, DMLError) else f"{type(error).__name__}: "
                raise failure(self, job, fold, target, f"{kind}{error}") from error

        n_folds = len(job.folds)
        fits = job.workers.map(one, itertools.product(range(len(job.names)), range(n_folds)))
        return [np.column_stack(fits[fold::n_folds]) for fold in range(n_folds)]


@dataclass(frozen=True)
class Adapter(PerFit):
    """A user's estimator. ``origin`` tells apart the objects that the user passed."""

    estimator: Any = field(compare=False, repr=False)
    origin: int

    @property
    def label(self) -> str:
        return type(_innermost(self.estimator)[0]).__name__

    def prepare(self, x: Controls, workers: Workers) -> Any:
        matrix = super().prepare(x, workers)
        # A column transformer may pick controls by name; other estimators may refuse our names.
        steps = [self.estimator, *_settings(self.estimator).values()]
        if isinstance(matrix, np.ndarray) and any(hasattr(step, "transformers") for step in steps):
            return pd.DataFrame(matrix, columns=list(x.names), copy=False)
        return matrix

    def fit_predict(
        self, train: Any, y: Floats, weights: Floats | None, test: Any, job: Job, seed: int
    ) -> Floats:
        from sklearn.base import is_classifier

        model = _seeded_copy(self.estimator, seed)
        extras = {} if weights is None else {_weight_argument(model): weights}
        tagged = hasattr(model, "__sklearn_tags__")
        if not (hasattr(model, "predict_proba") or (tagged and is_classifier(model))):
            model.fit(train, y, **extras)
            return model.predict(test)
        low, high = y.min(), y.max()
        if not ((y == low) | (y == high)).all():
            raise LearnerError(
                f"it is a classifier, but this target takes {len(np.unique(y)):,} values. Give "
                "each role its own learner: `learner={'outcome': ..., 'treatment': ...}`."
            )
        if not hasattr(model, "predict_proba"):
            raise LearnerError("it gives labels but no probabilities (`predict_proba`).")
        model.fit(train, (y == high).astype(int), **extras)
        return low + (high - low) * model.predict_proba(test)[:, 1]


def fresh_copy(estimator: Any) -> Any:
    """An unfitted copy that shares nothing with the user's estimator."""
    from sklearn.base import clone

    return clone(estimator, safe=False)


def _settings(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _seeded_copy(estimator: Any, seed: int) -> Any:
    """A copy that is seeded wherever the user left it unseeded, and that runs on one thread."""
    model = fresh_copy(estimator)
    changes: dict[str, Any] = {}
    settings = _settings(model)
    for name, value in settings.items():
        path, _, setting = name.rpartition("__")
        # To scikit-learn `n_jobs=None` is one thread; to LightGBM and XGBoost it is all.
        own = type(settings.get(path, model)).__module__.startswith("sklearn.")
        if setting == "random_state" and value is None:
            changes[name] = seed >> 1
        elif setting == "n_jobs" and not (value is None and own):
            changes[name] = 1
        elif hasattr(value, "split") and getattr(value, "random_state", 0) is None:
            changes[name] = copy.copy(value)
            changes[name].random_state = seed
    if changes:
        model.set_params(**changes)
    return model


def _innermost(estimator: Any) -> tuple[Any, str]:
    """The model inside pipelines and searches, and the prefix that routes arguments to it."""
    if steps := getattr(estimator, "steps", None):
        model, prefix = _innermost(steps[-1][1])
        return model, f"{steps[-1][0]}__{prefix}"
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        return _innermost(estimator.estimator)
    if getattr(estimator, "regressor", None) is not None:
        return _innermost(estimator.regressor)
    return estimator, ""


def _weight_argument(estimator: Any) -> str:
    from sklearn.utils.validation import has_fit_parameter

    model, prefix = _innermost(estimator)
    if not has_fit_parameter(model, "sample_weight"):
        raise LearnerError("it cannot take `weights`, as its `fit` has no `sample_weight`.")
    return f"{prefix}sample_weight"
