"""Individual effects: the default, the causal forest, and the tests of heterogeneity."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import dmlformula as dml

QUICK = {"learner": "quadratic-lasso", "n_rep": 1}
FOREST = dml.CausalForest(n_estimators=400)


def sample(n=3000, spread=1.0, seed=0):
    """The effect `tau` steps along x1, and is 1 on average, of every treatment."""
    rng = np.random.default_rng(seed)
    x, (u, v) = rng.standard_normal((3, n)), rng.standard_normal((2, n))
    tau, z = 1 + spread * np.sign(x[0]), 1 * (rng.random(n) < expit(0.7 * x[1]))
    took = np.where(rng.random(n) < 0.5 + 0.4 * expit(3 * x[0]), z, u > 0)
    doses = {
        "z": z,
        "dose": x[1] + v * (0.5 + expit(3 * x[0])),
        "took": took,
        "price": z + v + u / 2,
    }
    outcomes = {f"y_{name}": tau * d + x[1] + u / 2 for name, d in doses.items()}
    return pd.DataFrame({"x1": x[0], "x2": x[1], "x3": x[2], "tau": tau, **doses, **outcomes})


def fitted(model="irm", data=None, **options):
    treatment = {"irm": "z", "plr": "dose", "iivm": "took", "pliv": "price"}[model]
    formula = f"y_{treatment} ~ {treatment} | x1 + x2 + x3" + " | z" * ("iv" in model)
    return getattr(dml, model)(formula, sample() if data is None else data, **QUICK | options)


def error(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


@pytest.mark.parametrize("learner", ["auto", FOREST], ids=["auto", "forest"])
@pytest.mark.parametrize("model", ["irm", "plr", "iivm", "pliv"])
def test_a_known_effect_is_learned_held_out_and_on_new_rows(model, learner):
    data, new = sample(6000 if "iv" in model else 3000), sample(300, seed=1)
    found = fitted(model, data).iate(learner=learner)
    assert error(found.effects, data.tau) < 0.4
    assert error(found.predict(new).effect, new.tau) < 0.4
    assert found.importance.index[0] == "x1"
    line, groups = found.calibration(), found.sorted_groups(2)
    assert line.params["slope"] == pytest.approx(1, abs=0.25)
    assert (np.abs(groups.params - [0, 2]) < 0.1 + 3 * groups.bse).all()
    assert groups.profile.loc["x1"].to_numpy() == pytest.approx([-0.8, 0.8], abs=0.15)


def test_rate_has_its_closed_form():
    rate = fitted().iate().rate()
    assert rate.params.to_numpy() == pytest.approx([np.log(2), 0.25], rel=0.12)
    assert rate.curve[[0.5, 0.8, 1.0]].to_numpy() == pytest.approx([1, 0.25, 0], abs=0.12)


def test_the_default_is_flat_where_the_effect_is():
    found = fitted(data=sample(spread=0), n_rep=2).iate()
    assert found.effects.std() < 0.06
    assert "may be noise" in str(found.summary())


@pytest.mark.parametrize("learner", ["auto", FOREST], ids=["auto", "forest"])
def test_a_held_out_effect_ignores_its_own_cluster(learner):
    data = sample(600).assign(group=np.arange(600) // 6, zero=0.0, half=0.5)
    known = {"outcome": dml.Known("zero"), "treatment": dml.Known("half")}
    changed = data.assign(y_z=data.y_z + (data.group == 0) * (2 * data.z - 1))
    before, after = (
        dml.plr("y_z ~ z | x1 + x2", x, learner=known, cluster="group", n_rep=1)
        .iate(learner=learner)
        .effects
        for x in (data, changed)
    )
    assert after[:6].to_numpy() == pytest.approx(before[:6].to_numpy(), abs=1e-3)
    assert (after - before)[6:].abs().max() > 0.01


def test_the_forests_errors_match_its_spread_over_samples():
    at = {"x1": [-1.0, 1.0], "x2": [0.0, 0.0], "x3": [0.0, 0.0]}
    found = [fitted(data=sample(800, 0, s)).iate(learner=FOREST).predict(at) for s in range(40)]
    found = pd.concat(found)
    assert np.sqrt(np.mean(found.se**2)) == pytest.approx(found.effect.std(), rel=0.35)
    assert ((found.lower < 1) & (found.upper > 1)).mean() > 0.87


@pytest.mark.parametrize("clustered", [False, True])
def test_the_size_and_the_power_of_the_tests(clustered):
    def rejects(spread, seed):
        data = sample(500, spread, seed).assign(group=np.arange(500) // 5)
        fit = fitted(data=data, learner="linear", cluster="group" if clustered else None)
        found = fit.iate(learner="linear")
        groups = found.sorted_groups(3).equality_test().pvalue
        return (
            np.array([found.calibration().pvalues["slope"], groups, *found.rate().pvalues]) < 0.05
        )

    assert (np.mean([rejects(0, seed) for seed in range(60)], axis=0) < 0.12).all()
    assert (np.mean([rejects(0.4, seed) for seed in range(15)], axis=0) > 0.7).all()


def test_effects_by_some_controls_average_over_the_others_without_overlap_weights():
    rng = np.random.default_rng(0)
    x, rare = rng.standard_normal(20_000), 1 * (rng.random(20_000) < 0.5)
    d = 1 * (rng.random(20_000) < 0.5 - 0.4 * rare)
    data = pd.DataFrame({"x": x, "rare": rare, "d": d, "y": d * (x + 2 * rare)})
    data["y"] += rng.normal(0, 0.3, 20_000)
    for model in (dml.irm, dml.plr):
        found = model("y ~ d | x + rare", data, **QUICK).iate("x", LinearRegression())
        assert found.predict({"x": [0, 1]}).effect.to_numpy() == pytest.approx([1, 2], abs=0.06)


def test_weights_count_as_repeated_rows_would():
    data = sample(6000)
    data["w"] = np.where(data.tau > 1, 3, 1)
    found = fitted(data=data, weights="w").iate("x3", "linear")
    assert found.effects.mean() == pytest.approx(1.5, abs=0.08)


@pytest.mark.parametrize("model", ["plr", "irm"])
def test_fixed_effects_do_not_flatten_the_effects(model):
    data = sample(6000).assign(unit=np.arange(6000) // (4 if model == "plr" else 12))
    found = fitted(model, data, absorb="unit", cluster="unit").iate(
        "I(x1 > 0) + x1 + x2 + x3", "linear"
    )
    assert found.effects.groupby(data.tau).mean().diff().iloc[1] == pytest.approx(2, abs=0.2)


def test_each_arm_has_its_own_effects():
    data = sample().assign(arm=np.random.default_rng(1).choice(["a", "b", "c"], 3000))
    data["y"] = data.y_z - data.tau * data.z + (data.arm == "b") * data.tau - (data.arm == "c")
    for model in (dml.irm, dml.plr):
        fit = model("y ~ arm | x1 + x2", data, **QUICK)
        with pytest.raises(dml.OptionError, match="Say which effect"):
            fit.iate()
        for name, truth in zip(fit.params.index, (data.tau, -1), strict=True):
            assert error(fit.iate(parameter=name).effects, truth) < 0.25


def test_an_experiment_without_controls_and_a_learner_without_weights():
    data = sample().assign(coin=np.random.default_rng(1).integers(2, size=3000))
    data["y"] = data.coin * data.tau + data.x3 / 2
    for fit in (
        dml.irm("y ~ coin | 1", data),
        dml.irm("y ~ coin | x1", data, estimand="att", **QUICK),
    ):
        found = fit.iate("x1", KNeighborsRegressor(100))
        assert error(found.effects, data.tau) < 0.3
        assert found.calibration().pvalues["slope"] < 1e-6


def test_new_rows_with_factors_transforms_and_gaps():
    data = sample().assign(sign=lambda x: np.where(x.x1 > 0, "up", "down"))
    data.index = data.index * 2 + 7
    data["gappy"] = data.x3.mask(data.x3 > 2)
    found = fitted(data=data).iate("sign + scale(gappy)")
    assert found.effects.isna().equals(data.gappy.isna())
    assert found.calibration().nobs == data.gappy.count()
    new = pd.DataFrame({"sign": ["up", None, "down"], "gappy": [0, 0, 1]}, index=list("abc"))
    for each in (found, pickle.loads(pickle.dumps(found))):
        effects = each.predict(new).effect
        assert effects.to_numpy() == pytest.approx([2, np.nan, 0], abs=0.2, nan_ok=True)
    with pytest.raises(dml.DataError, match="sideways"):
        found.predict({"sign": ["sideways"], "gappy": [0]})


def test_the_forest_does_not_depend_on_the_threads_or_on_the_other_new_rows():
    one, two = (fitted(n_jobs=k).iate(learner=FOREST) for k in (1, 2))
    new = sample(50, seed=2)
    assert one.effects.equals(two.effects)
    pd.testing.assert_frame_equal(one.predict(new)[:3], two.predict(new[:3]))


def test_what_has_no_individual_effects_is_refused():
    with pytest.raises(dml.OptionError, match="Fit the model without"):
        dml.plr("y_z ~ z + z:x1 | x1", sample(), **QUICK).iate(parameter="z")
    with pytest.raises(dml.OptionError, match="not `qte`"):
        dml.qte("y_z ~ z | x1", sample(), **QUICK).iate()
    with pytest.raises(dml.FormulaError, match="the outcome"):
        fitted().iate("y_z")


def test_the_forest_finds_no_differences_among_rows_that_are_alike():
    data = sample(800, 0).assign(sign=lambda x: x.x1 > 0)
    found = fitted(data=data).iate("sign", FOREST)
    assert found.rate().tvalues.abs().max() < 3
    assert found.sorted_groups().equality_test().pvalue > 0.005


def test_a_threshold_of_a_control_does_not_count_as_the_control():
    rng = np.random.default_rng(0)
    x = rng.choice([-2, -1, 1, 2], 20_000)
    d = 1 * (rng.random(20_000) < np.where(abs(x) == 2, 0.1, 0.5))
    data = pd.DataFrame({"x": x, "d": d, "y": 4 * d * (abs(x) - 1) + rng.standard_normal(20_000)})
    found = dml.irm("y ~ d | C(x)", data, **QUICK).iate("x > 0", "linear")
    assert found.effects.mean() == pytest.approx(2, abs=0.1)


def test_a_flat_learner_has_no_slope_and_the_summary_is_weighted():
    fit = fitted(data=sample().assign(w=lambda x: 1 + x.tau), weights="w")
    flat = fit.iate(learner="mean")
    assert "no differences" in str(flat)
    with pytest.raises(dml.DataError, match="no slope"):
        flat.calibration()
    mean = str(fit.iate()).split("Held-out effect")[1].split()[0]
    assert float(mean) == pytest.approx(1.5, abs=0.1)


def test_effects_are_saved_and_tabulated_by_their_calibration(tmp_path):
    found = dml.irm("y ~ d | .", dml.datasets.make_irm(), learner="lasso", n_rep=1).iate(
        "x1", "lasso"
    )
    found.save(tmp_path / "effects.json")
    assert str(dml.table(dml.load(tmp_path / "effects.json"))) == str(dml.table(found))
    assert found.predict({"x1": 0.5}).equals(found.predict({"x1": [0.5]}))


def test_an_effect_is_not_extrapolated_without_bound():
    data = dml.datasets.make_irm(2000)
    data["y"] += data.d * data.x1.clip(0) * data.x2.clip(0) * 3
    found = dml.irm("y ~ d | .", data, learner="boosting", n_rep=1).iate("x1 + x2")
    near, far = found.predict({"x1": [1.5, 1000], "x2": [1.5, 1000]})["effect"]
    assert 5 < near < 11 and far < 500


def test_rows_that_lack_a_control_keep_their_effects():
    data = dml.datasets.make_irm(2000, p=3).assign(g=lambda f: np.where(f.x3 > 0, "a", "b"))
    data.loc[::2, "x2"], data.loc[::5, "g"] = np.nan, None
    fit = dml.irm("y ~ d | x1 + x2 + g", data, missing="indicator", learner="linear", n_rep=1)
    found = fit.iate(learner="ridge")
    assert found.effects.notna().all() and found.calibration().nobs == 2000
    assert found.predict(data).effect.notna().equals(data[["x2", "g"]].notna().all(axis=1))
    with pytest.warns(dml.DataWarning, match="50% of the fit's rows lack"):
        assert fit.gate("x2 > 0").nobs == 1000
