"""Inputs that must be refused with a message that names the cause."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC
from support import LEARNERS, PANEL_MODELS, X, each_model, fit, panel, survey

import dmlformula as dml

DATA = survey()
ROW = np.arange(400)
every_model = each_model()


def text_with(cell):
    return lambda f: [cell, *f.x1.astype(str)[1:]]


@every_model
@pytest.mark.parametrize(
    ("extra", "column", "message"),
    [
        ("y", None, "`y` is both the outcome and a control"),
        ("d", None, "`d` is both a treatment and a control"),
        ("scale(y)", None, "`y` is both"),
        ("poly(y, 2)", None, "`y` is both"),
        ("x1:d", None, "`d` is both"),
        ("I(Q('d') * age)", None, "`d` is both"),
        ("v", lambda f: f.y, "`v` is a copy or a transform of the outcome `y`"),
        ("v", lambda f: 3 - 1000 * f.y, "`v` is a copy or a transform of the outcome `y`"),
        ("v", lambda f: np.exp(f.y), "`v` is a copy or a transform of the outcome `y`"),
        ("v", lambda f: f.y > 1, "`v` is a copy or a transform of the outcome `y`"),
        ("v", lambda f: 1 - f.d, "`v` is a copy or a transform of the treatment `d`"),
        ("v", lambda f: f.d.map({0: "out", 1: "in"}), "copy or a transform of the treatment `d`"),
        ("v", lambda f: f.d * f.age, "`v` determines the treatment `d`"),
        ("v", lambda f: f.y - f.x1, "controls determine the outcome `y`"),
        ("v", lambda f: np.where(ROW == 5, np.inf, f.x2), "`v` is infinite in 1 of 400 rows"),
        ("np.log(v)", ROW, r"`np.log\(v\)` is infinite in 1 of"),
        ("np.log(x1)", None, r"`np.log\(x1\)` is undefined"),
        ("v", lambda f: 1e200 * f.x2, "`v` is too large"),
        ("v", np.nan, r"No rows are left.*`v` \(400\)"),
        ("v", pd.date_range("2020", periods=400), "`v` holds dates"),
        ("v", pd.date_range("2020", periods=400).date, "`v` holds dates"),
        ("v", pd.to_timedelta(ROW, "D"), "`v` holds dates"),
        ("v", pd.period_range("2020", periods=400, freq="M"), "`v` holds dates"),
        ("v", pd.to_datetime(ROW % 9, unit="D").strftime("%d/%m/%Y"), "`v` holds dates"),
        *(
            ("v", text_with(cell), f"`v` holds numbers as text.*`{cell}`")
            for cell in ("1,5", "1 200", ".", "n/a")
        ),
        ("np.exp(v)", text_with("1,5"), "`v` holds numbers as text"),
        ("v", [f"{k % 4},5" for k in ROW], "`v` holds numbers as text"),
        ("v", [f"${k % 4}" for k in ROW], "`v` holds numbers as text"),
        ("v", [f"person {k}" for k in ROW], "`v` has 400 different labels"),
        ("C(x1)", None, r"`C\(x1\)` has \d+ different labels"),
        ("v", lambda f: ["East", *f.g[1:]], "`v` has levels that differ only in letter case"),
        ("v", lambda f: ["east.", *f.g[1:]], "`v` has levels that differ only"),
        ("v", lambda f: ["\uff45ast", *f.g[1:]], "`v` has levels that differ only"),
        ("v", lambda f: [".", *f.g[1:]], "`v` has cells that read `.`"),
        ("v", [[k] for k in ROW], "`v` holds lists"),
        ("v", lambda f: f.x1 * 1j, "`v` holds complex"),
        ("agee", None, "`agee` is not a column.*Did you mean `age`"),
        ("np.log(AGE)", None, "`AGE` is not a column.*Did you mean `age`"),
        ("lgo(age)", None, "`lgo`.*not a known function.*`log`"),
        ("x1^2", None, r"I\(x1\*\*2\)"),
        ("x1**3", None, r"I\(x1\*\*3\)"),
        ("x1*x1", None, r"I\(x1\*\*2\)"),
        ("I(age^2)", None, r"Use `\*\*`"),
        ("2*x1", None, "`2` is a constant"),
        ("C(g, Treatment('south'))", None, "`south` is not a level"),
        ("C(g, levels=['east', 'west'])", None, "leave out `north`"),
        ("np.mean(x1)", None, "one value for each row"),
        ("poly(x1, 1000000)", None, "too large"),
    ],
)
def test_a_bad_control(model, data, extra, column, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, data if column is None else data.assign(v=column), x=f"{X} + {extra}")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ d + x1", "no `|`"),
        ("y ~ d |", "controls is empty"),
        ("y ~ | x1", "treatments is empty"),
        (" ~ d | x1", "outcome is empty"),
        ("y = d | x1", "one `~`"),
        ("y ~ x1 | g | d ~ z", "one `~`"),
        ("y ~ x1 + [d ~ z]", "one `~`"),
        ("y ~ x1 + d | x1 + z", "`x1` is both"),
        ("y ~ d | x1 | z | age", "more than two"),
        ("y ~ d | x1 | z", "takes no instruments"),
    ],
)
def test_another_form_is_shown_ours(formula, message):
    with pytest.raises(dml.FormulaError, match=r"outcome ~ treatments \| controls") as caught:
        dml.plr(formula, DATA)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ d | x1 +", "term is missing"),
        ("y ~ d | (x1 + x2", "brackets"),
        ("y ~ d | x1 x2", "cannot be read"),
        ("y ~ d | x1, x2", "cannot be read"),
        ("y ~ d | np.log(x1", "cannot be read"),
        ("y ~ d | I(x1 +)", "not a valid expression"),
        ("y ~ d | . - agee", "`agee` is not a column"),
        ("y - x1 ~ d | x2", r"`I\(a - x1\)`"),
        ("y ~ d | x1-age", "removes a term that is not among the controls"),
        ("y ~ d | i.g", r"`C\(g\)`"),
        ("y ~ d | factor(g)", "Did you mean `C`"),
        ("y ~ 1 | x1", "does not name a treatment"),
        ("y ~ . | x1", "only among the controls"),
        ("y + x2 ~ d | x1", "one outcome at a time"),
        ("g ~ d | x1", "one outcome at a time"),
        ("y ~ y | x1", "both the outcome and a treatment"),
        (None, "must be text"),
    ],
)
def test_a_malformed_formula(formula, message):
    with pytest.raises(dml.FormulaError, match=message) as caught:
        dml.plr(formula, DATA)
    assert "\x1b" not in str(caught.value)


@every_model
@pytest.mark.parametrize("constant", [1, 0.1, "yes", True])
def test_a_constant_treatment(model, data, constant):
    with pytest.raises(dml.IdentificationError, match="treatment `d` is constant"):
        fit(model, data.assign(d=constant))


@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
@each_model(but=PANEL_MODELS)  # They exist for a policy that is set by region and year.
def test_a_treatment_that_discrete_controls_determine(model, data, learner):
    data = data.assign(region=ROW % 8, year=2000 + ROW // 8 % 6)
    staggered = data.assign(d=data.year - 2000 >= data.region)
    for x in ("x1 + C(region) + C(year)", "x1 + region + year"):
        with pytest.raises(dml.IdentificationError, match="controls determine the treatment `d`"):
            fit(model, staggered, x=x, learner=learner)


@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
@every_model
def test_a_treatment_that_continuous_controls_determine(model, data, learner):
    with pytest.raises(dml.IdentificationError, match="`x1` determines the treatment `d`"):
        fit(model, data.assign(d=data.x1 > 0.2), learner=learner)
    if model.startswith("pl"):
        with pytest.raises(dml.IdentificationError, match="controls determine the treatment `d`"):
            fit(model, data.assign(d=(data.x1 + data.x2).astype("float32")), learner=learner)


def test_a_treatment_set_by_a_factor_with_many_levels():
    data = survey(6000).assign(firm=np.arange(6000) % 1500)
    with pytest.raises(dml.IdentificationError, match="controls determine the treatment `d`"):
        fit("plr", data.assign(d=np.sin(data.firm) + data.x1), x="x1 + C(firm)")


@pytest.mark.parametrize(
    ("model", "roles", "columns", "message"),
    [
        ("plr", {"d": "d + e"}, {"e": 2 * DATA.d}, "`d` and `e` are collinear"),
        (
            "plr",
            {"d": "d + e"},
            {"e": DATA.d + DATA.x1},
            "combination of the treatments `d` and `e`",
        ),
        ("plr", {"d": "e"}, {"e": 2 * DATA.y}, "`e` is a copy of the outcome"),
        ("plr", {}, {"y": 3.0}, "outcome `y` is constant"),
        ("plr", {}, {"d": ROW == 0}, "`d=1` has only 1 row"),
        ("pliv", {"d": "d + x2", "x": "x1"}, {}, "fewer instruments"),
        ("pliv", {"z": "z + e"}, {"e": 1 - DATA.z}, "`z` and `e` are collinear"),
        ("pliv", {"x": "x1 + z"}, {}, "`z` is both an instrument and a control"),
        ("iivm", {"x": "x1 + e"}, {"e": DATA.z}, "`e` is a copy or a transform of the instrument"),
        ("pliv", {}, {"z": 0}, "instrument `z` is constant"),
        ("irm", {"d": "x2", "x": "x1"}, {}, "`x2` takes .* values.*`dml.plr`"),
        ("irm", {"d": "d + z"}, {}, "one discrete treatment"),
        ("irm", {}, {"d": ROW < 3}, "`d=1` has only 3 rows"),
        ("irm", {}, {"d": np.where(ROW < 2, 5, DATA.d)}, "`d=5` has only 2 rows"),
        ("iivm", {"z": "x2", "x": "x1"}, {}, "instrument `x2` takes"),
        ("iivm", {"z": "g", "x": "x1"}, {}, "instrument `g` has 3 levels"),
        ("iivm", {"d": "g", "x": "x1"}, {}, "treatment `g` has 3 levels"),
        ("iivm", {}, {"z": ROW < 4}, "`z=1` has only 4 rows"),
    ],
)
def test_roles_that_a_model_cannot_take(model, roles, columns, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, DATA.assign(**columns), **roles)


class Fails(DummyRegressor):
    def fit(self, x, y):
        raise RuntimeError("out of luck")


class PredictsNan(DummyRegressor):
    def predict(self, x):
        return np.full(len(x), np.nan)


@every_model
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": DATA.x1}, "weights `x1` are negative"),
        ({"weights": "g"}, "weights `g` must be numbers"),
        ({"weights": np.where(ROW, 1, np.inf)}, "`weights` is infinite"),
        ({"weights": 0 * ROW}, "are zero"),
        ({"weights": np.ones(7)}, "has 7 values"),
        ({"weights": pd.Series(1.0, ROW + 1)}, "index of `weights`"),
        ({"cluster": "agee"}, "Did you mean `age`"),
        ({"cluster": ROW % 2}, "needs at least 3"),
        ({"absorb": "agee"}, "Did you mean `age`|cannot remove fixed effects"),
        ({"cluster": ["g", "age", "x1"]}, "one or two"),
        ({"cluster": ROW % 50, "folds": ROW % 4}, "cuts through clusters"),
        ({"folds": 5}, "n_folds=5"),
        ({"folds": 0 * ROW}, "from 2 to 100"),
        ({"folds": ROW % 5, "n_rep": 3}, "`n_rep` is 3"),
        ({"folds": ShuffleSplit(5)}, "held out once"),
        ({"learner": "laso"}, "Did you mean `lasso`"),
        ({"learner": {"outcom": "lasso"}}, "Did you mean `outcome`"),
        ({"learner": LinearRegression}, "Pass an instance"),
        ({"learner": 3}, "not a learner"),
        ({"learner": []}, "one or more learners"),
        ({"learner": dml.Known("x1")}, "Say which"),
        ({"learner": KNeighborsRegressor(), "weights": "age"}, "cannot take `weights`"),
        ({"nfolds": 3}, "Did you mean `n_folds`"),
        ({"random_state": 3}, "Did you mean `seed`"),
        ({"method": "dml"}, "Did you mean `dml"),
        ({"n_folds": 1}, "`n_folds` must be"),
        ({"n_rep": 2.5}, "`n_rep` must be"),
        ({"seed": None}, "`seed` must be"),
        ({"clip": 0.5}, "`clip` must be"),
    ],
)
def test_a_bad_option(model, data, options, message):
    with pytest.raises(dml.DMLError, match=message):
        fit(model, data, **options)


@every_model
def test_a_learner_that_fails(model, data):
    first = r"`P\(d=1" if model == "qte" else r"`E\[y"
    with pytest.raises(
        dml.LearnerError, match=f"`Fails` failed on {first}.* in fold 1: RuntimeError: out of luck"
    ):
        fit(model, data, learner=Fails())
    with pytest.raises(dml.LearnerError, match=f"`PredictsNan` failed on {first}.*NaN"):
        fit(model, data, learner=["lasso", PredictsNan()])


@each_model(but=["qte"])  # All its targets are binary.
def test_a_classifier_for_a_continuous_outcome(model, data):
    with pytest.raises(dml.LearnerError, match=r"`E\[y.* fold 1: it is a classifier"):
        fit(model, data, learner=LogisticRegression())


@every_model
def test_a_classifier_without_probabilities(model, data):
    # A treatment less its fixed effects is no longer binary.
    message = "it is a classifier.*fixed effects" if model == "plpr" else "no probabilities"
    with pytest.raises(dml.LearnerError, match=message):
        fit(model, data, learner={"treatment": LinearSVC()})


@pytest.mark.parametrize("model", PANEL_MODELS)
def test_bad_panels(model):
    data = panel()
    with pytest.raises(dml.DataError, match="400 rows repeat a unit and period"):
        fit(model, pd.concat([data] * 2))
    with pytest.raises(dml.DataError, match="800 rows repeat a unit and period"):
        fit(model, pd.concat([data.assign(k=k) for k in range(3)]), x="x1 + k")
    with pytest.raises(dml.DataError, match="changes within units"):
        fit(model, data, cluster=ROW // 10)


@every_model
def test_bad_frames(model, data):
    with pytest.raises(dml.DataError, match=r"`x1` \(1\)"):
        fit(model, data.assign(x1=data.x1.mask(ROW == 3)), missing="raise")
    with pytest.raises(dml.DataError, match="No rows are left"):
        fit(model, data[:0])
    with pytest.raises(dml.DataError, match="2 columns named `x1`"):
        fit(model, pd.concat([data, data.x1], axis=1))
    with pytest.raises(dml.DataError, match="must be a pandas"):
        fit(model, data.to_numpy())
    with pytest.raises(dml.DMLError, match=r"holds the totals|`d` has 3 levels|`d=202` has only"):
        fit(model, pd.concat([data, data.sum(numeric_only=True).to_frame().T]), x="x1")


def test_errors_are_value_errors():
    for error in (dml.FormulaError, dml.DataError, dml.IdentificationError, dml.LearnerError):
        assert issubclass(error, dml.DMLError)
    assert issubclass(dml.DMLError, ValueError)


CAPPED = """
import resource, numpy as np, pandas as pd, dmlformula as dml
rng = np.random.default_rng(0)
wide = pd.DataFrame(rng.standard_normal((2000, 502))).add_prefix("x")
long = pd.DataFrame(rng.standard_normal((300_000, 3)), columns=["x0", "x1", "x"])
long["a"], long["b"] = rng.integers(0, 2000, (2, len(long)))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 5
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for formula, data in [
    ("x0 ~ x1 | (.)**3", wide),
    ("x0 ~ x1 | (.)*(.)*(.)", wide),
    ("x0 ~ C(a) | x", long),
    ("x0 ~ x1 | poly(x, 20):poly(a, 20):poly(b, 20)", long),
]:
    try:
        dml.plr(formula, data)
    except dml.DataError as error:
        print(error)
try:
    dml.estimate(print, "x0 ~ I(x1 > 0) | C(a):C(b)", long)
except dml.DataError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_a_design_too_large_is_refused_under_a_cap_on_memory_and_time():
    done = subprocess.run(
        [sys.executable, "-c", CAPPED], capture_output=True, text=True, check=False
    )
    assert done.stdout.count("which is too large. The limits are") == 5, done.stderr
    assert "20,833,750 columns on 2,000 rows" in done.stdout


def test_only_the_controls_that_determine_an_instrument_are_named():
    data = DATA.assign(boy1=ROW % 2, boy2=ROW // 2 % 2, odd=DATA.age % 2)
    with pytest.raises(dml.IdentificationError, match="that share `boy1` and `boy2`, so"):
        fit("pliv", data.assign(z=data.boy1 == data.boy2), x="g + odd + boy1 + boy2")


def test_options_given_to_fit_are_pointed_to_the_call():
    with pytest.raises(dml.OptionError, match=r"no `cov_type`.*`cluster=`"):
        fit("plr", DATA).fit(cov_type="cluster")


def test_the_controls_that_add_up_to_the_treatment_are_named():
    with pytest.raises(
        dml.IdentificationError, match=r"linear function of them \(`age` and `x2`\), so"
    ):
        fit("plr", DATA.assign(d=DATA.age - DATA.x2 - 6), x="x1 + age + x2 + g")
