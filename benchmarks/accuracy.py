"""Held-out RMSE against the reference learners on shared folds: python benchmarks/accuracy.py

The long jobs are checked at a smaller size, or with fewer trees on both sides, as stated.
"""

import warnings

import numpy as np
import pandas as pd
import peers
from jobs import BOOSTING, FOREST, boosting
from problems import DICTIONARY, pension, simulated, with_factor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dmlformula as dml

lasso = make_pipeline(StandardScaler(), peers.lasso(None))
logit = make_pipeline(StandardScaler(), peers.logistic_lasso(None))
lightgbm = peers.lightgbm(None, num_leaves=8, **BOOSTING)
FEW = FOREST | {"n_estimators": 10}

# Title, data, model, splits, our learner, the reference.
CASES = [
    ("Lasso, 401(k), 275 columns", lambda: pension(DICTIONARY), dml.plr, 3, "lasso", lasso),
    ("Lasso, 100,000 x 50", lambda: simulated(100_000, 50), dml.plr, 1, "lasso", lasso),
    ("Lasso, 500 x 5,000", lambda: simulated(500, 5000), dml.plr, 1, "lasso", lasso),
    (
        "Lasso, 10,000 rows, 150 levels",
        lambda: with_factor(10_000, 150),
        dml.plr,
        1,
        "lasso",
        lasso,
    ),
    (
        "`irm`, 275 columns",
        lambda: pension(DICTIONARY),
        dml.irm,
        1,
        "lasso",
        {"outcome": lasso, "treatment": logit},
    ),
    ("Forest, 401(k)", pension, dml.plr, 3, dml.Forest(**FOREST), peers.forest(None, **FOREST)),
    (
        "Forest, 100,000 x 20, 10 trees",
        lambda: simulated(10**5, 20),
        dml.plr,
        1,
        dml.Forest(**FEW),
        peers.forest(None, **FEW),
    ),
    ("Boosting, 401(k)", pension, dml.plr, 5, boosting(), lightgbm),
    ("Boosting, 100,000 x 20", lambda: simulated(10**5, 20), dml.plr, 1, boosting(), lightgbm),
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Job | Splits | Our RMSE over the reference's, by nuisance |\n|---|--:|---|")
    for title, load, model, splits, *learners in CASES:
        problem = load()
        fits = [model(problem.formula, problem.data, learner=x, n_rep=splits) for x in learners]
        ratios = pd.Series(np.divide(*(fit.diagnostics.rmse for fit in fits)) - 1)
        print(f"| {title} | {splits} | {', '.join(ratios.map('{:+.2%}'.format))} |", flush=True)
