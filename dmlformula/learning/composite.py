"""Learners made of other learners: stacks, the best of several, and the like."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.optimize import nnls

from ..arrays import Floats, Mask
from ..data.controls import Controls
from ..errors import LearnerError
from ..runtime.workers import Workers
from .base import Complaint, Job, Learner, Member, Predictor, predict, prepared
from .folds import Folds

NEGLIGIBLE = 0.25
"""Below this weight in a mix, a learner's trouble is not worth a warning."""


@dataclass(frozen=True)
class Composite(Learner):
    """A learner with members. These may be anything that ``learner=`` takes, until resolved."""

    learners: Sequence[Any]

    def __post_init__(self) -> None:
        if not isinstance(self.learners, list | tuple) or not self.learners:
            raise LearnerError(f"`{type(self).__name__}` needs a list of one or more learners.")
        object.__setattr__(self, "learners", tuple(self.learners))

    def prepare(self, x: Controls, workers: Workers) -> Controls:
        for member in self.learners:
            prepared(member, x, workers)
        return x

    def used(self, x: Controls, job: Job) -> list[tuple[Learner, Controls]]:
        """The members that a job goes to, each with the controls that it sees."""
        return [(member, x) for member in self.learners]

    def shares(self, x: Controls, job: Job) -> Floats:
        """``(folds, targets, members)``: the weight of each of those in the predictions."""
        return np.ones((len(job.folds), job.targets.shape[1], 1))


def _delegate(learner: Learner, x: Controls, job: Job) -> list[Floats]:
    predicted = predict(learner, x, job)
    job.members.extend(predicted.members)
    job.complaints.extend(predicted.complaints)
    return predicted.folds


@dataclass(frozen=True)
class Named(Composite):
    """A registered name for a learner of means, and perhaps another for probabilities."""

    title: str

    @property
    def label(self) -> str:
        return self.title

    def crossfit(self, prepared: Controls, job: Job) -> list[Floats]:
        return _delegate(self._member(job), prepared, job)

    def fit(self, x: Controls, job: Job) -> Predictor:
        return self._member(job).fit(x, job)

    def used(self, x: Controls, job: Job) -> list[tuple[Learner, Controls]]:
        return [(self._member(job), x)]

    def _member(self, job: Job) -> Learner:
        return self.learners[-1 if job.kind == "probability" else 0]


@dataclass(frozen=True)
class WithControls(Composite):
    """A learner that sees other controls than the formula's."""

    formula: str
    controls: Controls | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        columns = "" if self.controls is None else f" on {self.controls.shape[1]:,} columns"
        return f"{self.learners[0].label}{columns}"

    def prepare(self, x: Controls, workers: Workers) -> Controls:
        assert self.controls is not None
        return super().prepare(self.controls, workers)

    def crossfit(self, prepared: Controls, job: Job) -> list[Floats]:
        return _delegate(self.learners[0], prepared, job)

    def used(self, x: Controls, job: Job) -> list[tuple[Learner, Controls]]:
        assert self.controls is not None
        return [(self.learners[0], self.controls)]

    def fit(self, x: Controls, job: Job) -> Predictor:
        raise LearnerError(
            f"New rows come with the model's controls, and not with `{self.formula}`. Pass the "
            "learner without `with_controls`."
        )


def with_controls(learner: Any, controls: str) -> Learner:
    """Give a learner its own controls, such as a lasso that sees a dictionary of interactions.

    Rows on which these are missing are dropped for all learners.

    Examples
    --------
    >>> import dmlformula as dml
    >>> lasso = dml.with_controls("lasso", "(x1 + x2 + x3)**2")
    >>> result = dml.plr("y ~ d | x1 + x2 + x3", dml.datasets.make_plr(), learner=[lasso, "forest"])
    """
    return WithControls((learner,), controls)


@dataclass(frozen=True)
class _Mixture(Composite):
    """A weighted mean of the members' predictions, with weights for each nuisance."""

    nested: bool = False

    @property
    def label(self) -> str:
        members = ", ".join(member.label for member in self.learners)
        return f"nested {self.name}({members})" if self.nested else f"{self.name}({members})"

    @abstractmethod
    def _weights(self, errors: Floats) -> Floats:
        """The members' weights, from the cross-products of their held-out errors."""

    def crossfit(self, prepared: Controls, job: Job) -> list[Floats]:
        outer, complaints = self._members(prepared, job)
        pooled, weights = self._mix(prepared, job, outer)
        # A member's trouble matters only where the mix leans on it.
        job.complaints.extend(
            complaint
            for j, found in enumerate(complaints)
            for complaint in found
            if weights[:, job.names.index(complaint.nuisance), j].max() > NEGLIGIBLE
        )
        job.members.extend(
            Member(name, member.label, pooled[target, j, j], weights[:, target, j].mean())
            for target, name in enumerate(job.names)
            for j, member in enumerate(self.learners)
        )
        return [np.einsum("jit,tj->it", *own) for own in zip(outer, weights, strict=True)]

    def shares(self, x: Controls, job: Job) -> Floats:
        return self._mix(x, job, self._members(x, job)[0])[1]

    def _mix(self, x: Controls, job: Job, outer: list[Floats]) -> tuple[Floats, Floats]:
        """The cross-products of the members' held-out errors, and each fold's weights."""
        folds = job.folds
        learnable = np.logical_or.reduce(folds.train)
        parts = [_errors(outer[k], job, folds, k, learnable) for k in range(len(folds))]
        pooled = np.sum([errors for errors, _ in parts], axis=0) / (
            sum(mass for _, mass in parts) or 1
        )
        by_fold = self._nested_errors(x, job) if self.nested else [pooled]
        weights = np.array([[self._weights(errors) for errors in fold] for fold in by_fold])
        return pooled, np.broadcast_to(weights, (len(folds), *weights.shape[1:]))

    def fit(self, x: Controls, job: Job) -> Predictor:
        weights = np.array([self._weights(errors) for errors in self._nested_errors(x, job)[0]])
        return mixed(lambda j: self.learners[j].fit(x, job), weights)

    def _members(self, x: Controls, job: Job) -> tuple[list[Floats], list[list[Complaint]]]:
        """For each fold the predictions as (members, rows, targets), and each member's trouble."""
        for later in (False, True):
            due = [member for member in self.learners if member.reuses_others == later]
            job.workers.map(lambda member: predict(member, x, job), due)
        fits = [predict(member, x, job) for member in self.learners]
        folds = [np.stack(fold) for fold in zip(*(fit.folds for fit in fits), strict=True)]
        return folds, [fit.complaints for fit in fits]

    def _nested_errors(self, x: Controls, job: Job) -> list[Floats]:
        inner, rounds = job.folds.inner
        fits = self._members(x, replace(job, folds=inner, done={}))[0] if len(inner) else []
        zero = np.zeros((len(job.names), len(self.learners), len(self.learners)))
        return [
            sum((_errors(fits[fit], job, inner, fit, cells)[0] for fit, cells in fold), zero)
            for fold in rounds
        ]


def mixed(member: Callable[[int], Predictor], weights: Floats) -> Predictor:
    """The mix of the members that have any of some ``(targets, members)`` weights."""
    used = np.flatnonzero(weights.any(axis=0)).tolist()
    return partial(_mixed, [member(j) for j in used], weights[:, used])


def _mixed(members: list[Predictor], weights: Floats, x: Controls) -> Floats:
    return np.einsum("jit,tj->it", np.array([member(x) for member in members]), weights)


def _errors(values: Floats, job: Job, folds: Folds, fold: int, cells: Mask) -> tuple[Floats, float]:
    """Cross-products of the members' errors on some test cells, by target, and the rows' weight."""
    rows = folds.test_rows(fold)
    w = cells[folds.cell[rows]] * (1.0 if job.weights is None else job.weights[rows])
    errors = np.ascontiguousarray((values - job.targets[rows]).transpose(2, 0, 1))
    return (errors * w) @ errors.transpose(0, 2, 1), float(w.sum())


@dataclass(frozen=True)
class Stack(_Mixture):
    """The mix of learners with the least held-out squared error, for each nuisance.

    The weights are non-negative and sum to one.

    Parameters
    ----------
    learners : list
        Names, learners or scikit-learn estimators.
    nested : bool
        By default one set of weights is fitted to the cross-fitted predictions ("short
        stacking"). If true, each fold's weights are cross-validated inside its training part, as
        in the Ensemble of Chernozhukov et al. (2018), at three or more times the cost.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(), learner=dml.Stack(["lasso", "tree"]))
    """

    name = "stack"

    def _weights(self, errors: Floats) -> Floats:
        # Minimising w'Ew + (sum(w) - 1)^2 over w >= 0 gives a multiple of the solution on the
        # simplex. The ridge shares the weight equally among members that predict alike.
        count = len(errors)
        scaled = errors / (np.diag(errors).min() or np.diag(errors).max() or 1)
        scaled = scaled + 1e-9 * np.diag(1 + np.diag(scaled))
        system = np.vstack([np.linalg.cholesky(scaled).T, np.ones(count)])
        weights = nnls(system, np.append(np.zeros(count), 1.0))[0]
        return weights / weights.sum()


@dataclass(frozen=True)
class Best(_Mixture):
    """For each nuisance, the learner with the least held-out squared error.

    The parameters are those of ``Stack``.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(), learner=dml.Best(["lasso", "tree"]))
    """

    name = "best"

    def _weights(self, errors: Floats) -> Floats:
        return np.eye(len(errors))[np.diag(errors).argmin()]
