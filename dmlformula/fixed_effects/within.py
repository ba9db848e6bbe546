"""The linear within estimator, with which readers compare any estimate from a panel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..data.design import Design
from ..data.factors import Grouping
from .blocks import blocks_of
from .effects import Effects

_MOST_CONTROLS = 500


class Within(NamedTuple):
    """Its coefficients, with their influence values and dependence on the sorted panel's rows."""

    names: tuple[str, ...]
    params: Floats
    influence: Floats
    clusters: tuple[Ints, ...]
    times: Ints | None


def linear_within(levels: Design, factors: Sequence[Grouping]) -> Within | None:
    """Least squares, or two-stage least squares, beside fixed effects; if the controls are few."""
    weights = levels.row_weights
    if levels.x.sparse is not None or levels.x.shape[1] > min(_MOST_CONTROLS, levels.n // 4):
        return None
    effects, roots = Effects(blocks_of(factors, weights), weights), np.sqrt(weights)[:, None]
    columns = [levels.x.dense, levels.y[:, None], levels.d, levels.z]
    x, *roles = (values * roots for values in effects.absorb_each(columns))
    x = x / (np.linalg.norm(x, axis=0) + 1e-300)
    inverse = np.linalg.pinv(x.T @ x, 1e-10, hermitian=True)
    y, d, z = (values - x @ (inverse @ (x.T @ values)) for values in roles)
    fitted = z @ np.linalg.lstsq(z, d, rcond=None)[0] if levels.instruments else d
    loadings = np.linalg.pinv(fitted).T
    params = loadings.T @ y[:, 0]
    influence = levels.n * loadings * (y - d @ params[:, None])
    return Within(levels.treatments, params, influence, levels.clusters, levels.index.times)
