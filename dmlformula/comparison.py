"""One model with several learners, on the same splits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from .engine import Candidates
from .errors import OptionError, check_choice
from .learning.composite import Best, Stack
from .learning.registry import ROLES, resolve
from .models import MODELS
from .report.markup import confidence
from .report.tables import Table, table
from .results import Results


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
        from .report import plots

        record = next(iter(self.values()))._record
        name = record.pick(parameter)[1]
        rows = self.summary_frame(alpha).xs(name, level="parameter").to_numpy()
        label = f"Effect of {name} on {record.outcome}, with {confidence(alpha)} interval"
        return plots.coefficients(list(self), rows[:, 0], rows[:, -2:], label, ax)


def compare(
    model: Callable[..., Results] | str,
    formula: str,
    data: Any,
    learners: Sequence[Any] | Mapping[str, Any] = ("lasso", "forest", "boosting"),
    ensembles: bool = True,
    **options: Any,
) -> Comparison:
    """Fit a model with each of several learners on the same splits, and no learner twice.

    Parameters
    ----------
    model : function or its name
        Such as ``dml.plr`` or ``"irm"``.
    formula, data, **options
        As for that model.
    learners : list or dict
        Anything that ``learner=`` takes. A dict's keys name the columns.
    ensembles : bool
        Add the columns "stack" and "best", made from the same predictions.

    Examples
    --------
    >>> import dmlformula as dml
    >>> list(dml.compare(dml.plr, "y ~ d | .", dml.datasets.make_plr(), ["lasso", "tree"]))
    ['lasso', 'tree', 'stack', 'best']
    """
    if "learner" in options or not isinstance(learners, Mapping | list | tuple) or not learners:
        raise OptionError("`compare` takes a list or a dict of one or more learners as `learners`.")
    if isinstance(model, str):
        check_choice("model", model, MODELS)
        model = MODELS[model]
    named = dict(learners) if isinstance(learners, Mapping) else {}
    for given in () if named else learners:
        named[_unused("by role" if isinstance(given, Mapping) else resolve(given).label, named)] = (
            given
        )
    if ensembles and len(named) > 1:
        by_role = {
            role: [x.get(role, "auto") if isinstance(x, Mapping) else x for x in named.values()]
            for role in ROLES
        }
        for mixture in (Stack, Best):
            named[_unused(mixture.name, named)] = {
                role: mixture(members) for role, members in by_role.items()
            }
    candidates = Candidates(list(named.values()))
    model(formula, data, learner=candidates, **options)
    return Comparison(dict(zip(map(str, named), candidates.results, strict=True)))


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    return next(
        x for x in (name, *(f"{name} ({k + 2})" for k in range(len(taken)))) if x not in taken
    )
