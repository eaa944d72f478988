"""The columns, phases and direction that a sweep shows."""

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.calibration import calibrate
from sweep_shapes import (
    VLP16,
    along,
    both_ways,
    sweep,
    timer_driven,
    with_rings,
    with_xyz,
)


@pytest.mark.parametrize("step_deg", [0.0995, 0.199, 0.398], ids=["5 Hz", "10 Hz", "20 Hz"])
@pytest.mark.parametrize("turns", [0.25, 1.05])
def test_columns_and_relative_phases_survive_drift_rounding_and_dual_returns(step_deg, turns):
    lag = np.arange(16) / 24
    points = timer_driven(step_deg, turns, lag)
    points = np.concatenate([points, with_xyz(points, 1.3 * xyz_of(points))[::3]])
    sensor = calibrate(points).sensor
    assert sensor.columns == pytest.approx(360 / step_deg, rel=0.002)
    assert (np.diff(sensor.phase - lag) + 0.5) % 1 - 0.5 == pytest.approx(np.zeros(15), abs=0.02)


@both_ways
@pytest.mark.parametrize("turns", [1.5, 2, 3])
@pytest.mark.parametrize("steps_a_turn", [900.1, 900.3, 900.5])
@pytest.mark.parametrize("half_view", [False, True], ids=["all round", "half view"])
def test_the_passes_of_several_turns_are_not_taken_for_finer_columns(
    view, turns, steps_a_turn, half_view
):
    points = timer_driven(360 / steps_a_turn, turns, np.arange(16) / 24)
    points = with_rings(with_xyz(sweep(), xyz_of(points)), np.arange(len(points)) % 16)
    points = points[points["x"] > 0] if half_view else points
    assert calibrate(view(points)).sensor.columns == pytest.approx(900, abs=2)


@pytest.mark.parametrize("step_deg", [0.0995, 0.199, 0.398], ids=["5 Hz", "10 Hz", "20 Hz"])
def test_dual_returns_with_the_velodyne_drivers_azimuths_give_the_true_columns(step_deg):
    """It interpolates towards the next block, which for every other one is at the same azimuth."""
    block_deg = np.round(np.arange(int(360 / step_deg)) // 2 * 2 * step_deg, 2)
    packets = block_deg[: len(block_deg) // 12 * 12].reshape(-1, 12)
    to_next = np.diff(packets)[:, [*range(11), 10]]
    lag = np.arange(2)[:, None] / 2 + np.arange(16) / 48
    azimuth = -np.radians(np.round(packets.reshape(-1, 1, 1) + to_next.reshape(-1, 1, 1) * lag, 2))
    elevation = np.broadcast_to(VLP16.elevation_rad, azimuth.shape)
    sensor = calibrate(along(azimuth, elevation, 9 + np.sin(azimuth))).sensor
    assert sensor.columns == pytest.approx(360 / step_deg, rel=0.005)


def test_a_shuffled_sweep_gives_the_same_columns():
    assert calibrate(np.random.default_rng(0).permutation(sweep())).sensor.columns == 900


def test_the_direction_of_storage_is_found():
    points = sweep()
    assert calibrate(points).clockwise
    assert not calibrate(points[::-1]).clockwise
