"""Readying a copy of a user's estimator for one fit: its seeds, threads, weights and inner folds.

Pipelines, searches and ensembles hold other estimators, also in their grids. All are treated alike.
"""

import inspect
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.base import clone
lazy from sklearn.compose import make_column_transformer
lazy from sklearn.preprocessing import FunctionTransformer

from ..arrays import Floats, Ints
from ..errors import LearnerError, quoted

# liblinear and libsvm draw from one generator for the whole process.
_SHARED_GENERATOR = threading.Lock()


def fresh_copy(estimator: Any) -> Any:
    """An unfitted copy that shares nothing with the user's estimator."""
    return clone(estimator, safe=False)


def _settings(estimator: Any) -> dict[str, Any]:
    has_settings = hasattr(estimator, "get_params") and not isinstance(estimator, type)
    return estimator.get_params(deep=False) if has_settings else {}


def parts(whole: Any) -> Iterator[Any]:
    """An estimator and everything in its settings: other estimators, splitters and values."""
    yield whole
    inside = whole if isinstance(whole, list | tuple | Mapping) else _settings(whole)
    for part in inside.values() if isinstance(inside, Mapping) else inside:
        yield from parts(part)


def innermost(estimator: Any) -> Any:
    """The model inside pipelines and searches."""
    if steps := getattr(estimator, "steps", None):
        return innermost(steps[-1][1])
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        return innermost(estimator.estimator)
    if getattr(estimator, "regressor", None) is not None:
        return innermost(estimator.regressor)
    return estimator


def _library(estimator: Any) -> str:
    return type(estimator).__module__.partition(".")[0]


def seed_and_limit(model: Any, seed: int) -> None:
    """Seed whatever the user left unseeded, and have it all run on one thread."""
    for part in list(parts(model)):
        settings = _settings(part)
        changes: dict[str, Any] = {}
        if _library(part) == "catboost":
            # It lists only the settings that were given, and its fits would share a log folder.
            changes = {"thread_count": 1, "allow_writing_files": False}
            if not settings.keys() & {"random_seed", "random_state"}:
                changes["random_seed"] = seed >> 1
        if settings.get("random_state", 0) is None:
            changes["random_state"] = seed >> 1
        # To scikit-learn `n_jobs=None` is one thread; to LightGBM and XGBoost it is all.
        if "n_jobs" in settings and (settings["n_jobs"] or _library(part) != "sklearn"):
            changes["n_jobs"] = 1
        if changes:
            part.set_params(**changes)
        for name in part if isinstance(part, dict) else ():
            if str(name).endswith("random_state") and isinstance(part[name], list):
                part[name] = [seed >> 1 if value is None else value for value in part[name]]
        if hasattr(part, "split") and getattr(part, "random_state", 0) is None:
            part.random_state = seed


def own_generator(model: Any) -> AbstractContextManager[Any]:
    """Have the fits that would share one random generator take turns."""
    for part in parts(model):
        by_solver = isinstance(part, str) and part == "liblinear"
        by_class = type(part).__name__ in ("LinearSVC", "LinearSVR")
        if by_solver or by_class or _settings(part).get("probability") is True:
            return _SHARED_GENERATOR
    return nullcontext()


def split_by_cluster(model: Any, clusters: Ints | None) -> None:
    """Give inner splitters such as ``GroupKFold`` the clusters of the training rows."""
    for part in list(parts(model)):
        splitter = _settings(part).get("cv")
        if "Group" in type(splitter).__name__:
            if clusters is None:
                raise LearnerError(
                    f"its `{type(splitter).__name__}` needs groups. Pass `cluster=`."
                )
            part.cv = _ByCluster(splitter, clusters)


class _ByCluster:
    """A splitter that brings its own groups."""

    def __init__(self, splitter: Any, clusters: Ints) -> None:
        self._splitter, self._clusters = splitter, clusters

    def split(self, x: Any, y: Any = None, groups: Any = None) -> Any:
        if np.shape(x)[0] != len(self._clusters):
            raise LearnerError("only the outermost search or stack can split by groups.")
        return self._splitter.split(x, y, self._clusters)

    def get_n_splits(self, x: Any = None, y: Any = None, groups: Any = None) -> int:
        return self._splitter.get_n_splits(x, y, self._clusters)


def accept_weights(model: Any) -> None:
    """Have ``sample_weight`` reach every model inside, and every search's scores."""
    if reason := why_no_weights(model):
        raise LearnerError(f"it cannot take `weights`, as {reason} has no `sample_weight`.")
    for part in list(parts(model)):
        if hasattr(part, "steps") and not why_no_weights(part):
            part.__class__ = _weighted_pipeline(part.__class__)


@cache
def _weighted_pipeline(pipeline: Any) -> Any:
    """A search weights its scores only if the weights go by their plain name."""

    class WeightedPipeline(pipeline):
        def fit(self, x: Any, y: Any = None, sample_weight: Floats | None = None) -> Any:
            return super().fit(x, y, **{f"{self.steps[-1][0]}__sample_weight": sample_weight})

    return WeightedPipeline


def why_no_weights(model: Any) -> str:
    """The first part that weights could not reach, if any."""
    if hasattr(model, "steps"):
        return why_no_weights(model.steps[-1][1])
    settings = _settings(model)
    if inspect.isfunction(settings.get("scoring")) and not _has_weights(settings["scoring"]):
        return "its `scoring`"
    if not hasattr(model, "fit") or _has_weights(model.fit):
        return ""
    # Searches, ensembles and transformed targets pass their further arguments on.
    members = [x for x in parts(model) if x is not model and hasattr(x, "predict")]
    if members and settings.keys() & {"refit", "estimators", "regressor"}:
        return next(filter(None, map(why_no_weights, members)), "")
    return f"`{type(model).__name__}.fit`"


def _has_weights(function: Any) -> bool:
    return "sample_weight" in inspect.signature(function).parameters


def hide_symbols(model: Any) -> None:
    """LightGBM and XGBoost refuse names such as ``g[T.b]``, which a pandas pipeline hands on."""
    for part in list(parts(model)):
        steps = getattr(part, "steps", None)
        if steps and not picks_columns(steps[-1][1]):
            part.steps = [*steps[:-1], ("plain names", FunctionTransformer(_plain)), steps[-1]]


def _plain(x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        return x
    return x.rename(columns=lambda name: re.sub(r'[][<>{}":,]', "_", str(name)))


def picks_columns(model: Any) -> list[Any]:
    """The column transformers in an estimator."""
    return [part for part in parts(model) if hasattr(part, "transformers")]


def check_keeps_added(model: Any, names: list[str], written: frozenset[str]) -> None:
    """Refuse to drop the lags, means and the like that a model adds to the formula's controls."""
    added = [name for name in names if name not in written]
    pickers = picks_columns(model)
    branches = [step for part in parts(model) for _, step in getattr(part, "transformer_list", ())]
    keeps_all = any(x.remainder != "drop" for x in pickers) or not all(map(picks_columns, branches))
    if added and not keeps_all:
        picked = [on for x in pickers for _, step, on in x.transformers if step != "drop"]
        skeleton = make_column_transformer(*(("passthrough", on) for on in picked))
        row = pd.DataFrame([range(len(names))], columns=names)
        positions = skeleton.set_output(transform="default").fit_transform(row)
        kept = {names[int(j)] for j in np.ravel(positions)}
        unwanted = tuple(f"{name} (" for name in written - kept)
        if lost := [name for name in added if name not in kept and not name.startswith(unwanted)]:
            raise LearnerError(
                f"its `ColumnTransformer` drops {quoted(lost)}, which the model adds to the "
                "controls and needs. Pass it `remainder='passthrough'`. To transform a control's "
                "added forms too, pick it with `make_column_selector(pattern='^name')`."
            )
