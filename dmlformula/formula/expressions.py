"""One variable or Python expression of a formula: what it reads, and what it evaluates to."""

import ast
import builtins
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from ..arrays import Floats, Ints, Mask
from ..errors import DataError, DMLError, FormulaError, quoted, suggest
from ..frames.columns import OFF, ON, Column, Rows, check_finite, date_error
from ..frames.source import Source
from ..runtime.workers import for_columns
from .lags import NAMES as LAGS
from .lags import Lags
from .parser import parse_python
from .transforms import FUNCTIONS, Coded, apply_coding

# These read neighbouring rows, so they must run before any row is dropped.
_SHIFTS = {*LAGS, "shift", "pct_change", "rolling", "ewm", "expanding", "cumsum"}
# These deal with missing values themselves, so such rows must reach them.
_FILLS = {"fillna", "ffill", "bfill", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"}
_CATEGORICAL = Factor.Kind.CATEGORICAL


@dataclass(frozen=True)
class Categories:
    """An evaluated categorical factor. ``contrast`` is ``None`` unless the user chose one."""

    labels: pd.Categorical
    contrast: Any = None


Value = Categories | dict[str, Floats]
"""Categories, or one or more numeric columns by name."""


class Expression(ast.NodeTransformer):
    """A factor of a formula, with its names resolved.

    A name in the place of a function is never a column, so ``C(C)`` and ``log(log)`` work.

    Attributes
    ----------
    label : str
        The factor as it is shown.
    reads : list of str
        The variables that it reads, in the order written.
    variables : list of str
        The same, except that a lag counts as a variable of its own.
    shifts, fills : bool
        Whether it reads neighbouring rows, and whether it deals with missing values itself.
    by_row : bool
        Whether it takes those rows in the data's order, and not by their unit and time.
    from_caller : list of str
        Those of them that are the caller's variables and not columns.
    constants : dict
        The caller's functions and constants that it uses.
    state : dict
        What transforms such as ``scale`` and ``bs`` learned, to evaluate it again on new data.
    """

    def __init__(self, factor: Factor, source: Source, scope: Mapping[str, Any]) -> None:
        self.label: str = factor.expr
        self.constants: dict[str, Any] = {}
        self.from_caller: list[str] = []
        self.state: dict[str, Any] = {}
        self._source, self._scope = source, scope
        self._inputs: dict[str, list[Column]] = {}
        self._as_labels: set[str] = set()
        self._bound: set[str] = set()
        self._nodes: list[ast.AST] = []
        self._code: str | None = None
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            if not self._find_variable(self.label):
                raise source.unknown(self.label)
        else:
            self._resolve(parse_python(self.label))
        del self._scope
        called = set(map(_called, self._calls()))
        self.shifts, self.fills = bool(called & _SHIFTS), bool(called & _FILLS)
        own = {name for name in LAGS if name not in self.constants and source.timeline.time}
        others = (node for node in self._calls() if getattr(node, "id", "") not in own)
        self.by_row = any(_called(node) in _SHIFTS for node in others)
        self._lags = Lags(source.timeline)
        self._shifting = {name: getattr(self._lags, name) for name in LAGS}
        self._on_all_rows = self.shifts or self.fills
        self.reads = list(dict.fromkeys(column.name for column in self.inputs))
        self.variables = [self.label] if self.shifts else self.reads
        self._whole: Any = None

    @property
    def plain_name(self) -> str:
        """The label, or for ``C(x)`` the variable."""
        name = self.reads[0] if self.reads else ""
        return name if self.label in (f"C({name})", f"C(Q({name!r}))") else self.label

    @property
    def periods_back(self) -> int | None:
        """The least of its lags, which is negative for a lead; None unless it follows the time."""
        return min(self._lags.asked) if self._lags.asked and not self.by_row else None

    @property
    def unlagged(self) -> list[str]:
        """The variables that it reads in the row's own period, or in a later one."""
        past = {
            id(inner)
            for node in self._nodes
            if isinstance(node, ast.Call)
            and _called(node.func) in ("lag", "shift")
            and not any(
                isinstance(x, ast.USub)
                for own in node.args[_called(node.func) == "lag" :]
                for x in ast.walk(own)
            )
            for inner in ast.walk(node)
        }
        aliases = [x.id for x in self._nodes if isinstance(x, ast.Name) and id(x) not in past]
        found = [column.name for alias in aliases for column in self._inputs.get(alias, ())]
        return found if self._nodes else self.reads

    @property
    def beyond_ends(self) -> Mask | bool:
        """The rows that lack it only as they are a unit's first or last."""
        asked = self._lags.asked
        return bool(asked) and self._source.timeline.beyond_ends(max(asked), -min(asked))

    def cumulate(self) -> bool:
        """Turn ``diff(x)`` into the change since the unit's first period; whether it was one."""
        calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        changes = [node for node in calls if getattr(node.func, "id", "") == "diff"]
        if not changes or "diff" in self.constants:
            return False
        if changes != [self._nodes[1]] or changes[0].args[1:] or changes[0].keywords:
            raise change_error(self.label)
        self._shifting["diff"], self._whole = self._lags.since_first, None
        return True

    @property
    def columns(self) -> list[Column]:
        """The columns whose missing values make this factor missing."""
        if not self._on_all_rows:
            return self.inputs
        if self._whole is None:
            self._whole = self._run(slice(None))
        # A comparison turns a missing lag into False, so the result alone does not show it.
        absent = False if self.fills else self._lags.absent
        return [
            Column(
                name,
                pd.Series(piece).mask(absent)
                if np.any(absent & np.asarray(pd.notna(piece)))
                else piece,
            )
            for name, piece in self._pieces(self._whole).items()
        ]

    @property
    def inputs(self) -> list[Column]:
        """The columns that it reads."""
        return [column for columns in self._inputs.values() for column in columns]

    def evaluate(self, rows: Rows, like: Value | None = None) -> Value:
        """The factor on some rows, none of them missing; perhaps coded like a fitted one."""
        result = None
        if self._code is None or self._on_all_rows:
            columns, result = self.columns, self._whole
        else:
            result = self._run(rows)
            columns, rows = self._columns_of(result), slice(None)
            for column in columns:
                if column.missing is not None:
                    check_finite(self.label, np.where(column.missing, np.nan, 0.0))
        if isinstance(like, Categories):
            return replace(like, labels=recoded(self.label, columns[0].labels(rows), like.labels))
        if like is not None:
            return {x.name: x.numbers(rows, "variable") for x in columns if x.name in like}
        if isinstance(result, Coded):
            return Categories(*apply_coding(self.label, columns[0].labels(rows), result))
        numbers = {}
        for column in columns:
            if (floats := column.floats(rows)) is not None:
                check_finite(self.label, floats)
                numbers[column.name] = floats
            elif column.is_categorical and len(columns) == 1:
                return Categories(_checked_labels(column, rows))
            else:
                raise date_error(self.label)
        return numbers

    def rows_moved_by(self, variable: str, row: int) -> Ints:
        """The rows in which the factor changes with one row of a variable, in time's order."""
        if not self.shifts:
            return np.array([row])
        inputs = {alias: self._argument(alias, slice(None)) for alias in self._inputs}
        own = [alias for alias, columns in self._inputs.items() if columns[0].name == variable]
        levels = inputs[own[0]].dropna().drop_duplicates().sort_values()
        results = []
        # Values near the ends of the range, as a spline refuses any beyond them.
        for value in levels.iloc[[len(levels) // 20, -1 - len(levels) // 20]]:
            moved = {x: inputs[x].mask(inputs[x].index == row, value) for x in own}
            columns = self._columns_of(self._call(inputs | moved))
            results.append([_numbers_or_codes(column) for column in columns])
        change = np.nansum(np.abs(np.subtract(results[0], results[1])), axis=0)
        # A mean over the whole sample moves every row a little.
        order = self._source.timeline.order
        return order[change[order] > 10 * np.median(change) + 1e-9 * change.max()]

    def _resolve(self, tree: ast.Expression) -> None:
        self._nodes = list(ast.walk(tree))
        for node in self._nodes:
            if isinstance(node, ast.arg):
                self._bound.add(node.arg)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                self._bound.add(node.id)
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor):
                raise FormulaError(
                    f"`^` is not a power in `{self.label}`. Use `**`: `I(x**2)`. For fixest's "
                    "`a^b`, an effect for each combination of levels, write `C(a):C(b)` or "
                    "`absorb='a^b'`."
                )
        tree = self.visit(tree)
        self._nodes = list(ast.walk(tree))
        self._code = ast.unparse(tree)

    def _calls(self) -> list[ast.expr]:
        return [node.func for node in self._nodes if isinstance(node, ast.Call)]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        name = node.func.id
        if name == "Q" and len(node.args) == 1:
            column = eval(ast.unparse(node.args[0]), {}, self._scope)
            return self._input([self._source.column(str(column))])
        # A caller's `scale = 2`, or patsy's `C`, must not hide the formula language's own.
        own = self._scope.get(name)
        if callable(own) and not _is_formula_function(own):
            self.constants[name] = own
        elif name not in (*FUNCTIONS, *LAGS) and not hasattr(builtins, name):
            nearest = suggest("C" if name in ("i", "factor") else name, [*FUNCTIONS, *LAGS])
            raise FormulaError(f"`{name}` in `{self.label}` is not a known function.{nearest}")
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(argument) for argument in node.keywords]
        if name in ("C", "hashed") and name not in self.constants and node.args:
            self._as_labels.add(getattr(node.args[0], "id", ""))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if ast.unparse(node) in self._source:
            return self._input([self._source.column(ast.unparse(node))])
        if isinstance(node.value, ast.Name):
            owner = self._scope.get(node.value.id, FUNCTIONS.get(node.value.id))
            if isinstance(owner, ModuleType) and hasattr(owner, node.attr):
                self.constants[node.value.id] = owner
                return node
        return self._member(node, node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        level, slope = ast.unparse(node.value), ast.unparse(node.slice)
        if level in self._source and slope in self._source:
            raise FormulaError(
                f"`{level}[{slope}]` would pick rows by position. For fixest's effect and slope "
                f"for each level, pass `absorb='{level}[{slope}]'`."
            )
        return self._member(node, getattr(node.slice, "value", None))

    def _member(self, node: ast.Attribute | ast.Subscript, key: Any) -> ast.AST:
        """Read ``frame.x`` and ``frame["x"]`` of a caller's frame as one variable."""
        owner = self._scope.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if isinstance(owner, pd.DataFrame) and isinstance(key, str) and key in owner:
            return self._input([self._source.variable(ast.unparse(node), owner[key])])
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self._bound:
            return node
        if found := self._find_variable(node.id):
            return found
        own = self._scope.get(node.id)
        if node.id in self._scope and not _is_formula_function(own):
            self.constants[node.id] = own
        elif node.id not in FUNCTIONS and not hasattr(builtins, node.id):
            raise self._source.unknown(node.id)
        return node

    def _find_variable(self, name: str) -> ast.Name | None:
        """A column of that name, or else a caller's variable with a value for each row."""
        if name not in self._source and not name.isascii():
            # Python normalises identifiers, and editors compose accents in different ways.
            spellings = {unicodedata.normalize("NFKC", x): x for x in self._source.names}
            name = spellings.get(unicodedata.normalize("NFKC", name), name)
        if name in self._source:
            return self._input([self._source.column(name)])
        own: Any = self._scope.get(name)
        array_like = isinstance(own, list) or len(getattr(own, "shape", None) or ()) in (1, 2)
        if not array_like or len(own) < len(self._source):
            return None
        values = self._source.aligned(name, own)
        self.from_caller.append(name)
        if values.ndim == 1:
            return self._input([Column(name, values)])
        return self._input([Column(f"{name}[{k}]", v) for k, v in pd.DataFrame(values).items()])

    def _input(self, columns: list[Column]) -> ast.Name:
        alias = f"__input_{len(self._inputs)}"
        self._inputs[alias] = columns
        return ast.Name(alias, ast.Load())

    def _argument(self, alias: str, rows: Rows) -> Any:
        """An input in the form in which it gives the same result as clean data."""
        columns = self._inputs[alias]
        if len(columns) > 1:
            return np.column_stack([column.numbers(rows, "variable") for column in columns])
        if alias in self._as_labels:
            return pd.Series(columns[0].labels(rows))
        uses_text = any(
            isinstance(getattr(node, "value", None), str) or getattr(node, "attr", "") == "str"
            for node in self._nodes
        )
        values = columns[0].plain(rows) if uses_text else columns[0].read(rows)
        logical = any(isinstance(node, ast.Invert | ast.BitAnd | ast.BitOr) for node in self._nodes)
        if logical and values.dtype.kind == "f" and values.isin((0, 1)).all():
            return values.astype(bool)
        return values

    def _call(self, inputs: Mapping[str, Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                names = {**FUNCTIONS, **self._shifting, **self.constants, **inputs}
                return stateful_eval(self._code, names, {}, self.state, None)
        except Exception as error:
            kind = type(error) if isinstance(error, DMLError) else FormulaError
            raise kind(f"`{self.label}` cannot be evaluated: {error}") from error

    def _run(self, rows: Rows) -> Any:
        result = self._call({alias: self._argument(alias, rows) for alias in self._inputs})
        if getattr(getattr(result, "__formulaic_metadata__", None), "kind", None) is _CATEGORICAL:
            result = Coded(result.__wrapped__)
        expected = len(self._source) if isinstance(rows, slice) else len(rows)
        for column in self._pieces(result).values():
            if np.ndim(column) != 1 or len(column) != expected:
                raise FormulaError(f"`{self.label}` does not give one value for each row.")
        return result

    def _pieces(self, result: Any) -> dict[str, Any]:
        """The columns of a result, by name."""
        values = result.values if isinstance(result, Coded) else result
        if getattr(values, "ndim", 1) > 2:
            return {self.label: None}
        values = as_columns(values) if getattr(values, "ndim", 1) == 2 else values
        if not isinstance(values, dict):
            return {self.label: getattr(values, "__wrapped__", values)}
        return {
            f"{self.label}[{key}]": getattr(piece, "__wrapped__", piece)
            for key, piece in values.items()
            if not str(key).startswith("__")
        }

    def _columns_of(self, result: Any) -> list[Column]:
        return [Column(name, piece) for name, piece in self._pieces(result).items()]


def change_error(label: str) -> FormulaError:
    """The error for a ``diff`` that a model cannot take over periods of its own choosing."""
    return FormulaError(
        f"`{label}` cannot be a control here. `diff(x)` is the change between the two periods "
        "that are compared, so it must be a term of its own, without a number of periods."
    )


def _called(function: ast.expr) -> str:
    return str(getattr(function, "attr", getattr(function, "id", "")))


def _is_formula_function(own: Any) -> bool:
    """Whether a caller's name is an import from patsy or formulaic, which ours stand in for."""
    return str(getattr(own, "__module__", "")).startswith(("patsy", "formulaic.transforms"))


def _numbers_or_codes(column: Column) -> Floats:
    floats = column.floats(slice(None)) if column.is_numeric else None
    return column.codes(slice(None)) if floats is None else floats


def missing_rows(columns: list[Column]) -> dict[str, Mask]:
    """For each column with missing values, which rows they are."""
    return {column.name: column.missing for column in columns if column.missing is not None}


def present_rows(n_rows: int, columns: list[Column]) -> Mask:
    """The rows in which none of some columns is missing."""
    present = np.ones(n_rows, dtype=bool)
    for gaps in for_columns(attrgetter("missing"), columns, n_rows):
        if gaps is not None:
            present &= ~gaps
    return present


def recoded(label: str, new: pd.Categorical, fitted: pd.Categorical) -> pd.Categorical:
    """New rows' labels as the fitted levels, whether they are held as numbers or as text."""
    position = {x: k for k, level in enumerate(fitted.categories) for x in (str(level), level)}
    # Yes and no are read in any letter case.
    words = {str(x).casefold(): k for x, k in position.items() if str(x).casefold() in OFF | ON}
    found = [
        position.get(x, position.get(str(x), words.get(str(x).casefold()))) for x in new.categories
    ]
    if unseen := [level for level, k in zip(new.categories, found, strict=True) if k is None]:
        raise DataError(
            f"`{label}` has a level that the fit did not see: {quoted(unseen)}. Its levels are "
            f"{quoted(fitted.categories, most=12)}."
        )
    return pd.Categorical.from_codes(np.array([*found, -1])[new.codes], dtype=fitted.dtype)


def _checked_labels(column: Column, rows: Rows) -> pd.Categorical:
    """The labels of a variable that the formula does not itself declare categorical."""
    labels = column.labels(rows)
    words = [level for level in labels.categories if isinstance(level, str)]
    if len(labels.categories) > 20 and 0 < 2 * len(words) < len(labels.categories):
        raise DataError(
            f"`{column.name}` mixes numbers with labels such as `{words[0]}`, as a partly labelled "
            "Stata variable does. Read it with `convert_categoricals=False`, or write "
            f"`C({column.name})` for one dummy a value."
        )
    return labels
