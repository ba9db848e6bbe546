"""Running a score on every split, and on them again for whatever is derived from a fit."""

import copy
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ..arrays import Floats
from ..crossfit.crossfit import CrossFit, SharedWork, Store
from ..crossfit.overlap import Overlap
from ..crossfit.requests import Nuisance
from ..crossfit.sample import Sample, solving_on
from ..crossfit.splits import Splitter, plan_splits, whole_sample
from ..data.design import Design
from ..errors import DataError, DMLWarning, OptionError
from ..frames.source import Source
from ..inference.covariance import Dependence
from ..inference.degrees_of_freedom import Joint, Noise
from ..inference.instruments import Instruments
from ..inference.rare_events import unseen_in_any
from ..inference.repetitions import combine
from ..learning.base import Learner, prepared
from ..learning.folds import Folds
from ..learning.registry import bind, has_known, walk
from ..learning.simple import Known
from ..options import Options, check_whole
from ..runtime.parallel import map_splits
from ..runtime.workers import Workers
from .estimate import Estimate
from .instruments import examine
from .record import Clipping, Method
from .remaining_bias import allowance
from .residual_checks import missed_levels
from .solvers import with_rare_events
from .uncertainty import covariance_of, dependence_of, inflation_of, noise_of

Score = Callable[[Design, CrossFit], Estimate]

ROW_BUDGET = 256 * 2**20
"""Bytes of predictions that a result keeps. Later splits are refitted from the seed on demand."""
_NOTED = 1.05


class Answer(NamedTuple):
    """What a user's score returned, and what it left in its ``CrossFit``."""

    estimate: Estimate
    nuisances: list[Nuisance]
    overlaps: list[Overlap]
    sample: Sample

    @property
    def nbytes(self) -> int:
        """The memory that the estimate's rows take."""
        return self.estimate.nbytes


class Split(NamedTuple):
    """What is left of a split once its rows are reduced."""

    names: tuple[str, ...]
    params: Floats
    covariance: Floats
    nuisances: list[Nuisance]
    negligible: set[str]
    overlaps: list[Overlap]
    instruments: Instruments | None
    warnings: list[DMLWarning]
    notes: list[str]
    store: Store | None
    joint: Joint | None
    noise: Noise | None
    details: Mapping[str, Any] | None
    allowance: Floats
    """For the learners' errors. ``allowed`` adds it to the covariance."""

    def allowed(self) -> Split:
        """The split with its allowance in the covariance, and in the weak-instrument set."""
        if not self.allowance.any():
            return self
        covariance, instruments = self.covariance + self.allowance, self.instruments
        raised = np.diag(covariance) / np.maximum(np.diag(self.covariance), 1e-300)
        if instruments is not None:
            instruments = replace(instruments, covariance=instruments.covariance * raised[0])
        note = (
            "With so many rows, the learners' errors matter beside the sampling noise. Allowing "
            f"for them makes the standard errors up to {raised.max() ** 0.5:.1f} times as large."
        )
        notes = [*self.notes, note] if raised.max() > _NOTED**2 else self.notes
        return self._replace(covariance=covariance, instruments=instruments, notes=notes)


@dataclass(frozen=True, eq=False)
class Run:
    """Everything that fixes a fit, and the predictions kept from it, by split.

    ``steps`` lead from the score's estimate to a derived one. ``checks`` is given for a user's
    score, which may read variables that change: it holds the parameters of each split.
    """

    design: Design
    score: Score
    learners: Mapping[str, Learner]
    options: Options
    splitter: Splitter
    steps: tuple[Callable[[Estimate], Estimate], ...] = ()
    checks: dict[int, Floats] | None = None
    stores: dict[int, Store] = field(default_factory=dict)
    crossfit: Callable[..., CrossFit] = CrossFit

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's score or estimator may be a local function, which pickle refuses.
        return _restore, (cloudpickle.dumps(vars(self)),)

    @property
    def derived(self) -> bool:
        """Whether it gives a function of the score's estimate."""
        return bool(self.steps)

    @property
    def dependence(self) -> Dependence:
        """How the rows depend on each other."""
        return dependence_of(self.design, self.options)

    def derive(self, function: Callable[[Estimate], Estimate]) -> Run:
        """The run of some function of each split's estimate, on the same predictions."""
        return replace(self, steps=(*self.steps, function))

    def on(self, design: Design) -> Run:
        """The same fit with other controls; on the same folds, if it had any."""
        if self.checks:
            forgotten = {rep: replace(store, answer=None) for rep, store in self.stores.items()}
            replace(self, stores=forgotten).replay(0)
        splitter = self.splitter
        if splitter.plan.kind == "none":
            splitter = splitter_for(design, list(self.learners.values()), self.options)
        checks: dict[int, Floats] | None = None if self.checks is None else {}
        return replace(self, design=design, splitter=splitter, checks=checks, stores={})

    @property
    def can_refit(self) -> bool:
        """Whether the predictions follow from the controls, as ``Known`` ones do not."""
        return not any(map(has_known, self.learners.values()))

    def solve(
        self, rep: int, workers: Workers, shared: SharedWork | None = None
    ) -> tuple[Estimate, CrossFit]:
        """Solve the score on one split, learning whatever is not stored."""
        store = self.stores.get(rep) or Store(self.folds(rep))
        fit = self.crossfit(self.design, self.learners, self.options, rep, store, workers, shared)
        if store.answer is not None:
            estimate, fit.nuisances, fit.overlaps, fit.sample = store.answer
        with solving_on(fit.sample):
            if store.answer is None:
                estimate = self._score(rep, fit)
            for step in self.steps:
                estimate = _checked(step(estimate), self.design)
        return estimate, fit

    def _score(self, rep: int, fit: CrossFit) -> Estimate:
        design = self.design
        estimate = _checked(self.score(design, fit), design)
        unseen = unseen_in_any(design.y, design.assigned)
        if self.checks is None:
            return with_rare_events(estimate, unseen)
        if estimate.without_sample and not fit.sample.is_plain:
            raise OptionError(
                "Your score solved on a thread or process of its own, which the fit's weights, "
                "trimming and method do not reach. Pass the solver `sample=fit.sample`."
            )
        if len(estimate.moments) == 1 and any(
            np.array_equal(estimate.moments[0].y, design.y - nuisance.values)
            for nuisance in fit.nuisances
        ):
            estimate = with_rare_events(estimate.named(outcome_slopes=lambda: [1.0]), unseen)
        if not np.allclose(estimate.params, self.checks.get(rep, estimate.params), 1e-9, 0):
            raise OptionError(
                "This needs your score to run again, but it now gives another estimate: something "
                "that it reads has changed since the fit. Fit the model again."
            )
        estimate = copy.deepcopy(estimate)
        fit.store.answer = Answer(estimate, fit.nuisances, fit.overlaps, fit.sample)
        return estimate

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

    def _inflated(self, scale: Floats | None) -> Dependence:
        dependence = self.dependence
        if scale is None or not self.options.small_sample:
            return dependence
        return replace(dependence, inflation=dependence.inflated(scale[:, None])[:, 0])

    def _reduce(
        self, rep: int, workers: Workers, shared: SharedWork | None, budget: float
    ) -> Split:
        estimate, fit = self.solve(rep, workers, shared)
        instruments, dependence = None, self._inflated(inflation_of(estimate, fit.sample))
        if self.design.instruments and len(estimate.moments) == 1 and not self.derived:
            whole = self._inflated(fit.sample.inflation)
            instruments = examine(estimate.moments[0], estimate, fit.sample, whole)
        keep = not self.derived and (rep == 0 or (rep + 1) * fit.store.nbytes <= budget)
        steps: Any = (
            (covariance_of, noise_of) if dependence.jackknife and not rep else (covariance_of,)
        )
        covariance, *noise = workers.map(lambda step: step(estimate, fit.sample, dependence), steps)
        joint = None
        if estimate.joint is not None:
            sandwich = dependence.covariance(estimate.influence) + estimate.added_covariance
            joint = Joint(sandwich + estimate.joint.change, estimate.joint.noise)
        split = Split(
            estimate.names,
            estimate.params,
            covariance + estimate.added_covariance,
            [nuisance._replace(values=np.empty(0), within=None) for nuisance in fit.nuisances],
            fit.negligible,
            fit.overlaps,
            instruments,
            [
                *fit.warnings,
                *(missed_levels(estimate, fit) if rep == 0 and not self.derived else ()),
            ],
            fit.notes,
            fit.store if keep else None,
            joint,
            noise[0] if noise else None,
            estimate.details,
            allowance(
                estimate.influence, [n for n in fit.nuisances if n.name not in fit.negligible]
            ),
        )
        return split.allowed() if fit.has_all_rows else split

    def estimates(self, splits: Sequence[Split]) -> dict[str, Any]:
        """The fields of a ``Record`` that hold the splits' estimates."""
        params, how = np.array([split.params for split in splits]), self.options.combine
        covariances, joint = np.array([split.covariance for split in splits]), None
        if each := [split.joint for split in splits if split.joint]:
            steadied, noise = map(np.array, zip(*each, strict=True))
            joint = Joint(combine(params, steadied, how)[1], noise.mean(axis=0))
        names = list(splits[0].names)
        return {
            "names": names,
            "split_params": params,
            "split_covariances": covariances,
            "noise": splits[0].noise,
            "joint": joint,
        }

    def method(self, splits: Sequence[Split]) -> Method:
        """How the fit was made."""
        design, options, clipping = self.design, self.options, None
        if overlap := typical_overlap(splits):
            counts = overlap.rows, overlap.clipped, overlap.trimmed, len(splits[0].overlaps)
            clipping = Clipping(options.clip, options.trim, overlap.floor, *counts)
        return Method(
            learners={role: bound.label for role, bound in self.bound_learners().items()},
            splits=self.splitter.plan,
            equation=options.method,
            clusters=list(zip(design.variables.clusters, design.cluster_counts, strict=True)),
            lags=design.index.lags,
            is_panel="unit" in design.index.panel,
            weights=design.variables.weights,
            fixed_effects={} if design.absorbed is None else design.absorbed.levels,
            clipping=clipping,
        )

    def bound_learners(self) -> dict[str, Learner]:
        """Each role's learner, on the usual view of the controls."""
        controls = partial(self.design.controls, "")
        return {role: bind(learner, controls) for role, learner in self.learners.items()}


def typical_overlap(splits: Sequence[Split]) -> Overlap | None:
    """The counts of a typical split, added up over its propensities."""
    if not splits[0].overlaps:
        return None
    totals = [np.sum([overlap[3:] for overlap in split.overlaps], axis=0) for split in splits]
    lowest = min(splits[0].overlaps, key=lambda overlap: overlap.floor)
    return Overlap(*lowest[:3], *np.round(np.median(totals, axis=0)).astype(int).tolist())


def splitter_for(design: Design, learners: Sequence[Learner], options: Options) -> Splitter:
    """The splits of a design; none where there is nothing to learn."""
    known = all(isinstance(member, Known) for learner in learners for member in walk(learner))
    return (
        plan_splits(design, options)
        if design.has_controls and not known
        else whole_sample(design.n)
    )


def run_together(runs: Sequence[Run], local: bool = False) -> list[list[Split]]:
    """Run fits that share a design and splits, so that a learner they share is fitted once."""
    first = runs[0]
    n_rep, options = first.splitter.n_rep, first.options
    stored = len(first.stores) == n_rep

    def prepare(workers: Workers) -> None:
        for run in runs:
            for learner in () if stored else run.bound_learners().values():
                prepared(learner, run.design.x, workers)

    # Workers need the design's arrays; only a user's score may read further columns.
    source = Source({}) if first.checks is None else first.design.source
    bare = replace(first.design, source=source, absorbed=None)
    if first.design.absorbed is not None:
        bare = replace(bare, absorbed=first.design.absorbed._replace(original=bare, redo=copy.copy))
    task = partial(_one_split, [replace(run, design=bare) for run in runs])
    by_split = map_splits(task, n_rep, options.n_jobs, options.progress, prepare, local or stored)
    first.design.x.forget()
    for x in first.design.other_controls.values():
        x.forget()
    by_run = [list(splits) for splits in zip(*by_split, strict=True)]
    for run, splits in zip(runs, by_run, strict=True):
        run.stores.update({rep: split.store for rep, split in enumerate(splits) if split.store})
        if run.checks is not None and not run.derived:
            run.checks.update({rep: split.params for rep, split in enumerate(splits)})
    return by_run


def _one_split(runs: Sequence[Run], rep: int, workers: Workers) -> list[Split]:
    by_role = any(len(set(run.learners.values())) > 1 for run in runs)
    shared = SharedWork({}, by_role) if len(runs) > 1 else None
    return [run._reduce(rep, workers, shared, ROW_BUDGET / len(runs)) for run in runs]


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
