"""``absorb=``: against least squares on the dummies, and against the same terms in the formula."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from patsy import dmatrix
from scipy.linalg import orth
from support import assert_same

import dmlformula as dml
from dmlformula.data.factors import Grouping
from dmlformula.fixed_effects.blocks import blocks_of
from dmlformula.fixed_effects.effects import Effects

QUICK = {"learner": "linear", "n_rep": 1}


def firms(count=120, periods=7, seed=0):
    """The effect of d is 0.5. Each firm has a level and a trend, and each state's year a shock."""
    rng = np.random.default_rng(seed)
    firm, t = np.divmod(np.arange(count * periods), periods)
    state, (x, z, u, v) = firm % 6, rng.standard_normal((4, len(firm)))
    level, trend = rng.standard_normal((2, count))[:, firm]
    effect = level + trend * t + rng.standard_normal((6, periods))[state, t]
    d = effect + x + 0.5 * x**2 + z + v
    y = 0.5 * d + effect + x + 0.5 * x**2 + u
    columns = {"firm": firm, "state": state, "t": t, "year": 2000 + t, "w": 1 + rng.random(len(t))}
    return pd.DataFrame({"y": y, "d": d, "x": x, "z": z, **columns})


DATA = firms().sample(frac=0.9, random_state=0)
ALL = "firm[year] + state^year"


def on_dummies(dummies, data, weights=1):
    """statsmodels on a basis of the dummies. With redundant ones it can take rounding for rank."""
    basis = orth(np.asarray(dmatrix(dummies, data)), rcond=1e-10)
    return sm.WLS(data.y.to_numpy(), np.c_[data.d, basis], weights).fit()


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"weights": "w"}])
@pytest.mark.parametrize(
    ("absorb", "dummies"),
    [
        ("state", "C(state)"),
        (["firm", "year"], "C(firm) + C(year)"),
        ("firm + state:year", "C(firm) + C(state):C(t)"),
        (ALL, "C(firm) + t:C(firm) + C(state):C(t)"),
        ("firm[[t]]", "t:C(firm)"),
        ("firm + state[year]", "C(firm) + t:C(state)"),
        ("firm[t, t**2]", "C(firm) + t:C(firm) + I(t**2):C(firm)"),
        ("firm[year, year**2, year**3]", "C(firm)*(t + I(t**2) + I(t**3))"),
        ("firm[I(t + 1.7e12)]", "C(firm)*t"),
        ("(state^year)[[x]]", "x:C(state):C(t)"),
        ("state^year[x]", "C(state):C(t) + x:C(state):C(t)"),
    ],
)
def test_effects_alone_are_least_squares_on_the_dummies(absorb, dummies, options):
    ours = dml.plr("y ~ d | 1", DATA, absorb=absorb, **options)
    weights = DATA.w if "weights" in options else 1
    assert ours.params["d"] == pytest.approx(on_dummies(dummies, DATA, weights).params[0], rel=1e-7)


def test_the_error_with_slopes_is_that_of_hc2():
    ours = dml.plr("y ~ d | 1", firms(), absorb="firm[t]")
    peer = smf.ols("y ~ d + C(firm) + t:C(firm)", firms()).fit(cov_type="HC2")
    assert ours.bse["d"] == pytest.approx(peer.bse["d"], rel=0.01)


@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 2)), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_any_intercepts_and_slopes_are_removed_exactly(terms, seed):
    rng = np.random.default_rng(seed)
    w, values, factors, columns = (
        rng.gamma(2, size=150),
        rng.standard_normal(150),
        [],
        [np.ones((150, 1))],
    )
    for size, slopes in terms:
        codes = pd.factorize(np.random.default_rng(size).zipf(1.5, 150) % size)[0]
        numbers = rng.integers(0, 3, (slopes, 150)).astype(float)
        factors.append(Grouping(codes, "", dict(enumerate(numbers))))
        columns += [
            np.eye(size)[codes] * x[:, None] for x in (numbers if slopes else np.ones((1, 150)))
        ]
    dummies, root = np.hstack(columns), np.sqrt(w)
    coefs = np.linalg.lstsq(dummies * root[:, None], values * root, rcond=1e-10)[0]
    np.testing.assert_allclose(
        Effects(blocks_of(factors, w), w).absorb(values), values - dummies @ coefs, atol=1e-6
    )


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_a_large_factor_in_the_formula_says_the_same(options):
    declared = dml.plr("y ~ d | x", DATA, absorb=ALL, n_rep=1, **options)
    written = dml.plr(
        "y ~ d | x + C(firm) + year:C(firm) + C(state):C(year)", DATA, n_rep=1, **options
    )
    assert_same(declared, written)
    assert abs(declared.params["d"] - 0.5) < 3 * declared.bse["d"]
    line = "Fixed effects: firm (120 levels), firm[year] (120 levels), state^year (42 levels)"
    assert f"Controls: x {line}" in " ".join(str(declared).split())
    assert (
        dml.table(declared).as_frame().loc["Fixed effects"].item() == "firm, firm[year], state^year"
    )


@pytest.mark.parametrize("approach", ["fd", "within", "cre"])
def test_a_panel_takes_further_effects(approach):
    keys = {"unit": "firm", "time": "year", "approach": approach, "n_rep": 1}
    right, wrong = (dml.plpr("y ~ d | x", firms(400), absorb=x, **keys) for x in (ALL, None))
    assert abs(right.params["d"] - 0.5) < 3 * right.bse["d"] < abs(wrong.params["d"] - 0.5)


@pytest.mark.parametrize(("periods", "slope"), [(2, ""), (3, ""), (4, "[t]")])
def test_pairs_that_no_row_links_take_their_own_degrees_of_freedom(periods, slope):
    data = firms(120, periods).assign(pair=lambda f: f.firm // 2)
    ours = dml.plr("y ~ d | 1", data, absorb=f"firm{slope} + pair^t")
    dummies = "C(firm)*t" if slope else "C(firm)"
    peer = on_dummies(f"{dummies} + C(pair):C(t)", data)
    assert ours.bse["d"] == pytest.approx(peer.HC2_se[0], rel=0.03)


@pytest.mark.parametrize("absorb", ["boss", "boss[x]", "boss + firm[t]"])
@pytest.mark.parametrize("share", [0.01, 0.3])
def test_first_differences_remove_the_changes_in_a_factors_effects(absorb, share):
    rng, data = np.random.default_rng(1), firms(400, 4)
    moved = rng.random(1600) < share
    data["boss"] = np.where(moved, rng.integers(110, size=1600), data.firm % 110)
    ours = dml.plpr("y ~ d | 1", data, unit="firm", time="t", absorb=absorb)
    bosses = np.eye(110)[data.boss]
    columns = [data[["y", "d"]], np.eye(4)[data.t], bosses]
    if absorb != "boss":
        levels, slope = (bosses, data.x) if "x" in absorb else (np.eye(400)[data.firm], data.t)
        columns.append(levels * slope.to_numpy()[:, None])
    changes = np.diff(np.hstack(columns), axis=0)[data.t[1:] > 0]
    left = (
        changes[:, :2]
        - changes[:, 2:] @ np.linalg.lstsq(changes[:, 2:], changes[:, :2], rcond=1e-10)[0]
    )
    peer = smf.ols("y ~ d - 1", pd.DataFrame(left, columns=["y", "d"]))
    peer = peer.fit(cov_type="cluster", cov_kwds={"groups": data.firm[data.t > 0]})
    assert ours.params["d"] == pytest.approx(peer.params["d"], rel=1e-7)
    assert 0.95 < ours.bse["d"] / peer.bse["d"] < 1.2


def test_instruments_groups_and_benchmarks():
    iv = dml.pliv("y ~ d | x | z", DATA, absorb=ALL, cluster="firm", n_rep=1)
    assert abs(iv.params["d"] - 0.5) < 3 * iv.bse["d"]
    result = dml.plr("y ~ d | x + I(x**2)", DATA, absorb=ALL, **QUICK)
    groups = result.gate("state")
    assert (abs(groups.params - 0.5) < 3.5 * groups.bse).all()
    assert result.sensitivity(benchmark="firm").benchmarks["delta_theta"].item() > 0.2


def test_the_levels_may_be_held_in_any_way_and_are_no_part_of_the_dot():
    plain = dml.plr("y ~ d | x", DATA.iloc[1:], absorb="firm + year", **QUICK)
    data = DATA[["y", "d", "x"]].assign(**{"firm id": DATA.firm.map("f{}".format)})
    data["class"] = pd.to_datetime(DATA.year.astype(str))
    data.iloc[0, 3] = None
    for absorb in (["firm id", "class"], "`firm id` + class", "C(`firm id`), `class`"):
        result = dml.plr("y ~ d | .", data, absorb=absorb, **QUICK)
        assert_same(result, plain, 1e-7)
        assert result.n_dropped == 1


def test_rows_that_a_level_fits_exactly_are_left_out():
    pairs = firms(300, 2, seed=1).assign(firm=lambda f: f.firm + 1000)
    plain, padded = (
        dml.plr("y ~ d | 1", data, absorb="firm[t]", cluster="firm")
        for data in (firms(), pd.concat([firms(), pairs], ignore_index=True))
    )
    assert_same(padded, plain)
    assert (padded.nobs, padded.df_resid) == (840, 119)


@pytest.mark.parametrize("declared", [True, False])
def test_many_workers_in_a_chain_of_firms(declared):
    """Without noise, the effect comes out exactly only if both sets of effects do."""
    rng = np.random.default_rng(0)
    moves = rng.integers(-2, 3, (110_000, 2)).cumsum(axis=1)
    firm = ((rng.integers(3000, size=(110_000, 1)) + moves) % 3000).ravel()
    worker = np.arange(220_000) // 2
    effect = rng.standard_normal(110_000)[worker] + np.sqrt(firm)
    d = effect + rng.standard_normal(220_000)
    data = {"y": 0.5 * d + effect, "d": d, "worker": worker, "firm": firm}
    formula, absorb = (
        ("y ~ d | 1", "worker + firm") if declared else ("y ~ d | C(worker) + C(firm)", None)
    )
    one, two = (dml.plr(formula, data, absorb=absorb, n_jobs=jobs) for jobs in (1, 2))
    assert one.params["d"] == pytest.approx(0.5, abs=1e-9)
    assert (one.params["d"], one.bse["d"]) == (two.params["d"], two.bse["d"])


@pytest.mark.parametrize(
    ("absorb", "message"),
    [
        ("frim", "Did you mean `firm`"),
        ("firm year", "cannot read `firm year`"),
        ("state#year", "cannot read"),
        ("firm - year", "cannot read"),
        (DATA.firm, "takes text or a list"),
        ("d", "`d` is a treatment"),
        ("firm[y]", "`y` is the outcome"),
        ("firm[C(state)]", "must be a number"),
        ("firm^year", r"`firm\^year` leave fewer than 3 rows"),
        ("firm[t, t^2]", "not a power"),
        ("firm[I(t^2)]", "not a power"),
    ],
)
def test_what_cannot_be_absorbed(absorb, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.plr("y ~ d | x", DATA, absorb=absorb)


def test_the_defaults_r2_within_levels_is_that_of_least_squares_on_lines():
    data = firms().eval("x = x + 3 * t").eval("y = y + x")
    fits = (
        dml.plr("y ~ d | x", data, absorb="firm + year", learner=x, n_rep=1)
        for x in ("auto", "linear")
    )
    shown = [f.diagnostics.query("nuisance == 'E[d|X] (demeaned)'").r2.iloc[0] for f in fits]
    assert shown[0] == pytest.approx(shown[1], abs=0.1)


def test_trimming_within_levels_is_like_dropping_the_rows_beforehand(quiet):
    rng = np.random.default_rng(0)
    level, place = np.divmod(np.arange(4000), 8)
    x, noise = rng.standard_normal((2, 4000))
    data = pd.DataFrame({"g": level, "x": x, "d": place % 2, "p": np.where(place < 4, 0.5, 0.05)})
    data["y"] = data.d + x + 3 * np.sin(level) + noise
    options = {"learner": {"outcome": "linear", "treatment": dml.Known("p")}, "n_rep": 1}
    trimmed = dml.irm("y ~ d | x", data, absorb="g", trim=0.1, **options)
    dropped = dml.irm("y ~ d | x", data[place < 4], absorb="g", **options)
    assert trimmed.params["d"] == pytest.approx(dropped.params["d"], abs=0.005)
    assert trimmed.bse["d"] == pytest.approx(dropped.bse["d"], rel=0.01)
