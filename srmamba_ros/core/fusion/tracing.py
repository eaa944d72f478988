"""Stand-ins for a formula's tensors, which note what is done to each of their planes."""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import product
from typing import Any

import torch
from torch import Tensor

from srmamba_ros.core.fusion.expressions import SCALARS, Expr, Plane, moved, node, number, where
from srmamba_ros.core.fusion.functions import FUNCTIONS

REARRANGING = {
    *("get", "getitem", "len", "dim", "unbind", "split", "stack", "cat"),
    *("expand", "expand_as", "transpose"),
}
FOLDS = {
    "sum": operator.add,
    "amax": FUNCTIONS["maximum"],
    "amin": FUNCTIONS["minimum"],
    "any": FUNCTIONS["or"],
}
_expressions: list[Expr] = []
_lock = threading.Lock()


@contextmanager
def tracing() -> Iterator[None]:
    """One formula at a time. Its expressions are dropped afterwards."""
    with _lock:
        try:
            yield
        finally:
            _expressions.clear()
            node.cache_clear()
            moved.cache_clear()


class Traced(Tensor):
    """(…, 1, 1): a number for each plane's expression, so PyTorch itself can rearrange them."""

    @staticmethod
    def of(planes: Iterable[Expr], shape: Sequence[int]) -> "Traced":
        planes, first = list(planes), len(_expressions)
        _expressions.extend(planes)
        return torch.arange(first, len(_expressions)).view(*shape, 1, 1).as_subclass(Traced)

    @staticmethod
    def standing_for(tensor: Tensor, place: int) -> "Traced":
        shape, kind = tensor.shape[:-2], (SCALARS.get(tensor.dtype, "float"), tensor.shape[-1] > 1)
        planes = (Plane(place, index, *kind) for index in product(*map(range, shape)))
        return Traced.of((node("load", plane, 0, 0) for plane in planes), shape)

    def planes(self) -> list[Expr]:
        return [_expressions[each] for each in self.as_subclass(Tensor).flatten().tolist()]

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = function.__name__.removeprefix("__").removesuffix("__"), kwargs or {}
        if name in REARRANGING:
            return super().__torch_function__(function, types, args, kwargs)
        if name in FOLDS:
            return _folded(FOLDS[name], *args, **kwargs)
        if name in _NEIGHBOURS:
            return _NEIGHBOURS[name](*args, **kwargs)
        if name in FUNCTIONS:
            return _each(FUNCTIONS[name], *args, **kwargs)
        raise NotImplementedError(f"a fused formula cannot use {name}")


def _each(function: Callable[..., Expr], *args: Any, **kwargs: Any) -> Traced:
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    tensors = {place: each for place, each in given.items() if isinstance(each, Tensor)}
    if not all(isinstance(each, Traced) for each in tensors.values()):
        raise NotImplementedError("a fused formula can use only the tensors that it is given")
    numbers = torch.broadcast_tensors(*(each.as_subclass(Tensor) for each in tensors.values()))
    results = []
    for planes in zip(*(each.flatten().tolist() for each in numbers), strict=True):
        given.update(zip(tensors, (_expressions[each] for each in planes), strict=True))
        named = {name: given[name] for name in kwargs}
        results.append(function(*(given[place] for place in range(len(args))), **named))
    return Traced.of(results, numbers[0].shape[:-2])


def _folded(fold: Callable[..., Expr], planes: Traced, dim: int, keepdim: bool = False) -> Tensor:
    if dim % planes.dim() >= planes.dim() - 2:
        raise NotImplementedError("a fused formula cannot reduce over rows or columns")
    parts = planes.split(1, dim) if keepdim else planes.unbind(dim)
    return _each(lambda *each: reduce(fold, each), *parts)


def _shift_rows(value: Expr, rows: int) -> Expr:
    inside, shifted = node("inside", rows), moved(value, rows, 0)
    return node("and", inside, shifted) if value.is_mask else where(inside, shifted, 0)


def _around(planes: Traced, reach: int) -> Tensor:
    return torch.stack([_each(moved, planes, 0, step) for step in range(-reach, reach + 1)])


def _sample(planes: Traced, row: Traced, column: Traced) -> Tensor:
    def at(table: Expr, row: Expr, column: Expr) -> Expr:
        if table.op != "load" or table.args[1:] != (0, 0) or table.args[0].scalar != "float":
            raise NotImplementedError("a fused formula can sample only floats that it is given")
        return node("sample", table.args[0], number(row), number(column))

    return _each(at, planes, row, column)


_NEIGHBOURS: dict[str, Callable[..., Tensor]] = {
    "shift_rows": lambda planes, rows: _each(_shift_rows, planes, rows),
    "shift_columns": lambda planes, columns: _each(moved, planes, 0, columns),
    "around": _around,
    "sample": _sample,
}
