"""A thinned KITTI drive, with the shipped weights and default settings."""

import subprocess
import sys

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.model.decoding import SURFACE_M
from srmamba_ros.core.settings import Settings
from srmamba_ros.data.datasets import Recorded
from srmamba_ros.evaluation.measured import MeasuredTrial
from srmamba_ros.evaluation.metrics import mean_scores
from srmamba_ros.evaluation.objects import MAX_LOSS, losses

DRIVE = "drives/kitti/raw_0926_drive_0009"


@pytest.fixture(scope="module")
def scored(lidar, tmp_path_factory):
    """For some sweeps: the trial, its number, and every new point with memory and without."""
    folder = tmp_path_factory.mktemp("drive")
    subprocess.run([sys.executable, lidar / "unpack.py", folder, DRIVE], check=True)
    on, off = (Upsampler(min_confidence=0, memory_sweeps=count) for count in (10, 0))
    found = []
    for number, (_, sweep) in enumerate(Recorded([folder / DRIVE])):
        thinned = sweep.thinned()
        thinned["intensity"] = number  # A remembered return keeps its own.
        clouds = on(thinned), off(thinned)
        if number >= 10 and number % 3 == 1:
            trial = MeasuredTrial(sweep)
            found.append((trial, number, *map(trial.added, clouds)))
    return found


def by_default(trial, cloud):
    return trial.output_of(cloud[cloud["confidence"] >= Settings.min_confidence])


def test_memory_covers_more_adds_nothing_false_and_costs_no_object_its_points(scored):
    outputs = [(t, by_default(t, on), by_default(t, off)) for t, _, on, off in scored]
    on, off = (mean_scores([t.truth.tally(o[k]).overall() for t, *o in outputs]) for k in (0, 1))
    assert on["density"] > off["density"] + 0.12
    assert on["coverage"] > off["coverage"] + 0.02
    assert on["off_surface"] < off["off_surface"] + 0.001
    assert on["see_through"] < off["see_through"]
    assert max(losses(t.truth, off.xyz, on.xyz).max() for t, on, off in outputs) <= MAX_LOSS


@pytest.mark.parametrize("is_remembered", [False, True])
def test_confidence_is_the_share_of_points_on_a_surface(scored, is_remembered):
    confidence, on_surface = [], []
    for trial, number, cloud, _ in scored:
        own = cloud[(cloud["intensity"] != number) == is_remembered]
        confidence += own["confidence"].tolist()
        on_surface += (trial.truth.off_surface_m(trial.sweep.local(own)) < SURFACE_M).tolist()
    tenth = np.minimum(np.multiply(confidence, 10).astype(int), 9)
    counts, excess = np.bincount(tenth), np.bincount(tenth, np.subtract(on_surface, confidence))
    assert np.sum(counts > 1000) >= 4
    assert np.abs(excess / counts.clip(min=1))[counts > 1000].max() < 0.06
