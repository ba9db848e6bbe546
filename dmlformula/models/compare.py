"""One model with several learners, on the same splits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import OptionError, check_choice
from ..learning.composite import Best, Stack
from ..learning.registry import ROLES, resolve
from ..results.comparison import Comparison
from ..results.results import Results
from .did.model import did
from .dose import dose
from .iivm import iivm
from .irm import irm
from .lp.score import lp
from .model import Candidates
from .pliv import pliv
from .plpr.score import plpr
from .plr import plr
from .qte import qte
from .rdd.score import rdd
from .ssm import ssm

MODELS: dict[str, Callable[..., Results]] = {
    model.__name__: model for model in (plr, pliv, irm, iivm, plpr, did, qte, lp, dose, rdd, ssm)
}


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
