import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from srmamba_ros import Upsampler
from srmamba_ros.cli.app import app
from srmamba_ros.core.errors import ConfigurationError, SrmambaError
from srmamba_ros.core.model.checkpoint import load_checkpoint
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.scans import write_scan
from srmamba_ros.simulation import simulate_drive
from srmamba_ros.training import learner, trainer
from srmamba_ros.training.cache import Cache
from srmamba_ros.training.data import load_data
from srmamba_ros.training.learner import Learner
from srmamba_ros.training.muon import orthogonalised
from srmamba_ros.training.trainer import RESUME, WEIGHTS, first_checkpoint, open_run, train

CPU = torch.device("cpu")


def start(recipe, drives, folder, device=CPU, **options):
    open_run(folder, recipe)
    data = load_data(recipe, [drives], Cache(folder / "cache", recipe.imaging))
    return train(recipe, first_checkpoint(recipe), data, folder, device, **options)


def saved(recipe, folder):
    (folder / "given.yaml").write_text(recipe.to_yaml())
    return ["--recipe", str(folder / "given.yaml"), "--device", "cpu", "-o", str(folder / "run")]


def script(folder, code):
    (folder / "script.py").write_text(f"from srmamba_ros.cli.app import main\n{code}")
    return str(folder / "script.py")


@pytest.mark.parametrize(
    "change",
    [{}, {"optimiser": "adamw", "preset": "srmamba-narrow", "imaging": "paper", "drop_path": 0.2}],
)
def test_a_run_learns_and_leaves_a_checkpoint_that_describes_it(recipe, drives, tmp_path, change):
    recipe = replace(recipe, validation_sweeps=2, **change)
    first, *_, last = start(recipe, drives, tmp_path)
    checkpoint = load_checkpoint(tmp_path / WEIGHTS)
    assert last.loss < first.loss - 0.2 * abs(first.loss)
    assert last.validation_loss < first.loss
    assert (checkpoint.preset, checkpoint.training["steps"]) == (recipe.preset, 40)
    assert checkpoint.training["sweeps"] == {drives.name: 4}
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("range/train")[-1].step == 40
    with pytest.raises(ConfigurationError, match="exists already"):
        open_run(tmp_path, recipe)


@pytest.mark.cuda
def test_a_captured_step_learns_and_resumes(recipe, drives, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_S", 0)
    recipe, gpu = replace(recipe, steps=300, batch=8, pool_sweeps=4), torch.device("cuda", 0)
    first = next(start(recipe, drives, tmp_path, gpu))
    second, last = start(recipe, drives, tmp_path, gpu)
    assert (first.step, second.step, last.step) == (100, 200, 300)
    assert last.loss < second.loss < first.loss


def test_a_run_learns_in_bf16_where_the_processor_has_it(recipe, drives, tmp_path, monkeypatch):
    """Elsewhere PyTorch emulates it."""
    monkeypatch.setattr(learner, "has_bf16", lambda device: True)
    first, *_, last = start(replace(recipe, steps=25, preset="compact"), drives, tmp_path)
    assert last.loss < first.loss - 0.2 * abs(first.loss)


def test_a_time_budget_ends_the_whole_schedule_early(recipe, drives, tmp_path):
    *_, last = start(replace(recipe, steps=10**7), drives, tmp_path, minutes=0.01)
    assert last.done == 1
    assert last.step < 10**4
    assert not (tmp_path / RESUME).exists()


def test_a_loss_that_is_not_finite_stops_the_run_and_saves_nothing(recipe, drives, tmp_path):
    with pytest.raises(SrmambaError, match=r"not finite.*learning_rate"):
        list(start(replace(recipe, learning_rate=1e30), drives, tmp_path))
    assert not (tmp_path / WEIGHTS).exists()


def test_a_killed_run_resumes_with_its_optimiser(recipe, drives, tmp_path, monkeypatch):
    recipe, run = replace(recipe, steps=10**6), tmp_path / "run"
    eager = script(tmp_path, "from srmamba_ros.training import trainer\ntrainer.SAVE_S = 0\nmain()")
    with subprocess.Popen(
        [sys.executable, eager, "train", drives, *saved(recipe, tmp_path)]
    ) as job:
        while job.poll() is None and not (run / WEIGHTS).exists():
            time.sleep(0.05)
        job.kill()
    state = load_file(run / RESUME)
    with pytest.raises(ConfigurationError, match="another recipe"):
        open_run(run, replace(recipe, batch=3))
    with pytest.raises(ConfigurationError, match="other data"):
        app(["train", str(drives / "drive0"), *saved(recipe, tmp_path)], standalone_mode=False)

    seen, steps = [], Learner.steps

    def watched(learner, sampler):
        (step,) = steps(learner, sampler)
        return [lambda: seen.append({k: v.clone() for k, v in learner.state().items()}) or step()]

    monkeypatch.setattr(Learner, "steps", watched)
    assert next(start(recipe, drives, run)).step == state.pop("clock")[0] + 5
    torch.testing.assert_close(seen[0], state, rtol=0, atol=0)
    assert {"stem.weight/momentum", "out.bias/exp_avg"} <= state.keys()


def test_an_interrupted_run_says_what_the_same_command_will_do(
    recipe, drives, tmp_path, monkeypatch, capsys
):
    def interrupted(*arguments):
        yield next(train(*arguments))
        raise KeyboardInterrupt

    def said():
        app(["train", str(drives), *saved(recipe, tmp_path)], standalone_mode=False)
        return capsys.readouterr().err

    monkeypatch.setattr(trainer, "train", interrupted)
    assert "starts again" in said()
    monkeypatch.setattr(trainer, "SAVE_S", 0)
    assert "resumes from step 5." in said()
    assert re.search(r"Resuming .* from step 5\n.*resumes from step 10", said())


def test_two_processes_draw_different_crops_and_keep_the_same_weights(recipe, drives, tmp_path):
    code = f"""
import os, torch
from pathlib import Path
from srmamba_ros.training.learner import Learner
step = Learner._step
def recorded(learner, *arguments):
    terms = step(learner, *arguments)
    torch.save((terms, learner.network.state_dict()), "{tmp_path}/rank" + os.environ["RANK"])
    return terms
Learner._step = recorded
try:
    main()
finally:
    threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in threads), threads
"""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = [
        script(tmp_path, code),
        "train",
        drives,
        *saved(replace(recipe, steps=7), tmp_path),
    ]
    subprocess.run(
        [*torchrun, *arguments], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    (loss_0, weights_0), (loss_1, weights_1) = (torch.load(tmp_path / f"rank{n}") for n in (0, 1))
    assert not torch.equal(loss_0, loss_1)
    torch.testing.assert_close(weights_0, weights_1, rtol=0, atol=0)
    torch.testing.assert_close(load_file(tmp_path / "run" / WEIGHTS), weights_0, rtol=0, atol=0)


def test_a_16_beam_bag_fine_tunes_the_shipped_weights(recipe, tmp_path):
    bag = str(tmp_path / "site.mcap")
    app(["simulate", bag, "--sweeps", "2"], standalone_mode=False)
    tuning = replace(recipe, steps=5, learning_rate=1e-4, beams=[4, 8, 16], start_from="shipped")
    app(["train", bag, *saved(tuning, tmp_path)], standalone_mode=False)
    upsampler, shipped = (
        Upsampler(weights=tmp_path / "run" / WEIGHTS, device="cpu"),
        load_checkpoint(),
    )
    assert upsampler.checkpoint.training["started_from"] == shipped.training
    assert 0 < (upsampler.checkpoint.network.out.bias - shipped.network.out.bias).abs().max() < 0.01
    sweep = next(simulate_drive(load_sensor("vlp16"), 1))
    assert len(upsampler(sweep)) > 2.5 * len(sweep)


def test_ablations_train_and_score_every_variant_once(recipe, drives, tmp_path):
    write_scan(
        tmp_path / "val.pcd", next(simulate_drive(replace(load_sensor("hdl32e"), columns=256), 1))
    )
    options = [*saved(replace(recipe, steps=2, augment=False), tmp_path), "--seeds", "1"]
    command = ["ablate", str(drives / "drive0"), str(tmp_path / "val.pcd"), *options]
    app(command, standalone_mode=False)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob(f"run/*/{WEIGHTS}")}
    app(command, standalone_mode=False)
    scores = json.loads((tmp_path / "run" / "scores.json").read_text())
    assert len(scores) == len(written) == 6
    assert all(0.1 < run["iou"] < 1 for (run,) in scores.values())
    assert all(path.stat().st_mtime_ns == time_ns for path, time_ns in written.items())
    command[1] = str(drives / "drive1")
    with pytest.raises(ConfigurationError, match="other data"):
        app(command, standalone_mode=False)


@pytest.mark.parametrize("shape", [(2, 8, 40), (2, 40, 8)])
def test_muon_keeps_an_updates_directions_and_levels_their_sizes(shape):
    torch.manual_seed(0)
    update = torch.randn(shape)
    left, _, right = torch.linalg.svd(update, full_matrices=False)
    sizes = left.mT @ orthogonalised(update) @ right.mT
    assert (sizes - torch.eye(8)).abs().max() < 0.35
