"""Simulated designs with known nuisances. Each takes a generator and returns a ``Draw``."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import dmlformula as dml

THETA = 0.5


@dataclass
class Draw:
    """One sample, the call that fits it, the truth, and the true nuisances by role."""

    data: pd.DataFrame
    known: dict | None
    model: str = "plr"
    formula: str = "y ~ d | ."
    truth: float = THETA
    options: dict = field(default_factory=dict)
    read: Callable = lambda result: result.summary_frame().iloc[0]
    twin: Draw | None = None
    """The same problem put to a model that takes true nuisances, if this one does not."""

    def fit(self, **options):
        return getattr(dml, self.model)(self.formula, self.data, **self.options | options)

    def limits(self, result):
        """The estimate and its confidence limits."""
        return tuple(self.read(result).iloc[[0, -2, -1]])

    def call(self, **options):
        return self.limits(self.fit(**options))


def normal(rng, n=1000, p=10, correlation=0.5):
    """Columns with correlation c^|j − k|, as rows of the result."""
    distance = np.abs(np.subtract.outer(range(p), range(p)))
    return np.linalg.cholesky(correlation**distance) @ rng.standard_normal((p, n))


def frame(x, **columns):
    return pd.DataFrame(columns | {f"x{j + 1}": column for j, column in enumerate(x)})


def partially_linear(rng, x, m, g, errors=None, **further):
    """D = m + V and Y = θD + g + U."""
    v, u = rng.standard_normal((2, len(m))) if errors is None else errors
    data = frame(x, y=THETA * (m + v) + g + u, d=m + v, **further)
    return Draw(data, {"outcome": THETA * m + g, "treatment": m})


def figure_1(rng, n=1000):
    x = normal(rng, n, 20, 0.7)
    return partially_linear(rng, x, x[0] + 0.25 * expit(x[2]), expit(x[0]) + 0.25 * x[2])


def linear(rng, x=None):
    x = normal(rng) if x is None else x
    g = (1 / np.arange(1, 11)) @ x
    return partially_linear(rng, x, 0.8 * g, g)


def _smooth(x):
    m = 0.5 * x[0] * x[1] + np.sin(x[2]) + 0.3 * x[3] ** 2
    return m, x[0] * x[1] + np.cos(x[2]) + 0.5 * x[3] ** 2 + x[4]


def smooth(rng, n=1000):
    x = normal(rng, n)
    return partially_linear(rng, x, *_smooth(x))


def steps(rng):
    x = normal(rng)
    first, second = 1.0 * (x[0] > 0.5), (x[1] > 0) & (x[2] < 0)
    return partially_linear(rng, x, first + second, 1.5 * first + second + 0.5 * x[3])


def sparse(rng):
    x = normal(rng, 200, 250)
    g = (1 / np.arange(1, 251) ** 2) @ x
    return partially_linear(rng, x, g, g)


def heavy_errors(rng):
    x = normal(rng, p=5)
    errors = rng.standard_t(4, (2, 1000)) * np.sqrt(0.5) * (0.5 + 0.5 * np.abs(x[[0, 4]]))
    return partially_linear(rng, x, *_smooth(x), errors)


def categorical(rng):
    x, region, job = normal(rng, p=3), rng.integers(8, size=1000), rng.integers(4, size=1000)
    shared = np.sin(2.0 * region) + 0.5 * (job == 1) * x[0]
    labels = {"region": [f"r{k}" for k in region], "job": [f"j{k}" for k in job]}
    return partially_linear(rng, x, shared + 0.5 * x[1], shared + x[1] + 0.3 * job, **labels)


def clustered(rng):
    village = np.repeat(np.arange(100), 10)
    x = np.sqrt(0.5) * (normal(rng, p=5) + normal(rng, 100, 5)[:, village])
    errors = np.sqrt(0.5) * (
        rng.standard_normal((2, 1000)) + rng.standard_normal((2, 100))[:, village]
    )
    draw = partially_linear(rng, x, *_smooth(x), errors, village=village)
    draw.options = {"cluster": "village"}
    return draw


def _propensity(x):
    return expit(0.6 * x[0] + 0.4 * x[0] * x[1] - 0.5 * (x[2] > 0))


def interactive(rng):
    x = normal(rng, p=5)
    m, g0 = _propensity(x), _smooth(x)[1]
    d, g1 = rng.random(1000) < m, g0 + THETA + 0.5 * x[0]
    data = frame(x, y=np.where(d, g1, g0) + rng.standard_normal(1000), d=d)
    return Draw(data, {"outcome": np.column_stack([g0, g1]), "treatment": m}, "irm")


def linear_iv(rng):
    x = normal(rng, p=5)
    (m, g), r = _smooth(x), 0.5 * x[0] * x[1] + 0.5 * x[4]
    w, shared, v, u = rng.standard_normal((4, 1000))
    d = r + w + m + 0.8 * shared + 0.6 * v
    data = frame(x, y=THETA * d + g + 0.8 * shared + 0.6 * u, d=d, z=r + w)
    known = {"outcome": THETA * (r + m) + g, "treatment": r + m, "instrument": r}
    return Draw(data, known, "pliv", "y ~ d | . | z")


def interactive_iv(rng):
    x = normal(rng, p=5)
    r, g, effect = _propensity(x), _smooth(x)[1], THETA + 0.5 * x[0]
    z, kind = rng.random(1000) < r, rng.choice([-1, 0, 1], 1000, p=[0.2, 0.6, 0.2])
    d = np.where(kind == 0, z, kind == 1)
    data = frame(x, y=effect * d + g + kind + rng.standard_normal(1000), d=d, z=z)
    taken = np.tile([0.2, 0.8], (1000, 1))
    known = {"outcome": g[:, None] + effect[:, None] * taken, "treatment": taken, "instrument": r}
    return Draw(data, known, "iivm", "y ~ d | . | z")


def heavy_controls(rng):
    return linear(rng, rng.standard_t(3, (10, 1000)))


def waves(rng):
    x = rng.random((10, 1000))
    shared = 2 * np.sin(np.pi * x[0] * x[1]) + 4 * (x[2] - 0.5) ** 2
    return partially_linear(rng, x, shared + x[3], shared + 2 * x[3] + x[4])


def earnings(rng):
    """Skewed, bounded and binary controls with kinks, as in household surveys."""
    z = normal(rng, p=8)
    x = np.array(
        [np.exp(0.7 * z[0]), np.round(45 + 12 * z[1]).clip(20, 70), z[2] > 0, z[3] > 0.5, *z[4:]]
    )
    m = np.log(x[0]) + 0.03 * np.minimum(x[1], 50) + 0.5 * x[2]
    g = np.sqrt(x[0]) * (1 + x[2]) - ((x[1] - 50) / 20) ** 2 + 0.5 * x[3] + 0.3 * np.abs(x[4])
    return partially_linear(rng, x, m, g)


def mixed(rng):
    """A step, a kink and a wave beside a linear index."""
    x = normal(rng)
    index = 0.3 * x[3:].sum(axis=0)
    m = (x[0] > 0) + np.maximum(x[1], 0) + 0.5 * np.sin(2 * x[2]) + index
    return partially_linear(rng, x, m, (x[0] > 0) + np.abs(x[1]) + 0.7 * np.sin(2 * x[2]) + index)


def fixed_effects(strength, rng):
    """The smooth design on 200 levels of unequal size, which also shift the controls."""
    level = rng.integers(200, size=1000)
    own = strength * rng.standard_normal(200)[level]
    x = normal(rng, p=5) + 0.3 * own / strength
    m, g = _smooth(x)
    return partially_linear(rng, x, m + own, g + own, level=[f"level {k}" for k in level])


def unit_trends(rng):
    """The smooth design on 150 units with 6 periods and a trend each, clustered by unit."""
    unit, time = np.divmod(np.arange(900), 6)
    level, trend = rng.standard_normal((2, 150))[:, unit]
    own, x = level + 0.5 * trend * time, normal(rng, 900, p=5) + 0.3 * level
    m, g = _smooth(x)
    draw = partially_linear(rng, x, m + own, g + own, unit=unit, time=time)
    draw.options = {"absorb": "unit[time] + time", "cluster": "unit"}
    return draw


def interactive_levels(rng):
    """The ATE with 150 levels of 20 rows."""
    level, x = rng.integers(150, size=3000), normal(rng, 3000, 3)
    own = 0.7 * rng.standard_normal(150)[level]
    m, g = expit(own + 0.5 * x[0]), own + x[0]
    d = rng.random(3000) < m
    labels = [f"level {k}" for k in level]
    data = frame(x, y=THETA * d + g + rng.standard_normal(3000), d=d, level=labels)
    known = {"outcome": np.column_stack([g, g + THETA]), "treatment": m}
    return Draw(data, known, "irm")


def threshold(rng):
    """A large jump along one control, at 20,000 rows."""
    x = normal(rng, 20_000, 3)
    return partially_linear(rng, x, 5.0 * (x[0] > 0.1) + x[1], 5.0 * (x[0] > 0.1) + x[2])


def panel(approach, rng):
    data = dml.datasets.make_panel(200, p=3, seed=rng.integers(2**32)).sample(
        frac=0.9, random_state=0
    )
    return Draw(
        data,
        None,
        "plpr",
        options={"unit": "unit", "time": "time", "approach": approach},
    )


def staggered(is_panel, rng):
    """The effect in the first treated period, from two cohorts."""
    data = dml.datasets.make_did(1000, periods=3, p=3, seed=rng.integers(2**32), panel=is_panel)
    keys = {"unit": "unit"} if is_panel else {"cohort": "cohort"}
    draw = Draw(data, None, "did", "y ~ d | x1 + x2 + x3", options={"time": "time", **keys})
    draw.read = lambda result: result.aggregate("event").summary_frame().loc["event[0]"]
    return draw


def median_effect(local, rng):
    """A constant effect, which therefore shifts every quantile alike."""
    x = normal(rng, p=5)
    z, kind = (
        rng.random(1000) < _propensity(x),
        local * rng.choice([-1, 0, 1], 1000, p=[0.15, 0.7, 0.15]),
    )
    d = np.where(kind == 0, z, kind == 1)
    data = frame(x, y=THETA * d + _smooth(x)[1] + kind + rng.standard_normal(1000), d=d)
    formula = "y ~ d | ." + " | z" * local
    return Draw(
        data.assign(z=z) if local else data,
        None,
        "qte",
        formula,
        options={"quantiles": 0.5},
    )


def time_series(rng):
    """The smooth design, with controls and errors that follow an AR(1) with coefficient 0.5."""
    shocks = np.vstack([normal(rng, p=5), rng.standard_normal((2, 1000))])
    series = lfilter([np.sqrt(0.75)], [1, -0.5], shocks)
    draw = partially_linear(rng, series[:5], *_smooth(series), series[5:])
    draw.options = {"hac": 8}
    return draw


def dynamic_panel(instrumented, rng):
    """200 units in 7 periods. The treatment is endogenous, or follows the outcome's lag."""
    own, frames = rng.standard_normal(200), []
    y = own
    for t in range(-10, 7):
        (z, v, u), x = rng.standard_normal((3, 200)), normal(rng, 200, p=5) + 0.3 * own
        m, g = _smooth(x)
        d = own + m + v + (z + 0.7 * u if instrumented else -0.1 * y)
        y = (0 if instrumented else 0.5 * y) + THETA * d + g + own + u
        frames.append(frame(x, y=y, d=d, z=z, unit=range(200), time=t))
    formula = "y ~ d | . | z" if instrumented else "y ~ d + lag(y) | . - z"
    return Draw(
        pd.concat(frames[10:]), None, "plpr", formula, options={"unit": "unit", "time": "time"}
    )


def serial_instrument(units, periods, rng):
    """Errors and an instrument that persist, and of which all units share a part."""
    shape = (8, units, periods)
    shocks = rng.standard_normal(shape) + 0.5 * rng.standard_normal((8, 1, periods))
    *x, z, v, u = lfilter([0.75], [1, -0.5], shocks).reshape(8, -1)
    (m, g), (unit, time) = _smooth(np.array(x)), np.divmod(np.arange(units * periods), periods)
    d = m + (z := z + 0.5 * m) + v + 0.5 * u
    data = frame(x, y=THETA * d + g + u, d=d, z=z, unit=unit, time=time)
    options = {"time": "time"} | ({"unit": "unit", "hac": 5} if units > 1 else {})
    return Draw(data, None, "pliv", "y ~ d | . - unit | z", options=options)


def changing_control(rng):
    """Two periods, with a control that moves the outcome nonlinearly and grows for the treated."""
    x, treated = normal(rng, 2000, p=3), np.tile(rng.random(1000) < 0.4, 2)
    time, x[1:] = np.repeat([0, 1], 1000), np.tile(x[1:, :1000], 2)
    x[0, 1000:] = x[0, :1000] + 0.6 * (x[0, 1000:] + treated[1000:])
    y = THETA * treated * time + np.abs(x[0]) + x[0] + time * np.tanh(x[1]) + treated
    data = frame(x, y=y + rng.standard_normal(2000), d=treated * time, time=time)
    keys = {"unit": "unit", "time": "time"}
    return Draw(
        data.assign(unit=data.index % 1000), None, "did", "y ~ d | . + diff(x1)", options=keys
    )


def effect_by_trait(rng):
    """One cohort's effect among the units with a negative control; the others' is greater."""
    data = dml.datasets.make_did(1000, periods=2, p=3, seed=rng.integers(2**32))
    data["y"] += data.d * (data.x1 > 0)
    draw = Draw(data, None, "did", "y ~ d | x1 + x2 + x3", options={"unit": "unit", "time": "time"})
    draw.read = lambda result: result.gate("x1 > 0").summary_frame().iloc[0]
    return draw


DESIGNS = {
    "figure-1": figure_1,
    "linear": linear,
    "smooth": smooth,
    "steps": steps,
    "sparse": sparse,
    "200-rows": lambda rng: smooth(rng, 200),
    "heavy-errors": heavy_errors,
    "categorical": categorical,
    "clusters": clustered,
    "irm": interactive,
    "pliv": linear_iv,
    "iivm": interactive_iv,
    **{f"plpr-{name}": partial(panel, name) for name in ("fd", "cre", "within")},
    "did": partial(staggered, True),
    "did-cross-sections": partial(staggered, False),
    "qte": partial(median_effect, False),
    "qte-local": partial(median_effect, True),
    "hac": time_series,
    "heavy-controls": heavy_controls,
    "waves": waves,
    "earnings": earnings,
    "mixed": mixed,
    "weak-effects": partial(fixed_effects, 0.4),
    "strong-effects": partial(fixed_effects, 3.0),
    "unit-trends": unit_trends,
    "irm-levels": interactive_levels,
    "threshold": threshold,
    "plpr-instrument": partial(dynamic_panel, True),
    "plpr-lag": partial(dynamic_panel, False),
    "pliv-series": partial(serial_instrument, 1, 600),
    "driscoll-kraay": partial(serial_instrument, 15, 60),
    "did-change": changing_control,
    "did-gate": effect_by_trait,
}
