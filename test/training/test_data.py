from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.errors import CloudError, ConfigurationError
from srmamba_ros.core.model.decoding import back_project
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.data.dense import label_beams
from srmamba_ros.data.scans import scan_of
from srmamba_ros.io.scans import read_scan, write_scan
from srmamba_ros.simulation import Scene, scan, sensor_pose
from srmamba_ros.training import cache
from srmamba_ros.training.augment import Augmenter
from srmamba_ros.training.batches import Sampler
from srmamba_ros.training.cache import Cache
from srmamba_ros.training.data import drive_of, load_data, split_by_drive
from srmamba_ros.training.recipe import RECIPES, load_recipe

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("file", "drive"),
    [
        ("raw/drive_0005_sync/velodyne_points/data/01.bin", "raw/drive_0005_sync"),
        ("sequences/08/velodyne/01.bin", "sequences/08"),
        ("samples/LIDAR_TOP/n015-2018-08-02__LIDAR_TOP__153.pcd.bin", "n015-2018-08-02"),
        ("site/monday/01.pcd", "site/monday"),
    ],
)
def test_each_data_set_names_its_drives(file, drive):
    assert drive_of(Path(file)) == Path(drive)


@pytest.mark.parametrize("seed", range(5))
def test_no_drive_is_on_both_sides_of_a_split(seed):
    files = [Path(f"{drive}/{n}.bin") for drive in range(6) for n in range(drive + 1)]
    train, validation = split_by_drive(files, 5, seed)
    assert len(validation) == 5
    assert len(train) >= len(files) - 10
    assert not {file.parent for file in train} & {file.parent for file in validation}


def test_parts_of_the_mix_get_their_weights_and_are_projected_once(
    drives, recipe, tmp_path, monkeypatch
):
    recipe = replace(recipe, data={"drive0": 3.0, "drive1": 1.0}, simulated_sweeps=1)
    data = load_data(recipe, [drives], Cache(tmp_path, "measured"))
    assert data.counts == {"drive0": 2, "drive1": 2, "simulated": 1}
    assert data.weights == [1.5, 1.5, 0.5, 0.5, recipe.simulated_weight]
    monkeypatch.delattr(cache, "scan_of")
    assert load_data(recipe, [drives], Cache(tmp_path, "measured")) == data


def test_a_broken_scan_among_many_is_named(drives, recipe, tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.bin").write_bytes(b"cut short")
    with pytest.raises(CloudError, match=r"^\S+\.bin: cut short"):
        load_data(recipe, [tmp_path], Cache(tmp_path / "cache", "measured"))


def test_data_with_too_few_beams_is_refused(drives, recipe, tmp_path):
    with pytest.raises(ConfigurationError, match="denser sensor"):
        load_data(replace(recipe, beams=[16]), [drives], Cache(tmp_path, "measured"))


@pytest.mark.parametrize("imaging", ["measured", "even-angle"])
def test_withheld_beams_do_not_reach_the_measured_rows(drives, imaging):
    sweep = label_beams(read_scan(drives / "drive0" / "0.pcd"))
    moved = sweep.points.copy()
    for axis in "xyz":
        moved[axis][sweep.beam % 4 > 0] *= 0.5
    before, after = (
        scan_of(s, imaging).image.range_m for s in (sweep, sweep._replace(points=moved))
    )
    assert torch.equal(before[::4], after[::4])
    assert not torch.equal(before, after)


def test_a_crop_keeps_its_scenes_geometry_through_mirroring_and_strides(
    recipe, tmp_path, monkeypatch
):
    """Without the faults that are added on purpose, ground stays flat and a wall straight."""
    for fault in ("misaimed", "noisier"):
        monkeypatch.setattr(Augmenter, fault, lambda _, values: values)
    scene = Scene()
    scene.origin.add((8, 0, 0), (0.2, 400, 50))
    points = scan(scene, replace(load_sensor("hdl64e"), columns=2000), sensor_pose((0, 0, 2)))
    write_scan(tmp_path / "wall.pcd", points[np.linalg.norm(xyz_of(points), axis=1) < 30])
    recipe = replace(recipe, batch=64, columns=64)
    data = load_data(recipe, [tmp_path / "wall.pcd"], Cache(tmp_path / "cache", "measured"))
    torch.manual_seed(0)
    upright = torch.tensor([1.0, -1.0]).repeat(32).view(-1, 1, 1, 1)
    monkeypatch.setattr(Augmenter, "upright", lambda _: upright)
    batch = Sampler(data.train, data.weights, recipe, CPU).draw(8)
    points, flat = back_project(batch.truth, batch.beams), []
    points[2] *= upright
    for xyz, range_m in zip(points.unbind(1), batch.truth.range_m, strict=True):
        x, y, z = xyz[:, range_m > 0]
        wall = torch.stack([x, y])[:, z > z.min() + 0.005] if len(z) else torch.zeros(2, 0)
        flat.append(wall.shape[1] < 3 or torch.linalg.eigvalsh(wall.cov())[0] < 0.005**2)
    assert all(flat)
    assert len(batch.beams.column_rad.unique()) > 1


def test_the_pool_holds_only_its_size_and_is_drawn_anew(drives, recipe, tmp_path):
    recipe = replace(recipe, pool_sweeps=2)
    data = load_data(recipe, [drives], Cache(tmp_path, "measured"))
    torch.manual_seed(0)
    sampler = Sampler(data.train, data.weights, recipe, CPU)
    pools = set()
    for _ in range(30):
        sampler.refill()
        pools.add(float(sampler.pixels[0].sum()))
    assert len(sampler.pixels[0]) == 2 * 32 * 256
    assert len(pools) >= 6


@pytest.mark.parametrize("path", sorted(RECIPES.iterdir()), ids=lambda path: path.stem)
def test_a_shipped_recipe_survives_being_saved_beside_its_run(path, tmp_path):
    recipe = load_recipe(path.stem)
    (tmp_path / "saved.yaml").write_text(recipe.to_yaml())
    assert load_recipe(tmp_path / "saved.yaml") == recipe


def test_a_recipe_reads_as_people_type_it_and_names_their_mistakes(tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_text("steps: 5\nbatch: 1\nlearning_rate: 3e-4\ncompensation: off\n")
    assert (load_recipe(path).learning_rate, load_recipe(path).compensation) == (3e-4, "off")
    path.write_text("steps: 0\nbatch: 1\nlearning_rate: 1\nepochs: 3\n")
    with pytest.raises(ConfigurationError, match=r"steps .*greater than 0.*epochs"):
        load_recipe(path)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("steps: 6", "steps is given twice"),
        ("seed: 2026-13-45", "seed has '2026-13-45'"),
        ("beams: " + "[" * 5000, "nested too deeply"),
        ("format_version: 2", "upgrade"),
    ],
)
def test_a_faulty_recipe_is_refused_with_its_cause(tmp_path, line, cause):
    (tmp_path / "recipe.yaml").write_text(f"steps: 5\nbatch: 1\nlearning_rate: 1\n{line}\n")
    with pytest.raises(ConfigurationError, match=cause):
        load_recipe(tmp_path / "recipe.yaml")


def test_a_recipe_without_a_version_opens_whole(tmp_path):
    """As release 0.1.0 saved it beside a run."""
    stored = {
        **{"steps": 7, "batch": 2, "learning_rate": 1e-05, "weight_decay": 0.0, "seed": 3},
        **{"optimiser": "muon", "warm_up": 0.1, "drop_path": 0.2, "preset": "default"},
        **{"start_from": None, "beams": [4, 8], "columns": 64, "augment": False},
        **{"imaging": "paper", "compensation": "off", "data": {"a/b": 0.5}, "train_sweeps": None},
        **{"validation_sweeps": 1, "simulated_sweeps": 2, "simulated_weight": 0.4},
        "pool_sweeps": 9,
    }
    added = {"format_version": 1, "memory_steps": 0, "memory_cases": 200, "simulated_drives": 0}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(stored))
    assert asdict(load_recipe(tmp_path / "recipe.yaml")) == stored | added


def test_dust_stops_measured_rays_early_and_leaves_the_truth_clear(drives, recipe, tmp_path):
    recipe = replace(recipe, batch=256)
    data = load_data(recipe, [drives], Cache(tmp_path, "measured"))
    torch.manual_seed(0)
    batch = Sampler(data.train, data.weights, recipe, CPU).draw(8)
    seen_m, true_m = batch.measured.range_m, batch.truth.range_m[:, :1]
    is_dust = (seen_m != true_m) & (seen_m > 0)
    assert 0 < is_dust.flatten(1).any(1).float().mean() < 0.1
    assert ((seen_m < true_m) | (true_m == 0))[is_dust].all()
