"""Guards on what may be a control: they fire whatever the spelling, and only where they should."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import dmlformula as dml
from dmlformula.formula.parser import parse_part, term_label

QUICK = {"learner": "linear", "n_rep": 1}
KEYS = {"unit": "state", "time": "year"}


def states(count=46, years=9, seed=0):
    """The outcome is persistent: half of last year's, plus the treatment."""
    rng = np.random.default_rng(seed)
    level, (d, x, noise) = rng.standard_normal((count, 1)), rng.standard_normal((3, count, years))
    y = d + x + level + noise
    for year in range(1, years):
        y[:, year] += 0.5 * y[:, year - 1]
    state, year = np.divmod(np.arange(count * years), years)
    columns = {"y": y, "d": d + level, "x": x}
    return pd.DataFrame({"state": state, "year": year} | {k: v.ravel() for k, v in columns.items()})


STATES = states()


@pytest.mark.parametrize("cluster", [None, "state"])
@pytest.mark.parametrize("years", [7, 25])
@pytest.mark.parametrize(
    ("column", "by", "shift"), [("d", "state", 30), ("y", "state", -50), ("y", "year", 50)]
)
def test_a_level_with_the_extreme_values_is_no_copy(column, by, shift, years, cluster):
    data = states(years=years).sample(frac=0.95, random_state=0)
    data[column] += shift * (data[by] == 3)
    ols = smf.ols("y ~ d + C(state) + C(year)", data).fit()
    result = dml.plr("y ~ d | C(state) + C(year)", data, cluster=cluster, **QUICK)
    assert result.params["d"] == pytest.approx(ols.params["d"], rel=1e-8)


@pytest.mark.parametrize(("count", "years"), [(48, 2), (48, 4), (12, 9)])
@pytest.mark.parametrize("cluster", [None, "state"])
def test_prices_that_rise_past_all_earlier_ones(count, years, cluster, quiet):
    data = states(count, years).assign(y=lambda f: f.y + 40 * f.year, d=lambda f: f.d + 30 * f.year)
    data["late"] = data.year >= years / 2
    ols = smf.ols("y ~ d + C(state) + C(year)", data).fit().params["d"]
    result = dml.plr("y ~ d | C(state) + C(year)", data, cluster=cluster, **QUICK)
    assert result.params["d"] == pytest.approx(ols, rel=1e-6)
    for result in (
        dml.plr("y ~ d | late + C(state) + C(year)", data, cluster=cluster, **QUICK),
        dml.plpr("y ~ d | late", data, **KEYS, approach="within", **QUICK),
    ):
        assert abs(result.params["d"] - ols) < 0.5 * result.bse["d"]
    with pytest.raises(dml.IdentificationError, match="`leak` is a copy"):
        dml.plr("y ~ d | leak + C(state) + C(year)", data.assign(leak=data.y**3), **QUICK)


def test_a_dummy_of_ones_own_for_the_extreme_state():
    alaska = STATES.state == 3
    data = STATES.assign(alaska=alaska, d=STATES.d + 12 * alaska, y=STATES.y + 18 * alaska)
    ols = smf.ols("y ~ d + x + alaska", data).fit()
    with pytest.warns(dml.DataWarning, match="`alaska` marks exactly the most extreme"):
        result = dml.plr("y ~ d | x + alaska", data, **QUICK)
    assert abs(result.params["d"] - ols.params["d"]) < 0.3 * result.bse["d"]
    # Under clusters, one state among many is no surprise at all.
    assert "marks" not in str(
        dml.plr("y ~ d | x + alaska + C(state)", data, cluster="state", **QUICK)
    )


def test_a_policy_of_states_and_years_among_many_people():
    data = pd.concat([states(seed=seed) for seed in range(4)], ignore_index=True)
    data["d"] = 1.0 * (data.year > data.state % 12)
    data["y"] += data.d
    ols = smf.ols("y ~ d + x + C(state) + C(year)", data).fit()
    result = dml.plr("y ~ d | x + C(state) + C(year)", data, n_rep=1)
    assert abs(result.params["d"] - ols.params["d"]) < 0.3 * ols.bse["d"]


@pytest.mark.parametrize("name", ["Q2: pay", "a*b", "x[1]", "groupby", "Intercept"])
@pytest.mark.parametrize("role", ["y", "d"])
@pytest.mark.parametrize("made", [np.exp, lambda values: pd.qcut(values, 5).astype(str)])
def test_a_transform_is_refused_under_any_name(role, name, made):
    data = STATES.assign(leak=made(STATES[role])).rename(columns={role: name})
    formula = "y ~ d | x + leak".replace(role, f"`{name}`", 1)
    with pytest.raises(dml.IdentificationError, match="`leak` is a copy or a transform"):
        dml.plr(formula, data, **QUICK)


def test_a_treatment_called_intercept_is_compared_like_any_other():
    plain = dml.plr("y ~ d + x | 1", STATES)
    renamed = dml.plr("y ~ Intercept + x | 1", STATES.rename(columns={"d": "Intercept"}))
    assert renamed.equality_test().pvalue == pytest.approx(plain.t_test("d = x").pvalue)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ d | y.diff()",
        "y ~ d | y.pct_change()",
        "y ~ d | y.rolling(4).mean()",
        "y ~ d | y.rolling(3, center=True).max()",
        "y ~ d | y.cumsum()",
        "y ~ d | I(y - lag(y))",
        "y ~ d | I(lag(x) * y)",
        "y ~ d | I(y.diff() > 0)",
        "y ~ d | x:y.groupby(state).diff()",
        "y ~ d | d.rolling(3).sum()",
        "y ~ d + y.diff() | x",
        "y.diff() ~ d | y",
        "y.shift(-2) ~ d | y.shift(-2).diff()",
    ],
)
def test_a_window_that_holds_the_rows_own_value_is_refused(formula):
    with pytest.raises(dml.FormulaError, match="reads the same row's"):
        dml.plr(formula, STATES, hac=2, **QUICK)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ d | y.shift().diff() + y.shift().rolling(4).mean() + lag(d) + x.diff()",
        "y ~ d | I(lag(y) - y.mean()) + bs(lag(y), df=4)",
        "y.diff() ~ d | lag(y) + y.diff().shift()",
        "I(y.shift(-2) - y) ~ d | y + y.diff()",
        "y ~ d.diff() | lag(d)",
    ],
)
def test_a_window_of_earlier_rows_is_taken(formula):
    assert dml.plr(formula, STATES[["y", "d", "x"]], hac=2, **QUICK).nobs > 400


BY_STATE = STATES.groupby("state").y
LAGS = {
    "plain": BY_STATE.shift(),
    "second": BY_STATE.shift(2),
    "lead": BY_STATE.shift(-1),
    "rounded, in other units": (100 * BY_STATE.shift()).round(),
    "the mean of two": BY_STATE.shift() + BY_STATE.shift(2),
    "the last change": BY_STATE.shift() - BY_STATE.shift(2),
    "transformed": np.exp(BY_STATE.shift() / 9),
}


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("made", LAGS)
@pytest.mark.parametrize("formula", ["y ~ d | x + earlier", "y ~ d + earlier | x"])
def test_a_lag_of_the_outcome_beside_unit_effects_is_refused(formula, made):
    data = STATES.assign(earlier=LAGS[made])
    calls = [
        *(
            lambda how=how: dml.plpr(formula, data[::-1], **KEYS, approach=how, **QUICK)
            for how in ("fd", "within", "cre")
        ),
        lambda: dml.plr(f"{formula} + C(state)", data.sort_values("year"), **QUICK),
        lambda: dml.pliv(f"{formula} + C(state) | d + I(d**2)", data, cluster="state", **QUICK),
    ]
    for call in calls:
        with pytest.raises(
            dml.IdentificationError, match=r"`earlier` is a lag.*Anderson and Hsiao"
        ):
            call()


@pytest.mark.usefixtures("quiet")
def test_a_lag_is_found_in_shuffled_rows_and_other_lags_are_taken():
    data = STATES.assign(earlier=LAGS["plain"], first=BY_STATE.transform("first"))
    with pytest.raises(dml.IdentificationError, match="`earlier` is a lag"):
        dml.plr("y ~ d | earlier + C(state)", data.sample(frac=1, random_state=0), **QUICK)
    assert dml.plr("y ~ d | earlier + C(year)", data, cluster="state", **QUICK).nobs == 368
    data["earlier"] = data.groupby("state").x.shift()
    assert dml.plpr("y ~ d | x + earlier + first", data, **KEYS, **QUICK).nobs == 322


@pytest.mark.parametrize(
    "formula", ["I(y - lag) ~ d | lag", "growth ~ d | lag", "y ~ d | bs(lag, df=5)"]
)
def test_a_lag_in_a_growth_regression_or_inside_a_basis(formula):
    data = STATES.assign(lag=LAGS["plain"], growth=BY_STATE.diff()).dropna()
    with pytest.raises(dml.IdentificationError, match="`lag` is a lag"):
        dml.plpr(formula, data, **KEYS, **QUICK)


def test_groups_that_do_not_overlap_are_taken_as_a_factor(quiet):
    data = STATES.assign(
        kind=np.where(STATES.state % 2, "a", "b"), y=STATES.y + 50 * (STATES.state % 2)
    )
    with pytest.raises(dml.IdentificationError, match="write it inside `C"):
        dml.plr("y ~ d | x + kind", data, **QUICK)
    result = dml.plr("y ~ d | x + C(kind)", data, **QUICK)
    ols = smf.ols("y ~ d + x + kind", data).fit()
    assert abs(result.params["d"] - ols.params["d"]) < 0.3 * result.bse["d"]


def test_the_advice_on_a_window_works_for_any_name():
    data = STATES[["y", "d"]].rename(columns={"y": "a b"})
    with pytest.raises(dml.FormulaError, match=r"Q\('a b'\).shift\(\).diff\(\)"):
        dml.plr("`a b` ~ d | `a b`.ewm(span=3).mean()", data, hac=2, **QUICK)
    assert dml.plr("`a b` ~ d | Q('a b').shift().diff()", data, hac=2, **QUICK).nobs == 412


def test_in_a_long_panel_the_lag_does_little_harm():
    data = states(30, 60)
    data["earlier"] = data.groupby("state").y.shift()
    result = dml.plpr("y ~ d | x + earlier", data, **KEYS, approach="within", **QUICK)
    assert abs(result.params["d"] - 1) < 3 * result.bse["d"]


def test_unit_trends_within_the_clusters_are_least_squares():
    ols = smf.ols("y ~ d + C(state) + year:C(state)", STATES).fit()
    result = dml.plr("y ~ d | C(state) + year:C(state)", STATES, cluster="state", **QUICK)
    assert result.params["d"] == pytest.approx(ols.params["d"])


def test_a_factor_left_with_one_level_and_a_great_loss_of_rows_are_named():
    data = STATES.assign(coast=np.where(STATES.state < 12, "east", "west"))
    with pytest.warns(dml.DataWarning, match=r"74% of the rows are dropped.*`x` \(306\)"):
        result = dml.plr("y ~ d | x + coast", data.assign(x=data.x.where(data.state < 12)), **QUICK)
    assert "constant or as copies of other controls: `coast`" in str(result)


@given(st.integers(2, 6), st.integers(1, 5), st.sampled_from(["", " + a:b", " + g*h"]))
def test_a_power_has_formulaics_terms_in_its_order(count, order, more):
    import formulaic

    text = f"({' + '.join('abcdef'[:count])}{more})**{min(order, 3 if more else 5)}"
    ours = [term_label(term).split(":") for term in parse_part("controls", text).terms(10)]
    theirs = [[f.expr for f in term.factors] for term in formulaic.Formula(f"{text} - 1")]
    assert sorted(map(sorted, ours)) == sorted(map(sorted, theirs))
    assert more or ours == theirs


LIMITED = """
import resource, numpy as np, pandas as pd, dmlformula as dml
from dmlformula.formula.parser import parse_part
rng = np.random.default_rng(0)
long = pd.DataFrame(rng.standard_normal((2_100_000, 3)), columns=["y", "d", "x"])
wide = pd.DataFrame(rng.standard_normal((50, 42))).add_prefix("x")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 12
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
powers = (" + ".join(f"x{j}" for j in range(k, k + 31)) for k in range(2, 12))
for formula, data in [
    ("y ~ d | bs(x, df=1000)", long),
    ("y ~ d | cr(x, df=1000)", long),
    ("x0 ~ x1 | " + " + ".join(f"({p} + I(x2 + {k}))**4" for k, p in enumerate(powers)), wide),
]:
    try:
        dml.plr(formula, data)
    except dml.DataError as error:
        print(error)
print(len(parse_part("controls", ".**5").terms(10, list("abcdefghijklmnop"))), "terms")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_only_what_is_too_large_is_refused_and_before_it_is_built():
    done = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, text=True)
    assert done.stdout.count("which is too large. The limits are") == 3, done.stderr
    assert "6884 terms" in done.stdout
