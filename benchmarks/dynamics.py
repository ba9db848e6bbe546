"""Coverage of local projections: python benchmarks/dynamics.py [design ...] [--draws 100]

The outcome keeps a share `root` of its last value, and a persistent state moves it and the shock.
With `--linear` the state acts linearly and the learner is least squares, which is far quicker.
"""

import argparse
import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import dmlformula as dml

BURN_IN = 50


@dataclass
class Dynamics:
    periods: int
    root: float
    units: int = 1
    horizons: int = 6
    lags: int = 2
    drift: float = 0.0
    instrumented: bool = False
    shared: bool = False
    effects: float = 1.0

    def data(self, rng, linear):
        own = rng.standard_normal(self.units) * (self.units > 1) * self.effects
        y, d, x = np.zeros((3, self.units))
        rows = []
        for t in range(-BURN_IN, self.periods):
            news, u, v, z = rng.standard_normal((4, self.units))
            common = rng.standard_normal(3) * (self.units > 1)
            x = 0.7 * x + 0.7 * news
            m, g = (x, x) if linear else (np.abs(x) + np.sin(2 * x), 0.5 * x**2 + np.tanh(2 * x))
            d = m + own + v + common[0] + self.instrumented * (z + 0.7 * u)
            d = np.full(self.units, common[0]) if self.shared else d
            y = self.root * y + 0.5 * d + g + own + u + common[1] + self.drift
            rows.append(np.column_stack([range(self.units), [t] * self.units, y, d, x, z]))
        return pd.DataFrame(np.vstack(rows[BURN_IN:]), columns=["unit", "t", "y", "d", "x", "z"])

    def fit(self, data, linear):
        return dml.lp(
            "y ~ d | x | z" if self.instrumented else "y ~ d | x",
            data,
            time="t",
            unit="unit" if self.units > 1 else None,
            horizons=self.horizons,
            lags=self.lags,
            learner="linear" if linear else "auto",
            n_rep=1,
            n_jobs=1,
        )


DESIGNS = {
    "stationary": Dynamics(400, 0.6),
    "unit-root": Dynamics(400, 1.0),
    "short-trend": Dynamics(150, 1.0, drift=2.0, lags=4),
    "instrument": Dynamics(400, 0.95, instrumented=True),
    "panel": Dynamics(40, 0.8, units=30),
    "panel-unit-root": Dynamics(40, 1.0, units=30),
    "shared-shock": Dynamics(60, 0.8, units=20, shared=True),
    "panel-random-walk": Dynamics(20, 1.0, units=100, horizons=4, lags=1, effects=0.0),
    "short-panel": Dynamics(14, 0.8, units=150, horizons=3, lags=1),
}


def one_draw(name, number, linear):
    warnings.simplefilter("ignore")
    design = DESIGNS[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    result = design.fit(design.data(rng, linear), linear)
    truth = 0.5 * design.root ** np.arange(design.horizons + 1)
    each, band = (result.conf_int(joint=joint).to_numpy().T for joint in (False, True))
    covers = (each[0] <= truth) & (truth <= each[1])
    return {
        "impact": covers[0],
        "last horizon": covers[-1],
        "all horizons": covers.mean(),
        "joint band": ((band[0] <= truth) & (truth <= band[1])).all(),
        "bias at the last, in errors": ((result.params - truth) / result.bse).iloc[-1],
        "warned": bool(result.warnings),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help=", ".join(DESIGNS))
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--linear", action="store_true")
    given = parser.parse_args()
    numbers = range(given.first, given.first + given.draws)
    for name in given.designs or DESIGNS:
        rows = Parallel(-1)(delayed(one_draw)(name, k, given.linear) for k in numbers)
        print(name, pd.DataFrame(rows).astype(float).mean().round(3).to_dict(), flush=True)
