"""Controls that are the outcome, a treatment or an instrument in another form."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ...arrays import Floats, Ints, spread_rows, varies_within
from ...errors import DataWarning, DMLWarning, IdentificationError
from ..controls import Controls
from ..design import Design
from ..factors import tell_rows_apart

SURPRISE = 25.0
"""A pattern is taken as real when chance would give it with a log probability below minus this."""
_ONE_UNIT = 0.1
"""A dummy for at most this share of the rows may well stand for one state, firm or year."""


def check_copies(
    role: str, values: Floats, names: tuple[str, ...], x: Controls, design: Design
) -> list[DMLWarning]:
    """Refuse a control that rises or falls with a variable so exactly that one fixes the other."""
    found: list[DMLWarning] = []
    for name, target in zip(names, values.T, strict=True):
        # A product with a moderator rightly rises with it.
        for j in () if name in design.variables.products else _in_step(x.dense, target):
            label, control = _whole_control(x.names[j], x.dense[:, j], target, design)
            groups = _groups(design, label)
            decides = _is_monotone_in(target, control, groups)
            if _is_monotone_in(control, target, groups):
                if not decides and _marks_periods(control, groups):
                    continue
                if decides or not (label.startswith("C(") or _marks_few(control)):
                    raise _copy(label, role, name)
                if role == "outcome":
                    found.append(_marks_extremes(label, name))
            elif decides:
                raise _threshold(label, role, name)
    return found


def _in_step(columns: Floats, target: Floats) -> Iterator[int]:
    """The columns that never turn back as the target rises, in a sample of rows."""
    rows = spread_rows(len(target), 256)
    order = rows[np.argsort(target[rows])]
    starts = np.flatnonzero(np.diff(target[order], prepend=-np.inf))
    sample = columns[order]
    low, high = (f.reduceat(sample, starts) for f in (np.minimum, np.maximum))
    rising, falling = (high[:-1] <= low[1:]).all(axis=0), (low[:-1] >= high[1:]).all(axis=0)
    apart = ((high[:-1] < low[1:]) | (low[:-1] > high[1:])).all(axis=0)
    for j in np.flatnonzero((rising | falling) & (apart | (low == high).all(axis=0))):
        if _top_is_apart(columns[:, j], target) or _top_is_apart(target, columns[:, j]):
            yield int(j)


def _whole_control(name: str, column: Floats, target: Floats, design: Design) -> tuple[str, Floats]:
    """A dummy's whole factor, as each level's mean of the target: some level is always highest."""
    for label, factor in design.factors.items():
        if name in factor.columns and factor.codes.max() > 1:
            codes = factor.codes
            means = np.bincount(codes, target) / np.maximum(np.bincount(codes), 1)
            # Rounding must not tell apart levels that share one value.
            return label, np.round(means / np.ptp(target), 9)[codes]
    return name, column


def _top_is_apart(effect: Floats, cause: Floats) -> bool:
    """A rare dummy passes any sample; the rows at its extremes settle it without a sort."""
    top = effect == effect.max()
    return not top.all() and bool(
        cause[top].min() > cause[~top].max() or cause[top].max() < cause[~top].min()
    )


def _groups(design: Design, control: str) -> list[Ints]:
    """The clusters, units and periods, and the levels of the factors other than a control."""
    panel = [labels.codes for labels in design.index.panel.values()]
    others = [
        factor.codes
        for label, factor in design.factors.items()
        if label != control and control not in factor.columns
    ]
    return [*design.clusters, *panel, *others]


def _marks_periods(control: Floats, groups: list[Ints]) -> bool:
    """Whether each unit has each value once, as it has each year: prices may rise past all."""
    codes = pd.factorize(control)[0]
    return any(
        codes.max() < np.bincount(unit).max() and tell_rows_apart(unit, codes) for unit in groups
    )


def _is_monotone_in(effect: Floats, cause: Floats, groups: list[Ints]) -> bool:
    """Whether one column is a monotone function of another, beyond what chance could give."""
    if not _top_is_apart(effect, cause):
        return False
    order = np.argsort(cause)
    steps, tied = np.diff(effect[order]), np.diff(cause[order]) == 0
    if steps[tied].any() or ((steps > 0).any() and (steps < 0).any()):
        return False
    # The rows of a unit are alike anyway: that one state in fifty is the highest is no surprise.
    same = len(np.unique(cause)) == len(np.unique(effect))
    rows = [
        np.unique(codes, return_index=True)[1]
        for codes in groups
        if not same and not varies_within(codes, effect).any()
    ]
    return min(map(_surprise, [effect, *(effect[some] for some in rows)])) > SURPRISE


def _surprise(values: Floats) -> float:
    """The logarithm of the number of ways in which some values can be ordered."""
    return gammaln(len(values) + 1) - gammaln(np.unique(values, return_counts=True)[1] + 1).sum()


def _marks_few(control: Floats) -> bool:
    counts = np.unique(control, return_counts=True)[1]
    return len(counts) == 2 and bool(counts.min() <= _ONE_UNIT * len(control))


def _copy(control: str, role: str, name: str) -> IdentificationError:
    return IdentificationError(
        f"The control `{control}` is a copy or a transform of the {role} `{name}`. If it was made "
        f"from `{name}`, remove it from the part after `|`. If it marks groups that merely differ "
        f"in `{name}`, removing it would confound: write it inside `C()`, which is taken as long "
        f"as `{name}` varies within the groups."
    )


def _threshold(control: str, role: str, name: str) -> IdentificationError:
    return IdentificationError(
        f"The control `{control}` determines the {role} `{name}`: a threshold separates its "
        "values, so no rows are alike in the one and differ in the other. If a rule assigns "
        f"`{name}` at that threshold, only the effect there is identified: use a regression-"
        f"discontinuity design, `dml.rdd('y ~ {control} | ...', data, cutoff=...)`. Leaving the "
        f"control out is right only if it was computed from `{name}`."
    )


def _marks_extremes(control: str, outcome: str) -> DMLWarning:
    return DataWarning(
        f"The control `{control}` marks exactly the most extreme values of the outcome "
        f"`{outcome}`. That is harmless if it stands for a unit or a period. If it was made from "
        "the outcome it biases the estimate: remove it."
    )
