"""The node's parameters, each declared once. Tests hold config/ and the docs to this table."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor

from srmamba_ros.core.settings import MAX_MEMORY_SWEEPS, Settings

CANNOT_START = 2
"""The exit code for arguments that ROS cannot read, which no respawn would cure."""
_CORE_DEFAULTS = {setting.name: setting.default for setting in fields(Settings)}
_KINDS = {
    str: ("text", (str,)),
    bool: ("true or false", (bool,)),
    int: ("a whole number", (int,)),
    float: ("a number", (int, float)),
}


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    live: bool = False
    """Whether it can change while the node is configured."""

    def descriptor(self) -> ParameterDescriptor:
        descriptor = ParameterDescriptor(description=self.description)
        if not self.live:
            descriptor.additional_constraints = "Can change only while the node is unconfigured."
        if self.limits and isinstance(self.default, float):
            low, high = self.limits
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
            descriptor.dynamic_typing = True  # so that `max_range_m: 80` is as good as 80.0
        elif self.limits:
            low, high = self.limits
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        return descriptor

    def refusal(self, value: Any) -> str | None:
        """Why the parameter cannot have this value."""
        wanted, types = _KINDS[type(self.default)]
        is_right = type(value) in types
        if self.limits:
            low, high = self.limits
            wanted, is_right = (
                f"{wanted} from {low:g} to {high:g}",
                is_right and low <= value <= high,
            )
        return None if is_right else f"{self.name} must be {wanted}, not {value!r}."

    def parse(self, text: str) -> Any:
        """A launch argument as a value. Text that is none stays, for the node to refuse."""
        if isinstance(self.default, str):
            return text
        for read in (json.loads, float):  # JSON has no `.5`
            with suppress(ValueError):
                if isinstance(value := read(text.lower()), int | float):
                    return value
        return text


def _core(name: str, description: str, **options: Any) -> Parameter:
    default = _CORE_DEFAULTS[name]
    return Parameter(name, "" if default is None else default, description, **options)


_TABLE = (
    _core("sensor", "A profile's name or YAML file. Empty: calibrate from the sweeps."),
    _core("target", "Profile of the dense sensor to imitate. Empty: space new beams evenly."),
    Parameter("sensor_frame", "", "The sensor's TF frame, for clouds moved into another frame."),
    Parameter(
        "odom_frame", "", "The TF frame of the robot's odometry. Empty: use only the clouds."
    ),
    _core("weights", "A safetensors checkpoint. Empty: the packaged weights."),
    _core("device", "auto, cpu, cuda or cuda:N."),
    _core("scan_backend", "auto, triton, mamba_ssm, numba or torch."),
    _core("half_precision", "Run the network in 16 bits on a GPU, and on a CPU that has bf16."),
    _core("compile", "On CUDA, use torch.compile: faster, after a slow start."),
    _core("threads", "CPU threads. 0 leaves the choice to PyTorch.", limits=(0, 1024)),
    _core(
        "min_confidence",
        "Predicted points below this confidence are left out.",
        limits=(0.0, 1.0),
        live=True,
    ),
    _core(
        "memory_sweeps",
        "Past sweeps whose measured returns are used. 0 turns memory off.",
        limits=(0, MAX_MEMORY_SWEEPS),
        live=True,
    ),
    _core("min_range_m", "Nearer returns seed no predictions.", limits=(0.0, 10_000.0)),
    _core("max_range_m", "Farther returns seed no predictions.", limits=(0.0, 10_000.0)),
    Parameter(
        "deadline_s",
        0.5,
        "A sweep that takes longer to densify is passed through.",
        limits=(0.001, 60.0),
        live=True,
    ),
    Parameter(
        "input_timeout_s",
        2.0,
        "Diagnostics warn after this long without a sweep.",
        limits=(0.1, 3600.0),
        live=True,
    ),
    Parameter("autostart", False, "Configure and activate at start-up, with no lifecycle manager."),
)
PARAMETERS = {parameter.name: parameter for parameter in _TABLE}


def core_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The Upsampler's share of the parameters. An empty string leaves the default."""
    return {name: v for name, v in values.items() if name in _CORE_DEFAULTS and v != ""}


def unknown_names(names: Iterable[str]) -> str:
    """A warning of parameters that the node does not have. They may be meant for another node."""
    described = [
        f"{name} (did you mean {nearest[0]}?)"
        if (nearest := get_close_matches(name.lower(), PARAMETERS, n=1))
        else name
        for name in names
    ]
    return f"Ignoring unknown parameters: {', '.join(described)}"
