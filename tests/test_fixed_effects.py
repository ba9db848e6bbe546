"""Factors with many levels: removed exactly by the partially linear models, learned by the rest."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from linearmodels import IV2SLS, PanelOLS
from scipy.special import expit
from support import assert_same

import dmlformula as dml
from dmlformula.data.factors import Grouping
from dmlformula.fixed_effects.blocks import blocks_of
from dmlformula.fixed_effects.effects import Effects


def firms(count=300, periods=4, strength=3.0, seed=0):
    """The effect of d is 0.5. Each firm shifts x, z, d and y; x confounds through its square."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(count * periods), periods)
    own = strength * rng.standard_normal(count)[firm]
    x, z, v, u = rng.standard_normal((4, len(firm))) + np.outer([0.2, 0.2, 0, 0], own)
    d = own + 0.3 * year + x + 0.3 * x**2 + z + v
    y = 0.5 * d + own - 0.2 * year**2 + x + 0.3 * x**2 + u
    columns = {"y": y, "d": d, "x": x, "z": z, "firm": firm, "year": year, "w": 1 + firm % 3}
    return pd.DataFrame(columns)


DATA = firms()
GAPPY = DATA.sample(frac=0.8, random_state=0)


def near(result, truth=0.5):
    return (abs(result.params - truth) < 3 * result.bse).all()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=3), st.integers(0, 99), st.booleans())
def test_absorbing_is_least_squares_on_the_dummies(sizes, seed, weighted):
    rng = np.random.default_rng(seed)
    factors = [pd.factorize(rng.zipf(1.3, 120) % size)[0] for size in sizes]
    values, w = 1e6 + rng.standard_normal((120, 2)), rng.gamma(1, size=120) ** weighted
    dummies, root = np.hstack([np.eye(f.max() + 1)[f] for f in factors]), np.sqrt(w)[:, None]
    coefs = np.linalg.lstsq(dummies * root, (values - 1e6) * root, rcond=None)[0]
    left = Effects(blocks_of([Grouping(codes, "", {}) for codes in factors], w), w).absorb(values)
    np.testing.assert_allclose(left, values - 1e6 - dummies @ coefs, atol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_fixed_effects_alone_give_the_within_estimator(weights):
    ours = dml.plr("y ~ d | C(firm) + C(year)", GAPPY, learner="linear", weights=weights)
    peer = smf.wls("y ~ d + C(firm) + C(year)", GAPPY, weights=GAPPY[weights] if weights else 1)
    peer = peer.fit(cov_type="HC1")
    assert abs(ours.params["d"] - peer.params["d"]) < 0.05 * peer.bse["d"]
    assert ours.bse["d"] == pytest.approx(peer.bse["d"], rel=0.05)
    count = (GAPPY.firm.value_counts() > 1).sum()
    assert f"Fixed effects:  firm ({count} levels), year (4 levels)" in str(ours)


def test_effects_within_the_clusters_give_the_clustered_within_estimator():
    ours = dml.plr("y ~ d | C(firm)", DATA, cluster="firm", small_sample=False)
    peer = PanelOLS.from_formula("y ~ d + EntityEffects", DATA.set_index(["firm", "year"])).fit(
        cov_type="clustered", cluster_entity=True, debiased=False
    )
    assert ours.params["d"] == pytest.approx(peer.params["d"], rel=1e-9)
    assert ours.bse["d"] == pytest.approx(peer.std_errors["d"] * (300 / 299) ** 0.5, rel=1e-6)


def test_instruments_with_fixed_effects_give_two_stage_least_squares():
    ours = dml.pliv("y ~ d | C(firm) | z", DATA, cluster="firm")
    peer = IV2SLS.from_formula("y ~ C(firm) + [d ~ z]", DATA).fit()
    assert ours.params["d"] == pytest.approx(peer.params["d"], rel=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "firm"}, {"score": "iv-type"}, {"learner": "quadratic-lasso"}]
)
def test_strong_effects_and_a_nonlinear_control(options):
    assert near(dml.plr("y ~ d | x + C(firm) + C(year)", firms(800), n_rep=1, **options))


def test_weak_effects_are_not_shrunk_into_a_bias():
    rng = np.random.default_rng(0)
    level = rng.integers(4000, size=24_000)
    own, (v, u) = 0.4 * rng.standard_normal(4000)[level], rng.standard_normal((2, 24_000))
    data = {"y": 0.5 * (own + v) + own + u, "d": own + v, "level": level}
    assert near(dml.plr("y ~ d | C(level)", data, learner="lasso"))


def test_a_product_of_factors_is_a_fixed_effect_and_implied_factors_change_nothing():
    data = DATA.assign(state=DATA.firm // 30, cell=DATA.firm // 30 * 4 + DATA.year)
    options = {"learner": "linear", "cluster": "state", "n_rep": 1}
    with pytest.warns(dml.ClusterWarning):
        crossed, coded, both = (
            dml.plr(f"y ~ d | {x}", data, **options)
            for x in ("C(state):C(year)", "C(cell)", "C(cell) + C(state)")
        )
    assert_same(crossed, coded, 1e-6)
    assert_same(both, coded, 1e-6)


def test_the_error_counts_the_degrees_of_freedom_of_pairs():
    fits = [
        dml.plr("y ~ d | C(firm) + C(year)", data, learner="mean", n_rep=1)
        for data in (
            firms(100, 2, seed=seed).assign(y=lambda f: f.y - f.x - 0.3 * f.x**2)
            for seed in range(150)
        )
    ]
    z = [(fit.params["d"] - 0.5) / fit.bse["d"] for fit in fits]
    assert 0.85 < np.std(z) < 1.2  # 1.41 without them


def test_groups_that_vary_within_levels_are_not_blurred():
    data = firms(3000, 3, strength=0.5)
    data = data.assign(high=data.x > 0, y=data.y + data.d * (data.x > 0))
    controls = "high*(x + I(x**2) + C(year)) + C(firm)"
    groups = dml.plr(f"y ~ d | {controls}", data, learner="linear", n_rep=1).gate("high")
    assert near(groups, [0.5, 1.5])


def test_a_benchmark_may_leave_out_the_fixed_effects():
    options = {"learner": "linear", "folds": np.arange(1200) // 4 % 5}
    result = dml.plr("y ~ d | x + C(firm)", DATA, **options)
    shifts = result.sensitivity(benchmark=["firm", "x"]).benchmarks["delta_theta"]
    for name, rest in (("firm", "x"), ("x", "C(firm)")):
        short = dml.plr(f"y ~ d | {rest}", DATA, **options)
        assert shifts[name] == pytest.approx((short.params - result.params).item())


@pytest.mark.parametrize(
    ("call", "formula"),
    [(dml.irm, "y ~ odd | x + C(firm)"), (dml.plr, "y ~ w | x + C(firm)")],
)
def test_what_cannot_be_absorbed_is_refused(call, formula):
    with pytest.raises(dml.IdentificationError, match=r"fixed effects absorb|controls determine"):
        call(formula, DATA.assign(odd=DATA.firm % 2), cluster="firm")


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"learner": "linear"}])
def test_codes_that_enter_as_a_number_are_named(options):
    with pytest.warns(dml.DataWarning, match=r"`firm` enters as a number.*`C\(firm\)`"):
        dml.plr("y ~ d | x + firm + year", firms(1000), n_rep=1, **options)


def test_codes_are_named_in_the_interactive_model():
    rng = np.random.default_rng(0)
    school = rng.integers(600, size=6000)
    own = rng.standard_normal(600)[school]
    d = rng.random(6000) < expit(own)
    data = {"y": d + own + rng.standard_normal(6000), "d": d, "school": school}
    with pytest.warns(dml.DataWarning, match="`school` enters as a number"):
        dml.irm("y ~ d | school", data, n_rep=1)


def test_correlated_random_effects_are_not_drowned_by_strong_unit_effects():
    keys = {"unit": "firm", "time": "year", "approach": "cre", "n_rep": 1}
    fits = [dml.plpr("y ~ d | x", firms(90, 7, 6.0, seed), **keys) for seed in range(6)]
    assert abs(np.mean([(fit.params - 0.5) / fit.bse for fit in fits])) < 3 / 6**0.5


def test_codes_are_named_where_the_variation_between_them_dominates():
    with pytest.warns(dml.DataWarning, match="`firm` enters as a number"):
        dml.plr("y ~ d | firm + year", firms(1000, strength=10.0), n_rep=1)


def test_groups_under_a_staggered_treatment_are_the_interacted_regression():
    data = firms(400, 8).assign(late=lambda f: f.year >= 4, big=lambda f: f.firm % 2 == 0)
    data["on"] = data.year >= data.firm % 9 + 2 * data.big
    keys = {"learner": "linear", "n_rep": 1}
    for by in ("late", "big"):
        data["y"] = data.on * (1 + 2 * data[by]) + data.x + data.firm % 5 + 0.1 * np.sin(data.index)
        joint = dml.plr(f"y ~ on | x + {by} + C(firm) + C(year)", data, cluster="firm", **keys)
        np.testing.assert_allclose(joint.gate(by).params, [1, 3], atol=0.02)
    for approach in ("fd", "within", "cre"):
        panel = dml.plpr(
            "y ~ on | x + big", data, unit="firm", time="year", approach=approach, **keys
        )
        np.testing.assert_allclose(panel.gate("big").params, [1, 3], atol=0.02)


def test_a_factor_that_only_a_learner_names_is_absorbed_too():
    learner = dml.with_controls("linear", "x + I(x**2) + C(firm) + C(year)")
    assert near(dml.plr("y ~ d | 1", DATA, cluster="firm", learner=learner))


def test_singletons_count_neither_as_rows_nor_as_clusters():
    few = firms(4, 50)
    padded = pd.concat([few, firms(100, 1).assign(firm=lambda f: f.firm + 4)], ignore_index=True)
    with pytest.warns(dml.ClusterWarning, match="only 4 clusters"):
        plain, found = (dml.plr("y ~ d | C(firm)", data, cluster="firm") for data in (few, padded))
    assert_same(found, plain)
    assert (found.nobs, found.df_resid) == (200, 3)
    assert "200 (100 left out, as noted below)" in str(found)


def test_sparse_crossed_factors_have_the_error_of_least_squares():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((600, 2)), columns=["y", "d"])
    data[["a", "b"]] = np.column_stack([rng.permutation(600) % 200 for _ in "ab"])
    ours, peer = (
        dml.plr("y ~ d | C(a) + C(b)", data, learner="mean"),
        smf.ols("y ~ d + C(a) + C(b)", data),
    )
    assert ours.bse["d"] == pytest.approx(peer.fit(cov_type="HC2").bse["d"], rel=0.05)


def test_levels_that_straddle_clusters_take_degrees_of_freedom():
    def z(rng):
        firm = np.repeat(rng.integers(150, size=600), 2)
        firm[1::2] = np.where(rng.random(600) < 0.4, rng.integers(150, size=600), firm[::2])
        data = {"y": rng.standard_normal(1200), "d": rng.standard_normal(150)[firm], "firm": firm}
        data["worker"] = np.arange(1200) // 2
        return dml.plr("y ~ d | C(worker)", data, cluster="firm").tvalues["d"]

    assert 0.85 < np.std([z(np.random.default_rng(seed)) for seed in range(150)]) < 1.2


def test_an_idle_factor_is_no_benchmark_of_confounding():
    data = firms(1000, 2, strength=0.0)
    found = dml.plr("y ~ d | x + year + C(firm)", data, learner="lasso").sensitivity(
        benchmark="firm"
    )
    assert found.benchmarks[["cf_y", "cf_d"]].max().max() < 0.15


@pytest.mark.parametrize("approach", ["fd", "within", "cre"])
def test_a_panel_removes_a_large_factor_that_changes_within_units(approach):
    data = firms(600, 4).assign(boss=lambda f: np.random.default_rng(1).integers(300, size=len(f)))
    shift = 2 * np.sin(data.boss)
    data = data.assign(d=data.d + shift, y=data.y + 1.5 * shift)
    keys = {"unit": "firm", "time": "year", "approach": approach, "learner": "lasso", "n_rep": 1}
    assert near(dml.plpr("y ~ d | x + I(x**2) + C(boss)", data, **keys))


@pytest.mark.parametrize("model", ["plr", "pliv"])
def test_groups_do_not_depend_on_the_origin_of_the_treatment(model):
    data = DATA.assign(high=(DATA.x > 0).astype(float).mask(DATA.index % 10 == 0))
    data["y"] += data.d * (data.x > 0)
    call, instrument = getattr(dml, model), " | z" * (model == "pliv")
    plain, moved = (
        call(
            f"y ~ d | I(x > 0)*(x + I(x**2)) + C(firm) + C(year){instrument}",
            frame,
            learner="linear",
            n_rep=1,
        ).gate("high")
        for frame in (data, data.assign(d=data.d + 1000))
    )
    assert_same(moved, plain, 1e-5)
    assert near(plain, [0.5, 1.5])
    assert plain.nobs == 1080


def test_known_predictions_have_no_groups_under_fixed_effects():
    result = dml.plr("y ~ d | C(firm)", DATA, learner={"treatment": dml.Known(0.0)}, n_rep=1)
    with pytest.raises(dml.OptionError, match="d \\+ d:moderator"):
        result.gate("year")


def test_a_table_tells_fixed_effects_and_weights_apart():
    ours = dml.plr("y ~ d | C(firm) + C(year)", DATA, learner="mean", weights="w", cluster="firm")
    peer = smf.ols("y ~ d", DATA).fit(cov_type="cluster", cov_kwds={"groups": DATA.firm})
    cells = dml.table(peer, ours).as_frame().loc[["Fixed effects", "Weights", "Clusters"]]
    assert cells.to_numpy().tolist() == [["", "firm, year"], ["", "w"], ["300", "300"]]
