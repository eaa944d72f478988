"""Why sweeps were not densified, and what the diagnostics say of that."""

import threading
import time
from collections import deque
from dataclasses import dataclass, replace

from srmamba_ros.core.errors import InferenceError, SrmambaError

LASTING_SWEEPS = 3
"""This many failures of inference in a row are the CPU's, since a GPU path gives way sooner."""
BEHIND_WINDOW_S = 5.0
"""Several reports long, so that a node that is behind now and then does not flicker."""


@dataclass(frozen=True)
class Problem:
    """`summary` is the same for every problem of its kind."""

    summary: str
    detail: str = ""
    is_error: bool = False

    def __str__(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


ALL_WELL = "Densifying"
NOT_ACTIVE = Problem("Not active")
WAITING = Problem("Waiting for input")
CALIBRATING = Problem("Calibrating")
NO_RETURNS = Problem("No returns", "the sweep is empty. Is the sensor covered?")
BEHIND = Problem("Behind", "a newer sweep was already waiting.")
SKIPPING = Problem(
    "Skipping sweeps",
    "they come faster than they can even be passed through. Lower the rate, or free the CPU.",
    is_error=True,
)
SHORT_OF_SHARED_MEMORY = Problem(
    "Too little shared memory",
    "/dev/shm has no room for a dense cloud, so best-effort subscribers lose most of them. Run "
    "`fastdds shm clean`, or give the container --ipc=host or --shm-size=256m, and restart.",
)
_INFERENCE_FAILED = "Inference failed"


def explain(error: BaseException) -> str:
    """An error as one line for the user."""
    text = " ".join(str(error).split())
    return text if isinstance(error, SrmambaError) else f"{type(error).__name__}: {text}"


def problem_of(error: BaseException) -> Problem:
    """For an error of the Upsampler: the cloud's fault, or the device's."""
    is_the_clouds = isinstance(error, SrmambaError) and not isinstance(error, InferenceError)
    summary = "Cannot upsample this cloud" if is_the_clouds else _INFERENCE_FAILED
    return Problem(summary, explain(error))


def _rank(problem: Problem) -> tuple[bool, bool]:
    """A calibration in hand says less than why the last one failed."""
    return problem.is_error, problem != CALIBRATING


class Health:
    """Of one active spell. Keeps the worst problem between two reports, so one bad sweep shows."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: Problem | None = WAITING
        self._worst: Problem | None = None
        self._failures = 0
        self._recent: deque[tuple[float, bool]] = deque()
        """When each sweep was answered, and whether the node was behind."""

    def record(self, problem: Problem | None) -> None:
        with self._lock:
            self._recent.append((time.monotonic(), problem == BEHIND))
            if problem == BEHIND:
                self._latest = None
                return
            self._latest = problem = self._escalated(problem)
            if problem and (self._worst is None or _rank(problem) >= _rank(self._worst)):
                self._worst = problem

    def report(self, has_memory: bool = True) -> Problem | None:
        """Being behind comes last, since any other problem may be its cause."""
        with self._lock:
            worst, self._worst, behind = self._worst, None, self._behind(has_memory)
            return worst or self._latest or behind

    def _escalated(self, problem: Problem | None) -> Problem | None:
        if problem is None:
            self._failures = 0
        elif problem.summary == _INFERENCE_FAILED:
            self._failures += 1
            if self._failures >= LASTING_SWEEPS:
                detail = f"{problem.detail} (Free some memory, or restart the node.)"
                return Problem("Inference keeps failing", detail, is_error=True)
        return problem

    def _behind(self, has_memory: bool) -> Problem | None:
        while self._recent and self._recent[0][0] < time.monotonic() - BEHIND_WINDOW_S:
            self._recent.popleft()
        behind, answered = sum(was_behind for _, was_behind in self._recent), len(self._recent)
        if not behind:
            return None
        cure = "set memory_sweeps to 0, " if has_memory else ""
        return replace(
            BEHIND,
            detail=f"{behind} of the last {answered} sweeps ({behind / answered:.0%}) were passed "
            f"through with no new points. Free the CPU, use a GPU, {cure}or lower the sweep rate.",
        )
