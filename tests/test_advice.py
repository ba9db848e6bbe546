"""A message's advice, followed as it is written, leads to the right answer.

True effects are 0.5, unless a test gives another. Warnings are errors, so a call that follows
advice must also be silent, but for the warnings that a test names.
"""

import io
import re
import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dmlformula as dml

QUICK = {"learner": "linear", "n_rep": 1, "n_jobs": 1}
plr, pliv, irm, iivm, qte = (
    partial(model, **QUICK) for model in (dml.plr, dml.pliv, dml.irm, dml.iivm, dml.qte)
)
plpr, did = (partial(model, unit="id", time="t", **QUICK) for model in (dml.plpr, dml.did))
series = partial(plr, hac=3, time="t")


def people(n=1000):
    """x confounds the dose d and the binary b, which moves yb. z is random, and moves d."""
    rng = np.random.default_rng(1)
    x, w, z, u, v = rng.standard_normal((5, n))
    d, b = x + z + v, 1 * (rng.random(n) < expit(0.7 * x))
    data = pd.DataFrame({"x": x, "w": w, "z": z, "u": u, "v": v, "d": d, "b": b})
    data["kind"] = np.where(w > 0, "north", "south")
    return data.assign(y=0.5 * d + x + u, yb=0.5 * b + x + u)


def firms(count=100, periods=6):
    """As ``people``, with an effect of each firm that confounds too."""
    data, rng = people(count * periods), np.random.default_rng(2)
    firm, t = np.divmod(data.index.to_numpy(), periods)
    own = rng.standard_normal(count)[firm]
    b = 1 * (rng.random(len(data)) < expit(own))
    data = data.assign(id=firm, t=t, own=own, d=data.d + own, b=b)
    return data.assign(y=data.y + 1.5 * own, yb=0.5 * b + own + data.x + data.u)


def states(treated=15, count=40, rows=1, starts=(3, 4, 5)):
    """A policy that stays on, adopted by states whose outcomes are higher anyway."""
    rng = np.random.default_rng(3)
    state, t = np.divmod(np.arange(count * 8).repeat(rows), 8)
    first = np.where(state < treated, np.take(starts, state, mode="wrap"), 0)
    d, (x, u) = 1 * ((first > 0) & (t >= first)), rng.standard_normal((2, len(t)))
    y = 0.5 * d + rng.standard_normal(count)[state] + (first > 0) + 0.3 * t + 0.1 * (x + u)
    return pd.DataFrame({"id": state, "t": t, "first": first, "d": d, "x": x, "y": y})


def dynamic(count=300, periods=8, feedback=0.0):
    """The outcome keeps half of its last value."""
    rng = np.random.default_rng(4)
    y, frames = (own := rng.standard_normal(count)), []
    for t in range(-10, periods):
        x, u, v = rng.standard_normal((3, count))
        y = 0.5 * y + 0.5 * (d := own + x + v + feedback * y) + x + own + u
        frames.append(pd.DataFrame({"id": range(count), "t": t, "x": x, "d": d, "y": y}))
    data = pd.concat(frames[10:]).sort_values(["id", "t"], ignore_index=True)
    return data.assign(y_lag=data.groupby("id").y.shift())


def momentum():
    """One series, in which the outcome's last change confounds."""
    data = people(600)
    y, d = data.y.to_numpy(copy=True), data.d.to_numpy(copy=True)
    for t in range(2, len(y)):
        change = y[t - 1] - y[t - 2]
        d[t] += 0.5 * change
        y[t] += (0.5 * 0.5 + 0.3) * change
    return data.assign(y=y, d=d, t=data.index)


PEOPLE, FIRMS, STATES, SERIES = people(), firms(), states(), momentum()
SLOPES = np.random.default_rng(5).standard_normal(100)[FIRMS.id] * FIRMS.t
TRENDS = FIRMS.assign(d=FIRMS.d + SLOPES, y=FIRMS.y + 1.5 * SLOPES)


def refusal(advice, call, *args, **options):
    """The text of the error that a call must raise."""
    with pytest.raises(dml.DMLError, match=re.escape(advice)) as caught:
        call(*args, **options)
    return str(caught.value)


def warned(advice, call, *args, **options):
    """The result of a call that must warn, perhaps among other things."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dml.DMLWarning)
        result = call(*args, **options)
    assert any(advice in text for text in result.warnings), result.warnings
    return result


@contextmanager
def apart_from(*texts):
    with warnings.catch_warnings():
        for text in texts:
            warnings.filterwarnings("ignore", f".*{text}", dml.DMLWarning)
        yield


def near(result, truth=0.5):
    return (abs(result.params - truth) < 3 * result.bse).all()


def right(result):
    """Whether the first estimate is near the truth, and sharp enough for that to mean something."""
    return abs(result.params.iloc[0] - 0.5) < 3 * result.bse.iloc[0] < 0.5


def assert_same(result, clean):
    np.testing.assert_allclose([result.params, result.bse], [clean.params, clean.bse], rtol=1e-6)


# Another formula


SHOCKS = np.random.default_rng(6).standard_normal(30)[FIRMS.id // 20 * 6 + FIRMS.t]
SECTORS = FIRMS.assign(s=FIRMS.id // 20, d=FIRMS.d + SHOCKS, y=FIRMS.y + 2 * SHOCKS)
CURVED = PEOPLE.eval("d = d + x**2").eval("y = y + 1.5 * x**2")
BY_W = PEOPLE.eval("y = y + d * w + w")
LONG = firms(15, 40).eval("d = d + 0.05 * t * own").eval("y = y + 0.1 * t * own")
MADE = PEOPLE.assign(exp_d=np.exp(PEOPLE.d), total=PEOPLE.d + PEOPLE.x, twice=2 * PEOPLE.d)
NAMED = PEOPLE[["y", "d", "x"]].assign(name=[f"p{k}x" for k in PEOPLE.index])
by_firm = partial(plr, cluster="id")

# The model and its data, a formula with a slot, what is written there, the advice, and the mend.
FORMULAS = [
    (by_firm, SECTORS, "y ~ d | x + C(id) + {}", "s^t", "`C(s):C(t)`", "C(s):C(t)"),
    (by_firm, SECTORS, "y ~ d | x + C(id) + {}", "I(s^t)", "`C(a):C(b)`", "C(s):C(t)"),
    (plpr, SECTORS, "y ~ d | x + {}", "s^t", "`C(s):C(t)`", "C(s):C(t)"),
    (plr, FIRMS, "y ~ d | x + {}", "i.id", "write `C(id)`", "C(id)"),
    (plr, CURVED, "y ~ d | x + {}", "x^2", "`I(x**2)`", "I(x**2)"),
    (plr, CURVED, "y ~ d | x + {}", "I(x^2)", "`I(x**2)`", "I(x**2)"),
    (plr, PEOPLE, "y ~ d | {}", "x - w", "`I(a - w)`", "I(x - w) + w"),
    (plr, PEOPLE, "y ~ d | {}", "x + d", "Remove it", "x"),
    (pliv, PEOPLE, "y ~ d | {} | z", "x + z", "both an instrument and a control", "x"),
    (pliv, PEOPLE, "y ~ d + x | w | {}", "z", "list an exogenous treatment", "z + x"),
    (plr, BY_W, "y ~ d + d:w | {}", "x", "Add `w`", "x + w"),
    (plr, MADE, "y ~ d | {}", "x + exp_d", "If it was made from `d`, remove it", "x"),
    (plr, MADE, "y ~ d | {}", "x + total", "computed from it, remove that one", "x"),
    (plr, MADE, "y ~ {} | x", "d + twice", "Remove one of them", "d"),
    (plr, NAMED, "y ~ d | {}", ".", "write `- name`", ". - name"),
    (series, SERIES, "y ~ d | x + {}", "y.diff()", "`y.shift().diff()`", "y.shift().diff()"),
    (
        series,
        SERIES,
        "y ~ d | x + y.shift() + {}",
        "y.rolling(2).mean()",
        "put `.shift()` before",
        "y.shift().rolling(2).mean()",
    ),
]


@pytest.mark.parametrize(
    ("model", "data", "formula", "written", "advice", "mended"),
    FORMULAS,
    ids=[row[3] for row in FORMULAS],
)
def test_the_formula_that_is_advised_finds_the_effect(
    model, data, formula, written, advice, mended
):
    refusal(advice, model, formula.format(written), data)
    assert right(model(formula.format(mended), data))


def test_the_running_variable_of_a_discontinuity_is_not_to_be_left_out():
    data = PEOPLE.assign(b=1 * (PEOPLE.x > 0)).eval("y = 0.5 * b + x + 0.3 * u")
    for model in (irm, plr):
        assert "right only if" in refusal("regression-discontinuity", model, "y ~ b | x + w", data)
    assert not near(irm("y ~ b | w", data))
    # The design that is advised, in its plainest form: a line on each side, near the threshold.
    close = data[data.x.abs() < 0.5]
    lines = LinearRegression().fit(close.assign(bx=close.b * close.x)[["b", "x", "bx"]], close.y)
    assert lines.coef_[0] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("leak", "advice"),
    [
        (1 * (PEOPLE.y > PEOPLE.y.quantile(0.95)), "biases the estimate: remove it"),
        (PEOPLE.y + 0.001 * PEOPLE.w, "Check that none of them is a copy"),
        (PEOPLE.d + 0.05 * PEOPLE.w, "Check that no control is built from the treatment"),
    ],
    ids=["extremes", "outcome", "treatment"],
)
def test_a_control_that_leaks_is_removed(leak, advice):
    data = PEOPLE[["y", "d", "x"]].assign(leak=leak)
    warned(advice, plr, "y ~ d | .", data)
    assert right(plr("y ~ d | . - leak", data))


def test_codes_that_entered_as_a_number_are_written_as_a_factor():
    data = firms(60, 20)
    assert not near(warned("write `C(id)`", plr, "y ~ d | x + id", data))
    assert right(plr("y ~ d | x + C(id)", data))


def test_an_experiment_keeps_the_rows_that_lack_a_control():
    data = PEOPLE.assign(y=0.5 * PEOPLE.z + PEOPLE.x + PEOPLE.u, x=PEOPLE.x.where(PEOPLE.w > 0))
    warned("`missing='indicator'`", plr, "y ~ z | x", data)
    result = plr("y ~ z | x", data, missing="indicator")
    assert right(result) and result.nobs == len(data)


# Another model


@pytest.mark.parametrize(
    ("model", "formula", "advice", "advised"),
    [
        (irm, "y ~ d | x", "continuous treatment use `dml.plr`", plr),
        (irm, "yb ~ b + z | x", "several treatments use `dml.plr`", plr),
        (plr, "y ~ d | x | z", "`dml.pliv`", pliv),
        (iivm, "y ~ d | x | z", "`dml.pliv`", pliv),
    ],
)
def test_the_model_that_is_advised_takes_the_same_formula(model, formula, advice, advised):
    refusal(advice, model, formula, PEOPLE)
    assert right(advised(formula, PEOPLE))


def robinson(formula, data, **options):
    def score(design, fit):
        y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
        return dml.solve_linear(design.y - y_hat, design.d - d_hat, design.d - d_hat)

    return dml.estimate(score, formula, data, n_rep=1, **{"learner": "linear"} | options)


def test_a_factor_within_the_clusters_goes_from_a_users_score_to_plr():
    refusal("built-in models", robinson, "yb ~ b | x + C(id)", FIRMS, cluster="id")
    assert right(plr("yb ~ b | x + C(id)", FIRMS, cluster="id"))
    assert not near(robinson("yb ~ b | x", FIRMS, cluster="id"))


def test_a_factor_of_thin_levels_goes_from_a_users_score_to_plr():
    warned("Compare with a built-in model", robinson, "yb ~ b | x + C(id)", FIRMS, learner="ridge")
    assert right(plr("yb ~ b | x + C(id)", FIRMS))


@pytest.mark.parametrize("model", [by_firm, plpr], ids=["plr", "plpr"])
def test_fixests_slopes_go_from_the_formula_to_absorb(model):
    refusal("`absorb='id[t]'`", model, "y ~ d | x + id[t]", TRENDS)
    assert right(model("y ~ d | x", TRENDS, absorb="id[t]"))
    assert not near(model("y ~ d | x", TRENDS, absorb="id"))


def test_a_panel_with_instruments():
    data = FIRMS.eval("y = y + v")
    assert right(plpr("y ~ d | x | z", data))
    assert not near(plpr("y ~ d | x", data))


@pytest.mark.parametrize("options", [{"time": "t"}, {"time": "t", "hac": 2}])
def test_a_panel_taken_for_a_series_goes_to_plpr(options):
    refusal("`dml.plpr`", plr, "y ~ d | x", FIRMS, **options)
    assert right(plpr("y ~ d | x", FIRMS))


def anderson_hsiao(message, data):
    """Run the call that the message describes."""
    assert "`lag(y)` in the formula of `dml.plpr`" in message
    return plpr("y ~ d | x + lag(y)", data)


@pytest.mark.parametrize(
    ("model", "formula"), [(plpr, "y ~ d | x + y_lag"), (by_firm, "y ~ d | x + y_lag + C(id)")]
)
@pytest.mark.parametrize("feedback", [0, -0.3])
def test_a_lag_of_the_outcome_is_instrumented(model, formula, feedback):
    data = dynamic(feedback=feedback)
    result = anderson_hsiao(refusal("Anderson and Hsiao", model, formula, data.dropna()), data)
    assert right(result) and near(result)


def test_a_lag_of_the_outcome_in_a_long_panel_is_instrumented():
    data = dynamic(50, 35)
    first = warned("Anderson and Hsiao", by_firm, "y ~ d | x + y_lag + C(id)", data)
    result = anderson_hsiao(" ".join(first.warnings), data)
    assert right(result) and near(result)


# Policies


def test_did_takes_the_formula_of_plr():
    result = did("y ~ d | x + C(id) + C(t)", states(treated=1))
    assert right(result.aggregate("overall"))
    assert "no trends of their own" in " ".join(str(result.summary()).split())


def test_one_treated_state_goes_from_plr_to_did():
    data = states(treated=1)
    refusal("`dml.did`", by_firm, "y ~ d | x + C(id) + C(t)", data)
    assert right(did("y ~ d | x", data).aggregate("overall"))


@pytest.mark.parametrize("model", [irm, plr])
def test_a_policy_set_by_region_and_period_has_two_ways_out(model):
    data, formula = states(10, 20, rows=10, starts=[4]), "y ~ d | x + C(id) + C(t)"
    assert "`C(region) + C(period)`" in refusal("`dml.did`", model, formula, data)
    assert right(plr(formula, data, cluster="id"))
    cells = did("y ~ d | x", data, unit=None, cohort="first", cluster="id")
    assert right(cells.aggregate("overall"))


def test_where_all_are_treated_in_the_end_the_later_ones_compare():
    data = states(60, 60)
    refusal("`control='notyet'`", did, "y ~ d | x", data)
    assert right(did("y ~ d | x", data, control="notyet").aggregate("overall"))


def test_a_policy_that_is_repealed_goes_from_did_to_plpr():
    repealed = (STATES.id < 6) & (STATES.t > 5)
    data = STATES.assign(d=STATES.d - repealed, y=STATES.y - 0.5 * repealed)
    refusal("`dml.plpr`", did, "y ~ d | x", data)
    assert right(plpr("y ~ d | x", data))


def test_cohorts_place_the_units_whose_start_falls_in_a_gap():
    data = states(starts=[4]).query("id >= 3 or t != 4")
    without, placed = did("y ~ d | x", data), did("y ~ d | x", data, cohort="first")
    assert "would place them" in " ".join(str(without.summary()).split())
    assert placed.nobs == len(data) > without.nobs and right(placed.aggregate("overall"))


def test_the_people_of_a_state_are_averaged():
    data = states(rows=5)
    refusal("average the repeats", did, "y ~ d | x", data)
    means = data.groupby(["id", "t"], as_index=False).mean()
    assert right(did("y ~ d | x", means).aggregate("overall"))


# Mended data


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


CLEAN = PEOPLE[["y", "d", "x", "kind"]].assign(x=PEOPLE.x.round(4))
DAYS = pd.Timestamp("2000") + pd.to_timedelta((10_000 * CLEAN.x).round(), "h")
CSV, COMMAS = CLEAN.to_csv(index=False), CLEAN.to_csv(index=False, sep=";", decimal=",")
QUOTED = CSV.replace("y,d,x,kind", '"y", "d", "x", "kind"')
POSITIVE = CLEAN.assign(y=CLEAN.y + 9, d=CLEAN.d + 9)
TOTALS = pd.concat([POSITIVE, POSITIVE.tail(1).assign(**POSITIVE[["y", "d"]].sum())])
SHOUTED = CLEAN.assign(kind=CLEAN.kind.where(CLEAN.index % 9 > 0, CLEAN.kind.str.upper()))


def with_strays(column, value, count=30):
    """The clean rows, and then some more that hold a value in one column."""
    return pd.concat([CLEAN, people(count)[CLEAN.columns].assign(**{column: value})])


# How the data are objected to, the advice, the data, and the advice applied to them.
MENDS = [
    (
        refusal,
        "`sep=';'`",
        read(CSV.replace(",", ";")),
        lambda _: read(CSV.replace(",", ";"), sep=";"),
    ),
    (refusal, "`decimal=`", read(COMMAS, sep=";"), lambda _: read(COMMAS, sep=";", decimal=",")),
    (
        refusal,
        "`skiprows=`",
        read("Title,,,\n" + CSV),
        lambda _: read("Title,,,\n" + CSV, skiprows=1),
    ),
    (
        refusal,
        "`skipinitialspace=True`",
        read(QUOTED),
        lambda _: read(QUOTED, skipinitialspace=True),
    ),
    (
        refusal,
        "`na_values=`",
        with_strays("x", "."),
        lambda data: read(data.to_csv(), na_values="."),
    ),
    (
        refusal,
        "replace them with NaN",
        with_strays("kind", "n/a"),
        lambda data: data.mask(data == "n/a"),
    ),
    (refusal, "`.str.lower()`", SHOUTED, lambda data: data.assign(kind=data.kind.str.lower())),
    (refusal, "`data.iloc[:-1]`", TOTALS, lambda data: data.iloc[:-1]),
    (refusal, "Drop those rows", with_strays("x", np.inf), lambda data: data[data.x < np.inf]),
    (refusal, "Rescale it", CLEAN.eval("x = 1e200 * x"), lambda data: data.eval("x = x / 1e200")),
    (
        refusal,
        "a count of days",
        CLEAN.assign(x=DAYS),
        lambda data: data.assign(x=(data.x - data.x.min()) / pd.Timedelta(days=1)),
    ),
    (warned, "replace it with NaN", with_strays("x", -999), lambda data: data.mask(data == -999)),
    (
        warned,
        "This learner takes it",
        with_strays("x", 1e4, 1),
        lambda data: data.mask(data == 1e4),
    ),
    (warned, "decides the estimate", with_strays("d", 1e4, 1), lambda data: data.mask(data == 1e4)),
    (warned, "Drop them", pd.concat([CLEAN, CLEAN]), pd.DataFrame.drop_duplicates),
]


@pytest.mark.parametrize(("meet", "advice", "data", "mend"), MENDS, ids=[row[1] for row in MENDS])
def test_mended_data_give_the_clean_result(meet, advice, data, mend):
    formula = "y ~ d | x + kind"
    meet(advice, plr, formula, data)
    assert_same(plr(formula, mend(data)), plr(formula, CLEAN))


def test_copies_of_rows_are_clustered():
    data = pd.concat([PEOPLE.assign(id=PEOPLE.index)] * 3)
    warned("pass `cluster=`", plr, "y ~ d | x", data)
    result = by_firm("y ~ d | x", data)
    assert right(result)
    assert result.bse["d"] == pytest.approx(plr("y ~ d | x", PEOPLE).bse["d"], rel=0.05)


def test_long_identifiers_are_read_again_as_integers():
    text = FIRMS.assign(id=FIRMS.id + 10**17).to_csv() + "600\n"
    refusal("`dtype='Int64'`", by_firm, "y ~ d | x + own", read(text))
    result = by_firm("y ~ d | x + own", read(text, dtype={"id": "Int64"}))
    assert_same(result, by_firm("y ~ d | x + own", FIRMS))


def test_periods_in_words_are_converted():
    months = pd.to_datetime({"year": 2020, "month": FIRMS.t + 1, "day": 1})
    data = FIRMS.assign(t=months.dt.strftime("%b %Y"))
    refusal("`pandas.to_datetime`", plpr, "y ~ d | x", data)
    for t in (pd.to_datetime(data.t, format="%b %Y"), pd.Categorical(data.t, data.t[:6], True)):
        assert_same(plpr("y ~ d | x", data.assign(t=t)), plpr("y ~ d | x", FIRMS))


@pytest.mark.parametrize(("meet", "model"), [(refusal, plpr), (warned, by_firm)])
def test_a_lag_in_a_panel_follows_the_time(meet, model):
    data = FIRMS.assign(y=FIRMS.y + 0.5 * FIRMS.groupby("id").d.shift(fill_value=0))
    meet("use `lag(x)`", model, "y ~ d + d.shift() | x + own", data)
    result = model("y ~ d + lag(d) | x + own", data, unit="id", time="t")
    assert right(result) and near(result)


def test_a_series_is_sorted_and_its_gaps_are_filled():
    formula, gaps = "y ~ d | x + y.shift().diff()", [50, 51, 200]
    shuffled, gappy = SERIES.sample(frac=1, random_state=0), SERIES.drop(gaps)
    refusal("Sort the data by time", series, formula, shuffled)
    assert_same(series(formula, shuffled.sort_values("t")), series(formula, SERIES))
    refusal("`reindex`", series, formula, gappy)
    filled = series(formula, gappy.set_index("t").reindex(range(600)).reset_index())
    assert_same(filled, series(formula, SERIES.assign(y=gappy.y)))
    assert right(filled)


def test_a_series_that_trends_is_differenced():
    data = people(600)[["y", "d", "x"]].cumsum().assign(t=range(600))
    assert not near(warned("difference whatever trends", series, "y ~ d | x", data))
    assert right(series("y.diff() ~ d.diff() | x.diff()", data))


def test_a_tiny_arm_is_left_out():
    data = PEOPLE.assign(b=PEOPLE.b.where(PEOPLE.index > 2, 2))
    refusal("leave out its rows", irm, "yb ~ b | x", data)
    assert right(irm("yb ~ b | x", data[data.b < 2]))


# Other options and learners


@pytest.mark.parametrize("options", [{"estimand": "overlap"}, {"trim": 0.05}], ids=str)
def test_poor_overlap_is_met_with_a_narrower_estimand(options):
    data = people(3000)
    data["b"] = 1 * (np.random.default_rng(7).random(3000) < expit(3 * data.x - 1))
    data = data.eval("y = 0.5 * b + x + u")
    warned("`'overlap'`, `trim=0.05`", irm, "y ~ b | x", data)
    assert right(irm("y ~ b | x", data, **options))


def test_clusters_that_cut_through_units_are_left_out_or_made_coarser():
    refusal("Leave `cluster` out", plpr, "y ~ d | x", FIRMS, cluster="t")
    assert right(plpr("y ~ d | x", FIRMS))
    assert right(plpr("y ~ d | x", FIRMS.assign(group=FIRMS.id // 2), cluster="group"))


def test_folds_are_given_by_cluster():
    refusal("Give each cluster one fold", by_firm, "y ~ d | x + own", FIRMS, folds=FIRMS.t)
    assert right(by_firm("y ~ d | x + own", FIRMS, folds=FIRMS.id % 5))


@pytest.mark.parametrize("approach", ["fd", "within", "cre"])
@pytest.mark.parametrize("columns", [["x"], make_column_selector(pattern="^x")], ids=["x", "^x"])
def test_a_column_transformer_in_plpr_passes_the_rest_through(approach, columns):
    def fit(remainder):
        picker = ColumnTransformer([("scale", StandardScaler(), columns)], remainder=remainder)
        learner = make_pipeline(picker, LinearRegression())
        return plpr("y ~ d | x", FIRMS, approach=approach, learner=learner)

    refusal("`remainder='passthrough'`", fit, "drop")
    assert_same(fit("passthrough"), plpr("y ~ d | x", FIRMS, approach=approach))


@pytest.mark.parametrize(
    ("learner", "advice"),
    [
        (LogisticRegression(), "Give each role its own learner"),
        (dml.Known(expit(0.7 * PEOPLE.x)), "Say which"),
    ],
    ids=["classifier", "known"],
)
def test_a_learner_of_the_treatment_is_given_its_role(learner, advice):
    refusal(advice, irm, "yb ~ b | x", PEOPLE, learner=learner)
    assert right(irm("yb ~ b | x", PEOPLE, learner={"outcome": "linear", "treatment": learner}))


# Quantiles and instruments


def test_a_quantile_beyond_the_data_is_brought_within_the_range_that_is_named():
    fit = partial(qte, "yb ~ b | x", PEOPLE, learner="ridge")
    message = refusal("Keep the quantiles from", fit, quantiles=[0.9999])
    ends = re.search(r"from ([\d.]+) to ([\d.]+)\.", message).groups()
    assert near(fit(quantiles=[float(end) for end in ends]))


def test_a_quantile_on_a_mass_point_gives_way_to_the_chance_of_a_low_outcome():
    data = people(4000)
    data["k"] = np.random.default_rng(8).choice(3, 4000, p=[0.3, 0.4, 0.3])
    data.loc[(data.b == 1) & (data.k == 0) & (data.w > 0), "k"] = 1
    median = warned("`I(y <= c)` from `dml.irm`", qte, "k ~ b | x", data, quantiles=[0.5])
    shift = irm("I(k <= 0) ~ b | x", data)
    assert median.params.iloc[0] == 0
    assert near(shift, -0.15) and not near(shift, 0)


def test_a_weak_instrument_has_a_robust_set_that_covers():
    data = PEOPLE.assign(z=1 * (PEOPLE.z > 0)).assign(b=lambda f: 1 * (f.v + 0.05 * f.z > 0))
    data = data.eval("y = 0.5 * b + x + v")
    warned("`dml.iivm` has a robust set", qte, "y ~ b | x | z", data, quantiles=[0.5])
    for model in (iivm, pliv):
        result = warned("`robust_conf_set()`", model, "y ~ b | x | z", data)
        assert any(low < 0.5 < high for low, high in result.robust_conf_set())


# From a result


@pytest.mark.parametrize(
    ("by", "advice", "mended"),
    [
        ("x", "gate('pd.qcut(x, 5)')", "pd.qcut(x, 5)"),
        ("I(x > 0):I(x > -3)", "Merge it with another", "I(x > 0)"),
        ("d", "fixed before the treatment", "kind"),
    ],
)
def test_groups_that_cannot_be_had_are_made_anew(by, advice, mended):
    result = plr("y ~ d | x + kind", PEOPLE)
    refusal(advice, result.gate, by)
    assert near(result.gate(mended))


def test_a_basis_goes_from_gate_to_cate_and_is_centred_so_that_it_predicts():
    result, new = plr("y ~ d | x + w", PEOPLE.eval("y = y + d * w")), pd.DataFrame({"w": [0, 1.0]})
    refusal("`.cate()`", result.gate, "bs(w, df=4)")
    refusal("`center`", result.cate("I(w - w.mean())").predict, new)
    for basis in ("bs(w, df=4)", "center(w)"):
        curve = result.cate(basis).predict(new)
        assert (abs(curve.effect - [0.5, 1.5]) < 3 * curve.se).all()


def test_a_group_that_confounds_is_added_to_the_controls():
    data = PEOPLE.assign(g=1 * (PEOPLE.w > 0)).eval("d = d + 2 * g").eval("y = y + 3 * g")
    confounded = plr("y ~ d | x", data)
    assert near(warned("add it to the controls", confounded.gate, "g")) and not near(confounded)
    assert right(plr("y ~ d | x + g", data))


def test_a_moderator_that_changes_within_units_multiplies_the_treatment():
    data = FIRMS.assign(m=1 * (FIRMS.w > 0)).eval("y = y + 0.5 * d * m + m")
    refusal("`d + d:m`", plpr("y ~ d | x + m", data).gate, "m")
    result = plpr("y ~ d + d:m | x + m", data)
    assert right(result) and near(result)


def test_the_sensitivity_of_an_aggregate_comes_from_did_itself():
    cells = did("y ~ d | 1", states(80, 200, starts=[4]))
    result = cells.aggregate("overall")
    refusal("After `did` it bounds the overall effect", result.sensitivity)
    assert right(result) and "confounder" in str(cells.sensitivity())


def test_more_restrictions_than_clusters_are_tested_fewer_or_one_by_one():
    data = firms(6, 80).eval("g = t % 8")
    with apart_from("only 6 clusters"):
        groups = by_firm("y ~ d | x + own + C(g)", data).gate("g")
        none = by_firm("w ~ d | x + own + C(g)", data).gate("g")
    refusal("multiply the least p-value by 8", groups.wald_test, np.eye(8))
    assert (
        8 * groups.t_test(np.eye(8)).pvalue.min() < 0.05 < 8 * none.t_test(np.eye(8)).pvalue.min()
    )
    assert groups.wald_test((np.eye(8)[:2], [0.5, 0.5])).pvalue > 0.05


def test_a_term_of_one_cluster_is_left_out_or_estimated_by_did():
    data = firms().eval("lone = w * (id == 0)")
    refusal("Leave out the term", by_firm, "y ~ d + x + lone | 1", data, absorb="id")
    assert by_firm("y ~ d + x | 1", data, absorb="id").params["d"] == pytest.approx(0.5, abs=0.1)
    data = states(treated=1).eval("dose = d * (1 + t / 10)")
    refusal("use `dml.did`", by_firm, "y ~ dose | 1", data, absorb="id + t")
    low, high = did("y ~ d | 1", data).aggregate("overall").conf_int().iloc[0]
    assert low < 0.5 < high < low + 1
