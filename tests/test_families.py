"""The logit and Poisson models, ratios of means, and functions of the parameters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import pairs

import dmlformula as dml

LINEAR = {"learner": "linear", "n_rep": 1}


def simulated(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    x1, x2, v = rng.standard_normal((3, n))
    d, t, g = (
        np.sin(2 * x1) + 0.5 * x2 + v,
        1 * (rng.random(n) < expit(x1)),
        np.sin(2 * x1) + 0.5 * x2,
    )
    firm, year = rng.integers(n // 10, size=n), rng.integers(8, size=n)
    level = rng.standard_normal(n)[firm] + 0.1 * year
    return pd.DataFrame({"x1": x1, "x2": x2, "d": d, "t": t, "firm": firm, "year": year}).assign(
        event=1 * (rng.random(n) < expit(0.5 * d + g - 1)),
        linear=1 * (rng.random(n) < expit(0.5 * d + x1 - x2)),
        count=rng.poisson(np.exp(0.3 * d + 0.5 * g)),
        trade=rng.poisson(np.exp(0.3 * d + level - 1)),
        varying=rng.poisson(np.exp((0.1 + 0.5 * (x2 > 0)) * d + 0.5 * g)),
        w=rng.integers(1, 4, n),
    )


DATA = simulated()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("event ~ d + t", sm.families.Binomial()),
        ("I(event / 2 + 0.1) ~ d", sm.families.Binomial()),
        ("count ~ d + t", sm.families.Poisson()),
        ("I(count * 1e6 / 7) ~ d", sm.families.Poisson()),
    ],
)
@pytest.mark.parametrize("clustered", [False, True])
def test_without_controls_it_is_statsmodels(formula, family, clustered):
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.firm}}
    peer = smf.glm(formula, DATA, family=family).fit(**errors if clustered else {"cov_type": "HC0"})
    cluster = "firm" if clustered else None
    found = dml.plr(f"{formula} | 1", DATA, family=family, cluster=cluster, small_sample=False)
    np.testing.assert_allclose(found.params, peer.params[1:], rtol=1e-6)
    # With clusters, statsmodels has the further factor (n - 1)/(n - k).
    np.testing.assert_allclose(found.bse, peer.bse[1:], rtol=1e-3 if clustered else 1e-6)


def test_poisson_with_fixed_effects_is_that_on_dummies():
    found = dml.plr("trade ~ d + t | 1", DATA, family="poisson", absorb="firm + year")
    kept = DATA[DATA.groupby("firm").trade.transform("sum") > 0]
    peer = smf.glm("trade ~ d + t + C(firm) + C(year)", kept, family=sm.families.Poisson()).fit()
    np.testing.assert_allclose(found.params, peer.params[["d", "t"]], rtol=1e-6)
    assert found.nobs == len(kept) < len(DATA)
    # pyfixest 0.60's `fepois`, whose robust errors count the degrees of freedom a little otherwise.
    np.testing.assert_allclose(found.params, [0.29249906, 0.03181367], rtol=1e-6)
    np.testing.assert_allclose(found.bse, [0.01995263, 0.05168054], rtol=3e-3)
    assert "always 0" in found.summary().as_text()


def test_the_logit_with_many_effects_is_corrected_for_their_bias():
    rng = np.random.default_rng(0)
    level = np.arange(60_000) // 12
    d = rng.standard_normal(60_000) + (own := rng.standard_normal(5000)[level])
    data = {"y": rng.random(60_000) < expit(d - own), "d": d, "level": level}
    found = dml.plr("y ~ d | 1", data, family="logit", absorb="level")
    # Maximum likelihood gives about 1.12, which is nine standard errors too high.
    assert abs(found.params["d"] - 1) < 3 * found.bse["d"]


@pytest.mark.parametrize(
    ("outcome", "family", "truth"), [("event", "logit", 0.5), ("count", "poisson", 0.3)]
)
def test_nonlinear_confounding_is_removed(outcome, family, truth):
    found = dml.plr(f"{outcome} ~ d | x1 + x2", DATA, family=family, n_rep=1)
    naive = dml.plr(f"{outcome} ~ d | 1", DATA, family=family)
    assert (
        abs(found.params["d"] - truth) < 3 * found.bse["d"] < abs(naive.params["d"] - truth) * 1.5
    )
    assert f"{np.exp(found.params['d']):.3f}"[:4] in found.summary().as_text().split("exp(coef)")[1]


@pytest.mark.filterwarnings("ignore")
def test_the_logit_is_near_doublemls(doubleml):
    """Its pilot is cross-fitted twice where ours takes Newton steps, so they differ a little."""
    fold = np.arange(len(DATA)) % 5
    given = doubleml.DoubleMLData(DATA, "linear", "d", ["x1", "x2"])
    learners = LogisticRegression(C=np.inf), LinearRegression(), LinearRegression()
    peer = doubleml.DoubleMLLPLR(given, *learners, score="instrument")
    peer._smpls = [pairs(fold)]  # It has no public way to take folds, and draws the inner ones.
    inner = [[(rows[a], rows[b]) for a, b in pairs(rows % 7 % 5)] for rows, _ in pairs(fold)]
    peer._smpls_inner = [inner]
    peer.fit()
    found = dml.plr("linear ~ d | x1 + x2", DATA, family="logit", learner="linear", folds=fold)
    assert found.params["d"] == pytest.approx(peer.coef[0], abs=0.25 * peer.se[0])
    assert found.bse["d"] == pytest.approx(peer.se[0], rel=0.05)


def test_semi_elasticities_by_group_and_along_a_basis():
    found = dml.plr("varying ~ d | x1 + x2", DATA, family="poisson", n_rep=1)
    groups, line = found.gate("x2 > 0"), found.cate("I(1.0 * (x2 > 0))")
    assert (abs(groups.params - [0.1, 0.6]) < 3 * groups.bse).all()
    np.testing.assert_allclose(line.params.cumsum(), groups.params, atol=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(count - 1) ~ d | x1", {"family": "poisson"}, "0 or more"),
        ("count ~ d | x1", {"family": "logit"}, "from 0 to 1"),
        ("I(count * rare) ~ t | x1", {"family": "poisson"}, "Separation"),
        ("split ~ d | x1", {"family": "logit"}, "Separation|copy"),
        ("I(event * rare) ~ t | 1", {"family": "logit"}, "Separation"),
        ("event ~ d | x1", {"family": "logit", "absorb": "pair"}, "rows for each fixed effect"),
        ("event ~ d | x1", {"family": "probit"}, "family"),
        ("event ~ d | x1", {"family": sm.families.Binomial(sm.families.links.Probit())}, "link"),
    ],
)
def test_what_a_family_cannot_take(formula, options, message):
    data = DATA.assign(rare=DATA.t, split=DATA.d > 0, pair=DATA.index // 3)
    with pytest.raises(dml.DMLError, match=message):
        dml.plr(formula, data, **LINEAR, **options)


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
@pytest.mark.parametrize(
    ("contrast", "family"),
    [("ratio", sm.families.Poisson()), ("odds-ratio", sm.families.Binomial())],
)
def test_a_ratio_without_controls_is_the_textbook_one(estimand, contrast, family):
    found = dml.irm("event ~ t | 1", DATA, contrast=contrast, estimand=estimand)
    peer = smf.glm("event ~ t", DATA, family=family).fit(cov_type="HC0")
    assert found.params["t"] == pytest.approx(np.exp(peer.params["t"]))
    np.testing.assert_allclose(found.conf_int().loc["t"], np.exp(peer.conf_int().loc["t"]), 1e-6)
    assert found.pvalues["t"] == pytest.approx(peer.pvalues["t"], rel=1e-4)


def test_a_ratio_is_that_of_the_potential_outcomes_in_every_group():
    formula = "count ~ C(year % 3) | x1 + x2"
    ratios = dml.irm(formula, DATA, contrast="ratio", **LINEAR)
    means = dml.irm(formula, DATA, estimand="apo", **LINEAR)
    first, *others = means.params.index
    by_hand = means.nlcom([f"{other} / {first}" for other in others])
    np.testing.assert_allclose(ratios.params, by_hand.params)
    np.testing.assert_allclose(ratios.bse, by_hand.bse, rtol=1e-5)
    each = means.gate("x1 > 0").params.to_numpy().reshape(3, 2)
    np.testing.assert_allclose(ratios.gate("x1 > 0").params, (each[1:] / each[0]).ravel())


def test_a_ratio_needs_events_in_each_arm():
    with pytest.raises(dml.IdentificationError, match="not above 0"):
        dml.irm("I(event * rare) ~ t | x1", DATA.assign(rare=DATA.t), contrast="ratio", **LINEAR)
    with pytest.raises(dml.DataError, match="from 0 to 1"):
        dml.irm("count ~ t | x1", DATA, contrast="odds-ratio", **LINEAR)


def test_nlcom_is_the_delta_method_also_after_loading(tmp_path):
    fit = dml.plr("count ~ d + I(d**2) | x1 + x2", DATA, learner="linear", cluster="firm")
    fit.save(tmp_path / "fit.json")
    (a, b), covariance = fit.params, fit.cov_params().to_numpy()
    gradient = np.array([-1 / (2 * b), a / (2 * b**2)])
    for own in (fit, dml.load(tmp_path / "fit.json")):
        found = own.nlcom({"turn": f"-d / (2 * {fit.params.index[1]})", "twice": "2 * `d`"})
        np.testing.assert_allclose(found.params, [-a / (2 * b), 2 * a])
        assert found.bse["turn"] == pytest.approx(np.sqrt(gradient @ covariance @ gradient), 1e-6)
        np.testing.assert_allclose(found.conf_int().loc["twice"], 2 * fit.conf_int().loc["d"])


def test_nlcom_names_what_it_cannot_do():
    fit = dml.plr("count ~ d + t | x1 + x2", DATA, **LINEAR)
    for text, message in (("d / nope", "`d` and `t`"), ("log(-d)", "undefined"), ("3", "change")):
        with pytest.raises(dml.OptionError, match=message):
            fit.nlcom(text)
    assert "far from linear" in fit.nlcom("d / t").summary().as_text()
    assert "far from linear" not in fit.nlcom("t / d").summary().as_text()


@pytest.mark.parametrize(("controls", "by"), [("x", "g"), ("1", "g"), ("x + h", "h > 0")])
def test_groups_that_move_the_outcome_need_not_be_controls(controls, by):
    rng = np.random.default_rng(0)
    x, h = rng.standard_normal((2, 5000))
    d, g = rng.integers(0, 2, 5000), 1 * (h > 0)
    data = {"k": rng.poisson(np.exp(0.3 * x - 1 + 1.5 * g + d * g)), "d": d, "x": x, "g": g, "h": h}
    found = dml.plr(f"k ~ d | {controls}", data, family="poisson", **LINEAR).gate(by)
    assert (abs(found.params - [0, 1]) < 3 * found.bse).all()


def test_a_ratios_tests_agree_with_its_p_value():
    found = dml.irm("event ~ t | x1", DATA[:150], contrast="odds-ratio", **LINEAR)
    for test in (found.t_test("t = 1"), found.wald_test("2 * t = 2")):
        assert test.pvalue == pytest.approx(found.pvalues["t"])
