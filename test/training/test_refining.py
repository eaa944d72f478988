import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from srmamba_ros.cli.app import app
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.model.checkpoint import load_checkpoint
from srmamba_ros.core.model.first_stage import FirstStage
from srmamba_ros.core.model.second_stage import new_gate, new_refiner
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.core.settings import Settings
from srmamba_ros.io.scans import write_scan
from srmamba_ros.simulation import simulate_drive
from srmamba_ros.training import refining
from srmamba_ros.training.cases import CaseMaker
from srmamba_ros.training.trainer import WEIGHTS, is_finished


def test_a_new_refiner_and_gate_learn_from_simulated_drives(recipe):
    checkpoint, rng = load_checkpoint(), random.Random(0)
    maker = CaseMaker(checkpoint, FirstStage(checkpoint, Settings(device="cpu")), [16], rng)
    crops = [crop for case in maker.simulated(2) for crop in case][:2]
    torch.manual_seed(0)
    refiner, gate = new_refiner(), new_gate()

    def losses():
        return np.array(
            [
                refining._refiner_loss(refiner, crops[0]).item(),
                refining._gate_loss(gate, crops).item(),
            ]
        )

    before, recipe = losses(), replace(recipe, memory_steps=40, learning_rate=0.01)
    assert len(list(refining.fit(refiner, gate, [(crops, 1.0)], recipe, rng))) == 40
    assert np.all(losses() < before - 0.05)


def test_a_dense_drive_tunes_both_stages_and_an_interruption_keeps_the_first(
    recipe, tmp_path, monkeypatch, capsys
):
    sensor = replace(load_sensor("vlp16").densified(), columns=450)
    for index, points in enumerate(simulate_drive(sensor, 4)):
        write_scan(tmp_path / "drive" / f"{index}.pcd", points)
    tuning = replace(
        recipe, steps=2, learning_rate=1e-4, beams=[16], start_from="shipped", memory_steps=3
    )
    (tmp_path / "given.yaml").write_text(tuning.to_yaml())
    run = tmp_path / "run"
    command = ["train", f"{tmp_path}/drive", "--recipe", f"{tmp_path}/given.yaml", "-o", str(run)]

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(refining, "fit", interrupted)
        app(command, standalone_mode=False)
    assert "keeps the first stage" in capsys.readouterr().err
    assert not is_finished(run)
    first = load_checkpoint(run / WEIGHTS)

    app(command, standalone_mode=False)
    tuned, shipped = load_checkpoint(run / WEIGHTS), load_checkpoint()
    assert is_finished(run)
    assert list(tuned.training["memory_crops"]) == ["recorded"]
    assert torch.equal(tuned.network.out.bias, first.network.out.bias)
    for stage in ("network", "refiner", "gate"):
        change = getattr(tuned, stage).out.bias - getattr(shipped, stage).out.bias
        assert 0 < change.abs().max() < 0.01


def test_tuning_weights_that_have_no_refiner_starts_from_the_shipped_one(recipe):
    shipped = load_checkpoint()
    tuning = replace(
        recipe, learning_rate=1e-4, start_from="old", memory_steps=1, simulated_drives=1
    )
    old = replace(shipped, refiner=None, gate=None)
    tuned = refining.with_second_stage(old, tuning, [], None, torch.device("cpu"))
    assert (tuned.refiner.out.bias - shipped.refiner.out.bias).abs().max() < 0.01
    assert (tuned.gate.out.bias - shipped.gate.out.bias).abs().max() < 0.01


def test_sweeps_that_are_not_consecutive_cannot_train_memory(recipe, drives):
    with pytest.raises(ConfigurationError, match="consecutive sweeps"):
        refining.with_second_stage(
            load_checkpoint(), replace(recipe, memory_steps=1), [drives], None, torch.device("cpu")
        )
