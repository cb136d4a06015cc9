"""Numba decorators for compiled kernels."""

import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba

# Kernels release the GIL, so that an environment can step while the learner updates.
_njit = partial(numba.njit, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "nsz"})
inlined = _njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""For functions called in a kernel's loop, which vectorizes only if all its calls are inlined."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles with a disk cache, keyed by a package checksum since numba checks only the kernel's file."""
    function.__qualname__ += f"_{_compute_checksum(Path(function.__code__.co_filename).parent):x}"
    return _njit(cache=True)(function)


@cache
def _compute_checksum(package_directory: Path) -> int:
    """Covers one package, so a kernel must not inline functions from another."""
    sources = [Path(__file__), *sorted(package_directory.glob("*.py"))]
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))
