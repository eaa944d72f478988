"""What the names of a recording's files say about their order in time."""

import re
from decimal import Decimal
from pathlib import Path

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)", re.ASCII)


def numeric_order(path: Path) -> list[tuple[list[str | Decimal], str]]:
    """A sort key that compares numbers by value: 2 before 10, and 7.25 before 7.5."""
    return [
        ([Decimal(run) if n % 2 else run for n, run in enumerate(_NUMBER.split(part))], part)
        for part in path.parts
    ]
