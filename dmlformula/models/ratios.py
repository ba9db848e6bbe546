"""Ratios and odds ratios of two mean outcomes."""

from dataclasses import dataclass, replace

import numpy as np

from ..crossfit.crossfit import CrossFit
from ..data.design import Design
from ..errors import DataError, IdentificationError, OptionError
from ..estimation.engine import Run, Score
from ..estimation.estimate import Estimate
from ..estimation.glm import LOGIT, POISSON, Family
from ..estimation.record import Estimand
from ..postestimation.heterogeneity import project
from ..postestimation.moderators import Moderators

RATIOS = {"ratio": POISSON, "odds-ratio": LOGIT}
_AMONG = {"ate": "everyone", "att": "the treated", "atc": "the untreated"}


def ratio_of_means(contrast: str, estimand: str, means: Score) -> tuple[Score, Estimand]:
    """The score and the estimand, given a score for each arm's mean and then the reference's."""
    if estimand not in _AMONG:
        raise OptionError(
            f"`contrast='{contrast}'` goes with the estimands 'ate', 'att' and 'atc'."
        )
    name = contrast.replace("-", " ")
    words = f"{name.capitalize()} of the mean outcomes among {_AMONG[estimand]}, tested against 1"
    return RatioScore(RATIOS[contrast], means), Estimand(name, words, is_ratio=True)


@dataclass(frozen=True, eq=False)
class RatioScore:
    """exp(link(μ₁) − link(μ₀)), overall or within some groups."""

    family: Family
    means: Score
    groups: Moderators | None = None

    def __call__(self, design: Design, fit: CrossFit) -> Estimate:
        self._check(design)
        means, count = self.means(design, fit), 1
        if self.groups is not None:
            means, count = (
                project(means, self.groups.columns, self.groups.names),
                len(self.groups.names),
            )
        if not ((means.params > 0) & (means.params < self.family.highest)).all():
            raise self._no_ratio(design)
        index = self.family.link(means.params)
        difference = np.kron(np.eye(len(design.treatments)), np.kron([1, -1], np.eye(count)))
        ratios = np.exp(difference @ index)
        return means.transform(ratios, ratios[:, None] * difference / self.family.variance(index))

    def along(self, run: Run, by: Moderators) -> Run:
        """The ratios within groups, from the same predictions."""
        if by.groups is None:
            raise OptionError(
                "A ratio of means has no linear curve. Use `gate`, or `cate` after `dml.plr` with "
                "`family='poisson'` or `'logit'`."
            )
        return replace(run, score=replace(self, groups=by))

    def _check(self, design: Design) -> None:
        assert design.arms is not None
        y, cell = design.y, design.arms.code.astype(int)
        if self.family is LOGIT and ((y < 0) | (y > 1)).any():
            raise DataError(
                f"An odds ratio needs an outcome from 0 to 1, and `{design.outcome}` runs from "
                f"{y.min():g} to {y.max():g}. Recode it, or use `contrast='ratio'`."
            )
        if self.groups is not None:
            cell += len(design.arms) * self.groups.columns.argmax(axis=1)
            y, cell = y[self.groups.present], cell[self.groups.present]
        if not all(np.bincount(cell, y != end).all() for end in (0, self.family.highest)):
            raise self._no_ratio(design)

    def _no_ratio(self, design: Design) -> IdentificationError:
        bounds = "between 0 and 1" if self.family is LOGIT else "above 0"
        return IdentificationError(
            f"In some arm the mean of `{design.outcome}` is not {bounds}, so the ratio has no "
            "logarithm. Leave out `contrast` for the difference."
        )
