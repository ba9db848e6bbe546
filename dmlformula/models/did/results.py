"""The results of ``did``: group-time effects, and their averages."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import NotSavedError, OptionError
from ...estimation.engine import Run
from ...estimation.record import Record
from ...postestimation.moderators import Moderators
from ...postestimation.transformed import Derived
from ...results.results import Results
from .aggregates import aggregated
from .overall import by_trait, by_unit, with_representer


class _WithPretrends(Results):
    def pretrend_test(self) -> Any:
        """Test that all effects before treatment are zero."""
        before = np.flatnonzero(self._record.positions.before)
        if not len(before):
            raise OptionError(
                "`pretrend_test` needs the results of `did`, or their event study, with "
                "two or more periods before a treatment."
            )
        return self.wald_test(np.eye(len(self._record.names))[before])


class DiDResults(_WithPretrends, kind="cells"):
    """The effect on each cohort in each period."""

    def aggregate(
        self, by: str = "event", window: Any = None, balanced: bool = False
    ) -> AggregateResults:
        """Average the group-time effects of ``did``, weighting each cohort by its size.

        Parameters
        ----------
        by : {"event", "group", "time", "overall", "simple"}
            By periods since treatment, by cohort or by period; each has its own ``overall``.
            "overall" is that of "group": the mean over treated units of each one's average
            effect. "simple" weights every cell after a treatment by its cohort's size, so that
            early cohorts count for more.
        window : pair of int, optional
            The first and the last event time of an event study, as in ``(-5, 5)``.
        balanced : bool
            Keep only the cohorts that are seen from their treatment to the window's end, so that
            the same units make up each effect. Without a window, end where some cohort does.

        Examples
        --------
        >>> import dmlformula as dml
        >>> data = dml.datasets.load_castle()
        >>> result = dml.did("l_homicide ~ post | 1", data, unit="sid", time="year")
        >>> list(result.aggregate("group").params.index[:2])
        ['group[2006]', 'group[2007]']
        """
        run = self._rows("aggregate", own=True)
        buckets, overall = aggregated(self._record, run, by, window, balanced)
        return AggregateResults(*buckets, overall[1])

    def _for_moderators(self, what: str) -> Derived:
        return by_unit(self._record, self._rows(what, own=True))

    def _moderated(self, record: Record, run: Run, by: Moderators) -> Derived:
        return by_trait(record, run, by)

    def _for_sensitivity(self) -> Derived:
        run = self._rows("sensitivity", own=True)
        return aggregated(self._record, run, "overall")[1][0], replace(run, score=with_representer)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The event study or, after ``load``, each cell. Returns matplotlib axes."""
        if self._run is None:
            return super().plot(ax, alpha, joint)
        return self.aggregate("event").plot(ax, alpha, joint)


@dataclass(frozen=True, eq=False, repr=False)
class AggregateResults(_WithPretrends, kind="averages"):
    """Averages of group-time effects."""

    _overall_run: Run | None = None

    @property
    def overall(self) -> Results:
        """Their own average, as one parameter."""
        if self._record.overall is None:
            raise NotSavedError(
                "A file of format version 1 holds `overall` only as a line of its summary. Read "
                "it there, or fit the model again."
            )
        return Results(self._record.overall, self._overall_run)
