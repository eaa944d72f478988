"""Densify a sweep if that can be done in time, and else pass its measured returns through.

The Upsampler is built, used and closed on one thread of its own. So the caller stays free while it
calibrates or hangs, and PyTorch's thread count and CUDA device, which are per thread, hold.
"""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, NamedTuple

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.node.health import BEHIND, CALIBRATING, NO_RETURNS, Problem, problem_of

if TYPE_CHECKING:
    from srmamba_ros.core.upsampler import Upsampler

CALIBRATION_LIMIT_S = 900.0
"""Several times what torch.compile needs for a new size of image."""
CLOSE_LIMIT_S = 3.0
"""Less than `ros2 launch` waits before it kills."""

logger = logging.getLogger(__name__)


class Served(NamedTuple):
    points: Points
    measured: int
    fit_share: float = 0.0
    stage_ms: dict[str, float] | None = None
    problem: Problem | None = None
    memory_sweeps: int = 0
    speed_mps: float = math.nan
    memory_status: str = "the sweep was passed through"


class Relay:
    """`serve` is called from one thread at a time, once `loaded` has its result."""

    def __init__(self, load: Callable[[], "Upsampler"], deadline_s: float) -> None:
        self.deadline_s = deadline_s
        self._inference = ThreadPoolExecutor(1, "inference")
        self.loaded = self._inference.submit(load)
        self._job: Future = self.loaded
        self._job_since_s = 0.0
        self._is_slow = False

    @property
    def upsampler(self) -> "Upsampler":
        return self.loaded.result()

    def serve(self, sweep: Sweep, is_behind: bool) -> Served:
        """Returns within the deadline, plus the time that passing through takes."""
        if not self._job.done():
            outcome: Served | Problem = self._busy_with()
        elif is_behind:
            outcome = CALIBRATING if self.upsampler.had_to_calibrate else BEHIND
        else:
            outcome = self._in_time(sweep)
        if isinstance(outcome, Served):
            return outcome
        measured = self.upsampler.pass_through(sweep.points)
        return Served(measured, len(measured), problem=outcome)

    def forget(self) -> None:
        self._inference.submit(self.upsampler.forget)

    def close(self) -> None:
        closed = self._inference.submit(lambda: self.upsampler.close())
        self._inference.shutdown(wait=False)
        if not wait([closed], CLOSE_LIMIT_S).done:
            logger.warning("Inference is still busy; its memory is freed when it returns.")

    def _in_time(self, sweep: Sweep) -> Served | Problem:
        # Waiting out the deadline on every sweep would delay the measured returns too. So once it
        # is missed, sweeps are only timed in the background, until one meets it.
        was_slow, self._job_since_s = self._is_slow, time.monotonic()
        self._job = self._inference.submit(self._answer, sweep)
        if was_slow:
            return self._overrun()
        return self._job.result() if wait([self._job], self.deadline_s).done else self._busy_with()

    def _answer(self, sweep: Sweep) -> Served | Problem:
        self._is_slow, path = False, self.upsampler.first_stage.path
        try:
            points, fit, stage_ms, memory = self.upsampler.answer(sweep)
        except Exception as error:  # Whatever befalls inference, the measured returns go out.
            return problem_of(error)
        # The first sweep of a table or a path also captures a graph, which later ones do not.
        if not self.upsampler.had_to_calibrate and self.upsampler.first_stage.path == path:
            self._is_slow = sum(stage_ms.values()) > 1e3 * self.deadline_s
        if not fit.measured:
            return NO_RETURNS
        of_memory = memory.sweeps_used, memory.speed_mps, memory.status.value
        return Served(points, fit.measured, fit.share, stage_ms, None, *of_memory)

    def _busy_with(self) -> Problem:
        if not self.upsampler.had_to_calibrate:
            return self._overrun()
        if time.monotonic() - self._job_since_s > CALIBRATION_LIMIT_S:
            return Problem("Calibration hangs", "restart the node.", is_error=True)
        return CALIBRATING

    def _overrun(self) -> Problem:
        return Problem(
            "Inference overran its deadline",
            f"it takes over {self.deadline_s:g} s. Free the device, or raise deadline_s.",
            is_error=True,
        )
