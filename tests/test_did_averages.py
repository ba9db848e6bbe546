"""What follows ``did``: event windows, effects by trait and sensitivity; and changing controls."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same, public_file

import dmlformula as dml

KEYS = {"unit": "unit", "time": "time", "n_rep": 1}
DATA = dml.datasets.make_did(1500, periods=4, p=3)


@pytest.mark.parametrize(
    ("window", "balanced", "effects", "errors"),
    [
        # From aggte in R's did 2.5.1, in millionths; the last of each is the overall effect.
        (
            (-2, 1),
            False,
            [-563, -24459, -19932, -50957, -35445],
            [13292, 14236, 11826, 16893, 11708],
        ),
        (
            (None, 1),
            True,
            [6520, -2751, -6564, -50957, -28761],
            [23327, 19559, 14255, 16893, 13686],
        ),
        ((-1, 2), True, [-10503, -70423, -137259, -72728], [23251, 30985, 36436, 26630]),
        (None, True, [30507, -563, -24459, -19932, -19932], [15034, 13292, 14236, 11826, 11826]),
    ],
)
def test_windows_equal_those_of_rs_did(window, balanced, effects, errors):
    data = pd.read_csv(public_file("mpdta.csv"))
    formula = "lemp ~ I((first.treat > 0) & (year >= first.treat)) | 1"
    cells = dml.did(formula, data, unit="countyreal", time="year", small_sample=False)
    event = cells.aggregate("event", window=window, balanced=balanced)
    found = pd.concat([x.summary_frame() for x in (event, event.overall)]) * 1e6
    assert found["coef"].round().tolist() == effects
    assert (found["std err"] * (499 / 500) ** 0.5).round().tolist() == errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 3}, "first and the last"),
        ({"window": (2, 1)}, "holds no effect"),
        ({"window": (-3, -1)}, "holds no effect"),
        ({"window": (0, 5), "balanced": True}, "balanced window is 2"),
        ({"balanced": 2}, "balance_e"),
        ({"by": "group", "window": (0, 1)}, "belong to"),
    ],
)
def test_a_bad_window(options, message):
    with pytest.raises(dml.OptionError, match=message):
        dml.did("y ~ d | 1", DATA, **KEYS).aggregate(**options)


@pytest.mark.parametrize("base", ["varying", "universal"])
def test_the_plot_marks_the_base_period(base):
    ax = dml.did("y ~ d | 1", DATA, **KEYS, base=base, anticipation=1).plot()
    assert [(text.get_text(), text.xy[0]) for text in ax.texts] == [
        ("Base of the later effects", -2)
    ]
    assert any(line.get_xydata().tolist() == [[-2, 0]] for line in ax.lines) == (
        base == "universal"
    )


def test_a_controls_change_is_that_between_the_cells_periods():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(len(DATA)) + 0.5 * DATA.time * (DATA.cohort > 0)
    data = DATA.assign(x=x, y=0.5 * DATA.d + x + rng.standard_normal(len(DATA)))
    options = KEYS | {"learner": "linear", "folds": data.unit % 5}
    ours = dml.did("y ~ d | x + diff(x)", data.sample(frac=1, random_state=0), **options)
    pair = data[data.time.isin([1, 4]) & data.cohort.isin([0, 2])]
    pair = pair.assign(change=pair.groupby("unit").x.transform(lambda x: x.iloc[1] - x.iloc[0]))
    by_hand = dml.did("y ~ d | x + change", pair, **options)
    assert ours.params["ATT(2, 4)"] == pytest.approx(by_hand.params.item(), abs=1e-5)
    low, high = ours.aggregate("overall").conf_int().iloc[0]
    assert (
        low < 0.5 < high < dml.did("y ~ d | x", data, **options).aggregate("overall").params.item()
    )
    assert "last period before it" in " ".join(str(ours).split())
    for term in ("I(diff(x)**2)", "diff(x, 2)", "diff(x):x1"):
        with pytest.raises(dml.FormulaError, match="a term of its own"):
            dml.did(f"y ~ d | {term}", data, **options)


@pytest.mark.parametrize("unit", ["unit", None])
def test_effects_by_a_trait_that_also_moves_the_trend(unit):
    data = dml.datasets.make_did(2000, periods=3, p=3, theta=0, panel=bool(unit))
    chance = np.random.default_rng(0).random(data.unit.max() + 1)[data.unit]
    data["large"] = 1 * (chance < 0.3 + 0.4 * (data.cohort > 0))
    data["y"] += data.large * (data.time + data.d)
    keys = KEYS | {
        "unit": unit,
        "cohort": "cohort",
        "learner": "auto" if unit else "quadratic-lasso",
    }
    cells = dml.did("y ~ d | x1 + x2 + x3", data, **keys)
    groups, line = cells.gate("large"), cells.cate("large")
    assert (abs(groups.params - [0, 1]) < 3 * groups.bse).all() and groups.bse.max() < 0.2
    assert line.params["large"] == pytest.approx(np.diff(groups.params).item(), abs=0.03)
    assert line.predict({"large": [1]})["effect"].item() == pytest.approx(line.params.sum())


def test_one_group_of_all_units_has_the_overall_effect():
    cells = dml.did("y ~ d | x1", DATA, **KEYS, learner="linear", small_sample=False)
    assert_same(cells.gate(np.ones(len(DATA))), cells.aggregate("overall"))
    with pytest.raises(dml.DataError, match="`time` changes within units"):
        cells.gate("time")


def test_sensitivity_of_two_periods_is_that_of_irm_on_the_changes():
    data = DATA[DATA.time.isin([1, 2]) & DATA.cohort.isin([0, 2])]
    options = {"learner": "linear", "folds": data.unit % 5, "small_sample": False}
    cells = dml.did("y ~ d | x1 + x2", data, unit="unit", time="time", **options)
    changes = data.assign(y=data.groupby("unit").y.diff()).dropna()
    peer = dml.irm("y ~ d | x1 + x2", changes, estimand="att", **options)
    ours, theirs = (x.sensitivity(0.1, 0.1).bounds.iloc[0] for x in (cells, peer))
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_a_benchmark_bounds_the_bias_of_leaving_it_out():
    cells = dml.did("y ~ d | x1 + x2 + x3", DATA, **KEYS, learner="linear")
    none = cells.sensitivity(0, 0).bounds.iloc[0]
    np.testing.assert_allclose(none.iloc[[0, -1]], cells.aggregate("overall").conf_int(0.1).iloc[0])
    row = cells.sensitivity(benchmark="x1").benchmarks.iloc[0]
    assert row["cf_y"] > 0.02 and row["cf_d"] > 0.02 and 0.3 < abs(row["rho"]) < 1


@pytest.mark.usefixtures("quiet")
@given(st.integers(0, 1000))
def test_every_row_and_cluster_is_accounted_for(seed):
    rng, data = np.random.default_rng(seed), DATA[:600].sample(frac=0.7, random_state=seed)
    data["y"] = data.y.mask((rng.random(len(data)) < 0.1) | (data.unit < 2))
    result = dml.did("y ~ d | 1", data, **KEYS)
    record, used = result._record, result.df_resid + 1
    assert result.nobs + result.n_dropped + record.n_left_out == len(data)
    given = data.unit.nunique()
    assert f"from {given - used:.0f} of the {given} clusters" in " ".join(record.notes)


def test_an_ample_comparison_group_learns_one_model_for_each_period():
    data = dml.datasets.make_did(10_500, periods=4, p=3)
    found = dml.did("y ~ d | x1 + x2 + x3", data, unit="unit", time="time", n_rep=1, n_folds=2)
    outcomes = found.diagnostics.query("role == 'outcome'").nuisance.unique()
    assert sorted(name[5:13] for name in outcomes) == ["2 less 1", "3 less 1", "4 less 1"]
    event = found.aggregate("event")
    assert (abs(event.params - [0, 0, 0.5, 1, 1.5]) < 3 * event.bse).all()
