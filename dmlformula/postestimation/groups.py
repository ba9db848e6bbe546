"""The groups within which an effect is estimated."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..arrays import Mask
from ..data.checks.small_samples import SMALL_ARM
from ..data.design import Design
from ..errors import (
    DataError,
    DMLWarning,
    FormulaError,
    IdentificationError,
    SmallSampleWarning,
    quoted,
)
from ..formula.expressions import Categories, Value
from ..formula.terms import labels_of
from ..frames.columns import Column, Rows
from ..limits import check_size
from .moderators import Moderators, any_outside, present_in, refuse_roles, written_terms

MAX_GROUPS = 100


def as_formula(design: Design, by: Any) -> Any:
    """A list of names as a formula, and anything else as it is."""
    if isinstance(by, list | tuple) and len(by) < design.n and all(isinstance(x, str) for x in by):
        return " + ".join(f"`{name}`" if name in design.source else name for name in by)
    return by


def _group_variables(
    design: Design, by: Any, scope: Mapping[str, Any]
) -> tuple[dict[str, pd.Categorical], Mask, list[Column]]:
    """The grouping variables' labels where all are present, those rows, and the columns read."""
    by = as_formula(design, by)
    if isinstance(by, str):
        terms, expanded = written_terms(design, by, scope)
        columns = terms.columns(expanded)
    else:
        columns = [design.source.variable("group", by)]
        if columns[0].name in design.source:
            refuse_roles(design, [columns[0].name])
    present = present_in(design, columns)
    rows: Rows = (
        slice(None) if np.count_nonzero(present) == len(design.source) else design.rows[present]
    )
    if isinstance(by, str) and not set(labels_of(expanded)) <= {column.name for column in columns}:
        values = terms.evaluate(expanded, rows)
        return (
            {label: as_labels(label, value) for label, value in values.items()},
            present,
            columns,
        )
    labels = {column.name: column.labels(rows) for column in columns}
    for column in columns:
        if empty := [x for x in column.levels if x not in labels[column.name].categories]:
            raise DataError(
                f"The group {quoted(empty)} of `{column.name}` is empty: it has none of the rows "
                "used. Remove it, for example with `.cat.remove_unused_categories()`."
            )
    return labels, present, columns


def as_labels(label: str, value: Value) -> pd.Categorical:
    """An evaluated factor as the labels of groups."""
    if isinstance(value, Categories):
        return value.labels
    if len(value) > 1:
        raise FormulaError(f"`{label}` is not a grouping. For a curve use `.cate()`.")
    return Column(label, next(iter(value.values()))).labels(slice(None))


def find_groups(design: Design, by: Any, scope: Mapping[str, Any]) -> Moderators:
    """A dummy for each group, or each combination of groups, that can support an estimate."""
    variables, present, columns = _group_variables(design, by, scope)
    label = ":".join(variables)
    if not variables:
        raise FormulaError("`gate` needs a variable to group by.")
    names, code = [""], np.zeros(np.count_nonzero(present), dtype=np.int64)
    for name, labels in variables.items():
        if (count := len(names) * len(labels.categories)) > MAX_GROUPS:
            raise DataError(
                f"`{label}` makes {count:,} groups, and the limit is {MAX_GROUPS}. Bin it, as in "
                f"`gate('pd.qcut({name}, 5)')`, or use `.cate()`."
            )
        code = code * len(labels.categories) + labels.codes
        levels = level_names(name, list(labels.categories))
        names = [f"{outer}:{level}" if outer else level for outer in names for level in levels]
    check_size("groups", design.n, len(names), design.n * len(names))
    group = np.full(design.n, len(names), dtype=np.int8)
    group[present] = code
    dummies = group == np.arange(len(names))[:, None]
    found = [_check_group(design, name, rows) for name, rows in zip(names, dummies, strict=True)]
    return Moderators(
        label,
        names,
        dummies.astype(float).T,
        present,
        any_outside(design, columns),
        groups=group,
        notes=(_sizes(design, dummies),),
        warnings=tuple(filter(None, found))[:1],
    )


def _sizes(design: Design, groups: Mask) -> str:
    sizes = [f"{np.count_nonzero(rows):,}" for rows in groups]
    if (arms := design.arms) is None or len(arms) > 2:
        return f"Rows by group: {'; '.join(sizes)}."
    treated = (np.count_nonzero(rows) for rows in groups & arms.rows(1))
    both = (f"{size} ({count:,})" for size, count in zip(sizes, treated, strict=True))
    return f"Rows by group (with `{arms.label(1)}`): {'; '.join(both)}."


def level_names(name: str, levels: list[Any]) -> list[str]:
    """Such as ``region[west]``, or ``inc in (17210, 26522]`` for a bin of ``inc``."""
    if not all(isinstance(x, pd.Interval) and isinstance(x.left, Real) for x in levels):
        return [f"{name}[{level}]" for level in levels]
    variable = re.sub(r"^\w+\.q?cut\(([^,]+),.*", r"\1", name)
    decimals = int(np.clip(2 - np.floor(np.log10(min(x.length for x in levels))), 0, 15))
    ends = [[f"{round(end, decimals) + 0.0:.15g}" for end in (x.left, x.right)] for x in levels]
    opening, closing = "(["[levels[0].closed_left], ")]"[levels[0].closed_right]
    return [f"{variable} in {opening}{left}, {right}{closing}" for left, right in ends]


def _check_group(design: Design, name: str, rows: Mask) -> DMLWarning | None:
    if not rows.any():
        raise DataError(f"The group `{name}` is empty. Merge it with another.")
    counts = {"": design.count_units(rows)}
    for role, arms, values in (
        ("treatment", design.arms, design.d),
        ("instrument", design.instrument_arms, design.z),
    ):
        if arms is not None:
            counts |= {
                f" with `{arms.label(a)}`": design.count_units(rows & arms.rows(a))
                for a in range(len(arms))
            }
        elif counts[""] > 1 and not all(np.ptp(column[rows]) for column in values.T):
            raise IdentificationError(f"The {role} does not vary in the group `{name}`.")
    return judge_group(design, name, counts)


def judge_group(design: Design, name: str, counts: Mapping[str, int]) -> DMLWarning | None:
    """Refuse or warn, given the units of a group and of its arms, each by the words for it."""
    which, count = min(counts.items(), key=lambda item: item[1])
    found = f"The group `{name}` has {'only ' if count else ''}{design.units(count)}{which}"
    if count < 2:
        raise IdentificationError(
            f"{found}, so its effect cannot be estimated. Merge it with another."
        )
    if count < SMALL_ARM:
        has_all = count == min(design.cluster_counts, default=0)
        merge = "" if has_all else " Merge it with another."
        return SmallSampleWarning(f"{found}, so its standard error is unreliable.{merge}")
    return None
