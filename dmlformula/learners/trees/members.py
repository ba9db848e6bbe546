"""The forest and the boosting of the default stack, which scale their effort to the data."""

from dataclasses import dataclass
from typing import ClassVar

from ...arrays import Floats
from ..base import Job, Learner
from .binning import BinnedLearner, Bins
from .boosting import Boosting
from .forest import Forest


@dataclass(frozen=True)
class StackForest(BinnedLearner):
    """A small forest whose trees see a bounded number of rows."""

    name: ClassVar[str] = "forest"

    def crossfit(self, prepared: Bins, job: Job) -> list[Floats]:
        """Grow a forest for each fold and target."""
        return Forest(n_estimators=30, max_samples=30_000).crossfit(prepared, job)


@dataclass(frozen=True)
class StackBoosting(BinnedLearner):
    """Boosting in few, long steps."""

    name: ClassVar[str] = "boosting"

    def crossfit(self, prepared: Bins, job: Job) -> list[Floats]:
        """Boost each fold and target."""
        return Boosting(n_estimators=200, learning_rate=0.15).crossfit(prepared, job)


def stack_members() -> tuple[Learner, ...]:
    """The tree learners of the default stack."""
    return StackForest(), StackBoosting()
