"""Tests keep their size and their power with few treated units, clusters or events."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dmlformula as dml
from dmlformula.inference.covariance import Dependence

pytestmark = pytest.mark.usefixtures("quiet")

KEYS = {"unit": "unit", "time": "time", "n_jobs": 1}


def adopting(starts, periods, seed, drift=0.0):
    """No effect, and the treated drift by so much over all the periods."""
    unit, time = np.divmod(np.arange(len(starts) * periods), periods)
    start = np.array(starts)[unit]
    y = (
        np.random.default_rng(seed).standard_normal(len(unit))
        + drift * (start > 0) * time / periods
    )
    return {"unit": unit, "time": time, "y": y, "d": (start > 0) & (time >= start)}


def misses(result):
    band = result.conf_int(joint=True)
    return ((band[0] > 0) | (band[1] < 0)).any()


@pytest.mark.parametrize(
    ("starts", "periods"),
    [
        ([6] + [7] * 13 + [8] * 4 + [9] * 2 + [10] + [0] * 29, 11),
        ([11] * 5 + [0] * 45, 13),
        ([15] * 12 + [0] * 38, 16),
    ],
    ids=["castle", "5 treated", "12 treated"],
)
def test_the_test_of_parallel_trends(starts, periods):
    def rejects(seed, drift):
        cells = dml.did("y ~ d | 1", adopting(starts, periods, seed, drift), **KEYS)
        event = cells.aggregate("event")
        p_values = [
            cells.pretrend_test().pvalue,
            event.pretrend_test().pvalue,
            event.p_adjust().min(),
        ]
        return [*(p < 0.05 for p in p_values), misses(event)]

    assert np.mean([rejects(seed, 0) for seed in range(80)], axis=0).max() <= 0.11
    assert np.mean([rejects(seed, 3.5) for seed in range(20)], axis=0)[:2].min() >= 0.7


def test_a_large_cohorts_test_is_hotellings_on_the_changes():
    data = pd.DataFrame(adopting([4] * 300 + [0] * 300, 5, seed=0, drift=0.2))
    changes = data.pivot(index="unit", columns="time", values="y").diff(axis=1).to_numpy()[:, 1:4]
    treated, others = changes[:300], changes[300:]
    gap = treated.mean(axis=0) - others.mean(axis=0)
    statistic = gap @ np.linalg.solve((np.cov(treated.T) + np.cov(others.T)) / 300, gap)
    expected = stats.f.sf(statistic * 596 / (3 * 598), 3, 596)
    assert dml.did("y ~ d | 1", data, **KEYS).pretrend_test().pvalue == pytest.approx(
        expected, rel=0.02
    )


def test_many_restrictions_on_few_clusters():
    def rejects(seed, effect):
        rng, cluster = np.random.default_rng(seed), np.arange(300) % 14
        *d, y = rng.standard_normal((9, 300))
        data = {f"d{j}": d[j] for j in range(8)} | {"y": y + effect * sum(d), "g": cluster // 2}
        joint = dml.plr(f"y ~ {' + '.join(list(data)[:8])} | 1", data, cluster=cluster, n_jobs=1)
        groups = dml.plr("y ~ d0 | 1", data, cluster=np.arange(300) % 28, n_jobs=1).gate("g")
        return (
            joint.wald_test(np.eye(8)).pvalue < 0.05,
            misses(joint),
            groups.equality_test().pvalue < 0.05,
            misses(groups),
        )

    assert np.mean([rejects(seed, 0) for seed in range(100)], axis=0).max() <= 0.11
    assert np.mean([rejects(seed, 0.25) for seed in range(20)], axis=0)[:2].min() >= 0.7


def test_more_leads_than_treated_states_are_refused():
    data = pd.DataFrame(adopting([11] * 5 + [0] * 45, 12, seed=0))
    leads = {f"lead{k}": (data.unit < 5) & (data.time == k) for k in range(10)}
    formula = f"y ~ {' + '.join(leads)} | C(unit) + C(time)"
    result = dml.plr(formula, data.assign(**leads), cluster="unit")
    with pytest.raises(dml.OptionError, match="too few to test 10 restrictions"):
        result.wald_test(np.eye(10))


def firms_and_years(seed, shocks):
    rng, (firm, year) = np.random.default_rng(seed), np.divmod(np.arange(1200), 20)
    y, d = rng.standard_normal((2, 1200)) + shocks * (
        rng.standard_normal((2, 60))[:, firm] + rng.standard_normal((2, 20))[:, year]
    )
    return pd.DataFrame({"y": y, "d": d, "firm": firm, "year": year})


def test_two_way_errors_are_statsmodels():
    data = firms_and_years(0, 1.0)
    ours = dml.plr("y ~ d | 1", data, cluster=["firm", "year"], small_sample=False)
    groups = {"groups": data[["firm", "year"]].to_numpy()}
    peer = smf.ols("y ~ d", data).fit(cov_type="cluster", cov_kwds=groups)
    assert ours.bse["d"] == pytest.approx(peer.bse["d"] * np.sqrt(1198 / 1199))
    assert ours.df_resid == 19
    nested = data.assign(city=data.firm // 2)
    both, coarser = (dml.plr("y ~ d | 1", nested, cluster=c) for c in (["firm", "city"], "city"))
    assert both.bse["d"] == pytest.approx(coarser.bse["d"], rel=0.05)


@pytest.mark.parametrize("shocks", [0, 1])
def test_two_way_errors_match_the_spread(shocks):
    fits = [
        dml.plr("y ~ d | 1", firms_and_years(s, shocks), cluster=["firm", "year"])
        for s in range(150)
    ]
    spread = np.sqrt(np.mean([fit.params["d"] ** 2 for fit in fits]))
    assert 0.85 < np.mean([fit.bse["d"] for fit in fits]) / spread < 1.22


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_a_two_way_covariance_is_one_and_no_less_than_either_way(seed, count):
    rng = np.random.default_rng(seed)
    ways = np.arange(60) % 4, np.arange(60) % 5
    influence = rng.standard_normal((60, count)) * 10.0 ** rng.integers(-6, 6, count)
    both = Dependence(ways).covariance(influence)
    se = np.sqrt(np.diag(both))
    assert np.linalg.eigvalsh(both / np.outer(se, se))[0] > -1e-9
    for way in ways:
        assert (se**2 >= (1 - 1e-9) * np.diag(Dependence((way,)).covariance(influence))).all()


def test_two_way_folds_stop_at_ten():
    data = firms_and_years(0, 1.0).assign(x=np.sin(np.arange(1200)))
    result = dml.plr(
        "y ~ d | x", data, cluster=["firm", "year"], n_folds=20, learner="linear", n_rep=1
    )
    assert result.folds().nunique() == 100
    assert "10 x 10 folds (the most" in str(result)


@pytest.mark.parametrize("model", ["plr", "irm", "pliv", "iivm"])
def test_a_group_without_events_has_the_error_of_three(model):
    row = np.arange(1600)
    data = pd.DataFrame(
        {"d": row % 2, "z": row % 2, "g": row // 800, "y": (row > 800) & (row % 7 == 0)}
    )
    data["z"] = data.d.mask(row % 400 < 2, 1 - data.d)
    formula = "y ~ d | g" + (" | z" if "iv" in model else "")
    result = getattr(dml, model)(formula, data, learner="linear", n_rep=1)
    for derived in (result.gate("g"), result.cate("g")):
        assert derived.bse.iloc[0] == pytest.approx(np.sqrt(6) / 400, rel=0.05)


def test_many_dummies_on_a_common_outcome_keep_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(1 * (rng.random((2000, 11)) < 0.4), columns=[*"abcdefghijy"])
    terms = " + ".join("abcdefghij")
    peer = smf.ols(f"y ~ {terms}", data).fit(cov_type="HC0")
    np.testing.assert_allclose(dml.plr(f"y ~ {terms} | 1", data).bse, peer.bse[1:])
    curve = dml.irm("y ~ a | 1", data).cate(terms[4:])
    assert curve.bse.iloc[1:].max() < 2.2 * peer.bse.iloc[1:].max()


def robinson(design, fit):
    y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    return dml.solve_linear(y=design.y - y_hat, d=design.d - d_hat, z=design.d - d_hat)


@pytest.mark.parametrize("model", ["irm", "dose", "own score", "did"])
def test_a_small_arm_without_events(model):
    def rejects(seed, treated_rate):
        d = np.arange(1500) < 100
        y = np.random.default_rng(seed).random(1500) < np.where(d, treated_rate, 0.015)
        if model == "irm":
            return dml.irm("y ~ d | 1", {"y": y, "d": d}, n_jobs=1).pvalues.item() < 0.05
        if model != "did":
            data = {"y": y, "d": d * (1 + np.arange(1500) % 7 / 3)}
            call = dml.plr if model == "dose" else partial(dml.estimate, robinson)
            return call("y ~ d | 1", data, n_jobs=1).pvalues.item() < 0.05
        unit, time = np.divmod(np.arange(3000), 2)
        panel = {"y": y[unit] * time, "d": d[unit] * time, "unit": unit, "time": time}
        return dml.did("y ~ d | 1", panel, **KEYS).pvalues.item() < 0.05

    assert np.mean([rejects(seed, 0.015) for seed in range(100)]) <= 0.08
    assert np.mean([rejects(seed, 0.12) for seed in range(20)]) >= 0.8


def test_a_second_way_of_clustering_does_not_hide_that_groups_rest_on_few_clusters():
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(20 * 15 * 4) // 4, 15)
    data = {"y": rng.standard_normal(len(state)), "d": rng.standard_normal(len(state))}
    data |= {"state": state, "year": year}
    fit = dml.plr("y ~ d | 1", data, cluster=["state", "year"], n_rep=1)
    groups = fit.gate(state % 5)
    band = groups.conf_int(joint=True)
    # Each group has four states, and so at most three degrees of freedom, whatever the years.
    assert ((band[1] - groups.params) / groups.bse > stats.t.ppf(1 - 0.05 / 5, 3)).all()
