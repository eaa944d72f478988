"""CUDA graphs, which replay hundreds of small kernels for the cost of launching one."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

import torch

Output = TypeVar("Output")


@cache
def _capture_stream(index: int) -> torch.cuda.Stream:
    """One for each device, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(index)


def capture(work: Callable[[], Output]) -> tuple[torch.cuda.CUDAGraph, Output]:
    """`work` as a CUDA graph, and the tensors that each replay overwrites.

    If it fails, the capture has ended and the thread is back on its stream. `torch.cuda.graph`
    ensures neither, and calls `empty_cache`, which can assert after a capture that failed.
    """
    stream, graph = _capture_stream(torch.cuda.current_device()), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()  # Compiles kernels and picks algorithms, which a capture must not do.
        torch.cuda.synchronize()
        graph.capture_begin(capture_error_mode="thread_local")
        try:
            output = work()
        except BaseException:
            with suppress(RuntimeError):  # It would only say that the capture is invalid.
                graph.capture_end()
            raise
        graph.capture_end()
    return graph, output


def compiled(work: Callable[..., Output]) -> Callable[..., Output]:
    """`work` with its many small operations fused, for the shapes that it is called with."""
    return torch.compile(work, dynamic=False)
