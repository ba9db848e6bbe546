"""The tree learners against scikit-learn, known truths and invariances."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csc_array, hstack
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor

from dmlformula.data.controls import Controls
from dmlformula.errors import LearnerError
from dmlformula.learning.base import Job
from dmlformula.learning.folds import Folds
from dmlformula.learning.trees import (
    Boosting,
    Forest,
    StackBoosting,
    StackForest,
    Tree,
    booster,
    deep,
    tree,
)
from dmlformula.learning.trees.binning import bin_column
from dmlformula.runtime.workers import Workers

FIXED = Boosting(30, 0.2, early_stopping=False)
STOPPED = Boosting(60, 0.2)
MEMBERS = StackForest(), StackBoosting()
LEARNERS = [Forest(20), FIXED, STOPPED, Boosting(40, 0.2, subsample=0.5), Tree(), *MEMBERS]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.label)
every_kind = pytest.mark.parametrize("kind", ["mean", "probability"])


def five_folds(n):
    return Folds.from_labels(np.arange(n) % 5)


def crossfit(learner, x, y, folds=None, kind="mean", weights=None, n_jobs=1, sparse=None):
    """Each fold's predictions."""
    y = np.asfortranarray(y.reshape(len(y), -1), dtype=float)
    folds, m = five_folds(len(y)) if folds is None else folds, y.shape[1]
    with Workers(n_jobs) as workers:
        prepared = learner.prepare(Controls(np.asfortranarray(x, dtype=float), sparse), workers)
        job = Job(y, folds, kind, weights, ("target",) * m, tuple(range(m)), workers)
        return learner.crossfit(prepared, job)


def predict(learner, x, y, folds=None, **options):
    """The first target's predictions, in the order of the rows."""
    folds = five_folds(len(y)) if folds is None else folds
    predictions = np.full(len(y), np.nan)
    for fold, values in enumerate(crossfit(learner, x, y, folds, **options)):
        predictions[folds.test_rows(fold)] = values[:, 0]
    return predictions


def reference(model, x, y, weights=None):
    predictions = np.empty(len(y))
    for fold in range(5):
        test = np.arange(len(y)) % 5 == fold
        model.fit(x[~test], y[~test], sample_weight=None if weights is None else weights[~test])
        proba = hasattr(model, "predict_proba")
        predictions[test] = model.predict_proba(x[test])[:, 1] if proba else model.predict(x[test])
    return predictions


def simulate(n=400, kind="mean", seed=0, discrete=False):
    """Controls of mixed kinds, a target, and its conditional mean."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, [8, 12, 5, 2, 3], (n, 5)).astype(float)
    if not discrete:
        x[:, 1] += rng.integers(0, 1024, n) / 1024
    truth = (x[:, 0] > 3) + 0.1 * x[:, 1] + x[:, 3] * (x[:, 2] > 1)
    if kind == "mean":
        return x, truth + rng.normal(size=n), truth
    chance = 1 / (1 + np.exp(3 - 2 * truth))
    return x, (rng.random(n) < chance).astype(float), chance


def dummies(level):
    return csc_array((np.ones(len(level)), (np.arange(len(level)), level)))


def mse(a, b):
    return np.mean(np.square(a - b))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [{"max_depth": 3}, {"max_depth": None, "max_leaf_nodes": 5}])
def test_boosting_equals_scikit_learn_on_discrete_controls(shape, weighted):
    x, y, _ = simulate(1500, discrete=True)
    weights = np.random.default_rng(1).uniform(0.2, 1.8, len(y)) if weighted else None
    shared = {"n_estimators": 15, "learning_rate": 0.2, "min_samples_leaf": 40, **shape}
    ours = predict(Boosting(early_stopping=False, **shared), x, y, weights=weights)
    theirs = reference(GradientBoostingRegressor(random_state=0, **shared), x, y, weights)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_log_loss_boosting_equals_scikit_learn_on_discrete_controls():
    x, y, _ = simulate(1500, "probability", discrete=True)
    shared = {"learning_rate": 0.2, "max_depth": 2, "min_samples_leaf": 40}
    ours = predict(Boosting(15, early_stopping=False, **shared), x, y, kind="probability")
    theirs = reference(HistGradientBoostingClassifier(max_iter=15, **shared), x, y)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("weighted", [False, True])
def test_histograms_of_many_rows_and_columns_give_scikit_learns_tree(weighted):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 4, (90_000, 23)).astype(float)
    y = x @ rng.normal(size=23) + rng.normal(size=len(x))
    weights = rng.uniform(0.5, 1.5, len(y)) if weighted else np.ones(len(y))
    test = np.arange(len(y)) % 5 == 0
    folds = five_folds(len(y)).restrict(None, test)
    ours = predict(Boosting(1, 1.0, early_stopping=False), x, y, folds, weights=weights)
    theirs = DecisionTreeRegressor(max_depth=3).fit(x[~test], y[~test], weights[~test])
    np.testing.assert_allclose(ours[test], theirs.predict(x[test]), atol=1e-4)


@pytest.mark.parametrize("price", [0.0, 0.002, 0.02])
def test_pruning_equals_scikit_learn_at_a_given_price(price, monkeypatch):
    monkeypatch.setattr(tree, "_PRICES", np.array([price]))
    x, y, _ = simulate(1500, discrete=True)
    test = np.arange(len(y)) % 5 == 0
    theirs = DecisionTreeRegressor(min_samples_leaf=25, ccp_alpha=price * y[~test].var())
    expected = theirs.fit(x[~test], y[~test]).predict(x[test])
    np.testing.assert_allclose(predict(Tree(25), x, y)[test], expected, atol=1e-5)


@pytest.mark.parametrize(
    "shared",
    [
        {"min_samples_leaf": 5, "max_features": 2},
        {"min_samples_leaf": 1, "max_features": 1, "min_samples_split": 12},
        {"min_samples_leaf": 0.02, "max_features": "sqrt", "max_depth": 4, "max_samples": 0.5},
    ],
)
def test_forest_approaches_scikit_learns(shared):
    x, y, _ = simulate(discrete=True)
    test = np.arange(len(y)) % 5 == 0
    theirs = RandomForestRegressor(400, random_state=0, **shared).fit(x[~test], y[~test])
    trees = np.array([member.predict(x[test]) for member in theirs])
    simulation_error = trees.var(axis=0).mean() * (1 / 400 + 1 / 2000)
    ours = predict(Forest(2000, **shared), x, y)[test]
    assert mse(ours, trees.mean(axis=0)) < 2 * simulation_error


@every_learner
@every_kind
def test_learns_a_known_function(learner, kind):
    x, y, truth = simulate(2000, kind)
    assert mse(predict(learner, x, y, kind=kind), truth) < 0.25 * truth.var()


@pytest.mark.parametrize("learner", [Boosting(), Tree(), StackBoosting()], ids=repr)
def test_validation_fits_next_to_no_noise(learner):
    x, y, truth = simulate(1000)
    assert predict(learner, x, y - truth).var() < 0.02


def test_stack_boosting_does_not_shrink_a_step():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 10))
    step = x[:, 0] > 0.5
    y = step + rng.normal(size=len(x))
    residual = y - predict(StackBoosting(), x, y)
    assert abs(residual[step].mean() - residual[~step].mean()) < 0.04


@every_learner
@every_kind
def test_a_folds_targets_do_not_reach_its_predictions(learner, kind):
    x, y, _ = simulate(kind=kind)
    before = crossfit(learner, x, y, kind=kind)
    for fold in (0, 3):
        changed = y.copy()
        changed[fold::5] = 1 - y[fold::5] if kind == "probability" else 1e4 * y[fold::5] ** 2
        np.testing.assert_array_equal(crossfit(learner, x, changed, kind=kind)[fold], before[fold])


@every_learner
@pytest.mark.parametrize("rounded", [False, True])
def test_units_shifts_order_and_repeats_change_nothing(learner, rounded):
    x, y, _ = simulate()
    y = np.rint(y) if rounded else y
    clean = predict(learner, x, y)
    for other in (x * 1e6, x * 0.1, x + 1e9, x[:, ::-1], np.c_[np.ones(len(x)), x[:, 1], x]):
        np.testing.assert_array_equal(predict(learner, other, y), clean)
    np.testing.assert_allclose(predict(learner, x, y * 1e6) / 1e6, clean, atol=1e-9)
    np.testing.assert_allclose(predict(learner, x, y * 0.1 + 1e6) - 1e6, clean * 0.1, atol=1e-7)


@pytest.mark.parametrize("learner", [FIXED, STOPPED, Tree(2)], ids=repr)
@every_kind
def test_row_order_changes_nothing_where_nothing_is_drawn(learner, kind):
    x, y, _ = simulate(kind=kind)
    rng = np.random.default_rng(0)
    order, weights = rng.permutation(len(y)), rng.integers(1, 4, len(y)) / 2
    folds = Folds.from_labels(order % 5)
    shuffled = predict(learner, x[order], y[order], folds, kind=kind, weights=weights[order])
    np.testing.assert_array_equal(
        shuffled, predict(learner, x, y, kind=kind, weights=weights)[order]
    )


@every_learner
@every_kind
def test_threads_other_targets_and_equal_weights_change_nothing(learner, kind):
    x, y, _ = simulate(kind=kind)
    alone = predict(learner, x, y, kind=kind)
    together = predict(learner, x, np.c_[y, y[::-1]], kind=kind, n_jobs=3, weights=np.ones(len(y)))
    np.testing.assert_array_equal(together, alone)


@every_learner
def test_returning_to_python_midway_changes_nothing(learner, monkeypatch):
    x, y, _ = simulate()
    whole = predict(learner, x, y)
    monkeypatch.setattr(deep, "WORK_PER_CALL", 500)
    monkeypatch.setattr(booster, "WORK_PER_CALL", 500)
    np.testing.assert_array_equal(predict(learner, x, y), whole)


@every_learner
@every_kind
def test_weights_move_the_mean(learner, kind):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 2, (4000, 1)), rng.integers(0, 2, 4000)
    predictions = predict(learner, x, y, kind=kind, weights=np.where(y == 1, 1.6, 0.4))
    np.testing.assert_allclose(predictions, 0.8, atol=0.03)


@every_learner
def test_rows_outside_a_restricted_training_set_are_not_read(learner):
    x, y, _ = simulate()
    keep, wanted = x[:, 3] == 1, np.arange(len(y)) % 5 != 2
    folds = five_folds(len(y)).restrict(keep, wanted)
    predictions = predict(learner, x, y, folds)
    assert np.isfinite(predictions[wanted]).all()
    np.testing.assert_array_equal(predict(learner, x, np.where(keep, y, 1e9), folds), predictions)


@every_learner
@pytest.mark.parametrize(
    "folds",
    [
        five_folds(400).inner[0],
        Folds.from_labels(np.arange(400) % 26),
        Folds.from_labels(np.arange(400) % 2),
    ],
    ids=["overlapping", "many", "no inner rounds"],
)
def test_unusual_folds(learner, folds):
    x, y, truth = simulate()
    errors = [
        mse(values[:, 0], truth[folds.test_rows(fold)])
        for fold, values in enumerate(crossfit(learner, x, y, folds))
    ]
    assert np.mean(errors) < 0.7 * truth.var()


@every_learner
@every_kind
def test_a_constant_target_is_predicted(learner, kind):
    x = simulate(50)[0]
    np.testing.assert_allclose(predict(learner, x, np.ones(50), kind=kind), 1, atol=1e-8)


@every_learner
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    n=st.integers(4, 60),
    p=st.sampled_from([0, 1, 3, 150]),
    positives=st.integers(0, 3),
    spread=st.sampled_from([0, 8]),
    n_folds=st.integers(2, 4),
)
def test_tiny_and_lopsided_samples_give_usable_probabilities(
    learner, n, p, positives, spread, n_folds
):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(n, p)).round(1), np.arange(n) < positives
    weights = np.exp(spread * rng.normal(size=n))
    if hasattr(learner, "min_samples_leaf"):
        learner = dataclasses.replace(learner, min_samples_leaf=1)
    folds = Folds.from_labels(np.arange(n) % n_folds)
    predictions = predict(
        learner, x, y, folds, kind="probability", weights=weights / weights.mean()
    )
    assert ((predictions > 0) & (predictions < 1)).all()


@pytest.mark.parametrize("learner", [Forest(20), Boosting(200, 0.3), Tree(), StackBoosting()])
def test_learns_a_sparse_factor_without_dense_columns(learner):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 300, 15_000)
    truth = rng.normal(size=300)[level]
    y, x, sparse = truth + rng.normal(size=len(level)), np.empty((len(level), 0)), dummies(level)
    predictions = predict(learner, x, y, sparse=sparse)
    assert mse(predictions, truth) < 0.15
    np.testing.assert_array_equal(predict(learner, x, y, sparse=sparse[:, ::-1]), predictions)


def test_learns_from_sparse_products_of_a_factor_and_a_number():
    rng = np.random.default_rng(0)
    level, number = rng.integers(0, 20, 8000), rng.normal(size=8000)
    sparse = csc_array(hstack([dummies(level), dummies(level) * number[:, None]]))
    truth = rng.normal(size=20)[level] * number
    predictions = predict(Forest(20), np.empty((8000, 0)), truth, sparse=sparse)
    assert mse(predictions, truth) < 0.25 * truth.var()


def test_bins_keep_the_order_and_resolve_the_tails():
    values = np.sort(np.random.default_rng(0).lognormal(size=10_000))
    codes = bin_column(np.r_[np.zeros(50_000), values], 256).astype(int)
    assert (np.diff(codes) >= 0).all()
    assert len(np.unique(codes)) > 220
    assert len(np.unique(codes[-40:])) >= 10


@pytest.mark.parametrize(
    ("learner", "setting", "value"),
    [
        (Forest, "n_estimators", 0),
        (Forest, "n_estimators", 10.0),
        (Forest, "max_features", "half"),
        (Forest, "max_features", 1.5),
        (Forest, "min_samples_split", 1),
        (Forest, "max_samples", True),
        (Boosting, "learning_rate", float("nan")),
        (Boosting, "subsample", 0),
        (Boosting, "early_stopping", "auto"),
        (Boosting, "max_leaf_nodes", 1),
        (Tree, "max_depth", -1),
    ],
)
def test_a_bad_setting_is_named(learner, setting, value):
    with pytest.raises(LearnerError, match=f"`{setting}` of `{learner.__name__}`"):
        learner(**{setting: value})


def test_stack_members_carry_plain_labels():
    assert [member.label for member in MEMBERS] == ["forest", "boosting"]


def test_one_unlimited_round_at_full_rate_is_a_whole_tree():
    x, y, _ = simulate(1500, discrete=True)
    whole = Boosting(1, 1.0, max_depth=None, min_samples_leaf=20, early_stopping=False)
    theirs = reference(DecisionTreeRegressor(min_samples_leaf=20), x, y)
    np.testing.assert_allclose(predict(whole, x, y), theirs, atol=1e-4)
