"""The default: what it learns, what its last regression removes, and what it admits."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.model_selection import KFold

import dmlformula as dml
from dmlformula.arrays import standardised
from dmlformula.estimation.remaining_bias import bias_among
from dmlformula.estimation.span import Span
from dmlformula.estimation.unshrunk import Unshrunk

pytestmark = pytest.mark.filterwarnings("ignore::dmlformula.OverlapWarning")


def frame(x, **columns):
    return pd.DataFrame(columns | {f"x{j}": column for j, column in enumerate(x)})


def confounded(rng, x, m, g, effect=0.5):
    d = m + rng.standard_normal(len(m))
    return frame(x, y=effect * d + g + rng.standard_normal(len(m)), d=d)


def covers(result, truth, errors=3):
    return bool((np.abs(result.params - truth) < errors * result.bse).all())


def schools(rng, n=3000, count=100):
    """Larger effects and more treated where the outcome is high. The average effect is 1."""
    school, x = np.arange(n) % count, rng.standard_normal((2, n))
    own = np.linspace(-1.5, 1.5, count)[school]
    z = rng.random(n) < expit(0.8 * own + 0.5 * x[0])
    base = 2 * own + x[0] ** 2 + rng.standard_normal(n)
    return frame(
        x, school=school, own=own, z=z, base=base, y=base + z, took=z & (rng.random(n) < 0.7)
    )


SHAPES = {
    "index": lambda x: np.tanh(x[:6].sum(axis=0)),
    "wave": lambda x: np.sin(x[0] * x[1]),
    "hill": lambda x: 2 * np.exp(-((x[0] - 0.5) ** 2) - (x[1] + 0.5) ** 2),
    "step and kink": lambda x: (x[0] > 0.2) * (1 + x[1]) + np.abs(x[2] - 1),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_strong_curved_confounding_is_removed(shape):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((10, 2000))
    data = confounded(rng, x, 1.5 * shape(x), 3 * shape(x))
    assert covers(dml.plr("y ~ d | .", data, n_rep=1), 0.5)
    assert not covers(dml.plr("y ~ d | .", data, n_rep=1, learner="lasso"), 0.5, 6)


@pytest.mark.parametrize("binary", [False, True])
def test_the_kernel_finds_an_index_that_a_forest_does_not(binary):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((12, 2000))
    m = 0.5 + 0.4 * SHAPES["index"](x)
    data = frame(
        x,
        y=rng.standard_normal(2000),
        d=rng.random(2000) < m if binary else m + 0.3 * rng.standard_normal(2000),
    )
    model, name = (dml.irm, "P(d=1|X)") if binary else (dml.plr, "E[d|X]")
    kernel, forest = (
        np.mean(
            (
                model(
                    "y ~ d | .", data, learner={"outcome": "mean", "treatment": learner}, n_rep=1
                ).predictions()[name]
                - m
            )
            ** 2
        )
        for learner in ("kernel", dml.Forest(100))
    )
    assert kernel < forest / 3


def test_many_small_controls_give_about_least_squares():
    rng = np.random.default_rng(2)
    x = rng.standard_normal((120, 400))
    data = confounded(rng, x, x.sum(axis=0) / 11, x.sum(axis=0) / 11)
    ours = dml.plr("y ~ d | .", data, n_rep=1)
    ols = smf.ols("y ~ " + "+".join(data.columns[1:]), data).fit(cov_type="HC2")
    assert abs(ours.params["d"] - ols.params["d"]) < ols.bse["d"]
    assert ours.bse["d"] == pytest.approx(ols.bse["d"], rel=0.2)


def test_controls_that_outnumber_the_clusters_are_still_adjusted_for():
    rng, cluster = np.random.default_rng(2), np.arange(900) % 25
    x = rng.standard_normal((150, 900)) + rng.standard_normal((150, 25))[:, cluster]
    data = confounded(rng, x, x.sum(axis=0) / 17, x.sum(axis=0) / 17)
    ours = dml.plr("y ~ d | .", data, cluster=cluster, n_rep=1)
    ols = smf.ols("y ~ " + "+".join(data.columns[1:]), data).fit()
    assert ours.params["d"] == pytest.approx(0.5, abs=2 * ols.bse["d"])


def test_a_panel_with_many_small_controls_gives_about_the_within_estimate():
    rng, (unit, time) = np.random.default_rng(2), np.divmod(np.arange(400), 8)
    x = rng.standard_normal((110, 400))
    data = confounded(rng, x, x.sum(axis=0) / 10, x.sum(axis=0) / 10)
    formula = "y ~ C(unit) + C(time) + " + "+".join(data.columns[1:])
    data = data.assign(unit=unit, time=time)
    ours = dml.plpr("y ~ d | .", data, unit="unit", time="time", approach="cre", n_rep=1)
    ols = smf.ols(formula, data).fit()
    assert abs(ours.params["d"] - ols.params["d"]) < ols.bse["d"]


@pytest.mark.parametrize("strength", [0.01, 1])
def test_the_first_estimate_with_instruments_is_of_the_k_class(strength):
    z, u, v = np.random.default_rng(0).standard_normal((3, 500))
    d = strength * z + u + v
    regression = Unshrunk(Span(np.ones(500), None, []), None, z)
    (ours,) = regression.pilot(np.empty((500, 0)), d + u, d[:, None], 0 * d[:, None], z[:, None])
    fitted = sm.OLS(d, sm.add_constant(z)).fit().fittedvalues
    instrument = fitted + 4 / 500 * (d - fitted) - d.mean()
    assert ours == pytest.approx(instrument @ (d + u) / (instrument @ d), rel=0.01)


@settings(max_examples=5, deadline=None)
@given(st.floats(-100, 100), st.sampled_from(["plr", "pliv", "irm", "iivm"]), st.booleans())
def test_adding_an_effect_to_the_outcome_adds_it_to_the_estimate(effect, model, absorbs):
    data, call = schools(np.random.default_rng(3), 600, 20), getattr(dml, model)
    formula = "y ~ took | x0 + x1" + (" | z" if "iv" in model else "")
    options = {"n_rep": 1, "absorb": "school" if absorbs else None}
    plain, moved = (
        call(formula, data.assign(y=data.y + c * data.took), **options) for c in (0, effect)
    )
    assert moved.params.item() - effect == pytest.approx(
        plain.params.item(), abs=0.02 * plain.bse.item()
    )
    assert moved.bse.item() == pytest.approx(plain.bse.item(), rel=0.02)


def test_large_effects_by_group_are_not_attenuated():
    rng = np.random.default_rng(4)
    x, g = rng.standard_normal((5, 1500)), rng.integers(8, size=1500)
    d = 2 * np.sin(x[0]) + x[1] + g / 3 + rng.standard_normal(1500)
    data = frame(x, d=d, g=g, y=10 * d + np.cos(x[0]) + x[1] + rng.standard_normal(1500))
    result = dml.plr("y ~ d:C(g) | x0 + x1 + x2 + x3 + x4 + C(g)", data, n_rep=1)
    assert covers(result, 10, 3.5) and result.bse.max() < 0.15


def test_a_large_square_is_not_attenuated_under_fixed_effects():
    rng = np.random.default_rng(5)
    x, firm = rng.standard_normal((3, 2000)), rng.integers(200, size=2000)
    own = rng.standard_normal(200)[firm]
    d = np.sin(x[0]) + x[1] + own + rng.standard_normal(2000)
    data = frame(
        x, d=d, firm=firm, y=5 * d + 5 * d**2 + x[0] ** 2 + own + rng.standard_normal(2000)
    )
    result = dml.plr("y ~ d + I(d**2) | x0 + x1 + x2", data, absorb="firm", n_rep=1)
    assert covers(result, 5) and result.bse.max() < 0.05


def test_a_rare_arm_borrows_its_shape_from_the_other():
    rng = np.random.default_rng(6)
    x = rng.standard_normal((5, 3000))
    g, d = 3 * SHAPES["wave"](x) + 2 * x[2] ** 2, rng.random(3000) < 0.02
    result = dml.irm("y ~ d | .", frame(x, d=d, y=g + d + rng.standard_normal(3000)), n_rep=1)
    assert np.mean((result.predictions()["E[y|d=1,X]"] - g - 1) ** 2) < 0.05 * g.var()
    assert covers(result, 1) and result.bse.item() < 1.4 / np.sqrt(d.sum())


@pytest.mark.parametrize("learner", ["auto", "quadratic-lasso"])
@pytest.mark.parametrize("cluster", [None, "school"])
@pytest.mark.parametrize(
    ("model", "formula"),
    [
        ("irm", "y ~ z | x0 + x1"),
        ("qte", "y ~ z | x0 + x1"),
        ("iivm", "I(base + took) ~ took | x0 + x1 | z"),
    ],
)
def test_the_models_with_arms_absorb_fixed_effects(model, formula, cluster, learner):
    data, call = schools(np.random.default_rng(7)), getattr(dml, model)
    options = {"cluster": cluster, "learner": learner, "n_rep": 1}
    result = call(formula, data, absorb="school", **options)
    assert covers(result, 1) and result.bse.max() < 0.2
    written = call(formula.replace("x1", "x1 + C(school)"), data, **options)
    assert covers(written, 1)
    assert not covers(call(formula, data, **options), 1)


def test_without_controls_each_school_counts_by_its_size():
    data = schools(np.random.default_rng(8), 3000, 30).eval("y = y + 2 * own * z")
    means = data.groupby(["school", "z"]).y.mean().unstack()
    result = dml.irm("y ~ z | 1", data, absorb="school")
    assert result.params.item() == pytest.approx((means[True] - means[False]).mean(), abs=2e-3)
    shares = data.groupby("school").z.sum()
    on_treated = dml.irm("y ~ z | 1", data, absorb="school", estimand="att").params.item()
    assert on_treated == pytest.approx(
        np.average(means[True] - means[False], weights=shares), abs=2e-3
    )


def test_group_effects_follow_an_interactive_fit_with_fixed_effects():
    data = (
        schools(np.random.default_rng(9)).eval("y = y + 2 * z * (own > 0)").eval("high = own > 0")
    )
    result = dml.irm("y ~ z | x0 + x1", data, absorb="school", cluster="school", n_rep=1)
    assert covers(result.gate("high"), [1, 3])


@pytest.mark.parametrize("learner", ["auto", "linear"])
def test_did_gives_each_level_its_own_trend(learner):
    units = schools(np.random.default_rng(10)).assign(unit=range(3000))
    periods = [
        units.assign(y=units.x1, z=False, time=0),
        units.assign(y=units.x1 + units.y, time=1),
    ]
    options = {"unit": "unit", "time": "time", "n_rep": 1, "learner": learner}
    call = lambda **more: dml.did("y ~ z | x0 + I(x0**2)", pd.concat(periods), **options, **more)  # noqa: E731
    assert covers(call(absorb="school"), 1) and covers(call(absorb="school^time"), 1)
    assert not covers(call(), 1)
    assert call(absorb="unit + time").params.item() == pytest.approx(call().params.item(), abs=1e-3)
    with pytest.raises(dml.IdentificationError, match="absorb `z`"):
        call(absorb="unit^time")
    with pytest.raises(dml.OptionError, match="cannot remove slopes"):
        call(absorb="school[time]")


def test_the_span_leaves_what_weighted_least_squares_does():
    rng = np.random.default_rng(11)
    x, y, w = rng.standard_normal((80, 6)), rng.standard_normal(80), rng.uniform(0.5, 2, 80)
    last = Unshrunk(Span(w, None, ()), None, y)
    last.add(x[:, :2], share=1, tracked=2)
    last.add(x[:, 2:], share=1)
    fit = sm.WLS(y, sm.add_constant(x), w).fit()
    np.testing.assert_allclose(last.span.left(y), fit.resid, atol=1e-10)
    np.testing.assert_allclose(last.span.recipe @ last.span.coordinates(y), fit.params[1:3])


@pytest.mark.parametrize("columns", [10, 400])
@pytest.mark.parametrize("clustered", [False, True])
def test_the_size_and_the_power_of_the_test_of_bias(columns, clustered):
    rng, cluster = np.random.default_rng(12), np.arange(200) // 2
    span, found = Span(np.ones(200), None, [cluster] * clustered), {0: [], 1: []}
    for _ in range(150):
        x, noise = rng.standard_normal((200, columns)), rng.standard_normal((2, 200))
        noise = noise[:, cluster] if clustered else noise
        for strength, results in found.items():
            v, u = noise + strength * x.sum(axis=1) / np.sqrt(columns)
            results.append(
                [*bias_among(span, x, v, u), v @ u / np.linalg.norm(span.sums(u[:, None], v))]
            )
    assert np.mean(np.abs(np.array(found[0])[:, 1]) > 3) < 0.03
    size, t, bias = np.array(found[1]).T
    assert np.mean(t > 2) > 0.7
    assert size.mean() == pytest.approx(bias.mean(), rel=0.2)


def test_a_row_of_high_leverage_does_not_widen_a_curve_elsewhere():
    formula = "net_tfa ~ e401 | age + inc + educ + fsize + marr + twoearn + db + pira + hown"
    data, at = dml.datasets.load_401k(), {"inc": [20_000, 40_000]}
    corrected, plain = (
        dml.irm(formula, data, n_rep=1, small_sample=x).cate("bs(inc, df=4)").predict(at).se
        for x in (True, False)
    )
    assert (corrected / plain).between(1, 1.5).all()


def many_weak_controls(columns):
    """No treatment has any effect."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((columns, 480))
    index, noise = x.sum(axis=0) / np.sqrt(columns), rng.standard_normal((4, 480))
    z = index + noise[0]
    data = frame(x, y=2 * index + noise[1], z=z, d=z + noise[2], coin=noise[3])
    return data, " + ".join(data.columns[4:])


@pytest.mark.parametrize(("model", "treatments"), [(dml.irm, "I(z > 0)"), (dml.plr, "coin + z")])
def test_a_bias_is_found_among_the_arms_and_in_a_second_treatment(model, treatments):
    data, controls = many_weak_controls(260)
    assert covers(model(f"y ~ {treatments} | {controls}", data, n_rep=1), 0)


@pytest.mark.parametrize(
    ("model", "formula", "side"),
    [
        (dml.pliv, "y ~ d | {} | I(-z)", "high"),
        (dml.pliv, "y ~ I(-d) | {} | z", "low"),
        (dml.irm, "y ~ I(z > -0.3) | {}", "high"),
        (dml.irm, "y ~ I(z < -0.3) | {}", "low"),
    ],
)
def test_the_warning_of_bias_names_the_right_side(model, formula, side):
    data, controls = many_weak_controls(450)
    with pytest.warns(dml.LearnerWarning, match=f"too {side}"):
        estimate = model(formula.format(controls), data, n_rep=1).params.iloc[0]
    assert (estimate > 0) == (side == "high")


def test_pairs_of_training_and_test_rows_are_refused_as_folds():
    data = dml.datasets.make_plr(101)
    with pytest.raises(dml.OptionError, match="pass the splitter"):
        dml.plr("y ~ d | .", data, folds=list(KFold(5).split(data)))
    assert dml.plr("y ~ d | .", data, folds=KFold(5), learner="linear").nobs == 101


def test_a_bias_that_cannot_be_removed_is_reported_with_its_size():
    rng = np.random.default_rng(13)
    x = rng.standard_normal((500, 500))
    data = confounded(rng, x, x.sum(axis=0) / 22, x.sum(axis=0) / 22)
    with warnings.catch_warnings(action="ignore"):
        result = dml.plr("y ~ d | .", data, n_rep=1)
    (text,) = (text for text in result.warnings if "Bias may remain" in text)
    size = float(text.split("too high, by about ")[1].split()[0])
    assert size == pytest.approx((result.params.item() - 0.5) / result.bse.item(), rel=0.6)
    assert "Bias may remain" in str(result.summary())


def regions(rng, wholly_treated=0, trends=1.0):
    """A panel of two periods, in which 30 regions have trends and treated shares of their own."""
    region, x = np.arange(1500) % 30, rng.standard_normal(1500)
    treated = (rng.random(1500) < 0.2 + region / 60) | (region >= 30 - wholly_treated)
    units = frame([x], unit=range(1500), region=region, first=2 * treated)
    data = pd.concat([units.assign(time=1), units.assign(time=2)], ignore_index=True)
    data["d"] = data["first"] == data.time
    trend = (trends * data.region / 10 + data.x0) * data.time
    return data.assign(y=data.d + trend + rng.standard_normal(3000))


def test_did_keeps_the_trends_where_many_levels_are_wholly_treated():
    data = regions(np.random.default_rng(14), wholly_treated=12)
    assert covers(
        dml.did("y ~ d | x0", data, unit="unit", time="time", absorb="region", n_rep=1), 1
    )


@pytest.mark.parametrize("learner", ["auto", "linear"])
@pytest.mark.parametrize(("absorb", "trends"), [("region", 1), ("region^time", 1), ("time", 0)])
def test_did_absorbs_effects_in_cross_sections(absorb, trends, learner):
    data, options = (
        regions(np.random.default_rng(15), trends=trends),
        {"learner": learner, "n_rep": 1},
    )
    result = dml.did("y ~ d | x0", data, cohort="first", time="time", absorb=absorb, **options)
    assert covers(result, 1) and result.bse.item() < 0.15 and not result.warnings


@pytest.mark.filterwarnings("ignore::dmlformula.DMLWarning")
@pytest.mark.parametrize("keys", [{"unit": "unit"}, {"cohort": "first"}], ids=["panel", "sections"])
def test_did_stands_a_control_that_marks_the_cohort(keys):
    data = regions(np.random.default_rng(16), trends=0).eval("area = unit % 3 + 3 * first")
    result = dml.did("y ~ d | x0 + C(area)", data, time="time", n_rep=1, **keys)
    assert abs(result.params.item() - 1) < 0.3


def test_a_staggered_adoption_goes_from_irm_to_did():
    data = dml.datasets.make_did(200)
    with pytest.raises(dml.IdentificationError, match=r"determine `d`.*`dml\.did`"):
        dml.irm("y ~ d | x1", data, absorb="unit + time", estimand="att", learner="lasso")


def test_fixed_effects_are_removed_beside_known_nuisances():
    data = schools(np.random.default_rng(17)).eval("g = x0**2").assign(half=0.5)
    known = {"outcome": dml.Known(["g", "g"]), "treatment": dml.Known("half")}
    assert covers(dml.irm("y ~ z | x0", data, absorb="school", learner=known), 1)


@pytest.mark.filterwarnings("ignore::dmlformula.DMLWarning")
def test_an_arm_without_events_has_a_mean_of_zero():
    data = schools(np.random.default_rng(18), 600).eval("event = z & (x0 > 0)")
    assert dml.irm("event ~ z | x0 + x1", data, estimand="apo", n_rep=1).params.iloc[0] == 0


def test_the_order_of_two_ways_of_clustering_does_not_decide_whether_a_bias_is_found():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(2000), 20)
    # Both residuals share the years' shocks, which the regressors also have: no bias, but noise.
    shocks = rng.standard_normal((20, 12))[year]
    x, (v, u) = standardised(shocks[:, 2:]), shocks[:, :2].T + rng.standard_normal((2, 2000))
    first, second = (
        bias_among(Span(np.ones(2000), None, ways), x, v - v.mean(), u - u.mean())[1]
        for ways in ([firm, year], [year, firm])
    )
    assert first == second and abs(first) < 3
