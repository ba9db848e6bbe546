"""Newey-West and Driscoll-Kraay errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS, PanelOLS
from support import assert_same

import dmlformula as dml

PLAIN = {"small_sample": False}
KEYS = {"unit": "unit", "time": "time"}


def series(n=400):
    from scipy.signal import lfilter

    x, v, u = lfilter([1], [1, -0.7], np.random.default_rng(0).standard_normal((3, n)))
    return pd.DataFrame(
        {"y": 2 * x + v + u, "d": x + v, "x": x, "t": pd.date_range("1990", periods=n, freq="MS")}
    )


def test_hac_without_controls_is_newey_west_in_any_row_order():
    data = series()
    peer = smf.ols("y ~ d + x", data).fit(cov_type="HAC", cov_kwds={"maxlags": 6})
    for ours in (
        dml.plr("y ~ d + x | 1", data, hac=6, **PLAIN),
        dml.plr("y ~ d + x | 1", data.sample(frac=1, random_state=0), hac=6, time="t", **PLAIN),
    ):
        np.testing.assert_allclose(ours.cov_params(), peer.cov_params().iloc[1:, 1:])


def test_a_dropped_period_stays_a_gap(quiet):
    data = series()
    every_other = data.assign(y=data.y.mask(data.index % 2 == 1))
    assert_same(
        dml.plr("y ~ d | 1", every_other, hac=1, **PLAIN), dml.plr("y ~ d | 1", every_other)
    )


def test_time_series_folds_are_consecutive_with_a_gap():
    folds = dml.plr("y ~ d | x", series(), hac=7)._run.folds(0)
    for k in range(5):
        np.testing.assert_array_equal(folds.test_rows(k), np.arange(80 * k, 80 * k + 80))
        distance = np.abs(np.arange(400)[:, None] - folds.test_rows(k)).min(axis=1)
        np.testing.assert_array_equal(folds.train_rows(k), np.flatnonzero(distance > 7))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f, {"unit": "t"}, "needs `time=`"),
        (lambda f: f, {"hac": -1}, "`hac` must be"),
        (lambda f: f, {"hac": 400}, "needs more than 399 periods"),
        (lambda f: f, {"hac": 2, "cluster": np.arange(400) // 10}, "cannot be combined"),
        (lambda f: f.assign(t=f.t.dt.year), {"hac": 2, "time": "t"}, "`1990` has several rows"),
        (lambda f: f[::-1].set_index("t"), {"hac": 2}, "Sort the data by time"),
        (lambda f: f[f.index % 3 > 0], {"hac": 2, "time": "t"}, "some periods have no row"),
        (lambda f: f[::-1], {"hac": 2, "time": "t"}, "Sort the data by time"),
    ],
)
def test_a_bad_time_series(change, options, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.plr("y ~ d | x + y.shift()", change(series()), learner="linear", **options)


def test_with_an_instrument_it_is_linearmodels_kernel():
    data = series().assign(z=lambda f: f.d + np.sin(np.arange(400)))
    peer = IV2SLS.from_formula("y ~ 1 + [d ~ z]", data).fit(cov_type="kernel", bandwidth=5)
    ours = dml.pliv("y ~ d | 1 | z", data.sample(frac=1, random_state=0), time="t", hac=5, **PLAIN)
    np.testing.assert_allclose(ours.params["d"], peer.params["d"])
    np.testing.assert_allclose(ours.bse["d"], peer.std_errors["d"])


@pytest.mark.parametrize("lags", [0, 3])
def test_in_a_panel_it_is_linearmodels_driscoll_kraay(lags):
    data = dml.datasets.make_panel(20, periods=40, p=3).sample(frac=1, random_state=0)
    indexed, kernel = data.set_index(["unit", "time"]), {"cov_type": "kernel", "bandwidth": lags}
    pooled = PanelOLS.from_formula("y ~ 1 + d", indexed).fit(**kernel, debiased=False)
    ours = dml.plr("y ~ d | 1", data, **KEYS, hac=lags, **PLAIN)
    assert ours.bse["d"] == pytest.approx(pooled.std_errors["d"])
    assert f"Driscoll-Kraay, {lags} lags" in str(ours)

    model = PanelOLS.from_formula("y ~ d + EntityEffects + TimeEffects", indexed)
    peer = model.fit(**kernel, debiased=False)
    for ours in (
        dml.plr("y ~ d | 1", data, **KEYS, absorb="unit + time", hac=lags, **PLAIN),
        dml.plpr("y ~ d | 1", data, **KEYS, approach="within", hac=lags, **PLAIN),
    ):
        assert ours.params["d"] == pytest.approx(peer.params["d"])
        assert ours.bse["d"] == pytest.approx(peer.std_errors["d"])


def test_the_small_sample_factor_and_degrees_of_freedom_are_those_of_the_matrices():
    data = series(60).drop([7, 8, 30]).reindex(range(60))
    t = np.flatnonzero(data.y.notna())
    km = (1 - np.abs(t[:, None] - t) / 5).clip(0) @ (np.eye(57) - 1 / 57)
    ours, plain = (dml.plr("y ~ d | 1", data, hac=4, small_sample=x) for x in (True, False))
    assert (plain.bse["d"] / ours.bse["d"]) ** 2 == pytest.approx(np.trace(km) / 57)
    assert ours.df["d"] == pytest.approx(np.trace(km) ** 2 / np.trace(km @ km))


def test_shocks_that_units_share_need_driscoll_kraay():
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        unit, time = np.divmod(np.arange(15 * 60), 60)
        d, u = rng.standard_normal((2, 60))[:, time] + rng.standard_normal((2, 900))
        data = pd.DataFrame({"y": 0.5 * d + u, "d": d, "unit": unit, "time": time})
        fits = [dml.plr("y ~ d | 1", data, **KEYS, hac=2)]
        with pytest.warns(dml.ClusterWarning):
            fits.append(dml.plr("y ~ d | 1", data, **KEYS))
        covered.append([low < 0.5 < high for low, high in (x.conf_int().iloc[0] for x in fits)])
    kernel, clustered = np.mean(covered, axis=0)
    assert kernel > 0.88 and clustered < 0.7


def test_a_series_has_newey_west_errors_by_default():
    assert_same(*(dml.plr("y ~ d | 1", series(), time="t", hac=hac) for hac in (None, 10)))


def test_a_table_shows_no_clusters_for_a_series():
    assert "Clusters" not in str(dml.table(dml.plr("y ~ d | 1", series(), time="t")))
