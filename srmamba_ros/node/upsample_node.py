"""The lifecycle node: its states, parameters and diagnostics."""

import gc
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.msg import SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState
from rclpy.lifecycle import TransitionCallbackReturn as Transition
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2

from srmamba_ros.core.errors import ConfigurationError, SrmambaError
from srmamba_ros.msg import UpsampleStats
from srmamba_ros.node.health import (
    ALL_WELL,
    CALIBRATING,
    NOT_ACTIVE,
    SHORT_OF_SHARED_MEMORY,
    WAITING,
    Health,
    Problem,
    explain,
)
from srmamba_ros.node.messages import diagnostic_status
from srmamba_ros.node.parameters import PARAMETERS, core_settings, unknown_names
from srmamba_ros.node.relay import Relay
from srmamba_ros.node.sweep_input import SweepInput, any_is_best_effort
from srmamba_ros.node.sweep_server import SweepServer
from srmamba_ros.node.worker import InOrderWorker

if TYPE_CHECKING:
    from srmamba_ros.core.upsampler import FindPose, Upsampler

REPORT_PERIOD_S = 1.0
OUTPUT_DEPTH = 5
CANNOT_CONFIGURE = "Cannot configure"
UNLOGGED = (NOT_ACTIVE, WAITING, CALIBRATING)
"""Every start passes through these, so they are no news."""


class UpsampleNode(LifecycleNode):
    def __init__(self, is_stopping: Callable[[], bool], segment_bytes: int | None) -> None:
        super().__init__("srmamba")
        self._is_stopping, self._segment_bytes = is_stopping, segment_bytes
        self._server: SweepServer | None = None
        self._input: SweepInput | None = None
        self._configured, self._active = ExitStack(), ExitStack()  # what leaving each undoes
        self._configure_failure: Problem | None = None
        self._logged: Problem | None = NOT_ACTIVE
        self._refused: dict[str, str] = {}
        """Why a parameter does not have the value that it was given at start-up."""

        self._declare_parameters()
        self.add_on_set_parameters_callback(self._on_set_parameters)
        self._dense = self.create_lifecycle_publisher(PointCloud2, "points_dense", OUTPUT_DEPTH)
        self._stats = self.create_lifecycle_publisher(UpsampleStats, "~/stats", 100)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        # Simulated time stands still when a bag is paused, and jumps back when it loops.
        self.create_timer(
            REPORT_PERIOD_S, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME)
        )
        for service in self.services:
            if service.srv_type is ChangeState:
                service.callback = partial(self._change_state, service.callback)

    def value(self, name: str) -> Any:
        return self.get_parameter(name).value

    def on_configure(self, state: LifecycleState) -> Transition:
        try:
            self._server = self._load()
        except Exception as error:  # rclpy would swallow it without a word.
            self.release()
            self._configure_failure = Problem(CANNOT_CONFIGURE, explain(error), is_error=True)
            self._log(self._configure_failure)
            return Transition.FAILURE
        self._configure_failure, self._logged = None, NOT_ACTIVE
        upsampler = self._server.relay.upsampler
        self.get_logger().info(f"Configured on {upsampler.device}, with {upsampler.scan_backend}")
        return Transition.SUCCESS

    def on_activate(self, state: LifecycleState) -> Transition:
        server = self._server
        assert server is not None
        server.health, worker = Health(), InOrderWorker(server.serve)
        self._active.callback(server.relay.forget)
        self._active.callback(worker.stop)

        def on_sweep(message: PointCloud2) -> None:
            server.counts["received"] += 1
            worker.offer(message)

        self._input = SweepInput(self, "points", on_sweep)
        self._active.callback(self._input.close)
        self.get_logger().info(f"Active, from {self._input.topic} to {self._dense.topic_name}")
        return super().on_activate(state)

    def on_deactivate(self, state: LifecycleState) -> Transition:
        self._active.close()
        self._input = None
        self.get_logger().info("Deactivated")
        return super().on_deactivate(state)

    def on_cleanup(self, state: LifecycleState) -> Transition:
        self.release()
        return Transition.SUCCESS

    def on_shutdown(self, state: LifecycleState) -> Transition:
        self.release()
        return super().on_deactivate(state)

    def on_error(self, state: LifecycleState) -> Transition:
        self.get_logger().error(f"The transition from {state.label} failed. Now unconfigured.")
        return self.on_shutdown(state)

    def release(self) -> None:
        """Stop working and free the device, whatever the state."""
        self._active.close()
        self._configured.close()
        self._server = self._input = None
        gc.collect()

    def _declare_parameters(self) -> None:
        """A bad value fails `configure`, as a bad profile does, and does not end the process."""
        given = self._parameter_overrides
        for name, parameter in PARAMETERS.items():
            if refusal := name in given and parameter.refusal(given[name].value):
                self._refused[name] = refusal
                self._configure_failure = Problem(CANNOT_CONFIGURE, refusal, is_error=True)
            self.declare_parameter(name, parameter.default, parameter.descriptor(), bool(refusal))
        if unknown := [name for name in given if not self.has_parameter(name)]:
            self.get_logger().warning(unknown_names(unknown))

    def _load(self) -> SweepServer:
        if self._refused:
            raise ConfigurationError(" ".join(self._refused.values()))
        if self.resolve_topic_name("points") == self._dense.topic_name:
            raise ConfigurationError(
                f"the input and the output are both {self._dense.topic_name}, so the node would "
                "feed on its own clouds. Give the output another topic."
            )
        find_pose = find_odometry = None
        sensor_frame, odom_frame = self.value("sensor_frame"), self.value("odom_frame")
        if sensor_frame or odom_frame:
            from srmamba_ros.node.transforms import Transforms

            transforms = Transforms(self)
            self._configured.callback(transforms.close)
            find_pose = partial(transforms.sensor_pose, sensor_frame) if sensor_frame else None
            find_odometry = partial(transforms.odometry, odom_frame) if odom_frame else None
        settings = core_settings({name: self.value(name) for name in PARAMETERS})
        relay = Relay(partial(_load_upsampler, settings, find_pose), self.value("deadline_s"))
        self._configured.callback(relay.close)
        # Compiling kernels for the first time is slow, and must not hold up Ctrl-C.
        while not wait([relay.loaded], 0.2).done:
            if self._is_stopping():
                raise SrmambaError("the node is being stopped.")
        relay.loaded.result()
        return SweepServer(relay, self._dense, self._stats, find_odometry)

    def _change_state(self, change: Callable[..., Any], request: Any, response: Any) -> Any:
        try:
            return change(request, response)
        except RuntimeError:  # rclpy would let it end the executor, and send no answer.
            self.get_logger().warning(
                f"Refused transition {request.transition.id}: it is not valid in this state."
            )
            response.success = False
            return response

    def _on_set_parameters(self, changes: list[Parameter]) -> SetParametersResult:
        values = {change.name: change.value for change in changes if change.name in PARAMETERS}
        for name, value in values.items():
            refusal = PARAMETERS[name].refusal(value)
            # `ros2 param load` sets every parameter, changed or not.
            if self._server and not PARAMETERS[name].live and value != self.value(name):
                refusal = f"{name} is read at configure. Deactivate and clean up the node first."
            if refusal:
                return SetParametersResult(successful=False, reason=refusal)
        self._refused = {name: why for name, why in self._refused.items() if name not in values}
        if self._server:
            relay = self._server.relay
            for name in values.keys() & {"min_confidence", "memory_sweeps", "deadline_s"}:
                setattr(relay if name == "deadline_s" else relay.upsampler, name, values[name])
        return SetParametersResult(successful=True)

    def _report(self) -> None:
        problem: Problem | None = self._configure_failure or NOT_ACTIVE
        values: dict[str, object] = {"active": self._input is not None}
        if self._server:
            upsampler = self._server.relay.upsampler
            values |= {"device": upsampler.device, "scan_backend": upsampler.scan_backend}
            values["path"] = upsampler.first_stage.path
            values |= {f"sweeps_{name}": count for name, count in self._server.counts.items()}
        if self._server and self._input:
            self._input.match()
            values |= self._server.memory
            values["input_topic"] = self._input.topic
            values["reliability"] = self._input.reliability.short_key
            answers = self._server.health.report(has_memory=upsampler.memory_sweeps > 0)
            silence = self._input.silence(self.value("input_timeout_s"), self._dense.topic_name)
            problem = silence or answers or self._losses(self._server.cloud_bytes)
            problem = problem or self._server.shortfall()
        is_news = (problem and problem.summary) != (self._logged and self._logged.summary)
        if is_news and problem not in UNLOGGED:
            self._log(problem)
        name = self.get_fully_qualified_name()
        report = DiagnosticArray(status=[diagnostic_status(name, problem, values)])
        report.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(report)

    def _losses(self, cloud_bytes: int) -> Problem | None:
        if self._segment_bytes is None or cloud_bytes <= self._segment_bytes:
            return None
        subscribers = self.get_subscriptions_info_by_topic(self._dense.topic_name)
        return SHORT_OF_SHARED_MEMORY if any_is_best_effort(subscribers) else None

    def _log(self, problem: Problem | None) -> None:
        self._logged = problem
        if problem is None:
            self.get_logger().info(ALL_WELL)
        elif problem.is_error:
            self.get_logger().error(str(problem))
        else:
            self.get_logger().warning(str(problem))


def _load_upsampler(settings: dict[str, Any], find_pose: "FindPose | None") -> "Upsampler":
    # Importing PyTorch takes seconds, which belong to `configure` and not to start-up.
    from srmamba_ros.core.upsampler import Upsampler

    upsampler = Upsampler(**settings)
    upsampler.find_pose = find_pose
    upsampler.warm_up()
    return upsampler
