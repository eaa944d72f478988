"""Shares a loop's rows among the threads that PyTorch may use."""

from typing import Any

import numba
import torch
from llvmlite import ir
from numba import int64, njit, prange, void
from numba.extending import intrinsic


def follow_torch() -> int:
    """Give this thread's Numba as many threads as PyTorch has, and say how many that is."""
    threads = torch.get_num_threads()
    allowed = min(threads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(allowed)
    # Starting Numba's pool resets OpenMP's thread count, which PyTorch shares.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return allowed


@intrinsic
def _call(_context: Any, loop: Any, numbers: Any, first: Any, end: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return void(int64, int64, int64, int64), build


@njit(parallel=True, cache=True, nogil=True)
def share_rows(loop: int, numbers: int, rows: int, parts: int) -> None:
    """`loop` is the address of a function of `numbers`, a first row and an end."""
    for part in prange(parts):
        first = int64(part) * rows
        _call(loop, numbers, first // parts, (first + rows) // parts)  # type: ignore[call-arg]
