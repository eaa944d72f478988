import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from srmamba_ros.evaluation.confidence import THRESHOLDS, ConfidenceStudy
from srmamba_ros.evaluation.metrics import Output, Truth, mean_scores
from srmamba_ros.evaluation.objects import losses, summary_of

NO_IMAGE = np.zeros((4, 1), np.float32)


def on_axis(*x_m):
    """Points in the middle of their voxels."""
    return np.array([[x + 0.05, 0.05, 0.05] for x in x_m], np.float32).reshape(-1, 3)


def output(xyz, behind_m=None, image=NO_IMAGE):
    return Output(xyz, np.zeros(len(xyz)) if behind_m is None else np.array(behind_m), image)


def test_a_case_worked_by_hand():
    truth = Truth(on_axis(5), on_axis(6, 15, 25), NO_IMAGE)
    # One is exact, one is 0.2 m off, one hangs 1 m behind its return, and one 2 m in front.
    tally = truth.tally(output(on_axis(6, 15.2, 16, 23), [0, 0.2, 1, -2]))
    scores = tally.overall()
    assert scores["iou"] == 2 / 7
    assert (scores["precision"], scores["recall"], scores["f1"]) == (2 / 5, 2 / 4, 4 / 9)
    assert scores["cd"] == pytest.approx((0.04 + 1 + 4) / 5 + (0.04 + 4) / 4, rel=1e-5)
    assert (scores["ghosts"], scores["see_through"], scores["density"]) == (2 / 4, 1 / 4, 5)

    bands = {name: values[:4] for name, values in tally.by_band(min_points=1).items()}
    np.testing.assert_allclose(bands["iou"], [1, 0, 0, np.nan])
    np.testing.assert_allclose(bands["cd"], [0, 1.04 / 2 + 0.04, 4 + 4, np.nan], rtol=1e-5)
    np.testing.assert_allclose(bands["ghosts"], [0, 0.5, 1, np.nan])
    np.testing.assert_allclose(bands["density"], [2, np.nan, np.nan, np.nan])


def test_mae_counts_every_pixel_and_matched_mae_only_new_ones_with_two_returns():
    real = np.array([[5, 5], [6, 0], [15, 0], [25, 0]], np.float32)
    made = np.array([[5, 5], [7, 12], [0, 0], [28, 0]], np.float32)
    tally = Truth(on_axis(5), on_axis(6, 15, 25), real).tally(output(on_axis(7), image=made))
    assert tally.overall()["mae"] == (1 + 12 + 15 + 3) / 8
    assert tally.overall()["matched_mae"] == (1 + 3) / 2
    np.testing.assert_allclose(tally.by_band(min_points=1)["mae"][:3], [1 / 3, (12 + 15) / 2, 3])


def test_the_input_alone_has_no_ghosts_and_the_truth_is_perfect():
    truth = Truth(on_axis(5), on_axis(6, 500), NO_IMAGE)
    alone = truth.tally(output(on_axis())).overall()
    assert (alone["precision"], alone["ghosts"], alone["density"]) == (1, 0, 1)
    perfect = truth.tally(output(truth.withheld))
    assert (perfect.overall()["iou"], perfect.overall()["cd"]) == (1, 0)
    assert perfect.by_band(min_points=1)["iou"][-1] == 1


def random_clouds(seed, zeros=0):
    rng = np.random.default_rng(seed)
    given, withheld, new = (
        (rng.normal(0, 0.4, (count, 3)) + [9.8, 0, 0]).astype(np.float32)  # noqa: RUF005
        for count in (100, 300, 350)
    )
    given[:zeros] = withheld[:zeros] = new[: 2 * zeros] = 0
    return given, withheld, new


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("from_minimum", "zeros"), [(False, 0), (True, 0), (True, 40)])
def test_scores_equal_brute_force(seed, from_minimum, zeros):
    given, withheld, new = random_clouds(seed, zeros)
    scores = Truth(given, withheld, NO_IMAGE, None, from_minimum).tally(output(new)).overall()

    cloud, truth = np.vstack([given, new]), np.vstack([given, withheld])
    corner = np.vstack([cloud, truth]).min(axis=0) * from_minimum
    ours, real = ({tuple(np.floor((p - corner) / 0.1)) for p in xyz} for xyz in (cloud, truth))
    apart = cdist(cloud, truth)
    returns = new.any(axis=1)
    assert scores["iou"] == len(ours & real) / len(ours | real)
    assert scores["precision"] == len(ours & real) / len(ours)
    assert scores["recall"] == len(ours & real) / len(real)
    assert scores["cd"] == pytest.approx(np.mean(apart.min(1) ** 2) + np.mean(apart.min(0) ** 2))
    assert scores["ghosts"] == np.mean(apart[100:][returns].min(1) > 0.3)
    assert scores["coverage"] == np.mean(apart.min(0)[100 + zeros :] < 0.15)
    assert scores["off_surface"] == scores["ghosts"]
    assert scores["density"] == 1 + returns.sum() / (100 - zeros)


def test_each_point_of_the_curve_is_the_score_of_the_cloud_cut_there():
    given, withheld, new = random_clouds(0)
    rng = np.random.default_rng(1)
    confidence, behind_m = rng.random(350, np.float32), rng.normal(0, 0.3, 350)
    truth, study = Truth(given, withheld, NO_IMAGE), ConfidenceStudy()
    study.add(truth, output(new, behind_m), confidence)
    for least, point in zip(THRESHOLDS, study.summary()["curve"], strict=True):
        kept = confidence >= least
        scores = truth.tally(output(new[kept], behind_m[kept])).overall()
        assert point.pop("min_confidence") == least
        assert point == pytest.approx({name: scores[name] for name in point}, nan_ok=True)


def test_calibration_gives_the_observed_rates_of_each_decile():
    study = ConfidenceStudy()
    # Only the second is on a surface, and the third is near enough to one to be no ghost.
    new, confidence = on_axis(5.4, 5.05, 60.2, 30), np.array([0.91, 0.99, 0.55, 0.05])
    study.add(Truth(on_axis(5), on_axis(60), NO_IMAGE), output(new), confidence)
    deciles = study.summary()["calibration"]
    assert [row["points"] for row in deciles] == [1, 0, 0, 0, 0, 1, 0, 0, 0, 2]
    rates = [(deciles[index]["on_surface"], deciles[index]["not_ghost"]) for index in (0, 5, 9)]
    assert rates == [(0, 0), (0, 1), (0.5, 0.5)]
    assert deciles[9]["confidence"] == pytest.approx(0.95)


def test_a_sweep_without_a_score_does_not_count_in_its_mean():
    means = mean_scores([{"a": 1.0, "b": math.nan}, {"a": 2.0, "b": 4.0}])
    assert means == {"a": 1.5, "b": 4.0}


def level(x_m, z_m):
    """A strip of points, 10 cm apart, across the x axis."""
    x, y = np.meshgrid(x_m, np.arange(-2, 2, 0.1))
    return np.stack([x, y, np.full(x.shape, z_m)], axis=-1).reshape(-1, 3).astype(np.float32)


def test_objects_are_scored_apart_from_sloping_ground():
    ground = level(np.arange(11, 19, 0.1), -1.7)
    ground[:, 2] += 0.08 * (ground[:, 0] - 11)
    truth = Truth(np.vstack([ground[::2], level([15], -0.5)]), ground[1::2], NO_IMAGE)
    new = np.vstack([ground[1::2], level([15], -0.4), level([15], 0.5)])
    scores = truth.tally(output(new)).by_band()
    assert (scores["object_density"][1], scores["object_ghosts"][1]) == (3, 0.5)
    assert scores["density"][1] < 2.1


def test_floor_past_a_kerb_hangs_though_it_is_no_ghost():
    upper, lower = level(np.arange(2, 4, 0.1), -1), level(np.arange(4, 6, 0.1), -1.15)
    new = np.array([[3.55, 0, -1], [4.4, 0, -1]], np.float32)
    behind_m = [0, -0.15 * np.linalg.norm(new[1])]
    scores = Truth(upper, lower, NO_IMAGE).tally(output(new, behind_m)).overall()
    assert (scores["hanging"], scores["ghosts"]) == (0.5, 0)


def test_a_point_between_two_returns_of_one_surface_is_a_ghost_and_not_off_surface():
    truth = Truth(on_axis(30), on_axis(34), NO_IMAGE, on_axis(*np.arange(30, 34, 0.05)))
    scores = truth.tally(output(on_axis(32, 33.9, 36, 38))).overall()
    assert (scores["ghosts"], scores["off_surface"], scores["coverage"]) == (3 / 4, 2 / 4, 1)


def test_one_object_that_loses_its_points_shows_among_those_that_gain():
    def face(x_m):
        return np.vstack([level([x_m], z_m) for z_m in np.arange(-1, 0, 0.1)])

    ground, van, wall = level(np.arange(5, 20, 0.1), -1.7), face(10), face(15)
    truth = Truth(ground, np.vstack([van, wall]), NO_IMAGE)
    found = losses(truth, np.vstack([van, wall[:100]]), np.vstack([van[:240], wall, face(12)]))
    assert sorted(found) == pytest.approx([-3, 0.4])
    assert summary_of(found) == {"objects": 2, "losing": 1, "worst_loss": pytest.approx(0.4)}
