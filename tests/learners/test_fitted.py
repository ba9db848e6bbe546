"""A learner's fitted form, and a formula's encoder, on rows that they have not seen."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import fit, survey

import dmlformula as dml
from dmlformula.data.controls import Controls
from dmlformula.learning.base import predict
from dmlformula.learning.boosted_lasso import BoostedLasso
from dmlformula.learning.folds import Folds
from dmlformula.learning.registry import resolve
from dmlformula.learning.splines import Splines
from dmlformula.learning.trees import StackBoosting, StackForest


def problem(kind, n=3000, seed=0):
    """Dense and sparse controls, two targets' true means, and the targets."""
    rng = np.random.default_rng(seed)
    dense, level = rng.standard_normal((4, n)).T, rng.integers(30, size=n)
    dummies = np.eye(30)[level]
    columns = sparse.csc_array(np.hstack([dummies, dummies[:, :3] * dense[:, :1]]))
    index = np.column_stack([2.0 * (dense[:, 0] > 0.3) + (level < 9), dense[:, 1] - dense[:, 2]])
    truth = index if kind == "mean" else expit(index - 1)
    y = truth + 0.3 * rng.standard_normal((n, 2)) if kind == "mean" else rng.random((n, 2)) < truth
    return Controls(dense, columns, tuple(f"x{j}" for j in range(37))), truth, y


def job_for(y, kind):
    weights = 0.5 + np.arange(len(y)) % 2
    details = {"kind": kind, "weights": weights, "names": ("a", "b"), "seeds": (1, 2)}
    return dml.Job.on_all_rows(y, np.arange(len(y)) % 5, **details)


@dataclass(frozen=True)
class Nearest(dml.Learner):
    """A user's learner, which has `crossfit` alone."""

    name = "nearest"

    def crossfit(self, x, job):
        train, test = job.folds.train_rows(0), job.folds.test_rows(0)
        return [job.targets[train[abs(x.dense[test, :1] - x.dense[train, 0]).argmin(axis=1)]]]


SAME = [
    *("linear", "lasso", "ridge", "elasticnet", "rlasso", "quadratic-lasso", "tree", "mean"),
    dml.Boosting(40, subsample=0.7),
    dml.Boosting(20, max_leaf_nodes=5, max_depth=None, early_stopping=False),
    StackBoosting(),
    BoostedLasso(),
    "kernel",
    Splines(),
    dml.NeuralNet((3,), max_iter=20),
    dml.Stack(["lasso", "tree"], nested=True),
    dml.Best(["lasso", "tree"], nested=True),
    LinearRegression(),
    Nearest(),
]


@pytest.mark.parametrize("kind", ["mean", "probability"])
@pytest.mark.parametrize("learner", SAME, ids=str)
def test_new_rows_get_what_held_out_rows_do(learner, kind):
    x, _, y = problem(kind)
    job = replace(job_for(y, kind), folds=Folds.from_labels(np.arange(3000) % 5).alone(0))
    learner, new = resolve(learner), x.take(job.folds.test_rows(0))
    predictor = (
        pickle.loads(pickle.dumps(learner.fit(x, job)))
        if learner != Nearest()
        else learner.fit(x, job)
    )
    np.testing.assert_allclose(predictor(new), predict(learner, x, job).folds[0], atol=1e-9)
    np.testing.assert_allclose(predictor(new.take(np.array([7]))), predictor(new)[[7]], atol=1e-9)


@pytest.mark.parametrize("kind", ["mean", "probability"])
@pytest.mark.parametrize("learner", [dml.Forest(60), StackForest(), "auto"], ids=str)
def test_forests_and_the_default_are_as_good_as_scikit_learns_forest(learner, kind):
    (x, _, y), (new, truth, _) = problem(kind), problem(kind, seed=1)
    ours, peer = (
        resolve(given).fit(x, job_for(y, kind))(new)
        for given in (learner, RandomForestRegressor(60, min_samples_leaf=5, max_features=0.5))
    )
    assert (np.std(ours - truth, axis=0) < 1.25 * np.std(peer - truth, axis=0)).all()


def test_a_classifier_gives_its_own_probabilities():
    (x, _, y), new = problem("probability"), problem("probability", 50, seed=1)[0]
    job = job_for(y, "probability")
    peer = LogisticRegression().fit(np.hstack([x.dense, x.sparse.toarray()]), y[:, 1], job.weights)
    np.testing.assert_allclose(
        resolve(LogisticRegression()).fit(x, job)(new)[:, 1],
        peer.predict_proba(np.hstack([new.dense, new.sparse.toarray()]))[:, 1],
    )


@pytest.mark.parametrize("learner", ["quadratic-lasso", StackBoosting()], ids=str)
def test_a_fitted_learner_keeps_no_rows(learner):
    x, _, y = problem("mean", 40_000)
    assert len(pickle.dumps(resolve(learner).fit(x, job_for(y, "mean")))) < x.dense.nbytes / 2


DATA = survey(600).assign(k=lambda f: f.age % 4, size=lambda f: pd.cut(f.age, 3, labels=[*"sml"]))
BASES = [
    "bs(age, df=4) + g",
    "cr(x1, df=3) + C(k, Treatment(2))",
    "scale(x2):C(g, Sum) + poly(age, 2)",
    "I(size > 's') + C(size, Poly):x1",
    "I(g == 'west') + np.log(age) + center(x1)",
]
CURVES = {}


@given(st.sampled_from(BASES), st.lists(st.integers(0, 599), min_size=1, max_size=30))
def test_any_rows_alone_are_coded_as_they_were_in_the_fit(basis, rows):
    if basis not in CURVES:
        CURVES[basis] = fit("plr", DATA).cate(basis)
    new = {name: column.tolist() for name, column in DATA.iloc[rows].items()}
    np.testing.assert_allclose(CURVES[basis].predict(new), CURVES[basis].predict().iloc[rows])


@pytest.mark.parametrize(
    "basis",
    [
        "I(x1 / x1.max())",
        "I(x1 > x1.median())",
        "pd.qcut(x1, 3)",
        "x1.rank()",
        "x1.shift()",
        "x1.fillna(x1.mean())",
    ],
)
def test_a_term_that_depends_on_other_rows_is_named(basis, quiet):
    with pytest.raises(dml.DataError, match="cannot be carried to new data"):
        fit("plr", DATA).cate(basis).predict(DATA.head(50))


def test_new_rows_are_read_as_the_fitted_ones_were():
    result = fit("plr", DATA.assign(text=DATA.k.astype(str)))
    with pytest.raises(dml.DataError, match="did not see: `xl`"):
        result.cate("I(size > 's')").predict({"size": ["l", "xl"]})
    for basis, held, same in (
        ("I(text == '2')", {"text": [0, 2]}, {"text": ["0", "2"]}),
        ("x1.fillna(0)", {"x1": [np.nan, 1]}, {"x1": [0, 1]}),
    ):
        curve = result.cate(basis)
        pd.testing.assert_frame_equal(curve.predict(held), curve.predict(same))
