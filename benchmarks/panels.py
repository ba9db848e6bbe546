"""Time the panel and quantile models against their peers: python benchmarks/panels.py

Each package gets one split, 5 folds, and least squares with a plain logit: its own where it has
them. DoubleML runs at the faster of one process and all. Run nothing else meanwhile.
"""

import tracemalloc
import warnings

import dml_rs
import doubleml
import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression
from speed import best_time

import dmlformula as dml

X = [f"x{j + 1}" for j in range(5)]
FORMULA = f"y ~ d | {' + '.join(X)}"
OURS = {"learner": "linear", "n_rep": 1}
KEYS = {"unit": "unit", "time": "time"}
LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]


def panel(units):
    data = dml.datasets.make_panel(units, periods=10)
    x, columns = data[X].to_numpy(), [data[c].to_numpy() for c in ("y", "d", "unit", "time")]

    def theirs(jobs):
        given = doubleml.DoubleMLPanelData(data, "y", "d", "time", "unit", X, static_panel=True)
        doubleml.DoubleMLPLPR(given, LinearRegression(), LinearRegression()).fit(n_jobs_cv=jobs)

    return (
        lambda: dml.plpr(FORMULA, data, **KEYS, **OURS, time_effects=False),
        theirs,
        lambda: dml_rs.PLPR(dml_rs.Ols(), dml_rs.Ols()).fit(x, *columns),
    )


def staggered(units):
    data = dml.datasets.make_did(units, periods=10)
    coded = data.assign(cohort=data.cohort.replace(0, np.inf))
    x, columns = data[X].to_numpy(), [coded[c].to_numpy() for c in ("y", "unit", "time", "cohort")]

    def theirs(jobs):
        given = doubleml.DoubleMLPanelData(coded, "y", "cohort", "time", "unit", X)
        doubleml.did.DoubleMLDIDMulti(given, LinearRegression(), LogisticRegression()).fit(
            n_jobs_models=jobs
        )

    return (
        lambda: dml.did(FORMULA, data, **KEYS, **OURS),
        theirs,
        lambda: dml_rs.StaggeredDID(dml_rs.Ols(), dml_rs.LogisticRegression()).fit(x, *columns),
    )


def quantiles(rows):
    data = dml.datasets.make_irm(rows, p=5)
    x, y, d = data[X].to_numpy(), data.y.to_numpy(), data.d.to_numpy()

    def theirs(jobs):
        logits = LogisticRegression(), LogisticRegression()
        doubleml.DoubleMLQTE(doubleml.DoubleMLData(data, "y", "d"), *logits, quantiles=LEVELS).fit(
            n_jobs_models=jobs
        )

    return (
        lambda: dml.qte(FORMULA, data, quantiles=LEVELS, **OURS),
        theirs,
        lambda: dml_rs.QTE(dml_rs.LogisticRegression(), dml_rs.LogisticRegression(), LEVELS).fit(
            x, y, d
        ),
    )


def extra_megabytes(call):
    """The peak of what a call allocates; at these sizes the resident set is too coarse."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Model | dmlformula | DoubleML | dml-rs | Extra memory | At ten times the rows |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, make in (("plpr", panel), ("did", staggered), ("qte", quantiles)):
        ours, python, rust = make(10_000)
        ours(), make(500)[1](-1)
        memory, mine = extra_megabytes(ours), best_time(ours, 1)
        others = (
            min(best_time(lambda jobs=jobs, f=python: f(jobs), 1) for jobs in (None, -1)),
            best_time(rust, 1),
        )
        larger = make(100_000)[0]
        ratios = " | ".join(f"{seconds:.3g} s, {seconds / mine:.1f}x" for seconds in others)
        grown = f"{extra_megabytes(larger):.0f} MB, {best_time(larger, 0.1):.2g} s"
        print(f"| `{name}` | {mine:.3g} s | {ratios} | {memory:.0f} MB | {grown} |", flush=True)
