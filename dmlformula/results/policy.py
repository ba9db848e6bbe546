"""A learned treatment rule."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ..frames.source import Source
from ..postestimation.individual.variables import assign, level_values
from ..report.rules import plot_rule
from .results import Results


@dataclass(frozen=True, eq=False, repr=False)
class Policy(Results, kind="rule"):
    """A tree that says whom to treat. Its ``params`` are its held-out gains.

    It is saved with ``save``, and the loaded rule still prints, plots and predicts.
    """

    @property
    def value(self) -> Results:
        """The held-out gains over treating nobody and over treating everybody."""
        return Results(replace(self._record, kind="estimates", rule=None), self._run)

    def predict(self, new_data: Any = None) -> pd.Series:
        """The level of the treatment that each row gets; missing where the rule cannot tell.

        Parameters
        ----------
        new_data : DataFrame or dict, default the data of the fit
        """
        rule = self._record.rule
        assert rule is not None
        source = self._rows("predict").design.source if new_data is None else Source(new_data)
        given = pd.Series(level_values(rule.arms)).reindex(assign(rule, source)).to_numpy()
        return pd.Series(given, source.index, name=rule.treatment)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The tree. ``value.plot()`` draws its gains."""
        assert self._record.rule is not None
        return plot_rule(self._record.rule, ax)
