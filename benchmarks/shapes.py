"""Random controls, and random functions of them. Controls are the rows of an array."""

import numpy as np
from designs import normal
from scipy.special import expit, ndtr

MARGINS = {
    "normal": lambda z, rng: z,
    "uniform": lambda z, rng: ndtr(z),
    "skewed": lambda z, rng: np.exp(rng.uniform(0.3, 0.7) * z),
    "heavy": lambda z, rng: z / np.sqrt(rng.chisquare(6, len(z)) / 6),
    "count": lambda z, rng: np.round(3 * z + 6).clip(0),
    "binary": lambda z, rng: 1.0 * (z > rng.uniform(-1, 1)),
}
CURVES = (
    lambda z, c: np.tanh(2 * (z - c)),
    lambda z, c: np.sin(1.5 * z + 3 * c),
    lambda z, c: (z - c) ** 2,
    lambda z, c: np.abs(z - c),
    lambda z, c: np.maximum(z - c, 0),
    lambda z, c: np.exp(-((z - c) ** 2)),
    lambda z, c: np.exp(0.5 * z.clip(max=4)),
    lambda z, c: np.log1p(np.exp(2 * z - c)),
)
PAIRS = (
    lambda a, b: a * b,
    lambda a, b: np.sin(a + 0.5) * b,
    lambda a, b: np.tanh(a * b),
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.hypot(a - 0.5, b),
    lambda a, b: a * expit(2 * b),
    lambda a, b: np.cos(np.pi * ndtr(a) * (1 + ndtr(b))),
)


def standard(values):
    """Mean zero and variance one, along the last axis."""
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / (centred.std(axis=-1, keepdims=True) + 1e-12)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def controls(rng, n, p, shared=None):
    """Correlated controls of one kind or of many; ``shared`` is a part common to some rows."""
    z = normal(rng, n, p, pick(rng, [0, 0, 0.3, 0.6]))
    z = z if shared is None else np.sqrt(0.5) * (z + shared)
    margins, kind = list(MARGINS.values()), pick(rng, ["normal", "uniform", "any", "any"])
    # The first three stay continuous, so that every shape has something to bend along.
    kinds = [MARGINS.get(kind) or pick(rng, margins[: 4 if j < 3 else 6]) for j in range(p)]
    return np.array([margin(row, rng) for margin, row in zip(kinds, z, strict=True)])


def _some(rng, z, least, most):
    return z[: rng.integers(least, min(most, len(z)) + 1)]


def sparse(rng, z):
    return [row / (j + 1) ** rng.uniform(1, 2) for j, row in enumerate(z)]


def dense(rng, z):
    return list(z)


def additive(rng, z):
    return [standard(pick(rng, CURVES)(x, rng.uniform(-1, 1))) for x in _some(rng, z, 2, 5)]


def interactions(rng, z):
    pairs = [rng.choice(min(len(z), 5), 2, replace=False) for _ in range(rng.integers(1, 3))]
    return [*(standard(pick(rng, PAIRS)(*z[pair])) for pair in pairs), 0.5 * z[-1]]


def index(rng, z):
    used = _some(rng, z, 3, 8)
    line = standard(rng.uniform(0.5, 1, len(used)) * rng.choice([-1, 1], len(used)) @ used)
    return [standard(pick(rng, CURVES)(line, rng.uniform(-0.7, 0.7))), 0.3 * z[-1]]


def steps(rng, z):
    def step():
        cut = rng.choice(min(len(z), 5), rng.integers(1, 3), replace=False)
        return standard(1.0 * np.all(z[cut] > rng.uniform(-0.8, 0.6, (len(cut), 1)), axis=0))

    return [*(step() for _ in range(rng.integers(1, 4))), 0.5 * z[-1]]


def surface(rng, z):
    width = rng.uniform(0.7, 2)
    peaks = rng.uniform(-1.5, 1.5, (rng.integers(2, 7), 2, 1))
    hills = [rng.normal() * np.exp(-np.sum((z[:2] - at) ** 2, axis=0) / width) for at in peaks]
    return [standard(sum(hills)), 0.3 * z[-1]]


def mixed(rng, z):
    shapes = rng.choice([additive, interactions, index, steps], 2, replace=False)
    return [*(shape(rng, z)[0] for shape in shapes), 0.7 * standard(sum(sparse(rng, z)))]


SHAPES = {
    shape.__name__: shape
    for shape in (sparse, dense, additive, interactions, index, steps, surface, mixed)
}


def confounders(rng, shape, x):
    """Two functions with variance one that weigh the same terms differently."""
    terms = np.array(SHAPES[shape](rng, standard(x)))
    return standard(rng.uniform(0.2, 1, (2, len(terms))) @ terms)
