"""Running a score on every split, and on them again for whatever is derived from a fit."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from .arrays import Floats
from .crossfit import CrossFit, Overlap, SharedWork, Store
from .design import Design, Source
from .errors import DataError, DMLWarning, OptionError
from .folds import Folds
from .inference.covariance import Dependence
from .inference.instruments import Instruments, examine
from .learning.base import Learner, prepared
from .learning.registry import bind, has_known
from .leftovers import missed_levels
from .nuisances import Nuisance
from .options import Options, check_whole
from .parallel import map_splits
from .scores import Estimate, solving_on
from .splitting import Splitter
from .workers import Workers

Score = Callable[[Design, CrossFit], Estimate]

ROW_BUDGET = 256 * 2**20
"""Bytes of predictions that a result keeps. Later splits are refitted from the seed on demand."""


class Split(NamedTuple):
    """What is left of a split once its rows are reduced."""

    names: tuple[str, ...]
    params: Floats
    covariance: Floats
    nuisances: list[Nuisance]
    minor: set[str]
    overlaps: list[Overlap]
    instruments: Instruments | None
    warnings: list[DMLWarning]
    store: Store | None


@dataclass(frozen=True, eq=False)
class Run:
    """Everything that fixes a fit, and the predictions kept from it, by split."""

    design: Design
    score: Score
    learners: Mapping[str, Learner]
    options: Options
    splitter: Splitter
    derived: bool = False
    stores: dict[int, Store] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's score or estimator may be a local function, which pickle refuses.
        return _restore, (cloudpickle.dumps(vars(self)),)

    @property
    def dependence(self) -> Dependence:
        """How the rows depend on each other."""
        design = self.design
        return Dependence(design.clusters, design.lags, design.times, design.inflation)

    def derive(self, function: Callable[[Estimate], Estimate]) -> "Run":
        """The run of some function of each split's estimate, on the same predictions."""
        return replace(self, score=partial(_compose, function, self.score), derived=True)

    def on(self, design: Design) -> "Run":
        """The same fit, on the same folds, with other controls."""
        learners = {
            role: bind(learner, design, design.x) for role, learner in self.learners.items()
        }
        return replace(self, design=design, learners=learners, stores={})

    @property
    def can_refit(self) -> bool:
        """Whether the predictions follow from the controls, as ``Known`` ones do not."""
        return not any(map(has_known, self.learners.values()))

    def solve(
        self, rep: int, workers: Workers, shared: SharedWork | None = None
    ) -> tuple[Estimate, CrossFit]:
        """Solve the score on one split, learning whatever is not stored."""
        store = self.stores.get(rep) or Store(self.folds(rep))
        fit = CrossFit(self.design, self.learners, self.options, rep, store, workers, shared)
        with solving_on(fit.sample):
            estimate = self.score(self.design, fit)
        return _checked(estimate, self.design), fit

    def folds(self, rep: int) -> Folds:
        """One split's folds."""
        check_whole("rep", rep, 0, self.splitter.n_rep - 1)
        return self.stores[rep].folds if rep in self.stores else self.splitter.folds(rep)

    def replay(self, rep: int) -> tuple[Estimate, CrossFit]:
        """One split's row-level results."""
        task = lambda _, workers: self.solve(rep, workers)  # noqa: E731
        return map_splits(task, 1, self.options.n_jobs, local=True)[0]

    def splits(self) -> list[Split]:
        """Run every split."""
        return run_together([self])[0]

    def _reduce(
        self, rep: int, workers: Workers, shared: SharedWork | None, budget: float
    ) -> Split:
        estimate, fit = self.solve(rep, workers, shared)
        instruments = None
        if self.design.instruments and len(estimate.moments) == 1 and not self.derived:
            instruments = examine(estimate.moments[0], estimate.params, fit.sample, self.dependence)
        keep = not self.derived and (rep == 0 or (rep + 1) * fit.store.nbytes <= budget)
        return Split(
            estimate.names,
            estimate.params,
            self.dependence.covariance(estimate.influence) + estimate.borrowed,
            [nuisance._replace(values=np.empty(0), within=None) for nuisance in fit.nuisances],
            fit.minor,
            fit.overlaps,
            instruments,
            [
                *fit.warnings,
                *(missed_levels(estimate, fit) if rep == 0 and not self.derived else ()),
            ],
            fit.store if keep else None,
        )


def run_together(runs: Sequence[Run]) -> list[list[Split]]:
    """Run fits that share a design and splits, so that a learner they share is fitted once."""
    first = runs[0]
    n_rep, options = first.splitter.n_rep, first.options
    stored = len(first.stores) == n_rep

    def prepare(workers: Workers) -> None:
        for run in runs:
            for learner in () if stored else run.learners.values():
                prepared(learner, run.design.x, workers)

    # Workers need the design's arrays, but not the user's whole frame.
    bare = replace(first.design, source=Source({}), unabsorbed=None)
    task = partial(_one_split, [replace(run, design=bare) for run in runs])
    by_split = map_splits(task, n_rep, options.n_jobs, options.progress, prepare, local=stored)
    first.design.x.forget()
    for x in first.design.other_controls.values():
        x.forget()
    by_run = [list(splits) for splits in zip(*by_split, strict=True)]
    for run, splits in zip(runs, by_run, strict=True):
        run.stores.update({rep: split.store for rep, split in enumerate(splits) if split.store})
    return by_run


def _one_split(runs: Sequence[Run], rep: int, workers: Workers) -> list[Split]:
    by_role = any(len(set(run.learners.values())) > 1 for run in runs)
    shared = SharedWork({}, by_role) if len(runs) > 1 else None
    return [run._reduce(rep, workers, shared, ROW_BUDGET / len(runs)) for run in runs]


def _compose(
    function: Callable[[Estimate], Estimate], score: Score, design: Design, fit: CrossFit
) -> Estimate:
    return function(_checked(score(design, fit), design))


def _restore(state: bytes) -> Run:
    return Run(**pickle.loads(state))


def _checked(estimate: Any, design: Design) -> Estimate:
    """An estimate with the right shapes, finite values and a name for each parameter."""
    if not isinstance(estimate, Estimate):
        raise OptionError(
            f"A score must return an `Estimate`, as `dml.solve_linear` and `dml.solve_nonlinear` "
            f"do, not a {type(estimate).__name__}."
        )
    params, influence = np.atleast_1d(estimate.params), np.asarray(estimate.influence)
    count = len(params)
    if influence.shape[0] != design.n or influence.size != design.n * count:
        raise OptionError(f"The score's influence values must have shape ({design.n}, {count}).")
    if not np.isfinite(params.sum() + influence.sum()):
        raise DataError("The score gave an estimate or influence values that are not finite.")
    default = (
        design.treatments
        if count == len(design.treatments)
        else tuple(f"theta{j + 1}" for j in range(count))
    )
    names = estimate.names or default
    if len(set(names)) != count or len(names) != count:
        raise OptionError(f"The score needs {count} different names for its parameters: {names}.")
    return replace(estimate, params=params, influence=influence.reshape(-1, count), names=names)
