"""scikit-learn's neural network, on scaled inputs and target."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
lazy from sklearn.neural_network import MLPClassifier, MLPRegressor
lazy from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from ..arrays import Floats
from ..errors import check_choice
from .adapter import PerFit, Training
from .base import Job


@dataclass(frozen=True)
class NeuralNet(PerFit):
    """A multilayer perceptron: squared loss for a mean, log loss for a probability.

    Parameters
    ----------
    hidden_layer_sizes, activation, solver, max_iter, tol
        As in ``sklearn.neural_network.MLPRegressor``.
    alpha : float
        Weight decay, as there.
    scaling : {"standard", "range"}
        Scale the controls and a mean's target to unit variance, or to [0, 1], on the training part.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(200), learner="nnet", n_rep=1)
    """

    hidden_layer_sizes: tuple[int, ...] = (16,)
    activation: str = "relu"
    alpha: float = 10.0
    solver: str = "lbfgs"
    max_iter: int = 2000
    tol: float = 1e-3
    scaling: str = "standard"
    name = "nnet"
    standardises = True

    def __post_init__(self) -> None:
        check_choice("scaling", self.scaling, ("standard", "range"))
        sizes = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        object.__setattr__(self, "hidden_layer_sizes", sizes)

    def fit_one(self, training: Training, job: Job, seed: int) -> Callable[[Any], Floats]:
        train, y, weights, _ = training
        scaler = StandardScaler if self.scaling == "standard" else MinMaxScaler
        inputs = (scaler if isinstance(train, np.ndarray) else MaxAbsScaler)().fit(train)
        train = _coarse(inputs.transform(train))
        settings = {name: value for name, value in vars(self).items() if name != "scaling"}
        if job.kind == "probability":
            model = MLPClassifier(**settings, random_state=seed).fit(train, y, weights)
            return partial(_predict, inputs, model, None)
        target = scaler().fit(y[:, None])
        scaled = _coarse(target.transform(y[:, None])[:, 0])
        model = MLPRegressor(**settings, random_state=seed).fit(train, scaled, weights)
        return partial(_predict, inputs, model, target)


def _predict(inputs: Any, model: Any, target: Any, matrix: Any) -> Floats:
    """``inputs`` and ``target`` are the fitted scalers; a probability's target has none."""
    test = _coarse(inputs.transform(matrix))
    if target is None:
        return model.predict_proba(test)[:, 1]
    return target.inverse_transform(model.predict(test)[:, None])[:, 0]


def _coarse(values: Any) -> Any:
    """Round off what a change of units leaves in the last digits, which training would magnify."""
    return np.round(values, 3) if isinstance(values, np.ndarray) else values
