"""Runs a formula of images as one loop on the CPU, so that its logic is still written once.

Between the network's layers a sweep meets thousands of small tensor operations. A CUDA graph hides
their cost; on a CPU each is a call and a pass over memory. `torch.compile` makes slower loops of
them, takes minutes, and needs a C++ compiler on the robot.
"""

import logging
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import product
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from srmamba_ros.core.fusion.expressions import Plane
from srmamba_ros.core.fusion.tracing import Traced, tracing

log = logging.getLogger("srmamba_ros")
Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")
STAGGER = 16
"""Floats between planes. At a power of two apart, they would compete for the same cache lines."""


class _State(threading.local):
    is_on = False


_state = _State()


@contextmanager
def fusing(is_on: bool = True) -> Iterator[None]:
    """Within it, this thread's formulas are fused. They then have no gradients."""
    before, _state.is_on = _state.is_on, is_on
    try:
        yield
    finally:
        _state.is_on = before


def fused(formula: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Marks a function that treats each pixel of (…, H, W) alike, and gives floats and masks.

    Its arguments and results are tensors, or nested tuples with them. It may use the `FUNCTIONS`,
    rearrange and reduce the leading axes, and reach other pixels through `image.tensors`. It must
    not ask for H or W, or work in place. It is compiled anew for other leading axes, integers
    or strings, and not for other floats. Fused, each result has all H × W pixels.
    """
    loops: dict[Hashable, _Loop | None] = {}

    @wraps(formula)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Output:
        if not _state.is_on or keywords:
            return formula(*arguments, **keywords)
        tensors: list[Tensor] = []
        key = _signature(arguments, tensors)
        if not all(each.is_cpu and each.numel() for each in tensors):
            return formula(*arguments, **keywords)
        if key not in loops:
            loops[key] = _compiled(formula, arguments, tensors)
        loop = loops[key]
        result = loop(tensors) if loop else None
        return formula(*arguments, **keywords) if result is None else result

    return call


def _signature(nested: Any, tensors: list[Tensor]) -> Hashable:
    """All that a loop is compiled for. The tensors and floats go to `tensors`, as images."""
    if isinstance(nested, tuple):
        return tuple([_signature(each, tensors) for each in nested])
    if isinstance(nested, float):
        nested = torch.full((1, 1), nested)
    if not isinstance(nested, Tensor):
        return nested
    tensors.append(nested if nested.dim() > 1 else nested.view(1, -1))
    shape = tensors[-1].shape
    return shape[:-2], shape[-1] > 1, nested.dtype


def _filled(nested: Any, tensors: Iterator[Tensor]) -> Any:
    """With the next of `tensors` in the place of each tensor and float."""
    if isinstance(nested, tuple):
        return tuple.__new__(type(nested), [_filled(each, tensors) for each in nested])
    return next(tensors) if isinstance(nested, Tensor | float) else nested


class _Loop:
    def __init__(self, formula: Callable[..., Any], arguments: Any, tensors: list[Tensor]) -> None:
        from srmamba_ros.core.fusion.kernel import LANES, Kernel

        stand_ins = map(Traced.standing_for, tensors, range(len(tensors)))
        self._result, self._fewest_columns = formula(*_filled(arguments, stand_ins)), LANES
        results: list[Any] = []
        _signature(self._result, results)
        self._kinds = [(each.shape[:-2], each.planes()[0].is_mask) for each in results]
        stores = [
            (Plane(place, index, "i8" if value.is_mask else "float", True), value)
            for place, each in enumerate(results, len(tensors))
            for index, value in zip(
                product(*map(range, each.shape[:-2])), each.planes(), strict=True
            )
        ]
        if any(plane.is_mask != self._kinds[plane.tensor - len(tensors)][1] for plane, _ in stores):
            raise NotImplementedError("a fused formula cannot stack masks with floats")
        self._kernel = Kernel(stores)

    def __call__(self, tensors: list[Tensor]) -> Any:
        """None for images that are too narrow for the loop, or that PyTorch should refuse."""
        sizes = {tensors[place].shape[-2:] for place in self._kernel.read}
        rows, columns = map(max, zip(*sizes, strict=True))
        is_wide_enough = columns >= max(self._fewest_columns, self._kernel.reach)
        if not (is_wide_enough and sizes <= set(product((1, rows), (1, columns)))):
            return None
        results = [_empty(shape, is_mask, rows, columns) for shape, is_mask in self._kinds]
        self._kernel([*tensors, *results], rows, columns)
        return _filled(self._result, iter(results))


def _empty(shape: torch.Size, is_mask: bool, rows: int, columns: int) -> Tensor:
    strides = [(rows * columns + STAGGER) * math.prod(shape[k + 1 :]) for k in range(len(shape))]
    dtype = torch.bool if is_mask else torch.float32
    return torch.empty_strided((*shape, rows, columns), (*strides, columns, 1), dtype=dtype)


def _compiled(formula: Callable[..., Any], arguments: Any, tensors: list[Tensor]) -> _Loop | None:
    try:
        with tracing(), fusing(False):
            return _Loop(formula, arguments, tensors)
    except Exception as failure:  # LLVM, and a PyTorch that names things anew, each have their own.
        log.warning("%s could not be fused (%r), and will be slower", formula.__name__, failure)
        return None
