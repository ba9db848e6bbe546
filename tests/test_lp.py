"""Local projections."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS
from support import assert_same

import dmlformula as dml

SERIES = dml.datasets.make_series(400)
TRUTH = np.array([*SERIES.attrs["response"].values()])


def panel(units, periods, root, seed=0):
    rng = np.random.default_rng(seed)
    own, y, frames = rng.standard_normal(units), 0, []
    for t in range(-20, periods):
        d = own + np.sin(t) + rng.standard_normal(units)
        y = root * y + 0.5 * d + own + np.sin(t) + rng.standard_normal(units)
        frames.append(pd.DataFrame({"unit": range(units), "time": t, "y": y, "d": d}))
    return pd.concat(frames[20:], ignore_index=True)


def test_without_controls_each_horizon_is_least_squares_with_newey_west():
    data = SERIES.assign(shock=SERIES.shock.mask(SERIES.time > 380))
    options = {"time": "time", "horizons": 3, "lags": 0, "hac": 5, "small_sample": False}
    ours = dml.lp("y ~ shock | 1", data.sample(frac=1, random_state=0), **options)
    for h in range(4):
        peer = smf.ols("ahead ~ shock", data.assign(ahead=data.y.shift(-h)))
        peer = peer.fit(cov_type="HAC", cov_kwds={"maxlags": 5})
        assert ours.params.iloc[h] == pytest.approx(peer.params["shock"])
        assert ours.bse.iloc[h] == pytest.approx(peer.bse["shock"])


def test_with_the_mean_as_learner_it_is_near_linear_lp_iv():
    data = SERIES.assign(z=SERIES.shock + np.random.default_rng(1).standard_normal(400))
    ours = dml.lp("y ~ shock | state | z", data, time="time", horizons=2, lags=2, learner="mean")
    past = pd.concat([data.shift(k).add_suffix(str(k)) for k in (1, 2)], axis=1)
    past = past.drop(columns=["time1", "time2"]).assign(one=1, state=data.state)
    for h in range(3):
        rows = slice(2, 400 - h)
        peer = IV2SLS(*(x[rows] for x in (data.y.shift(-h), past, data.shock, data.z))).fit()
        assert abs(ours.params.iloc[h] - peer.params["shock"]) < 0.1 * peer.std_errors["shock"]
    assert "First stage: F =" in str(ours)


@pytest.mark.parametrize("learner", ["auto", "forest"])
def test_a_series_in_levels_with_nonlinear_confounding(learner):
    data = dml.datasets.make_series(1000).eval("y = y + 3 * time")
    result = dml.lp("y ~ shock | state", data, time="time", horizons=4, lags=2, learner=learner)
    low, high = result.conf_int(joint=True).T.to_numpy()
    assert ((low < TRUTH[:5]) & (TRUTH[:5] < high)).all() and result.bse.iloc[0] < 0.05
    linear = dml.lp("y ~ shock | state", data, time="time", horizons=0, learner="linear")
    assert linear.conf_int().iloc[0, 0] > TRUTH[0]


def test_a_missing_period_is_a_gap(quiet):
    gaps, options = [50, 51, 200], {"time": "time", "horizons": 3, "learner": "lasso"}
    absent = dml.lp("y ~ shock | state", SERIES.drop(gaps), **options)
    blank = dml.lp("y ~ shock | state", SERIES.assign(y=SERIES.y.drop(gaps)), **options)
    assert absent.nobs == blank.nobs == 400 - 3 - 3 * 4
    np.testing.assert_allclose(absent.params, blank.params)


@pytest.mark.parametrize(("units", "periods", "root"), [(2000, 10, 0.8), (20, 60, 1)])
def test_a_panel_has_no_bias_from_its_fixed_effects(units, periods, root):
    options = {"horizons": 4, "lags": 1, "learner": "linear", "n_rep": 1}
    result = dml.lp("y ~ d | 1", panel(units, periods, root), unit="unit", time="time", **options)
    assert (abs(result.params - 0.5 * root ** np.arange(5)) < 3 * result.bse).all()
    assert result.bse.max() < 0.15
    assert ("Driscoll-Kraay" in str(result)) == (periods > 20)


def test_two_shocks_are_plotted_and_saved(tmp_path):
    formula = "y ~ shock + shock:I(state > 0) | state"
    result = dml.lp(formula, SERIES, time="time", horizons=2, learner="lasso")
    assert list(result.params.index[2:4]) == ["shock:horizon[2]", "shock:I(state > 0):horizon[0]"]
    result.save(tmp_path / "lp.json")
    assert_same(loaded := dml.load(tmp_path / "lp.json"), result)
    lines = loaded.plot().lines
    np.testing.assert_allclose([*lines[1].get_ydata(), *lines[2].get_ydata()], result.params)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ shock | 1", {"horizons": 400}, "span only 400 periods"),
        ("y ~ shock | 1", {"horizons": 390}, "too short for horizon"),
        ("y ~ shock | 1", {"lags": 395}, "Lower `lags`"),
        ("y ~ shock | state.shift()", {}, "Use `lag`"),
        ("y ~ shock | lead(y)", {}, "later outcome"),
        ("y ~ np.sin(time) | 1", {}, "controls determine the treatment"),
        ("y ~ shock | 1", {"learner": {"treatment": dml.Known("state")}}, "cannot take `Known`"),
    ],
)
def test_errors_name_the_cause(formula, options, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.lp(formula, SERIES, time="time", **{"learner": "linear"} | options)
