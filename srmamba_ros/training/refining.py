"""Trains the second stage, behind a first stage that no longer changes."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path

import torch

from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.memory.evidence import unbinned
from srmamba_ros.core.memory.second_stage import corrected
from srmamba_ros.core.model.checkpoint import Checkpoint, load_checkpoint
from srmamba_ros.core.model.devices import choose_backend, on_device
from srmamba_ros.core.model.refiner import MISSES, Refiner
from srmamba_ros.data.datasets import Recorded
from srmamba_ros.training.cases import Lesson, recorded_lessons, simulated_lessons
from srmamba_ros.training.data import parts_of
from srmamba_ros.training.learner import optimisers_for
from srmamba_ros.training.loss import candidate_losses
from srmamba_ros.training.recipe import Recipe
from srmamba_ros.training.trainer import learning_rate

CROPS_A_STEP = 4
Show = Callable[[float, str], None]


def with_refiner(
    checkpoint: Checkpoint,
    recipe: Recipe,
    paths: Sequence[Path],
    topic: str | None,
    device: torch.device,
    show: Show = lambda done, label: None,
) -> Checkpoint:
    """The checkpoint with its refiner trained further, or with a new one."""
    rng = random.Random(recipe.seed)
    torch.manual_seed(recipe.seed)
    with on_device(device):
        choose_backend(checkpoint.network.to(device).eval(), "auto")
        pools = _gather(checkpoint, recipe, paths, topic, rng, show)
        # A recipe for tuning is too gentle to teach a refiner from nothing.
        borrowed = load_checkpoint().refiner if recipe.start_from else None
        refiner = (checkpoint.refiner or borrowed or Refiner()).to(device).train()
        for step, loss in enumerate(fit(refiner, list(pools.values()), recipe, rng), 1):
            show(step / recipe.memory_steps, f"Memory, step {step}, loss {loss:.4f}")
    record = {
        "recipe": asdict(recipe),
        "memory_steps": recipe.memory_steps,
        "memory_crops": {name: len(crops) for name, (crops, _) in pools.items()},
    }
    return replace(checkpoint, refiner=refiner.eval(), training=checkpoint.training | record)


def _gather(
    checkpoint: Checkpoint,
    recipe: Recipe,
    paths: Sequence[Path],
    topic: str | None,
    rng: random.Random,
    show: Show,
) -> dict[str, tuple[list[Lesson], float]]:
    """The crops and the weight of the recorded drives, and of the simulated ones."""
    parts = parts_of(recipe, paths).values()
    recorded = (
        recorded_lessons(checkpoint, Recorded(files, topic), recipe.beams, rng)
        for files, _ in parts
    )
    simulated = simulated_lessons(checkpoint, recipe.simulated_drives, recipe.beams, rng)
    sources = {
        "recorded": (
            chain.from_iterable(islice(each, recipe.memory_cases) for each in recorded),
            sum(weight for _, weight in parts),
        ),
        "simulated": (simulated, recipe.simulated_weight),
    }
    pools = {}
    for name, (cases, weight) in sources.items():
        crops: list[Lesson] = []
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
    refiner: Refiner, pools: list[tuple[list[Lesson], float]], recipe: Recipe, rng: random.Random
) -> Iterator[float]:
    """Yields each step's loss."""
    rate = refiner.out.weight.new_zeros(())
    optimisers = optimisers_for(refiner, recipe, rate)
    parts, weights = zip(*pools, strict=True)
    for step in range(recipe.memory_steps):
        rate.fill_(learning_rate(recipe, step / recipe.memory_steps))
        refiner.zero_grad()
        lessons = map(rng.choice, rng.choices(parts, weights, k=CROPS_A_STEP))
        loss = torch.stack([_loss(refiner, lesson) for lesson in lessons]).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(refiner.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.step()
        yield loss.item()


def _loss(refiner: Refiner, lesson: Lesson) -> torch.Tensor:
    """The first stage's loss, for a mixture whose only mode is the corrected range."""
    case, candidates, batch = lesson
    output = refiner(case.features)
    range_m, logit = corrected(case, output)
    spread, nothing = unbinned(output[MISSES], logit.shape[-1])[None], torch.zeros_like(logit)
    mixture = torch.stack([nothing, nothing, spread, logit], dim=1)
    only = candidates._replace(log_range=range_m.clamp(min=0.05).log()[:, None])
    return candidate_losses(mixture, only, batch).sum()
