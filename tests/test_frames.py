"""Values reach the model as the user stored them, and a result does not change afterwards."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_same

import dmlformula as dml

QUICK = {"learner": "linear", "n_rep": 1}
ROW = np.arange(900)
RNG = np.random.default_rng(0)
DATA = dml.datasets.make_plr(900, 3).assign(g=ROW % 2, w=RNG.uniform(0.2, 3, 900))
FRAMES = {"pandas": pd.DataFrame.copy, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def identifiers(start):
    return [None, *(start + int(k) for k in ROW[1:] % 150)]


@pytest.mark.parametrize(
    "stored",
    [
        lambda ids: pl.from_pandas(DATA).with_columns(c=pl.Series(ids)),
        lambda ids: pl.from_pandas(DATA).with_columns(c=pl.Series(ids, dtype=pl.UInt64)),
        lambda ids: pl.from_pandas(DATA).with_columns(c=pl.Series(ids, dtype=pl.Int128)),
        lambda ids: pa.Table.from_pandas(DATA).append_column("c", pa.array(ids)),
        lambda ids: DATA.assign(c=pd.array(ids, dtype="Int64")),
        lambda ids: DATA.assign(c=pd.array(ids, dtype="int64[pyarrow]")),
        lambda ids: DATA.assign(c=pd.Series(ids, dtype=object)),
        lambda ids: DATA.assign(c=[None if k is None else Decimal(k) for k in ids]),
    ],
)
def test_long_identifiers_keep_every_digit(stored):
    short = DATA.assign(c=identifiers(0))
    for formula, options in [("y ~ d | x1", {"cluster": "c"}), ("y ~ d | C(c)", {})]:
        result = dml.plr(formula, stored(identifiers(10**17)), **options, **QUICK)
        assert_same(result, dml.plr(formula, short, **options, **QUICK))


@pytest.mark.parametrize("given", [list, pl.Series, lambda ids: pa.chunked_array([ids])])
def test_long_identifiers_given_beside_the_frame(given):
    assert dml.plr("y ~ d | 1", DATA, cluster=given(identifiers(10**17))).df_resid == 149


@pytest.mark.parametrize(("start", "kind"), [(10**17, "float64"), (10**8, "float32")])
def test_identifiers_that_floating_point_has_merged_are_refused(start, kind):
    with pytest.raises(dml.DataError, match="too few digits"):
        dml.plr("y ~ d | 1", DATA.assign(c=(start + ROW % 150).astype(kind)), cluster="c")


@pytest.mark.parametrize(
    "levels", [["low", "medium", "high"], ["formal", "informal"], ["treated", "none", "control"]]
)
def test_a_declared_order_holds_in_every_frame(levels):
    dose = pd.Categorical.from_codes(ROW % len(levels), levels, ordered=True)
    data, table = DATA.assign(t=dose), pa.Table.from_pandas(DATA.assign(t=dose))
    frames = [
        data,
        table,
        pa.concat_tables([table[:400], table[400:]]),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_pandas(DATA).with_columns(t=pl.Series(list(dose), dtype=pl.Enum(levels))),
    ]
    for frame in frames:
        names = dml.irm("y ~ t | x1", frame, **QUICK).params.index
        assert list(names) == [f"t[T.{level}]" for level in levels[1:]]
    listed = dml.plr(f"y ~ C(t, levels={levels}) | 1", data.astype({"t": str}))
    assert listed.params.index[0].endswith(f"[T.{levels[1]}]")


@pytest.mark.parametrize("term", ["hashed(s, levels=500)", "hashed(k, 500)", "coded(k)", "C(k)"])
def test_what_formulaic_calls_categorical_is_a_factor(term):
    from formulaic.materializers import FactorValues
    from formulaic.transforms import C  # noqa: F401

    def coded(values):
        return FactorValues(np.asarray(values), kind="categorical")

    shift = np.array([0, 5, -3, 4, -5, 2])[ROW % 6]
    data = DATA.assign(k=ROW % 6, s=np.array([*"uvwxyz"])[ROW % 6], d=DATA.d + shift)
    data["y"] += 2 * shift
    assert_same(*(dml.plr(f"y ~ d | x1 + {x}", data, **QUICK) for x in (term, "s")))


def test_a_frame_edited_after_the_fit_changes_nothing():
    def derived(result):
        return result.gate("g").params.tolist(), result.cate("x2").predict().effect.tolist()

    expected = derived(dml.plr("y ~ d | x1 + x2", DATA, **QUICK))
    frame, columns = DATA.copy(), {name: DATA[name].to_numpy(copy=True) for name in DATA}
    polars = pl.from_pandas(DATA)
    results = [dml.plr("y ~ d | x1 + x2", data, **QUICK) for data in (frame, columns, polars)]
    frame["x2"] *= 1000
    frame.loc[:99, "g"] = 1
    columns["g"][:99] = 1
    polars[0, "x2"] = 99.0
    polars.replace_column(polars.columns.index("g"), 1 - polars["g"])
    assert [derived(result) for result in results] == [expected] * 3


@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table])
def test_a_frame_that_shares_its_memory_is_known_to_have_changed(frame):
    columns = {name: DATA[name].to_numpy(copy=True) for name in DATA}
    result = dml.plr("y ~ d | x1", frame(columns), **QUICK)
    before = result.gate("g")
    columns["w"] *= 2
    assert_same(result.gate("g"), before, 0)
    columns["g"][:] = 1 - columns["g"]
    with pytest.raises(dml.DataError, match="`g` has changed since the fit"):
        result.gate("g")


def test_two_way_clusters_by_a_name_and_an_array():
    data = DATA.assign(a=ROW % 30, b=ROW // 30)
    assert_same(*(dml.plr("y ~ d | 1", data, cluster=["a", b]) for b in (ROW // 30, "b")))


def exceedance(limit):
    def score(design, fit):
        above = 1.0 * (design.y > limit[0])
        y_hat, d_hat = fit(dml.mean_of("outcome", above), dml.mean_of("treatment", design.d))
        return dml.solve_linear(y=above - y_hat, d=design.d - d_hat, z=design.d - d_hat)

    return score


def test_a_users_score_is_not_run_again_with_other_variables(monkeypatch, quiet):
    limit, data = [0], DATA.assign(high=DATA.d > 0)
    result = dml.estimate(exceedance(limit), "y ~ d | x1 + g", data, learner="linear", n_rep=2)
    monkeypatch.setattr("dmlformula.estimation.engine.ROW_BUDGET", 0)
    unkept = dml.estimate(exceedance(limit), "y ~ d | x1 + g", data, learner="linear", n_rep=2)
    before, influence = result.gate("g"), result.influence(1)
    assert_same(unkept.gate("g"), before, 0)
    limit[0] = 2
    assert_same(result.gate("g"), before, 0)
    pd.testing.assert_frame_equal(result.influence(1), influence)
    for needs_the_score in (lambda: unkept.gate("g"), lambda: result.gate("high")):
        with pytest.raises(dml.OptionError, match="has changed since the fit"):
            needs_the_score()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_score_reads_further_columns_and_keeps_its_weights_in_its_own_tasks(n_jobs):
    def score(design, fit):
        columns = [design.values("x2"), design.values("x3")]
        return dml.Estimate.stack(fit.workers.map(dml.solve_linear, columns * 4)[-2:])

    result = dml.estimate(score, "y ~ d | 1", DATA, weights="w", n_jobs=n_jobs)
    expected = np.average(DATA[["x2", "x3"]], axis=0, weights=DATA.w)
    np.testing.assert_allclose(result.params, expected)


def test_the_order_of_many_controls_does_not_matter_with_two_given_folds():
    x = np.random.default_rng(0).standard_normal((400, 60))
    data = pd.DataFrame(x).add_prefix("x").assign(d=x[:, 0] + x[:, 59] + DATA.x1[:400] > 0)
    data["y"] = (data.d + x[:, 0] + DATA.x3[:400]).round()
    names = [f"x{j}" for j in range(60)]
    fits = (
        dml.plr(f"y ~ d | {' + '.join(order)}", data, learner="lasso", folds=ROW[:400] % 2)
        for order in (names, names[::-1])
    )
    assert_same(*fits, 1e-6)
