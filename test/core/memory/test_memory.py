"""What memory does to the cloud, with the shipped weights and default settings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from numpy.lib.recfunctions import structured_to_unstructured

from driving import PERIOD_NS, SENSOR, upsampler, with_sheds
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.memory.history import Status
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.evaluation.measured import densify, score_cloud
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose, simulate_drive, simulate_sweep
from srmamba_ros.simulation.nature import person


@pytest.fixture(scope="module")
def drive():
    return list(simulate_drive(SENSOR, 4))


def test_it_brings_a_drive_nearer_to_what_a_dense_sensor_sees():
    dense, both = SENSOR.densified(), [upsampler(memory_sweeps=n) for n in (0, 10)]
    for points in simulate_drive(dense, 8):
        sweep = DenseSweep(points, dense, points["ring"].astype(np.int64))
        clouds = [densify(each, sweep) for each in both]
    off, on = (score_cloud(sweep, cloud).overall() for cloud in clouds)
    assert on["coverage"] > off["coverage"] + 0.02
    assert on["density"] > off["density"] + 0.05
    assert on["off_surface"] < off["off_surface"] + 0.002
    assert on["cd"] < off["cd"]
    assert on["see_through"] < off["see_through"] + 0.003


def test_a_remembered_return_has_its_own_intensity_and_the_ring_and_time_of_its_ray(drive):
    one = upsampler()
    for n, sweep in enumerate(drive):
        marked = sweep.copy()
        marked["intensity"] = n
        dense = one(marked)
    remembered = dense[dense["intensity"] < n]
    x, y, z = xyz_of(remembered).T
    assert len(remembered) > 200
    assert set(remembered["intensity"]) == set(range(n))
    assert remembered["confidence"].max() < 1
    elevation_deg = np.degrees(np.arctan2(z, np.hypot(x, y)))
    assert np.abs(elevation_deg - (remembered["ring"] / 2 - 15)).max() < 0.5
    turns = -np.arctan2(y, x) / (2 * np.pi) - remembered["time"] * 10
    assert np.abs(turns - turns.round()).max() < 0.003


def test_weights_without_a_refiner_move_no_point_and_still_gain_remembered_returns(drive):
    on, off = upsampler(), upsampler(memory_sweeps=0)
    on.checkpoint = replace(on.checkpoint, refiner=None)
    more, alone = list(map(on, drive))[-1], off(drive[-1])
    assert np.mean(distance_to(xyz_of(more), xyz_of(alone)) == 0) > 0.95
    assert len(more) > len(alone)


def test_min_confidence_only_leaves_points_out(drive):
    everything, strict = (list(map(upsampler(min_confidence=p), drive))[-1] for p in (0, 0.75))
    assert strict.tolist() == everything[everything["confidence"] >= 0.75].tolist()


def test_one_thread_and_several_give_the_same_cloud(drive, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))

    def cloud(threads):
        torch.set_num_threads(threads)
        return structured_to_unstructured(list(map(upsampler(), drive))[-1])

    # PyTorch rounds the last elements of each thread's share differently.
    np.testing.assert_allclose(cloud(1), cloud(4), atol=1e-4)


def through_a_crowd(people, heading, sweeps):
    """The sweeps of a robot at 1 m/s, among sheds and people who walk to `heading`, or anywhere."""
    still = with_sheds(Scene())
    u = still.origin.between
    walks = [(u(-8, 8), u(-8, 8), u(0, 7), u(0.11, 0.15)) for _ in range(people)]
    for n in range(sweeps):
        scene = still.copy(0)
        for x, y, yaw, step_m in walks:
            place = scene.origin.at(x, y, yaw=yaw if heading is None else heading).at(n * step_m, 0)
            if np.hypot(place.x - 0.1 * n, place.y) > 0.8:
                person(place)
        points = scan(scene, SENSOR, sensor_pose((0.1 * n, 0, 1)), Noise(), seed=n)
        yield Sweep.of(points, n * PERIOD_NS)


@pytest.mark.parametrize("heading", [None, 0, np.pi])
def test_in_a_crowd_it_gives_no_speed_and_what_it_gives_without_memory(heading):
    on, sweeps = upsampler(), list(through_a_crowd(150, heading, 14))
    results = list(map(on.answer, sweeps))[6:]
    assert all(np.isnan(each.memory.speed_mps) and not each.memory.sweeps_used for each in results)
    np.testing.assert_array_equal(results[-1].points, upsampler(memory_sweeps=0)(sweeps[-1].points))


def test_among_passers_by_it_finds_its_own_speed_and_after_a_crowd_it_does_so_again():
    on = upsampler()
    crowd, few = (list(through_a_crowd(people, 0, 28)) for people in (150, 20))
    found = [on.answer(sweep).memory for sweep in crowd[:8] + few[8:]]
    assert not found[7].sweeps_used
    assert found[-1].sweeps_used == 10
    assert found[-1].speed_mps == pytest.approx(1, abs=0.15)


def test_a_sensor_at_rest_gives_what_it_gives_without_memory():
    scene, on = with_sheds(Scene()), upsampler()
    for seed in range(3):
        sweep = scan(scene, SENSOR, sensor_pose((0, 0, 1)), Noise(), seed=seed)
        dense = on(sweep)
    assert on.history.status is Status.AT_REST
    np.testing.assert_array_equal(dense, upsampler(memory_sweeps=0)(sweep))


def test_unrelated_scans_give_exactly_what_each_gives_alone():
    one = upsampler()
    for seed in range(4):
        sweep = simulate_sweep(SENSOR, seed, "street")
        np.testing.assert_array_equal(one(sweep), upsampler()(sweep))


def test_it_tells_the_sweeps_in_use_and_the_speed_and_keeps_no_more_than_asked(drive):
    one = upsampler(memory_sweeps=2)
    found = [one.answer(Sweep.of(each, n * PERIOD_NS)).memory for n, each in enumerate(drive)]
    assert [memory.sweeps_used for memory in found] == [0, 1, 2, 2]
    assert len(found[-1].sweeps) == 2
    assert [m.speed_mps for m in found] == pytest.approx([np.nan, 8, 8, 8], abs=0.3, nan_ok=True)


@pytest.mark.parametrize(
    ("stamp_ns", "frame_id"), [(0, "a"), (30 * PERIOD_NS, "a"), (2 * PERIOD_NS, "b"), (None, "a")]
)
def test_it_forgets_when_the_stamps_or_the_frame_break(drive, stamp_ns, frame_id):
    one = upsampler()
    one(drive[0], PERIOD_NS, "a")
    np.testing.assert_array_equal(one(drive[1], stamp_ns, frame_id), upsampler()(drive[1]))


def test_it_forgets_when_told_to(drive):
    one, alone = upsampler(), upsampler()(drive[2])
    one(drive[0])
    assert len(one(drive[1])) != len(upsampler()(drive[1]))
    one.forget()
    np.testing.assert_array_equal(one(drive[2]), alone)


def test_stamps_that_jitter_change_no_point(drive):
    plain, stamped = upsampler(), upsampler()
    for n, sweep in enumerate(drive):
        np.testing.assert_array_equal(plain(sweep), stamped(sweep, n * PERIOD_NS + n % 2 * 10**6))


def test_the_number_of_sweeps_changes_as_it_runs(drive):
    one, found = upsampler(), []
    for sweep, capacity in zip([*drive, drive[-1]], (10, 10, 10, 1, 0), strict=True):
        one.memory_sweeps = capacity
        one(sweep)
        found.append((one.history.sweeps_used, one.history.status))
    assert [used for used, _ in found] == [0, 1, 2, 1, 0]
    assert [found[n][1] for n in (0, 3, 4)] == [Status.STARTING, Status.IN_USE, Status.OFF]


@pytest.mark.parametrize("pose", [np.eye(3), np.eye(4) * 2, sensor_pose((1, 2, 3)).T])
def test_a_pose_that_is_none_is_refused(drive, pose):
    with pytest.raises(ConfigurationError, match="a pose must"):
        upsampler()(drive[0], pose=pose)


def test_more_sweeps_than_the_limit_are_refused():
    with pytest.raises(ConfigurationError, match="memory_sweeps must be from 0 to 20"):
        upsampler(memory_sweeps=21)
