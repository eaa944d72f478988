"""Sweeps that were motion-compensated or shifted."""

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.sensor.calibration import calibrate
from sweep_shapes import (
    VLP16,
    assert_same_beams,
    bare,
    sweep,
    with_xyz,
)


@pytest.mark.parametrize("travel_m", [0.3, 1.5])
def test_a_motion_compensated_sweep_keeps_its_rings(travel_m):
    points = sweep(kind="street", seed=3)
    points["x"] += travel_m * points["time"] / points["time"].max()
    calibration = calibrate(points)
    assert calibration.rings.tolist() == list(range(16))
    assert_same_beams(calibration.sensor, VLP16, atol_deg=2 / 3)
    assert calibration.sensor.columns == pytest.approx(900, rel=0.02)


def displaced(points, first_m, last_m, heading=0.7):
    """With no ring field, as if the sensor had gone this far from the origin during the sweep."""
    along_m = np.interp(points["time"], [0, points["time"].max()], [first_m, last_m])
    shift = np.outer(along_m, [np.cos(heading), np.sin(heading), 0])
    return bare(with_xyz(points, xyz_of(points) + shift))


@pytest.mark.parametrize("path_m", [(-0.7, 0), (0, 1.4), (-1, 1), (0.8, 0.8)])
@pytest.mark.parametrize("profile", [None, VLP16], ids=["calibrated", "profile"])
def test_a_ringless_sweep_that_was_deskewed_or_shifted_gives_the_true_beams(path_m, profile):
    sensor = calibrate(displaced(sweep(kind="car_park", seed=4), *path_m), profile).sensor
    assert_same_beams(sensor, VLP16, atol_deg=0.1)
    assert sensor.columns == pytest.approx(900, rel=0.02)


@pytest.mark.parametrize("travel_m", [0.03, 0.06, 0.1])
@pytest.mark.parametrize(("kind", "seed"), [("street", 0), ("car_park", 4)])
def test_a_ringless_sweep_deskewed_at_a_walking_pace_has_no_split_beams(kind, seed, travel_m):
    points = displaced(sweep(kind=kind, seed=seed), -travel_m, 0)
    assert_same_beams(calibrate(points).sensor, VLP16, atol_deg=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_no_speed_or_shift_gives_another_number_of_beams(seed):
    rng = np.random.default_rng(seed)
    path_m = rng.uniform(0.5, 3) * np.array([(-1, 0), (-0.5, 0.5), (0.4, 0.4)][seed % 3])
    points = sweep(seed=seed, kind=["street", "offroad", "garage", "warehouse"][seed % 4])
    try:
        found = f"{calibrate(displaced(points, *path_m, rng.uniform(0, 7))).sensor.beams} beams"
    except CalibrationError as error:
        found = str(error)
    assert found == "16 beams" or ("give the sensor's pose" in found and "motion" in found)


def test_a_ringless_sweep_too_far_off_its_cones_is_refused_with_the_distance():
    with pytest.raises(CalibrationError, match=r"up to 2\.[45] m from .* keep its ring field"):
        calibrate(displaced(sweep(kind="offroad", seed=3), -2.5, 0))


def test_a_deskewed_beam_that_sees_only_the_near_floor_is_counted():
    steep = Sensor("steep", np.radians(np.arange(-44, 40, 11)), np.zeros(8), np.zeros(8), 900)
    points = sweep(steep, kind="warehouse", seed=2)
    points = with_xyz(points, xyz_of(points) / -np.median(points["z"][points["ring"] == 0]) * 0.7)
    assert_same_beams(calibrate(displaced(points, -0.1, 0)).sensor, steep, atol_deg=1)
