"""One model's results under several learners."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ..report.markup import confidence
from ..report.tables import Table, table
from .results import Results
lazy from ..report import plots


class Comparison(Mapping[str, Results]):
    """Results by learner. The ``as_...`` methods take the options of ``dml.table``."""

    def __init__(self, results: Mapping[str, Results]) -> None:
        self._results = dict(results)

    def __getitem__(self, name: str) -> Results:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def summary(self, **options: Any) -> Table:
        """The estimates side by side."""
        return table(self, **options)

    def as_text(self, **options: Any) -> str:
        """The table as fixed-width text."""
        return self.summary(**options).as_text()

    def as_html(self, **options: Any) -> str:
        """The table as HTML."""
        return self.summary(**options).as_html()

    def as_latex(self, label: str | None = None, bare: bool = False, **options: Any) -> str:
        """The table as LaTeX that needs the booktabs package; see ``Table.as_latex``."""
        return self.summary(**options).as_latex(label, bare)

    def as_markdown(self, **options: Any) -> str:
        """The table as Markdown."""
        return self.summary(**options).as_markdown()

    def as_frame(self, **options: Any) -> pd.DataFrame:
        """The table's cells, as text."""
        return self.summary(**options).as_frame()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Every learner's table of coefficients, by learner and parameter."""
        frames = {name: result.summary_frame(alpha) for name, result in self.items()}
        return pd.concat(frames, names=["learner", "parameter"])

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The held-out RMSE of each nuisance, with a column for each learner."""
        own = {name: r.diagnostics[r.diagnostics["weight"].isna()] for name, r in self.items()}
        return pd.DataFrame(
            {name: rows.set_index("nuisance")["rmse"] for name, rows in own.items()}
        )

    def plot(self, ax: Any = None, parameter: str | None = None, alpha: float = 0.05) -> Any:
        """One parameter's estimate and interval under each learner."""
        record = next(iter(self.values()))._record
        name = record.pick(parameter)[1]
        rows = self.summary_frame(alpha).xs(name, level="parameter").to_numpy()
        label = f"{record.quantity_of(name)}, with {confidence(alpha)} interval"
        return plots.coefficients(list(self), rows[:, 0], rows[:, -2:], label, ax)
