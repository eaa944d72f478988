"""PyTorch's functions of one pixel, by name, with its treatment of NaN and infinity.

The elementary ones are Taylor series, good to a few float32 roundings, as the C library's take
one number at a time.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from srmamba_ros.core.fusion.expressions import Expr, Value, apply, node, number, where

LARGEST = 3.4028234663852886e38
PI_PARTS = 3.140625, math.pi - 3.140625
LN2_PARTS = 0.6875, math.log(2) - 0.6875
"""The first part has few bits, so that a whole multiple of it is exact."""


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    first, *rest = coefficients
    return apply("fma", _series(x, rest), x, first) if rest else number(first)


def _less(x: Expr, times: Expr, parts: tuple[float, float]) -> Expr:
    return apply("fma", times, -parts[1], apply("fma", times, -parts[0], x))


def exp(x: Expr) -> Expr:
    power = apply("round", clamp(x, -87, 88) * (1 / math.log(2)))
    rest = _series(_less(x, power, LN2_PARTS), [1 / math.factorial(n) for n in range(8)])
    return where(x < -87, 0, where(x > 88, math.inf, rest * apply("exp2", power)))


def log(x: Expr) -> Expr:
    power = apply("log2", x * math.sqrt(2))
    rest = x * apply("exp2", -power)
    s = (rest - 1) / (rest + 1)
    value = power * math.log(2) + s * _series(s * s, [2 / n for n in range(1, 11, 2)])
    at_zero = where(apply("eq", x, 0), -math.inf, math.nan)
    return where(x > 0, where(x < math.inf, value, x), at_zero)


def _wave(x: Expr, lead: float) -> Expr:
    """sin(x + lead·π)."""
    halves = apply("round", x * (1 / math.pi) + lead)
    r = _less(x, halves - lead, PI_PARTS)
    value = r * _series(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    return where(apply("floor", halves * 0.5) < halves * 0.5, -value, value)


def atan2(y: Expr, x: Expr) -> Expr:
    is_steep = abs(y) > abs(x)
    short, long = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    is_wide = short > long * math.tan(math.pi / 8)
    t = where(is_wide, short - long, short) / clamp(where(is_wide, short + long, long), 1e-37)
    angle = t * _series(t * t, [(-1) ** n / (2 * n + 1) for n in range(8)])
    angle = where(is_wide, angle + math.pi / 4, angle)
    angle = where(is_steep, -angle + math.pi / 2, angle)
    return apply("copysign", where(apply("copysign", 1, x) < 0, -angle + math.pi, angle), y)


def clamp(x: Expr, min: Value | None = None, max: Value | None = None) -> Expr:
    for bound, beyond in ((min, operator.lt), (max, operator.gt)):
        if bound is not None:
            x = where(beyond(x, bound), bound, x)
        if isinstance(bound, Expr):
            x = where(apply("eq", bound, bound), x, bound)
    return x


def nan_to_num(
    x: Expr, nan: float = 0.0, posinf: float = LARGEST, neginf: float = -LARGEST
) -> Expr:
    return where(abs(x) < math.inf, x, where(x > 0, posinf, where(x < 0, neginf, nan)))


def logit(x: Expr, eps: float) -> Expr:
    x = clamp(x, eps, 1 - eps)
    return log(x / (-x + 1))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: partial(apply, name) for name in ("add", "sub", "mul", "div", "neg", "abs")},
    **{name: partial(apply, name) for name in ("sqrt", "floor", "round", "copysign")},
    **{name: partial(apply, name) for name in ("lt", "le", "eq")},
    **{each.__name__: each for each in (exp, log, atan2, clamp, nan_to_num, logit)},
    "and": partial(node, "and"),
    "or": partial(node, "or"),
    "invert": partial(node, "not"),
    "gt": operator.gt,
    "ge": lambda x, y: apply("le", y, x),
    "rsub": lambda x, y: apply("sub", y, x),
    "rdiv": lambda x, y: apply("div", y, x),
    "square": lambda x: x * x,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    "sin": partial(_wave, lead=0),
    "cos": partial(_wave, lead=0.5),
    "tan": lambda x: _wave(x, 0) / _wave(x, 0.5),
    "sigmoid": lambda x: number(1) / (exp(-x) + 1),
    "maximum": clamp,
    "minimum": lambda x, y: clamp(x, max=y),
    "where": lambda x, mask, other: where(mask, x, other),
    "lerp": lambda x, y, share: x + (y - x) * share,
    "addcmul": lambda x, y, z: x + y * z,
    "float": number,
    "ones_like": lambda _: number(1),
    "zeros_like": lambda _: number(0),
}
