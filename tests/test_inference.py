"""Intervals cover, by short simulations, and joint inference matches its closed forms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import assert_same, fit, survey

import dmlformula as dml
from dmlformula.inference import intervals
from dmlformula.inference.repetitions import combine

pytestmark = pytest.mark.usefixtures("quiet")

QUICK = {"learner": "linear", "n_rep": 1, "n_jobs": 1}


def covers(limits, truth):
    return bool(((limits[0] <= truth) & (truth <= limits[1])).all())


def test_clustered_intervals_cover_where_plain_ones_do_not():
    hits = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        c = np.repeat(np.arange(50), 8)
        x, v, u = rng.standard_normal((3, 50))[:, c] + 0.5 * rng.standard_normal((3, 400))
        data = {"y": 2 * x + v + u, "d": x + v, "x": x, "c": c}
        hits.append(
            [
                covers(dml.plr("y ~ d | x", data, cluster=by, **QUICK).conf_int(), 1)
                for by in ("c", None)
            ]
        )
    clustered, plain = np.mean(hits, axis=0)
    assert 0.90 <= clustered <= 0.99
    assert plain < 0.75


def test_joint_bands_cover_where_pointwise_ones_do_not():
    hits = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x, d = rng.standard_normal(500), rng.standard_normal((6, 500))
        data = {"y": x + rng.standard_normal(500), "x": x} | {f"d{j}": d[j] + x for j in range(6)}
        result = dml.plr("y ~ d0 + d1 + d2 + d3 + d4 + d5 | x", data, **QUICK)
        hits.append([covers(result.conf_int(joint=joint), 0) for joint in (True, False)])
    joint, pointwise = np.mean(hits, axis=0)
    assert 0.90 <= joint <= 0.99
    assert pointwise < 0.85


@pytest.mark.parametrize("instruments", ["z1", "z1 + z2 + z3"])
def test_the_robust_set_covers_when_instruments_are_irrelevant(instruments):
    hits = []
    for seed in range(200):
        x, u, v, z1, z2, z3 = np.random.default_rng(seed).standard_normal((6, 300))
        d = x + u + 0.1 * v
        data = {"y": d + x + u, "d": d, "x": x, "z1": z1 + x, "z2": z2, "z3": z3}
        result = dml.pliv(f"y ~ d | x | {instruments}", data, **QUICK)
        hits.append(
            [any(a <= 1 <= b for a, b in result.robust_conf_set()), covers(result.conf_int(), 1)]
        )
    robust, usual = np.mean(hits, axis=0)
    assert 0.90 <= robust <= 0.99
    assert usual < 0.5


@given(
    st.integers(0, 10**6),
    st.sampled_from([0, 0.1, 1]),
    st.sampled_from([0, 0.5]),
    st.sampled_from([1e-6, 1, 1e6]),
)
def test_the_robust_set_holds_what_the_score_test_accepts(seed, strength, invalid, unit):
    u, v, *z = np.random.default_rng(seed).standard_normal((4, 200))
    d = strength * (z[0] + z[1]) + u + v
    y = unit * (d + u + invalid * z[1])
    pieces = dml.pliv("y ~ d | 1 | a + b", {"y": y, "d": d, "a": z[0], "b": z[1]}).robust_conf_set()
    z = np.array(z).T - np.mean(z, axis=1)
    for theta in unit * np.linspace(-20, 20, 161):
        score = z * (y - y.mean() - theta * (d - d.mean()))[:, None]
        statistic = score.sum(axis=0) @ np.linalg.solve(score.T @ score, score.sum(axis=0))
        assert any(a <= theta <= b for a, b in pieces) == (statistic <= stats.chi2.ppf(0.95, 2))


@pytest.mark.parametrize("model", ["plr", "irm", "pliv", "iivm"])
def test_copied_rows_clustered_on_the_original_give_its_inference(model):
    data = survey().assign(row=np.arange(400))
    plain, copied = fit(model, data), fit(model, pd.concat([data] * 10), cluster="row")
    assert_same(copied, plain, 0.25)
    if "iv" in model:
        np.testing.assert_allclose(
            copied.robust_conf_set(), plain.robust_conf_set(), atol=0.3 * plain.bse["d"]
        )


def test_joint_inference_on_independent_estimates_is_sidaks():
    assert intervals.joint_level(0.05, np.eye(5), 0) == pytest.approx(1 - 0.95**0.2, rel=0.08)
    t = np.array([2.5, -1.0, 2.0])
    raw = 2 * stats.norm.sf(np.abs(t))
    expected = 1 - (1 - raw) ** np.array([3, 1, 2])
    np.testing.assert_allclose(intervals.romano_wolf(raw, np.eye(3), 0), expected, atol=0.005)


def test_identical_estimates_need_no_adjustment():
    same = np.ones((4, 4))
    assert intervals.joint_level(0.05, same, 0) == pytest.approx(0.05, abs=0.004)
    np.testing.assert_allclose(
        intervals.romano_wolf(np.full(4, 0.0455), same, 0), 0.0455, atol=0.004
    )


def test_p_adjust_by_other_methods():
    result = dml.plr("y ~ d + z + x2 | x1", survey(), **QUICK)
    np.testing.assert_allclose(result.p_adjust("bonferroni"), np.minimum(1, 3 * result.pvalues))
    assert (result.pvalues <= result.p_adjust()).all()
    assert (result.p_adjust() <= result.p_adjust("holm") + 1e-15).all()


def test_splits_that_disagree_widen_the_error():
    theta, covariance = combine(np.array([[-9.0], [1], [11]]), np.full((3, 1, 1), 0.01), "median")
    assert (theta[0], covariance[0, 0]) == pytest.approx((1, 100.01))


@given(st.integers(0, 10**6), st.sampled_from(["median", "mean"]))
def test_the_combined_covariance_is_positive_semidefinite(seed, how):
    rng = np.random.default_rng(seed)
    roots = rng.standard_cauchy((5, 4, 2))
    _, covariance = combine(rng.standard_normal((5, 4)), roots @ roots.transpose(0, 2, 1), how)
    assert np.linalg.eigvalsh(covariance)[0] > -1e-9 * covariance.max()


def test_a_joint_test_keeps_a_parameter_on_a_tiny_scale():
    data = survey()
    plain, scaled = (
        dml.plr("y ~ d + x2 | x1", data.assign(x2=unit * data.x2), **QUICK) for unit in (1, 1e12)
    )
    tests = [result.wald_test("d = 0, x2 = 0") for result in (plain, scaled)]
    assert tests[1].statistic == pytest.approx(tests[0].statistic)
    assert scaled.f_test("d = 1").pvalue == pytest.approx(scaled.t_test("d = 1").pvalue)


def test_dml1_counts_that_a_small_fold_weighs_more():
    folds = np.repeat(range(4), [3000, 800, 100, 100])
    x, d, u = np.random.default_rng(0).standard_normal((3, 4000))
    result = dml.plr(
        "y ~ d | x", {"y": d + u, "d": d, "x": x}, learner="linear", folds=folds, method="dml1"
    )
    assert result.bse["d"] == pytest.approx(np.sqrt(np.sum(1 / np.bincount(folds))) / 4, rel=0.2)
