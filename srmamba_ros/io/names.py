"""What the names of a recording's files say about their order and their times."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)", re.ASCII)
_UNIX_TIME = re.compile(r"(?<!\d)([12]\d{9})(\.\d+|_\d{9}|(?:\d{3}){0,3})(?!\d)", re.ASCII)
"""Seconds since 2001, then a fraction, `_` and nanoseconds, or the digits of a finer unit."""
_END_OF_ROS_TIME_NS = 2**31 * 10**9


def numeric_order(path: Path) -> list[tuple[list[str | Decimal], str]]:
    """A sort key that compares numbers by value: 2 before 10, and 7.25 before 7.5."""
    return [
        ([Decimal(run) if n % 2 else run for n, run in enumerate(_NUMBER.split(part))], part)
        for part in path.parts
    ]


def stamps_in_names(paths: Sequence[Path]) -> list[int] | None:
    """Nanoseconds, if every name has a Unix time and each is later than the one before."""
    stamps_ns = []
    for path in paths:
        if not (times := _UNIX_TIME.findall(path.name)):
            return None
        seconds, fraction = times[-1]
        stamps_ns.append(int(seconds + fraction.lstrip("._").ljust(9, "0")[:9]))
    is_rising = all(a < b for a, b in pairwise([*stamps_ns, _END_OF_ROS_TIME_NS]))
    return stamps_ns if is_rising else None
