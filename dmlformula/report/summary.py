"""The summary of one fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..estimation.record import Diagnostic, Record
from .head import head_lines, shown_count
from .markup import Grid, Report, formatter
from .rules import rule_grid

LISTED_NUISANCES = 8


def summarise(record: Record, table: pd.DataFrame, alpha: float, details: bool) -> Report:
    """Lay out a fit, given its table of coefficients."""
    grids = [Grid([], list(head_lines(record, alpha, details).items()), stubs=2)]
    if record.rule is not None:
        grids.append(rule_grid(record.rule, record.se.max()))
    grids.append(_coefficients(table, [shown_count(df) for df in record.df_params]))
    if record.estimand.exponentiated:
        grids.append(_exponentiated(table, record.estimand.exponentiated))
    if record.diagnostics and record.method.splits.kind != "none":
        # A stack's members are the rows that have a weight.
        grids.append(_nuisances([x for x in record.diagnostics if details or np.isnan(x.weight)]))
    notes = [
        *(f"Warning: {text}" for text in record.warnings),
        *(f"Note: {text}" for text in (*record.caveats, *record.notes)),
    ]
    return Report(f"Double machine learning: {record.title}", grids, notes)


def _coefficients(table: pd.DataFrame, df: Sequence[str]) -> Grid:
    """The table as text, with the degrees of freedom if they differ between its rows."""
    rows, typical = [], table["std err"].median()
    for name, (coef, se, t, p, low, high) in zip(table.index, table.to_numpy(), strict=True):
        # Rows share their decimals, unless one is on another scale.
        show = formatter(typical if typical / 10 < se < typical * 1000 or se == 0 else se)
        fixed = formatter(1.0)
        rows.append([name, show(coef), show(se), fixed(t), fixed(p), show(low), show(high)])
    if len(set(df)) == 1:
        return Grid(["", *table.columns], rows)
    return Grid(
        ["", *table.columns, "df"], [[*row, own] for row, own in zip(rows, df, strict=True)]
    )


def _exponentiated(table: pd.DataFrame, words: str) -> Grid:
    rows = []
    for name, (coef, se, _, _, low, high) in zip(table.index, table.to_numpy(), strict=True):
        with np.errstate(over="ignore"):
            values = np.exp([coef, low, high])
        rows.append([name, *map(formatter(se * values[0]), values)])
    return Grid([words, "exp(coef)", *table.columns[-2:]], rows)


def _nuisances(diagnostics: Sequence[Diagnostic]) -> Grid:
    frame: Any = pd.DataFrame(diagnostics)
    if frame["nuisance"].nunique() > LISTED_NUISANCES:
        counts = frame.groupby("role")["nuisance"].transform("nunique")
        frame["nuisance"] = frame["role"] + " (mean of " + counts.astype(str) + ")"
        frame = frame.groupby(["nuisance", "role", "learner"], sort=False).mean().reset_index()
    rows, share = [], formatter(1.0)
    for row in frame.itertuples():
        member = not np.isnan(row.weight)
        # A stack's members are listed beneath it, so its own label need not repeat them.
        label = f"  {row.learner}" if member else row.learner.split("(")[0]
        rows.append(
            [
                "" if member else row.nuisance,
                label[:32],
                formatter(row.rmse)(row.rmse),
                share(row.r2),
                share(row.weight),
            ]
        )
    header = ["Nuisance", "Learner", "Held-out RMSE", "R-squared", "Weight"]
    count = len(header) - int(frame["weight"].isna().all())
    return Grid(header[:count], [row[:count] for row in rows], stubs=2)
