"""A spinning LiDAR as a table of beams."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR


def nearer_gap_rad(elevation_rad: NDArray[np.float64]) -> NDArray[np.float64]:
    """From each of the rising elevations to its nearer neighbour."""
    gaps = np.diff(elevation_rad, prepend=-np.inf, append=np.inf)
    return np.minimum(gaps[:-1], gaps[1:])


@dataclass(frozen=True, eq=False)
class Sensor:
    """Beams from the bottom up. Beam b is the cone z = height_m[b] + hypot(x, y)·tan(elevation).

    Its returns lie near the azimuths (column + phase[b])·2π / columns, counter-clockwise from +x,
    with `phase` in [−0.5, 0.5]. `columns` is None where it depends on the spin rate and is left
    to be measured. `pose` is the 4×4 transform from the sensor's frame to the cloud's.
    `is_thinned` marks beams 0, 4, 8, … of the sensor that `name` names.
    """

    name: str
    elevation_rad: NDArray[np.float64]
    height_m: NDArray[np.float64]
    phase: NDArray[np.float64]
    columns: int | None = None
    pose: NDArray[np.float64] = field(default_factory=lambda: np.eye(4))
    is_thinned: bool = False

    @property
    def beams(self) -> int:
        return len(self.elevation_rad)

    def thinned(self) -> "Sensor":
        """The sensor made of beams 0, 4, 8, … of this one."""
        return replace(
            self,
            elevation_rad=self.elevation_rad[::FACTOR],
            height_m=self.height_m[::FACTOR],
            phase=self.phase[::FACTOR],
            is_thinned=True,
        )

    def densified(self) -> "Sensor":
        """This sensor with three beams evenly above each of its own."""

        def spread(values: NDArray[np.float64], top_step: float) -> NDArray[np.float64]:
            steps = np.append(np.diff(values), top_step)
            return (values[:, None] + steps[:, None] * np.arange(FACTOR) / FACTOR).ravel()

        top, below_top = self.elevation_rad[-1], self.elevation_rad[-2]
        return replace(
            self,
            elevation_rad=spread(self.elevation_rad, min(top - below_top, np.pi / 2 - top)),
            height_m=spread(self.height_m, 0.0),
            phase=np.repeat(self.phase, FACTOR),
            is_thinned=False,
        )

    def within(self, target: "Sensor") -> "Sensor":
        """`target`, of which this is beams 0, 4, 8, …, as it would fire beside this sensor."""
        own = self.densified()
        phase = own.phase[: target.beams]
        # Beams stagger by a fixed angle, so the target's phases hold only at its own resolution.
        if target.columns and self.columns and abs(target.columns / self.columns - 1) < 0.02:
            stagger = target.phase - np.repeat(target.phase[::FACTOR], FACTOR)[: target.beams]
            phase = (phase + stagger + 0.5) % 1 - 0.5
        elevation_rad, height_m = target.elevation_rad.copy(), target.height_m.copy()
        elevation_rad[::FACTOR], height_m[::FACTOR] = self.elevation_rad, self.height_m
        return replace(self, elevation_rad=elevation_rad, height_m=height_m, phase=phase)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A sensor, with `columns` known, and how one driver presents it.

    `rings[b]` is the value of the cloud's ring field for beam b, or None without a usable field.
    `clockwise` is the direction, seen from above, in which a beam's returns are stored.
    """

    sensor: Sensor
    rings: NDArray[np.int64] | None
    clockwise: bool
