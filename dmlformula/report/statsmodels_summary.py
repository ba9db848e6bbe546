"""A report as the class that statsmodels' users know. Importing that takes some time."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace

from statsmodels.iolib import summary as statsmodels_summary
from statsmodels.iolib.table import SimpleTable

from .markup import Report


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
