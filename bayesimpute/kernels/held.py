"""Hand a kernel's arguments to numba once, for a kernel that is called in every sweep.

Unpacking a generator and some dozens of arrays takes as long as sweeping a small table. It also holds the GIL,
so that chains on threads would wait for one another.
"""

from typing import Any

from numba import types
from numba.experimental import structref

from bayesimpute.kernels.compiled import kernel


@structref.register
class _HeldType(types.StructRef):
    pass


class Held(structref.StructRefProxy):
    """Opaque in Python. A kernel reads the tuple `arguments`."""

    arguments: tuple[Any, ...]


structref.define_proxy(Held, _HeldType, ["arguments"])


@kernel
def hold(*arguments: Any) -> Held:
    return Held(arguments)
