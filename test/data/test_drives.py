from dataclasses import replace

import pytest

from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.data.dense import label_beams
from srmamba_ros.data.drives import windows
from srmamba_ros.simulation import simulate_drive, simulate_sweep

SENSOR = replace(load_sensor("vlp16"), columns=600)


@pytest.fixture(scope="module")
def drive():
    return [(str(n), label_beams(points)) for n, points in enumerate(simulate_drive(SENSOR, 5))]


def test_each_sweep_is_aligned_with_those_that_follow_it(drive):
    found = list(windows(drive, 3))
    assert [window.first.name for window in found] == ["0", "1"]
    for window in found:
        ahead_m = [float(motion.pose[0, 3]) for _, motion in window.later]
        assert ahead_m == pytest.approx([0.8, 1.6, 2.4], abs=0.05)


def test_a_short_drive_gives_one_window_which_ends_where_another_place_begins(drive):
    elsewhere = "room", label_beams(simulate_sweep(SENSOR, 0, "room"))
    (window,) = windows([*drive[:3], elsewhere, drive[3]], 10)
    assert (window.length, len(window.later)) == (4, 2)
