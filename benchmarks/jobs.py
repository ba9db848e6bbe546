"""The jobs of the speed table: the data, our call, the peers' calls and the ratio aimed at."""

from functools import partial

import peers
from problems import DICTIONARY, Job, pension, simulated, with_factor

import dmlformula as dml

FOREST = {"n_estimators": 500, "min_samples_leaf": 5, "max_features": 3}
BOOSTING = {"n_estimators": 300, "max_depth": 3, "learning_rate": 0.03}


def ours(learner, model="plr", n_rep=1, n_jobs=None):
    """The whole call, from the formula to the results."""

    def prepare(problem):
        made = learner() if callable(learner) else learner
        return lambda: getattr(dml, model)(
            problem.formula, problem.data, learner=made, n_rep=n_rep, n_jobs=n_jobs
        )

    return prepare


def boosting(**changes):
    return dml.Boosting(**BOOSTING | changes, min_samples_leaf=20, early_stopping=False)


lassos = peers.all_three("plr", peers.lasso, native=[peers.native("LassoCV")])
# dml-rs has no logistic lasso of its own, so it is given scikit-learn's.
irm_lassos = peers.all_three("irm", peers.lasso, peers.logistic_lasso)
forests = peers.all_three(
    "plr", partial(peers.forest, **FOREST), native=[peers.native("RandomForestRegressor", **FOREST)]
)
boosters = peers.all_three(
    "plr",
    partial(peers.lightgbm, num_leaves=8, **BOOSTING),
    native=[peers.native("GradientBoostingRegressor", min_samples_leaf=20, **BOOSTING)],
)
users_forest = partial(peers.forest, **FOREST | {"n_estimators": 100})
dictionary = partial(pension, DICTIONARY)

JOBS = {
    "lasso-401k": Job("Lasso, 401(k), 275 columns", 50, dictionary, ours("lasso"), lassos),
    "lasso-long": Job(
        "Lasso, 1,000,000 x 50", 30, partial(simulated, 10**6, 50), ours("lasso"), lassos
    ),
    "lasso-wide": Job(
        "Lasso, 500 x 5,000", 50, partial(simulated, 500, 5000), ours("lasso"), lassos
    ),
    "lasso-factor": Job(
        "Lasso, 200,000 rows, 3,000-level factor", 3, with_factor, ours("lasso"), lassos
    ),
    "irm-401k": Job(
        "`irm`, lasso and logistic lasso, 275 columns",
        20,
        dictionary,
        ours("lasso", "irm"),
        irm_lassos,
    ),
    "forest-401k": Job("Forest, 401(k)", 8, pension, ours(dml.Forest(**FOREST)), forests),
    "forest-long": Job(
        "Forest, 100,000 x 20",
        4,
        partial(simulated, 10**5, 20),
        ours(dml.Forest(**FOREST)),
        forests,
    ),
    "boosting-401k": Job("Boosting, 401(k)", 2, pension, ours(boosting()), boosters),
    "boosting-long": Job(
        "Boosting, 1,000,000 x 20", 3, partial(simulated, 10**6, 20), ours(boosting()), boosters
    ),
    "default-401k": Job(
        "Default, 5 splits, against one split of a forest",
        2.5,
        pension,
        ours("auto", n_rep=5),
        forests,
    ),
    "own-forest": Job(
        "scikit-learn's forest (100 trees), 5 splits",
        1,
        pension,
        ours(partial(users_forest, None), n_rep=5),
        peers.all_three("plr", users_forest, n_rep=5),
    ),
    "own-lightgbm": Job(
        "LightGBM at its defaults, 5 splits",
        1,
        pension,
        ours(partial(peers.lightgbm, None), n_rep=5),
        peers.all_three("plr", peers.lightgbm, n_rep=5),
    ),
    "linear-small": Job(
        '`"linear"`, 500 x 20',
        3,
        partial(simulated, 500, 20),
        ours("linear"),
        {"DoubleML": peers.doubleml_from_frame},
    ),
}
