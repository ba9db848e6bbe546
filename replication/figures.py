"""Figures 1 and 2: why the score must be orthogonal, and why the sample must be split."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import dmlformula as dml

N = 500


def naive(design, fit):
    """(Y − θD − g)D with g = ℓ − θ̃m, which is not orthogonal."""
    y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    v = design.d - d_hat
    first = dml.solve_linear(y=design.y - y_hat, d=v, z=v)
    return dml.solve_linear(y=design.y - (y_hat - d_hat @ first.params), d=design.d, z=design.d)


def regularisation(seed):
    data = dml.datasets.make_plr(N, 20, seed=seed)
    options = {"learner": dml.Forest(100), "n_folds": 2, "n_rep": 1, "seed": seed}
    fits = dml.estimate(naive, "y ~ d | .", data, **options), dml.plr("y ~ d | .", data, **options)
    return [(fit.params["d"] - 0.5, fit.bse["d"]) for fit in fits]


def given_g(design, fit):
    """(Y − θD − g)(D − m)."""
    g, m = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    return dml.solve_linear(y=design.y - g, d=design.d, z=design.d - m)


def overfitting(seed):
    rng = np.random.default_rng(seed)
    z = np.tile(rng.standard_normal(N // 2), 2)
    d = z + rng.standard_normal(N)
    y = d + z + rng.standard_normal(N)
    # The learner's error comes from the row itself, or from its twin in the other half.
    error, found = (y - z) / N ** (1 / 3), []
    for g in (z + error, z + np.roll(error, N // 2)):
        known = {"outcome": dml.Known(g), "treatment": dml.Known(z)}
        fit = dml.estimate(given_g, "y ~ d | 1", {"y": y, "d": d}, learner=known)
        found.append((fit.params["d"] - 1, fit.bse["d"]))
    return found


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--draws", type=int, default=1000)
parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "results")
given = parser.parse_args()
given.folder.mkdir(parents=True, exist_ok=True)
FIGURES = [
    (regularisation, ["Naive score", "Orthogonal score"]),
    (overfitting, ["No splitting", "Cross-fitting"]),
]
for number, (draw, titles) in enumerate(FIGURES, 1):
    errors, se = np.array([draw(seed) for seed in range(given.draws)]).T
    figure, axes = plt.subplots(1, 2, figsize=(8, 2.8), sharex=True, sharey=True, layout="tight")
    grid = np.linspace(-7, 7, 71)
    for ax, title, error, t in zip(axes, titles, errors, errors / se, strict=True):
        ax.hist(t, grid, density=True, color="#8fadcb")
        ax.plot(grid, norm.pdf(grid), color="#d1701c")
        ax.set(title=title, xlabel="Error over standard error")
        ax.spines[["top", "right"]].set_visible(False)
        print(
            f"Figure {number}, {title}: bias {error.mean():.3f}, spread {error.std():.3f}, "
            f"coverage {np.mean(abs(t) < 1.96):.1%}"
        )
    figure.savefig(given.folder / f"figure{number}.png", dpi=110)
