"""Weights as one safetensors file that describes itself. Nothing is unpickled."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch.nn import ModuleDict

from srmamba_ros.core.atomic import staged
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.image.projection import Compensation
from srmamba_ros.core.model.network import Network, build_network
from srmamba_ros.core.model.second_stage import Perceptron, new_gate, new_refiner

FORMAT_VERSION = 3
"""Version 2 is the same without a gate, and version 1 also without a refiner."""
SHIPPED = Path(__file__).parent / "weights" / "default.safetensors"
KEY = "srmamba"
SECOND_STAGE = {"refiner": new_refiner, "gate": new_gate}
"""Each is a field of `Checkpoint`, and the prefix of its tensors' names."""


@dataclass(frozen=True)
class Checkpoint:
    network: Network
    preset: str
    compensation: Compensation
    """The hole compensation that the network was trained with, and so is served with."""
    training: dict[str, Any]
    """The recipe, the data and the steps taken."""
    refiner: Perceptron | None = None
    gate: Perceptron | None = None
    """These two are the second stage, which uses memory."""


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "preset": checkpoint.preset,
        "compensation": checkpoint.compensation,
        "training": checkpoint.training,
    }
    state = checkpoint.network.state_dict()
    for name in SECOND_STAGE:
        if module := getattr(checkpoint, name):
            state |= module.state_dict(prefix=f"{name}.")
    tensors = {name: value.contiguous() for name, value in state.items()}
    with staged(path) as draft:
        draft.write_bytes(save(tensors, {KEY: json.dumps(header)}))


def load_checkpoint(path: str | Path | None = None) -> Checkpoint:
    """Read `path`, or the shipped weights, onto the CPU."""
    path = Path(path).expanduser() if path else SHIPPED

    def refusal(cause: str) -> ConfigurationError:
        cure = "give a checkpoint from `srmamba train`, or leave weights unset for the shipped ones"
        return ConfigurationError(
            f"weights {path} {cause}; {'reinstall the package' if path == SHIPPED else cure}"
        )

    if path.is_dir():
        raise refusal("are a folder, in which a training run's are weights.safetensors")
    if not path.is_file():
        raise refusal("not found")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise refusal(f"are corrupt or not a safetensors file ({error})") from error
    try:
        header = json.loads(metadata[KEY])
        if header["format_version"] > FORMAT_VERSION:
            raise ConfigurationError(
                f"weights {path} have format version {header['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade srmamba_ros"
            )
        network = build_network(header["preset"])
        stored = {name.partition(".")[0] for name in tensors}
        second: dict[str, Any] = {
            name: build().eval() for name, build in SECOND_STAGE.items() if name in stored
        }
        checkpoint = Checkpoint(
            network, header["preset"], header["compensation"], header["training"], **second
        )
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise refusal("are not a checkpoint of this package") from error
    try:
        whole = {k if k.partition(".")[0] in second else f"first.{k}": tensors[k] for k in tensors}
        ModuleDict({"first": network, **second}).load_state_dict(whole)
    except RuntimeError as error:
        raise refusal(f"do not fit their preset, {checkpoint.preset}") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise refusal("are corrupt: some are not finite")
    network.eval()
    return checkpoint
