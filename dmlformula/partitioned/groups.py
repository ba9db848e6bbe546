"""Groups that each partition can find for itself."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Ints
from ..data.design import Design
from ..errors import DataError, DMLWarning, FormulaError, OptionError
from ..formula.encoder import Encoder
from ..formula.expressions import Expression, present_rows
from ..formula.parser import Term
from ..formula.terms import Terms
from ..postestimation.groups import MAX_GROUPS, as_formula, as_labels, judge_group, level_names
from ..postestimation.moderators import written_terms
from .sums import GroupSums

_ONLY_CONTROLS = (
    "Beyond memory, `gate` takes columns that are among the controls, or a formula in them"
)


@dataclass(frozen=True)
class Groups:
    """The terms to group by, the caller's functions in them, and their levels in the sample."""

    terms: list[Term]
    scope: dict[str, Any]
    levels: dict[str, list[Any]]

    @classmethod
    def of(cls, sample: Design, by: Any, scope: Mapping[str, Any]) -> Groups:
        """Refuse what would not mean the same in every partition."""
        if not isinstance(by := as_formula(sample, by), str):
            raise OptionError(f"{_ONLY_CONTROLS}, and no array.")
        try:
            terms, expanded = written_terms(sample, by, scope)
        except FormulaError as error:
            raise FormulaError(f"{error} {_ONLY_CONTROLS}.") from None
        if outside := {x.name for x in terms.columns(expanded)} - sample.control_variables:
            raise FormulaError(f"{_ONLY_CONTROLS}. Add `{min(outside)}` to them, and fit again.")
        if not expanded:
            raise FormulaError("`gate` needs a variable to group by.")
        rows = np.flatnonzero(present_rows(len(sample.source), terms.columns(expanded)))
        values = {x.label: x.evaluate(rows) for x in terms.of(expanded)}
        if label := Encoder("groups", terms, expanded, values, rows).depends_on_other_rows:
            raise DataError(
                f"`{label}` depends on all the rows, which are not in memory. Give the cut points "
                "yourself, as in `pd.cut(x, [0, 10, 100])`."
            )
        levels = {x.label: list(_labels(x, rows).categories) for x in terms.of(expanded)}
        _check_count(levels, int(np.prod([*map(len, levels.values())])))
        constants = {k: v for x in terms.of(expanded) for k, v in x.constants.items()}
        return cls(expanded, constants, levels)

    @property
    def label(self) -> str:
        """The grouping as it is shown."""
        return ":".join(self.levels)

    def rows(self, design: Design) -> dict[Hashable, Ints]:
        """A partition's rows in each group that it has."""
        terms = Terms(design.source, self.scope)
        terms.add(self.terms)
        rows = np.flatnonzero(present_rows(design.n, terms.columns(self.terms)))
        if not len(rows):
            return {}
        labels = {x.label: _labels(x, rows) for x in terms.of(self.terms)}
        grouped = pd.DataFrame(labels).assign(**{"": 0}).groupby([*labels, ""], observed=True)
        _check_count(labels, grouped.ngroups)
        return {key[:-1]: rows[own] for key, own in grouped.indices.items()}

    def named(self, keys: list[Any]) -> tuple[list[Hashable], list[str]]:
        """The groups that were found, in order, and their names."""
        places, names = [], []
        for (label, known), found in zip(self.levels.items(), zip(*keys, strict=True), strict=True):
            levels = [*known, *sorted(set(found) - set(known))]
            places.append([levels.index(level) for level in found])
            names.append(np.array(level_names(label, levels), dtype=object)[places[-1]])
        order = np.lexsort(places[::-1]).tolist()
        return [keys[j] for j in order], [":".join(own[j] for own in names) for j in order]

    def check(self, sample: Design, groups: Mapping[str, GroupSums]) -> Iterator[DMLWarning]:
        """Refuse a group that cannot support an estimate, and warn of a small one."""
        arms = sample.assigning[1]
        for name, own in groups.items():
            counts = {"": own.n_units}
            for label, count in zip(arms.labels if arms else (), own.units_by_arm, strict=False):
                counts[f" with `{label}`"] = count
            yield from filter(None, [judge_group(sample, name, counts)])


def _labels(factor: Expression, rows: Ints) -> pd.Categorical:
    """A column of codes stays text, though one partition's may all read as numbers."""
    if factor.reads == [factor.label]:
        return factor.inputs[0].labels(rows)
    return as_labels(factor.label, factor.evaluate(rows))


def _check_count(factors: Mapping[str, Any], count: int) -> None:
    if count > MAX_GROUPS:
        raise DataError(
            f"`{':'.join(factors)}` makes over {MAX_GROUPS} groups. Bin it at cut points of your "
            "own, as in `pd.cut(x, [0, 10, 100])`."
        )
