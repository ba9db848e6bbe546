"""Awkward forms of the data and the formula that must give the result of the clean ones."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from support import (
    FORMS,
    LEARNERS,
    PANEL_MODELS,
    X,
    assert_same,
    clean_fit,
    each_model,
    fit,
    panel,
    survey,
)

import dmlformula as dml

DATA = survey()
every_model = each_model()
every_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)


@every_model
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_types(model, data, form):
    options = {"x": "x1 + x2 + I(age**2) + poly(age, 12, raw=True) + g", "learner": "lasso"}
    assert_same(fit(model, form(data), **options), clean_fit(model, **options))


def test_powers_are_taken_after_widening():
    squared = fit("plr", DATA.assign(a2=DATA.age.astype(float) ** 2), x="a2")
    assert_same(fit("plr", DATA.astype({"age": "int8"}), x="I(age**2)"), squared)
    flags = DATA.assign(a=DATA.x1 > 0, b=DATA.x2 > 0)
    summed = flags.assign(s=flags.a.astype(int) + flags.b, n=~flags.a & flags.b)
    assert_same(fit("plr", flags, x="I(a + b) + I(~a & b)"), fit("plr", summed, x="s + n"))


INDEXES = {
    "duplicated": pd.Index(np.arange(400) // 7),
    "shuffled": pd.Index(np.random.default_rng(0).permutation(400)),
    "multi-level": pd.MultiIndex.from_arrays([np.arange(400) % 3, np.arange(400) % 5]),
}


@every_model
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_row_level_output_lines_up_with_any_index(model, data, index):
    gaps = np.arange(400) % 11 == 0
    column = "y" if model == "did" else "x1"  # `did` can use a row that lacks a control.
    result, clean = (
        fit(model, data.assign(**{column: data[column].mask(gaps)}).set_axis(index)),
        fit(model, data[~gaps]),
    )
    assert_same(result, clean)
    for read in (lambda r: r.predictions(), lambda r: r.influence(), lambda r: r.resid):
        assert read(result).index.equals(index)
        assert np.isnan(read(result).to_numpy()[gaps]).all()
        np.testing.assert_array_equal(read(result).to_numpy()[~gaps], read(clean))


@every_model
@pytest.mark.parametrize("mark", [np.nan, None, pd.NA, pd.NaT])
def test_missing_values_in_any_role_are_dropped_jointly_and_counted(model, data, mark):
    awkward = data.assign(c=np.arange(400) % 50, w=1 + data.age % 3)
    # `did` fills in, or does without, the others: see the next two tests.
    columns = ["y", "d"] + ["x1", "x2", "g", "c", "w"] * (model != "did")
    columns += ["z"] * ("iv" in model) + ["unit", "time"] * (model in PANEL_MODELS)
    holed = awkward.astype(object)
    for row, column in enumerate(columns):
        holed.loc[row, column] = mark
    options = {"x": "scale(x1) + I(x2 > 0) + g", "y": "scale(y)", "cluster": "c", "weights": "w"}
    result = fit(model, holed, **options)
    assert_same(result, fit(model, awkward[len(columns) :], **options))
    # Each of the 100 units has one first difference fewer than it has rows.
    nobs = 400 - len(columns) - 100 * (model == "plpr")
    assert (result.nobs, result.n_dropped) == (nobs, len(columns))
    assert f"{len(columns)} dropped for missing values" in str(result.summary())


@pytest.mark.parametrize("mark", [np.nan, None, pd.NA, pd.NaT])
def test_did_fills_in_what_is_constant_within_units(mark):
    data = panel().assign(c=np.arange(400) % 50, w=lambda f: 1 + f.age % 3)
    holed = data.astype(object)
    for row, column in enumerate(["g", "age", "c", "w"]):
        holed.loc[[row, row + 200], column] = mark
    result = fit("did", holed, cluster="c", weights="w")
    assert_same(result, fit("did", data, cluster="c", weights="w"))
    assert (result.nobs, result.n_dropped) == (400, 0)
    assert "filled in where missing" in " ".join(str(result.summary()).split())


def test_did_loses_a_row_only_to_a_control_that_it_reads():
    data = panel().assign(fold=np.arange(400) % 5)
    first, last = (data.eval(f"time == {year} and unit < 9") for year in (2000, 2003))
    for gaps, kept in ((first, data[~first]), (last, data)):
        result, expected = (
            fit("did", rows, folds="fold") for rows in (data.assign(x1=data.x1.mask(gaps)), kept)
        )
        assert_same(result, expected)
        assert result.nobs == len(kept)


def test_nan_beside_null_is_missing_too():
    x1 = [float("nan"), None, *DATA.x1[2:]]
    for data in (
        pl.from_pandas(DATA).with_columns(x1=pl.Series(x1)),
        DATA.assign(x1=pd.arrays.ArrowExtensionArray(pa.array(x1))),
        DATA.assign(g=["", " ", *DATA.g[2:]]),
    ):
        assert_same(fit("plr", data), fit("plr", DATA[2:]))


def test_a_formula_may_fill_missing_values_itself():
    holed = DATA.assign(x1=DATA.x1.mask(DATA.age < 25))
    filled = holed.assign(a=holed.x1.fillna(0), b=holed.x1.isna())
    assert_same(fit("plr", holed, x="{x1.fillna(0)} + np.isnan(x1)"), fit("plr", filled, x="a + b"))


def test_lags_are_taken_before_rows_are_dropped():
    holed = DATA.assign(x1=DATA.x1.mask(DATA.age < 22))
    lagged = holed.assign(a=holed.y.shift(1))
    assert_same(fit("plr", holed, x="x1 + lag(y)"), fit("plr", lagged, x="x1 + a"))


@every_model
@pytest.mark.parametrize(
    "name",
    [
        "my var",
        "a.b",
        "âge",
        "年齢",
        "µ",
        "a|b",
        "a~b",
        "a:b",
        "C",
        "log",
        "scale",
        "class",
        "np",
        "1",
        "Intercept",
    ],
)
def test_names(model, data, name):
    awkward, clean = (
        data.rename(columns={"age": name}),
        clean_fit(model, x="x1 + age + np.log(age) + C(g) + scale(x2) + age:g"),
    )
    written = f"x1 + `{name}` + np.log(`{name}`) + C(g) + scale(x2) + `{name}`:g"
    assert_same(fit(model, awkward, x=written), clean)
    if name.replace(".", "").isidentifier():
        assert_same(fit(model, awkward, x=written.replace("`", "")), clean)
    assert_same(
        fit(model, awkward.drop(columns=["z"] * ("iv" not in model)), x="."), clean_fit(model)
    )


def test_integer_names_under_the_dot():
    data = DATA.drop(columns="z").rename(columns={"x1": 0, "x2": 1, "age": 2})
    assert_same(fit("plr", data, x="."), fit("plr", DATA))


@every_model
@every_learner
def test_units_and_redundant_controls(model, data, learner, quiet):
    clean = fit(model, data, learner=learner)
    rescaled = data.assign(x1=1e6 * data.x1, age=data.age + 1e9, y=1e-6 * data.y)
    assert_same(fit(model, rescaled, learner=learner), clean, 0.02, scale=1e-6)
    padded = data.assign(one=1.0, again=data.x1, months=12 * data.age + 6)
    result = fit(model, padded, x=f"one + {X} + again + months", learner=learner)
    assert_same(result, clean, 0)
    assert "`one`, `again` and `months`" in " ".join(str(result.summary()).split())


@every_model
@every_learner
def test_collinear_controls_and_a_level_seen_once(model, data, learner, quiet):
    awkward = data.assign(total=data.x1 + data.x2, g=["lone", *data.g[1:]])
    result = fit(model, awkward, x=f"{X} + total", learner=learner)
    # A sum of controls is a new feature to a tree or a penalty, so only least squares is exact.
    if learner == "linear":
        assert_same(result, fit(model, awkward))
    effect = result.aggregate("simple") if model == "did" else result
    assert learner == "mean" or (abs(effect.params - 1) < 3 * effect.bse).all()


@pytest.mark.parametrize("learner", ["auto", "lasso", "elasticnet", "rlasso", "boosting"])
def test_more_columns_than_rows(learner):
    data = dml.datasets.make_plr(n=150, p=300)
    result = dml.plr("y ~ d | .", data, learner=learner, n_rep=1)
    assert abs(result.params["d"] - 0.5) < 3 * result.bse["d"]


CODINGS = [
    (1, 2),
    (False, True),
    ("no", "yes"),
    ("No", "YES"),
    ("untreated", "treated"),
    ("Control", "Treatment"),
    ("FALSE", "TRUE"),
    ("a", "b"),
    ("Not enrolled", "Enrolled"),
    ("ineligible", "eligible"),
    ("2. No", "1. Yes"),
]


@every_model
@pytest.mark.parametrize(("off", "on"), CODINGS)
@pytest.mark.parametrize("categorical", [False, True])
def test_a_treatments_coding(model, data, off, on, categorical):
    coded = {name: data[name].map({0: off, 1: on}) for name in ("d", "z")}
    if categorical:
        coded = {name: values.astype("category") for name, values in coded.items()}
    result = fit(model, data.assign(**coded))
    assert_same(result, clean_fit(model))
    if isinstance(on, str):
        # The effects of `did` are named by cohort and period instead.
        first = {"did": "ATT(2002, 2001)", "qte": f"d[T.{on}][0.25]"}.get(model, f"d[T.{on}]")
        assert result.params.index[0] == first


@every_model
def test_yes_before_no_and_mixed_letter_case(model, data):
    words = np.where(data.d, np.resize(["Yes", "yes ", "YES"], 400), np.resize(["no", " No"], 400))
    assert_same(fit(model, data.assign(d=words)), fit(model, data))
    stata = pd.Categorical(np.where(data.d, "Yes", "No"), ["Yes", "No"], ordered=True)
    assert_same(fit(model, data.assign(d=stata)), fit(model, data))


@each_model(but=["did"])  # The reverse of a treatment that stays on switches off.
def test_a_chosen_reference_turns_the_sign(model, data):
    awkward = data.assign(d=data.d.map({0: "a", 1: "b"}))
    assert_same(fit(model, awkward, d="C(d, Treatment('b'))"), fit(model, data), 1e-6, scale=-1)


@every_model
@every_learner
def test_the_scale_of_weights_and_rows_of_weight_zero(model, data, learner, quiet):
    w = (data.age % 4).to_numpy()
    result = fit(model, data, weights=1e-6 * w, learner=learner)
    assert_same(result, fit(model, data[w > 0], weights=w[w > 0], learner=learner), 0.02)
    # The observations of `plpr` are first differences.
    assert result.nobs == np.sum(w[data.time > 2000] > 0 if model == "plpr" else w > 0)


@pytest.mark.parametrize("model", ["plr", "irm"])
def test_a_classifier_gives_probabilities_for_a_binary_outcome_and_treatment(model):
    data, folds = DATA.assign(y=(DATA.y > 2) + 1), np.arange(400) % 2
    result = fit(model, data, x="x1 + x2", learner=LogisticRegression(), folds=folds)
    x = data[["x1", "x2"]].to_numpy()
    expected = LogisticRegression().fit(x[1::2], data.d[1::2]).predict_proba(x[::2])[:, 1]
    np.testing.assert_allclose(result.predictions().iloc[::2, -1], expected)
    assert result.predictions().iloc[:, 0].between(1, 2, inclusive="neither").all()


@pytest.mark.parametrize(
    "written",
    [
        "C(g, Treatment)",
        "C(g, Treatment(1))",
        "C(g, Treatment(reference='west'))",
        "C(g, Sum(omit=0))",
        "C(g, Sum(omit='north'))",
        "C(g, contrast=Helmert)",
        "C(g, Poly)",
        "C(g, contr.sum)",
        "C(Q('g'), levels=['west', 'east', 'north'])",
    ],
)
def test_patsys_contrasts(written):
    import statsmodels.formula.api as smf

    assert_same(fit("plr", DATA, x=f"x1 +\n  x2 + age\n + {written}"), fit("plr", DATA))
    if "contr." not in written:
        expected = smf.ols(f"y ~ {written}", DATA).fit().params[1:]
        np.testing.assert_allclose(dml.plr(f"y ~ {written} | 1", DATA).params, expected)


def test_the_callers_functions_and_variables():
    def cube(x):
        return x**3

    data = DATA.set_axis(INDEXES["shuffled"]).assign(x2=lambda f: f.x2.mask(f.age < 22))
    series, block, power, scale = data.age.sort_index(), data[["x1", "x2"]].to_numpy(), 2, 5  # noqa: F841
    written = "y ~ d | series + I(series**power) + cube(x1) + block + scale(np.log(data.age))"
    ours = [dml.plr(formula, data, learner="linear") for formula in [written]][0]  # noqa: RUF015
    assert_same(
        ours,
        dml.plr("y ~ d | age + I(age**2) + I(x1**3) + x1 + x2 + log(age)", data, learner="linear"),
    )


@every_model
@pytest.mark.parametrize(
    "learner",
    [*LEARNERS.values(), RandomForestRegressor(5, min_samples_leaf=20, n_jobs=2)],
    ids=[*LEARNERS, "unseeded"],
)
def test_any_number_of_jobs_gives_every_digit_and_spares_the_global_generator(
    model, data, learner, quiet
):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (fit(model, data, learner=learner, n_rep=2, n_jobs=jobs) for jobs in (1, 3))
    pd.testing.assert_frame_equal(first.splits, second.splits, check_exact=True)
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    assert not fit(model, data, learner=learner, seed=1).folds().equals(first.folds())


@every_model
def test_the_dot_leaves_out_every_other_role(model, data):
    awkward = data.assign(c=np.arange(400) % 50, w=1 + data.age % 3, f=np.arange(400) % 5)
    awkward = awkward.assign(**{"Unnamed: 0": np.arange(400), "Unnamed: 9": np.nan})
    dot = "." if "iv" in model else ". - z"
    result = fit(model, awkward, x=dot, y="scale(y)", cluster="c", weights="w", folds="f")
    # `plpr` adds the lags of those that change, and the periods.
    added = ["x1 (lag)", "x2 (lag)", "period 2", "period 3"] * (model == "plpr")
    assert result.model.control_names == ["x1", "x2", "age", "g[T.north]", "g[T.west]", *added]
    assert " x1, x2, age, g\n" in str(result.summary())
