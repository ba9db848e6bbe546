"""The partially linear panel model."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels import PanelOLS
from sklearn.linear_model import LinearRegression
from support import assert_same

import dmlformula as dml

KEYS = {"unit": "unit", "time": "time"}
PANEL = dml.datasets.make_panel(300, p=3)
GAPPY = PANEL.sample(frac=0.8, random_state=0).assign(w=lambda f: 1 + f.unit % 3)
every_approach = pytest.mark.parametrize("approach", ["fd", "cre", "within"])


def within(formula, data, weights=None):
    indexed = data.set_index(["unit", "time"])
    model = PanelOLS.from_formula(formula, indexed, weights=indexed[weights] if weights else None)
    return model.fit(
        cov_type="clustered",
        cluster_entity=True,
        debiased=False,
        auto_df=False,
        count_effects=False,
    )


@pytest.mark.parametrize("approach", ["cre", "within"])
@pytest.mark.parametrize("time_effects", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
def test_without_controls_it_is_the_within_estimator(approach, time_effects, weights):
    ours = dml.plpr(
        "y ~ d + x1 | 1",
        GAPPY,
        **KEYS,
        approach=approach,
        time_effects=time_effects,
        weights=weights,
        small_sample=False,
    )
    peer = within("y ~ d + x1 + EntityEffects" + " + TimeEffects" * time_effects, GAPPY, weights)
    np.testing.assert_allclose(ours.params, peer.params, rtol=1e-7)
    np.testing.assert_allclose(
        ours.bse, peer.std_errors * np.sqrt(1 + 1 / ours.df_resid), rtol=1e-6
    )


def test_first_differences_never_span_a_gap():
    changes = (
        GAPPY.sort_values(["unit", "time"])
        .pipe(lambda f: f.groupby("unit").diff().assign(t=f.time))
        .query("time == 1")
    )
    ours = dml.plpr("y ~ d | 1", GAPPY, **KEYS)
    assert ours.params["d"] == pytest.approx(smf.ols("y ~ d + C(t)", changes).fit().params["d"])
    assert ours.nobs == len(changes)


@every_approach
def test_a_period_without_a_usable_row_is_an_absent_period(approach, quiet):
    blank, absent = PANEL.assign(y=PANEL.y.mask(PANEL.time == 3)), PANEL[PANEL.time != 3]
    fits = [dml.plpr("y ~ d | 1", data, **KEYS, approach=approach) for data in (blank, absent)]
    assert_same(*fits)
    assert "no usable row: `3`" in str(fits[0])
    assert ("unevenly spaced" in str(fits[0])) == (approach == "fd")


@every_approach
def test_least_squares_is_close_to_the_within_estimator(approach):
    ours = dml.plpr(
        "y ~ d | x1 + x2 + x3 + x1:x3", GAPPY, **KEYS, approach=approach, learner="linear"
    )
    peer = within("y ~ d + x1 + x2 + x3 + x1:x3 + EntityEffects + TimeEffects", GAPPY)
    assert (
        abs(ours.params["d"] - peer.params["d"])
        < (1.5 if approach == "fd" else 0.25) * ours.bse["d"]
    )


@every_approach
def test_the_default_removes_nonlinear_confounding(approach):
    data = dml.datasets.make_panel(1000, periods=6, p=3).sample(frac=0.9, random_state=0)
    result = dml.plpr("y ~ d | .", data, **KEYS, approach=approach, n_rep=1)
    assert abs(result.params["d"] - 0.5) < 3 * result.bse["d"]
    assert within("y ~ d + x1 + x2 + x3 + EntityEffects + TimeEffects", data).params["d"] > 0.6
    assert result.folds().groupby(data.unit).nunique().max() == 1
    assert len(result.gate(data.unit % 2).params) == 2
    with pytest.raises(dml.DataError, match="`x1` changes within units"):
        result.gate("I(x1 > 0)")


@pytest.mark.filterwarnings("ignore:::doubleml", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("approach", "theirs"), [("fd", "fd_exact"), ("cre", "cre_general"), ("within", "wg_approx")]
)
def test_doublemls_panel_model_is_near(doubleml, approach, theirs):
    """Its folds differ, and it has no time effects."""
    data = doubleml.DoubleMLPanelData(
        PANEL, "y", "d", t_col="time", id_col="unit", x_cols=["x1", "x2", "x3"], static_panel=True
    )
    np.random.seed(0)  # noqa: NPY002
    peer = doubleml.DoubleMLPLPR(
        data, LinearRegression(), LinearRegression(), approach=theirs
    ).fit()
    ours = dml.plpr(
        "y ~ d | .", PANEL, **KEYS, approach=approach, time_effects=False, learner="linear"
    )
    assert abs(ours.params["d"] - peer.coef[0]) < 0.25 * peer.se[0]
    assert ours.bse["d"] == pytest.approx(peer.se[0], rel=0.05)


@every_approach
def test_the_form_of_the_keys_does_not_matter(approach):
    def fit(data):
        return dml.plpr(
            "y ~ d | x1 + x2", data, **KEYS, approach=approach, learner="lasso", n_rep=1
        )

    dates = pd.to_datetime((PANEL.time + 2000).astype(str))
    words = pd.Categorical.from_codes(
        PANEL.time - 1, ["one", "two", "three", "four", "five"], ordered=True
    )
    for time in (
        dates,
        dates.dt.strftime("%Y-%m-%d"),
        dates.dt.to_period("Y"),
        words,
        (PANEL.time * 5).astype(str),
    ):
        assert_same(fit(PANEL.assign(time=time)), fit(PANEL), 0)
    assert_same(fit(PANEL.set_index(["unit", "time"])), fit(PANEL), 0)


@every_approach
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.concat([PANEL, PANEL[7:8]]), {}, "repeat a unit and period, such as unit `1` in `3`"),
        (PANEL.assign(d=np.sin(PANEL.unit)), {}, "fixed effects absorb `d`"),
        (PANEL.assign(d=np.sin(PANEL.unit) + PANEL.time**2), {}, "fixed effects absorb `d`"),
        (PANEL.assign(d=np.sin(PANEL.unit) + PANEL.x1), {}, "controls determine the treatment"),
        (PANEL.assign(time="t" + PANEL.time.astype(str)), {}, "order is unclear"),
        (PANEL.assign(unit=np.arange(1500)), {}, "Fewer than 3 units"),
        (PANEL, {"cluster": "time"}, "`time` changes within units"),
        (PANEL, {"unit": "units"}, "Did you mean `unit`"),
        (PANEL, {"formula": "y ~ d | x1.shift()"}, "from one unit into the next"),
    ],
)
def test_a_bad_panel(approach, data, options, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.plpr(
            data=data,
            approach=approach,
            learner="linear",
            **KEYS | {"formula": "y ~ d | x1 + x2"} | options,
        )


@every_approach
@pytest.mark.parametrize("periods", [8, 60])
def test_staggered_entry_with_a_trending_control(approach, periods):
    rng = np.random.default_rng(0)
    unit, time = np.divmod(np.arange(300 * periods), periods)
    entry = rng.integers(0, periods - 2, 300)[unit]
    x = 8 * time / periods + rng.standard_normal(len(unit))
    d = x + 16 * entry / periods + rng.standard_normal(len(unit))
    y = d + x + 16 * entry / periods + rng.standard_normal(len(unit))
    data = pd.DataFrame({"y": y, "d": d, "x": x, "unit": unit, "time": time})[time >= entry]
    for learner in ("linear", "auto"):
        result = dml.plpr("y ~ d | x", data, **KEYS, approach=approach, learner=learner, n_rep=1)
        assert abs(result.params["d"] - 1) < 3 * result.bse["d"]
