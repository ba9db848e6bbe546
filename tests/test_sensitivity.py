"""Bounds under omitted confounding."""

import numpy as np
import pandas as pd
import pytest
from support import fit, survey
from test_peers import both

import dmlformula as dml


@pytest.mark.filterwarnings("ignore:::doubleml")
@pytest.mark.parametrize("case", ["plr", "plr-iv-type", "ate", "att"])
def test_bounds_robustness_values_and_benchmarks_are_doublemls(doubleml, case):
    ours, peer = both(doubleml, case, "linear")
    found = ours.sensitivity(cf_y=0.04, cf_d=0.02, rho=0.8, benchmark="x2")
    theirs = peer.sensitivity_analysis(cf_y=0.04, cf_d=0.02, rho=0.8).sensitivity_params
    low, lower, _, upper, high = found.bounds.loc["d"]
    np.testing.assert_allclose([[lower], [upper]], [*theirs["theta"].values()], rtol=1e-8)
    # DoubleML gives each bound the other's standard error; the jackknife below bears ours out.
    margins = (high - upper, lower - low)
    np.testing.assert_allclose(
        [[lower - margins[0]], [upper + margins[1]]], [*theirs["ci"].values()], rtol=1e-8
    )
    np.testing.assert_allclose(found.rv, theirs["rv"], atol=2e-5)
    np.testing.assert_allclose(found.rva, theirs["rva"], rtol=0.01)
    columns = ["cf_y", "cf_d", "rho", "delta_theta"]
    np.testing.assert_allclose(
        found.benchmarks[columns], peer.sensitivity_benchmark(["x2"])[columns], rtol=1e-6
    )


def test_the_bound_at_a_confounders_true_strength_is_the_true_effect():
    x, hidden, u, v = np.random.default_rng(0).standard_normal((4, 50_000))
    d = x + 0.5 * hidden + v
    result = dml.plr("y ~ d | x", {"y": d + x + hidden + u, "d": d, "x": x}, learner="linear")
    # Given x and d, the confounder has variance 0.8.
    found = result.sensitivity(cf_y=0.8 / 1.8, cf_d=0.25 / 1.25)
    assert result.params["d"] == pytest.approx(1.4, abs=0.02)
    assert found.bounds.loc["d", "lower"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("plr", {}),
        ("plr", {"d": "d + z"}),
        *(("irm", {"estimand": name}) for name in ("ate", "att", "atc", "apo", "overlap")),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_robustness_values_bring_the_bounds_to_the_null(model, options, sign):
    data = survey(600).assign(y=lambda f: sign * f.y, c=np.arange(600) % 60)
    result = fit(model, data, n_rep=3, cluster="c", weights="age", **options)
    found, name = result.sensitivity(null=0.1), result.params.index[0]
    for value, column in ((found.rv[name], "{}"), (found.rva[name], "ci_{}")):
        at = result.sensitivity(cf_y=value, cf_d=value).bounds.loc[name]
        assert at[column.format("lower" if sign > 0 else "upper")] == pytest.approx(0.1, abs=1e-8)
    unconfounded = result.sensitivity(cf_y=0, alpha=0.025).bounds
    np.testing.assert_allclose(unconfounded[["ci_lower", "ci_upper"]], result.conf_int())


def test_the_effect_on_the_untreated_mirrors_that_on_the_treated():
    data = survey(600).assign(fold=np.arange(600) % 5)
    atc = fit("irm", data, estimand="atc", folds="fold").sensitivity()
    att = fit("irm", data.assign(d=1 - data.d), estimand="att", folds="fold").sensitivity()
    np.testing.assert_allclose(atc.bounds, -att.bounds.iloc[:, ::-1], rtol=1e-6)


def test_a_benchmark_leaves_out_every_column_made_from_its_variables():
    data = survey(600)
    learner = [dml.with_controls("linear", "(x1 + x2 + g)**2")]
    found = fit("plr", data, x="x1 + x2 + I(x2**2) + g", learner=learner).sensitivity(
        benchmark={"both": ["x2", "g"]}
    )
    shift = fit("plr", data, x="x1").params["d"] - found.bounds.loc["d", "estimate"]
    assert found.benchmarks.loc["both", "delta_theta"] == pytest.approx(shift)
    assert isinstance(found.summary_frame(), pd.DataFrame)
    assert f"explain {found.rv['d']:.1%} of both" in " ".join(str(found).split())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("plr", {"cf_y": 3}, "`cf_y` must lie between 0 and 1"),
        ("plr", {"cf_d": 1}, "`cf_d` must lie"),
        ("plr", {"benchmark": "agee"}, "Did you mean `age`"),
    ],
)
def test_a_bad_call(model, options, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, survey()).sensitivity(**options)


def test_the_bounds_errors_are_the_jackknifes():
    rng = np.random.default_rng(0)
    d = rng.exponential(size=300)
    data = pd.DataFrame({"y": d * rng.exponential(size=300), "d": d})

    def bounds(rows):
        return dml.plr("y ~ d | 1", rows).sensitivity(cf_y=0.4, cf_d=0.4).bounds.loc["d"]

    whole, left_out = bounds(data), pd.DataFrame([bounds(data.drop(k)) for k in data.index])
    margins = np.array([whole.lower - whole.ci_lower, whole.ci_upper - whole.upper])
    assert margins[1] > 1.5 * margins[0]
    np.testing.assert_allclose(
        margins, 1.645 * np.sqrt(299) * left_out[["lower", "upper"]].std(), rtol=0.15
    )
