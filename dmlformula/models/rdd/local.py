"""The local polynomial fits at a cutoff: rdrobust's for inference, and plain ones for the rest."""

import io
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from ...arrays import Floats, Mask
from ...data.design import Design
from ...errors import DataError, OptionError

KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "triangular": lambda u: 1 - np.abs(u),
    "epanechnikov": lambda u: 1 - u**2,
    "uniform": np.ones_like,
}
_BINS = 20
# rdrobust prints its remarks, and only one thread at a time may redirect them.
_QUIET = threading.Lock()


@dataclass(frozen=True)
class LocalFit:
    """What the user asked for."""

    cutoff: float
    bandwidth: Any
    order: int
    kernel: str

    def robust(self, design: Design, y: Floats, d: Floats | None) -> Any:
        """rdrobust's output for an outcome and, in a fuzzy design, a treatment."""
        estimator = _rdrobust()
        settings = {"h": self.bandwidth, "p": self.order, "kernel": self.kernel}
        cluster = design.clusters[0] if design.clusters else None
        try:
            with _QUIET, redirect_stdout(io.StringIO()):
                return estimator(
                    y,
                    score_of(design),
                    self.cutoff,
                    d,
                    weights=design.weights,
                    cluster=cluster,
                    **settings,
                )
        except Exception as error:
            raise DataError(
                f"rdrobust cannot fit these data: {error} Rows or distinct scores may be too few "
                "near the cutoff. Try a wider `bandwidth`."
            ) from error

    def sides(self, design: Design) -> tuple[Mask, Mask]:
        """The rows below the cutoff, and the others."""
        return (below := score_of(design) < self.cutoff), ~below

    def weights(self, design: Design, widths: Floats) -> Floats:
        """The kernel's, with a bandwidth for each side."""
        u = (score_of(design) - self.cutoff) / np.where(self.sides(design)[0], *widths)
        return np.where(np.abs(u) <= 1, KERNELS[self.kernel](u), 0)

    def bins(self, design: Design) -> list[list[float]]:
        """The mean score and outcome in bins of equal width on each side."""
        score, w = score_of(design) - self.cutoff, design.row_weights
        reach = np.where(score < 0, -score.min(), score.max())
        codes = np.minimum(_BINS * (1 + score / reach), 2 * _BINS - 1).astype(int)
        mass = np.bincount(codes, w)
        sums = (np.bincount(codes, w * x) for x in (score_of(design), design.y))
        return [(total[mass > 0] / mass[mass > 0]).tolist() for total in sums]

    def lines(self, design: Design, widths: Floats) -> list[list[list[float]]]:
        """Points on each side's polynomial, for the outcome as it stands."""
        score, w, found = score_of(design), self.weights(design, widths) * design.row_weights, []
        for side in self.sides(design):
            x, y, own = (values[side & (w > 0)] for values in (score, design.y, w))
            grid = np.linspace(self.cutoff, x[np.abs(x - self.cutoff).argmax()], 25)
            line = Polynomial.fit(x, y, self.order, w=np.sqrt(own))
            found.append([grid.tolist(), line(grid).tolist()])
        return found


def score_of(design: Design) -> Floats:
    """The running variable."""
    return design.layout.score


def _rdrobust() -> Any:
    try:
        from rdrobust import rdrobust
    except ImportError:
        raise OptionError(
            "`rdd` takes its bandwidths and errors from the package rdrobust. Install it with "
            "`pip install rdrobust`, or with the extra `[rdd]`."
        ) from None
    return rdrobust
