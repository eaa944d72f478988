"""Serves the first stage on the fastest path that works, and steps down from one that does not."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.errors import InferenceError
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.dense import DenseImage
from srmamba_ros.core.image.projection import Compensation, RangeImage
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.model.devices import choose_backend, find_device, on_device, place_network
from srmamba_ros.core.model.graphs import capture, compiled
from srmamba_ros.core.model.network import Network, PaperNetwork
from srmamba_ros.core.model.prediction import predict
from srmamba_ros.core.model.scan import backends_from
from srmamba_ros.core.settings import Settings

log = logging.getLogger("srmamba_ros")

COMPILE, GRAPH, EAGER, CPU = "cuda compile", "cuda graph", "cuda eager", "cpu"
MAX_FAILURES, RECENT_SWEEPS = 3, 50
"""So many failures among so many sweeps are no passing shortage of memory."""
SAME_RANGE, SAME_CONFIDENCE, MIN_AGREEMENT = 0.01, 0.05, 0.97
"""In 16 bits, a few rays choose another of two surfaces that are about as likely."""

Inputs = tuple[Tensor, ...]
"""The planes of a `RangeImage`, then those of `Beams`."""


def paths_on(device: torch.device, settings: Settings) -> list[str]:
    """The fastest first."""
    return [COMPILE] * settings.compile + [GRAPH, EAGER, CPU] if device.type == "cuda" else [CPU]


class FirstStage:
    """A GPU path is trusted with a size of image once it has given the CPU's result for one."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self._checkpoint, self._settings = checkpoint, settings
        self.device, self.why_not_gpu = find_device(settings.device)
        """`why_not_gpu` is empty unless it runs on the CPU although a GPU was wanted."""
        self._paths = paths_on(self.device, settings)
        self._first_backend = "auto" if self.why_not_gpu else settings.scan_backend
        self.scan_backend = backends_from(self._first_backend, self.device.type)[0]
        self._network: Network | None = None
        self._proven: tuple[torch.Size, Callable[[Inputs], Tensor]] | None = None
        self._failed: deque[bool] = deque(maxlen=RECENT_SWEEPS)
        if self.path == CPU:
            self.placed_network()

    @property
    def path(self) -> str:
        return self._paths[0]

    @torch.inference_mode()
    def __call__(
        self, measured: RangeImage, beams: Beams, before_network: Callable[[], None] | None = None
    ) -> DenseImage:
        """`measured` is (H, W). It and `beams` are on the host.

        On the CPU, `before_network` is called once the work that gains from threads begins.
        """
        while self.path != CPU:
            inputs = (*(plane[None, None] for plane in measured), *beams)
            is_proven = self._proven is not None and self._proven[0] == inputs[0].shape
            try:
                with on_device(self.device):
                    dense = self._replay(inputs) if is_proven else self._prove(inputs)
                self._failed.append(False)
                return dense
            except Exception as failure:  # A missing library, compiler or kernel each has its own.
                self._failed.append(True)
                if is_proven and sum(self._failed) < MAX_FAILURES:
                    raise
                self._step_down(f"{type(failure).__name__}: {' '.join(str(failure).split())}")
        # Here, a cropped cloud costs only its share of the turn.
        sector = Sector.with_returns(measured.range_m)
        image = RangeImage(*(plane[None, None] for plane in sector.image_of(measured)))
        network, window = self.placed_network(), self._checkpoint.compensation
        return _checked(sector.in_turn(predict(network, window, image, beams, before_network)))

    def close(self) -> None:
        self._network = self._proven = None
        with suppress(RuntimeError):  # As it may raise after a CUDA error or a failed capture.
            torch.cuda.empty_cache()

    def __getstate__(self) -> dict[str, Any]:
        """A graph belongs to its process, so a copy proves the path again."""
        return self.__dict__ | ({} if self.path == CPU else {"_network": None, "_proven": None})

    def placed_network(self) -> Network:
        """The checkpoint's own network stays on the CPU, as the reference and the last resort."""
        if self._network is None:
            with torch.inference_mode(False):
                network = self._checkpoint.network
                network = network if self.path == CPU else deepcopy(network)
                place_network(network, self.device, self._settings.half_precision)
                self.scan_backend = choose_backend(network, self._first_backend)
            self._network = network
        return self._network

    def _prove(self, inputs: Inputs) -> DenseImage:
        self._proven = None
        on_inputs = partial(_predict, self._checkpoint.compensation)
        work = partial(on_inputs, self.placed_network())
        # The buffers start empty, so a graph that does not read them anew gives itself away.
        buffers = [torch.zeros_like(each, device=self.device) for each in inputs]
        work = partial(compiled(work) if self.path == COMPILE else work, *buffers)
        graph, output = (None, None) if self.path == EAGER else capture(work)

        def run(inputs: Inputs) -> Tensor:
            for buffer, values in zip(buffers, inputs, strict=True):
                buffer.copy_(values)
            if graph is not None:
                graph.replay()
            return (work() if output is None else output).to("cpu", copy=True)

        dense = _checked(run(inputs))
        expected = DenseImage.of(on_inputs(self._checkpoint.network, *inputs))
        if isinstance(self._checkpoint.network, PaperNetwork):
            # Its confidence follows from its range, and magnifies what 16 bits round off that.
            expected = expected._replace(confidence=dense.confidence)
        _require_agreement(dense, expected)
        self._proven = inputs[0].shape, run
        return dense

    def _replay(self, inputs: Inputs) -> DenseImage:
        assert self._proven is not None
        return _checked(self._proven[1](inputs))

    def _step_down(self, cause: str) -> None:
        failed, self._proven = self._paths.pop(0), None
        self._failed.clear()
        log.warning("the %s path failed (%s); stepping down to %s", failed, cause, self.path)
        if self.path == CPU:
            self.close()
            self.device, self._first_backend = torch.device("cpu"), "auto"
            self.why_not_gpu = f"the GPU failed ({cause}); mend that, and restart"


def _predict(window: Compensation, network: Network, *inputs: Tensor) -> Tensor:
    return predict(network, window, RangeImage(*inputs[:3]), Beams(*inputs[3:]))


def _checked(planes: Tensor) -> DenseImage:
    dense = DenseImage.of(planes)
    if not np.isfinite(dense.confidence.sum() + dense.range_m.sum()):
        raise InferenceError(
            "the network's output is not finite; on a GPU, these weights may exceed fp16, so set "
            "half_precision to false"
        )
    return dense


def _require_agreement(dense: DenseImage, expected: DenseImage) -> None:
    is_new = (np.arange(len(dense.range_m)) % FACTOR > 0)[:, None]
    apart_m = np.abs(dense.xyz - expected.xyz).max(0) + np.abs(dense.range_m - expected.range_m)
    agrees = np.abs(dense.confidence - expected.confidence) < SAME_CONFIDENCE
    agrees &= (apart_m < SAME_RANGE * expected.range_m) | (expected.confidence < 0.5)
    agrees = agrees[is_new & (expected.range_m > 0)]
    if agrees.sum() < MIN_AGREEMENT * agrees.size:
        raise InferenceError(f"{1 - agrees.mean():.0%} of its points differ from the CPU's")
