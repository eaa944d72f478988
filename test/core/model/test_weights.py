"""The shipped weights, with default settings. Floors lie just under the model card's figures."""

from dataclasses import asdict

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.model.checkpoint import SHIPPED, load_checkpoint
from srmamba_ros.core.model.devices import halve
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.data.datasets import Recorded, simulated
from srmamba_ros.evaluation.measured import MeasuredTrial
from srmamba_ros.evaluation.metrics import GHOST_M, distance_to, mean_scores
from srmamba_ros.io.scans import list_scans, read_scan
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose, simulate_drive
from srmamba_ros.simulation.nature import person
from srmamba_ros.simulation.structures import barrier_arm
from srmamba_ros.training.recipe import load_recipe

VLP16 = load_sensor("vlp16")


def scores_on(sweeps, with_target):
    upsampler, scores = Upsampler(), []
    for _, sweep in sweeps:
        upsampler.target = sweep.sensor if with_target else None
        trial = MeasuredTrial(sweep)
        scores.append(trial.truth.tally(trial.model(upsampler)).overall())
    return mean_scores(scores)


def test_they_are_small_and_come_from_the_whole_default_recipe():
    training, recipe = load_checkpoint().training, load_recipe("default")
    assert SHIPPED.stat().st_size < 8e6
    assert (training["recipe"], training["steps"]) == (asdict(recipe), recipe.steps)


def test_they_learnt_only_from_data_that_allows_commercial_use():
    training = load_checkpoint().training
    assert set(training["sweeps"]) == {"dense/train", "open", "drives/open", "simulated"}
    assert training["started_from"] is None


def test_accuracy_on_kitti(kitti_val):
    scores = scores_on(Recorded([kitti_val]), with_target=True)
    assert scores["coverage"] > 0.785
    assert scores["off_surface"] < 0.008
    assert scores["object_off_surface"] < 0.003
    assert scores["iou"] > 0.405
    assert scores["cd"] < 0.28
    assert scores["see_through"] < 0.042
    assert scores["density"] > 3.33
    assert scores["object_density"] > 3.2


def test_accuracy_on_a_simulated_vlp16():
    scores = scores_on(simulated(VLP16, 6, None), with_target=False)
    assert scores["iou"] > 0.64
    assert scores["off_surface"] < 0.004


def test_they_survive_the_half_precision_of_a_gpu():
    """Emulated on the CPU. A wide sweep matters: the scans' sums grow with its length."""
    sweep = next(simulate_drive(VLP16, 1))
    full, half = (Upsampler(device="cpu", half_precision=False) for _ in range(2))
    halve(half.checkpoint.network)
    expected, dense = full(sweep), half(sweep)
    assert len(dense) == pytest.approx(len(expected), rel=0.005)
    assert np.mean(distance_to(xyz_of(expected), xyz_of(dense)) < 0.005) > 0.98


def test_real_single_return_vlp16_sweeps_gain_two_and_a_half_times(lidar):
    names = ["vlp16_outdoor.pcd", "vlp16_small_room.pcd"]
    for path in [
        *(lidar / "sparse" / n for n in names),
        list_scans(lidar / "sparse/vlp16_office")[0],
    ]:
        dense = Upsampler()(read_scan(path))
        beyond = dense[np.linalg.norm(xyz_of(dense), axis=1) > 1]
        assert len(beyond) > 2.5 * np.count_nonzero(beyond["confidence"] == 1), path


def test_far_points_favour_no_columns():
    """Counted by azimuth within each 4°, where a comb of columns would stand out."""
    dense = Upsampler()(next(simulate_drive(VLP16, 1)))
    x, y, _ = xyz_of(dense[dense["confidence"] < 1]).T
    column = np.round(np.arctan2(y, x)[np.hypot(x, y) > 20] * 1800 / (2 * np.pi)).astype(int)
    counts = np.bincount(column % 20)
    assert counts.max() < 1.25 * counts.mean()


def person_before_a_wall(place):
    person(place.at(5, 0), 1.75)
    return (5.7, -1, 0.3), (8.5, 1, 2.5)


def barrier_arm_before_a_wall(place):
    barrier_arm(place.at(6, -2, yaw=np.pi / 2), 4, 1.1)
    return (3, -1.5, 0.3), (8.5, 2, 0.75)


def open_door(place):
    for y in (-3.45, 3.45):
        place.add((4, y, 0), (0.15, 6, 3))
    place.add((4, 0, 2), (0.15, 0.9, 1))
    return (2, -0.35, 0.3), (8.5, 0.35, 1.7)


@pytest.mark.parametrize("height_m", [0.6, 1.0, 1.2, 1.8])
@pytest.mark.parametrize("build", [person_before_a_wall, barrier_arm_before_a_wall, open_door])
def test_free_space_stays_free_beside_thin_obstacles(build, height_m):
    scene = Scene()
    scene.origin.add((9, 0, 0), (0.2, 20, 4))
    low, high = build(scene.origin)
    pose = sensor_pose((0, 0, height_m))
    dense = Upsampler()(scan(scene, VLP16, pose, Noise(veil=0)))
    new = xyz_of(dense[dense["confidence"] < 1])
    ahead = new[(new[:, 0] > 2) & (new[:, 0] < 9.5) & (np.abs(new[:, 1]) < 2)]
    in_scene = ahead + pose[:3, 3]
    assert len(ahead) > 1000
    assert not np.all((in_scene > low) & (in_scene < high), axis=1).any()
    truth = xyz_of(scan(scene, VLP16.densified().densified(), pose))
    assert np.mean(distance_to(truth, ahead) > GHOST_M) < 0.01
