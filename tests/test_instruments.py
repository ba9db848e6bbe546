"""Learned instruments, and the sensitivity of estimates by instruments."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dmlformula as dml

LINEAR = {"learner": "linear", "n_rep": 1}


def simulated(n=3000, seed=0):
    """The effects are 0.5. `hidden` moves the instruments and the outcomes."""
    rng = np.random.default_rng(seed)
    x, hidden, u, v, w = rng.standard_normal((5, n))
    z, offer = x + 0.5 * hidden + w, 1 * (rng.random(n) < expit(0.5 * x + 0.5 * hidden))
    d, taken, curved = z + u + v, 1 * (2 * offer + u > 1), w**2 + np.abs(x) + u
    columns = {"x": x, "hidden": hidden, "z": z, "offer": offer, "w": w}
    columns |= {"d": d, "taken": taken, "curved": curved, "other": 0.5 * curved + np.abs(x) + u + v}
    return pd.DataFrame(columns).assign(y=0.5 * d + x + hidden + u, y2=0.5 * taken + x + hidden + u)


DATA = simulated()
CALLS = [
    (dml.pliv, "y ~ d | {} | z", "y", "d", "z"),
    (dml.iivm, "y2 ~ taken | {} | offer", "y2", "taken", "offer"),
]


def test_an_instrument_that_acts_only_through_its_square_is_learned():
    found = dml.pliv("other ~ curved | x | w", DATA, instruments="learned", n_rep=1)
    assert abs(found.params["curved"] - 0.5) < 3 * found.bse["curved"] < 0.07
    with pytest.warns(dml.WeakInstrumentWarning):
        dml.pliv("other ~ curved | x | w", DATA, **LINEAR)


def test_with_least_squares_it_is_the_given_instrument():
    given, learned = (
        dml.pliv("y ~ d | x | z", DATA, instruments=x, **LINEAR) for x in ("given", "learned")
    )
    assert learned.params["d"] == pytest.approx(given.params["d"], abs=0.1 * given.bse["d"])


@pytest.mark.parametrize(("model", "formula", "y", "d", "z"), CALLS)
def test_at_a_bound_the_reduced_forms_own_bound_is_zero(model, formula, y, d, z):
    bounds = model(formula.format("x"), DATA, **LINEAR).sensitivity(0.05, 0.1).bounds.iloc[0]
    reduced = dml.plr if model is dml.pliv else dml.irm
    for end in ("lower", "upper"):
        data = DATA.assign(left=DATA[y] - bounds[end] * DATA[d])
        own = reduced(f"left ~ {z} | x", data, **LINEAR)
        assert abs(own.sensitivity(0.05, 0.1).bounds[end].item()) < 0.3 * own.bse.item()


@pytest.mark.parametrize(("model", "formula", "y", "d", "z"), CALLS)
def test_a_benchmark_as_strong_as_the_confounder_reaches_the_truth(model, formula, y, d, z):
    long, short = (model(formula.format(x), DATA, **LINEAR) for x in ("x + hidden", "x"))
    strength = long.sensitivity(benchmark="hidden").benchmarks.iloc[0]
    assert strength.delta_theta == pytest.approx(short.params[d] - long.params[d])
    assert 0 < strength.rho <= 1
    # A benchmark is relative to the long fit, and a scenario to the short one.
    shares = (x / (1 + x) for x in (strength.cf_y, strength.cf_d))
    found = short.sensitivity(*shares)
    assert found.bounds.lower.item() == pytest.approx(
        long.params[d], abs=0.2 * strength.delta_theta
    )
    assert "instrument" in found.summary().as_text()


def test_the_limits_have_the_spread_of_the_bounds():
    found = [
        dml.pliv("y ~ d | 1 | z", simulated(500, k)).sensitivity(0.3, 0.3).bounds
        for k in range(150)
    ]
    every = pd.concat(found)
    for end, limit in (("lower", "ci_lower"), ("upper", "ci_upper")):
        assert abs(every[limit] - every[end]).mean() / 1.645 == pytest.approx(
            every[end].std(), 0.15
        )


def test_a_confounder_that_could_be_the_whole_first_stage_leaves_no_bound():
    found = dml.pliv("y ~ d | x | z", DATA, **LINEAR).sensitivity(0.9, 0.9)
    assert found.bounds.iloc[0, [0, 1, 3, 4]].tolist() == [-np.inf, -np.inf, np.inf, np.inf]
    assert 0 < found.rva.item() < found.rv.item() < 0.9
    assert "instrument" in found.plot().get_xlabel()


def test_learned_instruments_by_group_under_fixed_effects():
    data = DATA.assign(g=DATA.index % 3, level=DATA.index % 40).eval("y = y + g * d")
    fit = dml.pliv(
        "y ~ d | x + hidden + C(g) | z", data, instruments="learned", absorb="level", **LINEAR
    )
    found = fit.gate("g")
    assert (abs(found.params - [0.5, 1.5, 2.5]) < 3 * found.bse).all() and found.bse.max() < 0.1
