"""A fit's passes over all the rows, which give its estimate and its effects by group."""

import pickle
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from ..crossfit.sample import Sample
from ..data.design import Design
from ..errors import DMLWarning, SmallSampleWarning
from ..estimation.engine import Run, Split
from ..estimation.estimate import Estimate
from ..estimation.instruments import examine
from ..estimation.record import Positions, Record
from ..estimation.summed import Summed
from ..estimation.uncertainty import covariance_of, noise_of
from ..inference.covariance import Dependence
from ..inference.instruments import Instruments
from ..inference.rare_events import EVENTS
from ..learning.default import MANY_ROWS, Default
from ..postestimation.diagnostics import unstable
from ..postestimation.heterogeneity import group_strengths
from ..postestimation.moderators import products
from ..runtime.caller import warn_caller
from .groups import Groups
from .passes import Passes
from .replay import Scorer
from .sums import Grouping, GroupSums, Sums, sums_of


@dataclass(frozen=True, eq=False)
class Scan:
    """The partitions, what was learned for each split, and the run and splits of the sample."""

    passes: Passes
    scorers: list[Scorer]
    run: Run
    splits: list[Split]

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (cloudpickle.dumps(vars(self)),)

    @property
    def _beyond_sample(self) -> float:
        """The share of the allowance that counts: all of it, if it would in memory too."""
        drawn, count = self.run.design.n, sum(self.passes.partitions.lengths)
        is_default = isinstance(self.run.learners["outcome"], Default)
        return 1.0 if is_default and drawn > MANY_ROWS else max(0.0, 1 - drawn / count) ** 2

    def _sums(self, grouping: Grouping) -> Iterator[Sums]:
        usual = pd.Series(self.run.design.y[:10_000]).mode().iloc[0]
        for scorer in self.scorers:
            yield self.passes.total("Scoring", partial(sums_of, scorer, grouping, usual), Sums.plus)

    def _solved(
        self, split: Split, sums: Sums, order: list[Hashable]
    ) -> tuple[Split, list[Instruments]]:
        """A split with its parameters in each group, and each group's first stage."""
        by_group, dependence = sums.summed(order, self.run.options.small_sample)
        each = [[summed.solve() for summed in moments] for moments in by_group]
        estimate = Estimate.stack([own for moments in each for own in moments])
        if len(order) > 1:
            by_parameter = np.arange(len(estimate.params)).reshape(len(order), -1).T.ravel()
            picks = np.eye(len(by_parameter))[by_parameter]
            estimate = estimate.transform(estimate.params[by_parameter], picks)
        stages = [
            _first_stage(split.instruments, moments[0], own[0], dependence)
            for moments, own in zip(by_group, each, strict=True)
            if split.instruments
        ]
        split = split._replace(
            params=estimate.params,
            covariance=covariance_of(estimate, Sample(), dependence),
            noise=noise_of(estimate, Sample(), dependence),
            overlaps=sums.overlaps,
            allowance=np.kron(split.allowance, np.eye(len(order))) * self._beyond_sample,
        )
        return split, stages

    def whole(self) -> tuple[list[Split], int, list[DMLWarning]]:
        """The splits on all rows, the number of independent units, and any warning."""
        splits = []
        for split, sums in zip(self.splits, self._sums(_everyone), strict=True):
            split, stages = self._solved(split, sums, [()])
            splits.append(split._replace(instruments=stages[0] if stages else None).allowed())
        return (
            splits,
            sums.groups[()].n_units,
            [*_rare_events(self.run.design, {"": sums.groups[()]})],
        )

    def gate(self, record: Record, by: Any, scope: Mapping[str, Any]) -> Record:
        """The effect within each group, from one more pass for each split."""
        groups = Groups.of(self.run.design, by, scope)
        splits: list[Split] = []
        notes, found = list(record.notes), []
        for split, sums in zip(self.splits, self._sums(groups.rows), strict=True):
            order, names = groups.named(list(sums.groups))
            named = {name: sums.groups[key] for name, key in zip(names, order, strict=True)}
            doubts = [*groups.check(self.run.design, named), *_rare_events(self.run.design, named)]
            split, stages = self._solved(split, sums, order)
            if not splits:
                sizes = [own.rows.sum() for own in named.values()]
                strengths = dict(zip(names, (stage.f.min() for stage in stages), strict=False))
                said, weak = group_strengths(strengths)
                notes += [f"Rows by group: {'; '.join(f'{size:,}' for size in sizes)}.", *said]
                found = doubts[:1] + weak
            splits.append(split._replace(names=tuple(products(record.names, names))).allowed())
        absent = record.nobs + record.n_trimmed - int(sum(sizes))
        record = replace(
            record,
            **self.run.estimates(splits),
            estimand=record.estimand.qualified(f"by {groups.label}"),
            first_stages=(),
            kind="estimates",
            nobs=record.nobs - absent,
            n_missing=record.n_missing + absent,
            notes=notes,
            positions=Positions(blocks=[j for j in range(len(record.names)) for _ in names]),
        )
        warn_caller(found := [*found, *unstable(record)])
        return replace(record, warnings=[*record.warnings, *map(str, found)])


def _restore(state: bytes) -> Scan:
    return Scan(**pickle.loads(state))


def _everyone(design: Design) -> dict[Hashable, slice]:
    return {(): slice(None)}


def _first_stage(
    sampled: Instruments, summed: Summed, solved: Estimate, dependence: Dependence
) -> Instruments:
    found = examine(summed.moment, solved, Sample(), dependence, summed)
    # The few rows do not show that an instrument is a constant, and so has no partial R².
    return replace(found, partial_r2=found.partial_r2 + 0 * sampled.partial_r2)


def _rare_events(design: Design, groups: Mapping[str, GroupSums]) -> Iterator[DMLWarning]:
    arms = design.assigning[1]
    for name, own in groups.items():
        for arm in np.flatnonzero((own.unusual < EVENTS) & (own.rows - own.unusual >= EVENTS)):
            where = [
                *([f"in `{name}`"] if name else []),
                *([f"with `{arms.labels[arm]}`"] if arms else []),
            ]
            yield SmallSampleWarning(
                f"`{design.outcome}` all but never varies in the rows {' '.join(where) or 'used'}, "
                "so the standard error is too small. Fit those rows in memory, which "
                "allows for that."
            )
