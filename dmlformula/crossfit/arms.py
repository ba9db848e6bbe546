"""One model for all arms: the rows are repeated, once as if in each arm."""

from dataclasses import replace

import numpy as np
from scipy.sparse import vstack

from ..arrays import Ints, Mask
from ..data.controls import Controls
from ..learning.base import Job


def in_every_arm(x: Controls, count: int) -> Controls:
    """The controls once for each arm, with a dummy for each arm but the first."""

    def build() -> Controls:
        (n, p), arms = x.dense.shape, range(1, count)
        dense = np.zeros((count * n, p + count - 1), order="F")
        for arm in range(count):
            dense[arm * n : (arm + 1) * n] = np.hstack(
                [x.dense, np.tile(np.equal(arms, arm), (n, 1))]
            )
        sparse = None if x.sparse is None else vstack([x.sparse] * count, format="csc")
        return Controls(dense, sparse, (*x.names[:p], *(f"arm {a}" for a in arms), *x.names[p:]))

    return x.derived((in_every_arm, count), build)


def job_in_every_arm(job: Job, code: Ints, count: int) -> Job:
    """The job on such controls. It learns from a row in its own arm, and predicts it in all."""
    seen: Mask = np.equal.outer(range(count), code).ravel()
    folds = replace(job.folds, cell=np.tile(job.folds.cell, count)).restrict(seen)
    weights, clusters = (
        None if v is None else np.tile(v, count) for v in (job.weights, job.clusters)
    )
    targets = np.asfortranarray(np.tile(job.targets, (count, 1)))
    return replace(job, targets=targets, folds=folds, weights=weights, clusters=clusters)
