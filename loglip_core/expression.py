"""Parses and evaluates arithmetic on named values, such as `cl / cd`, and comparisons, such as `0 <= a + b <= 1`.

Python's parser builds the syntax tree. Only the operators and functions listed here are evaluated, never `eval`.
"""

import ast
import functools
import keyword
import math
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loglip_core import checks
from loglip_core.errors import InvalidInput

Key: TypeAlias = tuple[str | int, ...]  # A name and a path into its value: `runs[0].loss` is ("runs", 0, "loss").

_MAX_LENGTH = 500  # Characters of an expression. It also bounds the depth of recursion.
_MAX_COMPARISON_LENGTH = 5_000  # Enough for a weighted sum of 100 parameters.
_MAX_DEPTH = 250
_STRING_OR_KEYWORD = re.compile(rf"""'[^']*'|"[^"]*"|(?P<dot>\.)?\b(?P<keyword>{"|".join(keyword.kwlist)})\b""")
_OPERATOR_NAMES = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_UNARY_FUNCTIONS, _VARIADIC_FUNCTIONS = ("abs", "sqrt", "exp", "log", "log10"), ("min", "max")
# For each operator and function: its implementation for floats, and for arrays.
_IMPLEMENTATIONS: dict[str, tuple[Callable[..., float], Callable[..., Any]]] = {
    "+": (operator.add, np.add),
    "-": (operator.sub, np.subtract),
    "*": (operator.mul, np.multiply),
    "/": (operator.truediv, np.divide),
    "**": (math.pow, np.power),
    "abs": (abs, np.abs),
    "sqrt": (math.sqrt, np.sqrt),
    "exp": (math.exp, np.exp),
    "log": (math.log, np.log),
    "log10": (math.log10, np.log10),
    "min": (min, lambda *arrays: functools.reduce(np.minimum, arrays)),
    "max": (max, lambda *arrays: functools.reduce(np.maximum, arrays)),
}


@dataclass(frozen=True)
class _Call:
    name: str
    arguments: "tuple[_Node, ...]"


_Node: TypeAlias = float | Key | _Call
# Takes the name of an operator or function, its implementation for arrays, and its arguments.
_Application: TypeAlias = Callable[[str, Callable[..., Any], list[Any]], Any]


class Expression:
    """A parsed expression. `keys` lists the named values that it uses, in order of first use.

    Args:
        text: The expression. A name in quotes may contain any character.
        label: What error messages call the expression.
        nullary_functions: Names that `text` may call with no arguments. `evaluate` takes their results.
    """

    def __init__(self, text: str, label: str, nullary_functions: Collection[str] = ()) -> None:
        self.text = checks.validate_str(label, text, _MAX_LENGTH).strip()
        parser = _Parser(self.text, label, "arithmetic", nullary_functions)
        self._root = parser.convert_node(parser.parse_text())
        self.keys = list(dict.fromkeys(_iterate_keys(self._root)))

    def evaluate(self, get_value: Callable[[Key], float], nullary_results: Mapping[str, float] | None = None) -> float:
        """Return the expression's value. Raise `ArithmeticError` or `ValueError` where it is undefined."""
        return _evaluate_scalar(self._root, get_value, nullary_results or {})


class LinearForm(NamedTuple):
    """The sum of `constant` and of each named value times its coefficient."""

    coefficients: dict[Key, float]
    constant: float


class Comparison:
    """One comparison, oriented as `lower <= upper`, `lower < upper` (`is_strict`) or `lower == upper` (`is_equality`).

    `linear_form` is `lower - upper`, or None if that is not linear.
    """

    def __init__(self, lower: _Node, upper: _Node, is_strict: bool, is_equality: bool) -> None:
        self._sides, self.is_strict, self.is_equality = (lower, upper), is_strict, is_equality
        difference = _Call("-", self._sides)
        self.keys = list(dict.fromkeys(_iterate_keys(difference)))
        self.linear_form = _find_linear_form(difference)

    def evaluate_sides(self, get_values: Callable[[Key], Any]) -> tuple[Any, Any]:
        """Return `lower` and `upper` for arrays of values. A side is NaN or infinite where it is undefined."""
        with np.errstate(all="ignore"):
            return self.fold_sides(get_values, lambda _, function, arguments: function(*arguments))

    def fold_sides(self, get_value: Callable[[Key], Any], apply: _Application) -> tuple[Any, Any]:
        """Evaluate `lower` and `upper` in another arithmetic. A number in the text stays a float."""
        return _fold_node(self._sides[0], get_value, apply), _fold_node(self._sides[1], get_value, apply)


def parse_comparisons(text: str, label: str) -> list[Comparison]:
    """Parse a comparison, or a chain such as `0 <= a <= 1`. `label` is what error messages call it."""
    text = checks.validate_str(label, text, _MAX_COMPARISON_LENGTH).strip()
    parser = _Parser(text, label, "a comparison with <=, >=, <, > or ==")
    root = parser.parse_text()
    if not isinstance(root, ast.Compare) or not {*map(type, root.ops)} <= {ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq}:
        raise InvalidInput(f"{label} {text!r} must be a comparison with <=, >=, <, > or ==, such as a + b <= 1")
    sides = [parser.convert_node(side) for side in (root.left, *root.comparators)]
    comparisons = []
    for left, relation, right in zip(sides, root.ops, sides[1:], strict=False):
        lower, upper = (right, left) if isinstance(relation, ast.Gt | ast.GtE) else (left, right)
        comparisons.append(Comparison(lower, upper, type(relation) in (ast.Lt, ast.Gt), isinstance(relation, ast.Eq)))
    return comparisons


def format_key(key: Key) -> str:
    return ".".join(map(str, key))


@dataclass(frozen=True)
class _Parser:
    text: str
    label: str
    expected: str  # What a syntax error says that `text` is not.
    nullary_functions: Collection[str] = ()

    def parse_text(self) -> ast.expr:
        try:
            return ast.parse(_STRING_OR_KEYWORD.sub(_quote_keyword, self.text.replace("\n", " ")), mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise InvalidInput(f"{self.label} {self.text!r} is not {self.expected}: {error.args[0]}") from None
        except (RecursionError, MemoryError):  # Python's parser raises either when its stack is full.
            raise InvalidInput(f"{self.label} is nested too deeply") from None

    def convert_node(self, root: ast.expr) -> _Node:
        level: list[ast.AST] = [root]
        for _ in range(_MAX_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        checks.require(not level, f"{self.label} is nested more than {_MAX_DEPTH} deep")
        return self._convert(root)

    def _convert(self, node: ast.expr) -> _Node:
        match node:
            case ast.Constant(int() | float() as number):
                return checks.validate_float(f"a number in {self.label}", number, -math.inf, math.inf)
            case ast.BinOp(left, op, right) if type(op) in _OPERATOR_NAMES:
                return _Call(_OPERATOR_NAMES[type(op)], (self._convert(left), self._convert(right)))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                return _Call("*", (-1.0 if isinstance(op, ast.USub) else 1.0, self._convert(operand)))
            case ast.Call(ast.Name(name), [], []) if name in self.nullary_functions:
                return _Call(name, ())
            case ast.Call(ast.Name(name), [argument], []) if name in _UNARY_FUNCTIONS:
                return _Call(name, (self._convert(argument),))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _VARIADIC_FUNCTIONS:
                return _Call(name, tuple(map(self._convert, arguments)))
        return self._convert_key(node)

    def _convert_key(self, node: ast.expr) -> Key:
        step: Any
        match node:
            case ast.Name(step) | ast.Constant(str() as step):
                return (step,)
            case ast.Attribute(parent, step) | ast.Subscript(parent, ast.Constant(str() | int() as step)):
                return *self._convert_key(parent), step
            case ast.Subscript(parent, ast.UnaryOp(ast.USub(), ast.Constant(int() as step))):
                return *self._convert_key(parent), -step
        functions = [*_UNARY_FUNCTIONS, *_VARIADIC_FUNCTIONS, *(f"{name}()" for name in self.nullary_functions)]
        raise InvalidInput(
            f"{self.label} cannot contain {ast.unparse(node)!r}; "
            f"it may use numbers, names, + - * / **, and {', '.join(functions)}"
        )


def _quote_keyword(match: re.Match[str]) -> str:
    """Quote a Python keyword, so that `yield`, `lambda` and `pass` can name values. Leave a string unchanged."""
    if match["keyword"] is None:
        return match[0]
    return f"['{match['keyword']}']" if match["dot"] else f"'{match['keyword']}'"


def _iterate_keys(node: _Node) -> Iterator[Key]:
    if isinstance(node, tuple):
        yield node
    elif isinstance(node, _Call):
        for argument in node.arguments:
            yield from _iterate_keys(argument)


def _evaluate_scalar(node: _Node, get_value: Callable[[Key], float], nullary_results: Mapping[str, float]) -> float:
    if not isinstance(node, _Call):
        return get_value(node) if isinstance(node, tuple) else node
    if not node.arguments:
        return nullary_results[node.name]
    values = [_evaluate_scalar(argument, get_value, nullary_results) for argument in node.arguments]
    return (
        math.nan if any(map(math.isnan, values)) else _IMPLEMENTATIONS[node.name][0](*values)
    )  # min could drop a NaN.


def _fold_node(node: _Node, get_value: Callable[[Key], Any], apply: _Application) -> Any:
    if not isinstance(node, _Call):
        return get_value(node) if isinstance(node, tuple) else node
    arguments = [_fold_node(argument, get_value, apply) for argument in node.arguments]
    return apply(node.name, _IMPLEMENTATIONS[node.name][1], arguments)


def _find_linear_form(node: _Node) -> LinearForm | None:
    """Return None if `node` is not linear, or if a constant in it is undefined."""
    if not isinstance(node, _Call):
        return LinearForm({node: 1.0}, 0.0) if isinstance(node, tuple) else LinearForm({}, node)
    forms = [form for argument in node.arguments if (form := _find_linear_form(argument)) is not None]
    if len(forms) < len(node.arguments):
        return None
    first, last = forms[0], forms[-1]
    apply = _IMPLEMENTATIONS[node.name][0]
    if node.name in ("+", "-"):
        keys = first.coefficients | last.coefficients
        operands = {key: (first.coefficients.get(key, 0.0), last.coefficients.get(key, 0.0)) for key in keys}
    elif node.name in ("*", "/") and not last.coefficients:
        operands = {key: (factor, last.constant) for key, factor in first.coefficients.items()}
    elif node.name == "*" and not first.coefficients:
        operands = {key: (first.constant, factor) for key, factor in last.coefficients.items()}
    elif any(form.coefficients for form in forms):
        return None
    else:
        operands = {}
    try:
        form = LinearForm({key: apply(*pair) for key, pair in operands.items()}, apply(*(f.constant for f in forms)))
    except (ArithmeticError, ValueError):
        return None
    return form if all(map(math.isfinite, (*form.coefficients.values(), form.constant))) else None
