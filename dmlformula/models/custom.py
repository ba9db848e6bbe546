"""A user's own score."""

from typing import Any, Unpack

from ..errors import OptionError
from ..estimation.engine import Score
from ..estimation.record import Estimand
from ..options import Shared, with_shared_options
from ..results.results import Results
from .model import Model, fit_model


@with_shared_options
def estimate(score: Score, formula: str, data: Any, **options: Unpack[Shared]) -> Results:
    """Cross-fit your own orthogonal score.

    Parameters
    ----------
    score : callable
        ``score(design, fit) -> Estimate`` for one split. It reads ``design.y``, ``design.d`` and
        ``design.z``, calls ``fit`` with ``mean_of`` or ``probability_of`` requests, and returns
        what ``solve_linear`` or ``solve_nonlinear`` gives. Clusters, weights and repeated splits
        need nothing from it.
    formula : str
        ``"outcome ~ treatments | controls"``, with ``"| instruments"`` if the score has any.
    data : DataFrame

    Examples
    --------
    >>> import dmlformula as dml
    >>> def robinson(design, fit):
    ...     y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    ...     v = design.d - d_hat
    ...     return dml.solve_linear(y=design.y - y_hat, d=v, z=v)
    >>> result = dml.estimate(robinson, "y ~ d | .", dml.datasets.make_plr(), learner="lasso")
    """
    if not callable(score):
        raise OptionError(
            "The first argument of `estimate` must be a function `score(design, fit)`."
        )
    estimand = f"Root of the score {getattr(score, '__name__', type(score).__name__)}"
    model = Model(
        "estimate",
        "User's score",
        Estimand("DML", estimand),
        score,
        roles={"treatment": "any", "instrument": "any"},
        optional=("instrument",),
        is_users=True,
    )
    return fit_model(model, formula, data, options)
