"""Which beams a sweep shows, and which of them each return is on."""

from dataclasses import replace

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.sensor.calibration import assign_beams, calibrate
from srmamba_ros.core.sensor.profiles import load_sensor
from sweep_shapes import (
    VLP16,
    along,
    assert_same_beams,
    bare,
    both_ways,
    sweep,
    with_rings,
    with_xyz,
)


@both_ways
@pytest.mark.parametrize(("beams", "columns"), [(4, 360), (8, 2048), (16, 1024), (128, 512)])
def test_an_unknown_sensor_is_measured_from_one_sweep(view, beams, columns):
    rng = np.random.default_rng(beams)
    elevation = np.radians(-22 + np.cumsum(rng.uniform(0.5, 1.5, beams)) * 36 / beams)
    heights, phases = 0.04 - 0.03 * np.tan(elevation), rng.uniform(-0.45, 0.45, beams)
    true = Sensor("unknown", elevation, heights, phases, columns)
    points = sweep(true)
    calibration = calibrate(view(points))
    assert_same_beams(calibration.sensor, true)
    np.testing.assert_allclose(calibration.sensor.height_m, heights, atol=0.001)
    np.testing.assert_allclose(calibration.sensor.phase, phases, atol=0.01)
    assert calibration.sensor.columns == columns
    assert np.array_equal(assign_beams(view(points), calibration), points["ring"])


@both_ways
def test_flat_ground_alone_gives_the_elevations(view):
    azimuth, elevation = np.meshgrid(np.arange(900) / 900 * 2 * np.pi, np.radians([-21, -14, -6]))
    points = with_xyz(sweep(), xyz_of(along(azimuth, elevation, -1.5 / np.sin(elevation))))
    found = calibrate(view(with_rings(points, np.repeat([0, 1, 2], 900)))).sensor
    assert np.degrees(found.elevation_rad) == pytest.approx([-21, -14, -6], abs=0.01)


@pytest.mark.parametrize(
    "rings",
    [np.arange(16)[::-1], np.arange(16) * 4 + 3, np.arange(16) % 8 * 2 + np.arange(16) // 8],
    ids=["from the top", "skipping", "laser order"],
)
@pytest.mark.parametrize("profile", [None, VLP16], ids=["calibrated", "profile"])
def test_any_numbering_of_rings_is_worked_out(rings, profile):
    points = sweep()
    calibration = calibrate(with_rings(points, rings[points["ring"]]), profile)
    assert calibration.rings.tolist() == rings.tolist()
    assert_same_beams(calibration.sensor, VLP16)


@pytest.mark.parametrize(
    "nonsense",
    [
        lambda p: 0,
        lambda p: np.arange(len(p)) % 13,
        lambda p: p["ring"] // 2,
        lambda p: p["time"] * 160,
    ],
    ids=["constant", "counter", "two beams each", "sectors"],
)
@pytest.mark.parametrize("profile", [None, VLP16], ids=["calibrated", "profile"])
def test_a_meaningless_ring_field_is_ignored(nonsense, profile):
    points = sweep()
    calibration = calibrate(with_rings(points, nonsense(points)), profile)
    assert calibration.rings is None
    assert_same_beams(calibration.sensor, VLP16)


@both_ways
def test_silent_beams_come_from_the_profile_that_matches(view):
    points = sweep()
    seen = points[~np.isin(points["ring"], [0, 6, 14, 15])]
    calibration = calibrate(view(with_rings(seen, 15 - seen["ring"])))
    assert_same_beams(calibration.sensor, VLP16)
    assert view is bare or calibration.rings.tolist() == list(range(15, -1, -1))


@both_ways
def test_a_gap_reveals_a_dead_beam_of_an_unknown_sensor(view):
    true = replace(VLP16, elevation_rad=VLP16.elevation_rad * 1.2)
    points = sweep(true)
    calibration = calibrate(view(points[points["ring"] != 5]))
    assert_same_beams(calibration.sensor, true)
    assert view is bare or calibration.rings.tolist() == list(range(16))


@both_ways
def test_a_sensor_with_some_of_a_profiles_angles_is_not_taken_for_it(view):
    c8f = Sensor("C8F", np.radians(np.arange(-2, 13, 2)), np.zeros(8), np.zeros(8), 900)
    assert calibrate(view(sweep(c8f))).sensor.beams == 8
    dense = sweep(replace(load_sensor("hdl32e"), columns=512))
    assert calibrate(view(dense[dense["ring"] % 4 == 0])).sensor.beams == 8


@both_ways
@pytest.mark.parametrize("filler", [(999, 999, 999), (-1, -1, -1), (200, 0, 0)])
def test_a_repeated_filler_point_is_no_return(view, filler):
    points = sweep()
    is_filler = np.random.default_rng(0).random(len(points)) < 0.4
    points = with_xyz(points, np.where(is_filler[:, None], filler, xyz_of(points)))
    calibration = calibrate(view(points))
    assert_same_beams(calibration.sensor, VLP16)
    beam = assign_beams(view(points), calibration)
    assert np.array_equal(beam, np.where(is_filler, -1, points["ring"].astype(int)))


@pytest.mark.parametrize(
    ("profile", "name"),
    [
        ("vlp16", "like RS-16 or VLP-16 or XT16"),
        ("xt16", "like RS-16 or VLP-16 or XT16"),
        ("c16", "like C16"),
    ],
)
def test_every_sensor_with_the_same_angles_is_named(profile, name):
    assert calibrate(sweep(replace(load_sensor(profile), columns=450))).sensor.name == name


def test_slots_with_no_return_have_no_beam():
    points = sweep()
    calibration = calibrate(points)
    points = with_xyz(points, np.array([[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 0], [5, 0, 0]]))
    assert assign_beams(with_rings(points, 9), calibration).tolist() == [-1, -1, -1, 9]
