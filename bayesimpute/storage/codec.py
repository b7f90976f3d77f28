"""Objects as JSON and arrays, through a fixed table of types.

A document is a list of nodes ``[type name, parts]``. A part is a JSON scalar, or ``[k]`` for the earlier node k,
so objects that were shared are shared again. Reading calls nothing but the builders in the table.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesimpute.formulas.expression import Expr, walk

ARRAY = "array"
ARRAY_KINDS = "biufcmM"


class Coding(NamedTuple):
    """`build(*split(value))` gives the value back. It serves subclasses too if `inherited`."""

    type: type
    split: Callable[[Any], Sequence[Any]]
    build: Callable[..., Any]
    inherited: bool = False


class UnlistedType(TypeError):
    """The table has no coding for a value, or for a name in a document."""


class Encoder:
    """Collects `nodes`, and in `content` the bytes of their arrays."""

    def __init__(self, codings: Mapping[str, Coding]) -> None:
        self.nodes: list[tuple[str, list[Any]]] = []
        self.content = bytearray()
        self._codings = codings
        self._names = {coding.type: name for name, coding in codings.items()}
        # Holding each value keeps its id from being reused.
        self._seen: dict[int, tuple[Any, list[int]]] = {}

    def add(self, value: Any) -> Any:
        """The part that stands for `value`."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Expr) and any(id(arg) not in self._seen for arg in value.args):
            for node in walk(value.args):  # long sums are too deep to recurse
                self.add(node)
        if id(value) not in self._seen:
            self.nodes.append(self._node(value))
            self._seen[id(value)] = value, [len(self.nodes) - 1]
        return self._seen[id(value)][1]

    def _node(self, value: Any) -> tuple[str, list[Any]]:
        if type(value) is np.ndarray and value.dtype.kind in ARRAY_KINDS:
            start = len(self.content)
            self.content += value.tobytes()
            return ARRAY, [value.dtype.str, start, *value.shape]
        name = self._name(type(value))
        return name, [self.add(part) for part in self._codings[name].split(value)]

    def _name(self, kind: type) -> str:
        if kind in self._names:
            return self._names[kind]
        for base in kind.__mro__:
            if base in self._names and self._codings[self._names[base]].inherited:
                return self._names[base]
        raise UnlistedType(kind.__name__)


def decode(nodes: Sequence[Any], content: np.ndarray, codings: Mapping[str, Coding]) -> Any:
    """The object of the last node."""
    built: list[Any] = []
    for name, parts in nodes:
        if name == ARRAY:
            built.append(_array(content, *parts))
        elif name in codings:
            built.append(codings[name].build(*(built[part[0]] if type(part) is list else part for part in parts)))
        else:
            raise UnlistedType(name)
    return built[-1]


def _array(content: np.ndarray, dtype: str, start: int, *shape: int) -> np.ndarray:
    return np.frombuffer(content.data, dtype, int(np.prod(shape)), start).reshape(shape).copy()
