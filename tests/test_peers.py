"""Agreement with DoubleML, statsmodels and linearmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from linearmodels import IV2SLS, IVGMM
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import pairs, survey

import dmlformula as dml

pytestmark = pytest.mark.filterwarnings("ignore:::doubleml")

DATA = survey(600).assign(c=lambda f: np.arange(600) % 40, w=lambda f: 1 + f.age % 5)
FOLDS = np.arange(len(DATA)) % 4
FOREST = {"n_estimators": 10, "min_samples_leaf": 20, "random_state": 1}
TEAMS = {
    "linear": (LinearRegression(), LogisticRegression()),
    "forest": (RandomForestRegressor(**FOREST), RandomForestClassifier(**FOREST)),
}


def run_peer(doubleml, name, *learners, instrument=None, **options):
    data = doubleml.DoubleMLData(DATA, "y", "d", ["x1", "x2", "age"], instrument)
    peer = getattr(doubleml, name)(data, *learners, draw_sample_splitting=False, **options)
    return peer.set_sample_splitting(pairs(FOLDS)).fit()


def both(doubleml, case, team):
    """Our fit and DoubleML's, on the same folds and learners."""
    mean, chance = TEAMS[team]
    plain, iv = "y ~ d | x1 + x2 + age", "y ~ d | x1 + x2 + age | z"
    linear = {"folds": FOLDS, "learner": mean}
    mixed = {
        "folds": FOLDS,
        "learner": {"outcome": mean, "treatment": chance, "instrument": chance},
    }
    match case:
        case "plr":
            return dml.plr(plain, DATA, **mixed), run_peer(doubleml, "DoubleMLPLR", mean, chance)
        case "plr-iv-type":
            peer = run_peer(doubleml, "DoubleMLPLR", mean, mean, mean, score="IV-type")
            return dml.plr(plain, DATA, score="iv-type", **linear), peer
        case "ate" | "att":
            peer = run_peer(
                doubleml, "DoubleMLIRM", mean, chance, score={"ate": "ATE", "att": "ATTE"}[case]
            )
            return dml.irm(plain, DATA, estimand=case, **mixed), peer
        case "pliv":
            return dml.pliv(iv, DATA, **linear), run_peer(
                doubleml, "DoubleMLPLIV", *[mean] * 3, instrument="z"
            )
        case "pliv-iv-type":
            peer = run_peer(doubleml, "DoubleMLPLIV", *[mean] * 4, instrument="z", score="IV-type")
            return dml.pliv(iv, DATA, score="iv-type", **linear), peer
        case "late":
            return dml.iivm(iv, DATA, **mixed), run_peer(
                doubleml, "DoubleMLIIVM", mean, chance, chance, instrument="z"
            )


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize(
    "case", ["plr", "plr-iv-type", "ate", "att", "pliv", "pliv-iv-type", "late"]
)
def test_doubleml_on_the_same_folds(doubleml, case, team):
    ours, peer = both(doubleml, case, team)
    np.testing.assert_allclose(ours.params, peer.coef, rtol=1e-8)
    np.testing.assert_allclose(ours.bse, peer.se, rtol=1e-8)
    np.testing.assert_allclose(ours.conf_int(), peer.confint(), rtol=1e-8)


def test_robust_set_is_doublemls(doubleml):
    ours, peer = both(doubleml, "late", "linear")
    np.testing.assert_allclose(ours.robust_conf_set(), peer.robust_confset(), rtol=1e-8)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "c"])
def test_plr_without_controls_is_statsmodels_regression(cluster, weights):
    ours = dml.plr(
        "y ~ d + x1 + C(g) | 1", DATA, cluster=cluster, weights=weights, small_sample=False
    )
    model = smf.wls("y ~ d + x1 + C(g)", DATA, weights=DATA[weights] if weights else 1.0)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.c}, "use_t": True}
    peer = model.fit(**robust) if cluster else model.fit(cov_type="HC0")
    # With clusters statsmodels also multiplies by (n - 1) / (n - k).
    factor = (len(DATA) - 1) / peer.df_resid if cluster else 1
    names = ours.params.index
    np.testing.assert_allclose(ours.params, peer.params[names], rtol=1e-9)
    np.testing.assert_allclose(
        factor * ours.cov_params(), peer.cov_params().loc[names, names], rtol=1e-8
    )
    # With clusters, our test of several restrictions allows for the noise in their covariance.
    for hypothesis in ("d = x1",) if cluster else ("d = x1", "d = 1, x1 = 1"):
        theirs = peer.f_test(hypothesis, cov_p=peer.cov_params().to_numpy() / factor)
        assert ours.f_test(hypothesis).fvalue == pytest.approx(theirs.fvalue)
        theirs = peer.wald_test(
            hypothesis, cov_p=peer.cov_params().to_numpy() / factor, scalar=True
        )
        assert ours.wald_test(hypothesis).pvalue == pytest.approx(theirs.pvalue)
    theirs = peer.t_test("d - 2 * x1 = 0.5", cov_p=peer.cov_params().to_numpy() / factor)
    np.testing.assert_allclose(
        ours.t_test("d - 2 * x1 = 0.5").summary_frame(), theirs.summary_frame()
    )


def test_two_instruments_differ_from_doubleml_by_its_first_stages_constant(doubleml):
    data = instrumented().assign(fold=lambda f: np.arange(len(f)) % 4)
    ours = dml.pliv("y ~ d1 | x1 | z1 + z2", data, learner=LinearRegression(), folds="fold")
    peer_data = doubleml.DoubleMLData(data, "y", "d1", ["x1"], ["z1", "z2"])
    peer = doubleml.DoubleMLPLIV(peer_data, *[LinearRegression()] * 3, draw_sample_splitting=False)
    peer.set_sample_splitting(pairs(data.fold.to_numpy())).fit()
    u, v, *w = (data[["y", "d1", "z1", "z2"]].to_numpy() - ours.predictions().to_numpy()).T
    for constant, expected in ((False, ours.params.item()), (True, peer.coef.item())):
        z = np.column_stack(w)
        fitted = LinearRegression(fit_intercept=constant).fit(z, v).predict(z)
        assert fitted @ u / (fitted @ v) == pytest.approx(expected, rel=1e-8)


def instrumented(n=800):
    rng = np.random.default_rng(3)
    z1, z2, z3, u, v1, v2 = rng.standard_normal((6, n))
    d1, d2 = z1 + 0.5 * z2 + u + v1, z2 - z3 + u + v2
    columns = {
        "z1": z1,
        "z2": z2,
        "z3": z3,
        "d1": d1,
        "d2": d2,
        "y": d1 + 2 * d2 + u * (1 + abs(z1)),
    }
    return survey(n)[["x1"]].assign(**columns, c=np.arange(n) % 50, w=rng.uniform(1, 3, n))


@pytest.mark.parametrize(
    ("d", "z"),
    [("d1", "z1"), ("d1", "z1 + z2"), ("d1 + d2", "z1 + z2"), ("d1 + d2", "z1 + z2 + z3")],
)
@pytest.mark.parametrize("clustered", [False, True])
def test_pliv_without_controls_is_two_stage_least_squares(d, z, clustered):
    data = instrumented()
    options = {"cluster": "c", "weights": "w", "small_sample": False} if clustered else {}
    ours = dml.pliv(f"y ~ {d} | 1 | {z}", data, **options)
    model = IV2SLS.from_formula(f"y ~ 1 + [{d} ~ {z}]", data, weights=data.w if clustered else None)
    peer = model.fit(cov_type="clustered", clusters=data.c) if clustered else model.fit()
    names, factor = ours.params.index, 50 / 49 if clustered else 1
    np.testing.assert_allclose(ours.params, peer.params[names], rtol=1e-9)
    np.testing.assert_allclose(ours.cov_params(), factor * peer.cov.loc[names, names], rtol=1e-8)


def test_first_stage_and_overidentification_are_linearmodels():
    data = instrumented()
    ours = dml.pliv("y ~ d1 | 1 | z1 + z2 + z3", data)
    stage = (
        IV2SLS.from_formula("y ~ 1 + [d1 ~ z1 + z2 + z3]", data)
        .fit()
        .first_stage.diagnostics.loc["d1"]
    )
    assert 3 * ours.first_stage.loc["d1", "F"] == pytest.approx(stage["f.stat"])
    assert ours.first_stage.loc["d1", "partial_r2"] == pytest.approx(stage["partial.rsquared"])
    peer = IVGMM.from_formula("y ~ 1 + [d1 ~ z1 + z2 + z3]", data).fit().j_stat
    assert ours.overid_test().statistic == pytest.approx(peer.stat)
    assert ours.overid_test().pvalue == pytest.approx(peer.pval, abs=1e-12)
