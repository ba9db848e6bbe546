"""The learners' names, and turning whatever ``learner=`` is given into a learner for each role."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..arrays import Floats
from ..data.controls import Controls
from ..errors import LearnerError, quoted, suggest
from .adapter import Adapter
from .base import Learner
from .composite import Composite, Named, Stack, WithControls
from .default import DEFAULT
from .linear import ElasticNet, Lasso, Linear, QuadraticLasso, Ridge, RLasso
from .network import NeuralNet
from .simple import Known, Mean
from .smooth import KernelRidge
from .trees import Boosting, Forest, Tree

ROLES = ("outcome", "treatment", "instrument", "selection")

_BUILT_IN: dict[str, Learner] = {
    "auto": DEFAULT,
    **{
        learner.name: learner
        for learner in (
            Linear(),
            Lasso(),
            Ridge(),
            ElasticNet(),
            RLasso(),
            QuadraticLasso(),
            KernelRidge(),
            Tree(),
            Forest(),
            Boosting(),
            NeuralNet(),
            Mean(),
        )
    },
}
_REGISTERED = dict(_BUILT_IN)


def learners() -> list[str]:
    """The names that ``learner=`` takes.

    Examples
    --------
    >>> import dmlformula as dml
    >>> dml.learners()[:3]
    ['auto', 'linear', 'lasso']
    """
    return list(_REGISTERED)


def register_learner(name: str, regressor: Any, classifier: Any = None) -> None:
    """Add a name that ``learner=`` takes, for the rest of the process.

    Parameters
    ----------
    name : str
        Not that of a built-in learner.
    regressor, classifier : learner or scikit-learn estimator
        For means, and for probabilities. Without a classifier, the regressor does both.

    Examples
    --------
    >>> import dmlformula as dml
    >>> from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
    >>> dml.register_learner("knn", KNeighborsRegressor(25), KNeighborsClassifier(25))
    """
    if not isinstance(name, str) or name in _BUILT_IN:
        raise LearnerError(f"{name!r} cannot be registered: choose a name that is not built in.")
    members = [regressor] if classifier is None else [regressor, classifier]
    _REGISTERED[name] = resolve(Named(members, name))


def resolve(given: Any) -> Learner:
    """The learner that a name, a list, an estimator or a learner stands for."""
    if isinstance(given, str):
        if given not in _REGISTERED:
            raise LearnerError(
                f"There is no learner `{given}`.{suggest(given, _REGISTERED)} "
                f"The names are {quoted(_REGISTERED, most=30)}."
            )
        return _REGISTERED[given]
    if isinstance(given, type):
        raise LearnerError(
            f"Pass an instance, `{given.__name__}()`, as the learner, not the class."
        )
    if isinstance(given, list | tuple):
        given = Stack(given)
    if isinstance(given, Composite):
        return replace(given, learners=[resolve(member) for member in given.learners])
    if isinstance(given, Learner):
        return given
    # A stack that is not yet fitted hides its `predict`, but its class does not.
    methods = {*dir(given), *dir(type(given))}
    if "fit" in methods and methods & {"predict", "predict_proba"}:
        return Adapter.of(given)
    raise LearnerError(
        f"A {type(given).__name__} is not a learner. Pass a name, a scikit-learn estimator, a list "
        "of them to stack, or a dict of them by role."
    )


def resolve_roles(given: Any, roles: tuple[str, ...]) -> dict[str, Learner]:
    """A learner for each of a model's roles; one that a dict leaves out gets the default."""
    if not isinstance(given, Mapping):
        learner = resolve(given)
        if has_known(learner):
            raise LearnerError(
                "`Known` holds the predictions of one role. Say which: "
                "`learner={'treatment': dml.Known(...)}`."
            )
        return dict.fromkeys(roles, learner)
    for role in given:
        if role not in (*ROLES, *roles):
            raise LearnerError(
                f"`{role}` is not a role.{suggest(role, ROLES)} The roles are {quoted(ROLES)}."
            )
    return {role: resolve(given.get(role, "auto")) for role in roles}


def walk(learner: Learner) -> Iterator[Learner]:
    """A learner, its members, and theirs."""
    yield learner
    if isinstance(learner, Composite):
        for member in learner.learners:
            yield from walk(member)


def has_known(learner: Learner) -> bool:
    """Whether some of a learner's predictions were made elsewhere."""
    return any(isinstance(member, Known) for member in walk(learner))


def with_known_values(learner: Learner, values: Callable[[Any, str], Floats]) -> Learner:
    """Give each ``Known`` learner the rows of the data that it names."""
    if isinstance(learner, Known):
        return Known(values(learner.values, "`Known` variable"))
    if isinstance(learner, Composite):
        return replace(learner, learners=[with_known_values(x, values) for x in learner.learners])
    return learner


def bind(learner: Learner, controls: Callable[[str], Controls], formula: str = "") -> Learner:
    """Give the members that have their own controls those. Without any, learning is a mean.

    ``controls`` gives the columns of a formula, or for "" the model's own.
    """
    if isinstance(learner, WithControls):
        formula = learner.formula
        learner = replace(learner, controls=controls(formula))
    plain = not any(isinstance(member, Known | WithControls) for member in walk(learner))
    if plain and controls(formula).shape[1] == 0:
        return Mean()
    if isinstance(learner, Composite):
        return replace(learner, learners=[bind(x, controls, formula) for x in learner.learners])
    return learner
