"""Individual effects, and the results of their tests."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import spread_rows
from ..errors import DataError, check_choice
from ..estimation.estimate import Estimate
from ..estimation.record import Estimand, Record
from ..frames.source import Source
from ..inference.intervals import critical_value
from ..options import check_whole
from ..postestimation.individual import validation
from ..postestimation.individual.effects import Effects
from ..postestimation.individual.splits import estimated, on_each_split
from ..postestimation.transformed import Derived
from ..report.individual import summarise_effects
from ..report.markup import Report
from .results import Results
lazy from ..report import plots

_SHARES = np.arange(5, 101) / 100
_PLOTTED_TERMS, _PLOTTED_ROWS = 12, 5_000


@dataclass(frozen=True, eq=False, repr=False)
class SortedGroups(Results):
    """Average effects by quantile of the held-out effect; ``profile`` has each group's means."""

    profile: pd.DataFrame = field(default_factory=pd.DataFrame)


@dataclass(frozen=True, eq=False, repr=False)
class Rate(Results):
    """AUTOC and Qini. ``curve`` is the average effect in each top share, less that in all rows."""

    curve: pd.Series = field(default_factory=pd.Series)

    def plot(self, ax: Any = None, alpha: float = 0.05, joint: bool = False) -> Any:
        """The curve, under which AUTOC is the area."""
        return plots.targeting(
            self.curve, f"Effect on {self._record.outcome}, above the average", ax
        )


@dataclass(frozen=True, eq=False, repr=False)
class IndividualEffects:
    """What ``Results.iate`` returns: each row's effect, and tests of whether they really differ."""

    _record: Record
    _effects: Effects

    @property
    def effects(self) -> pd.Series:
        """Each row's held-out effect, on the index of the data; NaN for rows that were not used."""
        return self._effects.run.design.on_index(self._effects.mean[:, None], ["effect"])["effect"]

    def predict(self, new_data: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """The effect at new rows, from a learner that is trained on all rows of the fit.

        Parameters
        ----------
        new_data : DataFrame or dict, optional
            A row with a missing value gets NaN. Without data, the effects are the held-out ones.
        alpha : float

        Returns
        -------
        DataFrame
            With the column ``effect`` and, from the causal forest, ``se``, ``lower`` and ``upper``.
        """
        own = self._effects
        held_out = [own.mean] if own.se is None else [own.mean, own.se]
        names = ["effect", "se"][: len(held_out)]
        if new_data is None:
            found = own.run.design.on_index(np.column_stack(held_out), names)
        else:
            source = Source(new_data)
            x, present = own.features.on(source)
            found = pd.DataFrame(np.nan, source.index, names)
            if present.any():
                found.loc[present] = np.column_stack(own.predict(x))
        if not own.is_forest:
            return found
        margin = critical_value(alpha, self._record.df) * found["se"]
        return found.assign(lower=found["effect"] - margin, upper=found["effect"] + margin)

    def _tested(self, function: Callable[..., Estimate], short: str, words: str) -> Derived:
        own = self._effects
        by = f"by {own.features.by.label}, from `{own.learner.label}`"
        estimand = Estimand(short, words, qualifiers=(by,))
        return estimated(self._record, own.run, function, estimand, own.features.by.present)

    @cached_property
    def _is_flat(self) -> bool:
        return any(on_each_split(self._effects.run, partial(validation.is_flat, self._effects)))

    def calibration(self) -> Results:
        """The best linear predictor of the true effect from the held-out one.

        A ``slope`` above zero shows that the effects really differ, and one near 1 that the
        predictions have the right spread. ``mean`` is the effect at the mean prediction.
        """
        if self._is_flat:
            raise DataError("The learner gives every row the same effect, so there is no slope.")
        words = "Best linear predictor of the effect from its held-out estimate"
        return Results(*self._tested(partial(validation.calibration, self._effects), "BLP", words))

    def sorted_groups(self, groups: int = 5) -> SortedGroups:
        """The average effect in equal groups, from Q1 with the least held-out effects upwards."""
        own = self._effects
        check_whole("groups", groups, 2, max(2, min(100, self._record.nobs // 10)))
        words = "Average effect by quantile of its held-out estimate"
        record, run = self._tested(partial(validation.sorted_groups, own, groups), "GATES", words)
        profiles = on_each_split(own.run, partial(validation.profile, own, groups))
        return SortedGroups(record, run, pd.concat(profiles).groupby(level=0, sort=False).mean())

    def rate(self) -> Rate:
        """The gain from treating rows in the order of their held-out effects, over a random order.

        AUTOC is the stronger test where a few rows gain much, and Qini where many differ a little.
        """
        own, words = self._effects, "Rank-weighted average effect of the held-out estimate"
        record, run = self._tested(partial(validation.rate, own), "RATE", words)
        curves = on_each_split(own.run, partial(validation.targeting_curve, own, _SHARES))
        return Rate(
            record, run, pd.Series(np.mean(curves, axis=0), pd.Index(_SHARES, name="share"))
        )

    @cached_property
    def _importance(self) -> pd.Series:
        return self._effects.importance()

    @property
    def importance(self) -> pd.Series:
        """Each term's share in how far the predictions move as the terms are shuffled in turn."""
        return self._importance.copy()

    def plot(self, ax: Any = None, along: str | None = None) -> Any:
        """The most important terms or, ``along`` one column of ``by``, the held-out effects."""
        own = self._effects
        if along is None:
            return plots.shares(self.importance[:_PLOTTED_TERMS], "Share of importance", ax)
        check_choice("along", along, own.features.x.names)
        rows = spread_rows(own.run.design.n, _PLOTTED_ROWS)
        x = own.features.x.dense[rows, own.features.x.names.index(along)]
        return plots.scatter(x, own.mean[rows], along, f"Effect on {self._record.outcome}", ax)

    def summary(self) -> Report:
        """The spread of the held-out effects, and whether it is real."""
        own = self._effects
        design, used = own.run.design, ~np.isnan(own.mean)
        record = self._record if self._is_flat else self.calibration()._record
        lines = {
            "Treatment": design.treatments[own.parameter],
            "Varying with": own.features.by.label,
            "Learner": own.learner.label,
        }
        return summarise_effects(record, lines, own.mean[used], design.row_weights[used])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the calibration to a JSON file. To keep the effects and ``predict``, pickle."""
        self.calibration().save(path)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
