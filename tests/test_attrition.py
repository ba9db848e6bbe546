"""Outcomes that are missing for some rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import assert_same, pairs

import dmlformula as dml


def simulated(n=4000, seed=0):
    """The average effect is 1. The outcome is lost at random in `y`, and by its error in `wage`."""
    rng = np.random.default_rng(seed)
    x1, x2, z, u, v = rng.standard_normal((5, n))
    d = 1 * (rng.random(n) < expit(0.5 * x1))
    whole = d * (1 + x2) + np.sin(2 * x1) + u
    y = np.where(rng.random(n) < expit(1 + x2 + d), whole, np.nan)
    wage = np.where(z + 1.5 * d + u + 0.5 * v > 0.3, whole, np.nan)
    return pd.DataFrame({"y": y, "wage": wage, "whole": whole, "d": d, "z": z, "x1": x1, "x2": x2})


DATA = simulated()


def test_attrition_at_random():
    found = dml.ssm("y ~ d | x1 + x2", DATA, n_rep=1)
    with pytest.warns(dml.DataWarning, match="dml.ssm"):
        stayers = dml.irm("y ~ d | x1 + x2", DATA, n_rep=1)
    assert abs(found.params["d"] - 1) < 3 * found.bse["d"] < abs(stayers.params["d"] - 1)
    assert (found.nobs, found.n_dropped) == (4000, 0)
    assert found.resid.isna().equals(DATA.y.isna())
    line = found.cate("x2")
    assert (abs(line.params - 1) < 3 * line.bse).all()


def test_selection_on_unobservables():
    found, naive = (dml.ssm(f"wage ~ d | x1 + x2{z}", DATA, n_rep=1) for z in (" | z", ""))
    assert abs(found.params["d"] - 1) < 3 * found.bse["d"] < abs(naive.params["d"] - 1)


def test_an_idle_instrument_is_warned_of():
    data = DATA.assign(z=DATA.z.to_numpy()[::-1])
    with pytest.warns(dml.WeakInstrumentWarning, match="hardly predicts"):
        dml.ssm("wage ~ d | x1 + x2 | z", data, learner="linear", n_rep=1)


@pytest.mark.parametrize("learner", ["linear", "auto"])
def test_without_attrition_it_is_irm(learner):
    options = {"learner": learner, "folds": np.arange(600) % 3}
    assert_same(
        *(model("whole ~ d | x1 + x2", DATA[:600], **options) for model in (dml.ssm, dml.irm)), 0.1
    )


@pytest.mark.filterwarnings("ignore")
def test_it_is_doublemls(doubleml):
    fold, data = np.arange(len(DATA)) % 5, DATA.assign(s=1 * DATA.y.notna()).fillna(0)
    given = doubleml.DoubleMLSSMData(data, "y", "d", ["x1", "x2"], s_col="s")
    logit = LogisticRegression(C=np.inf, tol=1e-10)
    peer = doubleml.DoubleMLSSM(given, LinearRegression(), logit, logit)
    peer.set_sample_splitting(pairs(fold)).fit()
    found = dml.ssm("y ~ d | x1 + x2", DATA, learner="linear", folds=fold)
    assert (found.params["d"], found.bse["d"]) == pytest.approx((peer.coef[0], peer.se[0]), 1e-5)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("lost ~ d | x1", "missing in every row with `d=1`"),
        ("none ~ d | x1", "missing in every row"),
        ("whole ~ d | x1 | z", "never missing"),
    ],
)
def test_what_it_cannot_take(formula, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.ssm(formula, DATA.assign(lost=DATA.y.mask(DATA.d == 1), none=np.nan), learner="linear")


def test_a_flag_serves_transforms_and_products_and_no_other_role():
    data = DATA[:500].assign(
        x2=lambda f: np.exp(f.x2).mask(f.z > 1), d=lambda f: f.d.mask(f.z < -2)
    )
    found = dml.plr("whole ~ d | x1 * np.log(x2)", data, missing="indicator", learner="linear")
    assert found.n_dropped == data.d.isna().sum()
    assert "np.log(x2)[missing]" in found.model.control_names
    # A row that lacks the variable belongs to no group by it.
    with pytest.warns(dml.DataWarning, match="lack a variable"):
        assert found.gate("x2 > 1").nobs == len(data.dropna(subset=["d", "x2"]))
