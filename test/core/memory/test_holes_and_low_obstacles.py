"""What only earlier beams have seen, with the robot's odometry and without."""

import numpy as np
import pytest

from driving import count_inside, drive, with_sheds
from srmamba_ros.simulation import Scene, sensor_pose
from srmamba_ros.simulation.dropoffs import trench

OVER_THE_TRENCH = (0.05, -3, -0.05), (0.85, 3, 0.05)
END = -4.8, 0, 0.6


@pytest.mark.parametrize(
    ("step_m", "sweeps", "mount"), [(0.1, 24, {}), (0.4, 14, {}), (0.4, 14, {"roll": np.pi})]
)
def test_a_trench_that_earlier_beams_fell_into_is_not_paved_over(step_m, sweeps, mount):
    scene = with_sheds(trench(0.9, 1).scene)
    on, off = count_inside(drive([scene] * sweeps, END, step_m, **mount), *OVER_THE_TRENCH)
    assert off > 100
    assert on < 0.1 * off


def wheels(n, pose):
    """Flat, 3 % long, drifting in heading, and in a frame of its own."""
    flat = sensor_pose((1.03 * pose[0, 3], 0, 0), yaw=0.001 * n)
    return sensor_pose((100, -50, 0), yaw=2) @ flat


def test_on_open_ground_wheel_odometry_keeps_the_trench_open():
    results = drive([trench(0.9, 1).scene] * 16, END, 0.3, wheels)
    on, off = count_inside(results, *OVER_THE_TRENCH)
    assert off > 100
    assert on < 0.2 * off


def test_on_open_ground_without_odometry_memory_changes_nothing():
    for on, off in drive([trench(0.9, 1).scene] * 11, END, 0.3):
        np.testing.assert_array_equal(on, off)


FAULTS = {
    "jumps": lambda n, pose: sensor_pose((3.0 * (n > 11), 0, 0)) @ pose,
    "goes missing": lambda n, pose: None if n % 4 == 3 else pose,
    "is lost": lambda n, pose: np.full((4, 4), np.nan) if n > 11 else pose,
    "stalls": lambda n, pose: np.eye(4),
    "has a camera's axes": lambda n, pose: sensor_pose((0, 0, pose[0, 3])),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_odometry_does_no_harm_among_things_to_register_by(fault):
    scenes = [with_sheds(trench(0.9, 1).scene)] * 14
    on, off = count_inside(drive(scenes, END, 0.4, FAULTS[fault]), *OVER_THE_TRENCH)
    assert on < 0.1 * off


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_odometry_on_open_ground_opens_no_floor_and_raises_none(fault):
    results = drive([trench(0.9, 1).scene] * 14, END, 0.4, FAULTS[fault])
    on, off = count_inside(results, (-9, -3, -0.05), (-0.3, 3, 0.05))
    assert on > 0.98 * off
    assert count_inside(results, (-20, -20, 0.1), (20, 20, 3))[0] == 0


def test_a_low_box_that_only_earlier_beams_hit_is_drawn_and_the_floor_behind_it_is_not():
    scene = with_sheds(Scene())
    scene.origin.add((0, 0, 0), (0.3, 3, 0.15))
    results = drive([scene] * 16, (-7.4, 0, 0.6), 0.3)
    on, off = count_inside(results, (0.02, -1.3, -0.05), (2.4, 1.3, 0.05))
    assert off > 30
    assert on < 0.1 * off
    on, off = count_inside(results, (-0.25, -1.3, 0.04), (0.2, 1.3, 0.2))
    assert on > off + 100
