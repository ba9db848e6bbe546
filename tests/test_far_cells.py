"""One miscoded cell of a control moves no estimate, and a true heavy tail is left as it is."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import dmlformula as dml

X, SETS, PANEL = "x1 + x2 + x3", dml.datasets, {"unit": "unit", "time": "time"}
CASES = {
    "plr": (dml.plr, f"y ~ d | {X}", SETS.make_plr(1500, 3), {}),
    "products": (dml.plr, f"y ~ d | ({X})**2 + I(x1**2)", SETS.make_plr(1500, 3), {}),
    "effects": (dml.plr, f"y ~ d | {X} + C(unit)", SETS.make_panel(p=3), {"cluster": "unit"}),
    "irm": (dml.irm, f"y ~ d | {X}", SETS.make_irm(1500, 3), {}),
    "pliv": (dml.pliv, f"y ~ d | {X} | z", SETS.make_pliv(1500, 3), {}),
    "iivm": (dml.iivm, f"y ~ d | {X} | z", SETS.make_iivm(1500, 3), {}),
    "plpr": (dml.plpr, f"y ~ d | {X}", SETS.make_panel(p=3), PANEL),
    "did": (dml.did, f"y ~ d | {X}", SETS.make_did(800, 3, 3), PANEL),
    "qte": (dml.qte, f"y ~ d | {X}", SETS.make_irm(1500, 3), {"quantiles": 0.5}),
}


def miscoded(data, rows, value, column="x1"):
    return data.assign(**{column: data[column].mask(data.index.isin(rows), value)})


def assert_unmoved(result, clean):
    assert (abs(result.params - clean.params) < 0.5 * clean.bse).all()
    assert result.nobs == clean.nobs


@pytest.mark.parametrize("learner", ["auto", "lasso"])
@pytest.mark.parametrize("case", CASES)
def test_every_model_is_unmoved_and_names_the_cell(case, learner):
    model, formula, data, options = CASES[case]
    options = options | {"learner": learner, "n_rep": 1}
    with pytest.warns(dml.DataWarning) as caught:
        result = model(formula, miscoded(data, [21], 99_999), **options)
    assert "`x1` is 99,999 in row `21`" in str(caught[0].message)
    assert_unmoved(result, model(formula, data, **options))


@pytest.mark.usefixtures("quiet")
@given(
    st.sampled_from(["lasso", "ridge", "elasticnet", "rlasso", "quadratic-lasso"]),
    st.sampled_from(["plr", "irm"]),
    st.lists(st.integers(0, 1499), min_size=1, max_size=4),
    st.sampled_from([25, -99, 999, 1e9]),
    st.booleans(),
)
def test_a_few_cells_of_any_size(learner, case, rows, value, own_controls):
    model, formula, data, _ = CASES[case]
    options = {"learner": dml.with_controls(learner, X) if own_controls else learner, "n_rep": 1}
    assert_unmoved(
        model(formula, miscoded(data, rows, value), **options), model(formula, data, **options)
    )


@pytest.mark.parametrize(("model", "learner"), [(dml.irm, "auto"), (dml.plr, "lasso")])
def test_one_miscoded_income_in_the_401k_data(model, learner):
    data, formula = SETS.load_401ksubs(), "nettfa ~ e401k | inc + age + fsize + marr + pira"
    slipped = miscoded(data, [100], 1000 * data.inc[100], "inc")
    with pytest.warns(dml.DataWarning, match="`inc` is .* in row `100`"):
        result = model(formula, slipped, learner=learner, n_rep=1)
    assert_unmoved(result, model(formula, data, learner=learner, n_rep=1))
    assert slipped.inc[100] == 1000 * data.inc[100]


@pytest.mark.parametrize("far", [20, 300])
@pytest.mark.parametrize("power", [1, 2])
def test_a_far_value_that_the_row_bears_out_stays(far, power, monkeypatch, quiet):
    x, v, u = np.random.default_rng(0).standard_normal((3, 1000))
    x[0] = far
    data = {"y": 2 * x**power + v + u, "d": x + v, "x": x}
    result = dml.plr("y ~ d | x", data, n_rep=1)
    assert "`x` is" not in str(result)
    monkeypatch.setattr("dmlformula.data.checks.outliers.find_far", lambda *_: {})
    assert_same(result, dml.plr("y ~ d | x", data, n_rep=1), 0)


def test_a_far_cell_in_a_moderator_moves_no_slope(quiet):
    data = CASES["irm"][2]
    slipped, options = miscoded(data, [21], 9999), {"learner": "lasso", "folds": data.index % 5}
    for call in (
        lambda frame: dml.plr(f"y ~ d + d:x1 | {X}", frame, **options),
        lambda frame: dml.irm(f"y ~ d | {X}", frame, **options).cate("x1"),
    ):
        result, clean = call(slipped), call(data)
        assert (abs(result.params - clean.params) < 0.3 * clean.bse).all()
        assert result.nobs == 1499
    assert "all but decides" in str(dml.irm("y ~ d | x2", slipped, **options).cate("x1").warnings)


@pytest.mark.parametrize("row", [0, 2, 4, 6])
def test_one_periods_slip_in_a_units_constant_control(row, quiet):
    data = SETS.make_did(800, 2, 3).assign(y=lambda f: f.y + 2 * f.x1 * f.time)
    slipped = miscoded(data, [row], 9999)
    assert_same(*(dml.did(f"y ~ d | {X}", x, **PANEL, n_rep=1) for x in (slipped, data)))


def test_a_skewed_controls_ordinary_gap_changes_nothing():
    x, v, u = np.random.default_rng(0).standard_normal((3, 1000))
    x[0] = 3.8 * np.abs(x).max()
    assert "`x` is" not in str(dml.plr("y ~ d | x", {"y": v + u, "d": v, "x": x}, n_rep=1))


def test_the_largest_state_keeps_its_own_variation(quiet):
    rng, state = np.random.default_rng(0), np.repeat(np.arange(50), 8)
    size = np.where(state == 0, 60, 1) * (1 + rng.random(400))
    d = size + rng.standard_normal(400)
    y = d + size - 180 * (state == 0) + rng.standard_normal(400)
    data = pd.DataFrame({"y": y, "d": d - 90 * (state == 0), "size": size, "state": state})
    result = dml.plr("y ~ d | size + C(state)", data, learner="quadratic-lasso", n_rep=1)
    assert "`size` is" not in str(result)
    assert abs(result.params["d"] - 1) < 3 * result.bse["d"]


@pytest.mark.filterwarnings("ignore::dmlformula.LearnerWarning")
def test_least_squares_takes_the_cell_as_it_stands_and_says_so():
    data, folds = miscoded(CASES["plr"][2], [21], 99), np.arange(1500) % 2
    with pytest.warns(dml.DataWarning, match="takes it as it stands"):
        result = dml.plr("y ~ d | x1", data, learner="linear", folds=folds)
    line = np.polyfit(data.x1[folds == 1], data.y[folds == 1], 1)
    np.testing.assert_allclose(result.predictions()["E[y|X]"][::2], np.polyval(line, data.x1[::2]))


@pytest.mark.parametrize("column", ["y", "d"])
def test_a_far_outcome_or_treatment_is_named(column):
    with pytest.warns(dml.DataWarning, match=f"`{column}` is 999 in row `21`.*all but decides"):
        dml.plr("y ~ d | 1", miscoded(CASES["plr"][2], [21], 999, column))
