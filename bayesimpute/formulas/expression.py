"""A small expression tree for formula terms, column rules, log-densities and sampler moves.

It holds a fixed list of operations and no Python code. NumPy, PyTensor and the compiled
interpreter each evaluate the same tree. Conditions are numbers: 1 for true and 0 for false.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Curve(NamedTuple):
    """A piecewise linear function, constant beyond its ends. A repeated `x` makes a step."""

    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True, eq=False)
class Expr:
    """An operation on `args`. Leaves and ``interp`` keep their number, index or curve in `value`."""

    op: str
    args: tuple[Expr, ...] = ()
    value: Any = None

    __array_ufunc__ = None  # makes `numpy_scalar * expr` call __rmul__

    def __add__(self, other: Operand) -> Expr:
        return call("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return call("subtract", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return call("subtract", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return call("multiply", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return call("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return call("divide", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return call("power", self, other)

    def __neg__(self) -> Expr:
        return call("subtract", 0, self)

    def __lt__(self, other: Operand) -> Expr:
        return call("less", self, other)

    def __le__(self, other: Operand) -> Expr:
        return call("less_equal", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return call("less", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return call("less_equal", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def equals(self, other: Operand) -> Expr:
        return call("equal", self, other)


Operand = Expr | float

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "less": lambda a, b: np.less(a, b) * 1.0,
    "less_equal": lambda a, b: np.less_equal(a, b) * 1.0,
    "equal": lambda a, b: np.equal(a, b) * 1.0,
    "where": np.where,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "softplus": lambda a: np.logaddexp(0, a),
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "interp": np.interp,
}


def constant(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else Expr("constant", value=float(value))


def column(position: int) -> Expr:
    """The encoded values of a column of the table."""
    return Expr("column", value=int(position))


def call(op: str, *operands: Operand) -> Expr:
    """Apply an operation, folding constants, zeros and ones."""
    args = tuple(map(constant, operands))
    known = [arg.value if arg.op == "constant" else None for arg in args]
    if op in NUMPY_FUNCTIONS and None not in known:
        with np.errstate(all="ignore"):
            return constant(NUMPY_FUNCTIONS[op](*known))
    match op, *known:
        case ("add" | "subtract", _, 0) | ("multiply" | "divide" | "power", _, 1) | ("multiply" | "divide", 0, _):
            return args[0]
        case ("add", 0, _) | ("multiply", 1, _) | ("multiply", _, 0) | ("where", 1, _, _) | ("where", _, 0, 0):
            return args[1]
        case ("power", _, 2):
            return args[0] * args[0]
    return Expr(op, args)


def interp(x: Expr, curve: Curve) -> Expr:
    return Expr("interp", (x,), curve)


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return call("where", condition, then, otherwise)


def exp(x: Operand) -> Expr:
    return call("exp", x)


def log(x: Operand) -> Expr:
    return call("log", x)


def clip(x: Expr, low: Operand, high: Operand) -> Expr:
    return call("minimum", call("maximum", x, low), high)


def total(operands: Iterable[Operand]) -> Expr:
    return constant(sum(operands))


def walk(roots: Iterable[Expr], stop: Container[Expr] = ()) -> Iterator[Expr]:
    """Each distinct node once, arguments first, without entering those in `stop`. Long sums are too deep to recurse."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in stop:
                stack.extend((arg, False) for arg in reversed(node.args))


def columns_read(*roots: Expr) -> set[int]:
    return {node.value for node in walk(roots) if node.op == "column"}


def substitute(root: Expr, columns: Mapping[int, Expr]) -> Expr:
    """Replace the listed columns by other expressions."""
    new: dict[Expr, Expr] = {}
    for node in walk([root]):
        if node.op == "column":
            new[node] = columns.get(node.value, node)
        else:
            args = tuple(new[arg] for arg in node.args)
            new[node] = node if args == node.args else Expr(node.op, args, node.value)
    return new[root]


def evaluate(root: Expr, columns: Any, functions: Mapping[str, Callable[..., Any]] = NUMPY_FUNCTIONS) -> Any:
    """The tree's value, where `columns[position]` holds a column. A constant tree gives a scalar."""
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in walk([root]):
            if node.op == "constant":
                values[node] = np.float64(node.value)
            elif node.op == "column":
                values[node] = columns[node.value]
            else:
                values[node] = functions[node.op](*(values[arg] for arg in node.args), *(node.value or ()))
    return values[root]


def normal() -> Expr:
    """A fresh standard normal draw in each row. Like the other random leaves, only the interpreter evaluates it."""
    return Expr("normal")


def uniform() -> Expr:
    return Expr("uniform")


def exponential() -> Expr:
    return Expr("exponential")
