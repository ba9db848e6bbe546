"""The results of a model with instruments."""

from typing import Any

import pandas as pd

from ..postestimation.first_stage import anderson_rubin, first_stage_table, hansen
from .results import Results


class IVResults(Results, kind="instrumented"):
    """The results of ``pliv``, of ``iivm`` and of a linear score with instruments."""

    @property
    def first_stage(self) -> pd.DataFrame:
        """The strength of the instruments: a row for each treatment.

        ``F`` is robust as the fit's errors are, and with several treatments conditional on the
        others. With one instrument, ``coef`` and ``se`` give its effect on the treatment.
        """
        return first_stage_table(self._record)

    def robust_conf_set(self, alpha: float = 0.05) -> list[tuple[float, float]]:
        """The Anderson-Rubin confidence set, which is valid however weak the instruments are.

        Returns
        -------
        list of (low, high)
            One interval, two rays, the whole line, or nothing if the instruments contradict each
            other. With repeated splits, the values that at least half of them accept.
        """
        return anderson_rubin(self._record, alpha)

    def overid_test(self) -> Any:
        """Hansen's J test that all the instruments point to the same effect."""
        return hansen(self._record)
