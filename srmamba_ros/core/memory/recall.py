"""One sweep's use of memory: what is known as it comes, and what is left for the next."""

import math
from typing import NamedTuple

from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.memory.past import Past, Recalled
from srmamba_ros.core.memory.timing import Timing
from srmamba_ros.core.memory.view import View
from srmamba_ros.core.model.graphs import Run, directly


class Memory(NamedTuple):
    """It is never changed, only replaced, so running a sweep twice does no harm."""

    past: Past | None = None
    timing: Timing = Timing()
    sweeps_used: int = 0
    speed_mps: float = math.nan
    """These two are of the newest sweep. Without an alignment or stamps, there is no speed."""

    def recall(
        self, sweep: Sweep, view: View, sector: Sector, room: int, run: Run = directly
    ) -> tuple[Recalled | None, "Memory"]:
        """What the past says of a sweep, if anything, and the memory with that sweep in it."""
        timing = self.timing.after(sweep)
        past = self.past if self.past and self.timing.goes_on_with(sweep) else Past(room)
        past = past.aligned_with(view, timing.periods, run)
        used = len(past.sweeps) if past.is_of_use else 0
        after = Memory(past.with_sweep(view, run), timing, used, _speed_mps(past, timing))
        return past.recalled(view, sector) if used else None, after


def _speed_mps(past: Past, timing: Timing) -> float:
    if past.step is None or past.doubts or timing.gap_ns is None:
        return math.nan
    return float(past.step[0, 3:].norm()) * timing.periods / timing.gap_ns * 1e9
