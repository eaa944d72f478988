"""Dust and exhaust gain few points, and ordinary things that look like them gain many."""

import numpy as np
import pytest

from driving import count_inside, drive, inside, with_sheds
from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.scans import read_scan
from srmamba_ros.simulation import Material, Noise, Scene, scan, sensor_pose
from srmamba_ros.simulation.nature import person, plume
from srmamba_ros.simulation.scene import BALL

VLP16 = load_sensor("vlp16")
HEIGHT = np.array([0, 0, 1.0])


def counts(scene, low, high, noise_m=0.015):
    """Of the measured returns and of the new points in a box, for a sensor 1 m up."""
    dense = Upsampler()(scan(scene, VLP16, sensor_pose(HEIGHT), Noise(noise_m)))
    confidence = dense["confidence"][inside(xyz_of(dense) + HEIGHT, low, high)]
    return np.sum(confidence == 1), np.sum(confidence < 1)


@pytest.mark.parametrize("density_per_m", [0.3, 1.0, 3.0, 6.0])
def test_exhaust_is_hardly_densified(density_per_m):
    scene = Scene()
    scene.origin.add((12, 0, 0), (0.2, 30, 5))
    plume(scene.origin.at(3, 0, 0.1), 1.6, density_per_m)
    measured, new = counts(scene, (1.7, -0.9, 0.2), (4.3, 0.9, 9))
    assert measured > 400
    assert new < 0.3 * measured


@pytest.mark.parametrize("behind_m", [0.5, 1.5])
def test_a_person_behind_a_wire_fence_is_densified(behind_m):
    scene, box = Scene(), ((3.7, -0.5, 0.2), (4.4, 0.5, 2))
    scene.origin.add((12, 0, 0), (0.2, 30, 5))
    person(scene.origin.at(4, 0), 1.75)
    _, in_the_open = counts(scene, *box)
    scene.origin.add((4 - behind_m, 0, 0), (0.01, 8, 2.2), Material(gloss=0, opacity=0.25))
    assert counts(scene, *box)[1] > 0.6 * in_the_open


def test_a_noisy_sensor_densifies_a_room():
    scene = Scene()
    for side in (-1, 1):
        scene.origin.add((3.5 * side, 0, 0), (0.2, 6, 3))
        scene.origin.add((0, 3 * side, 0), (7, 0.2, 3))
    measured, new = counts(scene, -9, 9, noise_m=0.05)
    assert new > 2.8 * measured


@pytest.mark.parametrize("step_m", [0, 0.1])
def test_a_bush_is_there_again_in_the_next_sweep_and_gets_its_points(step_m):
    scene = with_sheds(Scene())
    scene.origin.add((3, 2, -0.3), (2, 2, 2), Material(density_per_m=10), BALL)
    on, off = count_inside(drive([scene] * 11, HEIGHT, step_m), (1.9, 0.9, 0.15), (4.1, 3.1, 2))
    assert on > 1.5 * off
    assert on > 500


@pytest.mark.parametrize("step_m", [0, 0.1])
def test_exhaust_that_drifts_and_billows_is_not(step_m):
    still, scenes = with_sheds(Scene()), []
    for n in range(13):
        scenes.append(still.copy(0))
        place = scenes[-1].origin.at(3 + 0.2 * np.sin(n), 0.1 * n, 0.1)
        plume(place, 1.5 + 0.2 * np.sin(2.3 * n), 4)
    on, off = count_inside(drive(scenes, HEIGHT, step_m), (1, -2, 0.2), (5, 3, 2))
    assert on < off + 150


def test_misses_at_a_simulators_maximum_range_are_kept_and_are_no_wall(lidar):
    sweep = read_scan(lidar / "field/misses_at_max_range.pcd")
    dense = Upsampler()(sweep)
    is_far = np.linalg.norm(xyz_of(dense), axis=1) > 99
    assert np.sum(dense["confidence"] == 1) == len(sweep)
    assert np.all(dense["confidence"][is_far] == 1)
    assert np.sum(~is_far) > 3 * np.sum(~is_far & (dense["confidence"] == 1))
