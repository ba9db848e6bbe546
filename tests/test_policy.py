"""Treatment rules: the search against brute force, and their values against known truths."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_individual import QUICK, fitted, sample

import dmlformula as dml
from dmlformula.learning.trees.binning import bin_column
from dmlformula.postestimation.individual.policy import Search
from dmlformula.postestimation.individual.variables import Offered
from dmlformula.runtime.workers import Workers


def every_tree(x, gains, rows, depth):
    """The greatest gain for each number of rows that some tree treats."""
    found = {0: 0.0, int(rows.sum()): gains[rows].sum(axis=0).max()}
    for column in x if depth else ():
        for cut in np.unique(column[rows])[:-1]:
            sides = (
                every_tree(x, gains, rows & s, depth - 1) for s in (column <= cut, column > cut)
            )
            for (a, first), (b, second) in itertools.product(*(side.items() for side in sides)):
                found[a + b] = max(found.get(a + b, -np.inf), first + second)
    return found


@settings(max_examples=40, deadline=None)
@given(
    st.integers(0, 999), st.integers(1, 3), st.integers(1, 2), st.sampled_from([np.inf, 0.2, 0.5])
)
def test_the_search_equals_brute_force(seed, depth, arms, budget):
    rng = np.random.default_rng(seed)
    x = np.array([rng.integers(2, size=21), rng.integers(5, size=21), rng.random(21)])
    gains = rng.standard_normal((21, arms)) + rng.normal(0, 0.5)
    codes = np.array([bin_column(column, 256) for column in x])
    search = Search([Offered("x", "x", column) for column in x], codes, depth, budget)
    given_arms = search.tree(gains, np.ones(21), Workers())[1]
    ours = np.column_stack([np.zeros(21), gains])[np.arange(21), given_arms].sum()
    trees = every_tree(x, gains, np.ones(21, dtype=bool), min(depth, 2))
    best = max(gain for count, gain in trees.items() if count <= budget * 21)
    assert np.mean(given_arms > 0) <= budget
    assert ours == pytest.approx(best) or (depth == 3 and ours > best)


@pytest.mark.parametrize("model", ["irm", "iivm"])
def test_the_rule_treats_those_whose_effect_beats_the_cost(model):
    data = sample(6000)
    rule = fitted(model, data).policy(depth=1, cost=0.5)
    assert np.mean(rule.predict() == (data.x1 > 0)) > 0.97
    assert (np.abs(rule.value.params - [0.75, 0.25]) < 3 * rule.value.bse).all()


def test_a_budget_holds_in_weights():
    data = sample().assign(w=lambda x: np.exp(x.x3 / 2))
    rule = fitted(data=data, weights="w").policy("x1 + x3", budget=0.2)
    assert 0.18 < np.average(rule.predict(), weights=data.w) <= 0.2
    assert rule.params["over nobody"] == pytest.approx(0.4, abs=0.07)


def test_a_fixed_rule_is_valued_as_the_effects_of_its_groups():
    data = sample()
    fit, treated = fitted(data=data), data.x1 > 0.5
    low, high = fit.gate("x1 > 0.5").params
    expected = [treated.mean() * (high - 1), (1 - treated.mean()) * (1 - low)]
    for rule in ("x1 > 0.5", "(x1 > 0.5) & (x2 < 99)", treated, treated.to_numpy() * 1):
        assert fit.evaluate(rule, cost=1).params.to_numpy() == pytest.approx(expected)
    with pytest.raises(dml.DataError, match="a condition such as"):
        fit.evaluate("x1")
    with pytest.raises(dml.OptionError, match="discrete treatment"):
        fitted("plr").policy()


def test_several_arms_with_costs_are_saved_and_loaded(tmp_path):
    rng, data = np.random.default_rng(1), sample()
    data["arm"], data["home town"] = (
        rng.choice(["a", "b", "c"], 3000),
        rng.choice([1, 2, 3, 4], 3000),
    )
    data["age"] = rng.integers(20, 60, 3000)
    gain = {"b": 2.0 * (data.age > 40), "c": 5.0 * data["home town"].isin([1, 3])}
    data["y"] = data.x3 / 4 + sum((data.arm == arm) * own for arm, own in gain.items())
    fit = dml.irm("y ~ arm | scale(age) + C(`home town`)", data, **QUICK)
    rule = fit.policy(cost={"b": 1, "c": 2})
    best = np.where(gain["c"], "c", np.where(gain["b"], "b", "a"))
    assert (rule.predict() == best).all()
    assert "age <= 40" in str(rule) and "home town is 1 or 3" in str(rule)
    assert fit.evaluate(best, cost={"b": 1, "c": 2}).params.iloc[0] == pytest.approx(
        rule.params.iloc[0], rel=0.02
    )
    rule.save(tmp_path / "rule.json")
    loaded = dml.load(tmp_path / "rule.json")
    assert str(loaded) == str(rule) and "over nobody" in str(dml.table([loaded]))
    new = pd.DataFrame({"age": [30, 50, np.nan], "home town": [2.0, 4.0, 2.0]})
    assert loaded.predict(new).fillna("?").tolist() == ["a", "b", "?"]
    with pytest.raises(dml.DataError, match="7"):
        loaded.predict({"age": [30], "home town": [7]})


@pytest.mark.parametrize("levels", [(1, 2), ("01", "02"), (False, True), (0.1234567, 1e6)])
def test_the_coding_of_the_treatment_changes_no_value(levels):
    data = sample(600)
    recoded = data.assign(z=data.z.map(dict(enumerate(levels))))
    plain, fit = (dml.irm("y_z ~ C(z) | x1 + x2", x, **QUICK) for x in (data, recoded))
    expected = plain.evaluate("x1 > 0").params.to_numpy()
    for rule in ("x1 > 0", data.x1 > 0, np.where(data.x1 > 0, *levels[::-1])):
        assert fit.evaluate(rule).params.to_numpy() == pytest.approx(expected)
    given = fit.policy("x1", depth=1, cost=1).predict()
    assert fit.evaluate(given).params.to_numpy() == pytest.approx(expected, abs=0.1)


def test_plr_values_a_rule_about_as_precisely_as_irm():
    ours, theirs = (
        model("y_z ~ z | x1 + x2", sample(), learner="linear", n_rep=1).evaluate("x1 > 0")
        for model in (dml.plr, dml.irm)
    )
    assert ours.params.to_numpy() == pytest.approx([1, 0], abs=0.12)
    assert (ours.bse < 2 * theirs.bse).all()


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 999), st.sampled_from([0.01, 0.1]))
def test_a_deep_tree_keeps_a_small_budget_under_weights(seed, budget):
    rng = np.random.default_rng(seed)
    x, weights = rng.integers(10, size=(2, 200)), 1.0 + rng.integers(2, size=200)
    search = Search([Offered("x", "x", column) for column in x], x.astype(np.uint8), 3, budget)
    given_arms = search.tree(rng.standard_normal((200, 1)), weights, Workers())[1]
    assert np.average(given_arms, weights=weights) <= budget + 1e-9
