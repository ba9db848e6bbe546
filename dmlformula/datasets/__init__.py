"""Real data sets, and simulators whose truth is known."""

from .catalogue import describe
from .loaders import (
    bundle,
    load_401k,
    load_401ksubs,
    load_ajr,
    load_bonus,
    load_card,
    load_castle,
    load_mroz,
    load_transfers,
)
from .simulators import make_did, make_iivm, make_irm, make_panel, make_pliv, make_plr, make_series

__all__ = [
    "bundle",
    "describe",
    "load_401k",
    "load_401ksubs",
    "load_ajr",
    "load_bonus",
    "load_card",
    "load_castle",
    "load_mroz",
    "load_transfers",
    "make_did",
    "make_iivm",
    "make_irm",
    "make_panel",
    "make_pliv",
    "make_plr",
    "make_series",
]
