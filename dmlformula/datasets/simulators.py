"""Simulated data with nonlinear confounding. ``attrs`` holds the truth and the usual formula."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
lazy from scipy.signal import lfilter

from ..arrays import Floats
from ..options import check_whole


def _controls(rng: np.random.Generator, n: int, p: int, correlation: float = 0.5) -> Floats:
    """Standard normal columns, correlated by a power of the distance between them."""
    check_whole("n", n, 1, 10**9)
    check_whole("p", p, 3, 10**5)
    x = rng.standard_normal((p, n))
    for j in range(1, p):
        x[j] = correlation * x[j - 1] + np.sqrt(1 - correlation**2) * x[j]
    return x


def _frame(columns: dict[str, Any], x: Floats, formula: str, **truth: Any) -> pd.DataFrame:
    controls = {f"x{j + 1}": column for j, column in enumerate(x)}
    data = pd.DataFrame(columns | controls)
    data.attrs = {"formula": formula.format(x=" + ".join(controls)), **truth}
    return data


def _baseline(x: Floats) -> Floats:
    return x[0] + np.cos(x[1]) + 0.5 * x[0] * x[2]


def _propensity(x: Floats) -> Floats:
    return 0.1 + 0.8 * expit(0.8 * x[0] + 0.4 * (x[1] ** 2 - 1) - 0.4 * x[2])


def make_plr(n: int = 500, p: int = 20, theta: float = 0.5, seed: int = 0) -> pd.DataFrame:
    """The design of Figure 1 in Chernozhukov et al. (2018).

    D = X₁ + L(X₃)/4 + V and Y = θD + L(X₁) + X₃/4 + U, with L the logistic function, standard
    normal errors, and normal controls with correlation 0.7^|j − k|.

    Examples
    --------
    >>> import dmlformula as dml
    >>> dml.datasets.make_plr(n=100, p=3).attrs
    {'formula': 'y ~ d | x1 + x2 + x3', 'theta': 0.5}
    """
    rng = np.random.default_rng(seed)
    x = _controls(rng, n, p, 0.7)
    d = x[0] + 0.25 * expit(x[2]) + rng.standard_normal(n)
    y = theta * d + expit(x[0]) + 0.25 * x[2] + rng.standard_normal(n)
    return _frame({"y": y, "d": d}, x, "y ~ d | {x}", theta=theta)


def make_irm(n: int = 1000, p: int = 10, theta: float = 0.5, seed: int = 0) -> pd.DataFrame:
    """A binary treatment whose effect is θ + X₁/2, and which is more often taken at high X₁.

    ``attrs`` has the average effect as ``theta``, and ``att``, ``atc`` and ``overlap``.
    """
    rng = np.random.default_rng(seed)
    x = _controls(rng, n, p)
    d = (rng.random(n) < _propensity(x)).astype(int)
    y = (theta + 0.5 * x[0]) * d + _baseline(x) + rng.standard_normal(n)
    return _frame({"y": y, "d": d}, x, "y ~ d | {x}", theta=theta, **_weighted_effects(theta))


def _weighted_effects(theta: float) -> dict[str, float]:
    """The mean of θ + X₁/2 under weights in the propensity, by Gauss-Hermite quadrature."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(24)
    z = np.array(np.meshgrid(nodes, nodes, nodes)).reshape(3, -1)
    mass = np.prod(np.meshgrid(mass, mass, mass), axis=0).ravel()
    x = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(3), range(3)))) @ z
    m = _propensity(x)
    weights = {"att": m, "atc": 1 - m, "overlap": m * (1 - m)}
    return {k: float(theta + 0.5 * np.average(x[0], weights=mass * w)) for k, w in weights.items()}


def make_pliv(
    n: int = 1000, p: int = 10, theta: float = 0.5, seed: int = 0, strength: float = 1.0
) -> pd.DataFrame:
    """A treatment that shares an unobserved cause with the outcome, and an instrument for it.

    ``strength`` is the instrument's coefficient in the first stage; at zero it is irrelevant.
    """
    rng = np.random.default_rng(seed)
    x = _controls(rng, n, p)
    shared, u, v, w = rng.standard_normal((4, n))
    z = 0.5 * x[0] + 0.5 * np.sin(x[1]) + w
    d = strength * z + 0.5 * x[0] + 0.25 * x[2] ** 2 + 0.8 * shared + 0.6 * v
    y = theta * d + _baseline(x) + 0.8 * shared + 0.6 * u
    return _frame({"y": y, "d": d, "z": z}, x, "y ~ d | {x} | z", theta=theta)


def make_iivm(n: int = 2000, p: int = 10, theta: float = 0.5, seed: int = 0) -> pd.DataFrame:
    """A binary instrument with 60% compliers, whose effect is θ + X₁/2.

    Always-takers and never-takers have other outcomes and effects. ``attrs`` has the LATE as
    ``theta``, and ``latt``.
    """
    rng = np.random.default_rng(seed)
    x = _controls(rng, n, p)
    z = (rng.random(n) < _propensity(x)).astype(int)
    kind = rng.choice([-1, 0, 1], n, p=[0.2, 0.6, 0.2])
    d = np.where(kind == 0, z, kind == 1).astype(int)
    y = (theta + 0.5 * x[0] + kind) * d + _baseline(x) + kind + rng.standard_normal(n)
    latt = _weighted_effects(theta)["att"]
    return _frame({"y": y, "d": d, "z": z}, x, "y ~ d | {x} | z", theta=theta, latt=latt)


def _panel(rng: np.random.Generator, n: int, periods: int) -> tuple[Floats, Floats, Floats]:
    """Each row's unit and period, and a standard normal draw for its unit."""
    check_whole("n", n, 1, 10**9)
    check_whole("periods", periods, 2, 10**4)
    unit, period = np.divmod(np.arange(n * periods), periods)
    return unit, period, rng.standard_normal(n)[unit]


def make_panel(
    n: int = 300, periods: int = 5, p: int = 5, theta: float = 0.5, seed: int = 0
) -> pd.DataFrame:
    """A balanced panel of ``n`` units, for ``plpr`` with ``unit="unit"`` and ``time="time"``.

    Unit effects, time effects and a nonlinear function of the controls all move both the
    treatment and the outcome.
    """
    rng = np.random.default_rng(seed)
    unit, period, effect = _panel(rng, n, periods)
    x = _controls(rng, len(unit), p) + 0.5 * effect
    d = effect + 0.3 * period + 0.5 * x[0] + 0.4 * x[0] * x[2] + rng.standard_normal(len(unit))
    y = theta * d + 2 * effect + np.sin(period) + _baseline(x) + rng.standard_normal(len(unit))
    return _frame({"unit": unit, "time": period + 1, "y": y, "d": d}, x, "y ~ d | {x}", theta=theta)


def make_did(
    n: int = 1000,
    periods: int = 5,
    p: int = 5,
    theta: float = 0.5,
    seed: int = 0,
    panel: bool = True,
) -> pd.DataFrame:
    """Staggered adoption, with trends that are parallel only given the controls.

    ``cohort`` is a unit's first treated period, from the second to the last, or 0 for never. The
    effect e periods later is θ(1 + e), and ``attrs["event"]`` holds it by e. With ``panel=False``
    every period has ``n`` new units.
    """
    rng = np.random.default_rng(seed)
    unit, period, _ = _panel(rng, n, periods)
    unit = unit if panel else np.arange(len(unit))
    x = _controls(rng, unit[-1] + 1, p)
    treated = rng.random(x.shape[1]) < _propensity(x)
    cohort = (treated * rng.integers(2, periods + 1, len(treated)))[unit]
    level, x, time = (treated + rng.standard_normal(len(treated)))[unit], x[:, unit], period + 1
    d = ((cohort > 0) & (time >= cohort)).astype(int)
    y = theta * d * (1 + time - cohort) + level + 0.5 * period * _baseline(x)
    columns = {
        "unit": unit,
        "time": time,
        "cohort": cohort,
        "y": y + rng.standard_normal(len(y)),
        "d": d,
    }
    event = {e: theta * (1 + e) for e in range(periods - 1)}
    return _frame(columns, x, "y ~ d | {x}", theta=theta, event=event)


def make_series(n: int = 500, theta: float = 0.5, seed: int = 0) -> pd.DataFrame:
    """One time series for ``lp``, whose outcome is in levels and has a unit root.

    A persistent ``state`` moves both the shock and the outcome's growth, nonlinearly. The response
    at horizon h is θ(2 − 0.5^h), and ``attrs["response"]`` holds it by h.
    """
    check_whole("n", n, 1, 10**9)
    news, v, u = np.random.default_rng(seed).standard_normal((3, n))
    state = lfilter([0.6], [1, -0.8], news)
    shock = np.abs(state) + v
    y = np.cumsum(lfilter([1], [1, -0.5], theta * shock + np.abs(state) + u - 1))
    data = pd.DataFrame({"time": np.arange(1, n + 1), "y": y, "shock": shock, "state": state})
    response = {h: theta * (2 - 0.5**h) for h in range(21)}
    data.attrs = {"formula": "y ~ shock | state", "theta": theta, "response": response}
    return data
