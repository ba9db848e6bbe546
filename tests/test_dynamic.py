"""Panels with instruments and with lags of the outcome."""

import numpy as np
import pandas as pd
import pytest
from linearmodels import IV2SLS
from linearmodels.datasets import wage_panel
from support import assert_same

import dmlformula as dml

KEYS = {"unit": "unit", "time": "time", "n_rep": 1}


def dynamic(units=400, periods=7, seed=0, root=0.5, serial=0.0, endogeneity=0.0, curved=False):
    """The effect of d is 1. It responds to the last outcome, and z moves it."""
    rng = np.random.default_rng(seed)
    own, frames = rng.standard_normal(units), []
    y, u = own, 0
    for t in range(-15, periods):
        x, z, v, e = rng.standard_normal((4, units))
        g, u = x**2 if curved else x, serial * u + e
        d = own + g + z + v + endogeneity * e - 0.2 * root * y
        y = root * y + d + g + own + u
        frames.append(
            pd.DataFrame({"unit": range(units), "time": t, "y": y, "d": d, "x": x, "z": z})
        )
    return pd.concat(frames[15:], ignore_index=True)


def two_stage(formula, data):
    before = data.groupby("unit").shift()
    changes = (data - before).assign(unit=data.unit, time=data.time, d1=before.d)
    changes["y2"] = data.groupby("unit").y.shift(2)
    changes["dy1"] = before.y - changes.y2
    changes = changes.dropna(subset=["y2" if "y2" in formula else "y"])
    model = IV2SLS.from_formula(formula, changes)
    return model.fit(cov_type="clustered", clusters=changes.unit)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y ~ d | 1 | z", "y ~ C(time) + [d ~ z]"),
        ("y ~ d | lag(y)", "y ~ C(time) + [d + dy1 ~ d1 + y2]"),
        ("y ~ d + lag(y) | 1", "y ~ C(time) + [d + dy1 ~ d1 + y2]"),
        ("y ~ d + lag(y) | 1 | z", "y ~ C(time) + [d + dy1 ~ z + y2]"),
        ("y ~ d | lag(y) | z + lag(y, 2)", "y ~ C(time) + [d + dy1 ~ z + y2]"),
    ],
)
def test_without_controls_it_is_two_stage_least_squares_in_differences(ours, theirs, quiet):
    data = dynamic()
    result = dml.plpr(ours, data.sample(frac=1, random_state=0), **KEYS, small_sample=False)
    peer, count = two_stage(theirs, data), len(result.params)
    if "lag(y, 2)" in ours:
        # The written lag costs the differences one more period.
        peer = two_stage(theirs, data[data.time > 0])
    np.testing.assert_allclose(result.params, peer.params[-count:], rtol=1e-6)
    np.testing.assert_allclose(result.bse, peer.std_errors[-count:] * (400 / 399) ** 0.5, 1e-6)


@pytest.mark.parametrize("approach", ["fd", "cre", "within"])
def test_an_instrument_under_nonlinear_confounding(approach):
    data = dynamic(root=0, endogeneity=1, curved=True)
    result = dml.plpr("y ~ d | x | z", data, **KEYS, approach=approach)
    assert abs(result.params["d"] - 1) < 3 * result.bse["d"] < 0.1
    assert result.first_stage["F"].item() > 100
    assert len(result.gate(data.unit % 2).params) == 2


def test_a_lag_under_nonlinear_confounding():
    result = dml.plpr("y ~ d | x + lag(y)", dynamic(800, curved=True), **KEYS)
    assert (abs(result.params - [1, 0.5]) < 3 * result.bse).all() and result.bse.max() < 0.1
    assert list(result.params.index) == ["d", "lag(y)"]


def test_size_and_power_of_the_test_for_serial_correlation(quiet):
    def rejects(seed, serial):
        data = dynamic(300, seed=seed, serial=serial)
        text = str(dml.plpr("y ~ d | lag(y)", data, **KEYS))
        return float(text.partition("in the errors: p")[2].split()[1].rstrip(".")) < 0.05

    assert 1 <= sum(rejects(seed, 0) for seed in range(100)) <= 10
    assert sum(rejects(seed, -0.5) for seed in range(20)) >= 16


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ d | x + lead(y)", {}, "Remove a lead"),
        ("y ~ d | x + lag(y)", {"approach": "within"}, "approach='fd'"),
        ("y ~ d | x + lag(y)", {"absorb": "unit[time]"}, "slopes by `unit`"),
        ("y ~ d | x | lag(y)", {}, "two or more periods back"),
    ],
)
def test_what_cannot_be_instrumented_is_refused(formula, options, message):
    with pytest.raises(dml.IdentificationError, match=message):
        dml.plpr(formula, dynamic(50), **KEYS, learner="linear", **options)


def test_the_within_estimate_is_shown_where_it_differs():
    def shown(data):
        return "linear within estimate" in str(dml.plpr("y ~ d | 1", data, **KEYS))

    def panel(seed, delayed):
        rng, (unit, time) = np.random.default_rng(seed), np.divmod(np.arange(1200), 6)
        d = rng.standard_normal((200, 7)).cumsum(axis=1)
        y = (d[:, 1:] + delayed * d[:, :-1]).ravel() + rng.standard_normal(1200)
        return pd.DataFrame({"unit": unit, "time": time, "y": y, "d": d[:, 1:].ravel()})

    assert sum(shown(panel(seed, 0)) for seed in range(100)) <= 10
    assert all(shown(panel(seed, 0.4)) for seed in range(10))


def test_the_union_premium_shows_both_estimates():
    data = wage_panel.load()
    keys = {"unit": "nr", "time": "year", "learner": "linear"}
    result = dml.plpr("lwage ~ union | married + expersq", data, **keys)
    # Wooldridge's Introductory Econometrics, table 14.2, has 0.080 for fixed effects.
    assert "linear within estimate of `union` is 0.08 " in str(result)
    assert_same(result, dml.plpr("lwage ~ union | married + expersq", data[::-1], **keys))
