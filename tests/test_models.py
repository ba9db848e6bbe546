"""The models recover known truths, and their options mean what they say."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import MEAN_MODELS, assert_same, fit, survey

import dmlformula as dml


def near(result, truth, errors=3.5):
    assert (np.abs(result.params.to_numpy() - truth) < errors * result.bse.to_numpy()).all(), result


@pytest.mark.parametrize(
    ("model", "options", "truth"),
    [
        ("plr", {}, "theta"),
        ("plr", {"score": "iv-type", "method": "dml1"}, "theta"),
        ("pliv", {}, "theta"),
        ("pliv", {"score": "iv-type"}, "theta"),
        ("irm", {}, "theta"),
        *(("irm", {"estimand": name}, name) for name in ("att", "atc", "overlap")),
        ("iivm", {}, "theta"),
        ("iivm", {"estimand": "latt"}, "latt"),
    ],
)
def test_the_default_recovers_the_simulators_truth(model, options, truth):
    data = getattr(dml.datasets, f"make_{model}")(n=21_000, p=4)
    result = getattr(dml, model)(data.attrs["formula"], data, **options)
    near(result, data.attrs[truth])
    assert result.bse.max() < 0.05
    assert len(result.splits) == 1


def three_arms(n=9000):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, n)
    odds = np.exp([0 * x, x, -x])
    arm = (rng.random(n) > np.cumsum(odds / odds.sum(axis=0), axis=0)).sum(axis=0)
    effects = np.array([0 * x, 1 + x, 3 - 2 * x])
    y = x + effects[arm, np.arange(n)] + rng.standard_normal(n)
    return pd.DataFrame({"y": y, "d": np.array(["a", "b", "c"])[arm], "x": x}), arm, effects


def test_three_arms_as_text_give_two_labelled_contrasts():
    data, arm, effects = three_arms()
    truths = {
        "ate": [1, 3],
        "att": [effects[a, arm == a].mean() for a in (1, 2)],
        "atc": effects[1:, arm == 0].mean(axis=1),
    }
    for estimand, truth in truths.items():
        result = dml.irm("y ~ d | x", data, estimand=estimand, learner="linear")
        assert list(result.params.index) == ["d[T.b]", "d[T.c]"]
        near(result, truth)
    assert "Contrasts are against d=a" in str(result.summary())
    means = dml.irm("y ~ d | x", data, estimand="apo", learner="linear", n_rep=1)
    near(means, [0, 1, 3])
    contrast = dml.irm("y ~ C(d, Treatment('c')) | x", data, learner="linear", n_rep=1)
    assert means.t_test("d[a] - d[c]").effect[0] == pytest.approx(contrast.params.iloc[0])
    assert means.t_test("d[a] - d[c]").sd[0] == pytest.approx(contrast.bse.iloc[0])


def test_two_endogenous_regressors_are_both_recovered():
    rng = np.random.default_rng(1)
    x, z1, z2, u, v1, v2 = rng.standard_normal((6, 4000))
    d1, d2 = z1 + 0.5 * z2 + x**2 + u + v1, z2 + 0.5 * z1 + np.sin(x) + u + v2
    data = {"y": d1 + 2 * d2 + x**2 + u, "d1": d1, "d2": d2, "x": x, "z1": z1 + x, "z2": z2 - x}
    result = dml.pliv("y ~ d1 + d2 | x | z1 + z2", data, n_rep=1)
    near(result, [1, 2])
    assert result.bse.max() < 0.05


@pytest.mark.parametrize("estimand", ["late", "latt"])
@pytest.mark.parametrize("side", ["no always-takers", "no never-takers"])
def test_one_sided_compliance_needs_no_option(side, estimand):
    data = survey(4000)
    taken = data.d & data.z if side == "no always-takers" else data.d | data.z
    near(fit("iivm", data.assign(y=data.y - data.d + taken, d=taken), estimand=estimand), 1)


def test_dml1_averages_the_folds_solutions():
    data, folds = survey(), np.arange(400) % 4
    result = fit("plr", data, folds=folds, method="dml1")
    u, v = (data[["y", "d"]].to_numpy() - result.predictions().to_numpy()).T
    theta = np.mean(
        [u[folds == k] @ v[folds == k] / (v[folds == k] @ v[folds == k]) for k in range(4)]
    )
    assert result.params["d"] == pytest.approx(theta)
    assert result.bse["d"] == pytest.approx(np.linalg.norm((u - theta * v) * v) / (v @ v))


@pytest.mark.parametrize(("combine", "centre"), [("median", np.median), ("mean", np.mean)])
def test_repeated_splits_add_their_spread_to_the_squared_error(combine, centre):
    result = fit("plr", survey(), n_rep=6, combine=combine)
    theta, se = result.splits["coef"], result.splits["se"]
    assert theta.nunique() == 6
    assert result.params["d"] == pytest.approx(centre(theta))
    assert result.bse["d"] ** 2 == pytest.approx(centre(se**2 + (theta - centre(theta)) ** 2))
    assert result.bse_unadjusted["d"] == pytest.approx(centre(se))


@pytest.mark.parametrize("model", MEAN_MODELS)
def test_whole_number_weights_are_repeated_rows(model):
    data = survey().assign(w=np.arange(400) % 3 + 1, fold=np.arange(400) % 5, row=np.arange(400))
    repeated = data.loc[data.index.repeat(data.w)]
    weighted = fit(model, data, weights="w", folds="fold", cluster="row")
    assert_same(weighted, fit(model, repeated, folds="fold", cluster="row"), 1e-6)


def test_clip_and_trim_follow_their_definitions(quiet):
    data = survey().assign(m=lambda f: expit(2 * f.x1), g0=0.0, g1=1.0)
    known = {"outcome": dml.Known(["g0", "g1"]), "treatment": dml.Known("m")}

    def signal(m):
        return 1 + data.d * (data.y - 1) / m - (1 - data.d) * data.y / (1 - m)

    clipped = dml.irm("y ~ d | 1", data, learner=known, clip=0.1)
    assert clipped.params["d"] == pytest.approx(signal(data.m.clip(0.1, 0.9)).mean())
    trimmed, kept = (
        dml.irm("y ~ d | 1", data, learner=known, trim=0.1),
        signal(data.m)[data.m.between(0.1, 0.9)],
    )
    assert trimmed.params["d"] == pytest.approx(kept.mean())
    assert trimmed.bse["d"] == pytest.approx(kept.std(ddof=0) / np.sqrt(len(kept)))
    assert trimmed.nobs == len(kept)
    assert f"{400 - len(kept)} rows trimmed at 0.1" in str(trimmed.summary())


@pytest.mark.parametrize("absorb", [None, "g", "g + h", "g[x]"])
def test_the_default_weighs_only_the_rows_that_trimming_keeps(quiet, absorb):
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 2000))
    p = expit(2.5 * x)
    d = 1 * (rng.random(2000) < p)
    data = pd.DataFrame({"x": x, "d": d, "y": d + x + noise})
    data["g"], data["h"] = rng.integers(5, size=(2, 2000))
    kept = p[(p > 0.1) & (p < 0.9)]
    efficient = np.sqrt(np.mean(1 / kept + 1 / (1 - kept)) / len(kept))
    result = dml.irm("y ~ d | x", data, trim=0.1, n_rep=1, absorb=absorb)
    assert result.bse["d"] == pytest.approx(efficient, rel=0.1)
    assert result.params["d"] == pytest.approx(1, abs=3 * efficient)


def test_the_size_of_a_late_does_not_move_its_clustered_error(quiet):
    data = survey().assign(c=np.arange(400) % 20)
    small, large = (
        dml.iivm("y ~ d | x1 + x2 | z", data.assign(y=data.y + add * data.d), cluster="c", n_rep=1)
        for add in (0, 100)
    )
    assert large.params["d"] == pytest.approx(small.params["d"] + 100)
    assert large.bse["d"] == pytest.approx(small.bse["d"], rel=1e-4)


@pytest.mark.parametrize("model", [dml.plr, dml.irm])
def test_controls_of_the_clusters_cost_a_treatment_of_the_rows_no_precision(model, quiet):
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(25), 30)
    data = pd.DataFrame(rng.standard_normal((25, 20))[cluster]).add_prefix("x")
    data = data.assign(c=cluster, d=rng.integers(2, size=750))
    data["y"] = data.d + 0.3 * rng.standard_normal(25)[cluster] + rng.standard_normal(750)
    result = model("y ~ d | .", data, cluster="c", n_rep=1)
    assert result.bse["d"] == pytest.approx(2 / np.sqrt(750), rel=0.4)


def test_a_users_linear_score_is_plr_with_clusters_weights_and_splits():
    def robinson(design, fit):
        y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
        u, v = design.y - y_hat, design.d - d_hat
        return dml.solve_nonlinear(lambda theta: v * (u - v @ theta)[:, None], start=[0, 0])

    data = survey().assign(c=np.arange(400) % 50, y=lambda f: 1e6 * f.y, x2=lambda f: f.x2 / 1e3)
    for method in ("dml2", "dml1"):
        options = {"learner": "lasso", "cluster": "c", "weights": "age", "method": method}
        ours = dml.estimate(robinson, "y ~ d + x2 | x1 + g", data, **options)
        assert_same(ours, dml.plr("y ~ d + x2 | x1 + g", data, **options), 1e-6)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda design, fit: 1.0, "must return an `Estimate`"),
        (lambda design, fit: dml.solve_linear(design.y, d=0.0), "does not determine"),
        (lambda design, fit: dml.solve_linear(design.y * np.nan), "NaN"),
        (lambda design, fit: dml.solve_nonlinear(lambda t: 1 + design.y**2 + t**2, 0), "No root"),
        (lambda design, fit: dml.solve_nonlinear(lambda t: np.exp(t) * design.y**2, 0), "No root"),
        (lambda design, fit: fit(dml.mean_of("outcom", design.y)), "not a role"),
        (lambda design, fit: fit(dml.probability_of("outcome", design.y)), "0/1 target"),
    ],
)
def test_a_faulty_score_gets_a_clear_error(score, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.estimate(score, "y ~ d | x1", survey(), learner="linear")
