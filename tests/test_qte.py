"""Quantile treatment effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from support import assert_same, survey

import dmlformula as dml

LEVELS = [0.25, 0.5, 0.75]


def spreading(n, seed=0, complying=1.0):
    """Compliers' outcomes are N(0, 2) untreated and N(1, 5) treated; others' are far higher."""
    rng = np.random.default_rng(seed)
    x, other, e = rng.standard_normal((3, n))
    z, complies = rng.random(n) < 0.1 + 0.8 * expit(x + 0.5 * x * other), rng.random(n) < complying
    d = np.where(complies, z, rng.random(n) < 0.5)
    y = x + np.where(d, 1 + 2 * e, e) + 2 * ~complies
    return pd.DataFrame({"y": y, "d": d, "z": z, "x": x, "other": other})


TRUTH = 1 + (np.sqrt(5) - np.sqrt(2)) * norm.ppf(LEVELS)


@pytest.mark.parametrize(
    ("formula", "complying"), [("y ~ d | x + other", 1), ("y ~ d | x + other | z", 0.7)]
)
def test_the_default_recovers_the_truth(formula, complying):
    result = dml.qte(formula, spreading(8000, complying=complying), n_rep=1)
    band = result.conf_int(alpha=0.01, joint=True)
    assert ((band[0] < TRUTH) & (band[1] > TRUTH)).all()
    assert result.bse.max() < 0.2
    np.testing.assert_allclose(result.plot().lines[-1].get_data(), [LEVELS, result.params])


def test_without_controls_it_is_the_difference_in_sample_quantiles():
    rng = np.random.default_rng(0)
    d = np.arange(20_002) % 2
    y = rng.standard_normal(len(d)) * (1 + d)
    result = dml.qte("y ~ d | 1", {"y": y, "d": d})
    np.testing.assert_allclose(
        result.params, np.quantile(y[d == 1], LEVELS) - np.quantile(y[d == 0], LEVELS)
    )
    tau = np.array(LEVELS)
    np.testing.assert_allclose(
        result.bse, np.sqrt(5 * tau * (1 - tau) / 10_001) / norm.pdf(norm.ppf(tau)), rtol=0.1
    )


@pytest.mark.filterwarnings("ignore:::doubleml")
@pytest.mark.parametrize("local", [False, True])
def test_doubleml_is_near(doubleml, local):
    """Its folds and its estimate of the density differ."""
    data = spreading(4000, complying=0.7 if local else 1).astype(float)
    np.random.seed(0)  # noqa: NPY002
    peer_data = doubleml.DoubleMLData(data, "y", "d", ["x", "other"], "z" if local else None)
    peer = doubleml.DoubleMLQTE(
        peer_data,
        LogisticRegression(),
        LogisticRegression(),
        quantiles=LEVELS,
        score="LPQ" if local else "PQ",
    ).fit()
    ours = dml.qte(
        "y ~ d | x + other" + " | z" * local, data, learner=LogisticRegression(), n_rep=1
    )
    assert (abs(ours.params - peer.coef) < 0.5 * peer.se).all()
    np.testing.assert_allclose(ours.bse, peer.se, rtol=0.25)


def test_a_folds_outcomes_do_not_reach_its_predictions():
    data, folds = spreading(600), np.arange(600) % 4
    changed = data.assign(y=data.y.where(folds != 1, data.y + 1))
    before, after = (
        dml.qte("y ~ d | x", x, learner="lasso", folds=folds).predictions() for x in (data, changed)
    )
    pd.testing.assert_frame_equal(before[folds == 1], after[folds == 1], check_exact=True)


def test_weights_clusters_units_and_a_reversed_instrument():
    data = spreading(1500, complying=0.7).assign(
        row=np.arange(1500), fold=np.arange(1500) % 5, w=np.arange(1500) % 2 + 1
    )

    def fit(rows, **options):
        return dml.qte(
            "y ~ d | x | z", rows, learner="linear", folds="fold", cluster="row", **options
        )

    assert_same(fit(data, weights="w"), fit(data.loc[data.index.repeat(data.w)]), 0.15)
    assert_same(fit(data.assign(y=1e6 * data.y + 7)), fit(data), 1e-6, scale=1e6)
    assert_same(fit(data.assign(z=~data.z)), fit(data), 1e-6)


def test_a_discrete_outcome_and_a_weak_instrument_warn():
    data = spreading(2000)
    with pytest.warns(dml.DMLWarning, match="move only in steps"):
        dml.qte("y ~ d | x", data.assign(y=data.y.round()), learner="linear", n_rep=1)
    with pytest.warns(dml.WeakInstrumentWarning):
        dml.qte("y ~ d | x | z", data.assign(z=data.index % 2), learner="linear", n_rep=1)


def heaped(rng, n):
    wage = rng.lognormal(3, 0.5, n)
    return np.where(rng.random(n) < 0.6, 5 * np.round(wage / 5), wage)


@pytest.mark.parametrize(
    ("draw", "level", "shift"),
    [
        (lambda rng, n: rng.poisson(30, n), 0.5, 3),
        (lambda rng, n: rng.poisson(2.67, n), 0.5, 3),
        (heaped, 0.4, 8),
        (lambda rng, n: rng.standard_normal(n).clip(0), 0.5, 0.4),
        (lambda rng, n: rng.standard_normal(n), 0.99, 1),
    ],
    ids=["counts", "on the edge of a step", "round wages", "zeros", "the tail"],
)
def test_size_and_power_with_heaps_and_in_the_tail(draw, level, shift, quiet):
    def rejects(seed, effect):
        d = np.arange(1000) % 2
        data = {"y": draw(np.random.default_rng(seed), 1000) + effect * d, "d": d}
        result = dml.qte("y ~ d | 1", data, quantiles=level, n_jobs=1)
        assert result.bse.item() > 0
        return result.pvalues.item() < 0.05

    assert np.mean([rejects(seed, 0) for seed in range(100)]) <= 0.1
    assert np.mean([rejects(seed, shift) for seed in range(20)]) >= 0.8


def test_a_quantile_with_few_rows_beyond_it():
    data = spreading(100).assign(d=np.arange(100) % 2)
    for level in (0.01, 0.99):
        with pytest.raises(dml.IdentificationError, match=f"quantile {level}.*from 0.1 to 0.9"):
            dml.qte("y ~ d | 1", data, quantiles=[0.5, level])
    with pytest.warns(dml.SmallSampleWarning, match="2.5 of the 50 rows"):
        dml.qte("y ~ d | 1", data, quantiles=0.95)
    assert dml.qte("y ~ d | 1", data, quantiles=[0.1, 0.9]).warnings == []


def test_weights_and_clusters_count_in_the_tail():
    rng, row = np.random.default_rng(0), np.arange(2000)
    data = {
        "y": rng.standard_normal(40)[row // 50] + 0.2 * rng.standard_normal(2000),
        "d": row < 1000,
    }
    with pytest.warns(dml.SmallSampleWarning, match=r"come from about \d clusters"):
        dml.qte("y ~ d | 1", data, quantiles=0.95, cluster=row // 50)
    with pytest.raises(dml.IdentificationError, match="effective rows"):
        dml.qte("y ~ d | 1", data, quantiles=0.99, weights=np.where(row % 10, 1, 30))


def test_no_false_alarm_on_the_shipped_data():
    data = dml.datasets.load_401ksubs()
    for formula in (
        "nettfa ~ e401k | inc + age + marr",
        "nettfa ~ p401k | inc + age + marr | e401k",
    ):
        assert dml.qte(formula, data, n_rep=1).warnings == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [25, 50]}, "between 0 and 1"),
        ({"quantiles": []}, "between 0 and 1"),
        ({"n_folds": 2}, "at least 3 folds"),
        ({"formula": "y ~ x2 | x1"}, "discrete"),
    ],
)
def test_a_bad_call(options, message):
    with pytest.raises(dml.DMLError, match=message):
        dml.qte(data=survey(), learner="linear", **{"formula": "y ~ d | x1"} | options)


def test_the_mean_above_a_quantile_without_controls_is_that_of_each_arm():
    rng = np.random.default_rng(0)
    d = np.arange(2000) % 2
    y = rng.standard_normal(2000) * (1 + d)
    found = dml.qte("y ~ d | 1", {"y": y, "d": d}, quantiles=[0.5, 0.9], estimand="cvar")
    tails = [[np.sort(y[d == a])[-count:].mean() for count in (500, 100)] for a in (0, 1)]
    np.testing.assert_allclose(found.params, np.diff(tails, axis=0)[0])
    # The means of a standard normal above its median and its ninth decile.
    assert (abs(found.params - [0.7979, 1.7550]) < 3 * found.bse).all()


@pytest.mark.filterwarnings("ignore")
def test_the_mean_above_a_quantile_is_near_doublemls(doubleml):
    """It takes each fold's quantile from half of the training rows, and normalises the weights."""
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from support import pairs

    data, fold = dml.datasets.make_irm(3000, p=3), np.arange(3000) % 5
    learners = LinearRegression(), LogisticRegression(C=np.inf)
    peer = doubleml.DoubleMLQTE(doubleml.DoubleMLData(data, "y", "d"), *learners, score="CVaR")
    peer.set_sample_splitting(pairs(fold)).fit()
    found = dml.qte("y ~ d | .", data, quantiles=0.5, estimand="cvar", learner="linear", folds=fold)
    assert found.params.item() == pytest.approx(peer.coef[0], abs=0.15 * peer.se[0])
    assert found.bse.item() == pytest.approx(peer.se[0], rel=0.05)
