"""What moves leaves no trail, and neither it nor what is thin loses points to memory."""

import numpy as np
import pytest

from driving import SETTLING_SWEEPS, count_inside, drive, inside, with_sheds
from srmamba_ros.simulation import Scene
from srmamba_ros.simulation.nature import person
from srmamba_ros.simulation.vehicles import car

SWEEPS = 14


def low_robot(place):
    place.add((0, 0, 0.03), (0.7, 0.5, 0.32))


def flat_robot(place):
    place.add((0, 0, 0.02), (0.5, 0.5, 0.18))


# What moves, half its length and width, where it ends, its step; the sensor's height and step.
TRAFFIC = {
    "car ahead": (car, (2.8, 1.1), (10, 0), (0.3, 0), 1.2, 0.3),
    "car ahead at speed": (car, (2.8, 1.1), (14, 0), (1.0, 0), 1.8, 1.0),
    "car pulling away": (car, (2.8, 1.1), (12, 0), (0.5, 0), 1.8, 0.1),
    "car behind": (car, (2.8, 1.1), (-8, 0), (0.5, 0), 1.8, 0.5),
    "car overtaking": (car, (2.8, 1.1), (5, 3.5), (0.7, 0), 1.2, 0.4),
    "oncoming car": (car, (2.8, 1.1), (6, 3.5), (-1.0, 0), 1.2, 0.5),
    "robot ahead": (low_robot, (0.4, 0.3), (6, 0), (0.3, 0), 0.6, 0.3),
    "slow robot ahead": (low_robot, (0.4, 0.3), (5, 0), (0.1, 0), 0.6, 0.15),
    "robot crossing": (low_robot, (0.4, 0.3), (6, 0.5), (0, 0.12), 0.6, 0.15),
    "robot on one beam": (flat_robot, (0.3, 0.3), (5.2, 0), (0.2, 0), 0.6, 0.2),
    "robot crossing one beam": (flat_robot, (0.3, 0.3), (4.9, 0.5), (0, 0.12), 0.6, 0.08),
    "person ahead": (person, (0.45, 0.45), (5, 0), (0.14, 0), 1.0, 0.12),
    "person crossing": (person, (0.45, 0.45), (7, 0.5), (0, 0.14), 1.2, 0.3),
}


@pytest.mark.parametrize("name", TRAFFIC)
def test_a_moving_thing_leaves_no_trail_and_keeps_its_points(name):
    build, half_m, end, step_m, height_m, own_step_m = TRAFFIC[name]
    still, scenes = with_sheds(Scene()), []
    places = [np.add(end, np.multiply(step_m, n + 1 - SWEEPS)) for n in range(SWEEPS)]
    for place in places:
        scenes.append(still.copy(0))
        build(scenes[-1].origin.at(*place))
    results = drive(scenes, (0, 0, height_m), own_step_m)

    for place, result in zip(places[SETTLING_SWEEPS:], results, strict=True):
        own = (*(place - half_m - 0.15), 0.1), (*(place + half_m + 0.15), 3)
        on, off = (np.sum(inside(xyz, *own)) for xyz in result)
        assert on >= 0.95 * off - 1
        road = (-30, -6, 0.12), (30, 6, 3)
        on, off = (np.sum(inside(xyz, *road) & ~inside(xyz, *own)) for xyz in result)
        assert on <= off + 2


def test_the_ego_vehicles_own_body_leaves_no_trail():
    still, scenes = with_sheds(Scene()), []
    for n in range(11):
        scenes.append(still.copy(0))
        scenes[-1].origin.add((0.3 * (n - 10) - 1.4, 0, 0), (1, 1.6, 1.4))
    assert count_inside(drive(scenes, (0, 0, 1.6), 0.3), (-6, -1, 0.3), (-2.1, 1, 2))[0] == 0


def test_a_pole_keeps_its_points_in_every_sweep():
    scene = with_sheds(Scene())
    scene.origin.rod((11, 4, 0), (11, 4, 6), 0.2)
    for result in drive([scene] * 16, (0, 0, 1.8), 0.35):
        on, off = count_inside([result], (10.7, 3.7, 0.2), (11.3, 4.3, 6))
        assert off > 20
        assert on >= 0.95 * off


def test_memory_draws_nothing_above_the_top_of_a_far_wall():
    scene = with_sheds(Scene())
    scene.origin.add((45, 0, 0), (0.5, 16, 5))
    on, off = count_inside(drive([scene] * 16, (0, 0, 1.8), 0.5), (40, -8, 5.3), (50, 8, 9))
    assert on <= off + 6
