"""Numba's `njit`, with the options and the cache that every loop of this package uses."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

_GEOMETRY = zlib.crc32((Path(__file__).parent / "memory" / "geometry.py").read_bytes())
"""Numba notices a change to a loop's own file only, and other files' loops call into this one."""


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """The loop releases the GIL, and divides by zero as NumPy does."""
    function.__qualname__ += f"-{_GEOMETRY:x}"
    loop = njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # No folder can be written, so each process compiles anew.
        loop.enable_caching()
    return loop


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    """For a small function in an inner loop, where passing arrays would cost more than its work."""
    return jit(function, forceinline=True, _nrt=False, **options)
