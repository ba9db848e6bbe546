"""The results of ``rdd``."""

from typing import Any

import pandas as pd

from ...errors import OptionError
from ...results.results import Results
lazy from ...report import plots


class RDResults(Results, kind="discontinuity"):
    """The effect at a cutoff: rdrobust's bias-corrected estimate, with its robust error."""

    @property
    def _found(self) -> Any:
        return self._record.discontinuity

    @property
    def conventional(self) -> pd.Series:
        """The estimate without the correction for bias, and its standard error."""
        return pd.Series(self._found.conventional, ["coef", "se"])

    @property
    def bandwidths(self) -> pd.DataFrame:
        """On each side: ``h`` for the estimate, ``b`` for its bias, and the rows within ``h``."""
        found = self._found
        columns = {"h": found.bandwidths, "b": found.bias_bandwidths, "rows": found.rows}
        return pd.DataFrame(columns, ["below", "above"])

    def influence(self, rep: int = 0) -> pd.DataFrame:
        """Not offered, as the standard error is rdrobust's."""
        raise OptionError("`rdd` has no influence values: its standard error is rdrobust's.")

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The outcome's means in bins of the score, and the local fits, without the adjustment."""
        found = self._found
        labels = found.score, self._record.outcome
        return plots.discontinuity(found.bins, found.lines, found.cutoff, *labels, ax)
