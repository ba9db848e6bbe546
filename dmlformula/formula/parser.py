"""From the text of a formula to the terms of each role. formulaic does the term algebra."""

import ast
import itertools
import keyword
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import Factor, OrderedSet, Token
from formulaic.parser.types import Term as FormulaicTerm

from ..errors import FormulaError
from ..limits import check_size

Term = tuple[Factor, ...]

FORM = (
    "Write `outcome ~ treatments | controls`, or `outcome ~ treatments | controls | instruments` "
    "for an instrumental-variable model; `| 1` is no controls."
)

_PYTHON_WORDS = {"and", "or", "not", "if", "else", "True", "False", "None"}
_KEYWORD = re.compile(rf"\b({'|'.join(sorted(set(keyword.kwlist) - _PYTHON_WORDS))})\b")
_BACKTICKED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")


class _Operators(DefaultOperatorResolver):
    """formulaic's operators, with a power that does not visit every ordered product."""

    @property
    def operators(self) -> list[Any]:
        operators = super().operators
        for operator in operators:
            if operator.symbol in ("**", "^"):
                operator._to_terms = _power
        return operators


def _power(terms: Any, power: Any) -> Any:
    order = int(next(iter(power)).factors[0].expr)
    terms = list(terms)
    chosen = (some for k in range(1, order + 1) for some in itertools.combinations(terms, k))
    return OrderedSet(FormulaicTerm(f for term in some for f in term.factors) for some in chosen)


_OPERATORS = _Operators()


@dataclass(frozen=True)
class Part:
    """The tokens between two of a formula's separators."""

    role: str
    tokens: tuple[Token, ...]

    @cached_property
    def has_dot(self) -> bool:
        """Whether the part uses ``.`` for the columns that have no other role."""
        return any(_is(token, ".") for token in self.tokens)

    @cached_property
    def factors(self) -> list[Factor]:
        """Every variable and expression that is written out, removed ones included."""
        named = (Token.Kind.NAME, Token.Kind.PYTHON)
        return [token.to_factor() for token in self.tokens if token.kind in named]

    def terms(self, n_rows: int, unused: Sequence[str] = ()) -> list[Term]:
        """Expand the part, lower orders first and without an intercept; ``.`` is ``unused``."""
        terms: dict[frozenset[str], Term] = {}
        # formulaic takes quadratic time over a long sum, so it is given one summand at a time.
        for sign, summand in self._summands:
            expanded, before = self._expand(summand, n_rows, unused), len(terms)
            for factors in expanded:
                key = frozenset(factor.expr for factor in factors)
                if sign == "-":
                    terms.pop(key, None)
                elif factors:
                    terms.setdefault(key, factors)
            check_size(self.role, n_rows, len(terms), 0)
            if sign == "-" and len(terms) == before and any(expanded) and not self.has_dot:
                removed = term_label(max(expanded, key=len))
                raise FormulaError(
                    f"`- {removed}` removes a term that is not among the {self.role}. For a "
                    f"difference write `I(a - {removed})`; for a name with a hyphen, use backticks."
                )
        return sorted(terms.values(), key=len)

    @cached_property
    def _summands(self) -> list[tuple[str, Sequence[Token]]]:
        return list(_signed_summands(self))

    def _expand(self, summand: Sequence[Token], n_rows: int, unused: Sequence[str]) -> list[Term]:
        if len(summand) == 1 and summand[0].kind is Token.Kind.NAME:
            return [(summand[0].to_factor(),)]
        if len(summand) == 1 and _is(summand[0], "."):
            return [(Factor(name, eval_method="lookup"),) for name in unused]
        context = {
            "__formulaic_variables_available__": unused,
            "__formulaic_variables_used_lhs__": (),
        }
        with _reading():
            tree = tokens_to_ast(summand, operator_resolver=_OPERATORS)
            size = _count_terms(tree, len(unused))
            check_size(self.role, n_rows, size, size * n_rows)
            return [_without_literals(term.factors) for term in tree.to_terms(context=context)]


@dataclass(frozen=True)
class Formula:
    """``outcome ~ treatments | controls | instruments``, cut into its parts."""

    outcome: Part
    treatments: Part
    controls: Part
    instruments: Part | None = None


def term_label(term: Term) -> str:
    """A term as it is shown, such as ``x:C(g)``."""
    return ":".join(factor.expr for factor in term)


def parse_formula(text: str) -> Formula:
    """Cut a formula into its parts, or say how it differs from the form that we take."""
    return _parse_formula(_as_text(text))


def _as_text(text: Any) -> str:
    if not isinstance(text, str):
        raise FormulaError(f"The formula must be text, not {type(text).__name__}. {FORM}")
    return text


# A simulation fits one formula thousands of times.
@lru_cache(maxsize=32)
def _parse_formula(text: str) -> Formula:
    tokens = _tokens(text)
    sides = _split(tokens, "~")
    if sum(_is(token, "~") for token in tokens) != 1 or len(sides) != 2:
        raise FormulaError(f"`{text}` must have exactly one `~`, after the outcome. {FORM}")
    parts = [sides[0], *_split(sides[1], "|")]
    if len(parts) == 2:
        raise FormulaError(f"`{text}` has no `|` between treatments and controls. {FORM}")
    roles = ("outcome", "treatments", "controls", "instruments")
    if len(parts) > len(roles):
        raise FormulaError(f"`{text}` has more than two `|`. {FORM}")
    return Formula(*(_part(role, part, text) for role, part in zip(roles, parts, strict=False)))


def parse_part(role: str, text: str) -> Part:
    """Read a list of terms that stands alone, such as the basis of a conditional effect."""
    return _parse_part(role, _as_text(text))


@lru_cache(maxsize=32)
def _parse_part(role: str, text: str) -> Part:
    return _part(role, _tokens(text.strip().removeprefix("~")), text)


def parse_python(code: str) -> ast.Expression:
    """Parse an expression in a formula; backticked names and keywords become ``Q("name")``."""
    code = _BACKTICKED.sub(lambda found: found[1] or f"Q({found[2]!r})", code)
    for attempt in (code, _KEYWORD.sub(r"Q('\1')", code)):
        try:
            return ast.parse(f"({attempt})", mode="eval")
        except SyntaxError:
            continue
    raise FormulaError(
        f"`{code}` is not a valid expression. Put a name with spaces or symbols in backticks."
    )


@contextmanager
def _reading() -> Iterator[None]:
    """Restate formulaic's syntax errors, whose later lines hold terminal colours."""
    try:
        yield
    except FormulaError:
        raise
    except (FormulaicError, TypeError, IndexError, RecursionError) as error:
        problem = re.sub(r"\x1b\[[\d;]*m", "", str(error)).replace("\n\n", " In: ")
        raise FormulaError(
            f"The formula cannot be read. {problem}\n"
            "Put a name with spaces or symbols in backticks, and a comparison in `I()`."
        ) from None


def _tokens(text: str) -> list[Token]:
    tokens = []
    with _reading():
        for token in _chained(tokenize(text)):
            if token.kind is Token.Kind.PYTHON:
                token.token = ast.unparse(parse_python(token.token))
            elif token.kind is Token.Kind.VALUE and token.token == ".":
                token.kind = Token.Kind.OPERATOR
            if token.kind is Token.Kind.OPERATOR:
                # Neighbouring operators, as in `| -1`, arrive as one token.
                tokens += [
                    token.copy_with_attrs(token=symbol)
                    for symbol in re.findall(r"\*\*|\w+|.", token.token)
                ]
            else:
                tokens.append(token)
    return tokens


def _chained(tokens: Iterable[Token]) -> list[Token]:
    """Join the pieces into which formulaic cuts a chain of calls, such as ``y.shift().diff()``."""
    joined: list[Token] = []
    for token in tokens:
        last = joined[-1].kind if joined else None
        goes_on = token.kind is Token.Kind.PYTHON and token.token.startswith(".")
        if goes_on and last in (Token.Kind.PYTHON, Token.Kind.NAME):
            start = joined[-1].token if last is Token.Kind.PYTHON else f"`{joined[-1].token}`"
            joined[-1] = token.copy_with_attrs(token=start + token.token)
        else:
            joined.append(token)
    return joined


def _is(token: Token, *symbols: str) -> bool:
    return token.kind is Token.Kind.OPERATOR and token.token in symbols


def _outermost(tokens: Sequence[Token], *symbols: str) -> list[int]:
    """The positions of some operators outside all brackets."""
    unclosed, found = "", []
    for position, token in enumerate(tokens):
        if token.kind is Token.Kind.CONTEXT:
            unclosed = (unclosed + token.token).removesuffix("()").removesuffix("[]")
        elif not unclosed and _is(token, *symbols):
            found.append(position)
    if unclosed:
        raise FormulaError(f"The brackets in `{tokens[0].source}` do not match.")
    return found


def _split(tokens: Sequence[Token], *symbols: str) -> list[Sequence[Token]]:
    cuts = _outermost(tokens, *symbols)
    return [tokens[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)]


def _part(role: str, tokens: Sequence[Token], text: str) -> Part:
    if not tokens:
        raise FormulaError(f"The part for the {role} is empty in `{text}`. {FORM}")
    if any(_is(token, "~", "|") for token in tokens):
        raise FormulaError(f"`~` and `|` cannot stand among the {role} in `{text}`. {FORM}")
    part = Part(role, tuple(tokens))
    if part.has_dot and role != "controls":
        raise FormulaError(f"`.` can stand only among the controls; name the {role}.")
    return part


def _signed_summands(part: Part) -> Iterator[tuple[str, Sequence[Token]]]:
    signs = ["+", *(part.tokens[at].token for at in _outermost(part.tokens, "+", "-"))]
    summands = _split(part.tokens, "+", "-")
    for position, (sign, summand) in enumerate(zip(signs, summands, strict=True)):
        if summand:
            yield sign, summand
        elif position == len(summands) - 1 or sign == "-":
            raise FormulaError(f"A term is missing after `{sign}` among the {part.role}.")


def _without_literals(factors: Term) -> Term:
    """Drop the intercept's ``1`` and ``0``: every learner has an intercept, and no score has."""
    literals = [f for f in factors if f.eval_method is Factor.EvalMethod.LITERAL]
    for literal in literals:
        if literal.expr != "1" and (literal.expr != "0" or len(factors) > 1):
            raise FormulaError(
                f"`{literal.expr}` is a constant, not a variable. Put arithmetic inside `I()`, as "
                "in `I(2 * x)`, and a column's name in backticks."
            )
    return tuple(f for f in factors if f.eval_method is not Factor.EvalMethod.LITERAL)


def _count_terms(node: Any, n_unused: int) -> int:
    """An upper bound on the terms of an expression, found without expanding it."""
    if node is None:
        raise FormulaError("The formula has empty brackets.")
    if isinstance(node, Token):
        return 1
    symbol, total = node.operator.symbol, 0
    if symbol == ".":
        return n_unused
    if symbol in ("+", "-"):
        # A long sum leans to the left, deeper than the recursion limit allows.
        while not isinstance(node, Token) and node.operator.symbol in ("+", "-"):
            total += sum(_count_terms(right, n_unused) for right in node.args[1:])
            node = node.args[0]
        return total + _count_terms(node, n_unused)
    left, right = node.args
    if symbol in ("**", "^"):
        return _count_power(left, right, n_unused)
    if isinstance(left, Token) and left == right and left.kind is not Token.Kind.VALUE:
        raise _not_a_power(f"{left.token}{symbol}{left.token}", left.token, "2")
    a, b = _count_terms(left, n_unused), _count_terms(right, n_unused)
    return {"*": a + b + a * b, ":": a * b}.get(symbol, a + b)


def _count_power(base: Any, power: Any, n_unused: int) -> int:
    if isinstance(base, Token):
        if not (isinstance(power, Token) and power.kind is Token.Kind.VALUE):
            raise _not_an_interaction([base.token, *_names(power)])
        raise _not_a_power(f"{base.token}**{power.token}", base.token, power.token)
    if not (isinstance(power, Token) and re.fullmatch(r"[1-9]\d?", power.token)):
        raise FormulaError("The order after `**` must be a whole number from 1 to 99.")
    count, order = _count_terms(base, n_unused), int(power.token)
    return sum(math.comb(count, k) for k in range(1, order + 1))


def _names(node: Any) -> list[str]:
    return [node.token] if isinstance(node, Token) else [x for n in node.args for x in _names(n)]


def _not_an_interaction(names: list[str]) -> FormulaError:
    factors = ":".join(name if name.startswith("C(") else f"C({name})" for name in names)
    return FormulaError(
        f"`{'^'.join(names)}` has no meaning here. For an effect of each combination of levels, "
        f"as in fixest, write `{factors}`, or name them in `absorb=`."
    )


def _not_a_power(written: str, base: str, exponent: str) -> FormulaError:
    return FormulaError(
        f"In a formula `{written}` means `{base}` interacted with itself, which is just `{base}`. "
        f"For a power write `I({base}**{exponent})`."
    )
