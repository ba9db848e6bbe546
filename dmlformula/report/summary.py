"""The summary of one fit."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary as statsmodels_summary
from statsmodels.iolib.table import SimpleTable

from ..estimation.record import Diagnostic, Record
from ..inference.instruments import WEAK_F
from ..postestimation import first_stage
from .markup import Grid, Report, confidence, formatter

LISTED_CONTROLS = 30
LISTED_COLUMNS = 12
LISTED_NUISANCES = 8


class Summary(statsmodels_summary.Summary):
    """A statsmodels ``Summary`` whose HTML and LaTeX escape the user's text."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._layout = report
        self.tables = [
            SimpleTable([list(row) for row in grid.rows], list(grid.header) or None)
            for grid in report.grids
        ]
        self.extra_txt = "\n".join(report.notes) or None

    @property
    def _report(self) -> Report:
        return replace(self._layout, notes=(self.extra_txt or "").splitlines())

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        """Add lines beneath the tables. The warnings and notes stay."""
        self.extra_txt = "\n".join([*self._report.notes, *etext])

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        """Fixed-width text."""
        return self._report.as_text()

    def as_html(self) -> str:
        """An HTML fragment."""
        return self._report.as_html()

    def as_latex(self) -> str:
        """LaTeX that needs the booktabs package."""
        return self._report.as_latex()

    def as_csv(self) -> str:
        """Comma-separated values."""
        report, text = self._report, io.StringIO()
        rows = [row for grid in report.grids for row in (grid.header, *grid.rows) if row]
        lines = [[report.title], *rows, *([note] for note in report.notes)]
        csv.writer(text, lineterminator="\n").writerows(lines)
        return text.getvalue()

    def as_markdown(self) -> str:
        """GitHub-flavoured Markdown."""
        return self._report.as_markdown()


def summarise(record: Record, table: pd.DataFrame, alpha: float) -> Summary:
    """Lay out a fit, given its table of coefficients."""
    counts = {
        "trimmed": record.n_trimmed,
        "left out, as noted below": record.n_left_out,
        "dropped for missing values": record.n_missing,
    }
    dropped = ", ".join(f"{n:,} {why}" for why, n in counts.items() if n) or "none dropped"
    facts = {
        "Outcome": record.outcome,
        "Estimand": record.facts["Estimand"],
        "Observations": f"{record.nobs:,} ({dropped})",
        "Controls": _listed(record.controls),
        **({"Instruments": _listed(record.instruments)} if record.instruments else {}),
        **record.facts,
        **_instrument_facts(record, alpha),
    }
    grids = [Grid([], list(facts.items()), stubs=2), _coefficients(table)]
    if record.diagnostics and not record.facts["Cross-fitting"].startswith("none"):
        grids.append(_nuisances(record.diagnostics))
    notes = [
        *(f"Warning: {text}" for text in record.warnings),
        *(f"Note: {text}" for text in (*record.caveats, *record.notes)),
    ]
    return Summary(Report(f"Double machine learning: {record.title}", grids, notes))


def _listed(names: Sequence[str]) -> str:
    """Names, with a long run of one term's columns as a count."""
    entries: list[str] = []
    for term, group in groupby(names, lambda name: re.sub(r"\[[^]]*\]", "", name)):
        own = list(group)
        entries += own if len(own) <= LISTED_COLUMNS else [f"{term} ({len(own):,} columns)"]
    shown = ", ".join(entries[:LISTED_CONTROLS]) or "none"
    return shown + f", ... ({len(names):,} in all)" * (len(entries) > LISTED_CONTROLS)


def _coefficients(table: pd.DataFrame) -> Grid:
    rows, typical = [], table["std err"].median()
    for name, (coef, se, t, p, low, high) in zip(table.index, table.to_numpy(), strict=True):
        # Rows share their decimals, unless one is on another scale.
        show = formatter(typical if typical / 10 < se < typical * 1000 or se == 0 else se)
        fixed = formatter(1.0)
        rows.append([name, show(coef), show(se), fixed(t), fixed(p), show(low), show(high)])
    return Grid(["", *table.columns], rows)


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


def _instrument_facts(record: Record, alpha: float) -> dict[str, str]:
    """The first stage and, where it is weak, the confidence set that does not rest on it."""
    if not record.first_stages:
        return {}
    f = first_stage.strength(record)["F"]
    facts = {"First stage": ", ".join(f"F = {x:,.1f} for {name}" for name, x in f.items())}
    if len(f) == 1 and f.min() < WEAK_F:
        show, pieces = formatter(record.se[0]), first_stage.anderson_rubin(record, alpha)
        union = " or ".join(f"[{show(low)}, {show(high)}]" for low, high in pieces) or "empty"
        facts["Robust set"] = f"{union} (Anderson-Rubin, {confidence(alpha)})"
    return facts
