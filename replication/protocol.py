"""The protocol of Chernozhukov et al. (2018, section 6): seven learners, 2 and 5 folds."""

import argparse
import dataclasses
import time
from pathlib import Path

import joblib
import pandas as pd

import dmlformula as dml

HERE = Path(__file__).parent
ROLES = ("outcome", "treatment", "instrument")


@dataclasses.dataclass(frozen=True)
class LogisticRLasso(dml.RLasso):
    """The paper gives a binary treatment the logit also where a linear fit would do."""

    def crossfit(self, prepared, job):
        return super().crossfit(prepared, dataclasses.replace(job, kind="probability"))


def seven_learners(dictionary, units, decay, ensemble, binary):
    """The paper's learners by name, each as a dict by role.

    ``dictionary`` holds the lasso's controls, ``units`` and ``decay`` set the network, and
    ``binary`` says whether the treatment and the instrument are.
    """
    forest = {"n_estimators": 1000, "max_features": 1 / 3, "min_samples_leaf": 1}
    continuous = {
        "Lasso": dml.with_controls(dml.RLasso(post=False, c=0.5), dictionary),
        "Tree": dml.Tree(),
        "Forest": dml.Forest(**forest, min_samples_split=5),
        "Boosting": dml.Boosting(1000, learning_rate=0.01, max_leaf_nodes=3, subsample=0.5),
        "Net": dml.NeuralNet((units,), "logistic", decay, max_iter=1000, tol=1e-6, scaling="range"),
    }
    logit = dml.with_controls(LogisticRLasso(post=False, c=1.1), dictionary)
    others = continuous | ({"Lasso": logit, "Forest": dml.Forest(**forest)} if binary else {})
    teams = [
        team
        | {"Ensemble": dml.Stack([team[name] for name in ensemble], nested=True)}
        | {"Best": dml.Best(list(team.values()))}
        for team in (continuous, others, others)
    ]
    return {
        name: {role: team[name] for role, team in zip(ROLES, teams, strict=True)}
        for name in teams[0]
    }


def arguments():
    parser = argparse.ArgumentParser(description="Finished cells are kept, so a run can resume.")
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--ensemble-splits", type=int, help="fewer for the costly Ensemble")
    parser.add_argument("--folder", type=Path, default=HERE / "results")
    return parser.parse_args()


def replicate(table, model, formula, data, learners, **options):
    """Fit one block of a table, or load what is finished, and print it beside the paper's."""
    given, rows, start = arguments(), [], time.perf_counter()
    given.folder.mkdir(parents=True, exist_ok=True)
    splits = dict.fromkeys(learners, given.splits) | {
        "Ensemble": given.ensemble_splits or given.splits
    }
    for folds in (2, 5):
        stem = f"table{table}-{model.__name__}-{folds}folds"
        paths = {name: given.folder / f"{stem}-{name}-{splits[name]}.json" for name in learners}
        for n_rep in sorted(set(splits.values())):
            todo = {
                k: v for k, v in learners.items() if splits[k] == n_rep and not paths[k].exists()
            }
            if todo:
                # Processes, as the network spends its time in Python.
                with joblib.parallel_config(backend="loky"):
                    fits = dml.compare(
                        model,
                        formula,
                        data,
                        todo,
                        ensembles=False,
                        n_folds=folds,
                        n_rep=n_rep,
                        **options,
                    )
                for name, result in fits.items():
                    result.save(paths[name])
        for name, path in paths.items():
            result = dml.load(path)
            figures = (x.iloc[0] for x in (result.params, result.bse_unadjusted, result.bse))
            rows.append([table, model.__name__, folds, name, splits[name], *figures])
    keys, figures = ["table", "model", "folds", "learner"], ["estimate", "se_median", "se_adjusted"]
    published = pd.read_csv(HERE / "published.csv", comment="#")
    both = pd.DataFrame(rows, columns=[*keys, "splits", *figures]).merge(
        published, on=keys, suffixes=("", "_paper")
    )
    both["gap_in_se"] = (both.estimate - both.estimate_paper) / both.se_median_paper
    both.to_csv(given.folder / f"table{table}-{model.__name__}.csv", index=False)
    print(f"\nTable {table}, {model.__name__} ({time.perf_counter() - start:.0f} s)")
    print(
        both.drop(columns=keys[:2]).to_string(
            index=False, float_format=lambda x: f"{x:.{0 if abs(x) > 99 else 3}f}"
        ),
        flush=True,
    )
