"""What a learner is given and what it returns."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ..arrays import Controls, Floats
from ..folds import Folds
from ..workers import Workers

Kind = Literal["mean", "probability"]


class Complaint(NamedTuple):
    """Something that went wrong in one fit without stopping it."""

    learner: str
    nuisance: str
    fold: int
    text: str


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
    """

    targets: Floats
    folds: Folds
    kind: Kind = "mean"
    weights: Floats | None = None
    names: tuple[str, ...] = ("target",)
    seeds: tuple[int, ...] = (0,)
    workers: Workers = field(default_factory=Workers)
    complaints: list[Complaint] = field(default_factory=list)

    def seed(self, fold: int, target: int, stream: int = 0) -> int:
        """A 32-bit seed for one fold and target; ``stream`` gives further independent ones."""
        return int(np.random.SeedSequence([self.seeds[target], fold, stream]).generate_state(1)[0])

    def warn(self, learner: "Learner", fold: int, target: int, text: str) -> None:
        """Report a fit that did not converge; the user sees the learner, nuisance and fold."""
        self.complaints.append(Complaint(learner.label, self.names[target], fold, text))


class Learner(ABC):
    """Predicts held-out rows for all folds and targets in one call.

    Built-in learners are frozen dataclasses of their settings, and hold no fitted state.
    """

    name: ClassVar[str]

    @property
    def label(self) -> str:
        """The name in summaries: the registered one, with any settings that are not defaults."""
        fields = dataclasses.fields(self) if dataclasses.is_dataclass(self) else ()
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
