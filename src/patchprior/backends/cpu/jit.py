"""JIT decorators for kernels.

Kernels release the GIL, are single-threaded and do not allocate: their callers pass scratch buffers.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import types
from numba.extending import typeof_impl

from patchprior._utils.fingerprint import compute_fingerprint
from patchprior.backends.cpu.kernel_cache import KernelCache

# "contract" allows only fused multiply-adds, so NaN semantics and the summation order are preserved.
_JIT_OPTIONS = {
    "nogil": True,
    "fastmath": {"contract"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


class CompileTimeInt(int):
    """A compile-time constant argument. Each value compiles a specialization of the kernel, with unrolled loops."""


_get_literal_type = functools.cache(types.IntegerLiteral)
typeof_impl.register(CompileTimeInt)(lambda value, _: _get_literal_type(int(value)))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, and cache the machine code on disk."""
    dispatcher = numba.njit(**_JIT_OPTIONS)(function)
    # Numba's source stamp covers only the kernel's file. This hash also covers the modules that it imports.
    source_hash = compute_fingerprint(Path(sys.modules[function.__module__].__file__ or ""))
    with contextlib.suppress(RuntimeError):  # No directory is writable: compile in each process instead.
        dispatcher._cache = KernelCache(function, source_hash)
    return cast("F", dispatcher)


def inline[F: Callable[..., Any]](function: F) -> F:
    """Inline `function` into the kernels that call it. It is not callable from Python."""
    return cast("F", numba.njit(**_JIT_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))
