"""What a score asks to have learned, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask, is_dummy
from ..errors import DataError
from ..learning.base import Complaint, Kind, Member, Predictor


class Meaning(NamedTuple):
    """What a nuisance predicts: a column of "outcome", "treatment" or "instrument", or an "arm"."""

    of: str
    number: int = 0


@dataclass(frozen=True, eq=False)
class Request:
    """A conditional mean or probability that a score needs. See ``mean_of``."""

    role: str
    target: Floats
    kind: Kind
    rows: Mask | None = None
    name: str | Sequence[str] | None = None
    slot: int = 0
    within: Mask | None = None
    view: str = ""
    """Which of the design's views of the controls to learn from, if not the usual one."""
    by_fold: Callable[[int], Floats] | None = None
    """Each fold's own targets, where these differ; ``target`` then holds each row's fold's."""
    meanings: Sequence[Meaning | None] | None = None
    """What each target is, if the engine has a use for it; the design's own arrays need none."""
    arms: Ints | None = None
    """Each row's arm, if one model is to be learned for all arms and to predict each of them."""


def mean_of(role: str, target: Any, **details: Any) -> Request:
    """Ask for the held-out mean of a target given the controls.

    Parameters
    ----------
    role : {"outcome", "treatment", "instrument"}
        Whose learner to use.
    target : array of shape (n,) or (n, m)
        The predictions come back in the same shape.
    rows : boolean array, optional
        Learn from these rows only, such as one arm. All rows are predicted.
    name : str or list of str, optional
        How the nuisance is shown in ``diagnostics`` and ``predictions``.
    slot : int, optional
        Which column of a ``Known`` learner holds it.
    within : boolean array, optional
        Learn from and predict these rows only; the others get zero.

    Examples
    --------
    >>> import dmlformula as dml
    >>> def score(design, fit):
    ...     y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    ...     v = design.d - d_hat
    ...     return dml.solve_linear(y=design.y - y_hat, d=v, z=v)
    """
    return Request(role, np.asarray(target).astype(float, copy=False), "mean", **details)


def probability_of(role: str, target: Any, **details: Any) -> Request:
    """Ask for the held-out probability of a 0/1 target; the parameters are those of ``mean_of``.

    For a probability that the score divides by, see ``CrossFit.propensities``.
    """
    target = np.asarray(target, dtype=float)
    if not is_dummy(target):
        raise DataError(f"A probability needs a 0/1 target, and that of the {role} is not.")
    return Request(role, target, "probability", **details)


class Nuisance(NamedTuple):
    """The held-out predictions of one target, and how good they are on the rows learned from."""

    name: str
    role: str
    learner: str
    values: Floats
    mse: float
    variance: float
    n_units: float
    members: list[Member]
    complaints: list[Complaint]
    within: Mask | None
    kind: Kind
    meaning: Meaning | None
    view: str = ""
    by_arm: Floats | None = None
    """``(n, arms)``, from a model of all arms; ``values`` holds each row's own."""
    terms: Predictor | None = None
    """From the controls in that view to the terms that the default learner used."""
    spread: float = 0.0
    """The variance of a prediction between the folds' models, where that was measured."""
