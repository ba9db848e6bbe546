"""The default beyond 100,000 rows, where the learners' errors enter the standard error."""

import joblib
import numpy as np
import pandas as pd
import pytest

import dmlformula as dml
from dmlformula.crossfit.requests import Nuisance
from dmlformula.estimation.remaining_bias import allowance


def rows(shape, n=110_000):
    rng = np.random.default_rng(0)
    x, (u, v) = rng.standard_normal((6, n)), rng.standard_normal((2, n))
    d = shape(x) + v
    return pd.DataFrame(dict(enumerate(x))).add_prefix("x").assign(d=d, y=0.5 * d + shape(x) + u)


def plain_error(fit):
    return fit.influence().iloc[:, 0].std(ddof=0) / np.sqrt(fit.nobs)


def test_the_allowance_is_the_product_of_the_spreads():
    """For Robinson's score with unit noise, the bias is at most the product of the two errors."""
    nuisances = [
        Nuisance("", role, "", None, 1.0, 2.0, 0, [], [], None, "mean", None, spread=error**2)
        for role, error in (("outcome", 0.03), ("treatment", 0.05))
    ]
    signs = np.resize([1.0, -1.0], 1000)
    groups = np.c_[signs, 4 * signs * (np.arange(1000) < 250)]
    np.testing.assert_allclose(np.diag(allowance(groups, nuisances)) ** 0.5, 0.03 * 0.05)
    assert not allowance(groups, nuisances[:1]).any()


def test_lines_get_no_allowance():
    fit = dml.plr("y ~ d | .", rows(lambda x: x[0] - 0.5 * x[1]))
    assert fit.bse["d"] == pytest.approx(plain_error(fit), rel=0.01)


@pytest.mark.filterwarnings("ignore")
def test_a_rough_surface_gets_one_on_any_backend(client):
    data = rows(lambda x: 2 * np.sin(3 * x[0] * x[1]), 101_000)
    fit = dml.plr("y ~ d | x0 + x1", data, n_folds=2)
    assert fit.bse["d"] > 1.05 * plain_error(fit) and "learners' errors" in str(fit)
    with joblib.parallel_config(backend="dask"):
        assert str(dml.plr("y ~ d | x0 + x1", data, n_folds=2)) == str(fit)
