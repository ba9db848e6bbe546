"""Bias, coverage and length of nominal 95% intervals: python benchmarks/intervals.py [design ...]

Figures in brackets are simulation errors. "Oracle" is the same model with the true nuisances, on
the same draws, and lengths are relative to its own. Every method has one split.
"""

import argparse
import warnings
import zlib

import numpy as np
import peers
from designs import DESIGNS
from joblib import Parallel, delayed

import dmlformula as dml


def _arrays(draw):
    return (
        draw.data.drop(columns=["y", "d"]).to_numpy(),
        draw.data.y.to_numpy(),
        draw.data.d.to_numpy(),
    )


def _doubleml(draw, learner):
    import doubleml

    fit = doubleml.DoubleMLPLR(
        doubleml.DoubleMLData.from_arrays(*_arrays(draw)), learner, learner
    ).fit()
    return fit.coef[0], *fit.confint().iloc[0]


def _econml(draw):
    from econml.dml import LinearDML

    x, y, d = _arrays(draw)
    fit = LinearDML().fit(y, d, W=x)
    return fit.ate(), *fit.ate_interval()


def oracle(draw):
    draw = draw.twin or draw
    if draw.known is None:
        return (np.nan,) * 3
    return draw.call(learner={role: dml.Known(x) for role, x in draw.known.items()})


METHODS = {
    "default": lambda draw: draw.call(n_jobs=1, n_rep=1),
    "doubleml-lasso": lambda draw: _doubleml(draw, peers.lasso(None)),
    "doubleml-forest": lambda draw: _doubleml(
        draw, peers.forest(None, min_samples_leaf=5, max_features=0.5)
    ),
    "econml": _econml,
}


def one_draw(design, method, number):
    """The method's and the oracle's estimate and limits, less the truth."""
    warnings.simplefilter("ignore")
    draw = DESIGNS[design](np.random.default_rng([zlib.crc32(design.encode()), number]))
    return np.array([METHODS[method](draw), oracle(draw)]) - draw.truth


def row(design, method, draws):
    found = np.array(Parallel(-1)(delayed(one_draw)(design, method, k) for k in range(draws)))
    error, low, high = found.T
    covered, length = ((low <= 0) & (high >= 0)).mean(axis=1), high - low
    noise = np.array(
        [error[0].std(), np.sqrt(covered[0] * (1 - covered[0])), length[0].std()]
    ) / np.sqrt(draws)
    cells = [design, method, draws, f"{error[0].mean():+.3f} ({noise[0]:.3f})"]
    cells += [
        f"{100 * covered[0]:.1f} ({100 * noise[1]:.1f})",
        f"{length[0].mean():.3f} ({noise[2]:.3f})",
    ]
    versus = [f"{100 * covered[1]:.1f}", f"{length[0].mean() / length[1].mean():.2f}"]
    return f"| {' | '.join(map(str, cells + (['', ''] if np.isnan(length[1, 0]) else versus)))} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help=", ".join(DESIGNS))
    parser.add_argument("--method", choices=METHODS, default="default")
    parser.add_argument("--draws", type=int, default=500)
    given = parser.parse_args()
    print("| Design | Method | Draws | Bias | Coverage, % | Length | Oracle, % | Over oracle |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in given.designs or DESIGNS:
        print(row(name, given.method, given.draws), flush=True)
