"""`srmamba ablate`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from srmamba_ros.cli.options import BinLayout, Device, RecipeName, Steps
from srmamba_ros.cli.train import run_training
from srmamba_ros.core.settings import Settings


def ablate(
    data: Annotated[Path, Argument(help="Dense sweeps to train on.")],
    validation: Annotated[Path, Argument(help="Dense sweeps of other drives, to score on.")],
    output: Annotated[Path, Option("--output", "-o", help="A folder for the runs and scores.")],
    study: Annotated[Literal["method", "depth"], Option(help="What to vary.")] = "method",
    recipe_name: RecipeName = "ablation",
    steps: Steps = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each variant.")] = 2,
    device: Device = Settings.device,
    bin_layout: BinLayout = None,
) -> None:
    """Train variants of the method for equal steps, and score each. Finished runs are reused."""
    from rich import print as show
    from rich.table import Table

    from srmamba_ros.core.model.devices import choose_device
    from srmamba_ros.core.upsampler import Upsampler
    from srmamba_ros.data.datasets import Recorded
    from srmamba_ros.evaluation.ablation import score_variant
    from srmamba_ros.training import ablations
    from srmamba_ros.training.cache import Cache
    from srmamba_ros.training.data import load_data
    from srmamba_ros.training.recipe import load_recipe
    from srmamba_ros.training.trainer import RECIPE, WEIGHTS, is_finished, require_same_data

    base = load_recipe(recipe_name)
    sweeps = [sweep for _, sweep in Recorded([validation])]
    scores: dict[str, list[dict[str, float]]] = {}
    for name, recipe in ablations.variants(replace(base, steps=steps or base.steps), study, seeds):
        folder = output / f"{name.replace(' ', '-')}-{recipe.seed}"
        cache = Cache(output / "cache", recipe.imaging)
        if is_finished(folder) and load_recipe(folder / RECIPE) == recipe:
            require_same_data(folder, load_data(recipe, [data], cache))
        else:
            run_training(recipe, [data], cache, folder, choose_device(device))
        first_stage = Upsampler(weights=folder / WEIGHTS, device=device).first_stage
        scores.setdefault(name, []).append(score_variant(first_stage, recipe.imaging, sweeps))
    (output / "scores.json").write_text(json.dumps(scores, indent=2))
    table = Table("variant", "IoU", "CD", "ghosts", "density", caption="One figure for each seed")
    formats = {"iou": ".3f", "cd": ".3f", "ghosts": ".1%", "density": ".2f"}
    for name, runs in scores.items():
        table.add_row(
            name, *(" ".join(f"{run[k]:{f}}" for run in runs) for k, f in formats.items())
        )
    show(table)
