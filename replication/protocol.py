"""The protocol of Chernozhukov et al. (2018, section 6): seven learners, 2 and 5 folds."""

import argparse
import dataclasses
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import dmlformula as dml

HERE = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Kept(dml.Learner):
    """A learner whose fits are kept on disk, so that models with a common nuisance share it.

    As in the paper, a binary target is always fitted as a probability, by ``binary`` if given.
    """

    learner: dml.Learner
    binary: dml.Learner | None
    folder: Path

    @property
    def label(self):
        return self.learner.name

    def prepare(self, x, workers):
        return joblib.hash(x.dense), self.learner.prepare(x, workers)

    def crossfit(self, prepared, job):
        fits = [self._one(*prepared, job, target) for target in range(len(job.names))]
        return [np.hstack(fold) for fold in zip(*fits, strict=True)]

    def _one(self, controls, x, job, target):
        y, folds = job.targets[:, [target]], job.folds
        is_binary = np.isin(y, (0, 1)).all()
        learner = (is_binary and self.binary) or self.learner
        parts = (y, folds.cell, folds.train, folds.test)
        key = joblib.hash([repr(learner), controls, *(part.tobytes() for part in parts)])
        kind, names = "probability" if is_binary else "mean", job.names[target : target + 1]
        own = dataclasses.replace(
            job, targets=y, kind=kind, names=names, seeds=(int(key[:8], 16),), done={}
        )
        kept = joblib.Memory(self.folder, verbose=0).cache(
            _crossfit, ignore=["learner", "x", "job"]
        )
        return kept(key, learner, x, own)


def _crossfit(key, learner, x, job):
    return learner.crossfit(x, job)


def paper_learners(dictionary, units, decay, ensemble):
    """The paper's, and ours. The lasso sees ``dictionary``; ``units`` and ``decay`` set the net."""

    def kept(learner, binary=None):
        return Kept(learner, binary, arguments().folder / "nuisances")

    forest = {"n_estimators": 1000, "max_features": 1 / 3, "min_samples_leaf": 1}
    learners = {
        "Lasso": dml.with_controls(kept(dml.RLasso(post=False, c=0.5, c_logit=1.1)), dictionary),
        "Tree": kept(dml.Tree()),
        "Forest": kept(dml.Forest(**forest, min_samples_split=5), dml.Forest(**forest)),
        "Boosting": kept(dml.Boosting(1000, learning_rate=0.01, max_leaf_nodes=3, subsample=0.5)),
        "Net": kept(
            dml.NeuralNet((units,), "logistic", decay, max_iter=200, tol=1e-5, scaling="range")
        ),
    }
    return learners | {
        "Ensemble": dml.Stack([learners[name] for name in ensemble], nested=True),
        "Best": dml.Best(list(learners.values())),
        "Default": "auto",
    }


def draw_folds(n_rows, n_folds, n_rep):
    """Unstratified fold labels, the same for every model and learner."""
    rng = np.random.default_rng(n_folds)
    return np.column_stack([rng.permutation(n_rows) % n_folds for _ in range(n_rep)])


def arguments():
    parser = argparse.ArgumentParser(description="Finished cells are kept, so a run can resume.")
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--net-splits", type=int, help="fewer for the Net, Best and the Default")
    parser.add_argument("--ensemble-splits", type=int, help="fewer for the costly Ensemble")
    parser.add_argument("--folder", type=Path, default=HERE / "results")
    return parser.parse_args()


def replicate(table, model, formula, data, learners, variant="", **options):
    """Fit one block of a table, or load what is finished, and print it beside the paper's."""
    given, rows, start = arguments(), [], time.perf_counter()
    given.folder.mkdir(parents=True, exist_ok=True)
    fewer = dict.fromkeys(("Net", "Best", "Default"), given.net_splits)
    fewer["Ensemble"], name_of_block = (
        given.ensemble_splits,
        f"table{table}-{model.__name__}{variant}",
    )
    splits = {name: fewer.get(name) or given.splits for name in learners}
    for folds in (2, 5):
        stem = f"{name_of_block}-{folds}folds"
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
                        folds=draw_folds(len(data), folds, n_rep),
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
        published, "left", on=keys, suffixes=("", "_paper")
    )
    both["gap_in_se"] = (both.estimate - both.estimate_paper) / both.se_median_paper
    both.to_csv(given.folder / f"{name_of_block}.csv", index=False)
    print(f"\nTable {table}, {model.__name__}{variant} ({time.perf_counter() - start:.0f} s)")
    print(
        both.drop(columns=keys[:2]).to_string(
            index=False, float_format=lambda x: f"{x:.{0 if abs(x) > 99 else 3}f}"
        ),
        flush=True,
    )
