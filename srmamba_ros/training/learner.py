"""A network, its optimisers, and one step of learning."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from srmamba_ros.core.image.candidates import propose
from srmamba_ros.core.model.devices import choose_backend, has_bf16
from srmamba_ros.core.model.features import features_of
from srmamba_ros.core.model.graphs import capture, compiled
from srmamba_ros.core.model.network import Network, PaperNetwork
from srmamba_ros.core.model.prediction import paper_input
from srmamba_ros.core.model.unet import blocks_of
from srmamba_ros.training.batches import Batch, Sampler
from srmamba_ros.training.loss import candidate_losses, regression_loss
from srmamba_ros.training.muon import Muon
from srmamba_ros.training.processes import is_distributed
from srmamba_ros.training.recipe import Recipe


def optimisers_for(network: nn.Module, recipe: Recipe, rate: Tensor) -> list[torch.optim.Optimizer]:
    muon, decaying, plain = [], [], []
    for name, parameter in network.named_parameters():
        is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) > 1
        hidden = is_matrix and name.endswith("weight")
        if recipe.optimiser == "muon" and hidden and name != "out.weight":
            muon.append(parameter)
        elif parameter.ndim > 1 and name.endswith(("weight", "proj")):
            decaying.append(parameter)
        else:
            plain.append(parameter)
    groups: list[dict] = [{"params": decaying}, {"params": plain, "weight_decay": 0.0}]
    adamw = torch.optim.AdamW(
        groups,
        lr=rate,
        betas=(0.9, 0.95),
        weight_decay=recipe.weight_decay,
        fused=True,
        capturable=rate.is_cuda,
    )
    return [adamw, Muon(muon, rate, recipe.weight_decay)] if muon else [adamw]


class Learner:
    def __init__(self, network: Network, recipe: Recipe, device: torch.device, fuse: bool) -> None:
        self.network, self._recipe, self._device = network, recipe, device
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        choose_backend(network.eval(), "auto")
        blocks = blocks_of(network)
        for depth, block in enumerate(blocks):
            # Deepest at the bottom of the U.
            block.drop_path = recipe.drop_path * (1 - abs(2 * depth / (len(blocks) - 1) - 1))
        self.rate = torch.zeros((), device=device)
        self.optimisers = optimisers_for(network, recipe, self.rate)
        self._shared: nn.Module = network.train()
        if is_distributed():
            unused = not all(block.scans for block in blocks)
            self._shared = nn.parallel.DistributedDataParallel(
                network, find_unused_parameters=unused
            )
        self._mixed = has_bf16(device)
        if self._mixed and device.type == "cuda":
            torch.set_float32_matmul_precision("high")
        self._training_losses = compiled(self._losses) if fuse else self._losses

    def _losses(self, network: nn.Module, batch: Batch) -> Tensor:
        window = self._recipe.compensation
        if isinstance(self.network, PaperNetwork):
            # Range itself flows through this network, and bf16 would round it to decimetres.
            return regression_loss(network(paper_input(batch.measured, window)), batch)
        candidates = propose(batch.measured, batch.beams, window)
        features = features_of(batch.measured, batch.beams, candidates)
        with torch.autocast(self._device.type, torch.bfloat16, self._mixed, cache_enabled=False):
            output = network(features)
        return candidate_losses(output.float(), candidates, batch)

    def _step(self, sampler: Sampler, rows: int) -> Tensor:
        terms = self._training_losses(self._shared, sampler.draw(rows))
        self.network.zero_grad()
        terms.sum().backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        for optimiser in self.optimisers:
            optimiser.step()
        return terms.detach()

    def steps(self, sampler: Sampler) -> list[Callable[[], Tensor]]:
        """For each height of crop, a function that takes a step and returns the loss's terms.

        Each is run once here, at a rate of 0, which also creates the optimisers' state.
        On one GPU it is then a CUDA graph, since launches would otherwise set the pace.
        """
        steps = [partial(self._step, sampler, rows) for rows in sampler.rows]
        if self._device.type == "cuda" and not is_distributed():
            return [partial(_replay, *capture(step)) for step in steps]
        for step in steps:
            step()
        return [*steps]

    @torch.no_grad()
    def validate(self, sampler: Sampler, batches: int = 8) -> Tensor:
        """The loss's terms, on the same crops every time."""
        self.network.eval()
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(0)
            terms = [
                self._losses(self.network, sampler.draw(rows)) for rows in sampler.rows * batches
            ]
        self.network.train()
        return torch.stack(terms).mean(0)

    def state(self) -> dict[str, Tensor]:
        """Every tensor that learning changes. Resuming copies into them, which graphs allow."""
        tensors = dict(self.network.state_dict())
        for name, parameter in self.network.named_parameters():
            for optimiser in self.optimisers:
                tensors |= {f"{name}/{k}": v for k, v in optimiser.state.get(parameter, {}).items()}
        return tensors


def _replay(graph: torch.cuda.CUDAGraph, terms: Tensor) -> Tensor:
    graph.replay()
    return terms.clone()
