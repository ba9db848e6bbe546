"""The option ``absorb``: fixed effects in fixest's spelling, as terms of the controls."""

import ast
import re
from typing import Any

from ..errors import FormulaError, OptionError
from .parser import Term, parse_part, parse_python
from .terms import Terms

_FORM = (
    'Write it as in `absorb="firm + state^year + firm[t]"`: `^` or `:` crosses factors, `firm[t]` '
    "gives each firm an intercept and a slope on t, and `firm[[t]]` the slope alone."
)
_PIECES = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", re.DOTALL)


def absorbed_terms(given: Any, terms: Terms) -> dict[Term, int]:
    """The terms that ``absorb`` stands for, each with the number of its factors that are levels."""
    items = [given] if isinstance(given, str) else given
    if not isinstance(items, list | tuple) or not all(isinstance(x, str) for x in items):
        raise OptionError(f"`absorb` takes text or a list of the data's columns. {_FORM}")
    found = {}
    for item in items:
        text = f"`{item}`" if item in terms.source and not item.isidentifier() else item
        try:
            tree = parse_python(_crossings_as_products(text))
            written = [x for summand in _summands(tree.body) for x in _written(summand)]
        except FormulaError:
            raise FormulaError(f"`absorb` cannot read `{item}`. {_FORM}") from None
        for term, count in written:
            found[terms.expand(parse_part("fixed effects", term))[0]] = count
    return found


def _crossings_as_products(text: str) -> str:
    """Outside brackets `^` and `:` cross factors, and so must bind more tightly than a sum."""
    depth, pieces = 0, []
    for piece in _PIECES.findall(text):
        depth += (piece in "([") - (piece in ")]")
        pieces.append("*" if piece in "^:" and depth == 0 else piece)
    return "".join(pieces)


def _summands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _summands(node.left) + _summands(node.right)
    return list(node.elts) if isinstance(node, ast.Tuple | ast.List) else [node]


def _crossed(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.BitXor):
        return _crossed(node.left) + _crossed(node.right)
    return [node]


def _written(node: ast.expr) -> list[tuple[str, int]]:
    """One summand in the spelling of a formula: its intercept, if any, and each slope."""
    *factors, last = _crossed(node)
    slopes, has_intercept = [], True
    if isinstance(last, ast.Subscript):
        slopes, has_intercept = _summands(last.slice), not isinstance(last.slice, ast.List)
        last = last.value
    levels = list(dict.fromkeys(map(_as_levels, [*factors, *_crossed(last)])))
    group = ":".join(levels)
    written = [group] if has_intercept else []
    written += [f"{_as_number(slope)}:{group}" for slope in slopes]
    return [(term, len(levels)) for term in written]


def _as_number(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if isinstance(node, ast.Name | ast.Call) else f"I({text})"


def _as_levels(node: ast.expr) -> str:
    if not isinstance(node, ast.Name | ast.Attribute | ast.Call):
        raise FormulaError(_FORM)
    text = ast.unparse(node)
    return text if text.startswith("C(") else f"C({text})"
