"""Trains the second stage, behind a first stage that no longer changes."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from srmamba_ros.core.errors import ConfigurationError, SrmambaError
from srmamba_ros.core.memory.refinement import BIN_COLUMNS, corrections
from srmamba_ros.core.model.checkpoint import Checkpoint, load_checkpoint
from srmamba_ros.core.model.first_stage import FirstStage
from srmamba_ros.core.model.second_stage import RESIDUALS, Perceptron, new_gate, new_refiner
from srmamba_ros.core.settings import Settings
from srmamba_ros.data.datasets import Recorded
from srmamba_ros.training.cases import Case, CaseMaker
from srmamba_ros.training.data import parts_of
from srmamba_ros.training.learner import optimisers_for
from srmamba_ros.training.loss import confidence_loss, range_loss
from srmamba_ros.training.recipe import Recipe
from srmamba_ros.training.trainer import learning_rate

REFINER_CROPS, GATE_CROPS = 4, 8
"""In a step."""
Show = Callable[[float, str], None]


def with_second_stage(
    checkpoint: Checkpoint,
    recipe: Recipe,
    paths: Sequence[Path],
    topic: str | None,
    device: torch.device,
    show: Show = lambda done, label: None,
) -> Checkpoint:
    """The checkpoint with its refiner and gate trained further, or with new ones, on the host."""
    rng = random.Random(recipe.seed)
    torch.manual_seed(recipe.seed)
    first_stage = FirstStage(checkpoint, Settings(device=str(device), half_precision=False))
    pools = _gather(
        CaseMaker(checkpoint, first_stage, recipe.beams, rng), recipe, paths, topic, show
    )
    # A recipe for tuning is too gentle to teach a network from nothing.
    fresh = replace(checkpoint, refiner=new_refiner(), gate=new_gate())
    spare = load_checkpoint() if recipe.start_from else fresh
    refiner, gate = checkpoint.refiner or spare.refiner, checkpoint.gate or spare.gate
    assert refiner is not None
    assert gate is not None
    for step, loss in enumerate(fit(refiner, gate, list(pools.values()), recipe, rng), 1):
        show(step / recipe.memory_steps, f"Memory, step {step}, loss {loss:.4f}")
    record = {
        "recipe": asdict(recipe),
        "memory_steps": recipe.memory_steps,
        "memory_crops": {name: len(crops) for name, (crops, _) in pools.items()},
    }
    return replace(checkpoint, refiner=refiner, gate=gate, training=checkpoint.training | record)


def _gather(
    maker: CaseMaker, recipe: Recipe, paths: Sequence[Path], topic: str | None, show: Show
) -> dict[str, tuple[list[Case], float]]:
    """The crops and the weight of the recorded drives, and of the simulated ones."""
    parts = parts_of(recipe, paths).values()
    recorded = (maker.recorded(Recorded(files, topic)) for files, _ in parts)
    sources = {
        "recorded": (
            chain.from_iterable(islice(each, recipe.memory_cases) for each in recorded),
            sum(weight for _, weight in parts),
        ),
        "simulated": (maker.simulated(recipe.simulated_drives), recipe.simulated_weight),
    }
    pools = {}
    for name, (cases, weight) in sources.items():
        crops: list[Case] = []
        for count, case in enumerate(cases, 1):
            crops += case
            show(0, f"Aligning {name} sweep {count}")
        if crops:
            pools[name] = crops, weight
    if not pools:
        raise ConfigurationError(
            "memory has nothing to learn from: give consecutive sweeps of a moving sensor, or set "
            "simulated_drives, or set memory_steps to 0"
        )
    return pools


def fit(
    refiner: Perceptron,
    gate: Perceptron,
    pools: list[tuple[list[Case], float]],
    recipe: Recipe,
    rng: random.Random,
) -> Iterator[float]:
    """Yields each step's loss."""
    rate = torch.zeros(())
    optimisers = [each for net in (refiner, gate) for each in optimisers_for(net, recipe, rate)]
    parts, weights = zip(*pools, strict=True)
    for step in range(recipe.memory_steps):
        rate.fill_(learning_rate(recipe, step / recipe.memory_steps))
        cases = list(map(rng.choice, rng.choices(parts, weights, k=GATE_CROPS)))
        loss = torch.stack([_refiner_loss(refiner, case) for case in cases[:REFINER_CROPS]]).mean()
        loss = loss + _gate_loss(gate, cases)
        if not loss.isfinite():
            raise SrmambaError(
                f"the second stage's loss is not finite at step {step}; lower the recipe's "
                "learning_rate, and start again in another folder"
            )
        loss.backward()
        for network in (refiner, gate):
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        yield loss.item()


def _refiner_loss(refiner: Perceptron, case: Case) -> Tensor:
    """The first stage's loss, for a mixture whose only mode is the corrected range."""
    output = refiner(case.features.flatten(1)).unflatten(1, case.features.shape[1:])
    binned = torch.stack([*corrections(output, case.residuals), output[RESIDUALS]])
    per_ray = binned.repeat_interleave(BIN_COLUMNS, -1)[:, None, ..., : case.range_m.shape[-1]]
    stretch, change, spread = per_ray
    range_m, served = case.range_m * stretch, (case.range_m > 0) & case.batch.known[:, 1:]
    log_range = range_m.clamp(min=0.05).log()[:, None]
    loss = range_loss(log_range, torch.zeros_like(log_range), spread[:, None], case.batch, served)
    xyz = case.xyz[:, None] * stretch
    return loss + confidence_loss(case.logit + change, xyz, range_m, case.batch, served)


def _gate_loss(gate: Perceptron, cases: list[Case]) -> Tensor:
    logit = gate(torch.cat([case.gate_features for case in cases], dim=1))[0]
    on_surface = torch.cat([case.is_on_surface for case in cases]).float()
    return binary_cross_entropy_with_logits(logit, on_surface, reduction="sum") / max(len(logit), 1)
