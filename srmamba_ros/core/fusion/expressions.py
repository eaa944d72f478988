"""One pixel's arithmetic, as a graph in which equal expressions are one object."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch

SCALARS = {torch.float32: "float", torch.bfloat16: "i16", torch.bool: "i8"}
"""The types that a loop reads as they are, by LLVM's names. Others are converted first."""
MASKS = {"lt", "le", "eq", "and", "or", "not", "inside"}


class Plane(NamedTuple):
    """One (H, W) plane of a formula's arguments."""

    tensor: int
    place: tuple[int, ...]
    scalar: str
    is_wide: bool
    """Or else it has one column, which stands for all."""

    @property
    def is_mask(self) -> bool:
        return self.scalar == "i8"


@dataclass(frozen=True, eq=False)
class Expr:
    """A float32 or a mask. Its `op` is an instruction of `kernel`, or one of these:

    constant (value)
    load (plane, rows, columns)    the plane, that far from the pixel
    sample (plane, row, column)    the plane, where two expressions say
    inside (rows)                  whether the image has a row that far from the pixel
    """

    op: str
    args: tuple[Any, ...]
    is_mask: bool
    varies: bool
    """Along a row."""

    def __add__(self, other: "Value") -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: "Value") -> "Expr":
        return apply("sub", self, other)

    def __mul__(self, other: "Value") -> "Expr":
        return apply("mul", self, other)

    def __truediv__(self, other: "Value") -> "Expr":
        return apply("div", self, other)

    def __neg__(self) -> "Expr":
        return apply("neg", self)

    def __abs__(self) -> "Expr":
        return apply("abs", self)

    def __lt__(self, other: "Value") -> "Expr":
        return apply("lt", self, other)

    def __gt__(self, other: "Value") -> "Expr":
        return apply("lt", other, self)


Value = Expr | float


@cache
def node(op: str, *args: Any) -> Expr:
    plane = args[0] if isinstance(args[0], Plane) else None
    varies = any(arg.varies for arg in args if isinstance(arg, Expr))
    if plane:
        return Expr(op, args, plane.is_mask, varies or (op == "load" and plane.is_wide))
    return Expr(op, args, args[1].is_mask if op == "select" else op in MASKS, varies)


def number(value: Value) -> Expr:
    if not isinstance(value, Expr):
        return node("constant", float(value))
    return where(value, 1, 0) if value.is_mask else value


def apply(op: str, *values: Value) -> Expr:
    return node(op, *map(number, values))


def where(mask: Expr, chosen: Value, other: Value) -> Expr:
    if all(isinstance(each, Expr) and each.is_mask for each in (chosen, other)):
        return node("select", mask, chosen, other)
    return node("select", mask, number(chosen), number(other))


@cache
def moved(value: Expr, rows: int, columns: int) -> Expr:
    """The same expression for another pixel. It is computed again there, not stored."""
    if value.op == "load":
        plane, up, right = value.args
        return node("load", plane, up + rows, (right + columns) * plane.is_wide)
    if value.op == "inside":
        return node("inside", value.args[0] + rows)
    args = (moved(arg, rows, columns) if isinstance(arg, Expr) else arg for arg in value.args)
    return node(value.op, *args)
