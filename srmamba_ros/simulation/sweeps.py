"""Sweeps of random scenes, and of a drive."""

import math
import random
from collections.abc import Iterator

import numpy as np

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.simulation import dropoffs, indoors, nature, outdoors
from srmamba_ros.simulation.lidar import Noise, scan, sensor_pose
from srmamba_ros.simulation.scene import ROUNDED, Place, Scene

# Each family's builder, its share of random scenes, and its range of mounting heights in metres.
_FAMILIES = {
    "street": (outdoors.street, 0.36, (0.4, 2.5)),
    "car_park": (outdoors.car_park, 0.1, (0.3, 2.5)),
    "offroad": (outdoors.offroad, 0.14, (0.4, 2.5)),
    "office": (indoors.office, 0.11, (0.2, 1.9)),
    "room": (indoors.small_room, 0.06, (0.2, 1.8)),
    "corridor": (indoors.corridor, 0.05, (0.2, 1.8)),
    "garage": (indoors.garage, 0.05, (0.3, 2.0)),
    "warehouse": (indoors.warehouse, 0.05, (0.2, 2.5)),
    "drop_off": (dropoffs.drop_off, 0.08, (0.3, 2.0)),
    # Only by name: a dense sensor sees dust too, so as the truth it would teach drawing more dust.
    "dust": (outdoors.dusty_street, 0.0, (0.4, 2.0)),
}
KINDS = tuple(_FAMILIES)

_LOOP_RADIUS_M = 120.0
_SPEED_MPS = 8.0
_ROOF_M = 1.8


def simulate_sweep(
    sensor: Sensor, seed: int, kind: str | None = None, is_exact: bool = False
) -> Points:
    """One sweep of a fresh scene, from a random mount and a random or an exact receiver.

    `kind` is one of `KINDS`, or None for any. The scene depends on `seed` and `kind` alone.
    """
    rng = random.Random(int(seed))
    mount = random_mount(rng, kind)
    if rng.random() < 0.25:
        carrier(mount)
    tilt_rad = math.radians(rng.choices((0.3, 2.0, 12.0), (0.35, 0.5, 0.15))[0])
    angles = mount.any_yaw(), rng.gauss(0, tilt_rad), rng.gauss(0, tilt_rad / 2)
    noise = random_noise(rng)
    receiver = None if is_exact else noise
    pose = sensor_pose((mount.x, mount.y, mount.z), *angles)
    max_range_m = rng.uniform(60, 150)
    return scan(
        mount.scene, sensor, pose, receiver, max_range_m=max_range_m, seed=rng.getrandbits(32)
    )


def random_mount(rng: random.Random, kind: str | None) -> Place:
    """Where a sensor is, in a fresh scene of one of `KINDS`, or of any."""
    drawn = rng.choices(KINDS, [share for _, share, _ in _FAMILIES.values()])[0]
    if kind is not None and kind not in KINDS:
        raise ConfigurationError(f"no scene is called {kind!r}; choose from {', '.join(KINDS)}")
    build, _, heights_m = _FAMILIES[kind or drawn]
    return _free_mount(build(rng), *heights_m)


def random_noise(rng: random.Random) -> Noise:
    range_noise_m = 0.003 * 10 ** rng.random()
    return Noise(
        range_m=range_noise_m,
        beam_bias_m=range_noise_m * rng.uniform(0, 0.6),
        reach_m=25 * 6 ** rng.random(),
        dropout=0.05 * rng.random() ** 5,
        veil=max(rng.uniform(-0.3, 0.4), 0),
    )


def simulate_drive(
    sensor: Sensor, sweeps: int, seed: int = 0, rate_hz: float = 10
) -> Iterator[Points]:
    """Consecutive sweeps from the roof of a car on a ring road through a town, lap after lap."""
    rng = random.Random(int(seed))
    road = outdoors.Road(Scene(nature.rolling_terrain(rng, 0.006, 1.0), rng), _LOOP_RADIUS_M, 4.5)
    quarter_m = math.pi / 2 * _LOOP_RADIUS_M
    for quarter in range(4):
        outdoors.line_road(road, quarter * quarter_m, (quarter + 1) * quarter_m, town=True)
    for sweep in range(sweeps):
        start, end = (
            road.at(_SPEED_MPS * step / rate_hz, 0, _ROOF_M) for step in (sweep, sweep + 1)
        )
        yield scan(
            road.scene,
            sensor,
            sensor_pose((start.x, start.y, start.z), start.yaw),
            Noise(beam_bias_m=0.0),
            max_range_m=100.0,
            seed=rng.getrandbits(32),
            rate_hz=rate_hz,
            velocity_mps=np.array([end.x - start.x, end.y - start.y, end.z - start.z]) * rate_hz,
        )


def _free_mount(spots: outdoors.Spots, low_m: float, high_m: float) -> Place:
    """The first random mount with room around it, or else the roomiest that was tried."""
    tried = []
    for _ in range(30):
        spot = spots()
        mount = spot.at(0, 0, spot.between(low_m, high_m))
        tried.append((mount.scene.clearance_m((mount.x, mount.y, mount.z)), mount))
        if tried[-1][0] > 0.5:
            break
    return max(tried, key=lambda attempt: attempt[0])[1]


def carrier(mount: Place) -> None:
    """The robot or car under the sensor, and the masts that block part of its view."""
    u = mount.between
    size = u(0.3, 0.8) if mount.chance(0.6) else u(1.2, 1.8)
    body = size * u(1, 2), size, 0.3
    mount.add((-size * u(0, 0.5), 0, -0.3 - size * u(0.2, 0.4)), body, mount.matte(), ROUNDED)
    for _ in mount.times(0, 2):
        mast = u(0.02, 0.1), u(0.02, 0.2), u(0.4, 1)
        mount.add((-u(0.3, 0.5), u(-0.3, 0.3), -0.4), mast, mount.matte())
