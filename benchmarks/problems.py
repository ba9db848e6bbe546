"""The data sets that the speed and accuracy benchmarks run on."""

from collections.abc import Callable
from dataclasses import dataclass

import formulaic
import numpy as np
import pandas as pd

import dmlformula as dml

CONTROLS = "age + inc + educ + fsize + marr + twoearn + db + pira + hown"
DICTIONARY = (
    "(poly(age, 6, raw=True) + poly(inc, 8, raw=True) + poly(educ, 4, raw=True)"
    " + poly(fsize, 2, raw=True) + marr + twoearn + db + pira + hown)**2"
)


@dataclass
class Problem:
    """A frame with columns y and d, and the controls as a formula's part."""

    data: pd.DataFrame
    controls: str = "."

    @property
    def formula(self):
        return f"y ~ d | {self.controls}"

    def head(self):
        """A small piece, on which a contender loads its code and starts its workers."""
        data = self.data.iloc[:400]
        return Problem(data.assign(firm=data.firm % 120) if "firm" in data else data, self.controls)

    def matrix(self):
        """The controls as peers take them: expanded and standardised, outside the timing."""
        if self.controls == ".":
            x = self.data.drop(columns=["y", "d"]).to_numpy(dtype=float)
        else:
            floats = self.data.astype(float)
            x = formulaic.model_matrix(self.controls, floats, output="sparse")[:, 1:]
            x = x.toarray()
        x = x - x.mean(axis=0)
        x /= np.where(x.any(axis=0), np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)), 1)
        return x


@dataclass
class Job:
    title: str
    target: float
    problem: Callable
    ours: Callable
    peers: dict[str, Callable]


def pension(controls=CONTROLS):
    data = dml.datasets.load_401k().rename(columns={"net_tfa": "y", "e401": "d"})
    return Problem(data.sample(frac=1, random_state=0, ignore_index=True), controls)


def simulated(n, p):
    return Problem(dml.datasets.make_plr(n, p))


def with_factor(n=200_000, levels=3_000):
    rng, data = np.random.default_rng(0), dml.datasets.make_plr(n, 10)
    firm, (a, b) = rng.integers(levels, size=n), rng.standard_normal((2, levels))
    data = data.assign(firm=firm, d=data.d + a[firm], y=data.y + a[firm] + b[firm])
    return Problem(data, " + ".join(f"x{j + 1}" for j in range(10)) + " + C(firm)")
