"""The other packages. Each function prepares its input and returns the call to be timed."""

import numpy as np


def doubleml(model, learner, classifier=None, n_jobs_cv=None, n_rep=1):
    def prepare(problem):
        import doubleml

        y, d = problem.data.y.to_numpy(), problem.data.d.to_numpy()
        data = doubleml.DoubleMLData.from_arrays(problem.matrix(), y, d)
        kind = {"plr": doubleml.DoubleMLPLR, "irm": doubleml.DoubleMLIRM}[model]
        second = learner if classifier is None else classifier
        return lambda: kind(data, learner(), second(), n_rep=n_rep).fit(n_jobs_cv=n_jobs_cv)

    return prepare


def doubleml_from_frame(problem):
    """The whole of one pass of a simulation loop, in which each draw is a new frame."""
    import doubleml

    return lambda: doubleml.DoubleMLPLR(
        doubleml.DoubleMLData(problem.data, "y", "d"), least_squares(), least_squares()
    ).fit()


def dml_rs(model, learner, classifier=None, n_rep=1):
    def prepare(problem):
        import dml_rs

        x = np.ascontiguousarray(problem.matrix())
        y, d = problem.data[["y", "d"]].to_numpy(dtype=float).T.copy()
        kind = {"plr": dml_rs.PLR, "irm": dml_rs.IRM}[model]
        second = learner if classifier is None else classifier
        return lambda: kind(learner(), second(), n_rep=n_rep).fit(x, y, d)

    return prepare


def econml(model, learner, classifier=None, n_rep=1):
    def prepare(problem):
        from econml.dml import LinearDML
        from econml.dr import LinearDRLearner

        x, y, d = problem.matrix(), problem.data.y.to_numpy(), problem.data.d.to_numpy()
        shared = {"cv": 5, "mc_iters": n_rep if n_rep > 1 else None}
        if model == "plr":
            return lambda: LinearDML(model_y=learner(), model_t=learner(), **shared).fit(y, d, W=x)
        return lambda: LinearDRLearner(
            model_regression=learner(), model_propensity=classifier(), **shared
        ).fit(y, d, W=x)

    return prepare


def all_three(model, learner, classifier=None, native=None, n_rep=1):
    """Each package at each way of using the cores; ``learner(n_jobs)`` makes an estimator.

    ``native`` holds dml-rs's own counterparts, which it runs in parallel by itself.
    """

    def using(n_jobs):
        return [lambda make=make: make(n_jobs) for make in (learner, classifier) if make]

    return {
        "DoubleML, folds in parallel": doubleml(model, *using(1), n_jobs_cv=-1, n_rep=n_rep),
        "DoubleML, learner in parallel": doubleml(model, *using(-1), n_rep=n_rep),
        "dml-rs": dml_rs(model, *(native or using(-1)), n_rep=n_rep),
        "EconML": econml(model, *using(-1), n_rep=n_rep),
    }


def lasso(n_jobs):
    from sklearn.linear_model import LassoCV

    return LassoCV(n_jobs=n_jobs)


def logistic_lasso(n_jobs):
    from sklearn.linear_model import LogisticRegressionCV

    # Of scikit-learn's two solvers for this, liblinear is by far the faster. Penalties weaker than
    # C = 1 never win here, and would take most of the time.
    settings = {"l1_ratios": [1], "solver": "liblinear", "scoring": "neg_log_loss"}
    return LogisticRegressionCV(Cs=np.logspace(-3, 0, 10), n_jobs=n_jobs, **settings)


def forest(n_jobs, **settings):
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(n_jobs=n_jobs, **settings)


def lightgbm(n_jobs, **settings):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(n_jobs=n_jobs, verbose=-1, **settings)


def least_squares():
    from sklearn.linear_model import LinearRegression

    return LinearRegression()


def native(name, **settings):
    """One of dml-rs's own learners."""

    def make():
        import dml_rs

        return getattr(dml_rs, name)(**settings)

    return make
