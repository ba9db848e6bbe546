"""Dose-response curves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import dmlformula as dml

GRID = np.array([-1.5, -0.5, 0.5, 1.5])


def simulated(n=3000, seed=0):
    """E[Y(d)] is 1 + sin(d). Those who take more also gain more, which biases an additive fit."""
    rng = np.random.default_rng(seed)
    x1, x2, v, u = rng.standard_normal((4, n))
    d = 0.7 * x1 + 0.3 * (x2**2 - 1) + v
    return pd.DataFrame({"y": np.sin(d) + d * x1 + x2**2 + u, "d": d, "x1": x1, "x2": x2})


DATA = simulated()


def test_the_curve_and_its_slope_where_effects_vary(tmp_path):
    found = dml.dose("y ~ d | x1 + x2", DATA, n_rep=1)
    curve = found.predict({"d": GRID})
    assert (abs(curve.effect - 1 - np.sin(GRID)) < 3 * curve.se).all()
    assert abs(found.params["d"] - np.cos(DATA.d).mean()) < 3 * found.bse["d"]
    additive = dml.plr("y ~ cr(d, df=6) | x1 + x2", DATA, n_rep=1).predict({"d": GRID})
    assert (abs(additive.effect - 1 - np.sin(GRID)) > 3 * additive.se).any()
    found.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(dml.load(tmp_path / "fit.json").predict({"d": GRID}), curve)
    assert (found.predict({"d": GRID}, joint=True).upper > curve.upper).all()


def test_without_controls_one_degree_of_freedom_is_a_line():
    found = dml.dose("y ~ d | 1", DATA, df=1, small_sample=False)
    peer = smf.ols("y ~ d", DATA).fit(cov_type="HC0")
    np.testing.assert_allclose([found.params["d"], found.bse["d"]], [peer.params.d, peer.bse.d])
    expected = peer.get_prediction(pd.DataFrame({"d": GRID})).summary_frame()[["mean", "mean_se"]]
    np.testing.assert_allclose(found.predict({"d": GRID})[["effect", "se"]], expected)


@pytest.mark.parametrize("basis", ["d + I(d**2)", "bs(d, degree=2, df=2)"])
def test_plr_on_a_basis_predicts_as_least_squares_does(basis):
    found = dml.plr(f"y ~ {basis} | 1", DATA)
    peer = smf.ols("y ~ d + I(d**2)", DATA).fit(cov_type="HC0")
    expected = peer.get_prediction(pd.DataFrame({"d": GRID})).summary_frame()[["mean", "mean_se"]]
    np.testing.assert_allclose(found.predict({"d": GRID})[["effect", "se"]], expected)
    assert found.plot().get_ylabel() == "Mean of y"


@pytest.mark.parametrize(("model", "d"), [(dml.dose, "d"), (dml.plr, "d + I(d**2)")])
def test_a_dose_outside_the_data_is_refused_and_a_missing_one_stays_missing(model, d):
    found = model(f"y ~ {d} | x1", DATA, learner="linear", n_rep=1)
    with pytest.raises(dml.DataError, match="The dose 9 lies outside the data"):
        found.predict({"d": [0, 9]})
    assert found.predict({"d": [0, np.nan]}).effect.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("y ~ I(d > 0) | x1", 500, "too few values"),
        ("y ~ d + x2 | x1", 500, "one numeric"),
        ("y ~ d | x1", 40, "too few for"),
    ],
)
def test_what_it_cannot_take(formula, rows, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.dose(formula, DATA[:rows], learner="linear")
