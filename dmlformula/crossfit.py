"""From a score's requests for nuisances to checked, held-out predictions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .arrays import Controls, Floats, Mask
from .design import Arms, Design
from .errors import DataError, IdentificationError, LearnerError, quoted
from .folds import Folds
from .learning.base import Complaint, Job, Kind, Learner, Member, predict
from .options import Options
from .scores import Sample
from .workers import Workers

EXTREME = 0.01
"""Propensities nearer than this to 0 or 1 count against overlap."""


@dataclass(frozen=True, eq=False)
class Request:
    """A conditional mean or probability that a score needs. See ``mean_of``."""

    role: str
    target: Floats
    kind: Kind
    rows: Mask | None = None
    name: str | Sequence[str] | None = None
    slot: int = 0
    within: Mask | None = None
    controls: Controls | None = None


def mean_of(role: str, target: Any, **details: Any) -> Request:
    """Ask for the held-out mean of a target given the controls.

    Parameters
    ----------
    role : {"outcome", "treatment", "instrument"}
        Whose learner to use.
    target : array of shape (n,) or (n, m)
        The predictions come back in the same shape.
    rows : boolean array, optional
        Learn from these rows only, such as one arm. All rows are predicted.
    name : str or list of str, optional
        How the nuisance is shown in ``diagnostics`` and ``predictions``.
    slot : int, optional
        Which column of a ``Known`` learner holds it.
    within : boolean array, optional
        Learn from and predict these rows only; the others get zero.

    Examples
    --------
    >>> import dmlformula as dml
    >>> def score(design, fit):
    ...     y_hat, d_hat = fit(dml.mean_of("outcome", design.y), dml.mean_of("treatment", design.d))
    ...     v = design.d - d_hat
    ...     return dml.solve_linear(y=design.y - y_hat, d=v, z=v)
    """
    return Request(role, np.asarray(target, dtype=float), "mean", **details)


def probability_of(role: str, target: Any, **details: Any) -> Request:
    """Ask for the held-out probability of a 0/1 target; the parameters are those of ``mean_of``.

    For a probability that the score divides by, see ``CrossFit.propensities``.
    """
    target = np.asarray(target, dtype=float)
    if not ((target == 0) | (target == 1)).all():
        raise DataError(f"A probability needs a 0/1 target, and that of the {role} is not.")
    return Request(role, target, "probability", **details)


class Nuisance(NamedTuple):
    """The held-out predictions of one target, and how good they are on the rows learned from."""

    name: str
    role: str
    learner: str
    values: Floats
    mse: float
    variance: float
    n_units: int
    members: list[Member]
    complaints: list[Complaint]


class Overlap(NamedTuple):
    """How many rows had extreme propensities, and what was done about them."""

    name: str
    rows: int
    extreme: int
    clipped: int
    trimmed: int


class SharedWork(NamedTuple):
    """Learners' finished jobs, for several fits on one split.

    If any of the fits gives each role its own learner, all keep the roles apart, or their jobs
    would not match.
    """

    done: dict[Hashable, Any]
    by_role: bool


@dataclass
class Store:
    """A split's predictions, kept so that further scores need not learn them again."""

    folds: Folds
    nuisances: dict[tuple[int, str], Nuisance] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        """The memory that the rows take."""
        return self.folds.cell.nbytes + sum(n.values.nbytes for n in self.nuisances.values())


class _Column(NamedTuple):
    position: int
    name: str
    target: Floats
    slot: int
    request: Request


@dataclass(eq=False)
class CrossFit:
    """What a score calls for held-out predictions on one split.

    ``fit(request)`` gives one array, and ``fit(first, second, ...)`` a tuple. Asking for several
    at once lets learners share their work.
    """

    design: Design
    learners: Mapping[str, Learner]
    options: Options
    rep: int
    store: Store
    workers: Workers
    shared: SharedWork | None = None
    nuisances: list[Nuisance] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    sample: Sample = field(init=False)

    def __post_init__(self) -> None:
        fold = self.store.folds.labels if self.options.method == "dml1" else None
        self.sample = Sample(self.design.weights, fold)

    def __call__(self, *requests: Request) -> Any:
        columns = self._columns(requests)
        jobs: dict[Hashable, list[_Column]] = {}
        for column in columns:
            if (column.position, column.name) not in self.store.nuisances:
                request = column.request
                shares = (request.kind, id(request.rows), id(request.within), id(request.controls))
                role = request.role if self.shared and self.shared.by_role else None
                jobs.setdefault((self._learner(request.role), role, *shares), []).append(column)
        self.workers.map(self._learn, jobs.values())
        found = [self.store.nuisances[column.position, column.name] for column in columns]
        self.nuisances += found
        values = iter(nuisance.values for nuisance in found)
        answers = tuple(
            next(values)
            if request.target.ndim == 1
            else np.array([next(values) for _ in request.target.T]).T
            for request in requests
        )
        return answers[0] if len(answers) == 1 else answers

    def propensities(self, role: str, arms: Arms, *others: Request, divides: Any = None) -> Any:
        """Each arm's held-out probability, shape (n, arms), clipped and trimmed as the user asks.

        ``others`` are fitted alongside and returned first. ``divides`` lists the arms by whose
        probability the score divides, if not all: only those count against overlap.
        """
        learned = range(len(arms) == 2, len(arms))
        request = probability_of(
            role,
            np.array([arms.rows(arm) for arm in learned]).T,
            name=[f"P({arms.label(arm)}|X)" for arm in learned],
        )
        *answers, p = self(*others, request) if others else (self(request),)
        if len(arms) == 2:
            p = np.array([1 - p[:, 0], p[:, 0]]).T
        else:
            p = np.maximum(p, 1e-12)
            p /= p.sum(axis=1, keepdims=True)
        p, kept = self.bound(arms.name, p, divides)
        if kept is not None:
            self.sample.weights = kept * (
                1.0 if self.sample.weights is None else self.sample.weights
            )
            for arm in range(len(arms)):
                if self.design.count_units(kept & arms.rows(arm)) < 2:
                    raise IdentificationError(
                        f"`trim={self.options.trim}` leaves too few rows with `{arms.label(arm)}`."
                    )
        return (*answers, p) if others else p

    def bound(self, name: str, p: Floats, divides: Any = None) -> tuple[Floats, Mask | None]:
        """Clip propensities and record their overlap. Also returns the rows that ``trim`` keeps."""
        clip, trim = self.options.clip or 0.0, self.options.trim
        if (
            len(self.store.folds) == 1
            and self.design.x.shape[1] == 0
            and not np.ptp(p, axis=0).any()
        ):
            return p, None
        least = p.min(axis=1)
        kept = None if not trim else least >= trim
        left = np.ones(len(p), dtype=bool) if kept is None else kept
        risky = least if divides is None else p[:, divides].min(axis=1, initial=1.0)
        counts = ((risky < EXTREME) & left, (least < clip) & left, ~left)
        self.overlaps.append(Overlap(name, len(p), *(int(np.count_nonzero(c)) for c in counts)))
        if not (clip or trim) and (risky == 0).any():
            raise IdentificationError(
                f"Some propensities of `{name}` are exactly 0 or 1. Set `clip` above zero."
            )
        return np.clip(p, max(clip, trim or 0.0), 1 - max(clip, trim or 0.0)), kept

    def _learner(self, role: str) -> Learner:
        if role not in self.learners:
            raise LearnerError(
                f"`{role}` is not a role here. The roles are {quoted(self.learners)}."
            )
        return self.learners[role]

    def _columns(self, requests: Sequence[Request]) -> list[_Column]:
        columns: list[_Column] = []
        taken = {nuisance.name for nuisance in self.nuisances}
        for request in requests:
            if request.target.ndim not in (1, 2) or len(request.target) != self.design.n:
                raise DataError(f"A target for the {request.role} must have {self.design.n} rows.")
            targets = request.target.reshape(self.design.n, -1).T
            for j, (name, target) in enumerate(zip(self._names(request), targets, strict=True)):
                position = len(self.nuisances) + len(columns)
                name = f"{name} ({position + 1})" if name in taken else name
                taken.add(name)
                columns.append(_Column(position, name, target, request.slot + j, request))
        return columns

    def _names(self, request: Request) -> Sequence[str]:
        design, count = self.design, request.target.size // self.design.n
        if request.name is not None:
            return [request.name] * count if isinstance(request.name, str) else request.name
        known = (
            (design.y, [design.outcome]),
            (design.d, design.treatments),
            (design.z, design.instruments),
        )
        names = next((names for values, names in known if values is request.target), None)
        return [f"E[{name}|X]" for name in names or [request.role] * count]

    def _learn(self, columns: list[_Column]) -> None:
        """Run one learner on targets that share their rows, and store the predictions."""
        request, design = columns[0].request, self.design
        learner, names = self._learner(request.role), tuple(column.name for column in columns)
        masks = [
            np.asarray(m, dtype=bool).reshape(design.n)
            for m in (request.rows, request.within)
            if m is not None
        ]
        rows = np.logical_and.reduce(masks) if masks else None
        folds = self.store.folds.restrict(rows, request.within)
        if not (sizes := folds.train @ folds.sizes).all():
            raise IdentificationError(
                f"Fold {sizes.argmin() + 1} has no rows to learn `{names[0]}` from. Too few units "
                "are in that arm, or the folds or clusters separate it from the others."
            )
        targets = np.array([column.target for column in columns]).T
        if rows is not None:
            targets[~rows] = 0.0
        if not np.isfinite(targets.sum()):
            raise DataError(f"The target of {quoted(names)} is NaN or infinite in some rows.")
        seeds = tuple(
            int(
                np.random.SeedSequence(
                    [self.options.seed, self.rep, 1 + c.position]
                ).generate_state(1)[0]
            )
            for c in columns
        )
        key = (
            seeds,
            names,
            request.kind,
            hash(targets.tobytes("F")) if self.shared is not None else 0,
        )
        done = {} if self.shared is None else self.shared.done.setdefault(key, {})
        slots = tuple(column.slot for column in columns)
        job = Job(
            targets,
            folds,
            request.kind,
            design.weights,
            names,
            seeds,
            self.workers,
            slots,
            done=done,
        )
        predicted = predict(learner, request.controls or design.x, job)
        values = np.zeros(targets.shape, order="F")
        for fold, piece in enumerate(predicted.folds):
            values[folds.test_rows(fold)] = piece
        if request.kind == "probability":
            np.clip(values, 0.0, 1.0, out=values)
        values.flags.writeable = False
        scored = slice(None) if rows is None else np.flatnonzero(rows)
        w = None if design.weights is None else design.weights[scored]
        n_units = (
            min(design.cluster_counts, default=design.n)
            if rows is None
            else design.count_units(rows)
        )
        for column, target, fitted in zip(columns, targets.T, values.T, strict=True):
            target = target[scored]
            self.store.nuisances[column.position, column.name] = Nuisance(
                column.name,
                column.request.role,
                learner.label,
                fitted,
                float(np.average((target - fitted[scored]) ** 2, weights=w)),
                float(np.average((target - np.average(target, weights=w)) ** 2, weights=w)),
                n_units,
                [member for member in predicted.members if member.nuisance == column.name],
                [c for c in predicted.complaints if c.nuisance == column.name],
            )
