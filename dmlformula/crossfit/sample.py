"""The weights, folds and fixed effects under which one split is solved."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Floats, Ints
from ..errors import IdentificationError
from ..fixed_effects.effects import Effects


@dataclass
class Sample:
    """How the solvers treat the rows of the current split.

    Attributes
    ----------
    weights : ndarray or None
        Sampling weights, zero for trimmed rows.
    fold : ndarray or None
        Under DML1, the fold of each row.
    effects : Effects or None
    inflation : ndarray or None
        What the variance scales each row's influence by, for its leverage in a last regression.
    resid : ndarray or None
        That regression's residual, where it is only a part of the score's.
    regressors : int
        The degrees of freedom that this regression took.
    is_partition : bool
        Whether these are only some of the rows, so that a linear score is stated and not solved.
    """

    weights: Floats | None = None
    fold: Ints | None = None
    effects: Effects | None = None
    inflation: Floats | None = None
    resid: Floats | None = None
    regressors: int = 0
    is_partition: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether a solver that knew nothing of it would give the same answer."""
        return self.weights is None and self.fold is None

    def absorb(self, values: Floats) -> Floats:
        """Remove the fixed effects, if there are any."""
        return values if self.effects is None else self.effects.absorb(values)

    def restored(self, resid: Any) -> Floats:
        """Residuals of the last regression, scaled to the variance that it found."""
        return resid / np.sqrt(1 - self.regressors / len(resid))

    def weigh(self, values: Floats) -> Floats:
        """Multiply each row of a matrix by its weight."""
        return values if self.weights is None else values * self.weights[:, None]

    def mean(self, values: Floats) -> Floats:
        """The weighted mean over the rows."""
        return np.average(values, axis=0, weights=self.weights)

    def even_out(self, influence: Floats) -> Floats:
        """Under DML1 every fold counts alike, so the rows of a small fold count for more.

        Folds within 25% of each other keep the paper's pooled variance, which is then within 2%.
        """
        if self.fold is None:
            return influence
        mass = np.bincount(self.fold, self.weights)
        filled = mass[mass > 0]
        if filled.max() < 1.25 * filled.min():
            return influence
        return influence * (filled.mean() / np.where(mass > 0, mass, np.inf))[self.fold, None]

    def solve(self, solver: Callable[[Any], Floats]) -> Floats:
        """Solve on all rows or, under DML1, average the solutions of the folds."""
        if self.fold is None:
            return solver(slice(None))
        try:
            return np.mean([solver(self.fold == k) for k in np.unique(self.fold)], axis=0)
        except IdentificationError as error:
            raise IdentificationError(
                f"{error} This is within one fold: use `method='dml2'`."
            ) from None


# A score is written as in a textbook, and cannot forget the weights or the method: the engine
# leaves them here for the solvers. ``Workers`` carry them to their threads, and an estimate that
# was solved anywhere else is marked ``without_sample``.
_SAMPLE: ContextVar[Sample] = ContextVar("sample")
NO_SAMPLE = Sample()


def current_sample() -> Sample:
    """The sample of the split whose score is being solved, if any is."""
    return _SAMPLE.get(NO_SAMPLE)


@contextmanager
def solving_on(sample: Sample) -> Iterator[None]:
    """Have the solvers use a sample."""
    token = _SAMPLE.set(sample)
    try:
        yield
    finally:
        _SAMPLE.reset(token)
