"""What a user can set, and the defaults that the node, the command line and Python share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from srmamba_ros.core.errors import ConfigurationError

if TYPE_CHECKING:  # `--help` shows these defaults, and must not wait for NumPy.
    from srmamba_ros.core.sensor.beams import Sensor

MAX_MEMORY_SWEEPS = 20
"""A second of the fastest sensors. Each costs time and memory."""


@dataclass(frozen=True)
class Settings:
    sensor: "Sensor | str | Path | None" = None
    """A profile, by name or path. Without one the sensor is calibrated from its sweeps."""
    target: "Sensor | str | Path | None" = None
    """A dense sensor, of which the input is beams 0, 4, 8, … from the bottom."""
    weights: str | Path | None = None
    device: str = "auto"
    scan_backend: str = "auto"
    half_precision: bool = True
    """Run the network in 16 bits on a GPU, and on a CPU that has bf16."""
    min_confidence: float = 0.65
    memory_sweeps: int = 10
    """How many past sweeps' measured returns are used; 0 for none."""
    min_range_m: float = 0.5
    max_range_m: float = 200.0
    compile: bool = False
    """On CUDA, use torch.compile: faster sweeps for a slower start."""
    threads: int = 0
    """CPU threads of the process's PyTorch; 0 leaves them as they are."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise ConfigurationError(
                f"min_confidence is a probability, from 0 to 1; got {self.min_confidence}"
            )
        if not 0 <= self.min_range_m < self.max_range_m:
            raise ConfigurationError(
                f"min_range_m ({self.min_range_m}) must be at least 0, and less than "
                f"max_range_m ({self.max_range_m})"
            )
        if not 0 <= self.memory_sweeps <= MAX_MEMORY_SWEEPS:
            raise ConfigurationError(
                f"memory_sweeps must be from 0 to {MAX_MEMORY_SWEEPS}; got {self.memory_sweeps}"
            )
        if self.threads < 0:
            raise ConfigurationError(f"threads must be 0 (automatic) or more; got {self.threads}")
