import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from srmamba_ros.core.image.candidates import Beams, propose
from srmamba_ros.core.image.projection import Projector, RangeImage, compensate, compensate_sources
from srmamba_ros.core.model.decoding import back_project
from srmamba_ros.core.sensor.beams import Calibration, Sensor


def project(sensor, xyz, ring=None):
    rings = None if ring is None else np.arange(sensor.beams)
    projector = Projector(Calibration(sensor, rings, clockwise=True))
    return projector(xyz, ring, torch.ones(xyz.shape[1], dtype=torch.bool))


def level_sensor(elevation_deg, columns):
    zeros = np.zeros(len(elevation_deg))
    return Sensor("test", np.radians(elevation_deg), zeros, zeros, columns)


def image_of(ranges):
    range_m = torch.tensor(ranges)
    return RangeImage(range_m, torch.zeros_like(range_m), torch.zeros_like(range_m))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 2**32), st.integers(2, 16), st.integers(64, 700), st.booleans())
def test_an_image_survives_the_round_trip_through_shuffled_points(seed, rows, columns, with_ring):
    rng, beams = np.random.default_rng(seed), 4 * rows
    elevation = np.radians(np.cumsum(rng.uniform(0.5, 1.2, beams)) - 30)
    height = np.linspace(*rng.uniform(-0.02, 0.2) + np.array([0, 0.01]), beams)
    sensor = Sensor("random", elevation, height, rng.uniform(-0.5, 0.5, beams), columns)
    shape = (beams, columns)
    planes = [
        rng.uniform(1, 150, shape),
        np.radians(rng.uniform(-0.1, 0.1, shape)),
        sensor.phase[:, None] + rng.uniform(-0.45, 0.45, shape),
    ]
    image = torch.tensor(np.array(planes) * (rng.random(shape) > 0.2), dtype=torch.float32)
    grouped = RangeImage(*image.view(3, 1, rows, 4, columns).transpose(2, 3))
    xyz = back_project(grouped, Beams.of(sensor)).transpose(2, 3).reshape(3, -1)
    pixel = torch.tensor(rng.permutation(np.flatnonzero(image[0])))

    projection = project(sensor, xyz[:, pixel], pixel // columns if with_ring else None)

    assert projection.fits.all()
    assert torch.equal(projection.pixel, pixel)
    assert torch.equal(projection.source.flatten()[pixel], torch.arange(len(pixel)))
    torch.testing.assert_close(torch.stack(projection.image), image, atol=2e-4, rtol=1e-5)


def test_the_nearest_return_wins_a_pixel_and_strays_stay_out():
    xyz = torch.tensor([[9.0, 0, 0], [4.0, 0, 0], [6.0, 0, 0], [0, 1.0, 0.09]]).T
    image, source, _, _, fits = project(level_sensor([0, 10], 64), xyz)
    assert (image.range_m[0, 0], source[0, 0]) == (4, 1)
    assert fits.tolist() == [True, True, True, False]
    assert image.range_m.count_nonzero() == 1


@pytest.mark.parametrize(
    ("window", "ranges", "sources"),
    [
        ("1x3", [[10, 10.25, 10.5, 10.5, 30, 10], [0, 0, 0, 7, 7, 7]], [[0, 0, 2, 2, 4, 0]]),
        ("3x1", [[10, 0, 10.5, 0, 30, 0], [10, 0, 10.5, 0, 7, 0]], [[0], [0]]),
        ("off", [[10, 0, 10.5, 0, 30, 0], [0, 0, 0, 0, 7, 0]], [[0, 1, 2]]),
    ],
)
def test_a_hole_takes_the_mean_of_one_surface_and_the_nearer_of_two(window, ranges, sources):
    image = image_of([[10, 0, 10.5, 0, 30, 0], [0, 0, 0, 0, 7, 0]])
    assert compensate(image, window).range_m.tolist() == ranges
    filled = compensate_sources(image.range_m, torch.arange(12).view(2, 6), window)
    assert filled[: len(sources), : len(sources[0])].tolist() == sources


@pytest.mark.parametrize(
    ("range_of", "exact"),
    [
        pytest.param(lambda angle: -2 / np.sin(angle), [0, 1, 2, 5, 6], id="level ground"),
        pytest.param(lambda angle: 9 / np.cos(angle), [0, 1, 2, 3, 4], id="wall"),
        pytest.param(lambda angle: 2 / np.sin(0.1 - angle), [0, 1, 2], id="slope"),
    ],
)
def test_candidates_are_exact_on_the_surfaces_that_they_assume(range_of, exact):
    dense = level_sensor([-25, -21, -18, -13], 64).densified()
    truth = torch.tensor(range_of(dense.elevation_rad), dtype=torch.float32)
    measured = image_of(truth[::4].view(1, 1, 4, 1).expand(-1, -1, -1, 64).tolist())
    middle_gap = propose(measured, Beams.of(dense), "off").log_range()[0, :, :, 1, 0].exp()
    is_exact = (middle_gap - truth[5:8]).abs().amax(1) < 1e-3
    assert is_exact.nonzero().flatten().tolist() == exact
