"""Calibrating real sensors."""

import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured

from srmamba_ros.core.cloud.fields import has_return, xyz_of
from srmamba_ros.core.sensor.calibration import assign_beams, calibrate
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.scans import list_scans, read_scan
from sweep_shapes import (
    bare,
    both_ways,
)


def stray_deg(points, sensor, beam):
    x, y, z = structured_to_unstructured(bare(points), float).T
    elevation = np.arctan2(z - sensor.height_m[beam], np.hypot(x, y))
    return np.degrees(np.abs(elevation - sensor.elevation_rad[beam]))


def kitti_beams(points):
    """KITTI stores laser after laser from the top, each from azimuth 0."""
    azimuth = np.arctan2(points["y"], points["x"]) % (2 * np.pi)
    return 63 - np.append(0, np.cumsum(np.diff(azimuth) < -np.pi))


def test_kitti_beams_are_found_to_a_hundredth_of_a_degree(kitti_val):
    for path in list_scans(kitti_val)[::5]:
        dense = bare(read_scan(path))
        beam = kitti_beams(dense)
        for points, true in ((dense, beam), (dense[beam % 4 == 0], beam[beam % 4 == 0] // 4)):
            calibration = calibrate(points)
            assert np.mean(assign_beams(points, calibration) == true) > 0.999
            assert np.quantile(stray_deg(points, calibration.sensor, true), 0.95) < 0.01
            assert 1990 <= calibration.sensor.columns <= 2090
        assert calibrate(dense, load_sensor("hdl64e")).sensor.beams == 64


def test_thinned_nuscenes_sweeps_need_no_ring_field(lidar):
    for path in list_scans(lidar / "nuscenes" / "val"):
        points = read_scan(path)
        assert calibrate(points).rings.tolist() == list(range(32))
        points = points[points["ring"] % 4 == 0]
        beam = assign_beams(bare(points), calibrate(bare(points)))
        far = np.linalg.norm(xyz_of(points), axis=1) > 2
        assert np.mean((4 * beam == points["ring"])[far]) > 0.99


@both_ways
@pytest.mark.parametrize(
    ("name", "beams", "columns"),
    [
        ("sparse/vlp16_office/00", 16, pytest.approx(1809, abs=5)),
        ("sparse/vlp16_outdoor", 16, pytest.approx(1809, abs=5)),
        ("sparse/vlp16_small_room", 16, pytest.approx(1809, abs=5)),
        ("sparse/vlp16_dual_return", 16, pytest.approx(1809, abs=5)),
        ("sparse/vlp16_nebula_width0", 16, pytest.approx(1809, abs=10)),
        ("sparse/helios16_uneven_half_blocked", 16, pytest.approx(1800, abs=15)),
        ("sparse/xt16_autoware", 16, 2000),
        ("sparse/ouster_8beam", 8, 2048),
        ("field/dual_return_76_packets", 16, pytest.approx(3602, abs=5)),
        ("field/dual_return_full_turn", 16, pytest.approx(3602, abs=5)),
        ("field/helios16_uneven_steps", 16, 1800),
        ("field/two_turns", 16, pytest.approx(1809, abs=5)),
        ("field/half_view_two_passes", 16, pytest.approx(1809, abs=5)),
        ("dense/val/os1_128_street/0", 128, 1024),
        ("dense/val/pandar64_road/0", 64, 1800),
        ("dense/val/xt32_office_xyz_only/0", 32, 2000),
    ],
)
def test_real_sensors_are_measured(lidar, view, name, beams, columns):
    points = view(read_scan(lidar / f"{name}.pcd"))
    calibration = calibrate(points)
    assert (calibration.sensor.beams, calibration.sensor.columns) == (beams, columns)
    points = points[has_return(xyz_of(points))]
    stray = stray_deg(points, calibration.sensor, assign_beams(points, calibration))
    assert np.quantile(stray, 0.9) < 0.05
