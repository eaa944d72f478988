"""`srmamba train`."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from srmamba_ros.cli.console import share_bar
from srmamba_ros.cli.options import BinLayout, Device, RecipeName, Steps, Topic
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.settings import Settings

if TYPE_CHECKING:
    import torch

    from srmamba_ros.training.cache import Cache
    from srmamba_ros.training.recipe import Recipe

Data = Annotated[
    list[Path] | None, Argument(help="Data sets, folders of scans or bags, of dense sweeps.")
]


def train(
    output: Annotated[
        Path, Option("--output", "-o", help="The run's folder. An unfinished run in it resumes.")
    ],
    data: Data = None,
    recipe_name: RecipeName = "finetune",
    start_from: Annotated[
        str | None, Option("--from", help="A checkpoint to start from, or `shipped`.")
    ] = None,
    steps: Steps = None,
    minutes: Annotated[
        float | None, Option(min=0.01, help="Shorten the schedule to fit this time.")
    ] = None,
    cache: Annotated[
        Path | None, Option(help="Where projections are kept. Default: in the run's folder.")
    ] = None,
    fuse: Annotated[bool, Option("--compile", help="Faster steps for a slower start.")] = False,
    device: Device = Settings.device,
    topic: Topic = None,
    bin_layout: BinLayout = None,
) -> None:
    """Train or fine-tune a network. Under torchrun, on several GPUs or machines."""
    from srmamba_ros.training.cache import Cache
    from srmamba_ros.training.recipe import load_recipe
    from srmamba_ros.training.trainer import joined

    recipe = load_recipe(recipe_name)
    recipe = replace(
        recipe, steps=steps or recipe.steps, start_from=start_from or recipe.start_from
    )
    if not data and recipe.start_from:
        raise ConfigurationError("give DATA: the scans or the bag to fine-tune on")
    with joined(device) as own_device:
        store = Cache(cache or output / "cache", recipe.imaging, topic)
        run_training(recipe, data or [], store, output, own_device, minutes or math.inf, fuse)


def run_training(
    recipe: "Recipe",
    paths: list[Path],
    cache: "Cache",
    folder: Path,
    device: "torch.device",
    minutes: float = math.inf,
    fuse: bool = False,
) -> None:
    from srmamba_ros.core.model.checkpoint import load_checkpoint, save_checkpoint
    from srmamba_ros.training import trainer
    from srmamba_ros.training.data import load_data
    from srmamba_ros.training.processes import rank
    from srmamba_ros.training.refining import with_second_stage

    first = rank() == 0
    start = trainer.first_checkpoint(recipe)
    trainer.open_run(folder, recipe)
    if first and (step := trainer.saved_step(folder)):
        print(f"Resuming {folder} from step {step}", file=sys.stderr)
    state, weights = None, folder / trainer.WEIGHTS
    try:
        with share_bar(first) as show:
            data = load_data(recipe, paths, cache, lambda done: show(done, "Projecting"))
            trainer.require_same_data(folder, data)
            if not trainer.has_first_stage(folder):
                for state in trainer.train(recipe, start, data, folder, device, minutes, fuse):
                    show(state.done, f"Step {state.step}, loss {state.loss:.4f}")
            if first and recipe.memory_steps:
                refined = with_second_stage(
                    load_checkpoint(weights), recipe, paths, cache.topic, device, show
                )
                save_checkpoint(refined, weights)
    except KeyboardInterrupt:
        if first:
            print(f"Interrupted. The same command {_rerun(folder)}.", file=sys.stderr)
        raise
    if first and state:
        print(f"{state.step} steps on {len(data.train)} sweeps, loss {state.loss:.4f}", end="")
        if state.validation_loss is not None:
            print(f"; on {len(data.validation)} held out, {state.validation_loss:.4f}", end="")
        print()
    if first:
        print(f"Wrote {weights}")


def _rerun(folder: Path) -> str:
    from srmamba_ros.training.trainer import has_first_stage, saved_step

    if has_first_stage(folder):
        return "keeps the first stage, and starts the second again"
    step = saved_step(folder)
    return f"resumes from step {step}" if step else "starts again: no step was saved yet"
