"""What must warn, with figures and a remedy, and what must not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso
from sklearn.tree import DecisionTreeRegressor
from support import (
    LEARNERS,
    MEAN_MODELS,
    MODELS,
    PANEL_MODELS,
    assert_same,
    each_model,
    fit,
    keys,
    public_file,
    survey,
)

import dmlformula as dml

DATA = survey(1000)
NOISE = np.random.default_rng(1).standard_normal(1000)
every_model = each_model(1000)
without_panels = each_model(1000, but=PANEL_MODELS)  # These refuse repeated rows.


def warned(kind, pattern, model, data, **options):
    """Fit, and check that the warning is raised from the caller's line and shown in the summary."""
    with pytest.warns(dml.DMLWarning) as caught:
        result = fit(model, data, **options)
    found = [w for w in caught if w.category is kind]
    assert found, [str(w.message) for w in caught]
    assert found[0].filename.endswith("support.py")
    assert pd.Series([str(found[0].message)]).str.contains(pattern).item()
    assert str(found[0].message).replace(" ", "") in "".join(str(result.summary()).split())
    return result


def test_poor_overlap():
    sharp = (DATA.x1 + 0.2 * NOISE > 0).astype(int)
    warned(
        dml.OverlapWarning, r"\d% were clipped.*'att'.*'overlap'.*trim", "irm", DATA.assign(d=sharp)
    )
    warned(dml.OverlapWarning, "`z`", "iivm", DATA.assign(z=sharp))
    for learner in ("linear", "auto"):
        warned(
            dml.OverlapWarning,
            "all but determine `d`",
            "plr",
            DATA.assign(d=sharp),
            learner=learner,
        )
    for remedy in ({"estimand": "overlap"}, {"trim": 0.05}):
        assert fit("irm", DATA.assign(d=sharp), **remedy).warnings == []


@pytest.mark.parametrize("model", ["pliv", "iivm"])
def test_a_weak_first_stage_brings_the_robust_set(model):
    result = warned(
        dml.WeakInstrumentWarning, r"F = \d.*robust_conf_set", model, DATA.assign(z=NOISE > 0)
    )
    assert "Robust set" in str(result.summary())
    assert "Robust set" not in str(fit(model, DATA).summary())


def test_two_treatments_that_share_one_strong_instrument_are_weak():
    data = DATA.assign(e=DATA.d + NOISE, w=np.roll(NOISE, 1))
    warned(dml.WeakInstrumentWarning, "F = ", "pliv", data, d="d + e", z="z + w")


@every_model
def test_a_learner_worse_than_the_mean(model, data):
    warned(
        dml.LearnerWarning,
        "DecisionTreeRegressor.*worse than the mean.*R-squared -",
        model,
        data,
        learner=DecisionTreeRegressor(),
    )


@every_model
@pytest.mark.parametrize("learner", [Lasso(1e-4, max_iter=1, tol=0), dml.NeuralNet(max_iter=2)])
def test_a_learner_that_does_not_converge(model, data, learner):
    target = r"P\(" if model == "qte" else r"E\["
    warned(
        dml.LearnerWarning,
        rf"(?:Lasso|nnet).*`{target}.*` in fold 1 of split 1.*converge",
        model,
        data,
        learner=learner,
    )


@every_model
def test_few_clusters(model, data):
    warned(dml.ClusterWarning, "only 8 clusters", model, data, cluster=np.arange(1000) % 250 % 8)


def test_few_treated_clusters():
    data = DATA.assign(c=np.arange(1000) % 50, d=np.arange(1000) % 50 < 3)
    warned(dml.SmallSampleWarning, "`d=1` has only 3 clusters", "plr", data, cluster="c")


def test_an_estimate_that_swings_between_splits():
    def erratic(design, fit):
        return dml.solve_linear(design.y + fit.rep)

    with pytest.warns(dml.StabilityWarning, match="swings from .* between splits"):
        dml.estimate(erratic, "y ~ d | x1", DATA, learner="mean")


@without_panels
@pytest.mark.parametrize("copies", [2, 10])
def test_repeated_rows(model, data, copies):
    warned(
        dml.ClusterWarning, "rows repeat another row.*`cluster=`", model, pd.concat([data] * copies)
    )


@without_panels
def test_rows_repeated_by_a_merge_that_added_a_control(model, data):
    merged = pd.concat([data.assign(k=k) for k in range(3)])
    warned(
        dml.ClusterWarning, "repeat another row in the outcome and `x1`", model, merged, x="x1 + k"
    )


@pytest.mark.parametrize(
    ("column", "code"), [("d", 9), ("d", -9), ("x1", -999), ("y", 99999), ("age", 998)]
)
def test_a_numeric_code_for_missing_values(column, code):
    coded = DATA.assign(**{column: DATA[column].mask(DATA.index % 20 == 0, code)})
    warned(dml.DataWarning, f"`{column}` is {code} in 5.0% of the rows", "plr", coded)


@each_model(1000, but=["did"])  # It reads the base period's controls, and an earlier y is no leak.
def test_a_near_copy_of_the_outcome(model, data):
    warned(dml.DataWarning, "all but perfectly", model, data.assign(x2=data.y + 0.005 * NOISE))


def test_one_dominant_weight_and_a_lag_across_clusters():
    warned(
        dml.SmallSampleWarning, "count as 1.0", "plr", DATA, weights=np.where(DATA.index, 1, 1e5)
    )
    warned(dml.DataWarning, "from one cluster", "plr", DATA, x="lag(y)", cluster=DATA.index // 10)
    panel = DATA.assign(Year=1990 + DATA.index % 8)
    for data in (panel, panel.set_index([panel.index // 8, "Year"])):
        warned(dml.DataWarning, "`Year` keeps starting again", "plr", data, x="lag(y)")
    fit("plr", DATA.assign(year=DATA.index // 12, month=DATA.index % 12), x="lag(y)")


@every_model
def test_over_a_tenth_of_the_rows_dropped(model, data):
    holed = data.assign(y=data.y.mask(data.index < 120))
    warned(dml.DataWarning, r"12% of the rows are dropped.*`y` \(120\)", model, holed)
    assert fit(model, data.assign(y=data.y.mask(data.index < 90))).warnings == []


@every_model
def test_a_far_cell_is_named_and_pulled_in(model, data):
    slip = data.assign(x1=data.x1.mask(data.index == 7, 5000))
    pattern = "`x1` is 5,000 in row `7`.*within that range"
    result = warned(dml.DataWarning, pattern, model, slip, learner="lasso")
    # A quantile moves in steps, from one row's outcome to the next.
    assert_same(result, fit(model, data, learner="lasso"), 0.5 if model == "qte" else 0.25)


def usual_fit(name, **options):
    """Run the call that ``describe`` gives. Any warning fails the test."""
    call = next(x for x in dml.datasets.describe(name).splitlines() if x.startswith("Usual call"))
    data = getattr(dml.datasets, f"load_{name}")()
    return eval(
        f"{call.removeprefix('Usual call: ')[:-1]}, **options)",
        {"dml": dml, "np": np, "data": data, "options": options},
    )


@pytest.mark.parametrize("name", ["401ksubs", "card"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_no_false_alarm_on_the_shipped_data(name, learner):
    assert usual_fit(name, learner=learner, n_rep=1).warnings == []


@pytest.mark.parametrize("model", [model for model in MODELS if model not in PANEL_MODELS])
def test_no_false_alarm_by_default_on_the_401k_data(model):
    roles = {"y": "nettfa", "d": "p401k" if "iv" in model else "e401k", "z": "e401k"}
    x = "inc + age + fsize + marr + male + pira"
    options = {"learner": "auto", "n_folds": 5, "n_rep": 1 if model == "qte" else 5}  # It is slow.
    assert fit(model, dml.datasets.load_401ksubs(), x=x, **roles, **options).warnings == []


@pytest.mark.parametrize("model", MODELS)
def test_no_false_alarm_by_default_on_the_simulators(model):
    simulator = {"plpr": "panel", "qte": "irm"}.get(model, model)
    # `did` and `qte` learn many nuisances, which makes one sample both slow and test enough.
    for seed in range(1 if model in ("did", "qte") else 3):
        data = getattr(dml.datasets, f"make_{simulator}")(seed=seed)
        assert getattr(dml, model)(data.attrs["formula"], data, **keys(model)).warnings == []


def test_no_false_alarm_on_the_papers_data_with_its_dictionaries():
    for file in ("penn_jae.dat", "AJR.csv"):
        public_file(file)
    powers = " + ".join(
        f"poly({x}, {k}, raw=True)" for x, k in [("age", 6), ("inc", 8), ("educ", 4), ("fsize", 2)]
    )
    x = f"({powers} + marr + twoearn + db + pira + hown)**2"
    for model in MEAN_MODELS:
        roles = {"y": "net_tfa", "d": "p401" if "iv" in model else "e401", "z": "e401"}
        result = fit(model, dml.datasets.load_401k(), x=x, learner="lasso", **roles)
        assert len(result.model.control_names) == 275
    assert usual_fit("401k").warnings == usual_fit("bonus").warnings == []
    formula = usual_fit("bonus", learner="lasso").model.formula.replace("| ", "| (") + ")**2"
    assert dml.plr(formula, dml.datasets.load_bonus(), learner="lasso").warnings == []
    x = "(Latitude + Latitude2 + Africa + Asia + Namer + Samer)**2"
    result = dml.plr(f"GDP ~ Exprop | {x}", dml.datasets.load_ajr(), learner="lasso")
    assert result.warnings == []
