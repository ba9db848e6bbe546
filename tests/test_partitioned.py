"""Fits on Parquet files and dask frames, against the same fits in memory."""

import os
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import dmlformula as dml


def register(n=6000, seed=0):
    rng = np.random.default_rng(seed)
    x1, x2, u, v, w2 = rng.standard_normal((5, n))
    firm = rng.zipf(1.2, n) % 60
    region = rng.choice(["north", "south", "west"], n).astype(object)
    region[rng.choice(n, 150, replace=False)] = "isle"
    z = rng.random(n) < expit(0.5 * x1)
    b = rng.random(n) < 0.15 + 0.6 * z
    d = x1 + (region == "west") + z + w2 + v + 0.3 * u
    columns = {
        "y": 0.5 * d + b + x1 - x2 + u + 0.3 * rng.standard_normal(60)[firm],
        "d": d,
        "d2": x2 + w2 - z + rng.standard_normal(n),
        "b": b,
        "arm": rng.choice(["none", "cash", "training"], n),
        "z": z,
        "z2": w2,
        "x1": x1,
        "x2": np.where(rng.random(n) < 0.02, np.nan, x2),
        "region": region,
        "firm": firm,
        "name": [f"firm {k}" for k in firm],
        "w": rng.gamma(3, size=n) * (rng.random(n) > 0.01),
        "fold": firm % 5,
        "three": firm % 3,
    }
    return pd.DataFrame(columns)


DATA = register()
X = "x1 + x2 + I(x1**2) + region"
SAME = {"learner": "linear", "folds": "fold"}
SMALL = {"sample_size": 2000}


def written(folder, data, cuts):
    for k, rows in enumerate(np.split(np.arange(len(data)), cuts)):
        data.iloc[rows].to_parquet(folder / f"part-{k}.parquet", row_group_size=700)
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Sorted, so that one has a single level and arm, and one is empty."""
    data = DATA.sort_values(["region", "b", "z"])
    return written(tmp_path_factory.mktemp("files"), data, [40, 40, 150, 3000, 5999])


def assert_equal(found, expected):
    for name in ("params", "bse", "df"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-8)
    scale = np.outer(expected.bse, expected.bse)
    np.testing.assert_allclose(found.cov_params() / scale, expected.cov_params() / scale, 0, 1e-7)
    assert list(found.params.index) == list(expected.params.index)
    assert found.nobs == expected.nobs


CALLS = {
    "plr": (dml.plr, f"y ~ d | {X}", {}),
    "two treatments": (dml.plr, f"y ~ d + d2 | {X}", {}),
    "a square": (dml.plr, f"y ~ I(d + 9) + I((d + 9)**2) | {X}", {}),
    "pliv": (dml.pliv, f"y ~ d | {X} | z", {}),
    "overidentified": (dml.pliv, f"y ~ d | {X} | z + z2", {}),
    "two endogenous": (dml.pliv, f"y ~ d + d2 | {X} | z + z2", {}),
    "ate": (dml.irm, f"y ~ b | {X}", {}),
    "att, trimmed": (dml.irm, f"y ~ z | {X}", {"estimand": "att", "trim": 0.3}),
    "overlap": (dml.irm, f"y ~ b | {X}", {"estimand": "overlap"}),
    "three arms": (dml.irm, f"y ~ arm | {X}", {}),
    "iivm": (dml.iivm, f"y ~ b | {X} | z", {}),
}


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.parametrize("survey", [{}, {"cluster": "name", "weights": "w"}], ids=["", "survey"])
def test_least_squares_equals_the_fit_in_memory(files, case, survey):
    model, formula, options = CALLS[case]
    expected = model(formula, DATA, **SAME, **options, **survey)
    found = model(formula, files, **SAME, **options, **survey, **SMALL)
    assert_equal(found, expected)
    assert_equal(found.gate("x1 > 0"), expected.gate("x1 > 0"))
    head = [str(x.summary()).partition("std err")[0] for x in (found, expected)]
    assert head[0].split() == head[1].split()
    assert "The learners saw all rows" in " ".join(str(found.summary()).split())
    if model in (dml.pliv, dml.iivm):
        pd.testing.assert_frame_equal(found.first_stage, expected.first_stage, rtol=1e-7)
        if len(found.params) == 1:
            np.testing.assert_allclose(found.robust_conf_set(), expected.robust_conf_set(), 1e-7)
    if case == "overidentified":
        assert found.overid_test().pvalue == pytest.approx(expected.overid_test().pvalue, 1e-6)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from(["y", "d", "firm", "fold", "x2"]), st.integers(1, 12), st.booleans())
def test_neither_order_nor_partitions_matter(column, count, jackknife):
    options = {"learner": "linear", "folds": "three", "cluster": "firm", "small_sample": jackknife}
    frame = dd.from_pandas(DATA.sort_values(column, ignore_index=True), count)
    found, expected = (dml.plr(f"y ~ d | {X}", x, **options, **SMALL) for x in (frame, DATA))
    assert_equal(found, expected)
    assert_equal(found.gate("region"), expected.gate("region"))


def test_drawn_folds_and_the_sample_do_not_depend_on_the_files(tmp_path_factory):
    options = {"learner": ["lasso", "tree"], "n_rep": 2} | SMALL
    folders = (written(tmp_path_factory.mktemp("cut"), DATA, count) for count in (2, 12))
    first, second = (dml.plr(f"y ~ d | {X}", folder, **options) for folder in folders)
    assert_equal(first, second)


def test_a_partition_may_come_in_another_order_each_time():
    frame = dd.from_pandas(DATA, 3)
    shuffled = frame.map_partitions(lambda rows: rows.sample(frac=1), meta=frame._meta)
    first, second = (dml.plr("y ~ d | x1", x, learner="forest", **SMALL) for x in (frame, shuffled))
    assert first.summary_frame().equals(second.summary_frame())
    assert "learners' errors matter" in " ".join(str(first).split())


ROW = np.arange(len(DATA))
AWKWARD = {
    "a rare level": (np.where(ROW % 233 == 0, "rare", "usual"), "v", {}),
    "a rare product": (ROW % 40 == 0, "v * I(firm % 7 == 3)", {}),
    "rare bins": ((45 + 8 * DATA.z2).round(1), "C(v // 10)", {}),
    "spellings": (np.where(DATA.z, "yes", "no").astype(object), "v", {}),
    "filled text": (np.array(["a", "b", None])[ROW % 3], "C(v.fillna('none'))", {}),
    "long identifiers": (
        pd.Series(10**17 + DATA.firm, dtype="Int64").mask(ROW == 0),
        "1",
        {"cluster": "v"},
    ),
    "times": (pd.Timestamp(0) + pd.to_timedelta(12 * DATA.firm, "h"), "1", {"cluster": "v"}),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_what_only_some_files_or_rows_have(tmp_path, case, quiet):
    values, term, options = AWKWARD[case]
    data = DATA.assign(v=values).sort_values("firm", key=lambda x: x % 2, kind="stable")
    if case == "spellings":
        data["v"] = data.v.where(ROW < 3000, data.v.str.title())
    formula, path = f"y ~ b | x1 + {term}", written(tmp_path, data, [1000, 3000])
    found, expected = (
        dml.irm(formula, x, **SAME, **options, sample_size=300) for x in (path, data)
    )
    np.testing.assert_allclose([found.params, found.bse], [expected.params, expected.bse], 1e-4)


def test_codes_and_orders_that_differ_between_files(tmp_path):
    data = DATA.assign(v=np.array(["01", "02", "10", "11"])[ROW % 4]).sort_values("v")
    for k, rows in enumerate(np.split(ROW, 3)):
        own = data.iloc[rows]
        own.assign(o=pd.Categorical("v" + own.v, ordered=True)).to_parquet(
            tmp_path / f"{k}.parquet"
        )
    (tmp_path / "_SUCCESS").touch()
    expected = dml.plr("y ~ d | x1 + v", data, **SAME)
    found = dml.plr("y ~ d | x1 + v", [tmp_path, tmp_path / "0.parquet"], **SAME, **SMALL)
    assert_equal(found.gate("v"), expected.gate("v"))
    assert_equal(dml.plr("y ~ d | x1 + o", tmp_path / "*", **SAME, **SMALL), expected)


def test_the_lasso_learns_from_all_rows(files):
    found, expected = (
        dml.plr(f"y ~ d | {X}", x, learner="lasso", folds="fold", **SMALL) for x in (files, DATA)
    )
    assert abs(found.params["d"] - expected.params["d"]) < 0.01 * expected.bse["d"]


@pytest.mark.parametrize("model", [dml.plr, dml.irm])
def test_the_default_finds_a_known_effect_and_says_what_it_saw(model):
    rng = np.random.default_rng(1)
    x1, x2, u = rng.standard_normal((3, 40_000))
    d = rng.random(40_000) < expit(np.abs(x1) + np.sin(2 * x2) - 1)
    data = pd.DataFrame(
        {"y": 2 * d + 2 * np.abs(x1) + np.sin(2 * x2) + u, "d": d, "x1": x1, "x2": x2}
    )
    found = model(
        "y ~ d | .", dd.from_pandas(data.sort_values("d", ignore_index=True), 4), sample_size=10_000
    )
    assert abs(found.params["d"] - 2) < 3 * found.bse["d"] < 0.04
    assert "saw a random sample of " in " ".join(str(found.summary()).split())
    assert_equal(pickle.loads(pickle.dumps(found)).gate("x1 > 0"), found.gate("x1 > 0"))


def test_a_known_propensity_and_a_callers_function(files):
    def bend(x):
        return np.tanh(x)

    options = {"learner": {"outcome": "linear", "treatment": dml.Known(0.45)}, "folds": "fold"}
    assert_equal(
        dml.irm("y ~ b | bend(x1)", files, **options, **SMALL),
        dml.irm("y ~ b | bend(x1)", DATA, **options),
    )


def test_folders_are_columns_and_a_cluster_may_be_floats_in_one_file(tmp_path):
    data = DATA.assign(firm=DATA.firm.mask(DATA.index == DATA.region.eq("west").idxmax()))
    for (region, three), own in data.groupby(["region", "three"]):
        (folder := tmp_path / f"region={region}" / f"three={three}").mkdir(parents=True)
        own = own if own.firm.hasnans else own.astype({"firm": int})
        own.drop(columns=["region", "three"]).to_parquet(folder / "0.parquet")
    (tmp_path / "_SUCCESS").touch()
    options = SAME | {"cluster": "firm"}
    found, expected = (
        dml.plr(f"y ~ d | {X} + three", x, **options, **SMALL) for x in (tmp_path, data)
    )
    assert_equal(found, expected)


def test_a_slip_in_one_cell_is_found_and_does_no_harm():
    slipped = dd.from_pandas(DATA.assign(x1=DATA.x1.mask(DATA.index == 4321, 1e7)), 3)
    with pytest.warns(dml.DataWarning, match="`x1`"):
        found = dml.plr("y ~ d | x1 + x2", slipped, learner="lasso", **SMALL)
    expected = dml.plr("y ~ d | x1 + x2", DATA, learner="lasso")
    assert abs(found.params["d"] - expected.params["d"]) < 0.3 * expected.bse["d"]


def test_rows_that_fit_are_fitted_in_memory_by_any_model(files):
    options = SAME | {"absorb": "firm"}
    found = dml.plr("y ~ d | x1 + region", str(files / "*.parquet"), **options)
    assert_equal(
        found.gate("region"), dml.plr("y ~ d | x1 + region", DATA, **options).gate("region")
    )


@pytest.mark.parametrize("size", [{}, SMALL])
def test_a_saved_index_is_no_control(tmp_path, size):
    data = DATA.set_index("firm")[["y", "d", "x1", "fold"]].sort_index()
    expected = dml.plr("y ~ d | .", data, **SAME, cluster="firm")
    for held in (written(tmp_path, data, [3000]), dd.from_pandas(data, 2)):
        assert_equal(dml.plr("y ~ d | .", held, **SAME, cluster="firm", **size), expected)


def test_a_damaged_or_different_file_is_named(tmp_path):
    def refusal(formula="y ~ d | x1 + x2"):
        with pytest.raises(dml.DataError) as caught:
            dml.plr(formula, tmp_path, **SAME, **SMALL)
        return str(caught.value)

    odd = written(tmp_path, DATA[["y", "d", "x1", "x2", "fold"]], [2000, 4000]) / "part-1.parquet"
    whole, rows = odd.read_bytes(), pd.read_parquet(odd)
    for content in (whole[:-20], whole[:10] + bytes(5000) + whole[5010:], b"y,d\n1,2\n"):
        odd.write_bytes(content)
        assert "part-1.parquet` cannot be read" in refusal()
    rows.drop(columns="x2").to_parquet(odd)
    assert "part-1.parquet` has no such column" in refusal()
    rows.assign(x2="a").to_parquet(odd)
    assert "part-1.parquet` has text" in refusal()
    rows.assign(extra=1.0).to_parquet(odd)
    assert "`extra`: " in refusal("y ~ d | .") and "part-1.parquet" in refusal("y ~ d | .")
    assert dml.plr("y ~ d | x1", tmp_path, **SAME, **SMALL).nobs == len(DATA)


@pytest.mark.parametrize(
    ("model", "formula", "options", "message"),
    [
        (dml.qte, "y ~ b | x1", {}, "this model"),
        (dml.plr, "b ~ d | x1", {"family": "logit"}, "`family`"),
        (dml.plr, "y ~ d | x1", {"score": "iv-type"}, "iv-type"),
        (dml.plr, "y ~ d | x1", {"absorb": "firm"}, "`absorb`"),
        (dml.plr, "y ~ d | x1", {"hac": 3}, "in order"),
        (dml.plr, "y ~ d | x1", {"cluster": ["firm", "region"]}, "two-way"),
        (dml.plr, "y ~ d | x1", {"weights": DATA.w}, "an array"),
        (dml.plr, "y ~ scale(d) | x1", {}, "figures from the sample"),
        (dml.plr, "y ~ d | lag(x1)", {}, "one row's columns"),
        (dml.plr, "y ~ d | I(x1 - x1.mean())", {}, "depends on all the rows"),
        (dml.plr, "y ~ d | x1 + C(firm)", {"cluster": "firm"}, "within clusters"),
        (dml.plr, "y ~ d | C(firm):region", {}, "at most 100 levels"),
        (dml.plr, "y ~ d | x2", {"missing": "raise"}, f"`x2` .{DATA.x2.isna().sum()}."),
    ],
)
def test_what_cannot_be_added_up_is_refused(files, model, formula, options, message):
    with pytest.raises(dml.DMLError, match=message):
        model(formula, files, learner="linear", **options, **SMALL)


def test_what_needs_the_rows_afterwards_is_refused(files, tmp_path):
    found = dml.irm("y ~ b | x1 + region", files, **SAME, **SMALL)
    for call, message in [
        (found.predictions, "rows in memory"),
        (lambda: found.gate("x2 > 0"), "among the controls"),
        (lambda: found.gate("pd.qcut(x1, 4)"), "cut points"),
        (lambda: found.gate(f"x1 >= {DATA.x1.max()}"), "cannot be estimated"),
    ]:
        with pytest.raises(dml.DMLError, match=message):
            call()
    found.save(tmp_path / "fit.json")
    assert str(dml.load(tmp_path / "fit.json")) == str(found)


@pytest.mark.filterwarnings("ignore")
def test_a_worker_that_is_killed_changes_no_digit(client, files, tmp_path, capsys):
    here = os.getpid()

    class Fatal(LinearRegression):
        def predict(self, x):
            if os.getpid() != here and len(x) > 300 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)
            return super().predict(x)

    options = {"learner": Fatal(), "cluster": "firm", "progress": True} | SMALL
    with client.as_current():
        survived, calm = (dml.plr(f"y ~ d | {X}", files, **options) for _ in range(2))
    assert (tmp_path / "killed").exists() and "Scoring" in capsys.readouterr().err
    pd.testing.assert_frame_equal(survived.summary_frame(), calm.summary_frame(), check_exact=True)
