"""Users' estimators: ensembles, searches, pipelines, and what must reach the models inside."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import (
    BaggingRegressor,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingRegressor,
)
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVR
from support import assert_same

import dmlformula as dml

ROW = np.arange(600)
DATA = dml.datasets.make_irm(600, 3).assign(w=1 + 9 * (ROW % 3 == 0), c=ROW % 60, g=[*"ab"] * 300)
PANEL = dml.datasets.make_panel(p=3)
LINE = make_pipeline(StandardScaler(), LinearRegression())


def plr(learner, formula="y ~ d | x1 + x2 + x3", data=DATA, **options):
    return dml.plr(formula, data, learner=learner, n_rep=1, **options)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "learner",
    [
        LINE,
        VotingRegressor([("a", LINE), ("b", LinearRegression())]),
        GridSearchCV(LINE, {"standardscaler__with_std": [True, False]}, cv=2),
        make_pipeline(StandardScaler(), GridSearchCV(LINE, {}, cv=2)),
        TransformedTargetRegressor(LINE, transformer=make_pipeline(StandardScaler())),
    ],
)
def test_weights_reach_the_model_inside(learner, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        assert_same(plr(learner, weights="w"), plr("linear", weights="w"))


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_over_a_pipeline_tunes_with_the_weights(routing):
    """The heavy third of the rows has y near 5, and the others near 0."""
    data = DATA.assign(y=5 * (DATA.w > 1) + 0.1 * DATA.x1)
    pipeline = Pipeline([("m", DummyRegressor(strategy="constant"))])
    search = GridSearchCV(pipeline, {"m__constant": [1, 4]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=routing):
        for weights, chosen in (("w", 4), (None, 1)):
            result = plr(
                {"outcome": search, "treatment": "mean"}, "y ~ d | x2", data, weights=weights
            )
            assert (result.predictions()["E[y|X]"] == chosen).all()


@pytest.mark.parametrize(
    "learner",
    [
        GridSearchCV(Pipeline([("m", Ridge())]), {"m": [Ridge(), KNeighborsRegressor()]}),
        VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())]),
        RFECV(Ridge()),
        GridSearchCV(Ridge(), {}, scoring=lambda model, x, y: model.score(x, y)),
    ],
)
def test_a_part_that_cannot_take_weights_is_refused(learner):
    with pytest.raises(dml.LearnerError, match="cannot take `weights`"):
        plr(learner, weights="w")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bagging_weights_by_drawing_what_its_members_cannot_weight():
    bag = BaggingRegressor(make_pipeline(StandardScaler(), KNeighborsRegressor(30)), 3)
    try:
        clone(bag).fit(DATA[["x1"]], DATA.y, sample_weight=DATA.w)
    except ValueError:
        pytest.skip("this scikit-learn's bagging hands its weights to its members")
    assert_same(plr(bag, weights="w"), plr("linear", weights="w"), 2)


@pytest.mark.parametrize("weights", [None, "w"])
def test_scikit_learns_stacks(weights):
    team = {
        "outcome": StackingRegressor([("a", Ridge()), ("b", LINE)], cv=GroupKFold(3)),
        "treatment": StackingClassifier([("a", LogisticRegression())], cv=2),
    }
    options = {"weights": weights, "cluster": "c", "n_rep": 1}
    fits = (dml.irm("y ~ d | x1 + x2", DATA, learner=x, **options) for x in (team, "linear"))
    assert_same(*fits, 0.5)


def test_an_inner_splitter_keeps_the_clusters_whole():
    class Watched(GroupKFold):
        def split(self, x, y=None, groups=None):
            for train, test in super().split(x, y, groups):
                assert not set(x[train, 0]) & set(x[test, 0])
                yield train, test

    Watched.__name__ = "WatchedGroupKFold"
    for learner in (
        GridSearchCV(Ridge(), {"alpha": [1, 9]}, cv=Watched(3)),
        LassoCV(cv=Watched(3)),
    ):
        assert plr(learner, "y ~ d | c + x1", cluster="c").nobs == 600
        with pytest.raises(dml.LearnerError, match="Pass `cluster=`"):
            plr(learner)


FOREST = RandomForestRegressor(3, min_samples_leaf=30)


@pytest.mark.filterwarnings("ignore::dmlformula.LearnerWarning")
@pytest.mark.parametrize(
    "learner",
    [
        GridSearchCV(Pipeline([("m", Ridge())]), [{"m": [FOREST]}], cv=KFold(2, shuffle=True)),
        RandomizedSearchCV(Pipeline([("m", Ridge())]), {"m": [FOREST] * 3}, n_iter=1, cv=2),
        VotingRegressor([("a", make_pipeline(FOREST))]),
        GridSearchCV(FOREST, {"random_state": [None]}, cv=2),
        LinearSVR(random_state=0, max_iter=300, tol=1e-9),
    ],
)
def test_the_seed_fixes_everything_on_any_threads(learner):
    first, *others = (plr(learner, n_jobs=n_jobs) for n_jobs in (1, 2, 2))
    for other in others:
        assert_same(other, first, 0)
    assert FOREST.random_state is None


def test_scikit_learns_configuration_reaches_every_thread():
    class Demanding(LinearRegression):
        def fit(self, x, y):
            assert isinstance(x, pd.DataFrame)
            return super().fit(x, y)

    with sklearn.config_context(transform_output="pandas"):
        result = plr(make_pipeline(StandardScaler(), Demanding()), n_jobs=2)
    assert_same(result, plr("linear"))


class LogOdds(BaseEstimator):
    def fit(self, x, y):
        self.model_ = LogisticRegression().fit(x, y)
        return self

    def predict(self, x):
        return self.model_.decision_function(x)


class LogOddsAsProbability(LogOdds):
    def predict_proba(self, x):
        return np.column_stack([-self.predict(x), self.predict(x)])


@pytest.mark.parametrize(
    ("model", "learner"),
    [(dml.irm, LogOdds()), (dml.irm, LogOddsAsProbability()), (dml.plr, LogOddsAsProbability())],
)
def test_log_odds_are_refused(model, learner):
    with pytest.raises(dml.LearnerError, match=r"not probabilities.*expit"):
        model("y ~ d | x1 + x2", DATA, learner={"outcome": "linear", "treatment": learner})


def picking(columns, **options):
    return make_pipeline(
        ColumnTransformer([("s", StandardScaler(), columns)], **options), LinearRegression()
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: dml.plpr("y ~ d | x1 + x2", PANEL, unit="unit", time="time", learner=x, n_rep=1),
        lambda x: plr(x, "y ~ d | x1 + x2 + C(unit)", PANEL, cluster="unit"),
    ],
)
def test_columns_that_the_model_adds_are_not_silently_dropped(call):
    for columns in (["x1", "x2"], [0, 1], slice(0, 2)):
        with pytest.raises(dml.LearnerError, match=r"`ColumnTransformer` drops `x1 \("):
            call(picking(columns))
    expected = call(LinearRegression())
    both = make_union(picking(["x1"])[0], StandardScaler())
    assert_same(call(make_pipeline(both, LinearRegression())), expected, 1e-5)
    assert_same(call(picking(["x1", "x2"], remainder="passthrough")), expected)
    assert_same(call(picking(make_column_selector(pattern="^(?:x|period)"))), expected)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosting_libraries_take_a_pandas_pipeline(library):
    module = pytest.importorskip(library)
    model = module.LGBMRegressor(verbose=-1) if library == "lightgbm" else module.XGBRegressor()
    model.set_params(n_estimators=10, max_depth=2, learning_rate=0.3)
    keep = ColumnTransformer([("all", "passthrough", slice(None))])
    piped = make_pipeline(keep, model).set_output(transform="pandas")
    assert_same(plr(piped, "y ~ d | x1 + g"), plr(model, "y ~ d | x1 + g"))


def test_catboost_is_seeded_and_kept_to_one_thread():
    class Cat(LinearRegression):
        """Like CatBoost, it lists only the settings that were given."""

        __module__ = "catboost.core"

        def get_params(self, deep=True):
            return {}

        def set_params(self, **given):
            self.given = given

        def fit(self, x, y):
            assert self.given["thread_count"] == 1
            seeds.add(self.given["random_seed"])
            return LinearRegression().fit(x, y)

        def predict(self, x):
            return np.full(len(x), 0.5)

    seeds = set()
    plr({"outcome": "linear", "treatment": Cat()})
    assert len(seeds) == 5


@pytest.mark.parametrize("cluster", [None, "unit"])
def test_a_learners_own_controls_get_all_that_the_model_derives(cluster):
    formula, own = (
        "y ~ d | x1 + x2 + x3 + C(unit)",
        dml.with_controls("linear", "x1 + x2 + C(unit)"),
    )
    expected = plr("linear", formula.replace(" + x3", ""), PANEL, cluster=cluster)
    assert_same(plr(own, formula, PANEL, cluster=cluster), expected)


@pytest.mark.parametrize("model", ["fd", "cre", "within", "did"])
def test_a_learners_own_controls_in_a_panel(model):
    def fit(formula, learner):
        options = {"unit": "unit", "time": "time", "learner": learner, "n_rep": 1}
        if model == "did":
            return dml.did(formula, PANEL.assign(d=(PANEL.time > 3) * (PANEL.unit % 2)), **options)
        return dml.plpr(formula, PANEL, approach=model, **options)

    assert_same(
        fit("y ~ d | x3", dml.with_controls("linear", "x1 + x2")), fit("y ~ d | x1 + x2", "linear")
    )
