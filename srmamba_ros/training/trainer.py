"""A training run: its schedule, its folder, and resuming it."""

import gc
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import distributed
from torch.utils.tensorboard import SummaryWriter

from srmamba_ros.core.atomic import require_unused, staged
from srmamba_ros.core.errors import ConfigurationError, SrmambaError
from srmamba_ros.core.model.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from srmamba_ros.core.model.devices import choose_device, on_device
from srmamba_ros.core.model.network import build_network
from srmamba_ros.training.batches import Sampler
from srmamba_ros.training.data import Data
from srmamba_ros.training.learner import Learner
from srmamba_ros.training.loss import TERMS
from srmamba_ros.training.processes import is_distributed, rank
from srmamba_ros.training.recipe import Recipe, load_recipe

WEIGHTS, RESUME, RECIPE = "weights.safetensors", "resume.safetensors", "recipe.yaml"
SAVE_S = 60.0
CROPS_PER_SWEEP = 16
"""How often each sweep in the pool is cropped, on average, before the pool is drawn anew."""


class Progress(NamedTuple):
    step: int
    done: float
    """The share of the schedule."""
    loss: float
    validation_loss: float | None


@contextmanager
def joined(device_name: str) -> Iterator[torch.device]:
    """This process's device. Under `torchrun` it also joins the other processes."""
    device = choose_device(device_name)
    if "LOCAL_RANK" not in os.environ:
        yield device
        return
    if not distributed.is_available():
        raise ConfigurationError("this PyTorch has no torch.distributed; train without torchrun")
    if device.type == "cuda":
        torch.cuda.set_device(device := choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
    # Optimisers import this, and its default arguments would keep a group that exists by then.
    # That group's threads would live on, and can abort the process as it exits.
    import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        gc.collect()  # The shared network holds the group too, and lies in a cycle.
        distributed.destroy_process_group()


def has_first_stage(folder: Path) -> bool:
    return (folder / WEIGHTS).exists() and not (folder / RESUME).exists()


def is_finished(folder: Path) -> bool:
    if not (has_first_stage(folder) and (folder / RECIPE).exists()):
        return False
    done = load_checkpoint(folder / WEIGHTS).training.get("memory_steps", 0)
    return done >= load_recipe(folder / RECIPE).memory_steps


def open_run(folder: Path, recipe: Recipe) -> None:
    """Start a run in `folder`, or check that it holds an unfinished run of the same recipe."""
    if rank() == 0:
        has_begun = (folder / RESUME).exists() or (folder / WEIGHTS).exists()
        if is_finished(folder) or not (folder / RECIPE).exists():
            require_unused(folder)
        elif has_begun and load_recipe(folder / RECIPE) != recipe:
            raise ConfigurationError(
                f"{folder} holds an unfinished run of another recipe; resume it with "
                f"--recipe {folder / RECIPE}, or name another output"
            )
        with staged(folder / RECIPE) as draft:
            draft.write_text(recipe.to_yaml())
    if is_distributed():
        distributed.barrier()


def require_same_data(folder: Path, data: Data) -> None:
    """Refuse to go on with, or to reuse, a run that learnt from other sweeps."""
    if not (folder / WEIGHTS).exists():
        return
    if load_checkpoint(folder / WEIGHTS).training.get("data_digest", data.digest) != data.digest:
        raise ConfigurationError(
            f"{folder} holds a run on other data; give the DATA that it started on, or name "
            "another output"
        )


def saved_step(folder: Path) -> int:
    """The step from which the run in `folder` would go on."""
    if not (folder / RESUME).exists():
        return 0
    with safe_open(folder / RESUME, "pt") as saved:
        return int(saved.get_tensor("clock")[0])


def first_checkpoint(recipe: Recipe) -> Checkpoint:
    """The weights that a run starts from: fresh ones, or those of `start_from`."""
    torch.manual_seed(recipe.seed)
    if recipe.start_from is None:
        return Checkpoint(build_network(recipe.preset), recipe.preset, recipe.compensation, {})
    return load_checkpoint(None if recipe.start_from == "shipped" else recipe.start_from)


def learning_rate(recipe: Recipe, done: float) -> float:
    """A linear warm-up, then half a cosine."""
    if done < recipe.warm_up:
        return recipe.learning_rate * min((done + 1 / recipe.steps) / recipe.warm_up, 1)
    decayed = (done - recipe.warm_up) / (1 - recipe.warm_up)
    return recipe.learning_rate * (1 + math.cos(math.pi * decayed)) / 2


def train(
    recipe: Recipe,
    start: Checkpoint,
    data: Data,
    folder: Path,
    device: torch.device,
    minutes: float = math.inf,
    fuse: bool = False,
) -> Iterator[Progress]:
    """The schedule is fitted into the recipe's steps or into `minutes`, whichever ends first."""
    with on_device(device):
        learner = Learner(start.network, recipe, device, fuse)
        saved = load_file(folder / RESUME) if (folder / RESUME).exists() else {}
        step, done = saved.pop("clock").tolist() if saved else (0, 0.0)
        step = int(step)
        torch.manual_seed(hash((recipe.seed, rank(), step)))
        sampler = Sampler(data.train, data.weights, recipe, device)
        held_out = Sampler(data.validation, None, recipe, device) if data.validation else None
        steps = learner.steps(sampler)
        for name, tensor in learner.state().items() if saved else ():
            tensor.copy_(saved[name])

        board = SummaryWriter(folder, purge_step=step) if rank() == 0 else None
        stretch = 100 if device.type == "cuda" else 5
        refill = max(1, CROPS_PER_SWEEP * recipe.pool_sweeps // recipe.batch)
        pace, saved_at = 1 / recipe.steps, time.monotonic()
        while done < 1:
            began, recent = time.monotonic(), list[torch.Tensor]()
            while done < 1 and len(recent) < stretch:
                learner.rate.fill_(learning_rate(recipe, done))
                recent.append(steps[step % len(steps)]())
                step, done = step + 1, min(done + pace * (1 + 1e-9), 1)
                if step % refill == 0:
                    sampler.refill()
            terms = torch.stack(recent).mean(0).cpu()
            now = time.monotonic()
            # Processes must agree on when to stop and save, whatever their own clocks say.
            *means, step_s, since_saved_s = _mean_of_all(
                [*terms.tolist(), (now - began) / len(recent), now - saved_at], device
            )
            pace = max(1 / recipe.steps, step_s / (60 * minutes))
            if not math.isfinite(sum(means)):
                raise SrmambaError(
                    f"the loss is not finite at step {step}; lower the recipe's learning_rate, "
                    "and start again in another folder"
                )
            validation, is_due = None, done == 1 or since_saved_s > SAVE_S
            if board is not None:
                _log(board, "train", means, step)
            if board is not None and is_due:
                if held_out:
                    terms = learner.validate(held_out)
                    validation = _log(board, "validation", terms.tolist(), step)
                _save(folder, _trained(start, recipe, data, step), learner, step, done)
                board.flush()
            if is_due:
                saved_at = time.monotonic()
            yield Progress(step, done, sum(means), validation)
        if board is not None:
            board.close()


def _mean_of_all(values: list[float], device: torch.device) -> list[float]:
    if not is_distributed():
        return values
    total = torch.tensor(values, device=device)
    distributed.all_reduce(total)
    return (total / distributed.get_world_size()).tolist()


def _log(board: SummaryWriter, split: str, terms: list[float], step: int) -> float:
    for name, value in zip(TERMS, terms, strict=False):
        board.add_scalar(f"{name}/{split}", value, step)
    return sum(terms)


def _trained(start: Checkpoint, recipe: Recipe, data: Data, step: int) -> Checkpoint:
    record = {
        "recipe": asdict(recipe),
        "sweeps": data.counts,
        "data_digest": data.digest,
        "steps": step,
        "started_from": start.training or None,
    }
    return replace(start, compensation=recipe.compensation, training=record)


def _save(folder: Path, trained: Checkpoint, learner: Learner, step: int, done: float) -> None:
    """Weights without a resume file mark a finished run, so that file comes first and goes last."""
    if done < 1:
        tensors = {name: tensor.contiguous() for name, tensor in learner.state().items()}
        with staged(folder / RESUME) as draft:
            draft.write_bytes(
                save(tensors | {"clock": torch.tensor([step, done], dtype=torch.float64)})
            )
    save_checkpoint(trained, folder / WEIGHTS)
    if done == 1:
        (folder / RESUME).unlink(missing_ok=True)
