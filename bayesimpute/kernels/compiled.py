"""The decorator that compiles every kernel and caches it on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs

# Reordered sums vectorise. The flags that assume away NaN and infinity stay off.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use, to run without the GIL."""
    return _compile(function)


def leaf_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that neither makes nor returns an array. It counts no references, which would dominate a short call."""
    return _compile(function, _nrt=False)


def _compile(function: Callable[..., Any], **options: bool) -> Any:
    # Numba notices edits to a kernel's own file only, so the cache folder's name covers all the kernels.
    chosen = numba.config.CACHE_DIR
    root = chosen or platformdirs.user_cache_dir("bayesimpute")
    numba.config.CACHE_DIR = str(Path(root, _source_digest()))
    try:
        return numba.njit(
            cache=True, nogil=True, error_model="numpy", fastmath=FAST_MATH, no_cfunc_wrapper=True, **options
        )(function)
    finally:
        numba.config.CACHE_DIR = chosen


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
