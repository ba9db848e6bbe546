"""Legitimate calls that a careless check would refuse, or a careless fit get wrong."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from support import assert_same, each_model, fit, survey

import dmlformula as dml

DATA = survey().assign(female=np.arange(400) % 2)
every_model = each_model()


def test_each_arms_error_is_judged_on_its_own_rows():
    rows = fit("irm", DATA.assign(y=DATA.y + 100 * DATA.d)).diagnostics
    assert rows[rows.role == "outcome"].rmse.between(0.85, 1.15).tolist() == [True, True]


def test_a_moderator_stays_a_control_under_the_dot():
    data = DATA[["y", "d", "female", "x1"]]
    result = fit("plr", data, d="d + d:female", x=".")
    assert result.model.control_names == ["female", "x1"]
    assert_same(
        result, fit("plr", data.assign(df=data.d * data.female), d="d + df", x="female + x1")
    )


@pytest.mark.parametrize("treatments", ["d + d:female", "d + I(d * female)", "d:female"])
def test_a_moderator_missing_from_the_controls_is_asked_for(treatments):
    with pytest.raises(dml.FormulaError, match="moderator"):
        fit("plr", DATA, d=treatments, x="x1")


def test_effects_by_level_without_a_main_term():
    by_level, contrasts = (fit("plr", DATA, d=d, x="g + x1") for d in ("d:g", "d + d:g"))
    assert list(by_level.params.index) == ["d:g[east]", "d:g[north]", "d:g[west]"]
    assert by_level.params.iloc[2] == pytest.approx(contrasts.params.iloc[[0, 2]].sum(), abs=0.05)


@every_model
def test_a_change_score_may_control_for_the_baseline(model, data):
    data = data.assign(y0=data.x1 + data.age % 3)
    result = fit(model, data, y="I(y - y0)", x="y0 + x1")
    assert_same(result, fit(model, data.assign(y=data.y - data.y0), x="y0 + x1"))
    # Quantiles are not linear, and `did` holds only the base period's y0 fixed.
    if model not in ("qte", "did"):
        assert_same(result, fit(model, data, x="y0 + x1"), 1e-6)


@every_model
def test_fewer_clusters_than_folds_gives_fewer_folds(model, data):
    with pytest.warns(dml.DMLWarning) as caught:
        result = fit(model, data, cluster=np.arange(400) % 4, n_folds=None)
    assert "only 4 clusters" in str(caught.pop(dml.ClusterWarning).message)
    # `did` also counts the clusters of its comparison group.
    assert [w.category for w in caught] == [dml.SmallSampleWarning] * (model == "did")
    assert result.folds().groupby(np.arange(400) % 4).nunique().eq(1).all()
    assert result.folds().nunique() == 4
    assert result.df_resid == 3


def test_fewer_treated_rows_than_folds(quiet):
    data = DATA.assign(d=(np.arange(400) < 7).astype(int))
    result = fit("irm", data, n_folds=10, learner="lasso", estimand="att")
    assert result.folds()[:7].nunique() == 7
    assert np.isfinite(result.bse["d"])


def test_an_exogenous_treatment_may_be_its_own_instrument():
    result = fit("pliv", DATA, d="d + x2", z="z + x2", x="x1 + age + g")
    assert (abs(result.params - [1, 0.5]) < 3 * result.bse).all()


def test_a_factor_with_many_levels_is_kept_sparse_and_gives_the_dense_result(monkeypatch, quiet):
    data = survey(3000).assign(firm=np.arange(3000) % 150)
    folds = np.arange(3000) // 150 % 5

    def robinson(design, fit):
        y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
        return dml.solve_linear(design.y - y_hat, design.d - d_hat, design.d - d_hat)

    sparse = [
        dml.estimate(robinson, "y ~ d | x1 + C(firm)", data, learner=learner, folds=folds)
        for learner in ("linear", LinearRegression())
    ]
    assert sparse[0]._run.design.x.sparse.shape == (3000, 149)
    monkeypatch.setattr("dmlformula.formula.matrix.SPARSE_FROM", 1000)
    dense = dml.estimate(robinson, "y ~ d | x1 + C(firm)", data, learner="linear", folds=folds)
    for result in sparse:
        assert_same(result, dense, 1e-4)


@every_model
def test_the_callers_frame_and_learner_are_left_alone(model, data):
    data, learner = (
        data.assign(x1=data.x1.mask(data.age < 22), age=data.age.astype("int8")),
        LinearRegression(),
    )
    before = data.copy(deep=True)
    result = fit(model, data, learner=learner)
    pd.testing.assert_frame_equal(data, before)
    assert vars(learner) == vars(LinearRegression())
    predictions = result.predictions()
    data.loc[:, "y"] = 0.0
    params = result.params
    params.iloc[0] = 0
    pd.testing.assert_frame_equal(result.predictions(), predictions)
    assert_same(result, fit(model, before, learner=learner), 0)


def test_a_line_is_followed_into_the_tail_of_a_skewed_control():
    x, v, u = np.random.default_rng(0).standard_normal((3, 1000))
    x[0] = 30.0
    data = {"y": 2 * x + v + u, "d": x + v, "x": x}
    assert_same(dml.plr("y ~ d | x", data), dml.plr("y ~ d | x", data, learner="linear"), 0.3)
    with pytest.warns(dml.LearnerWarning, match="within the training range"):
        dml.plr("y ~ d | x", data, learner="lasso")


def test_the_default_clip_gives_way_in_a_rare_arm_and_a_chosen_one_does_not():
    data = survey(3000).assign(d=np.arange(3000) % 125 == 0, p=0.008)
    learner = {"outcome": "mean", "treatment": dml.Known("p")}
    default, chosen = (fit("irm", data, learner=learner, **x) for x in ({}, {"clip": 0.01}))
    assert "0 of 3,000 clipped at 0.0008 (a tenth" in str(default)
    assert "3,000 of 3,000 clipped at 0.01" in str(chosen)
    assert_same(chosen, fit("irm", data.assign(p=0.01), learner=learner))


def logged_spending():
    """A treatment that is far from zero, as a logarithm is."""
    rng = np.random.default_rng(0)
    x, v, u = rng.standard_normal((3, 3000))
    return pd.DataFrame({"d": 8.6 + 0.1 * np.abs(x) + 0.15 * v, "x": x, "u": u, "poor": x > 0.5})


@pytest.mark.parametrize("learner", ["auto", "boosting"])
def test_a_treatment_and_its_square_far_from_zero(learner):
    data = logged_spending().assign(y=lambda f: 10 * f.d + 5 * (f.d - 8.6) ** 2 + f.x + f.u)
    result = dml.plr("y ~ d + I(d**2) | x", data, learner=learner, n_rep=1)
    assert (abs(result.params - [10 - 86, 5]) < 3 * result.bse).all()


def test_a_positive_treatment_may_interact_with_a_dummy():
    data = logged_spending().assign(y=lambda f: (f.d - 8.6) * (10 + 5 * f.poor) + f.x + f.u)
    result = dml.plr("y ~ d + d:poor | x + poor", data, n_rep=1)
    assert (abs(result.params - [10, 5]) < 3 * result.bse).all()
