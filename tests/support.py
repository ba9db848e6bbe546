"""Data and comparisons that several test files share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dmlformula as dml

MEAN_MODELS = ("plr", "irm", "pliv", "iivm")
MODELS = MEAN_MODELS
X = "x1 + x2 + age + g"

# Every built-in learner, with little effort.
LEARNERS = {
    **{name: name for name in ("auto", "linear", "lasso", "ridge", "elasticnet", "rlasso", "tree")},
    "forest": dml.Forest(n_estimators=30),
    "boosting": dml.Boosting(n_estimators=60),
    "nnet": dml.NeuralNet(hidden_layer_sizes=(3,)),
    "mean": "mean",
}


def public_file(name):
    """A published data file that the project may not ship, or a skip."""
    path = Path(os.environ.get("DMLFORMULA_DATA", "no folder"), name)
    if not path.is_file():
        pytest.skip(f"{name} is not in the folder that DMLFORMULA_DATA names")
    return path


def survey(n=400, seed=0):
    """A frame that suits every model: binary d and z, and an effect of 1."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.standard_normal((2, n)).round(3)
    age, g = rng.integers(18, 90, n), rng.choice(["east", "north", "west"], n)
    z = (rng.random(n) < expit(0.4 * x1)).astype(int)
    d = (rng.random(n) < expit(3 * z - 1.5 + 0.5 * x2)).astype(int)
    y = (d + x1 + 0.5 * x2 + 0.02 * age + (g == "west") + rng.standard_normal(n)).round(3)
    return pd.DataFrame({"y": y, "d": d, "z": z, "x1": x1, "x2": x2, "age": age, "g": g})


def fit(model, data, x=X, y="y", d="d", z="z", **options):
    """Any model on the same roles, by default with least squares and one split."""
    formula = f"{y} ~ {d} | {x}" + (f" | {z}" if "iv" in model else "")
    defaults = {"learner": "linear"} | ({} if "folds" in options else {"n_rep": 1})
    return getattr(dml, model)(formula, data, **defaults | options)


def assert_same(result, expected, tolerance=1e-8, scale=1.0):
    """Estimates and errors agree to some share of a standard error."""
    se = expected.bse.to_numpy()
    assert (
        np.abs((result.params.to_numpy() / scale - expected.params.to_numpy()) / se).max()
        <= tolerance
    )
    assert np.abs(result.bse.to_numpy() / abs(scale) / se - 1).max() <= tolerance


def pairs(labels):
    """Fold labels as scikit-learn's (train, test) pairs."""
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]
