"""The cluster jackknife and its degrees of freedom, against refits and closed forms."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from linearmodels.iv import IV2SLS
from scipy import stats
from support import MODELS, assert_same, fit, frame_for

import dmlformula as dml

pytestmark = pytest.mark.usefixtures("quiet")

UNEQUAL = [2, 3, 5, 8, 8, 12, 17, 25, 30, 40, 60, 150]


def villages(sizes=UNEQUAL, seed=0):
    rng, c = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    z, v, x, e = rng.standard_normal((4, len(c))) + rng.standard_normal((4, len(sizes)))[:, c]
    data = pd.DataFrame({"y": x + e + v / 2, "d": 2 * z + v, "x": x, "z": z, "c": c})
    return data.assign(w=rng.uniform(0.5, 2, len(c)), t=np.arange(len(c)) % 3, arm=1 * (c % 3 == 0))


def refitted(solve, data, cluster="c"):
    """The jackknife's covariance, by leaving out each cluster in earnest."""
    labels = data[cluster].unique()
    shifts = np.array([solve(data[data[cluster] != g]) - solve(data) for g in labels])
    shifts = shifts.reshape(len(labels), -1)
    return (1 - 1 / len(labels)) * shifts.T @ shifts


def least_squares(formula, names):
    return lambda rows: smf.wls(formula, rows, weights=rows.w).fit().params[names].to_numpy()


def mean(design, fit):
    return dml.solve_linear(design.y)


def smooth_mean(design, fit):
    return dml.solve_nonlinear(lambda theta: design.y - theta, 0.0)


def bare_mean(design, fit):
    return dml.Estimate(design.y.mean(), design.y - design.y.mean())


@pytest.mark.parametrize(("absorb", "dummies"), [(None, ""), ("t", " + C(t)"), ("c", " + C(c)")])
def test_plr_without_controls_is_the_jackknife_of_least_squares(absorb, dummies):
    data = villages()
    ours = dml.plr("y ~ d + x | 1", data, cluster="c", weights="w", absorb=absorb)
    expected = refitted(least_squares(f"y ~ d + x{dummies}", ["d", "x"]), data)
    np.testing.assert_allclose(ours.cov_params(), expected, rtol=1e-7)


def test_clusters_of_one_row_give_statsmodels_hc3():
    data = villages([1] * 40)
    peer = smf.ols("y ~ d + x", data).fit(cov_type="HC3").cov_params().iloc[1:, 1:]
    np.testing.assert_allclose(
        dml.plr("y ~ d + x | 1", data, cluster="c").cov_params(), peer * 39 / 40
    )


def test_pliv_and_its_first_stage_are_those_of_two_stage_least_squares():
    data = villages()
    ours = dml.pliv("y ~ d | 1 | z", data, cluster="c", weights="w")

    def solve(rows):
        return IV2SLS.from_formula("y ~ 1 + [d ~ z]", rows, weights=rows.w).fit().params["d"]

    np.testing.assert_allclose(ours.cov_params(), refitted(solve, data))
    stage = dml.plr("d ~ z | 1", data, cluster="c", weights="w")
    assert ours.first_stage.loc["d", "se"] == pytest.approx(stage.bse["z"])
    assert ours.first_stage.loc["d", "pvalue"] == pytest.approx(stage.pvalues["z"])
    plain = dml.pliv("y ~ d | 1 | z", data, cluster="c", weights="w", small_sample=False)
    assert ours.robust_conf_set() == plain.robust_conf_set()


def test_with_controls_the_predictions_stay_fixed():
    data = villages()
    ours = dml.plr("y ~ d | x", data, cluster="c", weights="w", learner="linear", n_rep=1)
    left = data.assign(**(data[["y", "d"]] - ours.predictions().to_numpy()))
    np.testing.assert_allclose(ours.cov_params(), refitted(least_squares("y ~ 0 + d", ["d"]), left))


def test_two_ways_add_up_three_jackknives():
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(120), 10)
    y = rng.standard_normal(12)[firm] + rng.standard_normal(10)[year] + rng.standard_normal(120)
    data = pd.DataFrame({"y": y, "d": rng.random(120), "firm": firm, "year": year}).iloc[7:]
    data = data.assign(both=data.index)
    ours = dml.estimate(mean, "y ~ d | 1", data, cluster=["firm", "year"])
    each = [refitted(lambda rows: rows.y.mean(), data, way) for way in ("firm", "year", "both")]
    np.testing.assert_allclose(ours.cov_params(), each[0] + each[1] - each[2])


@pytest.mark.parametrize("score", [mean, smooth_mean, bare_mean])
def test_a_mean_of_equal_clusters_has_students_interval(score):
    data = villages([5] * 8)
    expected = stats.ttest_1samp(data.groupby("c").y.mean(), 0).confidence_interval()
    for small_sample in (True, False):
        ours = dml.estimate(score, "y ~ d | 1", data, cluster="c", small_sample=small_sample)
        np.testing.assert_allclose(ours.conf_int().iloc[0], expected, rtol=1e-7)


def test_a_smooth_score_and_a_function_of_it_match_the_linear_one():
    def linear(design, fit):
        return dml.solve_linear(design.y, design.d, design.d)

    def smooth(design, fit):
        d = design.d
        return dml.solve_nonlinear(lambda theta: d * (design.y - d @ theta)[:, None], [0, 0])

    def difference(design, fit):
        both = linear(design, fit)
        return both.transform(both.params[0] - both.params[1], [1, -1])

    first, second, third = (
        dml.estimate(score, "y ~ d + x | 1", villages(), cluster="c", weights="w")
        for score in (linear, smooth, difference)
    )
    np.testing.assert_allclose(second.summary_frame(), first.summary_frame(), rtol=1e-5)
    contrast = first.t_test("d = x")
    assert third.bse.item() == pytest.approx(contrast.sd.item())
    assert third.df.item() == pytest.approx(contrast.df_denom, rel=0.15)


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_few_treated_clusters_give_welchs_error_and_few_degrees_of_freedom(estimand):
    data = villages([6] * 60).assign(arm=lambda f: 1 * (f.c < 5))
    ours = dml.irm("y ~ arm | 1", data, cluster="c", estimand=estimand)
    means = data.groupby("c").y.mean()
    assert ours.bse.item() ** 2 == pytest.approx(means[:5].var() / 5 + means[5:].var() / 55)
    assert 4 <= ours.df.item() < 5.5


@pytest.mark.parametrize("model", ["irm", "iivm", "qte"])
def test_few_treated_clusters_give_few_degrees_of_freedom_with_controls(model):
    data = villages([20] * 60).assign(z=lambda f: 1 * (f.c < 8), x=lambda f: np.sin(f.index))
    data["d"] = data.z * (data.t > 0 if model == "iivm" else 1)
    ours = fit(model, data, x="x", cluster="c")
    assert ours.df_resid == 59
    assert ours.df.between(4, 12).all()


def test_did_restores_a_cohorts_variance_once():
    def cell(treated, **options):
        unit, time = np.divmod(np.arange(100), 2)
        y = np.random.default_rng(0).standard_normal(100) * time
        data = {"y": y, "d": (unit < treated) * time, "unit": unit, "time": time}
        return dml.did("y ~ d | 1", data, unit="unit", time="time", **options), y[1::2]

    large, change = cell(12)
    assert large.bse.item() ** 2 == pytest.approx(
        change[:12].var(ddof=1) / 12 + change[12:].var(ddof=1) / 38
    )
    for treated in (1, 2, 5):
        assert_same(cell(treated)[0], cell(treated, small_sample=False)[0], tolerance=1e-3)
    assert cell(1)[0].df.item() == pytest.approx(48)
    assert cell(5)[0].df.item() < 10


def test_a_group_has_the_interval_that_it_would_have_by_itself():
    data = villages([5] * 24).assign(few=lambda f: 1 * (f.c < 4))
    whole = dml.estimate(mean, "y ~ d | 1", data, cluster="c")
    alone = stats.ttest_1samp(data[data.few == 1].groupby("c").y.mean(), 0).confidence_interval()
    np.testing.assert_allclose(whole.gate("few").conf_int().iloc[1], alone)
    np.testing.assert_allclose(whole.gate("few").df, [19, 3])
    curve = whole.cate("few")
    assert curve.t_test("Intercept + few = 0").df_denom == pytest.approx(3)
    at = curve.predict({"few": [0, 1]})
    np.testing.assert_allclose((at.upper - at.effect) / at.se, stats.t.ppf(0.975, [19, 3]))


def test_a_curves_intervals_do_not_depend_on_its_basis():
    data = villages().assign(year=lambda f: 2000 + f.x)
    result = dml.plr("y ~ d | x", data, cluster="c", learner="linear", n_rep=2)
    at = pd.DataFrame({"x": [-2.0, 0.0, 3.0]}).eval("year = 2000 + x")
    np.testing.assert_allclose(result.cate("year").predict(at), result.cate("x").predict(at), 1e-5)


def test_every_output_uses_the_same_degrees_of_freedom():
    result = dml.plr("y ~ d + z | x", villages(), cluster="c", learner="linear", n_rep=2)
    assert (result.df < 8).all()
    np.testing.assert_allclose(result.pvalues, 2 * stats.t.sf(abs(result.tvalues), result.df))
    np.testing.assert_allclose(result.t_test(np.eye(2)).conf_int(), result.conf_int())
    assert result.wald_test("d = z").pvalue == pytest.approx(result.t_test("d = z").pvalue)
    limits = result.sensitivity(cf_y=0, alpha=0.025).bounds[["ci_lower", "ci_upper"]]
    np.testing.assert_allclose(limits, result.conf_int())
    shown = f"{result.df.min() + 1:.1f} to {result.df.max() + 1:.1f}"
    assert shown in str(result) and shown in dml.table(result).as_text()


def test_a_cluster_that_alone_determines_a_parameter_is_refused():
    data = villages([12] * 12).assign(dose=lambda f: (f.c == 0) * (f.t + 0.5) ** 2)
    for formula, absorb in (("y ~ dose | 1", None), ("y ~ d + dose | 1", "c + t")):
        with pytest.raises(dml.IdentificationError, match="One cluster alone"):
            dml.plr(formula, data, cluster="c", absorb=absorb)
    result = dml.plr("y ~ d | 1", data, cluster="c")
    with pytest.raises(dml.IdentificationError, match="One cluster alone"):
        result.cate("x + I(c == 0)")
    assert result.cate("x + I(c < 3)").bse.gt(0).all()


@pytest.mark.parametrize("model", [m for m in MODELS if m not in ("plpr", "did")])
def test_without_clusters_the_option_changes_nothing(model):
    default, plain = (fit(model, frame_for(model), small_sample=x) for x in (True, False))
    assert str(default) == str(plain) and np.isinf(default.df).all()


def test_the_option_is_true_or_false():
    with pytest.raises(dml.OptionError, match="True or False"):
        dml.plr("y ~ d | 1", villages(), small_sample="CR2")


@given(
    st.lists(st.integers(1, 40), min_size=6, max_size=12), st.integers(0, 99), st.integers(-6, 6)
)
def test_any_clusters_give_the_refits_error_whatever_the_order_and_units(sizes, seed, power):
    data = villages([size + 1 for size in sizes], seed)

    def solve(rows):
        return np.linalg.lstsq(rows[["d", "x", "z"]].assign(one=1), rows.y, rcond=None)[0][:3]

    ours = dml.plr("y ~ d + x + z | 1", data, cluster="c", n_jobs=1)
    np.testing.assert_allclose(ours.bse**2, np.diag(refitted(solve, data)), rtol=1e-6)
    assert ours.df.between(1, len(sizes) - 1).all()
    other = data.assign(d=data.d * 10.0**power).sample(frac=1, random_state=seed)
    again = dml.plr("y ~ d + x + z | 1", other, cluster="c", n_jobs=1)
    np.testing.assert_allclose([again.df, again.pvalues], [ours.df, ours.pvalues], rtol=1e-6)


def test_intervals_cover_with_unequal_clusters_where_the_sandwich_does_not():
    def covers(seed, small_sample):
        data = villages(seed=seed)
        result = dml.plr("y ~ z | 1", data, cluster="c", small_sample=small_sample, n_jobs=1)
        return result.pvalues.item() > 0.05

    jackknife, sandwich = (np.mean([covers(s, x) for s in range(150)]) for x in (True, False))
    assert sandwich < 0.85 and 0.92 < jackknife < 0.99


def test_memory_is_linear_with_many_clusters_and_groups():
    rng, n = np.random.default_rng(0), 20_000
    data = {"y": rng.standard_normal(n), "d": rng.standard_normal(n), "g": np.arange(n) % 60}
    result = dml.plr("y ~ d | 1", data, cluster=np.arange(n) // 2, n_jobs=1)
    tracemalloc.start()
    result.gate("g"), result.cate("C(g)")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 8 * n * 60
