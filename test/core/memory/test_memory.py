"""What memory does to the cloud, with the shipped weights and default settings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.evaluation.measured import densify, score_cloud
from srmamba_ros.evaluation.metrics import GHOST_M, distance_to
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose, simulate_drive, simulate_sweep
from srmamba_ros.simulation.dropoffs import trench
from srmamba_ros.simulation.nature import person
from srmamba_ros.simulation.vehicles import car

SENSOR = replace(load_sensor("vlp16"), columns=900)
PERIOD_NS = 10**8
upsampler = partial(Upsampler, sensor=SENSOR, device="cpu")


@pytest.fixture(scope="module")
def drive():
    return list(simulate_drive(SENSOR, 4))


def with_sheds(scene):
    """Something to align by, clear of the lane along x."""
    u = scene.origin.between
    for _ in range(30):
        base = u(-30, 30), scene.rng.choice((-1, 1)) * u(9, 25), -1
        scene.origin.add(base, (u(2, 5), u(2, 5), u(3, 6)), yaw=u(0, 3))
    return scene


def predicted(scenes, end, step_m):
    """Driving along x up to `end`: for each sweep, the new points with memory and without."""
    on, off = upsampler(), upsampler(memory_sweeps=0)
    for n, scene in enumerate(scenes):
        position = np.add(end, ((n + 1 - len(scenes)) * step_m, 0, 0))
        sweep = scan(scene, SENSOR, sensor_pose(position), Noise(0.01, veil=0), seed=n)
        clouds = [on(sweep)] + ([off(sweep)] if n >= 10 else [])
        if n >= 10:
            yield [xyz_of(cloud[cloud["confidence"] < 1]) + position for cloud in clouds]


def count_inside(drive, low, high):
    """With memory and without."""
    return np.sum([[((x > low) & (x < high)).all(1).sum() for x in each] for each in drive], 0)


@pytest.mark.parametrize(("step_m", "sweeps"), [(0.1, 24), (0.4, 14)])
def test_a_trench_that_earlier_beams_fell_into_is_not_paved_over(step_m, sweeps):
    scene = with_sheds(trench(0.9, 1).scene)
    drive = predicted([scene] * sweeps, (-4.8, 0, 0.6), step_m)
    on, off = count_inside(drive, (0.05, -3, -0.05), (0.85, 3, 0.05))
    assert off > 100
    assert on < 0.1 * off


def test_floor_is_not_drawn_through_the_face_of_a_low_box_that_only_earlier_beams_hit():
    scene = with_sheds(Scene())
    scene.origin.add((0, 0, 0), (0.3, 3, 0.15))
    drive = predicted([scene] * 16, (-7.4, 0, 0.6), 0.3)
    on, off = count_inside(drive, (0.02, -1.3, -0.05), (2.4, 1.3, 0.05))
    assert off > 30
    assert on < 0.1 * off


def test_it_brings_a_drive_nearer_to_what_a_dense_sensor_sees():
    dense, both = SENSOR.densified(), [upsampler(memory_sweeps=n) for n in (0, 10)]
    for points in simulate_drive(dense, 8):
        sweep = DenseSweep(points, dense, points["ring"].astype(np.int64))
        clouds = [densify(each, sweep) for each in both]
    off, on = (score_cloud(sweep, cloud).overall() for cloud in clouds)
    assert on["iou"] > off["iou"]
    assert on["cd"] < off["cd"]
    assert on["see_through"] < off["see_through"]


def test_weights_without_a_second_stage_only_lose_points(drive):
    on, off = upsampler(), upsampler(memory_sweeps=0)
    on.checkpoint = replace(on.checkpoint, refiner=None)
    fewer, whole = list(map(on, drive))[-1], off(drive[-1])
    assert set(fewer.tolist()) < set(whole.tolist())
    assert len(fewer) > 0.97 * len(whole)


@pytest.mark.parametrize(("mover", "step_m"), [(car, -1.0), (car, 0.5), (person, 0.15)])
def test_a_moving_thing_leaves_no_trail_and_keeps_its_points(mover, step_m):
    still, scenes = with_sheds(Scene()), []
    for n in range(11):
        scenes.append(still.copy(0))
        mover(scenes[-1].origin.at(4 + (n - 10) * step_m, 4))
    ((on, off),) = predicted(scenes, (0, 0, 1.2), 0.5)
    truth = xyz_of(scan(scenes[-1], SENSOR.densified().densified(), sensor_pose((0, 0, 1.2))))
    lanes = [xyz[(np.abs(xyz[:, 1] - 4) < 1.5) & (xyz[:, 2] > 0.3)] for xyz in (on, off)]
    ghosts = [np.sum(distance_to(truth + np.array([0, 0, 1.2]), x) > GHOST_M) for x in lanes]
    assert ghosts[0] <= ghosts[1] + 2
    assert len(lanes[0]) > 0.85 * len(lanes[1])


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


def test_the_carriers_own_body_leaves_no_trail():
    still, scenes = with_sheds(Scene()), []
    for n in range(11):
        scenes.append(still.copy(0))
        scenes[-1].origin.add((0.3 * (n - 10) - 1.4, 0, 0), (1, 1.6, 1.4))
    ((on, off),) = predicted(scenes, (0, 0, 1.6), 0.3)
    assert count_inside([(on, off)], (-6, -1, 0.3), (-2.1, 1, 2))[0] == 0


def test_a_sensor_at_rest_gives_what_it_gives_without_memory():
    scene, on = with_sheds(Scene()), upsampler()
    for seed in range(3):
        sweep = scan(scene, SENSOR, sensor_pose((0, 0, 1)), Noise(), seed=seed)
        dense = on(sweep)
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
    assert len(found[-1].past.sweeps) == 2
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


def test_more_sweeps_than_the_limit_are_refused():
    with pytest.raises(ConfigurationError, match="memory_sweeps must be from 0 to 20"):
        upsampler(memory_sweeps=21)
