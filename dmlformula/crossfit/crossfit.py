"""From a score's requests for nuisances to checked, held-out predictions."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..arrays import Floats, Mask, effective_size
from ..data.controls import Controls
from ..data.design import Design
from ..data.parts import Arms
from ..errors import DataError, DMLWarning, IdentificationError, LearnerError, quoted
from ..fixed_effects.checks import check_overlap
from ..learning.apart import fit_folds_apart, send_folds
from ..learning.base import Job, Learner, Member, Predicted, Predictor, not_probabilities, predict
from ..learning.default import MANY_ROWS, Default
from ..learning.folds import Folds
from ..learning.registry import bind, has_known, walk
from ..options import Options
from ..runtime.workers import Workers
from .arms import in_every_arm, job_in_every_arm
from .overlap import Overlap, bounded, with_level_effects
from .requests import Meaning, Nuisance, Request, probability_of
from .sample import Sample


class SharedWork(NamedTuple):
    """Learners' finished jobs, for several fits on one split.

    If any of the fits gives each role its own learner, all keep the roles apart, or their jobs
    would not match.
    """

    done: dict[Hashable, Any]
    by_role: bool


@dataclass
class Store:
    """A split's predictions, kept so that further scores need not learn them again.

    A user's score may answer otherwise when it is called again, so ``answer`` keeps what it gave.
    """

    folds: Folds
    nuisances: dict[tuple[int, str], Nuisance] = field(default_factory=dict)
    answer: Any = None

    @property
    def nbytes(self) -> int:
        """The memory that the rows take."""
        each = (n.values if n.by_arm is None else n.by_arm for n in self.nuisances.values())
        kept = [self.folds.cell, *each]
        return sum(x.nbytes for x in kept) + (0 if self.answer is None else self.answer.nbytes)


class Target(NamedTuple):
    """One target of a request. Its position counts those that the score asked for before."""

    position: int
    name: str
    target: Floats
    slot: int
    meaning: Meaning | None
    request: Request


@dataclass(eq=False)
class CrossFit:
    """What a score calls for held-out predictions on one split.

    ``fit(request)`` gives one array, and ``fit(first, second, ...)`` a tuple. Asking for several
    at once lets learners share their work.
    """

    has_all_rows: ClassVar[bool] = True
    """False on a sample or a partition of the data, where nothing may be fitted in the sample."""

    design: Design
    learners: Mapping[str, Learner]
    options: Options
    rep: int
    store: Store
    pool: Workers
    shared: SharedWork | None = None
    nuisances: list[Nuisance] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    warnings: list[DMLWarning] = field(default_factory=list)
    """A score may add to these; the first split's are raised."""
    notes: list[str] = field(default_factory=list)
    negligible: set[str] = field(default_factory=set)
    """Nuisances that the score gives so little weight that their quality does not matter."""
    sample: Sample = field(init=False)
    workers: Workers = field(default_factory=Workers)
    """For a score's own tasks. They run in turn, as the order of its requests fixes their seeds."""
    _asked: int = 0
    _with_effects: Floats | None = None
    _propensities: dict[Hashable, Floats] = field(default_factory=dict)
    _own_weights: Floats | None = None
    _known: dict[tuple[str, int], tuple[str, int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        fold = self.folds.labels if self.options.method == "dml1" else None
        self.sample = Sample(self.design.weights, fold, self.design.effects)
        self._own_weights = self.design.weights

    @contextmanager
    def on(self, design: Design) -> Iterator[None]:
        """For a while, learn and solve with other arrays or weights on the same rows."""
        before, sample = self.design, self.sample
        weights, self.design, sample.effects = sample.weights, design, design.effects
        if reweighted := design.weights is not before.weights:
            sample.weights = design.weights
        try:
            yield
        finally:
            self.design, sample.effects = before, before.effects
            sample.weights = weights if reweighted else sample.weights

    @property
    def folds(self) -> Folds:
        """The folds of this split."""
        return self.store.folds

    def overall[T](self, figure: Callable[[], T]) -> T:
        """A figure that must be the same for all rows. Partitions take it from the sample."""
        return figure()

    def __call__(self, *requests: Request) -> Any:
        answers = self.each(requests)
        return answers[0] if len(answers) == 1 else tuple(answers)

    def each(self, asked: Iterable[Request]) -> list[Floats]:
        """The predictions for any number of requests, as a list."""
        requests = list(asked)
        columns = self._columns(requests)
        self._check_known(columns)
        jobs: dict[Hashable, list[Target]] = {}
        for column in columns:
            if (column.position, column.name) not in self.store.nuisances:
                request = column.request
                shares = (
                    request.kind,
                    id(request.rows),
                    id(request.within),
                    request.view,
                    request.by_fold,
                    id(request.arms),
                )
                role = request.role if self.shared and self.shared.by_role else None
                jobs.setdefault((self._learner(request.role), role, *shares), []).append(column)
        self.pool.map(self._learn, jobs.values())
        found = [self.store.nuisances[column.position, column.name] for column in columns]
        self._asked += len(found)
        self.nuisances += found
        values = iter(nuisance.values for nuisance in found)
        return [
            next(values)
            if request.target.ndim == 1
            else np.array([next(values) for _ in request.target.T]).T
            for request in requests
        ]

    def propensities(self, role: str, arms: Arms, *others: Request, divides: Any = None) -> Any:
        """Each arm's held-out probability, shape (n, arms), clipped and trimmed as the user asks.

        ``others`` are fitted alongside and returned first. ``divides`` lists the arms by whose
        probability the score divides, if not all: only those count against overlap.
        """
        if (key := (role, id(arms), str(divides))) in self._propensities:
            return (
                (*self.each(others), self._propensities[key]) if others else self._propensities[key]
            )
        if self.design.effects is not None and not self.is_known(role):
            check_overlap(self.design.effects, arms.name, arms.code)
        learned = range(len(arms) == 2, len(arms))
        request = probability_of(
            role,
            np.array([arms.rows(arm) for arm in learned]).T,
            name=[arms.chance(arm) for arm in learned],
            meanings=[Meaning("arm", arm) for arm in learned],
        )
        *answers, p = self.each([*others, request])
        if len(arms) == 2:
            p = np.concatenate([1 - p.T, p.T]).T
        else:
            p = np.maximum(p, 1e-12)
            p /= p.sum(axis=1, keepdims=True)
        if self.design.effects is not None and not self.is_known(role):
            self._with_effects = p = with_level_effects(p, arms.code, self.design.effects)
        p, kept = self.bound(arms.name, p, divides)
        if kept is not None:
            self.sample.weights = kept * (
                1.0 if self.sample.weights is None else self.sample.weights
            )
            for arm in range(len(arms)):
                if self.has_all_rows and self.design.count_units(kept & arms.rows(arm)) < 2:
                    raise IdentificationError(
                        f"`trim={self.options.trim}` leaves too few rows with `{arms.label(arm)}`."
                    )
        self._propensities[key] = p
        return (*answers, p) if others else p

    def bound(self, name: str, p: Floats, divides: Any = None) -> tuple[Floats, Mask | None]:
        """Clip the arms' propensities and record their overlap; also return what ``trim`` keeps."""
        p, kept, overlap = bounded(
            name, p, divides, self.options, self.overall(lambda: p.mean(axis=0))
        )
        self.overlaps.append(overlap)
        return p, kept

    def learned(self, of: str, number: int) -> Nuisance | None:
        """The nuisance with some ``Meaning``, if the score asked for it."""
        return next((n for n in self.nuisances if n.meaning == (of, number)), None)

    def assignment(self) -> Floats | None:
        """The means of the instruments' columns or else the treatments', if these were learned."""
        design = self.design
        role, arms = design.assigning
        if self._with_effects is not None:
            return self._with_effects[:, 1:]
        if self.overlaps and arms is not None:
            found = [self.learned("arm", arm) for arm in range(1, len(arms))]
        else:
            count = len(design.instruments or design.treatments)
            found = [self.learned(role, j) for j in range(count)]
        return np.array([n.values for n in found if n]).T if all(found) else None

    def is_default(self, role: str = "outcome") -> bool:
        """Whether a role has the default learner, and that has controls to learn from."""
        return isinstance(self._learner(role), Default) and self.design.x.shape[1] > 0

    def show(self, request: Request, values: Floats) -> None:
        """List a nuisance that the score put together from others."""
        (column,) = self._columns([request])
        label = bind(self._learner(request.role), partial(self.design.controls, "")).label
        losses = self._losses(column.target, values, request.rows)
        self.nuisances.append(
            Nuisance(
                column.name,
                request.role,
                label,
                values,
                *losses,
                [],
                [],
                None,
                request.kind,
                column.meaning,
            )
        )

    def is_known(self, role: str) -> bool:
        """Whether a role's predictions were made elsewhere."""
        return has_known(self._learner(role))

    def _check_known(self, columns: list[Target]) -> None:
        """Refuse to let one column of a ``Known`` learner stand for two different nuisances."""
        for _, name, target, slot, _, request in columns:
            if self.is_known(request.role):
                meaning = hash((target.tobytes(), np.asarray(request.rows, dtype=bool).tobytes()))
                first, earlier = self._known.setdefault((request.role, slot), (name, meaning))
                if earlier != meaning:
                    raise LearnerError(
                        f"`Known` cannot stand for both `{first}` and `{name}`. Give the "
                        f"{request.role} a learner."
                    )

    def _learner(self, role: str) -> Learner:
        if role not in self.learners:
            raise LearnerError(
                f"`{role}` is not a role here. The roles are {quoted(self.learners)}."
            )
        return self.learners[role]

    def _columns(self, requests: Sequence[Request]) -> list[Target]:
        columns: list[Target] = []
        taken = {nuisance.name for nuisance in self.nuisances}
        for request in requests:
            if request.target.ndim not in (1, 2) or len(request.target) != self.design.n:
                raise DataError(f"A target for the {request.role} must have {self.design.n} rows.")
            targets = request.target.reshape(self.design.n, -1).T
            meanings = self.meanings(request)
            for j, (name, target) in enumerate(zip(self.names(request), targets, strict=True)):
                position = self._asked + len(columns)
                name = f"{name} ({position + 1})" if name in taken else name
                taken.add(name)
                columns.append(
                    Target(position, name, target, request.slot + j, meanings[j], request)
                )
        return columns

    def meanings(self, request: Request) -> Sequence[Meaning | None]:
        """What each target of a request is."""
        design, count = self.design, request.target.size // self.design.n
        if request.meanings is not None:
            return request.meanings
        for role, values in (
            ("outcome", design.y),
            ("treatment", design.d),
            ("instrument", design.z),
        ):
            if values is request.target:
                return [Meaning(role, j) for j in range(count)]
        return [None] * count

    def names(self, request: Request) -> Sequence[str]:
        """How each target of a request is shown."""
        design, meanings = self.design, self.meanings(request)
        if request.name is not None:
            return [request.name] * len(meanings) if isinstance(request.name, str) else request.name
        known = {
            "outcome": [design.outcome],
            "treatment": design.treatments,
            "instrument": design.instruments,
        }
        return [f"E[{known[x.of][x.number] if x else request.role}|X]" for x in meanings]

    def _learned_from(self, request: Request) -> tuple[Mask | None, Floats | None]:
        """The rows that a request's learner is trained on, if not all, and their weights."""
        design, weights = self.design, self.design.weights
        masks = [np.asarray(m, dtype=bool) for m in (request.rows, request.within) if m is not None]
        if weights is not self._own_weights and not all(
            member.takes_weights for member in walk(self._learner(request.role))
        ):
            masks.append(_thinned(design.row_weights, self.options.seed))
            weights = None
        rows = np.logical_and.reduce([m.reshape(design.n) for m in masks]) if masks else None
        return rows, weights

    def _predict(self, learner: Learner, x: Controls, job: Job, columns: list[Target]) -> Predicted:
        request = columns[0].request
        whole = request.within is None and request.arms is None and request.by_fold is None
        if isinstance(learner, Default) and x.shape[0] > MANY_ROWS and whole and len(job.folds) > 1:
            return fit_folds_apart(learner, x, job)[1]
        if self.pool.remote is not None:
            send_folds(learner, x, job, self.pool.remote)
        return predict(learner, x, job)

    def _learn(self, columns: list[Target]) -> None:
        """Run one learner on targets that share their rows, and store the predictions."""
        request, design = columns[0].request, self.design
        rows, weights = self._learned_from(request)
        folds = self.folds.restrict(rows, request.within)
        if not (sizes := folds.train_sizes).all():
            raise IdentificationError(
                f"Fold {sizes.argmin() + 1} has no rows to learn `{columns[0].name}` from. Too few "
                "units are in that arm, or the folds or clusters separate it from the others."
            )
        targets = np.array([column.target for column in columns]).T
        if rows is not None:
            targets[~rows] = 0.0
        if not np.isfinite(targets.sum()):
            raise DataError(f"The target of `{columns[0].name}` is NaN or infinite in some rows.")
        copies = 1 if request.arms is None else int(request.arms.max()) + 1
        values = np.zeros((copies * design.n, len(columns)), order="F")
        controls = partial(design.controls, request.view)
        learner = bind(self._learner(request.role), controls)

        terms: list[Predictor | None] = [None] * len(columns)

        def run(only: int | None) -> Predicted:
            own = targets
            if only is not None and request.by_fold is not None:
                own = np.asfortranarray(request.by_fold(only), dtype=float)
            job = self._job(
                columns, own, folds if only is None else folds.testing_only(only), weights
            )
            x = controls()
            if request.arms is not None:
                x, job = in_every_arm(x, copies), job_in_every_arm(job, request.arms, copies)
            predicted = self._predict(learner, x, job, columns)
            if (
                isinstance(learner, Default)
                and predicted.spreads is None
                and only is None
                and job.folds.tested()
            ):
                first = job.folds.tested()[0]
                terms[:] = learner.terms(x, job.testing_only(first) if self.pool.remote else job)
            for fold, piece in enumerate(predicted.folds):
                values[job.folds.test_rows(fold)] = piece
            return predicted

        passes = self.pool.map(run, [None] if request.by_fold is None else range(len(folds)))
        if request.kind == "probability":
            _check_probabilities(learner, columns, values, rows)
            np.clip(values, 0.0, 1.0, out=values)
        values.flags.writeable = False
        spreads = np.zeros(len(columns)) if passes[0].spreads is None else passes[0].spreads
        for column, target, fitted, own, spread in zip(
            columns, targets.T, values.T, terms, spreads, strict=True
        ):
            by_arm = None if request.arms is None else fitted.reshape(copies, -1).T
            fitted = fitted if by_arm is None else by_arm[np.arange(design.n), request.arms]
            self.store.nuisances[column.position, column.name] = Nuisance(
                column.name,
                column.request.role,
                learner.label,
                fitted,
                *self._losses(target, fitted, rows),
                _mean_members(passes, column.name),
                [c for done in passes for c in done.complaints if c.nuisance == column.name],
                request.within,
                request.kind,
                column.meaning,
                request.view,
                by_arm,
                own,
                spread,
            )

    def _job(
        self, columns: list[Target], targets: Floats, folds: Folds, weights: Floats | None
    ) -> Job:
        kind, names = columns[0].request.kind, tuple(column.name for column in columns)
        entropy = ([self.options.seed, self.rep, 1 + column.position] for column in columns)
        seeds = tuple(int(np.random.SeedSequence(x).generate_state(1)[0]) for x in entropy)
        slots = tuple(column.slot for column in columns)
        design = self.design
        job = Job(
            targets,
            folds,
            kind,
            weights,
            names,
            seeds,
            self.pool,
            slots,
            clusters=design.clusters[0] if design.clusters else None,
            written=design.variables.written,
        )
        if self.shared is None:
            return job
        # A target may itself come from an earlier fit, and then differs between learners.
        arrays = targets.tobytes("F"), None if weights is None else weights.tobytes()
        key = (seeds, names, kind, folds.test.tobytes(), hash(arrays))
        return replace(job, done=self.shared.done.setdefault(key, {}))

    def _losses(
        self, target: Floats, fitted: Floats, rows: Mask | None
    ) -> tuple[float, float, float]:
        """The mean squared error, the variance and the effective units of the rows learned from."""
        design, scored = self.design, slice(None) if rows is None else np.flatnonzero(rows)
        mean = Sample(None if design.weights is None else design.weights[scored]).mean
        target = target[scored]
        mse, variance = (float(mean((target - x) ** 2)) for x in (fitted[scored], mean(target)))
        sizes = (effective_size(np.bincount(cluster[scored])) for cluster in design.clusters)
        return mse, variance, min(sizes, default=len(target))


def _thinned(weights: Floats, seed: int) -> Mask:
    """Rows drawn in proportion to a score's weights, for a learner that cannot weigh them."""
    return np.random.default_rng(seed).random(len(weights)) * np.quantile(weights, 0.95) < weights


def _check_probabilities(
    learner: Learner, columns: list[Target], values: Floats, rows: Mask | None
) -> None:
    """A regression strays beyond 0 and 1 too, but less than log odds, and is right on average."""
    if values.min() >= 0 and values.max() <= 1:
        return
    scored = slice(None) if rows is None else rows
    for column, fitted in zip(columns, values[scored].T, strict=True):
        beyond = np.mean(np.clip(np.abs(fitted - 0.5) - 0.5, 0, 1))
        off = abs(np.mean(fitted.clip(-1, 2) - column.target[scored]))
        if beyond > 0.05 and beyond + off > 0.3:
            raise LearnerError(
                f"The learner `{learner.label}` failed on `{column.name}`: "
                + not_probabilities(fitted)
            )


def _mean_members(passes: list[Predicted], nuisance: str) -> list[Member]:
    """A stack's members for one nuisance, averaged where each fold was a job of its own."""
    each = ([member for member in done.members if member.nuisance == nuisance] for done in passes)
    return [
        Member(nuisance, same[0].learner, *np.mean([member[2:] for member in same], axis=0))
        for same in zip(*each, strict=True)
    ]
