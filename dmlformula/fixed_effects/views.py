"""The forms in which a panel's learners see the controls: lagged, averaged or demeaned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ..arrays import Floats, Ints
from ..data.controls import Controls, controls_from
from .effects import Effects
from .removal import DEMEANED

PERIOD_DUMMIES = 50
"""Up to this many periods, learners see a dummy for each; beyond, the period's number."""


@dataclass(frozen=True, eq=False)
class Views:
    """Each method takes controls on the sorted panel to ``rows``, whose units are ``unit``."""

    rows: Ints
    unit: Ints
    time: Ints | None
    weights: Floats | None
    effects: Effects | None

    @cached_property
    def _means(self) -> sparse.csr_array:
        w = np.ones(len(self.unit)) if self.weights is None else self.weights
        shares = w / np.bincount(self.unit, w)[self.unit]
        return sparse.csr_array((shares, (self.unit, np.arange(len(w)))))

    def now(self, x: Controls) -> Controls:
        """In the row's own period."""
        return x.take(self.rows)

    def lagged(self, x: Controls) -> Controls:
        """In the period before."""
        return _marked(x.take(self.rows - 1), " (lag)")

    def unit_means(self, x: Controls) -> Controls:
        """Averaged over the unit's periods."""
        x = self.now(x)
        dense = np.array([(self._means @ column).take(self.unit) for column in x.dense.T])
        dummies = None if x.sparse is None else (self._means @ x.sparse)[self.unit]
        return _marked(
            Controls(dense.reshape(-1, len(self.unit)).T, dummies, x.names), " (unit mean)"
        )

    def demeaned(self, x: Controls) -> Controls:
        """Free of the effects. Sparse columns lose only their unit means, to stay sparse."""
        x = self.now(x)
        dummies = None if x.sparse is None else x.sparse - (self._means @ x.sparse)[self.unit]
        return self._absorbed(Controls(x.dense, dummies, x.names))

    def demeaned_change(self, x: Controls) -> Controls:
        """The change since the period before, free of the effects."""
        now, before = self.now(x), self.lagged(x)
        dummies = None if now.sparse is None else now.sparse - before.sparse
        return self._absorbed(Controls(now.dense - before.dense, dummies, x.names))

    def _absorbed(self, x: Controls) -> Controls:
        assert self.effects is not None
        return _marked(Controls(self.effects.absorb(x.dense), x.sparse, x.names), DEMEANED)

    def side_by_side(self, shown: Sequence[Callable[..., Controls]], x: Controls) -> Controls:
        """Some views of the controls and, if there are any controls, the periods."""
        count, seen, time = x.dense.shape[1], [view(self, x) for view in shown], self.time
        blocks = [view.dense.T for view in seen]
        names = [name for view in seen for name in view.names[:count]]
        if time is not None and x.shape[1]:
            few = time.max() < PERIOD_DUMMIES
            blocks.append(time == np.arange(1, time.max() + 1)[:, None] if few else time[None])
            names += [f"period {k + 2}" for k in range(time.max())] if few else ["period"]
        dummies = None
        if x.sparse is not None:
            dummies = sparse.hstack([view.sparse for view in seen], format="csc")
            names += [name for view in seen for name in view.names[count:]]
        dense = np.asfortranarray(np.concatenate(blocks, dtype=float).T)
        return controls_from(dense, dummies, names)[0]


def _marked(x: Controls, suffix: str) -> Controls:
    return replace(x, names=tuple(name + suffix for name in x.names))


SHOWN: dict[str, tuple[Callable[..., Controls], ...]] = {
    "fd": (Views.now, Views.lagged),
    "cre": (Views.now, Views.unit_means, Views.demeaned),
    "within": (Views.now, Views.demeaned),
}
