"""What every model returns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .errors import OptionError
from .estimates import Estimates
from .run import Run


@dataclass(frozen=True, eq=False, repr=False)
class Results(Estimates):
    """The results of a fit: frozen, picklable, and named as statsmodels names things.

    Row-level output is on the index of the data, with NaN for rows that were not used.

    Examples
    --------
    >>> import dmlformula as dml
    >>> result = dml.plr("y ~ d | .", dml.datasets.make_plr(), learner="lasso")
    >>> low, high = result.conf_int().loc["d"]
    >>> bool(low < result.params["d"] < high)
    True
    """

    _run: Run | None = None

    def _rows(self, what: str) -> Run:
        if self._run is None:
            raise OptionError(
                f"`{what}` needs the data, which a saved result does not hold. Refit."
            )
        return self._run

    def predictions(self, rep: int = 0) -> pd.DataFrame:
        """One split's held-out predictions, before any clipping: a column for each nuisance."""
        run = self._rows("predictions")
        nuisances = sorted(run.replay(rep)[1].nuisances, key=lambda n: n.role != "outcome")
        values = np.array([nuisance.values for nuisance in nuisances]).reshape(-1, run.design.n)
        return run.design.on_index(values.T, [nuisance.name for nuisance in nuisances])

    def influence(self, rep: int = 0) -> pd.DataFrame:
        """One split's influence values: the estimation error is about their mean."""
        run = self._rows("influence")
        return run.design.on_index(run.replay(rep)[0].influence, list(self._record.names))

    def folds(self, rep: int = 0) -> pd.Series:
        """The fold in which one split held out each row."""
        run = self._rows("folds")
        folds = run.replay(rep)[1].store.folds
        return run.design.on_index(folds.labels[:, None], ["fold"])["fold"].astype("Int64")

    @property
    def resid(self) -> pd.Series:
        """The outcome's held-out residual in the first split; NaN where the model has none."""
        if self._run is None:
            raise AttributeError("`resid` needs the data, which a saved result does not hold.")
        design, resid = self._run.design, self._run.replay(0)[0].resid
        values = np.full(design.n, np.nan) if resid is None else resid
        return design.on_index(values[:, None], ["resid"])["resid"]
