"""Difference in differences."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import assert_same, public_file

import dmlformula as dml

KEYS = {"unit": "unit", "time": "time"}
DATA = dml.datasets.make_did(600, periods=4, p=3)

# Group-time effects in the documentation of the R package did (Callaway and Sant'Anna): cohorts
# 2004, 2006 and 2007 by the years 2004 to 2007.
PUBLISHED = {
    ("1", "never"): [-105, -704, -1373, -1008, 65, -28, -46, -412, 305, -27, -311, -261],
    ("lpop", "never"): [-145, -764, -1404, -1069, -5, -62, 10, -413, 267, -46, -284, -288],
    ("lpop", "notyet"): [-212, -816, -1382, -1069, -75, -46, 87, -413, 269, -42, -284, -288],
}


def minimum_wage(controls, control):
    data = pd.read_csv(public_file("mpdta.csv"))
    formula = f"lemp ~ I((first.treat > 0) & (year >= first.treat)) | {controls}"
    return dml.did(formula, data, unit="countyreal", time="year", control=control, learner="linear")


def test_the_published_effects_and_aggregates_without_controls():
    result = minimum_wage("1", "never")
    assert (1e4 * result.params).round().tolist() == PUBLISHED["1", "never"]
    event = result.aggregate("event")
    assert event.params[-4:].round(4).tolist() == [-0.0199, -0.0510, -0.1373, -0.1008]
    assert event.overall.params.round(4).item() == -0.0772
    assert result.aggregate("group").overall.params.round(3).item() == -0.031
    assert result.aggregate("overall").params.round(3).item() == -0.031
    assert "-0.077" in str(event.summary())


@pytest.mark.parametrize("control", ["never", "notyet"])
def test_the_published_effects_with_a_control(control):
    result = minimum_wage("lpop", control)
    assert (abs(result.params - 1e-4 * np.array(PUBLISHED["lpop", control])) < result.bse / 2).all()


@pytest.mark.parametrize("panel", [True, False])
def test_two_periods_without_controls_are_the_regression(panel):
    data = dml.datasets.make_did(400, periods=2, p=3, panel=panel).assign(
        w=lambda f: 1 + f.unit % 3, c=lambda f: f.unit % 40
    )
    keys = KEYS if panel else {"time": "time", "cohort": "cohort"}
    ours = dml.did("y ~ d | 1", data, **keys, weights="w", cluster="c", small_sample=False)
    peer = smf.wls("y ~ d + cohort + time", data, weights=data.w).fit(
        cov_type="cluster", cov_kwds={"groups": data.c, "use_correction": False}
    )
    assert ours.params.item() == pytest.approx(peer.params["d"])
    assert ours.bse.item() == pytest.approx(peer.bse["d"] * np.sqrt(40 / 39))


@pytest.mark.filterwarnings("ignore:::doubleml")
def test_doubleml_on_the_same_folds(doubleml):
    data = dml.datasets.make_did(600, periods=2, p=3)
    team = {"outcome": LinearRegression(), "treatment": LogisticRegression()}
    ours = dml.did(
        "y ~ d | x1 + x2 + x3", data, **KEYS, learner=team, folds=data.unit % 3, small_sample=False
    )
    units = data[data.time == 2].assign(y=data.groupby("unit").y.diff())
    peer_data = doubleml.DoubleMLData(units, "y", "d", ["x1", "x2", "x3"])
    peer = doubleml.DoubleMLIRM(
        peer_data, *team.values(), score="ATTE", draw_sample_splitting=False
    )
    peer.set_sample_splitting(
        [
            (np.flatnonzero(units.unit % 3 != k), np.flatnonzero(units.unit % 3 == k))
            for k in range(3)
        ]
    ).fit()
    np.testing.assert_allclose(
        [ours.params, ours.bse * np.sqrt(599 / 600)], [peer.coef, peer.se], rtol=1e-8
    )


@pytest.mark.filterwarnings("ignore:::doubleml", "ignore::UserWarning")
@pytest.mark.parametrize(
    ("control", "theirs"), [("never", "never_treated"), ("notyet", "not_yet_treated")]
)
def test_doublemls_staggered_model_is_near(doubleml, control, theirs):
    """Its folds differ, and it normalises the weights."""
    data = dml.datasets.make_did(3000, periods=4, p=3)
    team = {"outcome": LinearRegression(), "treatment": LogisticRegression()}
    ours = dml.did("y ~ d | x1 + x2 + x3", data, **KEYS, control=control, learner=team)
    first = data.assign(cohort=data.cohort.replace(0, np.inf))
    peer_data = doubleml.DoubleMLPanelData(
        first, "y", "cohort", t_col="time", id_col="unit", x_cols=["x1", "x2", "x3"]
    )
    np.random.seed(0)  # noqa: NPY002
    peer = doubleml.did.DoubleMLDIDMulti(peer_data, *team.values(), control_group=theirs).fit()
    assert (abs(ours.params - peer.coef) < 0.3 * peer.se).all()
    np.testing.assert_allclose(ours.bse, peer.se, rtol=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"control": "notyet", "base": "universal"},
        {"anticipation": 1},
        {"unit": None, "cohort": "cohort"},
    ],
)
def test_the_default_recovers_the_event_study(options):
    data = dml.datasets.make_did(2500, periods=4, p=3, panel="unit" not in options)
    result = dml.did("y ~ d | x1 + x2 + x3", data, **KEYS | options, n_rep=1)
    event = result.aggregate("event")
    truth = [data.attrs["event"].get(int(name[6:-1]), 0) for name in event.params.index]
    band = event.conf_int(alpha=0.01, joint=True)
    assert ((band[0] < truth) & (truth < band[1])).all()
    assert result.pretrend_test().pvalue > 0.01
    assert dml.did("y ~ d | 1", data, **KEYS | options).pretrend_test().pvalue < 0.05
    np.testing.assert_allclose(
        np.concatenate([line.get_ydata() for line in result.plot().lines[1:3]]), event.params
    )


@pytest.mark.parametrize("by", ["event", "group", "time", "simple"])
def test_the_aggregates_errors_are_the_jackknifes(by):
    """Effects differ widely by cohort, so the error of the cohorts' weights dominates."""
    data = DATA[DATA.unit < 150].assign(y=lambda f: f.y + 10 * f.d * f.cohort)

    def average(rows):
        found = dml.did("y ~ d | 1", rows, **KEYS).aggregate(by)
        return np.append(found.params, found.overall.params), np.append(
            found.bse, found.overall.bse
        )

    left_out = np.array([average(data[data.unit != k])[0] for k in range(150)])
    np.testing.assert_allclose(average(data)[1], np.sqrt(149) * left_out.std(axis=0), rtol=0.06)


def test_base_periods_and_anticipation():
    means = DATA.pivot_table("y", "cohort", "time")
    gap = means.loc[4] - means.loc[0]
    for options, name, expected in [
        ({}, "ATT(4, 2)", gap[2] - gap[1]),
        ({"base": "universal"}, "ATT(4, 1)", gap[1] - gap[3]),
        ({"anticipation": 1}, "ATT(4, 4)", gap[4] - gap[2]),
    ]:
        assert dml.did("y ~ d | 1", DATA, **KEYS, **options).params[name] == pytest.approx(expected)


def test_controls_that_change_come_from_the_base_period():
    data = DATA[DATA.cohort.isin([0, 4]) & (DATA.time > 2)]
    spoiled = data.assign(x1=data.x1 + data.d)
    assert_same(
        *(dml.did("y ~ d | x1 + x2", x, **KEYS, learner="linear") for x in (spoiled, data)), 0
    )


def test_dates_give_the_result_of_numbers():
    dates = DATA.assign(
        **{
            c: pd.to_datetime((2000 + DATA[c]).astype(str)).mask(DATA[c] == 0)
            for c in ("time", "cohort")
        }
    )
    expected = dml.did("y ~ d | x1", DATA, **KEYS, learner="lasso")
    for options in ({}, {"cohort": "cohort"}):
        result = dml.did("y ~ d | x1", dates[::-1], **KEYS, learner="lasso", **options)
        assert result.params.index[0] == "ATT(2002-01-01, 2002-01-01)"
        assert_same(result, expected, 0.3)


def test_an_unbalanced_panel_uses_the_units_seen_in_both_periods():
    data = DATA.sample(frac=0.8, random_state=0)
    change = (
        data.pivot_table("y", ["cohort", "unit"], "time")
        .pipe(lambda f: f[4] - f[2])
        .groupby("cohort")
        .mean()
    )
    assert dml.did("y ~ d | 1", data, **KEYS, cohort="cohort").params["ATT(3, 4)"] == pytest.approx(
        change[3] - change[0]
    )
    assert "their cohort is unknown" in " ".join(str(dml.did("y ~ d | 1", data, **KEYS)).split())


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_tiny_cohorts_interval_covers(size):
    hits, unit, time = [], *np.divmod(np.arange(240), 3)
    for seed in range(200):
        data = {
            "unit": unit,
            "time": time,
            "d": (unit < size) & (time > 0),
            "y": np.random.default_rng(seed).standard_normal(240),
        }
        hits.append(
            dml.did("y ~ d | 1", data, **KEYS, n_jobs=1).aggregate("overall").pvalues.item() > 0.05
        )
    assert 0.88 <= np.mean(hits) <= 0.99


@pytest.mark.parametrize("controls", ["1", "poverty + unemployrt"])
def test_the_castle_laws_small_cohorts_are_kept_and_named(controls):
    result = dml.did(
        f"l_homicide ~ post | {controls}",
        dml.datasets.load_castle(),
        unit="sid",
        time="year",
        n_rep=1,
    )
    assert len(result.aggregate("group").params) == 5
    assert "`2006`, `2008`, `2009` and `2010`" in " ".join(str(result).split())


def test_units_and_cells_that_cannot_be_used_are_named():
    data = DATA[DATA.cohort > 0].assign(d=lambda f: f.d | (f.cohort == 2))
    result = dml.did("y ~ d | 1", data, **KEYS, control="notyet")
    text = " ".join(str(result).split())
    assert list(result.params.index) == ["ATT(3, 2)", "ATT(3, 3)", "ATT(4, 2)"]
    assert f"having no base period: {data[data.cohort == 2].unit.nunique()} clusters" in text
    assert "fewer than two units to compare with: `ATT(3, 4)`" in text


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.concat([DATA, DATA[:1]]), {}, "repeat a unit and period"),
        (DATA.assign(d=DATA.d * (DATA.time < 4)), {}, "`d` switches off in .* in `4`"),
        (DATA[DATA.cohort > 0], {}, "no comparison group.*control='notyet'"),
        (DATA[DATA.cohort == 3], {"control": "notyet"}, "no comparison group|determines"),
        (DATA.assign(d=DATA.cohort > 0), {}, "no comparison group"),
        (
            DATA.assign(d=DATA.cohort > 0),
            {"unit": None, "cohort": "cohort"},
            "must be 1 exactly from",
        ),
        (DATA.assign(d=DATA.d * DATA.time), {}, "needs two"),
        (DATA, {"unit": None}, "needs `unit=`"),
        (DATA, {"control": "not-yet"}, "Did you mean `notyet`"),
        (DATA, {"cluster": "time"}, "changes within units"),
        (
            DATA,
            {"unit": None, "cohort": "cohort", "cluster": ["unit", "time"]},
            "cannot cluster by",
        ),
    ],
)
def test_a_bad_call(data, options, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.did("y ~ d | x1", data, learner="linear", **KEYS | options)


def test_one_row_in_a_cohorts_base_period_shows_in_the_error():
    cohort, time = np.repeat([[2, 2, 0, 0], [1, 2, 1, 2]], [1, 300, 300, 300], axis=1)
    y = np.random.default_rng(0).standard_normal(901)
    data = {"y": y, "d": time == cohort, "time": time, "cohort": cohort}
    result = dml.did("y ~ d | 1", data, time="time", cohort="cohort")
    assert result.bse.item() == pytest.approx(np.sqrt(1 + 3 / 300), rel=0.1)


@pytest.mark.parametrize("control", ["never", "notyet"])
def test_units_that_anticipate_a_treatment_beyond_the_data_are_not_compared_with(control):
    cohort = DATA.cohort.mask(DATA.cohort == 0, np.where(DATA.unit % 2, 5, 9999))
    data = DATA.assign(cohort=cohort)
    moved = data.assign(y=data.y + 100 * ((cohort == 5) & (data.time == 4)))
    options = {"cohort": "cohort", "anticipation": 1, "control": control}
    assert_same(*(dml.did("y ~ d | 1", x, **KEYS, **options) for x in (moved, data)))


def test_known_cannot_stand_for_every_cell():
    with pytest.raises(dml.LearnerError, match="cannot stand for both"):
        dml.did("y ~ d | x1", DATA, **KEYS, learner={"outcome": dml.Known("x2")})


def test_a_propensity_is_missing_outside_its_comparison():
    data = dml.datasets.make_did(600, periods=3, p=3, panel=False)
    keys = {"time": "time", "cohort": "cohort", "learner": "linear", "n_rep": 1}
    chances = dml.did("y ~ d | x1", data, **keys).predictions().filter(like="P(")
    assert chances.min().min() > 0
    assert chances.isna().any().all()


def test_units_that_are_always_treated_count_for_nothing():
    data = dml.datasets.make_did(200, periods=3, p=3)
    always = data[data.unit < 50].assign(unit=lambda f: f.unit + 1000, d=1)
    keys = {"unit": "unit", "time": "time", "learner": "linear", "n_rep": 1}
    plain, padded = (dml.did("y ~ d | x1", x, **keys) for x in (data, pd.concat([data, always])))
    assert padded.summary_frame().equals(plain.summary_frame())
    assert "600 (150 left out" in str(padded)


def flat(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize(
    "keys", [KEYS, KEYS | {"cohort": "cohort"}, {"time": "time", "cohort": "cohort"}]
)
def test_a_period_without_outcomes_is_an_absent_period(keys, quiet):
    blank, absent = DATA.assign(y=DATA.y.mask(DATA.time == 2)), DATA[DATA.time != 2]
    fits = [dml.did("y ~ d | 1", data, **keys) for data in (blank, absent)]
    assert_same(*fits)
    assert_same(*(fit.aggregate("event") for fit in fits))


@pytest.mark.parametrize("recorded", [[1], [2, 4], [1, 3]])
def test_what_is_constant_within_units_need_be_recorded_only_once(recorded):
    data = DATA.assign(w=1 + DATA.unit % 3, g=np.where(DATA.x2 > 0, "a", "b"), c=DATA.unit % 50)
    sparse = data.assign(
        **{k: data[k].where(data.time.isin(recorded)) for k in ("x1", "g", "w", "c")}
    )
    options = {"weights": "w", "cluster": "c", "learner": "linear", "n_rep": 1}
    fits = [dml.did("y ~ d | x1 + g + x3", x, **KEYS, **options) for x in (sparse, data)]
    assert_same(*fits, 0)
    assert fits[0].nobs == len(data)
    assert "filled in where missing: `x1`, `g`, `w` and `c`" in flat(fits[0])


def test_a_control_recorded_once_is_never_carried_back():
    data, options = DATA[DATA.cohort.isin([0, 3])], KEYS | {"learner": "linear", "n_rep": 1}
    with pytest.raises(dml.IdentificationError, match="the controls that they need"):
        dml.did("y ~ d | end", data.assign(end=(data.y + data.x1).where(data.time == 4)), **options)
    at_base, w = data.assign(x1=data.x1.where(data.time == 2)), 1 + data.unit % 3
    fits = [
        dml.did("y ~ d | x1", frame, weights=weights, **options).aggregate("overall")
        for frame, weights in ((at_base, w.where(data.time == 1).to_numpy()), (data, w))
    ]
    assert_same(*fits)


def test_a_cell_without_any_event_has_an_error():
    data = DATA.assign(y=(DATA.time == 4) & (DATA.unit % 5 == 0))
    assert (dml.did("y ~ d | 1", data, **KEYS).bse > 0.005).all()


def test_a_control_that_changes_is_needed_only_in_the_base_period():
    data = DATA[DATA.cohort.isin([0, 3])].assign(x1=lambda f: f.x1 + np.sin(f.unit * f.time))
    options = KEYS | {"learner": "linear", "folds": data.unit % 4}
    whole = dml.did("y ~ d | x1", data, **options)
    early = data.assign(x1=data.x1.where(data.time < 3))
    assert_same(dml.did("y ~ d | x1", early, **options), whole, 0)
    # A unit that lacks it there is left out of those cells, and of no others.
    lacking = data.unit < 100
    holed = dml.did(
        "y ~ d | x1", data.assign(x1=data.x1.mask(lacking & (data.time == 2))), **options
    )
    without = dml.did("y ~ d | x1", data[~lacking], **options)
    expected = [whole.params.iloc[0], *without.params.iloc[1:]]
    np.testing.assert_allclose(holed.params, expected)


@pytest.mark.parametrize("keys", [KEYS, {"time": "time", "cohort": "cohort"}])
@pytest.mark.parametrize("treated", [1, 2, 21])
def test_few_states_of_many_people_are_adjusted_for_the_controls(treated, keys, quiet):
    rng, (unit, time) = np.random.default_rng(0), np.divmod(np.arange(6000), 2)
    cohort = 2 * (unit // 100 < treated)
    x, d = rng.standard_normal(3000)[unit] + cohort / 2, time + 1 == cohort
    data = {"unit": unit, "time": time + 1, "cohort": cohort, "x": x, "d": d, "state": unit // 100}
    data["y"] = d + x * time + rng.standard_normal(6000)
    result = dml.did("y ~ d | x", data, **keys, cluster="state", learner="linear", n_rep=1)
    assert abs(result.params.item() - 1) < min(3 * result.bse.item(), 0.4)


def test_one_treated_state_in_cross_sections_has_the_error_of_its_spread(quiet):
    def draw(seed):
        rng, (state, time) = np.random.default_rng(seed), np.divmod(np.arange(2400) % 60, 2)
        x, d = rng.standard_normal(2400), (state == 0) & (time == 1)
        data = {"y": 3 * x + rng.standard_normal(2400), "d": d, "x": x, "time": time + 1}
        keys = {"time": "time", "cohort": 2 * (state == 0), "cluster": state}
        return dml.did("y ~ d | x", data, **keys, learner="linear", n_rep=1).summary_frame().iloc[0]

    estimates, errors = np.array([draw(seed)[:2] for seed in range(60)]).T
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.25)


def test_units_that_enter_no_comparison_are_noted_and_are_no_clusters():
    data = DATA[DATA.cohort.isin([0, 2])]
    idle = (data.cohort == 0) & (data.unit < 100)
    result, without = (
        dml.did("y ~ d | 1", x, **KEYS) for x in (data[~idle | (data.time > 1)], data[~idle])
    )
    assert_same(result, without)
    assert result.df_resid == without.df_resid
    count = f"{3 * idle.sum() // 4}"
    assert f"({count} left out, as noted below)" in flat(result)
    assert f"Note: {count} rows enter no comparison" in flat(result)


def test_the_simple_average_weights_each_cell_by_its_cohorts_size():
    data = DATA.sample(frac=0.8, random_state=0)
    cells = dml.did("y ~ d | 1", data, **KEYS, cohort="cohort")
    post = [(g, t) for g in (2, 3, 4) for t in range(g, 5)]
    sizes = data[data.groupby("unit").y.transform("size") > 1].groupby("cohort").unit.nunique()
    expected = np.average(
        [cells.params[f"ATT{cell}"] for cell in post], weights=[sizes[g] for g, _ in post]
    )
    assert cells.aggregate("simple").params.item() == pytest.approx(expected, abs=0.01)
    assert "by cohort size" in flat(cells.aggregate("simple"))


@pytest.mark.parametrize(
    ("periods", "uneven"),
    [
        ([2000, 2002, 2005, 2007], True),
        (pd.to_datetime(["2000", "2002", "2005", "2007"]), True),
        (pd.PeriodIndex(["2000", "2002", "2005", "2007"], freq="Y"), True),
        ([2000, 2002, 2004, 2006], False),
        ([2000.0, 2000.08, 2000.17, 2000.25], False),
        (pd.date_range("2000", periods=4, freq="MS"), False),
    ],
)
def test_uneven_waves_are_noted(periods, uneven):
    result = dml.did("y ~ d | 1", DATA.assign(time=pd.Index(periods)[DATA.time - 1]), **KEYS)
    assert ("unevenly spaced" in flat(result)) == uneven


@pytest.mark.parametrize("absorb", [None, "region"])
def test_the_default_weighs_only_the_units_that_trimming_keeps(quiet, absorb):
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 3000))
    p = 1 / (1 + np.exp(-2.5 * x))
    d = rng.random(3000) < p
    units = pd.DataFrame({"unit": range(3000), "x": x, "region": rng.integers(5, size=3000)})
    data = pd.concat(
        [units.assign(time=0, d=False, y=0), units.assign(time=1, d=d, y=d + x + noise)]
    )
    kept = p[(p > 0.1) & (p < 0.9)]
    efficient = np.sqrt(np.sum(kept / (1 - kept))) / kept.sum()
    result = dml.did("y ~ d | x", data, unit="unit", time="time", trim=0.1, absorb=absorb, n_rep=1)
    assert result.bse.iloc[0] == pytest.approx(efficient, rel=0.1)
    assert result.params.iloc[0] == pytest.approx(1, abs=3 * efficient)
