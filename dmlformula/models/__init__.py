"""The models. Each file holds one model's score and its docstring."""

from collections.abc import Callable

from ..results import Results
from . import did, iivm, irm, pliv, plpr, plr, qte

MODELS: dict[str, Callable[..., Results]] = {
    "plr": plr.plr,
    "pliv": pliv.pliv,
    "irm": irm.irm,
    "iivm": iivm.iivm,
    "plpr": plpr.plpr,
    "did": did.did,
    "qte": qte.qte,
}
