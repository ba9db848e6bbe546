"""The speed jobs for odds ratios, attrition, tail means and discontinuities.

Each runs at two sizes, with least squares and the plain logit, and with 100 rounds of boosting.
"""

from functools import partial

import numpy as np
from problems import Job, Problem
from scipy.special import expit

import dmlformula as dml

X = [f"x{j + 1}" for j in range(10)]
BOOSTING = {"n_estimators": 100, "max_depth": 3, "learning_rate": 0.1}
LEVEL = 0.75


def outcomes(n):
    """One frame with an outcome for each model."""
    rng, data = np.random.default_rng(0), dml.datasets.make_irm(n, p=len(X))
    seen = rng.random(n) < expit(1 + data.d - data.x1)
    score = rng.standard_normal(n)
    columns = {
        "event": 1.0 * (rng.random(n) < expit(0.5 * data.d + np.sin(data.x1) + 0.5 * data.x2)),
        "seen": 1.0 * seen,
        "kept": data.y.where(seen),
        "score": score,
        "above": 1.0 * (score >= 0),
        "jump": data.y + np.sin(score) + (score >= 0),
    }
    return Problem(data.assign(**columns), " + ".join(X))


def ours(model, learner, problem):
    call, sides = {
        "logit": (partial(dml.plr, family="logit"), "event ~ d"),
        "ssm": (dml.ssm, "kept ~ d"),
        "cvar": (partial(dml.qte, estimand="cvar", quantiles=LEVEL), "y ~ d"),
        "rdd": (dml.rdd, "jump ~ score"),
    }[model]
    if learner == "boosting":
        learner = dml.Boosting(**BOOSTING, min_samples_leaf=20, early_stopping=False)
    return partial(call, f"{sides} | {problem.controls}", problem.data, learner=learner, n_rep=1)


def doubleml(model, learner, folds_in_parallel, problem):
    import doubleml as peer
    from doubleml.rdd import RDFlex
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.linear_model import LinearRegression, LogisticRegression

    mean, chance = LinearRegression(), LogisticRegression(C=np.inf)
    if learner == "boosting":
        settings = BOOSTING | {"n_jobs": 1 if folds_in_parallel else -1, "verbose": -1}
        mean, chance = LGBMRegressor(**settings), LGBMClassifier(**settings)
    data, jobs = problem.data.fillna(0), -1 if folds_in_parallel else None
    if model == "logit":
        given = peer.DoubleMLData(data, "event", "d", X)
        return lambda: peer.DoubleMLLPLR(given, chance, mean, chance).fit(jobs)
    if model == "ssm":
        given = peer.DoubleMLSSMData(data, "kept", "d", X, s_col="seen")
        return lambda: peer.DoubleMLSSM(given, mean, chance, chance).fit(jobs)
    if model == "cvar":
        given = peer.DoubleMLData(data, "y", "d", X)
        return lambda: peer.DoubleMLQTE(given, mean, chance, LEVEL, score="CVaR").fit(jobs)
    given = peer.DoubleMLRDDData(data, "jump", "above", "score", X)
    return lambda: RDFlex(given, mean).fit()


def dml_rs(model, learner, problem):
    import dml_rs as peer

    mean, chance = peer.Ols(), peer.LogisticRegression()
    if learner == "boosting":
        kinds = peer.GradientBoostingRegressor, peer.GradientBoostingClassifier
        mean, chance = (kind(**BOOSTING, min_samples_leaf=20) for kind in kinds)
    estimator, names = {
        "logit": (peer.LPLR(chance, mean, chance), "event d"),
        "ssm": (peer.SSM(mean, chance, chance), "kept d seen"),
        "cvar": (peer.QTE(mean, chance, LEVEL, "CVaR"), "y d"),
        "rdd": (peer.RDFlex(mean), "jump above score"),
    }[model]
    columns = problem.data[names.split()].fillna(0).to_numpy(float).T.copy()
    return partial(estimator.fit, np.ascontiguousarray(problem.data[X]), *columns)


FURTHER = {
    f"{model}-{learner}-{rows}": Job(
        f"{model}, {learner}, {rows:,} rows",
        3,
        partial(outcomes, rows),
        partial(ours, model, learner),
        {
            "DoubleML, folds in parallel": partial(doubleml, model, learner, True),
            "DoubleML, learner in parallel": partial(doubleml, model, learner, False),
            "dml-rs": partial(dml_rs, model, learner),
        },
    )
    for learner in ("linear", "boosting")
    for rows in (10_000, 200_000)
    for model in ("logit", "ssm", "cvar", "rdd")
}
