"""One sweep from message to message."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np
from rclpy.publisher import Publisher

from srmamba_ros.core.cloud.pointcloud2 import read_points
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.msg import UpsampleStats
from srmamba_ros.node.health import SKIPPING, Health, Problem, explain
from srmamba_ros.node.messages import cloud_message
from srmamba_ros.node.relay import Relay
from srmamba_ros.node.worker import Arrival

OUTCOMES = {
    UpsampleStats.DENSIFIED: "densified",
    UpsampleStats.PASSED_THROUGH: "passed_through",
    UpsampleStats.REJECTED: "rejected",
}
POSELESS_SWEEPS = 10
"""Odometry that is missing for this many in a row has not merely started late."""

FindOdometry = Callable[[str, int], np.ndarray | str]
"""From a cloud's frame and stamp to that frame's pose, or to why there is none."""


class SweepServer:
    """All that a configured node holds."""

    def __init__(
        self, relay: Relay, dense: Publisher, stats: Publisher, find_odometry: FindOdometry | None
    ) -> None:
        self._find_odometry, self._sweeps_without_pose, self._why_no_pose = find_odometry, 0, ""
        self.relay, self._dense, self._stats = relay, dense, stats
        self.health = Health()
        self.cloud_bytes = 0
        self.memory: dict[str, object] = {}
        """These two are of the latest cloud that went out."""
        self.counts = Counter(dict.fromkeys(["received", *OUTCOMES.values(), "skipped"], 0))

    def serve(self, arrival: Arrival) -> None:
        if arrival.skipped:
            self.counts["skipped"] += arrival.skipped
            self.health.record(SKIPPING)
        stats = UpsampleStats(
            header=arrival.message.header,
            sweeps_skipped=self.counts["skipped"],
            skipped_since_last=arrival.skipped,
            device=self.relay.upsampler.device,
            scan_backend=self.relay.upsampler.scan_backend,
        )
        try:
            problem = self._publish(arrival, stats)
            stats.outcome = UpsampleStats.PASSED_THROUGH if problem else UpsampleStats.DENSIFIED
        except Exception as error:  # Whatever this message holds, the next must be served.
            problem = Problem("Rejected a message", explain(error))
            stats.outcome = UpsampleStats.REJECTED
        self.health.record(problem)
        self.counts[OUTCOMES[stats.outcome]] += 1
        stats.reason = str(problem or "")
        stats.total_ms = (time.perf_counter() - arrival.at_s) * 1e3
        self._stats.publish(stats)

    def shortfall(self) -> Problem | None:
        """What is amiss although sweeps are densified."""
        if cause := self.relay.upsampler.first_stage.why_not_gpu:
            return Problem("Running on the CPU", f"{cause}.")
        if self._sweeps_without_pose >= POSELESS_SWEEPS:
            return Problem("No odometry", self._why_no_pose)
        return None

    def _odometry(self, frame_id: str, stamp_ns: int) -> np.ndarray | None:
        found = self._find_odometry(frame_id, stamp_ns) if self._find_odometry else None
        if isinstance(found, str):
            self._why_no_pose, self._sweeps_without_pose = found, self._sweeps_without_pose + 1
            return None
        self._sweeps_without_pose = 0
        return found

    def _publish(self, arrival: Arrival, stats: UpsampleStats) -> Problem | None:
        header = arrival.message.header
        start_s = time.perf_counter()
        stamp_ns = header.stamp.sec * 10**9 + header.stamp.nanosec
        points, pose = read_points(arrival.message), self._odometry(header.frame_id, stamp_ns)
        sweep = Sweep.of(points, stamp_ns, header.frame_id, pose)
        read_s = time.perf_counter()
        served = self.relay.serve(sweep, arrival.is_behind)
        served_s = time.perf_counter()
        self._dense.publish(cloud_message(header, served.points))
        stage_ms = {
            "wait": (start_s - arrival.at_s) * 1e3,
            "read": (read_s - start_s) * 1e3,
            **(served.stage_ms or {"pass_through": (served_s - read_s) * 1e3}),
            "publish": (time.perf_counter() - served_s) * 1e3,
        }
        stats.stage_names, stats.stage_ms = list(stage_ms), list(stage_ms.values())
        stats.points_in, stats.points_out = served.measured, len(served.points)
        self.cloud_bytes = served.points.nbytes
        stats.fit_share = float(served.fit_share)
        stats.memory_sweeps, stats.speed_mps = served.memory_sweeps, served.speed_mps
        stats.memory_status = served.memory_status
        self.memory = {
            "memory_status": served.memory_status,
            "memory_sweeps": served.memory_sweeps,
            "speed_mps": round(served.speed_mps, 2),
            "memory_ms": round(stage_ms.get("align", 0) + stage_ms.get("memory", 0), 1),
        }
        return served.problem
