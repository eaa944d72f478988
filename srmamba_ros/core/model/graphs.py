"""Runs functions of fixed shapes: directly, or each as a CUDA graph, with the same result."""

import logging
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from srmamba_ros.core.model.devices import capture, compiled

log = logging.getLogger("srmamba_ros")
Output = TypeVar("Output")


class Run(Protocol):
    def __call__(self, work: Callable[..., Output], *arguments: Any) -> Output: ...


def directly(work: Callable[..., Output], *arguments: Any) -> Output:
    return work(*arguments)


class _Captured(NamedTuple):
    arguments: tuple[Any, ...]
    graph: torch.cuda.CUDAGraph | None = None
    output: Any = None


class Graphs:
    """A `Run` that captures each function as it first meets it, and afterwards replays it.

    Arguments are nested tuples. Their tensors are copied to `device`, and must keep their shapes;
    all else in them must stay the same. The result is the caller's to keep.

    Nothing here may refer back to its owner. A graph in a cycle would live until the collector
    runs, and freeing it during another capture fails that capture.
    """

    def __init__(self, device: torch.device, fuse: bool) -> None:
        self._device, self._fuse = device, fuse
        self._captured: dict[Hashable, _Captured] = {}

    def __call__(self, work: Callable[..., Output], *arguments: Any) -> Output:
        given = _tensors(arguments)
        key = work, len(given)
        if key not in self._captured:
            fixed = tree_map_only(Tensor, lambda each: each.to(self._device, copy=True), arguments)
            self._captured[key] = self._capture(work, fixed)
        fixed, graph, output = self._captured[key]
        for buffer, tensor in zip(_tensors(fixed), given, strict=True):
            buffer.copy_(tensor, non_blocking=True)
        if graph is None:
            output = work(*fixed)
        else:
            graph.replay()
        return tree_map_only(Tensor, Tensor.clone, output)

    def _capture(self, work: Callable[..., Any], fixed: tuple[Any, ...]) -> _Captured:
        if self._fuse:
            try:
                return _Captured(fixed, *capture(partial(compiled(work), *fixed)))
            except Exception as failure:  # A missing compiler, header or kernel each has its own.
                log.warning("torch.compile failed (%r); going on without it", failure)
                self._fuse = False
        work(*fixed)  # What fails here is no fault of the graph's.
        try:
            return _Captured(fixed, *capture(partial(work, *fixed)))
        except RuntimeError as failure:
            log.warning(
                "a CUDA graph could not be captured (%r); that step will be several times slower",
                failure,
            )
            return _Captured(fixed)


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
