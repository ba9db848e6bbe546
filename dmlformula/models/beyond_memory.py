"""A fit on a dask frame or on Parquet files, and what it must refuse."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import pandas as pd

from ..crossfit.splits import fold_columns
from ..data.build import build_design
from ..data.checks.small_samples import thin_levels
from ..data.design import Design
from ..data.factors import MOST_DUMMIES, lies_within
from ..data.reading import Call, Reading
from ..data.rows import many_dropped
from ..errors import DMLWarning, IdentificationError, OptionError, quoted
from ..estimation.engine import Run, run_together
from ..estimation.record import Record
from ..formula.parser import Formula
from ..frames.source import Source, tidy_header
from ..learning.base import Learner
from ..learning.composite import WithControls
from ..learning.registry import has_known, walk, with_known_values
from ..learning.simple import Known
from ..options import Options
from ..partitioned.coding import Coding
from ..partitioned.keys import FoldRule
from ..partitioned.partitions import Partitions
from ..partitioned.passes import Passes
from ..partitioned.replay import Learned, Scorer
from ..partitioned.scan import Scan
from ..partitioned.survey import Survey, joined, survey
from ..partitioned.teaching import Teaching
from ..postestimation.diagnostics import fit_warnings
from ..results.results import Results, results_of
from ..runtime.caller import warn_caller
from .steps import call_of, design_of, record_of

if TYPE_CHECKING:
    from .model import Model

_SAMPLE_ROWS, _SAMPLE_VALUES = 1_000_000, 25_000_000
_MOST_ASSIGNED = 20
"""The sums grow as the fourth power of the treatments and instruments."""


@dataclass
class PartitionedFit:
    """A call whose data are partitions."""

    model: Model
    text: str
    formula: Formula
    partitions: Partitions
    options: Options
    learner_sets: list[dict[str, Learner]]

    @property
    def _learners(self) -> list[Learner]:
        return [x for roles in self.learner_sets for own in roles.values() for x in walk(own)]

    @property
    def _n_rows(self) -> int:
        return sum(self.partitions.lengths)

    def _sample_size(self, width: int) -> int:
        return self.options.sample_size or min(_SAMPLE_ROWS, _SAMPLE_VALUES // width)

    def in_memory(self) -> pd.DataFrame | None:
        """All the rows, if they are no more than the sample would be."""
        partitions, columns = self.partitions, self.partitions.shared
        if self._n_rows > self._sample_size(len(columns)):
            self._refuse_options()
            if self._n_rows > self._sample_size(len(columns := self._used(self._reading()))):
                return None
        elif len(columns) < len(partitions.columns):
            columns = list(dict.fromkeys([*columns, *self._used(self._reading())]))
        passes = Passes(
            replace(partitions, keep_order=True), columns, replace(self.options, progress=False)
        )
        frame = joined(passes.total("Reading", lambda frame: [frame], list.__add__))
        index = [name for name in partitions.index if name in frame]
        return frame.set_index(index) if index else frame

    def _refuse(self, what: str, reason: str = "it needs all the rows at once") -> NoReturn:
        raise OptionError(
            f"The data have {self._n_rows:,} rows, more than are held in memory, and {what} cannot "
            f"be done by partitions: {reason}. If the rows do fit, pass them as one frame or "
            f"set `sample_size={self._n_rows}`."
        )

    def _refuse_options(self) -> None:
        options, learners = self.options, self._learners
        if what := self.model.needs_all_rows:
            self._refuse(what, "only the usual scores of `plr`, `pliv`, `irm` and `iivm` add up")
        known = [x.values for x in learners if isinstance(x, Known)]
        known = [x for own in known for x in (own if isinstance(own, list | tuple) else [own])]
        folds = [] if options.folds is None else fold_columns(options.folds) or [options.folds]
        given = [*options.clusters, *folds, options.weights, *known]
        for applies, what, *reason in (
            (
                self.model.index or self.model.reshape,
                "`unit`, `time` and `hac`",
                "they need the rows in order",
            ),
            (
                options.absorb is not None,
                "`absorb`",
                f"a factor of up to {MOST_DUMMIES} levels can be a control, as `C(name)`",
            ),
            (options.clusters[1:], "two-way clusters", "they need a sum for each pair of clusters"),
            (options.method == "dml1", "`method='dml1'`", "only the pooled equation is added up"),
            (
                options.missing == "indicator",
                "`missing='indicator'`",
                "it needs the medians. Write `I(x.fillna(0)) + I(x.isna())`",
            ),
            (self.learner_sets[1:], "`compare`", "fit each learner in turn"),
            (
                any(isinstance(x, WithControls) for x in learners),
                "`with_controls`",
                "all learners get the formula's controls",
            ),
            (
                any(has_known(x) and not isinstance(x, Known) for x in learners),
                "`Known` in a stack",
                "give it a role of its own",
            ),
            (
                not all(isinstance(x, str | int | float | None) for x in given),
                "an array or a splitter",
                "give `cluster`, `weights`, `folds` and `Known` as columns' names",
            ),
        ):
            if applies:
                self._refuse(what, *reason)

    def _reading(self) -> Reading:
        """The call on the first partition, to which the columns that it lacks are added."""
        head = self.partitions.head()
        head = head.assign(**{x: 0.0 for x in self.partitions.columns if x not in head})
        call = call_of(self.model, self.formula, head, self.options, self._learners)
        return Reading(replace(call, reserved=[*call.reserved, *self.partitions.index]))

    def _used(self, reading: Reading) -> list[str]:
        """The columns that the call reads."""
        used = {name for x in reading.terms.expressions.values() for name in x.reads}
        used |= {column.name for column in reading.other_columns} | {*reading.call.reserved}
        return [x for x in self.partitions.columns if used & {str(x), tidy_header(x)}]

    def _call(self, reading: Reading) -> Call:
        """The call as workers get it: without rows, and with what it uses of the caller's."""
        expressions = reading.terms.expressions.values()
        for x in expressions:
            if x.shifts or x.from_caller:
                self._refuse(f"`{x.label}`", "it is no function of one row's columns")
        scope = {name: value for x in expressions for name, value in x.constants.items()}
        return replace(reading.call, source=Source({}), scope=scope)

    def _sample(self, call: Call, found: Survey) -> Design:
        call = replace(call, source=Source(found.sample(call)), is_sample=True)
        # Factors are left to the learners, as their effects cannot be removed in the sample.
        model = replace(self.model, absorbs=False)
        self._refuse_design(build_design(call, model))
        design = design_of(model, call, self.options, self._learners)
        thin = {str(warning) for warning in thin_levels(design)}
        kept = [x for x in design.account.warnings if str(x) not in thin]
        said = (type(x)(f"In the sample of {design.n:,} rows: {x}") for x in kept)
        dropped = many_dropped(1 - found.complete / self._n_rows, found.gaps)
        design = design.accounting(
            n_missing=self._n_rows - found.complete, warnings=(*dropped, *said), n_clusters=()
        )
        return design.leaving_out(found.complete - found.used, "of weight zero are left out")

    def _refuse_design(self, sample: Design) -> None:
        for part, encoder in sample.variables.encoders.items():
            if part in "yd" and (label := encoder.learned_from_rows):
                self._refuse(
                    f"`{label}`",
                    "it would take its figures from the sample, and so change what the estimate "
                    "means. Write them out, as in `I((x - 3.2) / 1.5)` or `x + I(x**2)`",
                )
            if label := encoder.depends_on_other_rows:
                self._refuse(
                    f"`{label}`", "it depends on all the rows. Write out the figures that it needs"
                )
        for name, factor in sample.factors.items():
            if factor.n_levels > MOST_DUMMIES or sample.x.sparse is not None:
                self._refuse(f"`{name}`", f"a factor can have at most {MOST_DUMMIES} levels")
            if any(lies_within(factor.codes, cluster) for cluster in sample.clusters):
                self._refuse(
                    f"`{name}`", "its levels lie within clusters, so they are fixed effects"
                )
        if (
            self.model.roles["treatment"] == "any"
            and len(sample.treatments + sample.instruments) > _MOST_ASSIGNED
        ):
            self._refuse(
                f"over {_MOST_ASSIGNED} treatments and instruments", "their sums are too many"
            )

    def results(self) -> Results:
        """Draw the sample, learn the nuisances, and add up the score."""
        reading, options = self._reading(), replace(self.options, learner=None)
        call, passes = self._call(reading), Passes(self.partitions, self._used(reading), options)
        found = survey(passes, call, self._sample_size(len(passes.columns)))
        try:
            scan = self._learned(passes, call, found)
        except IdentificationError as error:
            raise IdentificationError(
                f"In a random sample of the {found.used:,} rows, whose `sample_size` you can "
                f"raise: {error}"
            ) from error
        splits, n_units, rare = scan.whole()
        record = record_of(self.model, self.text, scan.run, splits, found.used)
        record = _on_all_rows(record, scan, n_units)
        warnings: list[DMLWarning] = [*scan.run.design.account.warnings, *rare]
        warnings += fit_warnings(scan.run, splits, record, self.model.narrower)
        warn_caller(warnings)
        return results_of(replace(record, warnings=[*map(str, warnings)]), scan)

    def _learned(self, passes: Passes, call: Call, found: Survey) -> Scan:
        sample, (learners,), options = self._sample(call, found), self.learner_sets, passes.options
        rule, coding = (
            FoldRule.of(sample, options),
            Coding.of(call, sample, found.weight / found.used),
        )
        scorers = [
            Scorer(coding, rule, self.model.score, learners, options, rep, Learned())
            for rep in range(rule.n_rep)
        ]
        run = Run(
            sample,
            self.model.score,
            {role: with_known_values(x, sample.values) for role, x in learners.items()},
            options,
            rule.splitter(sample),
            crossfit=partial(Teaching, passes, scorers),
        )
        return Scan(passes, scorers, run, run_together([run], local=True)[0])


def _on_all_rows(record: Record, scan: Scan, n_units: int) -> Record:
    """The record with the clusters of all rows, and with what the sample was used for."""
    clusters = [(name, n_units) for name, _ in record.method.clusters]
    return replace(
        record,
        method=replace(record.method, clusters=clusters),
        df=n_units - 1.0 if clusters else record.df,
        notes=[*_notes(scan), *record.notes],
    )


def _notes(scan: Scan) -> Iterator[str]:
    sample, names = scan.run.design, sorted(set(scan.scorers[0].learned.from_sample))
    drawn = f"a random sample of {sample.n:,} rows"
    learned = (
        f"The learners of {quoted(names)} saw {drawn}" if names else "The learners saw all rows"
    )
    yield (
        f"The score was added up over {len(scan.passes.partitions.lengths):,} partitions. "
        f"{learned}; their errors and the checks of the data are from {'it' if names else drawn}."
    )
    if sample.large_factors:
        yield f"Learned as dummies, not removed as fixed effects: {quoted(sample.large_factors)}."
