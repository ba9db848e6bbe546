"""What a learner is given and what it returns."""

import dataclasses
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..data.controls import Controls
from ..errors import LearnerError
from ..runtime.workers import Workers
from .folds import Folds

if TYPE_CHECKING:
    from .linear.moments import CellMoments

Kind = Literal["mean", "probability"]
Predictor = Callable[[Controls], Floats]
"""From the controls of new rows, in the columns that were fitted, to ``(rows, targets)``."""


class Complaint(NamedTuple):
    """Something that went wrong in one fit without stopping it."""

    learner: str
    nuisance: str
    fold: int
    text: str


class Member(NamedTuple):
    """How one member of a stack did on one nuisance."""

    nuisance: str
    learner: str
    mse: float
    weight: float


@dataclass(frozen=True, eq=False)
class Job:
    """Targets to predict out of fold, all on the same folds.

    Attributes
    ----------
    targets : ndarray
        ``(n, m)`` finite float64 in Fortran order; zeros and ones for a probability.
    folds : Folds
        Every fold has at least one training row. It may have no test row.
    kind : {"mean", "probability"}
    weights : ndarray or None
        ``(n,)`` positive sampling weights with mean one.
    names : tuple of str
        The nuisance that each target stands for.
    seeds : tuple of int
        One for each target, so that its predictions do not depend on the other targets.
    workers : Workers
        Runs the learner's tasks. How work is cut into tasks must not affect any result.
    slots : tuple of int
        Each target's place among the nuisances of its role: the treatment's number, or the arm's.
    clusters : ndarray or None
        ``(n,)``, the first way of clustering.
    written : frozenset of str
        The columns of controls that come from a formula; a model may add others, such as lags.
    moments : CellMoments or None
        Where the rows are a sample, the cross-products of all rows, for a learner that ``adds_up``.
    """

    targets: Floats
    folds: Folds
    kind: Kind = "mean"
    weights: Floats | None = None
    names: tuple[str, ...] = ("target",)
    seeds: tuple[int, ...] = (0,)
    workers: Workers = field(default_factory=Workers)
    slots: tuple[int, ...] = (0,)
    clusters: Ints | None = None
    written: frozenset[str] = frozenset()
    moments: CellMoments | None = None
    complaints: list[Complaint] = field(default_factory=list)
    members: list[Member] = field(default_factory=list)
    done: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def on_all_rows(cls, targets: Floats, parts: Ints, **details: Any) -> Job:
        """A job for ``Learner.fit``, whose cross-validation leaves out each part in turn."""
        everything = np.ones((1, 1), dtype=bool)
        folds = Folds.from_blocks(np.zeros(len(parts), dtype=int), everything, everything, parts)
        targets = np.asfortranarray(targets.reshape(len(parts), -1), dtype=float)
        numbers = tuple(range(targets.shape[1]))
        details = {
            "names": ("target",) * len(numbers),
            "seeds": numbers,
            "slots": numbers,
        } | details
        return cls(targets, folds, **details)

    def alone(self) -> Job:
        """The first fold by itself, without the threads and the work of the fit in progress."""
        return dataclasses.replace(self, folds=self.folds.alone(0), workers=Workers(), done={})

    def testing_only(self, fold: int) -> Job:
        """The job in which the other folds have no rows to predict."""
        return dataclasses.replace(self, folds=self.folds.testing_only(fold))

    def seed(self, fold: int, target: int, stream: int = 0) -> int:
        """A 32-bit seed for one fold and target; ``stream`` gives further independent ones."""
        return int(np.random.SeedSequence([self.seeds[target], fold, stream]).generate_state(1)[0])

    def warn(self, learner: Learner, fold: int, target: int, text: str) -> None:
        """Report a fit that did not converge; the user sees the learner, nuisance and fold."""
        self.complaints.append(Complaint(learner.label, self.names[target], fold, text))


class Learner(ABC):
    """Predicts held-out rows for all folds and targets in one call, or new rows after ``fit``.

    Built-in learners are frozen dataclasses of their settings, and hold no fitted state. A
    learner must be hashable: equal ones share their work.
    """

    name: ClassVar[str]
    reuses_others: ClassVar[bool] = False
    """Whether it starts from another learner's fit, and so in a stack runs after the others."""
    standardises: ClassVar[bool] = False
    """Whether it scales each control by its spread, which one far value can swamp."""
    adds_up: ClassVar[bool] = False
    """Whether it learns a mean from cross-products alone, which add up over partitions."""

    @property
    def takes_weights(self) -> bool:
        """Whether it can weigh the rows."""
        return True

    @property
    def label(self) -> str:
        """The name in summaries: the registered one, with any settings that are not defaults."""
        fields: Any = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
        changed = [
            f"{f.name}={getattr(self, f.name)!r}"
            for f in fields
            if f.repr and getattr(self, f.name) != f.default
        ]
        return f"{self.name}({', '.join(changed)})" if changed else self.name

    def prepare(self, x: Controls, workers: Workers) -> Any:
        """Do the work that depends on the controls alone, once for all splits and targets."""
        return x

    @abstractmethod
    def crossfit(self, prepared: Any, job: Job) -> list[Floats]:
        """Predict each fold's test rows from its training rows.

        Parameters
        ----------
        prepared : object
            What ``prepare`` returned. Several threads use it at once.
        job : Job

        Returns
        -------
        list of ndarray
            For fold k, ``(len(job.folds.test_rows(k)), m)`` predictions. They must not depend on
            the target of any row outside fold k's training set.
        """

    def fit(self, x: Controls, job: Job) -> Predictor:
        """Learn from the training rows of the job's first fold, for rows that are not yet known.

        Unless a learner has a way of its own, the training rows are kept, and ``crossfit`` runs
        again for each set of new ones.
        """
        return partial(_by_crossfit, self, x, job.alone())

    def fit_folds(self, x: Controls, job: Job) -> list[Predictor]:
        """``fit`` for each of a job's folds that has test rows."""

        def fit(fold: int) -> Predictor:
            seeds = tuple(job.seed(fold, target) for target in range(job.targets.shape[1]))
            folds, told = job.folds.alone(fold), list[Complaint]()
            own = dataclasses.replace(job, folds=folds, seeds=seeds, done={}, complaints=told)
            predictor = self.fit(x, own)
            job.complaints.extend(complaint._replace(fold=fold) for complaint in told)
            return predictor

        return job.workers.map(fit, job.folds.tested())


def _by_crossfit(learner: Learner, x: Controls, job: Job, new: Controls) -> Floats:
    count, folds = new.shape[0], job.folds
    is_new = np.arange(len(folds.part) + 1) == len(folds.part)

    def padded(values: Any, filler: float) -> Any:
        tail = None if values is None else np.full((count, *values.shape[1:]), filler, values.dtype)
        return None if tail is None else np.asfortranarray(np.concatenate([values, tail]))

    train = np.append(folds.train[0], False)
    both = Folds(
        padded(folds.cell, len(folds.part)), train[None], is_new[None], np.append(folds.part, 0)
    )
    job = dataclasses.replace(
        job,
        folds=both,
        targets=padded(job.targets, 0),
        weights=padded(job.weights, 1),
        clusters=padded(job.clusters, 0),
        done={},
    )
    return predict(learner, x.above(new), job).folds[0]


def by_fold(models: Mapping[tuple[int, int], Any], x: Controls) -> list[Predictor]:
    """From a model for each tested fold and target, each fold's predictor, which keeps no rows."""
    no_rows, each = x.take(np.arange(0)), defaultdict(list)
    for (fold, _), model in sorted(models.items()):
        each[fold].append(model.on(no_rows).predict_new)
    return [partial(side_by_side, own) for own in each.values()]


def side_by_side(predictors: Sequence[Predictor], x: Controls) -> Floats:
    """The predictions of one predictor for each target."""
    return np.column_stack([predictor(x) for predictor in predictors])


class Predicted(NamedTuple):
    """A learner's predictions for each fold of a job, and what it reported on the way."""

    folds: list[Floats]
    members: list[Member]
    complaints: list[Complaint]
    spreads: Floats | None = None
    """If measured, each target's variance of a prediction between the folds' models."""


def prepared(learner: Learner, x: Controls, workers: Workers) -> Any:
    """What a learner prepares from the controls, built on first use."""
    return x.derived(_identity(learner), lambda: learner.prepare(x, workers))


def work_key(learner: Learner, x: Controls) -> Hashable:
    """Under which a learner's predictions stand in ``Job.done``."""
    return _identity(learner), id(x)


def predict(learner: Learner, x: Controls, job: Job) -> Predicted:
    """Run a learner on a job, unless it has already done it, and check what it returns."""
    key = work_key(learner, x)
    if key not in job.done:
        own = dataclasses.replace(job, complaints=[], members=[])
        folds = learner.crossfit(prepared(learner, x, job.workers), own)
        for fold, values in enumerate(folds):
            if not np.isfinite(values).all():
                target = int(np.isfinite(values).all(axis=0).argmin())
                raise failure(learner, job, fold, target, "it predicted NaN or infinite values")
        job.done[key] = Predicted(folds, own.members, own.complaints)
    return job.done[key]


def failure(learner: Learner, job: Job, fold: int, target: int, reason: str) -> LearnerError:
    """The error for one fit that went wrong."""
    return LearnerError(
        f"The learner `{learner.label}` failed on `{job.names[target]}` in fold {fold + 1}: "
        f"{reason}"
    )


def not_probabilities(values: Floats) -> str:
    """Why some predictions cannot be probabilities."""
    return (
        f"its predictions run from {values.min():.3g} to {values.max():.3g}, so they are not "
        "probabilities. If they are log odds, have it return `scipy.special.expit` of them."
    )


def _identity(learner: Learner) -> Hashable:
    # Settings of 1 and 1.0 compare equal, but mean one variable and all of them.
    return learner, repr(learner)
