"""The awkward inputs and the shared options, for the models with outcomes or roles of their own."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lars
from support import FORMS, X, assert_same, survey

import dmlformula as dml

pytestmark = pytest.mark.usefixtures("quiet")

DATA = survey().assign(
    event=lambda f: 1 * (f.y > 2),
    count=lambda f: np.exp(f.y / 2).round(),
    seen=lambda f: f.y.mask((f.index % 3 == 0) & (f.z == 0) | (f.index % 7 == 0)),
    amount=lambda f: (f.z + f.x1 + np.random.default_rng(1).standard_normal(400)).round(3),
    score=lambda f: (f.z - 0.5) * np.random.default_rng(2).random(400).round(3),
    time=np.arange(400),
    c=np.arange(400) % 80,
    w=lambda f: 1 + f.age % 3,
)
CASES = {
    "logit": (dml.plr, "event ~ d | {}", {"family": "logit"}),
    "poisson": (dml.plr, "count ~ amount | {}", {"family": "poisson"}),
    "ratio": (dml.irm, "event ~ d | {}", {"contrast": "ratio"}),
    "attrition": (dml.ssm, "seen ~ d | {}", {}),
    "selection": (dml.ssm, "seen ~ d | {} | z", {}),
    "sharp": (dml.rdd, "y ~ score | {}", {}),
    "fuzzy": (dml.rdd, "y ~ d | {} | score", {}),
    "dose": (dml.dose, "y ~ amount | {}", {}),
    "learned": (dml.pliv, "y ~ d | {} | z", {"instruments": "learned"}),
    "cvar": (dml.qte, "y ~ d | {}", {"estimand": "cvar", "quantiles": [0.5, 0.7]}),
    "lp": (dml.lp, "y ~ amount | {}", {"time": "time", "horizons": 2, "lags": 1}),
}
every_case = pytest.mark.parametrize("case", CASES)
cross_sections = pytest.mark.parametrize("case", [case for case in CASES if case != "lp"])


def fit(case, data=DATA, x=X, **options):
    model, formula, own = CASES[case]
    usual = {"learner": "linear"} | ({} if "folds" in options else {"n_rep": 1})
    return model(formula.format(x), data, **own | usual | options)


clean = cache(fit)


@every_case
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_types(case, form):
    assert_same(fit(case, form(DATA)), clean(case), 1e-6)


@cross_sections
def test_rows_that_lack_a_control_or_a_weight_are_dropped_and_counted(case):
    holed = DATA.assign(x1=DATA.x1.mask(DATA.index < 5), w=DATA.w.mask(DATA.index == 5))
    found = fit(case, holed, weights="w")
    assert_same(found, fit(case, DATA[6:], weights="w"))
    assert (found.nobs, found.n_dropped) == (394, 6)


@cross_sections
def test_a_flag_keeps_the_rows_that_lack_a_control(case):
    holed = DATA.assign(x1=DATA.x1.mask(DATA.c < 10), g=DATA.g.mask(DATA.c > 70))
    by_hand = holed.assign(
        x1=holed.x1.fillna(holed.x1.median()), flag=holed.x1.isna(), g=holed.g.fillna("unknown")
    )
    found = fit(case, holed, missing="indicator")
    assert_same(found, fit(case, by_hand, x=f"{X} + flag"), 1e-4)
    assert found.nobs == 400


@cross_sections
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1e-6, 1e6]))
def test_the_order_of_the_rows_and_the_units_of_a_control(case, seed, scale):
    data = DATA.assign(fold=DATA.c % 4)
    shuffled = data.assign(x1=scale * (data.x1 + 50)).sample(frac=1, random_state=seed)
    options = {"folds": "fold", "cluster": "c"}
    assert_same(fit(case, shuffled, **options), fit(case, data, **options), 1e-3)


@pytest.mark.parametrize("case", ["logit", "poisson", "ratio", "attrition", "learned", "cvar"])
def test_whole_weights_are_copies_of_the_rows(case):
    data = DATA.assign(fold=DATA.c % 4)
    copies = data.loc[data.index.repeat(data.w)]
    weighted, copied = fit(case, data, folds="fold", weights="w"), fit(case, copies, folds="fold")
    np.testing.assert_allclose(weighted.params, copied.params, atol=0.03 * weighted.bse.min())


@every_case
def test_the_default_with_repeated_splits_saves_prints_and_plots(case, tmp_path):
    clusters = {} if case == "lp" else {"cluster": "c"}
    found = fit(case, x="x1 + x2", learner="auto", n_rep=2, n_folds=3, weights="w", **clusters)
    found.save(tmp_path / "fit.json")
    for again in (dml.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(found))):
        assert type(again) is type(found)
        assert again.summary().as_text() == found.summary().as_text()
        pd.testing.assert_frame_equal(again.conf_int(), found.conf_int())
        assert again.plot().get_xlabel()
    plt.close("all")
    assert found.params.index[0] in dml.table(found).as_text()
    assert len(found.predictions()) == 400


@cross_sections
def test_a_learner_that_takes_no_weights(case):
    found = fit(case, learner=Lars())
    assert abs(found.params.iloc[0] - clean(case).params.iloc[0]) < 2 * found.bse.iloc[0]


@cross_sections
def test_comparing_learners_changes_none_of_them(case):
    model, formula, own = CASES[case]
    found = dml.compare(model, formula.format(X), DATA, ["lasso", "linear"], n_rep=1, **own)
    assert_same(found["linear"], clean(case), 1e-6)
