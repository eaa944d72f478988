import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from srmamba_ros import Upsampler
from srmamba_ros.core import build_network
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.model.checkpoint import SHIPPED, load_checkpoint, save_checkpoint
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.simulation import simulate_drive

RELEASED = Path(__file__).parents[3] / "checkpoints" / "kitti-nuscenes.safetensors"
VERSION_1 = {"format_version": 1, "preset": "default", "compensation": "3x1", "training": {"a": 1}}


def write(path, header, change=lambda tensors: None):
    tensors = build_network("default").state_dict()
    change(tensors)
    save_file(tensors, path, header and {"srmamba": json.dumps(header)})
    return tensors


def test_a_version_1_checkpoint_opens_whole(tmp_path):
    tensors = write(tmp_path / "w", VERSION_1)
    checkpoint = load_checkpoint(tmp_path / "w")
    assert (checkpoint.compensation, checkpoint.training) == ("3x1", {"a": 1})
    torch.testing.assert_close(checkpoint.network.state_dict(), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("preset", "digest"),
    [("compact", "cd297dbf330e"), ("default", "d52eb7830473"), ("srmamba-t", "f7c82fffa20a")],
)
def test_presets_keep_the_tensors_that_version_1_stores(preset, digest):
    """Changing them needs a new format version, and a migration for users' checkpoints."""
    with torch.device("meta"):
        shapes = sorted((k, *v.shape) for k, v in build_network(preset).state_dict().items())
    assert hashlib.sha1(repr(shapes).encode()).hexdigest()[:12] == digest


@pytest.mark.parametrize(
    ("header", "change", "cause"),
    [
        (None, len, "not a checkpoint of this package"),
        (VERSION_1 | {"format_version": 4}, len, "upgrade"),
        (VERSION_1 | {"preset": "huge"}, len, "unknown preset"),
        (VERSION_1, lambda tensors: tensors.pop("out.bias"), "do not fit their preset"),
        (VERSION_1, lambda tensors: tensors["out.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_an_unusable_checkpoint_is_refused_with_its_cause(tmp_path, header, change, cause):
    write(tmp_path / "w", header, change)
    with pytest.raises(ConfigurationError, match=cause):
        load_checkpoint(tmp_path / "w")


def test_the_released_weights_open_and_densify_without_a_refiner():
    upsampler = Upsampler(weights=RELEASED, device="cpu")
    assert (upsampler.checkpoint.preset, upsampler.checkpoint.refiner) == ("default", None)
    for sweep in simulate_drive(replace(load_sensor("vlp16"), columns=600), 3):
        assert len(upsampler(sweep)) > 2.5 * len(sweep)


def test_a_version_2_checkpoint_opens_whole_and_borrows_the_packaged_gate(tmp_path):
    shapes = {"stem": (32, 23), "hidden": (32, 32), "out": (6, 32)}
    refiner = {f"{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    refiner |= {f"{name}.bias": torch.randn(shape[0]) for name, shape in shapes.items()}
    stored = {f"refiner.{name}": tensor for name, tensor in refiner.items()}
    write(tmp_path / "w", VERSION_1 | {"format_version": 2}, lambda tensors: tensors.update(stored))
    served = Upsampler(weights=tmp_path / "w", device="cpu").checkpoint
    assert load_checkpoint(tmp_path / "w").gate is None
    torch.testing.assert_close(served.refiner.state_dict(), refiner, rtol=0, atol=0)
    torch.testing.assert_close(served.gate.state_dict(), load_checkpoint().gate.state_dict())


def test_all_three_networks_survive_being_saved(tmp_path):
    shipped = load_checkpoint()
    save_checkpoint(shipped, tmp_path / "w")
    opened = load_checkpoint(tmp_path / "w")
    for stage in ("network", "refiner", "gate"):
        before, after = (getattr(each, stage).state_dict() for each in (shipped, opened))
        torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_a_file_cut_short_is_refused(tmp_path):
    (tmp_path / "w").write_bytes(SHIPPED.read_bytes()[:-100])
    with pytest.raises(ConfigurationError, match="corrupt"):
        load_checkpoint(tmp_path / "w")
