"""The options that every model takes."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from .errors import OptionError, check_choice, quoted, suggest

MAX_FOLDS = 100
MAX_REPS = 10_000


class DefaultClip(float):
    """A ``clip`` that the user did not choose, which therefore gives way in a rare arm."""


@dataclass(frozen=True)
class Options:
    """Options that all models share.

    Other Parameters
    ----------------
    learner : str, learner, estimator, list or dict, default "auto"
        A name from ``dml.learners()``, a learner, any scikit-learn estimator, a list of these to
        stack, or a dict of them by role: "outcome", "treatment", "instrument".
    n_folds : int, default 5
    n_rep : int, default 5 up to 20,000 rows and else 1
        How many times the rows are split afresh.
    folds : str, array or scikit-learn splitter, optional
        Your own folds: a column's name, or labels of shape ``(n,)`` or ``(n, n_rep)``.
    seed : int, default 0
        Fixes the folds and every learner. The global generator is left alone.
    method : {"dml2", "dml1"}
        Solve the pooled equation, or average the folds' solutions.
    combine : {"median", "mean"}
        How repeated splits are combined.
    cluster : str or list of two str, optional
        Columns to cluster on. Folds keep clusters whole.
    small_sample : bool, default True
        With clusters: the jackknife, with degrees of freedom for each parameter that allow for few
        or unequal clusters. False gives the sandwich with G/(G - 1) and t(G - 1), and leaves out
        the leverage of the default learner's last regression, with or without clusters.
    absorb : str or list of str, optional
        Fixed effects, as in ``"firm + state^year + firm[t]"``; not for ``ssm``, ``rdd`` and
        ``estimate``.
    weights : str or array, optional
        Sampling weights, for the learners, the score and the variance.
    missing : {"drop", "raise", "indicator"}
        "indicator" keeps the rows that lack only controls: a number gets its median and a flag,
        and a factor a level of its own.
    clip : float, default 0.01
        Propensities are kept within ``[clip, 1 - clip]``. Unless you set it, an arm with under 10%
        of the rows is clipped at a tenth of its share.
    trim : float, optional
        Rows with a propensity outside ``[trim, 1 - trim]`` are left out of the score.
    sample_size : int, optional
        For a dask frame or Parquet files, the most rows to hold in memory: by default 1,000,000,
        or fewer with over 25 columns. Learners that cannot add up partitions see that many.
    n_jobs : int, default all usable cores
        Never changes a result.
    progress : bool, optional
        By default an interactive session shows a bar once a fit has run for two seconds.
    """

    learner: Any = "auto"
    n_folds: int | None = None
    n_rep: int | None = None
    folds: Any = None
    seed: int = 0
    method: str = "dml2"
    combine: str = "median"
    cluster: Any = None
    small_sample: bool = True
    absorb: Any = None
    weights: Any = None
    missing: str = "drop"
    clip: float | None = DefaultClip(0.01)
    trim: float | None = None
    sample_size: int | None = None
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("dml2", "dml1"))
        check_choice("combine", self.combine, ("median", "mean"))
        check_choice("missing", self.missing, ("drop", "raise", "indicator"))
        if self.small_sample not in (True, False):
            raise OptionError(f"`small_sample` must be True or False, not {self.small_sample!r}.")
        check_whole("seed", self.seed, 0, 2**64)
        for name, low, high in (
            ("n_folds", 2, MAX_FOLDS),
            ("n_rep", 1, MAX_REPS),
            ("sample_size", 100, 10**10),
            ("n_jobs", -1024, 1024),
        ):
            if getattr(self, name) is not None:
                check_whole(name, getattr(self, name), low, high)
        for name in ("clip", "trim"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < 0.5):
                raise OptionError(f"`{name}` must be a number from 0 to below 0.5, not {value!r}.")
        if len(self.clusters) > 2:
            raise OptionError("`cluster` takes one or two columns.")

    @property
    def clusters(self) -> list[Any]:
        """What is clustered on: column names, or arrays."""
        given = self.cluster
        if isinstance(given, list | tuple) and (
            len(given) <= 2 or (isinstance(given[0], str) and len(given) == 3)
        ):
            repeated = len(given) == 2 and {*map(type, given)} == {str} and given[0] == given[1]
            return list(given[:1] if repeated else given)
        return [] if given is None else [given]


class Shared(TypedDict, total=False):
    """``Options`` as keyword arguments, for type checkers and editors."""

    learner: Any
    n_folds: int
    n_rep: int
    folds: Any
    seed: int
    method: Literal["dml2", "dml1"]
    combine: Literal["median", "mean"]
    cluster: Any
    small_sample: bool
    absorb: str | list[str] | None
    weights: Any
    missing: Literal["drop", "raise", "indicator"]
    clip: float | None
    trim: float | None
    sample_size: int | None
    n_jobs: int | None
    progress: bool | None


_OTHER_PACKAGES = {
    "random_state": "seed",
    "groups": "cluster",
    "cov_type": "cluster",
    "cv": "folds",
    "fe": "absorb",
    "fixef": "absorb",
    "fixed_effects": "absorb",
}


def read_options(given: Any, own: tuple[str, ...]) -> Options:
    """Check the keyword arguments of a call; ``own`` names the model's further ones."""
    known = [*own, *(option.name for option in fields(Options))]
    for name in given:
        if name not in known:
            raise OptionError(
                f"There is no option `{name}`.{suggest(_OTHER_PACKAGES.get(name, name), known)} "
                f"The options are {quoted(known, most=30)}."
            )
    return Options(**given)


def check_whole(name: str, value: Any, low: int, high: int) -> None:
    """Refuse anything but a whole number in a range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise OptionError(
            f"`{name}` must be a whole number from {low:,} to {high:,}, not {value!r}."
        )


def with_shared_options[F: Callable[..., Any]](function: F) -> F:
    """Put the description of the shared options into a model's docstring, before its examples."""
    shared = (Options.__doc__ or "").partition("\n\n")[2].strip()
    function.__doc__ = (function.__doc__ or "").replace(
        "Examples\n", f"{shared}\n\n    Examples\n", 1
    )
    return function
