"""Group effects and conditional effects."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import MEAN_MODELS, assert_same, fit, survey
from test_peers import DATA, both

import dmlformula as dml

every_model = pytest.mark.parametrize("model", MEAN_MODELS)


@pytest.mark.filterwarnings("ignore:::doubleml")
@pytest.mark.parametrize("case", ["plr", "ate"])
def test_groups_and_curves_are_doublemls(doubleml, case):
    ours, peer = both(doubleml, case, "forest")
    basis = pd.DataFrame({"one": 1.0, "x1": DATA.x1, "square": DATA.x1**2})
    for mine, theirs in [
        (ours.gate("g"), peer.gate(pd.get_dummies(DATA.g))),
        (ours.cate("x1 + I(x1**2)"), peer.cate(basis)),
    ]:
        np.testing.assert_allclose(
            mine.summary_frame().iloc[:, :2], theirs.summary.iloc[:, :2], rtol=1e-8
        )
    limits = theirs.confint(basis).to_numpy()[:, [0, 2]]
    np.testing.assert_allclose(mine.predict()[["lower", "upper"]], limits, rtol=1e-7)


def varying(seed, n=1500):
    """An effect of 1 + x, with a confounded treatment and a valid instrument."""
    rng = np.random.default_rng(seed)
    x, w, u = rng.uniform(-1, 1, (3, n))
    z = rng.random(n) < expit(w)
    complies, plain = rng.random(n) < 0.7, rng.random(n) < expit(w)
    d = np.where(complies, z, u > 0)
    frames = [
        {"y": (1 + x) * t + w + 2 * hidden + rng.standard_normal(n), "d": t}
        for t, hidden in ((plain, 0), (d, u))
    ]
    return [pd.DataFrame(frame | {"z": z, "x": x, "w": w}) for frame in frames]


@every_model
def test_bands_cover_known_group_effects_and_a_known_curve(model, quiet):
    grid, hits = pd.DataFrame({"x": np.linspace(-0.9, 0.9, 10)}), []
    for seed in range(100):
        result = fit(model, varying(seed)["iv" in model], x="x + w", n_jobs=1)
        groups = result.gate("pd.cut(x, [-1, -0.5, 0, 0.5, 1])").conf_int(joint=True)
        curve, truth = (
            result.cate("bs(x, df=4)").predict(grid, joint=True),
            np.array([0.25, 0.75, 1.25, 1.75]),
        )
        hits.append(
            [
                ((groups[0] < truth) & (truth < groups[1])).all(),
                (1 + grid.x).between(curve.lower, curve.upper).all(),
            ]
        )
    assert (np.mean(hits, axis=0) >= 0.88).all()
    assert (groups[1] - groups[0]).max() < 2.5


@every_model
def test_the_test_of_equality_tells_varying_effects_from_constant_ones(model):
    varies, constant = (
        fit(model, varying(0, 8000)["iv" in model], x="x + w"),
        fit(model, survey(2000)),
    )
    assert varies.gate("I(x > 0)").equality_test().pvalue < 1e-4
    assert varies.cate("x").equality_test().pvalue == pytest.approx(varies.cate("x").pvalues["x"])
    assert constant.gate("g").equality_test().pvalue > 0.01
    assert constant.gate("g").equality_test().statistic == pytest.approx(
        constant.cate("g").equality_test().statistic
    )


@every_model
def test_each_kind_of_label_gives_one_effect_a_group(model):
    data = survey(1500).assign(bins=lambda f: pd.qcut(f.age, 3), codes=lambda f: f.bins.cat.codes)
    result = fit(model, data.assign(text=data.codes.map(dict(enumerate("abc")))))
    expected = result.gate("codes")
    assert list(expected.params.index) == ["codes[0]", "codes[1]", "codes[2]"]
    for by in (
        "text",
        "bins",
        "pd.qcut(age, 3)",
        "C(codes)",
        data.bins,
        data.codes.to_numpy(),
        ["text"],
    ):
        assert_same(result.gate(by), expected)
    assert len(result.gate(["text", "I(x1 > 0)"]).params) == 6


@every_model
def test_clusters_weights_and_splits_are_inherited(model):
    data = survey(900).assign(
        row=np.arange(900),
        w=np.arange(900) % 3 + 1,
        f1=np.arange(900) % 5,
        f2=np.arange(900) // 5 % 5,
    )
    options = {"cluster": "row", "folds": ["f1", "f2"]}
    weighted, repeated = (
        fit(model, data, weights="w", **options),
        fit(model, data.loc[data.index.repeat(data.w)], **options),
    )
    for derive in (lambda r: r.gate("g"), lambda r: r.cate("x1")):
        assert_same(derive(weighted), derive(repeated), 1e-6)
        assert derive(weighted).splits.split.nunique() == 2
        assert derive(weighted).df_resid == 899
    assert_same(weighted.cate("1"), weighted)


def test_copied_rows_clustered_on_the_original_give_its_groups_bands_and_bounds():
    data = survey(900).assign(row=np.arange(900), fold=np.arange(900) % 5)
    plain, copied = (
        fit("irm", data, folds="fold"),
        fit("irm", pd.concat([data] * 10), folds="fold", cluster="row"),
    )
    np.testing.assert_allclose(
        copied.gate("g").conf_int(joint=True), plain.gate("g").conf_int(joint=True), atol=0.01
    )
    np.testing.assert_allclose(
        copied.sensitivity().summary_frame(), plain.sensitivity().summary_frame(), atol=0.002
    )


def test_several_treatments_vary_each_in_their_own_way():
    groups = fit("plr", survey(2000), d="d + x2", x="x1 + age + g").gate("g")
    assert list(groups.params.index[[0, 5]]) == ["d:g[east]", "x2:g[west]"]
    assert (abs(groups.params - np.repeat([1, 0.5], 3)) < 3 * groups.bse).all()
    assert groups.equality_test().df_denom == 4


def test_rows_without_a_group_are_left_out_and_counted(quiet):
    data = survey(900).assign(h=lambda f: f.g.mask(f.g == "west"))
    result = fit("irm", data)
    np.testing.assert_allclose(result.gate("h").bse, result.gate("g").bse[:2])
    assert result.gate("h").nobs == np.sum(data.g != "west")


@every_model
@pytest.mark.parametrize(
    ("by", "message"),
    [
        (
            lambda f: pd.Categorical(f.g, ["east", "north", "south", "west"]),
            "group `south`.* is empty",
        ),
        (
            lambda f: np.where((f.d == 0) & (f.age < 30), "young", "rest"),
            r"`group\[young\]` has no rows with `d=1`",
        ),
        (lambda f: ["I(age > 50)", "I(age > 60)"], r"\[0\].*\[1\]` is empty"),
        (lambda f: "x1", "groups, and the limit"),
        (lambda f: "I(y > 0)", "`y` is the outcome"),
        (lambda f: "d", "`d` is a treatment"),
        (lambda f: "gg", "Did you mean `g`"),
    ],
)
def test_a_group_that_cannot_be_estimated_is_named(model, by, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, survey()).gate(by(survey()))


def test_a_group_with_a_weak_instrument_warns():
    data = survey(2000)
    data["d"] = data.d.where(data.g != "west", np.roll(data.d, 1))
    with pytest.warns(dml.WeakInstrumentWarning, match=r"g\[west\]"):
        fit("pliv", data).gate("g")


def test_predict_remembers_the_basis_and_survives_pickling():
    def twice(x):
        return 2 * x

    data = survey(900)
    curve = fit("plr", data, n_rep=3).cate(
        "scale(twice(x1)) + cr(age, df=3, constraints='center') + C(g, Treatment('north'))"
    )
    some = data[data.g == "west"].iloc[::-20]
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(curve)).predict(some), curve.predict().loc[some.index]
    )


def test_the_curve_does_not_depend_on_how_its_basis_is_written():
    result = fit("irm", survey(900), n_rep=5)
    raw, orthogonal = (result.cate(f"poly(age, 3, raw={raw})").predict() for raw in (True, False))
    np.testing.assert_allclose(raw, orthogonal, rtol=1e-5)


@pytest.mark.parametrize(
    ("basis", "new", "message"),
    [
        ("I(x1 - x1.mean())", {"x1": [0.0, 1.0]}, "depends on the whole sample"),
        ("g", {"g": ["south"]}, "did not see"),
        ("bs(age, df=4)", {"age": [200]}, r"bs\(age, df=4\)` cannot be evaluated"),
        ("age", {"x1": [1.0]}, "`age` is not a column"),
        ("age + I(2 * age)", {}, "collinear"),
    ],
)
def test_a_basis_that_cannot_be_carried_to_new_data(basis, new, message):
    with pytest.raises(dml.DMLError, match=message):
        fit("plr", survey()).cate(basis).predict(new)


def selected(n=4000):
    """Effects of 2 and 0 in two groups that differ in their treated share and their outcome."""
    rng = np.random.default_rng(0)
    x, group = rng.standard_normal(n), rng.random(n) < 0.4
    d = rng.random(n) < np.where(group, 0.7, 0.15)
    y = 2 * d * ~group + 3 * group + x + rng.standard_normal(n)
    return pd.DataFrame({"y": y, "d": d, "x": x, "group": group, "copy": group})


@pytest.mark.parametrize("model", ["plr", "irm"])
def test_a_moderator_that_is_no_control_but_predicts_the_treatment_is_controlled_for(model):
    data = selected()
    result, full = fit(model, data, x="x"), fit(model, data, x="x + group").gate("group")
    for derive, by in ((result.gate, "group"), (result.gate, data["copy"].to_numpy())):
        with pytest.warns(dml.DataWarning, match="`group` is not a control.*refit"):
            groups = derive(by)
        np.testing.assert_allclose([groups.params, groups.bse], [full.params, full.bse], rtol=1e-6)
    assert (abs(full.params - [2, 0]) < 3 * full.bse).all()
    with pytest.warns(dml.DataWarning, match="not a control"):
        curve = result.cate("group")
    np.testing.assert_allclose(curve.predict({"group": [0, 1]}).effect, full.params, atol=1e-6)


def test_known_predictions_cannot_be_refitted_with_a_moderator():
    result = fit("plr", selected(), x="x", learner={"treatment": dml.Known(0.37)})
    with pytest.warns(dml.DataWarning, match="may be badly biased"):
        result.gate("group")


def test_bins_of_a_control_count_as_that_control():
    data = selected().assign(d=lambda f: f.x**2 + f.y, bins=lambda f: pd.qcut(f.x, 5))
    result = fit("plr", data, x="x")
    assert_same(result.gate("bins"), result.gate("pd.qcut(x, 5)"))


def test_groups_take_a_bare_comparison_and_report_their_sizes():
    data = selected()
    groups = fit("irm", data, x="x + group").gate("x >= 1")
    counts = data.groupby(data.x >= 1).d.agg(["size", "sum"])
    sizes = "; ".join(f"{size:,} ({treated:,})" for size, treated in counts.to_numpy())
    assert f"Rows by group (with `d=1`): {sizes}." in str(groups)


@pytest.mark.parametrize("model", [dml.plr, dml.irm])
@pytest.mark.parametrize("method", ["gate", "cate"])
def test_a_fit_without_controls_is_refitted_with_a_moderator(model, method):
    with pytest.warns(dml.DataWarning, match="refit that controls for it"):
        found = getattr(model("y ~ d | 1", selected(), learner="lasso"), method)("group")
    assert (abs(found.params - ([2, 0] if method == "gate" else [2, -2])) < 3 * found.bse).all()
    assert "Learner: lasso Cross-fitting: 5 folds" in " ".join(str(found).split())


def test_fixed_effects_alone_are_refitted_with_a_moderator():
    data = selected().assign(firm=lambda f: f.index % 50)
    with pytest.warns(dml.DataWarning, match="refit that controls for it"):
        groups = dml.plr("y ~ d | C(firm)", data, cluster="firm", n_rep=1).gate("group")
    assert (abs(groups.params - [2, 0]) < 3 * groups.bse).all()
    assert "iv-type score, by group" in str(groups)


def test_groups_name_the_score_that_they_use():
    first, second = (
        dml.plr("y ~ d | x + group", selected(), score=score, learner="lasso", n_rep=1).gate(
            "group"
        )
        for score in ("partialling-out", "iv-type")
    )
    assert second.params.equals(first.params)
    assert "partialling-out score, by group" in " ".join(str(second).split())


@pytest.mark.parametrize(
    "basis", ["cr(x, df=4)", "cc(x, df=4)", "bs(x, df=5, include_intercept=True)"]
)
def test_a_basis_that_spans_the_constant(basis):
    from formulaic import model_matrix

    data = selected().assign(d=lambda f: f.index % 2)
    data = data.assign(y=data.y + data.d * np.cos(data.x))
    result = dml.irm("y ~ d | x + group", data, learner="linear", n_rep=1)
    signal = result.influence()["d"] + result.params["d"]
    columns = model_matrix(f"0 + {basis}", data).to_numpy()
    expected = columns @ np.linalg.lstsq(columns, signal, rcond=None)[0]
    np.testing.assert_allclose(result.cate(basis).predict().effect, expected, atol=1e-8)
    assert len(result.cate(f"C(group) * {basis}").params) == 2 * columns.shape[1]
    as_treatment = dml.plr(f"y ~ {basis} | 1", data)
    assert len(as_treatment.params) == columns.shape[1] - 1
