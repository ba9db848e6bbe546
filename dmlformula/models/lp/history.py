"""A series' past as controls, and its future as the outcomes of local projections."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...arrays import Floats, Ints, varies_within
from ...data.checks.small_samples import FEW_CLUSTERS
from ...data.controls import Controls, with_columns
from ...data.design import Design
from ...data.factors import Grouping
from ...data.periods import in_time, periods_of
from ...errors import DataError, FormulaError, counted
from ...fixed_effects.blocks import blocks_of
from ...fixed_effects.checks import check_identified
from ...fixed_effects.effects import Effects
from ...fixed_effects.removal import Absorbed, dummies_of, inflation, levels_of, without_columns
from ...limits import check_size

_PERSISTENT = 0.2
"""A series whose changes have under this share of its variance has an autocorrelation over 0.9.
Its lags all but repeat each other, so learners see the newest and the changes before it."""
_LEAST_ROWS, _LEAST_PERIODS = 10, 4


@dataclass(frozen=True, eq=False)
class Future:
    """The layout of local projections.

    Attributes
    ----------
    outcomes : ndarray
        ``(horizons, n)``, NaN where a row's outcome is not seen.
    linear : ndarray
        The controls that are removed by least squares.
    factors : list of Grouping
        The fixed effects.
    unit : ndarray or None
        In a panel, whose rows are sorted by unit and time.
    """

    outcomes: Floats
    linear: Floats
    factors: list[Grouping]
    unit: Ints | None


@dataclass(frozen=True)
class Projections:
    """What the user asked for."""

    horizons: int
    lags: int
    hac: int | None
    time_effects: bool | None

    def __call__(self, design: Design) -> Design:
        if shift := next(iter(design.variables.by_row), None):
            raise FormulaError(f"`{shift}` reads neighbouring rows. Use `lag`, `lead` or `diff`.")
        if leads := [name for name, lag in design.variables.past_outcomes.items() if lag < 0]:
            raise FormulaError(f"`{leads[0]}` is a later outcome, which `lp` is to explain.")
        given, design = design, self._with_dependence(self._with_lags(design))
        design = design.leaving_out(
            given.n - design.n, "lack some lag, and serve only as the past of others"
        )
        factors, weights = self._factors(design), design.row_weights
        effects = Effects(blocks_of(factors, weights), weights)
        # Beyond a third of the rows, only the series' own past enters unshrunk.
        own = [name in design.variables.past_outcomes for name in design.x.names]
        few = 3 * design.x.shape[1] <= design.n
        linear = design.x.dense if few else design.x.select(np.array(own, dtype=bool)).dense
        roles = np.column_stack([design.y, design.d, design.z])
        check_identified(design, effects.absorb(roles), effects.absorb(linear))

        unit = factors[0].codes if "unit" in design.index.panel else None
        outcomes = np.array([self._outcome(design, -h) for h in range(self.horizons + 1)])
        self._check_length(outcomes, unit, linear.shape[1] + len(design.treatments))
        if self.lags:
            outcomes -= self._outcome(design, 1)
        scale = inflation(effects, range(len(effects.blocks) if factors else 0), design.clusters)
        return replace(
            design,
            y=outcomes[0],
            layout=Future(outcomes, linear, factors, unit),
            absorbed=Absorbed(None, scale, levels_of(factors), given, self),
        )

    @staticmethod
    def _outcome(design: Design, back: int) -> Floats:
        rows = design.source.timeline.rows_before(back)[design.rows]
        return np.append(design.index.outcomes, np.nan)[rows]

    def _with_lags(self, design: Design) -> Design:
        """The rows whose past is known, with that past among every learner's controls."""
        # Before any work, so that a horizon beyond the data is what the error names.
        design.source.timeline.rows_before(-self.horizons)
        columns = (self.lags + 1) * (design.x.shape[1] + 3) + self.horizons
        check_size("lags and leads", design.n, columns, design.n * columns)
        place = np.full(len(design.source) + 1, -1)
        place[design.rows] = np.arange(design.n)
        timeline = design.source.timeline
        earlier = place[[timeline.rows_before(k)[design.rows] for k in range(self.lags + 1)]]
        kept = np.flatnonzero((earlier >= 0).all(axis=0))
        if len(kept) < _LEAST_ROWS:
            raise DataError(
                f"Only {len(kept)} rows have {counted(self.lags, 'lag')}. Lower `lags`."
            )
        unit = design.index.panel["unit"].codes if "unit" in design.index.panel else 0 * place[:-1]
        past = _Past(earlier[:, kept], unit[kept])
        names = (design.outcome, *design.treatments, *design.instruments)
        own: dict[str, Floats] = {}
        for name, values in zip(names, (design.y, *design.d.T, *design.z.T), strict=True):
            own |= past.columns(name, values, newest=1)
        removed, dummies = (
            dummies_of(design.large_factors.values()),
            dummies_of(design.factors.values()),
        )

        def extended(x: Controls) -> Controls:
            x, added = without_columns(x, removed), dict(own)
            for name, values in zip(x.names, x.dense.T, strict=False):
                added |= {} if name in dummies else past.columns(name, values, newest=0)
            return with_columns(x.take(kept), added)

        controls = {formula: extended(x) for formula, x in design.by_formula().items()}
        variables = design.variables
        made_of = {name: [name] for x in controls.values() for name in x.names}
        variables = replace(
            variables,
            of_controls=made_of | variables.of_controls,
            past_outcomes=variables.past_outcomes | dict.fromkeys(own, 1),
        )
        return replace(design.take(kept).with_view("", controls), variables=variables)

    def _with_dependence(self, design: Design) -> Design:
        """Driscoll and Kraay allow for shocks that units share, but need many periods."""
        panel = design.index.panel
        is_short = len(np.unique(panel["time"].codes)) - self.horizons < FEW_CLUSTERS
        if "unit" in panel and is_short and _varies_by_unit(design) and self.hac is None:
            names = design.variables.clusters or (design.variables.index["unit"],)
            clusters = design.clusters or (pd.factorize(panel["unit"].codes)[0],)
            design = replace(
                design, clusters=clusters, variables=replace(design.variables, clusters=names)
            )
        # Without lags among the controls, the score is correlated as far as the outcomes overlap.
        return in_time(self.hac, design, least=0 if self.lags else self.horizons)

    def _factors(self, design: Design) -> list[Grouping]:
        large, names = list(design.large_factors.values()), design.variables.index
        if "unit" not in names:
            return large
        codes = {"unit": design.index.panel["unit"].codes, "time": periods_of(design)[0]}
        unit, time = (Grouping(pd.factorize(codes[x])[0], names[x], {}) for x in ("unit", "time"))
        by_time = _varies_by_unit(design) if self.time_effects is None else self.time_effects
        own = [unit, time] if by_time else [unit]
        return own + [x for x in large if x.slopes or x.name not in (y.name for y in own)]

    def _check_length(self, outcomes: Floats, unit: Ints | None, regressors: int) -> None:
        seen = ~np.isnan(outcomes)
        enough = seen.sum(axis=1) >= _LEAST_ROWS + 2 * regressors
        need = f"{_LEAST_ROWS + 2 * regressors} rows, for {regressors} regressors"
        if unit is not None:
            enough &= [np.bincount(unit, rows).max() >= _LEAST_PERIODS for rows in seen]
            need += f", and units with {_LEAST_PERIODS} periods"
        if not enough.all():
            raise DataError(
                f"The data are too short for horizon {enough.argmin()}, which needs {need}. Lower "
                "`horizons` or `lags`."
            )


def _varies_by_unit(design: Design) -> bool:
    """Whether each shock differs between the units of some period."""
    time = design.index.panel["time"].codes
    return all(varies_within(time, column).any() for column in (*design.d.T, *design.z.T))


@dataclass(frozen=True, eq=False)
class _Past:
    """``earlier[k]`` holds each row's own, k periods before."""

    earlier: Ints
    unit: Ints

    def columns(self, name: str, values: Floats, newest: int) -> dict[str, Floats]:
        """A variable's lags from the first on, where lag ``newest`` is the latest control."""
        lagged = values[self.earlier]
        if len(lagged) == 1:
            return {}
        means = np.bincount(self.unit, lagged[0]) / np.maximum(np.bincount(self.unit), 1)
        level = lagged[0] - means[self.unit]
        is_persistent = np.var(lagged[0] - lagged[1]) < _PERSISTENT * np.var(level)
        found = {}
        for k in range(1, len(lagged)):
            if is_persistent and k > newest:
                found[_lagged(f"diff({name})", k - 1)] = lagged[k - 1] - lagged[k]
            else:
                found[_lagged(name, k)] = lagged[k]
        return found


def _lagged(name: str, count: int) -> str:
    return f"lag({name}, {count})" if count else name
