"""Several results side by side, as in a paper."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import OptionError, check_choice, quoted, suggest
from ..options import check_whole
from ..postestimation.first_stage import first_stage_table
from .foreign import Fixest, is_fixest
from .head import effective_clusters
from .markup import Grid, Report, escape_latex, formatter, latex_tabular

STARS = (0.1, 0.05, 0.01)
_NEEDED = ("params", "pvalues", "nobs")
_FOOTER = (
    "Outcome",
    "Estimand",
    "Learner",
    "Fixed effects",
    "Weights",
    "Observations",
    "Clusters",
    "Effective clusters",
    "First-stage F",
)


@dataclass(frozen=True, repr=False)
class Table(Report):
    """A table with ``as_text``, ``as_html``, ``as_latex``, ``as_markdown`` and ``as_frame``."""

    def as_latex(self, label: str | None = None, bare: bool = False) -> str:
        """LaTeX that needs the booktabs package.

        Parameters
        ----------
        label : str, optional
            Make it a ``table`` float with this label, and with the title as its caption.
        bare : bool
            Give the ``tabular`` alone, without the title and the notes.
        """
        if bare:
            return latex_tabular(self.grids[0])
        if label is None:
            return super().as_latex()
        if not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
            raise OptionError(f"A `label` takes letters, digits and `_:.-`, unlike {label!r}.")
        head = rf"\begin{{table}}[htbp]\caption{{{escape_latex(self.title)}}}\label{{{label}}}"
        return "\n".join([head, replace(self, title="").as_latex(), r"\end{table}"])

    def as_frame(self) -> pd.DataFrame:
        """The cells, as text."""
        header, rows = self.grids[0].header, self.grids[0].rows
        cells = [[cell.strip() for cell in row[1:]] for row in rows]
        return pd.DataFrame(
            cells, index=[row[0] for row in rows], columns=[name.strip() for name in header[1:]]
        )


def table(
    *results: Any,
    stars: bool | float | Sequence[float] = False,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    digits: int | None = None,
    title: str = "",
    footer: Mapping[str, Sequence[Any] | None] | None = None,
) -> Table:
    """Set results side by side, each estimate over its standard error.

    Parameters
    ----------
    *results : results, or one list or dict of them
        Ours, statsmodels', linearmodels' or pyfixest's. A dict's keys head the columns.
    stars : bool or list of float
        Mark p-values below 0.1, 0.05 and 0.01, or below up to three levels of your own.
    labels : dict
        Other text for any parameter, outcome or column. Parameters with one label share a row.
    keep : list of str
        Show only these parameters, in this order. ``"d"`` also keeps ``d[T.yes]``.
    digits : int
        Decimals. By default each row shows three figures of its smallest standard error.
    title : str
    footer : dict
        Rows beneath the estimates, by label: a cell for each column adds or replaces one, and
        ``None`` leaves one out.

    Examples
    --------
    >>> import dmlformula as dml
    >>> data = dml.datasets.make_irm()
    >>> fits = {"PLR": dml.plr("y ~ d | .", data), "ATE": dml.irm("y ~ d | .", data)}
    >>> latex = dml.table(fits, stars=True, labels={"d": "Training"}).as_latex()
    """
    columns, renames = _columns(results[0] if len(results) == 1 else results), dict(labels or {})
    levels = sorted(STARS if stars is True else np.ravel(stars or ()).tolist(), reverse=True)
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
    below = _footer(list(columns.values()), renames, footer or {}, " " * max(1, len(levels)))
    legend = ", ".join(f"{'*' * k} p < {level:g}" for k, level in enumerate(levels, 1))
    notes = ["Standard errors in parentheses." + (f" {legend}." if levels else "")]
    about: dict[str, list[str]] = {}
    for name, result in columns.items():
        caveats = getattr(getattr(result, "_record", None), "caveats", ())
        for text in (*map(_finding, getattr(result, "warnings", ())), *caveats):
            about.setdefault(_for_readers(text, renames), []).append(renames.get(name, name))
    notes += [f"{', '.join(names)}: {text}" for text, names in about.items()]
    header = ["", *(renames.get(name, name) + " " * max(1, len(levels)) for name in columns)]
    return Table(title, [Grid(header, rows + below, rules=[len(rows)])], notes)


def _finding(warning: str) -> str:
    """A warning without its advice, which follows the first sentence."""
    # A name in backticks may hold a full stop.
    first = re.match(r"(?:`[^`]*`|.)*?(?=\.\s+[A-Z`]|; try |\.?$)", warning, re.DOTALL)
    return f"{first[0]}." if first else warning


def _for_readers(note: str, renames: Mapping[str, str]) -> str:
    """A note with the table's own labels in place of names in backticks."""
    return re.sub(r"`([^`]*)`", lambda name: renames.get(name[1], name[1]), note)


def _columns(results: Any) -> dict[str, Any]:
    if not isinstance(results, Mapping):
        listed = results if isinstance(results, list | tuple) else [results]
        results = {f"({k + 1})": result for k, result in enumerate(listed)}
    if not results:
        raise OptionError("`table` needs one or more results.")
    # Individual effects are shown by their calibration.
    results = {k: x.calibration() if hasattr(x, "calibration") else x for k, x in results.items()}
    results = {k: Fixest.of(x) if is_fixest(x) else x for k, x in results.items()}
    for name, result in results.items():
        if _errors(result) is None or not all(hasattr(result, x) for x in _NEEDED):
            raise OptionError(
                f"The column `{name}` of `table` is a {type(result).__name__}, not a fitted result "
                f"with {quoted(_NEEDED)}, and `bse` or `std_errors`."
            )
    return {str(name): result for name, result in results.items()}


def _errors(result: Any) -> Any:
    return getattr(result, "bse" if hasattr(result, "bse") else "std_errors", None)


def _outcome(result: Any) -> str:
    """The outcome's name, where statsmodels keeps it or where linearmodels does."""
    if isinstance(result, Fixest):
        return result.outcome
    model = getattr(result, "model", None)
    dependent = getattr(model, "dependent", None)
    names = getattr(dependent, "cols", None) or getattr(dependent, "vars", [""])
    return str(getattr(model, "endog_names", names[0]))


def _cells(
    columns: Mapping[str, Any], renames: Mapping[str, str], keep: Sequence[str] | None
) -> dict[str, dict[str, tuple[float, float, float]]]:
    """For each row's label and each column, the estimate, its error and its p-value."""
    frames = {
        column: pd.DataFrame({"coef": r.params, "se": _errors(r), "p": r.pvalues}).rename(index=str)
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


def _footer(
    results: Sequence[Any],
    renames: Mapping[str, str],
    given: Mapping[str, Sequence[Any] | None],
    padding: str,
) -> list[list[str]]:
    columns = [_facts(result, renames) for result in results]
    lines: dict[str, Any] = {label: [own.get(label, "") for own in columns] for label in _FOOTER}
    for label, cells in given.items():
        if cells is None:
            check_choice("footer", label, _FOOTER)
        elif isinstance(cells, str) or len(cells) != len(results):
            raise OptionError(f"The footer row `{label}` needs a list of {len(results)} cells.")
        lines[label] = [] if cells is None else [*map(str, cells)]
    return [
        [label, *(cell + padding for cell in line)] for label, line in lines.items() if any(line)
    ]


def _facts(result: Any, renames: Mapping[str, str]) -> dict[str, str]:
    outcome, record = _outcome(result), getattr(result, "_record", None)
    facts = {"Outcome": renames.get(outcome, outcome), "Observations": f"{int(result.nobs):,}"}
    if record is None:
        groups = getattr(result, "n_groups", None)
        effects = result.fixed_effects if isinstance(result, Fixest) else ()
        return facts | {
            "Fixed effects": ", ".join(renames.get(x, x) for x in effects),
            "Clusters": "" if groups is None else f"{np.min(groups):,}",
        }
    is_clustered = np.isfinite(record.df) and record.method.lags is None
    return facts | {
        "Estimand": record.estimand.abbreviation,
        "Learner": _learner(set(record.method.learners.values())),
        "Fixed effects": ", ".join(renames.get(x, x) for x in record.method.fixed_effects),
        "Weights": record.method.weights,
        "Clusters": f"{record.df + 1:,.0f}" if is_clustered else "",
        "Effective clusters": effective_clusters(record),
        "First-stage F": f"{first_stage_table(record)['F'].min():,.1f}"
        if record.first_stages
        else "",
    }


def _learner(labels: set[str]) -> str:
    """The learner's name, without its settings."""
    return "by role" if len(labels) > 1 else re.split(r"\(| on ", labels.pop())[0]
