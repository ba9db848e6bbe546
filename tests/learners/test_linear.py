"""The linear learners against other packages, and under changes that must not matter."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, ndtri
from sklearn import linear_model as sk
from threadpoolctl import threadpool_limits

from dmlformula.data.controls import Controls
from dmlformula.errors import LearnerError
from dmlformula.learning.base import Job
from dmlformula.learning.folds import Folds
from dmlformula.learning.linear import ElasticNet, Lasso, Linear, QuadraticLasso, Ridge, RLasso
from dmlformula.learning.linear.columns import Columns
from dmlformula.learning.linear.paths import PathFactory
from dmlformula.learning.linear.solvers import Penalty
from dmlformula.runtime.workers import Workers

LEARNERS = [Linear(), Lasso(), Ridge(), ElasticNet(), QuadraticLasso(), RLasso(), RLasso(False)]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.label)
both_kinds = pytest.mark.parametrize("kind", ["mean", "probability"])

# Rows, dense columns and levels of a factor: each shape takes another route through the solvers.
SHAPES = {"narrow": (300, 6, 0), "screened": (300, 40, 0), "wide": (48, 610, 0)}
SHAPES["sparse"] = (2000, 3, 320)
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    with threadpool_limits(1):
        yield


def draw(n, p, levels=0, kind="mean", seed=0):
    """Dense controls, a factor's dummies or None, a target and weights."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    signal, dummies = x[:, 0] - 0.5 * x[:, 1] + 0.7 * x[:, 0] * x[:, 2], None
    if levels:
        level = rng.integers(levels, size=n)
        dummies = sparse.csc_array((np.ones(n), (np.arange(n), level)), (n, levels))[:, 1:]
        signal += rng.normal(size=levels)[level]
    y = signal + rng.normal(size=n) if kind == "mean" else 1.0 * (rng.random(n) < expit(signal))
    weights = rng.uniform(0.5, 2, n)
    return x, dummies, y, weights / weights.mean()


def in_turn(n, k=3):
    return Folds.from_labels(np.arange(n) % k)


def run(learner, x, y, folds, kind="mean", weights=None, dummies=None, n_jobs=1):
    """Each fold's predictions, and the complaints."""
    targets = np.asfortranarray(y.reshape(len(y), -1))
    names = tuple(map(str, range(targets.shape[1])))
    with Workers(n_jobs) as workers:
        job = Job(targets, folds, kind, weights, names, (0,) * len(names), workers)
        prepared = learner.prepare(Controls(np.asfortranarray(x), dummies), workers)
        out = learner.crossfit(prepared, job)
    return [part if y.ndim > 1 else part[:, 0] for part in out], job.complaints


def first_fold(folds):
    return Folds(folds.cell, folds.train[:1], folds.test[:1], folds.part)


def standardised(x, dummies, folds, weights):
    """The first fold's training and test columns, without those that are constant in training."""
    x = x if dummies is None else np.hstack([x, dummies.toarray()])
    train = folds.train_rows(0)
    x = x[:, np.ptp(x[train], axis=0) > 0]
    x = x - np.average(x[train], axis=0, weights=weights[train])
    x = x / np.sqrt(np.average(x[train] ** 2, axis=0, weights=weights[train]))
    return x[train], x[folds.test_rows(0)], train


def rmse(predictions, truth, folds):
    errors = [part - truth[folds.test_rows(k)] for k, part in enumerate(predictions)]
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


@every_shape
def test_least_squares_is_the_minimum_norm_solution(shape):
    x, dummies, y, w = draw(*SHAPES[shape])
    x = np.column_stack([x, x[:, 0] - 2 * x[:, 1], np.full(len(x), 0.1)])
    folds = first_fold(in_turn(len(y)))
    a, b, train = standardised(x, dummies, folds, w)
    root, mean = np.sqrt(w[train]), np.average(y[train], weights=w[train])
    coef = np.linalg.lstsq(a * root[:, None], (y[train] - mean) * root, rcond=1e-10)[0]
    (got,), complaints = run(Linear(), x, y, folds, "mean", w, dummies)
    np.testing.assert_allclose(got, mean + b @ coef, atol=1e-8)
    assert not complaints


@both_kinds
@pytest.mark.parametrize("levels", [0, 8])
def test_linear_agrees_with_statsmodels(kind, levels):
    x, dummies, y, w = draw(600, 5, levels, kind)
    folds = in_turn(600)
    a, b, train = standardised(x, dummies, folds, w)
    family = sm.families.Gaussian() if kind == "mean" else sm.families.Binomial()
    fit = sm.GLM(y[train], sm.add_constant(a), family, var_weights=w[train]).fit(tol=1e-13)
    got, complaints = run(Linear(), x, y, folds, kind, w, dummies)
    np.testing.assert_allclose(got[0], fit.predict(sm.add_constant(b)), atol=1e-9)
    assert not complaints


@pytest.mark.parametrize("levels", [0, 30])
def test_raw_powers_give_the_fit_of_orthogonal_polynomials(levels):
    _, dummies, noise, w = draw(2000, 3, levels)
    age = np.random.default_rng(0).uniform(25, 65, 2000)
    y, folds = np.sin(age / 5) + noise, in_turn(2000)
    legendre = np.polynomial.legendre.legvander((age - 45) / 20, 9)
    a, b, train = standardised(legendre, dummies, folds, w)
    expected = sk.LinearRegression().fit(a, y[train], w[train]).predict(b)
    got, complaints = run(Linear(), age[:, None] ** np.arange(1, 10), y, folds, "mean", w, dummies)
    np.testing.assert_allclose(got[0], expected, atol=1e-5)
    assert not complaints


@pytest.mark.parametrize("learner", [Linear(), Lasso()], ids=["linear", "lasso"])
@both_kinds
def test_copies_and_constants_change_nothing(learner, kind):
    x, _, y, _ = draw(300, 6, kind=kind)
    padded, folds = np.column_stack([x, 3 * x[:, :2] + 1e9, np.full(300, 0.1)]), in_turn(300)
    got, expected = (run(learner, columns, y, folds, kind)[0] for columns in (padded, x))
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_separation_warns_unless_it_is_a_rare_level():
    x, _, y, _ = draw(300, 4, kind="probability")
    got, complaints = run(Linear(), x, 1.0 * (x[:, 0] > 0), in_turn(300), "probability")
    assert [c.fold for c in complaints if "separate" in c.text] == [0, 1, 2]
    assert np.isfinite(got).all()
    x[:, 3], y[:6] = np.arange(300) < 6, 1.0
    got, complaints = run(Linear(), x, y, in_turn(300), "probability")
    assert not complaints
    assert got[0][:2] == pytest.approx(1.0)


@every_shape
@pytest.mark.parametrize(
    ("learner", "peer"),
    [
        (Lasso(0.03), sk.Lasso(0.03, tol=1e-12, max_iter=10**6)),
        (ElasticNet(0.05, 0.3), sk.ElasticNet(0.05, l1_ratio=0.3, tol=1e-12, max_iter=10**6)),
        (Ridge(7.0), sk.Ridge(7.0)),
    ],
    ids=["lasso", "elasticnet", "ridge"],
)
def test_a_given_penalty_agrees_with_scikit_learn(learner, peer, shape):
    x, dummies, y, w = draw(*SHAPES[shape])
    folds = first_fold(in_turn(len(y)))
    a, b, train = standardised(x, dummies, folds, w)
    expected = peer.fit(a, y[train], w[train]).predict(b).clip(y[train].min(), y[train].max())
    got, complaints = run(learner, x, y, folds, "mean", w, dummies)
    np.testing.assert_allclose(got[0], expected, atol=2e-6)
    assert not complaints


@every_shape
@pytest.mark.parametrize("mix", [0.0, 0.4, 1.0])
def test_a_penalised_logit_meets_its_optimality_conditions(mix, shape):
    x, dummies, y, w = draw(*SHAPES[shape], "probability")
    n, alpha = len(y), 0.01
    whole = Folds(np.zeros(n, np.int32), *np.ones((2, 1, 1), bool), np.zeros(1, int))
    a, _, _ = standardised(x, dummies, whole, w)
    learner = ElasticNet(alpha, mix) if mix else Ridge(alpha * n)
    (p,), complaints = run(learner, x, y, whole, "probability", w, dummies)
    slope = a.T @ (w * (y - p)) / n
    if mix < 1:
        coef = np.sign(slope) * np.maximum(abs(slope) - alpha * mix, 0) / (alpha * (1 - mix))
    else:
        assert abs(slope).max() < alpha * (1 + 1e-5)
        tight, coef = abs(slope) > alpha * (1 - 1e-5), np.zeros(len(slope))
        coef[tight] = sk.LinearRegression().fit(a[:, tight], np.log(p / (1 - p))).coef_
        assert (coef * slope > -1e-9).all()
    assert np.ptp(np.log(p / (1 - p)) - a @ coef) < 1e-3
    assert abs(w @ (y - p)) < 1e-5
    assert not complaints


@pytest.mark.parametrize("shape", [(500, 40), (150, 700)])
def test_the_penalty_is_the_one_that_scikit_learn_picks_from_the_lattice(shape):
    x, _, y, _ = draw(*shape)
    folds = first_fold(in_turn(len(y), 5))
    train, lattice = folds.train_rows(0), 0.8 ** np.arange(17)

    def predictions(fit, held, ease=1.0):
        z = (x - x[fit].mean(axis=0)) / x[fit].std(axis=0)
        alphas, mean = ease * lattice * y[fit].std(), y[fit].mean()
        path = sk.lasso_path(z[fit], y[fit] - mean, alphas=alphas, tol=1e-9, max_iter=10**5)[1]
        return mean + z[held] @ path

    held = [train[train % 5 == k] for k in range(1, 5)]
    loss = sum(((predictions(np.setdiff1d(train, h), h).T - y[h]) ** 2).sum(axis=1) for h in held)
    expected = predictions(train, folds.test_rows(0), np.sqrt(3 / 4))[:, loss.argmin()]
    np.testing.assert_allclose(run(Lasso(), x, y, folds)[0][0], expected, atol=1e-5)


@pytest.mark.parametrize("n", [1500, 80_000])
@pytest.mark.parametrize("learner", LEARNERS[1:5], ids=lambda learner: learner.label)
def test_tuned_probabilities_are_about_as_near_the_truth_as_the_logit(learner, n):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n, 6))
    truth, folds = expit(1.5 * x[:, 0] - x[:, 1] - 1), in_turn(n)
    y = 1.0 * (rng.random(n) < truth)
    ours, logit = (run(each, x, y, folds, "probability")[0] for each in (learner, Linear()))
    assert rmse(ours, truth, folds) < 1.5 * rmse(logit, truth, folds)


@every_learner
@both_kinds
@every_shape
def test_no_leak_and_no_effect_of_units_or_order(learner, kind, shape):
    if learner == Linear() and kind == "probability" and shape != "narrow":
        pytest.skip("a separated logit has no solution to compare")
    x, dummies, y, w = draw(*SHAPES[shape], kind)
    n, rng = len(y), np.random.default_rng(1)
    label = np.arange(n) % 3
    folds = Folds.from_labels(label)
    base, complaints = run(learner, x, y, folds, kind, w, dummies)
    assert not [c for c in complaints if "separate" not in c.text]

    spoilt = np.where(label == 1, y + 1e6 * rng.normal(size=n) if kind == "mean" else 1 - y, y)
    np.testing.assert_array_equal(run(learner, x, spoilt, folds, kind, w, dummies)[0][1], base[1])

    x = x.copy()
    x[:, 0] += 1e9
    x[:, 2] *= -1e6
    scale, shift = (1e6, 1e6) if kind == "mean" else (1.0, 0.0)
    if dummies is not None:
        dummies = sparse.csc_array(dummies[::-1][:, ::-1] * 1e3)
    folds = first_fold(Folds.from_labels(label[::-1]))
    got, _ = run(learner, x[::-1, ::-1], y[::-1] * scale + shift, folds, kind, w[::-1], dummies)
    np.testing.assert_allclose((got[0][::-1] - shift) / scale, base[0], atol=2e-5)


@every_learner
@both_kinds
def test_threads_and_other_targets_change_nothing(learner, kind):
    x, _, y, w = draw(1500, 35, kind=kind)
    both, folds = np.column_stack([y, y[::-1]]), in_turn(1500)
    one, three = (run(learner, x, both, folds, kind, w, n_jobs=n_jobs)[0] for n_jobs in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_allclose(run(learner, x, y, folds, kind, w)[0][2], one[2][:, 0], atol=1e-9)


@pytest.mark.parametrize("learner", LEARNERS[:4], ids=lambda learner: learner.label)
@both_kinds
def test_subsets_are_deleted_rows_and_weights_are_copies(learner, kind):
    x, _, y, _ = draw(240, 5, kind=kind)
    label, copies = np.arange(240) % 3, np.random.default_rng(2).integers(3, size=240)
    folds = Folds.from_labels(label).restrict(copies > 0, copies == 1)
    got, _ = run(learner, x, y, folds, kind, np.where(copies, copies, 9.0))
    rows = np.repeat(np.arange(240), copies)
    folds = Folds.from_labels(label[rows]).restrict(None, copies[rows] == 1)
    expected, _ = run(learner, x[rows], y[rows], folds, kind)
    np.testing.assert_allclose(np.concatenate(got), np.concatenate(expected), atol=1e-7)


@every_learner
def test_many_folds_and_overlapping_test_sets(learner):
    x, _, y, _ = draw(240, 4)
    for folds in (in_turn(240, 12), in_turn(240, 4).inner[0]):
        last = Folds(folds.cell, folds.train[-1:], folds.test[-1:], folds.part)
        expected = run(learner, x, y, last)[0][0]
        np.testing.assert_allclose(run(learner, x, y, folds)[0][-1], expected, atol=1e-9)


@every_learner
def test_a_training_set_of_one_part_still_learns(learner):
    x = np.random.default_rng(0).normal(size=(600, 6))
    truth = 30 * x[:, 0] + x[:, 1]
    y, folds = truth + np.random.default_rng(1).normal(size=600), in_turn(600, 2)
    assert np.median(abs(run(learner, x, y, folds)[0][0] - truth[::2])) < 0.6


@every_learner
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(3, 30),
    st.sampled_from([0, 1, 3, 40]),
    st.sampled_from([0, 0, 4]),
    st.sampled_from(["mean", "probability"]),
    st.sampled_from([0, 1, 2, 10]),
    st.integers(0, 10**6),
)
def test_tiny_and_degenerate_samples(learner, n, p, n_sparse, kind, positives, seed):
    rng = np.random.default_rng(seed)
    x = np.round(rng.normal(size=(n, p)) * rng.choice([0, 0.4, 9], p))
    dummies = sparse.csc_array(1.0 * (rng.random((n, n_sparse)) < 0.2)) if n_sparse else None
    y = rng.permutation(np.arange(n) < positives) * (rng.normal(size=n) if kind == "mean" else 1.0)
    folds = in_turn(n).restrict(None, rng.random(n) < 0.7)
    got, complaints = run(learner, x, y, folds, kind, None, dummies)
    assert not [c for c in complaints if "separate" not in c.text]
    for k, part in enumerate(got):
        seen = y[folds.train_rows(k)]
        assert part.shape == folds.test_rows(k).shape
        assert np.isfinite(part).all()
        if learner not in (Linear(), RLasso()) or np.ptp(seen) == 0:
            assert ((seen.min() <= part) & (part <= seen.max())).all()


@pytest.mark.parametrize(("n", "p"), [(1000, 20), (1000, 60), (400, 700)])
def test_the_quadratic_lasso_finds_products_and_loses_nothing_without_them(n, p):
    rng = np.random.default_rng(3)
    x, noise, folds = rng.normal(size=(n, p)), rng.normal(size=n), in_turn(n, 5)
    flat = x[:, 0] + x[:, 1] - x[:, 2]
    curved = flat + x[:, 0] * x[:, 1] + 0.7 * x[:, 2] ** 2
    plain = rmse(run(Lasso(), x, flat + noise, folds)[0], flat, folds)
    assert rmse(run(QuadraticLasso(), x, flat + noise, folds)[0], flat, folds) < 1.1 * plain
    assert rmse(run(QuadraticLasso(), x, curved + noise, folds)[0], curved, folds) < 0.35


def test_the_plug_in_logit_has_the_stated_penalty():
    x, _, y, _ = draw(600, 10, kind="probability")
    alpha = 0.8 / 4 * ndtri(1 - 0.1 / np.log(400) / 20) / np.sqrt(400)
    got, expected = (
        run(learner, x, y, in_turn(600), "probability")[0]
        for learner in (RLasso(post=False, c=5, c_logit=0.8), Lasso(alpha))
    )
    np.testing.assert_allclose(got, expected, atol=1e-7)


def test_the_plug_in_lasso_reproduces_the_growth_example_of_hdm():
    path = Path(os.environ.get("DMLFORMULA_DATA", "")) / "growth.csv"
    if not path.exists():
        pytest.skip("growth.csv is not in the folder that DMLFORMULA_DATA names")
    data = pd.read_csv(path)
    both = data[["Outcome", "gdpsh465"]].to_numpy()
    x = data.drop(columns=["Outcome", "gdpsh465", "intercept"]).to_numpy(float)
    whole = Folds(np.zeros(len(x), np.int32), *np.ones((2, 1, 1), bool), np.zeros(1, int))
    y, d = (both - run(RLasso(), x, both, whole)[0][0]).T
    assert d @ y / (d @ d) == pytest.approx(-0.04981, abs=5e-6)


@every_learner
def test_overflow_is_an_error(learner):
    x, _, y, _ = draw(30, 3)
    with pytest.raises(LearnerError, match="overflows"):
        run(learner, x * 1e200, y, in_turn(30))


@pytest.mark.parametrize(
    ("learner", "setting", "value"),
    [
        (Lasso, "alpha", 0),
        (Lasso, "alpha", "cv"),
        (Ridge, "alpha", np.inf),
        (ElasticNet, "alpha", np.nan),
        (ElasticNet, "l1_ratio", 1.5),
        (RLasso, "post", "no"),
        (RLasso, "c", True),
        (RLasso, "c_logit", -1),
    ],
)
def test_bad_settings_are_refused(learner, setting, value):
    with pytest.raises(LearnerError, match=setting):
        learner(**{setting: value})


@pytest.mark.parametrize(("factors", "tolerance"), [(1, 1e-6), (2, 0.05)])
def test_a_ridge_on_the_levels_is_the_closed_form(factors, tolerance):
    x, dummies, y, w = draw(3000, 3, 150)
    dummies = sparse.hstack([dummies, draw(3000, 3, 120, seed=1)[1]][:factors], format="csc")
    folds, x = in_turn(3000), x + 1e3
    train, test = folds.train_rows(0), folds.test_rows(0)
    full = np.hstack([np.ones((3000, 1)), x - 1e3, dummies.toarray()])
    penalty = np.diag([0.0] * 4 + [2.0] * dummies.shape[1])
    weighted = full[train].T * w[train]
    expected = full[test] @ np.linalg.solve(weighted @ full[train] + penalty, weighted @ y[train])

    columns = Columns.of(Controls(np.asfortranarray(x), dummies))
    source = PathFactory(columns, Job(y[:, None], folds, weights=w), ridge=2.0)
    path = source.training(folds.train[0])(0, np.ones(columns.width))
    found = path.model(Penalty(1e-10)).index(test)
    assert np.sqrt(np.mean((found - expected) ** 2)) < tolerance
    tiny, zero = np.array([1e-10]), np.zeros(1)
    loss = path.losses(tiny, zero, zero, [source.held_out(folds.test[0])]).item()
    assert loss == pytest.approx(w[test] @ (y[test] - found) ** 2, rel=1e-8)


def test_an_idle_factor_costs_the_quadratic_lasso_little():
    x, _, y, _ = draw(700, 6)
    folds, dummies = in_turn(700, 5), draw(700, 6, 370, seed=1)[1]
    observed = np.concatenate([y[folds.test_rows(k)] for k in range(5)])
    plain, idle = (
        np.mean((np.concatenate(run(QuadraticLasso(), x, y, folds, dummies=s)[0]) - observed) ** 2)
        for s in (None, dummies)
    )
    assert idle < 1.02 * plain


@pytest.mark.parametrize("gap", [0.0, 1e-8])
def test_least_squares_tells_exact_collinearity_from_near(gap):
    x, _, y, _ = draw(3000, 4)
    folds, last = in_turn(3000), x[:, 3].copy()
    x[:, 3] = x[:, 0] + x[:, 1] + gap * last
    spanned = sm.add_constant(np.column_stack([x[:, :3], last])[:, : 3 + bool(gap)])
    train, y = folds.train_rows(0), y + last
    expected = sm.OLS(y[train], spanned[train]).fit().predict(spanned[folds.test_rows(0)])
    np.testing.assert_allclose(run(Linear(), x, y, folds)[0][0], expected, atol=1e-5)
