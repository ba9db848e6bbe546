"""Joint inference where the covariance is itself estimated from few clusters or units.

A Wald statistic inverts that estimate, and so finds whichever direction came out too small. Its
law is Hotelling's, with degrees of freedom that match the estimate's noise (Krishnamoorthy and Yu
2004; Tipton and Pustejovsky 2015).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints


class Joint(NamedTuple):
    """What joint tests and bands rest on, where the clusters or units are few.

    ``noise`` is (k, k): the entry (j, l) is one over the degrees of freedom with which the
    covariance of parameters j and l is estimated.
    """

    covariance: Floats
    noise: Floats


def cluster_noise(loadings: Sequence[Floats], clusters: Sequence[Ints]) -> Floats:
    """``Joint.noise``, from each cluster's share in each variance if all rows were as noisy.

    ``loadings`` holds, for each parameter, how much it rises with each row's outcome. Of two ways
    of clustering the noisier counts: a group may span all the years and yet hold few of the states.
    """
    return np.max([_noise(loadings, cluster) for cluster in clusters], axis=0)


def _noise(columns: Sequence[Floats], cluster: Ints) -> Floats:
    shares = np.array([np.bincount(cluster, column**2) for column in columns])
    shares = shares / shares.sum(axis=1, keepdims=True)
    overlap = shares @ shares.T
    # The estimate takes one degree of freedom from its own clusters.
    left = np.sqrt(1 - np.minimum(np.diag(overlap), 0.5))
    return np.minimum(overlap / np.outer(left, left), 1.0)


def from_clusters(covariance: Floats, noise: Floats, df: float) -> Joint:
    """Restore what each variance lost by resting on fewer clusters than there are."""
    scale = np.sqrt((1 + np.diag(noise)) / (1 + 1 / df))
    return Joint(covariance * np.outer(scale, scale), noise)


def hotelling_df(joint: Joint, r: Floats) -> float:
    """The degrees of freedom of the Wishart matrix that is as noisy as the covariance of Rθ."""
    loads = r * np.sqrt(np.diag(joint.covariance))
    loads /= np.linalg.norm(loads, axis=1, keepdims=True) + 1e-300
    _, spectrum, directions = np.linalg.svd(loads, full_matrices=False)
    basis = directions[spectrum > 1e-9]
    projection, count = basis.T @ basis, len(basis)
    weight = np.diag(projection)
    noise = np.sum(joint.noise * (np.outer(weight, weight) + projection**2))
    return float(count * (count + 1) / noise) if noise > 0 else np.inf


def marginal_df(joint: Joint) -> Floats:
    """The degrees of freedom of each variance."""
    with np.errstate(divide="ignore"):
        return 1 / np.diag(joint.noise)
