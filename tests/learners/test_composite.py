"""The adapter, stacks, the registry and ``compare``."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import LEARNERS, MEAN_MODELS, assert_same, fit, pairs, survey

import dmlformula as dml
from dmlformula.learning.boosted_lasso import BoostedLasso

DATA, FOLDS = survey(), np.arange(400) % 5
PAIR = ["linear", "tree"]
# A short stack's weights, and the choice of the best, see all the held-out predictions.
SEALED = {name: x for name, x in LEARNERS.items() if name != "auto"} | {
    "quadratic": "quadratic-lasso",
    "boosted": BoostedLasso(),
    "nested stack": dml.Stack(["lasso", "tree"], nested=True),
    "nested best": dml.Best(PAIR, nested=True),
    "search": GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, cv=KFold(3, shuffle=True)),
}


@pytest.mark.parametrize("learner", SEALED.values(), ids=SEALED)
@pytest.mark.parametrize("model", ["plr", "irm"])
@pytest.mark.parametrize("n_folds", [2, 5])
def test_changing_a_folds_targets_leaves_its_predictions_alone(model, learner, n_folds, quiet):
    folds = np.arange(400) % n_folds
    changed = DATA.assign(
        y=DATA.y.where(folds != 1, 100 - 50 * DATA.y), d=DATA.d.where(folds != 1, 1 - DATA.d)
    )
    before, after = (
        fit(model, data, learner=learner, folds=folds).predictions() for data in (DATA, changed)
    )
    pd.testing.assert_frame_equal(before[folds == 1], after[folds == 1], check_exact=True)
    assert not before[folds == 0].equals(after[folds == 0])


def simplex_weights(columns, target):
    found = minimize(
        lambda w: np.mean((target - columns @ w) ** 2),
        np.full(columns.shape[1], 1 / columns.shape[1]),
        bounds=[(0, 1)] * columns.shape[1],
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-14,
    )
    return found.x


def test_a_stack_takes_the_best_convex_mix_and_best_the_best_member():
    data, members = DATA.assign(y=DATA.y + 2 * (DATA.x2 > 0)), [*PAIR, "mean"]
    alone = np.column_stack(
        [fit("plr", data, learner=x, folds=FOLDS).predictions().iloc[:, 0] for x in members]
    )
    stack, best = (fit("plr", data, learner=x, folds=FOLDS) for x in (members, dml.Best(members)))
    weights, rmse = (
        simplex_weights(alone, data.y),
        np.sqrt(np.mean((alone.T - data.y.to_numpy()) ** 2, axis=1)),
    )
    assert 0.05 < weights[0] < 0.95
    np.testing.assert_allclose(stack.predictions().iloc[:, 0], alone @ weights, atol=1e-5)
    np.testing.assert_allclose(
        stack.diagnostics[["rmse", "weight"]][1:4].T, [rmse, weights], atol=1e-5
    )
    np.testing.assert_allclose(best.predictions().iloc[:, 0], alone[:, rmse.argmin()])


def test_a_nested_stack_cross_validates_inside_the_training_part():
    members, x, y = (
        [LinearRegression(), Ridge(3000)],
        DATA[["x1", "x2"]].to_numpy(),
        np.sign(DATA.y - 2).to_numpy(),
    )
    ours = fit(
        "plr", DATA.assign(y=y), x="x1 + x2", learner=dml.Stack(members, nested=True), folds=FOLDS
    )
    for train, test in pairs(FOLDS):
        inner = np.column_stack(
            [cross_val_predict(m, x[train], y[train], cv=pairs(FOLDS[train])) for m in members]
        )
        outer = np.column_stack([m.fit(x[train], y[train]).predict(x[test]) for m in members])
        np.testing.assert_allclose(
            ours.predictions().iloc[test, 0], outer @ simplex_weights(inner, y[train]), atol=1e-4
        )


def test_with_controls_gives_a_learner_other_columns():
    data = DATA.assign(x2=DATA.x2.mask(DATA.index < 5))
    own = fit("irm", data, x="x1", learner=dml.with_controls("linear", "(x1 + x2)**2"))
    assert_same(own, fit("irm", data, x="(x1 + x2)**2"))
    with pytest.raises(dml.FormulaError, match="`y` is both"):
        fit("irm", data, learner=dml.with_controls("linear", "x1 + y"))


def test_pipelines_and_searches_get_weights_and_column_names():
    named = make_column_transformer((StandardScaler(), ["x1", "x2"]))
    search = GridSearchCV(
        make_pipeline(StandardScaler(), LinearRegression()),
        {"linearregression__fit_intercept": [True]},
    )
    expected = fit("plr", DATA, x="x1 + x2", weights="age")
    assert_same(
        fit("plr", DATA, learner=make_pipeline(named, LinearRegression()), weights="age"), expected
    )
    assert_same(fit("plr", DATA, x="x1 + x2", learner=search, weights="age"), expected)


def test_a_registered_name_uses_its_classifier_for_probabilities(monkeypatch):
    from dmlformula.learning import registry

    monkeypatch.setattr(registry, "_REGISTERED", dict(registry._REGISTERED))
    dml.register_learner("glm", LinearRegression(), LogisticRegression(solver="newton-cholesky"))
    assert "glm" in dml.learners()
    by_role = {"outcome": "linear", "treatment": LogisticRegression(solver="newton-cholesky")}
    assert_same(fit("irm", DATA, learner="glm"), fit("irm", DATA, learner=by_role))
    with pytest.raises(dml.LearnerError, match="not built in"):
        dml.register_learner("lasso", Ridge())


def test_a_role_left_out_gets_the_default():
    learners = (
        fit("plr", DATA, learner={"treatment": "mean"}).diagnostics.groupby("role").learner.first()
    )
    assert learners.to_dict() == {"outcome": "auto", "treatment": "mean"}


def test_the_users_folds_in_each_form():
    splitter = RepeatedKFold(n_splits=4, n_repeats=2, random_state=0)
    labels = np.zeros((400, 2), dtype=int)
    for k, (_, test) in enumerate(splitter.split(DATA)):
        labels[test, k // 4] = k % 4
    assert_same(fit("plr", DATA, folds=splitter), fit("plr", DATA, folds=labels), 0)
    assert_same(
        fit("plr", DATA.assign(f=np.array([*"abcd"])[labels[:, 0]]), folds="f"),
        fit("plr", DATA, folds=labels[:, 0]),
        0,
    )
    grouped = fit("plr", DATA, folds=GroupKFold(3), cluster="age")
    assert grouped.folds().groupby(DATA.age).nunique().eq(1).all()


def test_drawn_folds_are_stratified():
    counts = pd.crosstab(fit("iivm", DATA).folds(), [DATA.d, DATA.z])
    assert (counts.max() - counts.min()).max() <= 1


def test_two_way_folds_share_no_cluster_between_training_and_test_rows():
    a, b = np.arange(400) % 20, np.arange(400) // 20
    folds = fit("plr", DATA, cluster=[a, b], n_folds=3, learner="auto")._run.folds(0)
    assert len(folds) == 9
    assert sum(len(folds.test_rows(k)) for k in range(9)) == 400
    for k in range(9):
        test = folds.test_rows(k)
        np.testing.assert_array_equal(
            folds.train_rows(k), np.flatnonzero(~np.isin(a, a[test]) & ~np.isin(b, b[test]))
        )


class Counted(DummyRegressor):
    fits = 0

    def fit(self, x, y):
        Counted.fits += 1
        return super().fit(x, y)


@pytest.mark.parametrize("model", MEAN_MODELS)
def test_compare_equals_separate_fits_and_fits_no_learner_twice(model, quiet):
    formula, learners = fit(model, DATA).model.formula, ["lasso", dml.Forest(10), Counted()]
    Counted.fits = 0
    compared = dml.compare(getattr(dml, model), formula, DATA, learners, n_rep=2, n_jobs=1)
    assert Counted.fits == 2 * 5 * len(compared.diagnostics)
    assert list(compared) == ["lasso", "forest(n_estimators=10)", "Counted", "stack", "best"]
    for result, learner in zip(
        compared.values(), [*learners, learners, dml.Best(learners)], strict=True
    ):
        assert_same(result, fit(model, DATA, learner=learner, n_rep=2), 0)
    assert r"\toprule" in compared.as_latex(stars=True)


def test_derived_results_refit_only_what_the_method_needs(quiet):
    ate, att = (
        fit("irm", DATA, learner=Counted(), estimand=name, n_jobs=1) for name in ("ate", "att")
    )
    Counted.fits = 0
    for result in (ate, att):
        result.gate("g"), result.cate("x1"), result.influence(), result.conf_int(joint=True)
    ate.sensitivity()
    assert Counted.fits == 0
    att.sensitivity(), att.sensitivity(cf_y=0.1)
    assert Counted.fits == 5


def test_splits_past_the_memory_budget_are_refitted_from_the_seed(monkeypatch):
    kept = fit("irm", DATA, learner=dml.Forest(10, 20), n_rep=3)
    monkeypatch.setattr("dmlformula.estimation.engine.ROW_BUDGET", 0)
    dropped = fit("irm", DATA, learner=dml.Forest(10, 20), n_rep=3)
    assert list(dropped._run.stores) == [0]
    pd.testing.assert_frame_equal(dropped.predictions(2), kept.predictions(2), check_exact=True)
    assert_same(dropped.gate("g"), kept.gate("g"), 0)


def test_the_default_finds_a_threshold_inside_a_bin():
    rng = np.random.default_rng(0)
    x, v, u = rng.standard_normal((3, 60_000))
    d = 5 * (x > 0.1) + v
    result = dml.plr("y ~ d | x", {"y": 0.5 * d + 5 * (x > 0.1) + u, "d": d, "x": x})
    assert abs(result.params["d"] - 0.5 - u @ v / (v @ v)) < 0.5 * result.bse["d"]
