"""Several results side by side, as in a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import OptionError, quoted, suggest
from ..options import check_whole
from .markup import Grid, Report, formatter

STARS = (0.1, 0.05, 0.01)


@dataclass(frozen=True, repr=False)
class Table(Report):
    """A table with ``as_text``, ``as_html``, ``as_latex``, ``as_markdown`` and ``as_frame``."""

    def as_frame(self) -> pd.DataFrame:
        """The cells, as text."""
        header, rows = self.grids[0].header, self.grids[0].rows
        cells = [[cell.strip() for cell in row[1:]] for row in rows]
        return pd.DataFrame(
            cells, index=[row[0] for row in rows], columns=[name.strip() for name in header[1:]]
        )


def table(
    results: Any,
    *,
    stars: bool | Sequence[float] = False,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    digits: int | None = None,
    title: str = "",
) -> Table:
    """Set results side by side, each estimate over its standard error.

    Parameters
    ----------
    results : list or dict
        Ours, or any with statsmodels' ``params``, ``bse``, ``pvalues`` and ``nobs``. A dict's keys
        head the columns.
    stars : bool or list of float
        Mark p-values below 0.1, 0.05 and 0.01, or below up to three levels of your own.
    labels : dict
        Other text for any parameter, outcome or column. Parameters with one label share a row.
    keep : list of str
        Show only these parameters, in this order. ``"d"`` also keeps ``d[T.yes]``.
    digits : int
        Decimals. By default each row shows three figures of its smallest standard error.
    title : str

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.make_irm()
    >>> fits = {"PLR": dml.plr("y ~ d | .", data), "ATE": dml.irm("y ~ d | .", data)}
    >>> latex = dml.table(fits, stars=True, labels={"d": "Training"}).as_latex()
    """
    columns, renames = _columns(results), dict(labels or {})
    levels = sorted(STARS if stars is True else stars or (), reverse=True)
    if len(levels) > 3 or not all(0 < level < 1 for level in levels):
        raise OptionError("`stars` takes up to three p-values between 0 and 1.")
    if digits is not None:
        check_whole("digits", digits, 0, 15)
    cells = _cells(columns, renames, [keep] if isinstance(keep, str) else keep)
    rows = []
    for label, found in cells.items():
        errors = [se for _, se, _ in found.values() if se > 0]
        show = (
            formatter(min(errors, default=1.0), 3) if digits is None else formatter(1.0, digits + 1)
        )
        marks = {name: "*" * sum(p < level for level in levels) for name, (*_, p) in found.items()}
        # The padding lines up the last digits in fixed-width text.
        room = max(1, len(levels))
        rows.append(
            [
                label,
                *(show(found[c][0]) + marks[c].ljust(room) if c in found else "" for c in columns),
            ]
        )
        rows.append(
            [
                "",
                *(f"({show(found[c][1])}" + ")".ljust(room) if c in found else "" for c in columns),
            ]
        )
    footer = _footer(list(columns.values()), renames, " " * max(1, len(levels)))
    notes = ["Standard errors in parentheses."]
    notes[0] += "".join(
        f" {'*' * (k + 1)} p < {level:g}{',.'[k == len(levels) - 1]}"
        for k, level in enumerate(levels)
    )
    for name, result in columns.items():
        notes += [f"Warning, {name}: {text}" for text in getattr(result, "warnings", ())]
    header = ["", *(renames.get(name, name) + " " * max(1, len(levels)) for name in columns)]
    return Table(title, [Grid(header, rows + footer, rules=[len(rows)])], notes)


def _columns(results: Any) -> dict[str, Any]:
    if not isinstance(results, Mapping):
        listed = results if isinstance(results, list | tuple) else [results]
        results = {f"({k + 1})": result for k, result in enumerate(listed)}
    needed = ("params", "bse", "pvalues", "nobs")
    if not results or not all(hasattr(r, name) for r in results.values() for name in needed):
        raise OptionError(f"`table` needs one or more results, each with {quoted(needed)}.")
    return {str(name): result for name, result in results.items()}


def _cells(
    columns: Mapping[str, Any], renames: Mapping[str, str], keep: Sequence[str] | None
) -> dict[str, dict[str, tuple[float, float, float]]]:
    """For each row's label and each column, the estimate, its error and its p-value."""
    frames = {
        column: pd.DataFrame({"coef": r.params, "se": r.bse, "p": r.pvalues}).rename(index=str)
        for column, r in columns.items()
    }
    names = list(dict.fromkeys(name for frame in frames.values() for name in frame.index))
    cells: dict[str, dict[str, tuple[float, float, float]]] = {}
    for name in keep or ():
        if name not in {x for whole in names for x in (whole, whole.split("[")[0])}:
            raise OptionError(f"No result has a parameter `{name}`.{suggest(name, names)}")
    for name in (
        [x for kept in keep for x in names if kept in (x, x.split("[")[0])] if keep else names
    ):
        row = cells.setdefault(renames.get(name, name), {})
        for column, frame in frames.items():
            if name in frame.index:
                if column in row:
                    raise OptionError(
                        f"Two parameters of `{column}` are labelled `{renames.get(name, name)}`."
                    )
                row[column] = tuple(frame.loc[name])
    return cells


def _footer(results: Sequence[Any], renames: Mapping[str, str], padding: str) -> list[list[str]]:
    records = [getattr(result, "_record", None) for result in results]
    outcomes = [str(getattr(getattr(r, "model", None), "endog_names", "")) for r in results]
    lines = {
        "Outcome": [renames.get(outcome, outcome) for outcome in outcomes],
        "Estimand": [record.estimand if record else "" for record in records],
        "Learner": [_learner(record.facts["Learner"]) if record else "" for record in records],
        "Observations": [f"{int(result.nobs):,}" for result in results],
        "Clusters": [f"{r.df + 1:,.0f}" if r and np.isfinite(r.df) else "" for r in records],
    }
    return [
        [label, *(cell + padding for cell in line)] for label, line in lines.items() if any(line)
    ]


def _learner(label: str) -> str:
    return "by role" if label.startswith("outcome: ") else label.split("(")[0].split(" on ")[0]
