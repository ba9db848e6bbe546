"""Data and comparisons that several test files share."""

import os
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

import dmlformula as dml

MEAN_MODELS = ("plr", "irm", "pliv", "iivm")
PANEL_MODELS = ("plpr", "did")
MODELS = (*MEAN_MODELS, *PANEL_MODELS, "qte")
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
    """A frame that suits every model without a panel: binary d and z, and an effect of 1."""
    rng = np.random.default_rng(seed)
    x1, x2 = rng.standard_normal((2, n)).round(3)
    age, g = rng.integers(18, 90, n), rng.choice(["east", "north", "west"], n)
    z = (rng.random(n) < expit(0.4 * x1)).astype(int)
    d = (rng.random(n) < expit(3 * z - 1.5 + 0.5 * x2)).astype(int)
    y = (d + x1 + 0.5 * x2 + 0.02 * age + (g == "west") + rng.standard_normal(n)).round(3)
    return pd.DataFrame({"y": y, "d": d, "z": z, "x1": x1, "x2": x2, "age": age, "g": g})


def panel(n=400, seed=0):
    """The survey's columns over four years, with a d that stays on and an effect of 1.

    Half of the units are never treated, and the others start in 2002 or 2003. `age` and `g` are
    constant within units. The rows run through the units year by year, so that the row's number
    modulo a divisor of n / 4 gives clusters or folds that keep the units whole.
    """
    rng, data, units = np.random.default_rng([seed, 1]), survey(n, seed), n // 4
    unit, time = np.arange(n) % units, 2000 + np.arange(n) // units
    age, g = data.age.to_numpy()[unit], data.g.to_numpy()[unit]
    start = rng.permutation(np.resize([2002, 2003, np.inf, np.inf], units))[unit]
    d, level = (time >= start).astype(int), rng.standard_normal(units)[unit] + (start < np.inf)
    y = d + data.x1 + 0.5 * data.x2 + 0.02 * age + (g == "west") + level + 0.2 * (time - 2000)
    y = (y + 0.5 * rng.standard_normal(n)).round(3)
    return data.assign(y=y, d=d, age=age, g=g, unit=unit, time=time)


def frame_for(model, n=400):
    """The panel or the survey, whichever the model reads."""
    return panel(n) if model in PANEL_MODELS else survey(n)


def each_model(n=400, but=()):
    """A mark that gives a test each `model`, with the `data` that suits it."""
    cases = [pytest.param(m, frame_for(m, n), id=m) for m in MODELS if m not in but]
    return pytest.mark.parametrize(("model", "data"), cases)


def keys(model):
    """The options that name the panel's unit and time, for a model that needs them."""
    return {"unit": "unit", "time": "time"} if model in PANEL_MODELS else {}


def fit(model, data, x=X, y="y", d="d", z="z", **options):
    """Any model on the same roles, by default with least squares and one split."""
    formula = f"{y} ~ {d} | {x}" + (f" | {z}" if "iv" in model else "")
    defaults = {"learner": "linear"} | ({} if "folds" in options else {"n_rep": 1})
    if model == "qte" and "folds" not in options:
        defaults["n_folds"] = 3  # It splits each training part again, which is slow with five.
    return getattr(dml, model)(formula, data, **defaults | keys(model) | options)


@cache
def clean_fit(model, **options):
    """The fit on the model's own frame, with which many awkward forms of it are compared."""
    return fit(model, frame_for(model), **options)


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


FORMS = {
    "int8": lambda f: f.astype({"age": "int8", "d": "int8", "z": "uint8"}),
    "bool": lambda f: f.astype({"d": bool, "z": bool}),
    "float32": lambda f: f.astype({"age": "float32", "d": "float16"}),
    "nullable": lambda f: f.convert_dtypes().astype({"d": "boolean", "age": "Int8"}),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "decimals": lambda f: f.assign(x1=[Decimal(str(x)) for x in f.x1]),
    "text": lambda f: f.astype(str),
    "padded text": lambda f: (
        f.astype(str).map(" {} ".format).where(f.notna()).rename(columns=" {} ".format)
    ),
    "string": lambda f: f.astype({"g": "string"}),
    "categorical": lambda f: f.assign(g=pd.Categorical(f.g, ["west", "unused", "north", "east"])),
    "arrow dictionary": lambda f: f.astype(
        {"g": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}
    ),
    "integer categories": lambda f: f.assign(
        g=pd.Categorical(f.g.map({"east": 1, "north": 2, "west": 30}))
    ),
    "sparse": lambda f: f.astype({"d": pd.SparseDtype(int, 0)}),
    "polars": lambda f: pl.from_pandas(f).with_columns(pl.col("age").cast(pl.Int8)),
    "polars categorical": lambda f: pl.from_pandas(f).with_columns(
        pl.col("g").cast(pl.Categorical)
    ),
    "polars enum": lambda f: pl.from_pandas(f).cast({"g": pl.Enum(["east", "north", "west", "x"])}),
    "polars lazy": lambda f: pl.from_pandas(f).lazy(),
    "arrow table": lambda f: pa.Table.from_pandas(f),
    "in the index": lambda f: f.set_index(["g", "age"]),
}
