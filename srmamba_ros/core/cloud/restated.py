"""Fields that restate a point's geometry, in whatever units and conventions a driver has."""

import math
from dataclasses import dataclass

import numpy as np

from srmamba_ros.core.cloud.fields import Points

LENGTH_UNITS = (1.0, 100.0, 250.0, 500.0, 1000.0)
ANGLE_UNITS = (1.0, *(math.degrees(1) * parts for parts in (1, 10, 100, 1000)))
READINGS = {
    "range": [("range", unit) for unit in LENGTH_UNITS],
    "distance": [(kind, unit) for kind in ("range", "radius") for unit in LENGTH_UNITS],
    "azimuth": [("azimuth", sign * unit) for unit in ANGLE_UNITS for sign in (1, -1)],
    "elevation": [("sine", 1.0), *(("elevation", s * u) for u in ANGLE_UNITS for s in (1, -1))],
}


def _quantity(kind: str, xyz: np.ndarray) -> np.ndarray:
    x, y, z = xyz
    if kind == "azimuth":
        return np.arctan2(y, x)
    radius = np.hypot(x, y)
    if kind == "radius":
        return radius
    if kind == "elevation":
        return np.arctan2(z, radius)
    return np.hypot(radius, z) if kind == "range" else z / np.hypot(radius, z)


@dataclass(frozen=True)
class Restated:
    """field = unit · quantity + zero; an azimuth then wraps into one turn from `least`."""

    name: str
    kind: str
    unit: float
    zero: float
    least: float
    bounds: tuple[int, int] | None
    """Of an integer field."""

    def __call__(self, xyz: np.ndarray) -> np.ndarray:
        values = _quantity(self.kind, xyz) * self.unit + self.zero
        if self.kind == "azimuth":
            values = (values - self.least) % (math.tau * abs(self.unit)) + self.least
        return values if self.bounds is None else values.round().astype(np.int64).clip(*self.bounds)


def find_restated(points: Points, xyz: np.ndarray) -> list[Restated]:
    """Learn the conventions from measured returns and their (N, 3) place in the sensor's frame.

    A field that follows none of them is left out, and so is copied like any other.
    """
    every = max(1, len(points) // 2000)
    sample = xyz[::every].T.astype(np.float64)
    found = []
    for name, readings in READINGS.items():
        if name not in (points.dtype.names or ()) or points.dtype[name].shape:
            continue
        values, dtype = points[name][::every].astype(np.float64), points.dtype[name]
        bounds = None
        if dtype.kind in "iu":
            bounds = (int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**62))
        fits = []
        for kind, unit in readings:
            quantity = _quantity(kind, sample)
            miss = values / unit - quantity
            if kind == "azimuth":
                zero = np.angle(np.exp(1j * miss).mean())
                miss = (miss - zero + np.pi) % math.tau - np.pi + zero
            zero = np.median(miss)
            least = -math.pi * abs(unit) if values.min() < -0.05 * abs(unit) else 0.0
            reading = Restated(name, kind, unit, float(zero * unit), least, bounds)
            fits.append((np.abs(miss - zero).mean() / (quantity.std() + 1e-9), reading))
        unexplained, best = min(fits, key=lambda fit: fit[0])
        if unexplained < 0.25:
            found.append(best)
    return found
