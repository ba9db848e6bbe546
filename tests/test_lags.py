"""``lag``, ``lead`` and ``diff``, against a merge by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import dmlformula as dml

pytestmark = pytest.mark.usefixtures("quiet")
KEYS = {"unit": "unit", "time": "when"}
PANEL = dml.datasets.make_panel(30, periods=14, p=3)


def dates(frequency, **options):
    return lambda t: pd.date_range("1999-10-01", periods=15, freq=frequency, **options)[t]


CALENDARS = {
    "years": lambda t: 1990 + t,
    "censuses": lambda t: 1850 + 10 * t,
    "rounded fractions": lambda t: (2000 + t / 12).round(3),
    "numbers as text": lambda t: (t + 3).astype(str),
    "yyyymm": lambda t: dates("MS")(t).strftime("%Y%m").astype(int),
    "yyyyq": lambda t: 10 * (2000 + t // 4) + t % 4 + 1,
    "yyyymmdd": lambda t: dates("ME")(t).strftime("%Y%m%d").astype(int),
    "quarters as text": lambda t: dates("QS")(t).to_period("Q").astype(str),
    "months as text": lambda t: dates("MS")(t).strftime("%Y-%m"),
    "periods": lambda t: dates("MS")(t).to_period("M"),
    "summer time": dates("3D", tz="Europe/Berlin"),
    "ordered": lambda t: pd.Categorical.from_codes(t, list("zyxwvutsrqponml"), ordered=True),
    **{name: dates(name) for name in ("YE", "2QS", "BME", "W", "28D", "D", "h")},
}


def merged(data, k):
    return data.merge(data.assign(time=data.time + k), "left", ["unit", "time"], suffixes=["_", ""])


@pytest.mark.parametrize("calendar", CALENDARS)
def test_any_calendar_with_a_missing_period(calendar):
    data = PANEL[PANEL.time != 6].sample(frac=0.9, random_state=0).reset_index(drop=True)
    data["when"] = CALENDARS[calendar](data.time.to_numpy())
    by_hand = dml.plr("y ~ a | 1", data.assign(a=merged(data, 2).d), cluster="unit")
    ours = dml.plr("y ~ lag(d, 2) | 1", data, **KEYS)
    assert ours.nobs == by_hand.nobs
    assert_same(ours, by_hand)


@given(st.integers(0, 1000), st.integers(1, 4), st.floats(0.6, 1), st.booleans())
def test_any_order_and_gaps(seed, k, share, as_polars):
    data = PANEL.sample(frac=share, random_state=seed).reset_index(drop=True)
    data["x1"] = data.x1.mask(data.index % 17 == 0)
    columns = {"a": merged(data, k).x1, "b": merged(data, -k).x2, "c": data.d - merged(data, k).d}
    by_hand = dml.plr("y ~ a + b + c | 1", data.assign(**columns), cluster="unit")
    data = pl.from_pandas(data) if as_polars else data
    formula = "y ~ lag(x1, k) + lead(x2, k) + diff(d, k) | 1"
    assert_same(dml.plr(formula, data, unit="unit", time="time"), by_hand)


def test_weekends_and_holidays_are_no_gaps_but_a_missing_month_is():
    days = pd.bdate_range("2020", periods=120).delete([10, 31, 32, *range(60, 80)])
    data = pd.DataFrame({"t": days, "y": np.sin(np.arange(97)), "d": np.cos(np.arange(97) ** 2)})
    assert dml.plr("y ~ lag(d) | 1", data, time="t").nobs == 95


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("lag(d, range(1, 3))", ["a", "b"]),
        ("lag(d, [1, 2])", ["a", "b"]),
        ("lag(lag(d))", ["b"]),
        ("lag(d, offset=2)", ["b"]),
        ("lag(diff(d))", ["I(a - b)"]),
        ("center(lag(d))", ["a"]),
        ("lag(d > 1)", ["I(a > 1)"]),
        ("lag(C(d > 1))", ["I(a > 1)"]),
        ("bs(lag(d), df=3)", ["bs(a, df=3)"]),
    ],
)
def test_inside_and_around_other_calls(term, columns):
    data = PANEL.assign(a=merged(PANEL, 1).d, b=merged(PANEL, 2).d)
    by_hand = dml.plr(f"y ~ {' + '.join(columns)} | 1", data, cluster="unit")
    assert_same(dml.plr(f"y ~ {term} | 1", PANEL[::-1], unit="unit", time="time"), by_hand)


@pytest.mark.parametrize(
    ("data", "controls", "message"),
    [
        (PANEL, "lag(x1, 14)", r"lag\(x1, 14\).*span only 14 periods"),
        (PANEL, "lead(x1, 10**20)", "whole number"),
        (PANEL, "lag(x1, 1.5)", "whole number"),
        (pd.concat([PANEL, PANEL[16:17]]), "lag(x1)", "such as unit `1` in `3`"),
        (PANEL.assign(time=PANEL.time**2), "lag(x1)", "ordered=True"),
        (PANEL[::-1], "diff(y)", "reads the same row's"),
        (PANEL[::-1], "I(y - lag(y))", "reads the same row's"),
        (PANEL, "x1.shift()", r"use `lag\(x\)`"),
        (PANEL.sample(frac=0.6, random_state=0), "lag(y) + C(unit)", "Anderson and Hsiao"),
    ],
)
def test_errors_name_the_cause(data, controls, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.plr(f"y ~ d | {controls}", data, unit="unit", time="time", learner="linear")


def test_the_other_panel_models_follow_the_time_too():
    data = PANEL.assign(a=merged(PANEL, 1).x1, on=1 * ((PANEL.unit % 2 == 0) & (PANEL.time > 9)))
    options = {"unit": "unit", "time": "time", "learner": "linear", "n_rep": 1}
    for model, treatment in ((dml.plpr, "d"), (dml.did, "on")):
        ours = model(f"y ~ {treatment} | lag(x1)", data[::-1], **options)
        assert_same(ours, model(f"y ~ {treatment} | a", data, **options))


def _noise_panel(units=600, periods=6):
    rng = np.random.default_rng(0)
    u, t = np.divmod(np.arange(units * periods), periods)
    x, e, z = rng.standard_normal((3, len(u)))
    return pd.DataFrame({"u": u, "t": t, "x": x, "e": e, "d": 1 * (z > 0), "y": (z > 0) + e})


_KEYS = {"unit": "u", "time": "t", "learner": "linear", "n_rep": 1}


def test_a_comparison_on_a_missing_lag_is_missing(quiet):
    data = _noise_panel().assign(before=lambda f: f.groupby("u").x.shift())
    found, expected = (dml.plr(f"y ~ I({x} > 0) | d", data, **_KEYS) for x in ("lag(x)", "before"))
    assert (found.nobs, found.params.item()) == (expected.nobs, expected.params.item())


def test_a_rule_reads_the_lag_and_never_the_outcome():
    fit = dml.plr("y ~ d | x + lag(y)", _noise_panel().eval("y = e"), **_KEYS)
    rule = fit.policy(depth=1, cost=0)
    assert " y <=" not in str(rule)
    assert abs(rule.value.tvalues).max() < 3.5
    for later in ("diff(y) > 0", "lead(y) > 0", "lag(y, -1) > 0"):
        with pytest.raises(dml.FormulaError, match="is the outcome"):
            fit.evaluate(later)
    assert fit.evaluate("lag(y) > 0").nobs == fit.nobs


@pytest.mark.parametrize("step", ["10D", "30D", "45D", "36h"])
def test_evenly_spaced_dates_are_consecutive_periods(step):
    data = _noise_panel(1, 300).assign(date=pd.date_range("1980", periods=300, freq=step))
    found, expected = (
        dml.plr("y ~ lag(d, 2) | x", data, time=time, learner="linear") for time in ("date", "t")
    )
    assert (found.nobs, found.params.item()) == (expected.nobs, expected.params.item())


@pytest.mark.parametrize("absorb", ["s^t", "u[t]"])
def test_local_projections_take_effects_that_hold_the_usual_ones(absorb, quiet):
    data = _noise_panel(300, 12).eval("s = u % 25")
    found = dml.lp("y ~ d | x", data, horizons=1, lags=1, absorb=absorb, **_KEYS)
    assert abs(found.params.iloc[0] - 1) < 3 * found.bse.iloc[0]


def test_did_takes_no_later_outcome_and_no_adopter_for_never_treated(quiet):
    data = _noise_panel(1500).assign(g=lambda f: np.array([0, 4, 5])[f.u % 3])
    data["d"] = 1 * ((data.g > 0) & (data.t >= data.g))
    data["y"] = data.d + data.e + 2 * ((data.g > 0) & (data.t == data.g - 1))
    for later in ("lead(y)", "diff(y)"):
        with pytest.raises(dml.FormulaError, match="later outcome"):
            dml.did(f"y ~ d | {later}", data, **_KEYS)
    data.loc[(data.g == 5) & (data.t == 5) & (data.u % 2 == 0), "y"] = np.nan
    found = dml.did("y ~ d | x", data, anticipation=1, **_KEYS)
    assert abs(found.params["ATT(4, 4)"] - 1) < 3 * found.bse["ATT(4, 4)"]
