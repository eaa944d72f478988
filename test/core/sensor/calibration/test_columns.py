"""The columns, phases and direction that a sweep shows."""

from dataclasses import replace

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.errors import CalibrationError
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


def in_steps(steps_deg, range_of=lambda azimuth: 9 + np.sin(azimuth)):
    """One turn whose azimuth steps repeat `steps_deg`."""
    azimuth_deg = 0.03 + np.cumsum(np.tile(steps_deg, round(360 / sum(steps_deg))))
    azimuth, elevation = np.meshgrid(-np.radians(azimuth_deg), VLP16.elevation_rad, indexing="ij")
    return along(azimuth, elevation, range_of(azimuth))


@pytest.mark.parametrize(
    "steps_deg", [(0.1, 0.3), (0.06, 0.34), (0.16, 0.24), (0.15, 0.15, 0.15, 0.35)], ids=str
)
@pytest.mark.parametrize("given", [None, 1800, 3600])
@pytest.mark.parametrize("storage", ["as fired", "reversed", "shuffled", "with drop-outs"])
def test_uneven_steps_give_each_firing_a_column_of_its_own(steps_deg, given, storage):
    whole, random = in_steps(steps_deg), np.random.default_rng(0)
    points = {
        "as fired": whole,
        "reversed": whole[::-1],
        "shuffled": random.permutation(whole),
        "with drop-outs": whole[random.random(len(whole)) > 0.1],
    }[storage]
    sensor = calibrate(points, replace(VLP16, columns=given) if given else None).sensor
    assert sensor.columns == 1800
    place = np.arctan2(whole["y"], whole["x"]).reshape(-1, 16) / (2 * np.pi) * 1800 - sensor.phase
    assert (np.sort(np.round(place) % 1800, axis=0) == np.arange(1800)[:, None]).all()


def test_an_echo_that_is_given_at_two_azimuths_is_one_firing():
    points = in_steps((0.17, 0.03), lambda azimuth: 9 + np.sin(azimuth[::2]).repeat(2, axis=0))
    assert calibrate(points).sensor.columns == 1800


@pytest.mark.parametrize("lost", [0.1, 0.3, 0.5])
def test_drop_outs_are_not_taken_for_uneven_steps(lost):
    points = in_steps((0.2,))
    kept = np.random.default_rng(0).random(len(points)) > lost
    assert calibrate(points[kept]).sensor.columns == 1800


@both_ways
@pytest.mark.parametrize("seed", range(4))
def test_the_stated_least_of_columns_is_accepted_and_one_fewer_is_named(view, seed):
    assert calibrate(view(sweep(replace(VLP16, columns=64), seed))).sensor.columns == 64
    with pytest.raises(CalibrationError, match="has 63 columns in a turn, and calibration needs"):
        calibrate(view(sweep(replace(VLP16, columns=63), seed)))
