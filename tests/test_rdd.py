"""Regression discontinuities."""

import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

import dmlformula as dml

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    rdrobust = pytest.importorskip("rdrobust").rdrobust

LINEAR = {"learner": "linear", "n_rep": 1}


def simulated(n=2000, seed=0):
    """The effect at a score of 50 is 1."""
    rng = np.random.default_rng(seed)
    x1, x2, u = rng.standard_normal((3, n))
    score = rng.uniform(0, 100, n)
    d, rest = (
        1 * (rng.random(n) < 0.1 + 0.8 * (score >= 50)),
        score / 50 + x1 + 2 * np.cos(2 * x2) + 0.5 * u,
    )
    columns = {
        "y": (score >= 50) + rest,
        "fuzzy": d + rest,
        "d": d,
        "score": score,
        "x1": x1,
        "x2": x2,
    }
    return pd.DataFrame(columns).assign(town=np.arange(n) % 100, w=rng.uniform(1, 3, n))


DATA = simulated()


def assert_is_robust(found, peer):
    np.testing.assert_allclose(found.conf_int().iloc[0], peer.ci.loc["Robust"], rtol=1e-10)
    np.testing.assert_allclose(found.conventional, [peer.coef.iloc[0, 0], peer.se.iloc[0, 0]])
    np.testing.assert_allclose(found.bandwidths[["h", "b"]].T, peer.bws)
    assert found.pvalues.iloc[0] == pytest.approx(peer.pv.iloc[2, 0])


@pytest.mark.filterwarnings("ignore")
def test_close_elections_without_controls_are_rdrobusts(capsys):
    data = pytest.importorskip("causaldata.close_elections_lmb").load_pandas().data
    data = data[["score", "lagdemvoteshare", "id"]].dropna().astype(float)
    found = dml.rdd("score ~ lagdemvoteshare | 1", data, cutoff=0.5)
    assert not capsys.readouterr().out
    assert_is_robust(found, rdrobust(data.score, data.lagdemvoteshare, 0.5))


def test_fuzzy_with_clusters_weights_and_settings_is_rdrobusts():
    options = {"cluster": "town", "weights": "w", "bandwidth": (20, 30), "kernel": "uniform"}
    found = dml.rdd("fuzzy ~ d | 1 | score", DATA, cutoff=50, order=2, **options)
    settings = {"h": [20, 30], "kernel": "uniform", "cluster": DATA.town, "weights": DATA.w}
    assert_is_robust(found, rdrobust(DATA.fuzzy, DATA.score, 50, DATA.d, p=2, **settings))


@pytest.mark.parametrize("formula", ["y ~ score | {}", "fuzzy ~ d | {} | score"])
def test_controls_that_matter_shorten_the_interval(formula):
    found, plain = (dml.rdd(formula.format(x), DATA, cutoff=50, n_rep=1) for x in ("x1 + x2", "1"))
    assert abs(found.params.iloc[0] - 1) < 3 * found.bse.iloc[0] < 1.2 * plain.bse.iloc[0]


@pytest.mark.filterwarnings("ignore")
def test_it_is_near_doublemls(doubleml):
    """It learns under a kernel and then holds the bandwidth fixed, so the adjustments differ."""
    from doubleml.rdd import RDFlex

    given = doubleml.DoubleMLRDDData(DATA, "fuzzy", "d", "score", ["x1", "x2"])
    peer = RDFlex(given, LinearRegression(), LogisticRegression(), True, 50, h=20).fit(1)
    fold = sum(k * np.isin(DATA.index, test) for k, (_, test) in enumerate(peer._smpls[0]))
    found = dml.rdd(
        "fuzzy ~ d | x1 + x2 | score", DATA, cutoff=50, bandwidth=20, learner="linear", folds=fold
    )
    assert found.params["d"] == pytest.approx(peer.coef[2], abs=0.25 * peer.se[2])
    assert found.bse["d"] == pytest.approx(peer.se[2], rel=0.03)


def test_a_control_that_the_treatment_moves_is_warned_of():
    data = DATA.assign(x1=DATA.x1 + 2 * (DATA.score >= 50), y=DATA.y + 2 * (DATA.score >= 50))
    with pytest.warns(dml.DataWarning, match="controls jump"):
        dml.rdd("y ~ score | x1 + x2", data, cutoff=50, **LINEAR)


def test_a_treatment_that_does_not_jump_is_warned_of():
    with pytest.warns(dml.WeakInstrumentWarning, match="hardly jumps"):
        dml.rdd("y ~ d | 1 | score", DATA.assign(d=DATA.x1 > 0), cutoff=50)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ score | x1", {}, "no rows below the cutoff 0"),
        ("y ~ score | x1", {"cutoff": 101}, "no rows at or above"),
        ("y ~ d | x1", {"cutoff": 0.5}, "only 1 of its values"),
        ("y ~ score + d | x1", {"cutoff": 50}, "one numeric score"),
        ("y ~ score | x1", {"cutoff": 50, "bandwidth": 0.01}, "wider `bandwidth`"),
        ("y ~ score | x1", {"cutoff": "50"}, "must be a number"),
    ],
)
def test_what_it_cannot_take(formula, options, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.rdd(formula, DATA, **LINEAR, **options)


def test_a_threshold_elsewhere_points_here():
    with pytest.raises(dml.IdentificationError, match=r"dml\.rdd\('y ~ score"):
        dml.irm("y ~ d | score + x1", DATA.assign(d=DATA.score >= 50))


def test_without_rdrobust_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdrobust", None)
    with pytest.raises(dml.OptionError, match="pip install rdrobust"):
        dml.rdd("y ~ score | 1", DATA, cutoff=50)
