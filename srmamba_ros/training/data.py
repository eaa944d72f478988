"""Which sweeps a run trains on, how often each is drawn, and which it holds out."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import distributed
from torch.utils.data import DataLoader

from srmamba_ros.core.errors import ConfigurationError, SrmambaError
from srmamba_ros.data.datasets import LIDAR_FOLDERS, dataset_scans
from srmamba_ros.io.sweeps import is_bag
from srmamba_ros.training.cache import Cache, Entry, Source
from srmamba_ros.training.processes import is_distributed, rank
from srmamba_ros.training.recipe import Recipe


class Data(NamedTuple):
    train: list[Entry]
    weights: list[float]
    validation: list[Entry]
    counts: dict[str, int]
    """Training sweeps by part of the mix."""
    digest: str
    """Of the recorded sweeps and their weights, whatever their files are called."""


def drive_of(path: Path) -> Path:
    """What names a file's drive: a bag itself, a nuScenes log, else the folder above the scans."""
    if is_bag(path):
        return path
    log, is_nuscenes, _ = path.name.partition("__LIDAR_TOP__")
    if is_nuscenes:
        return Path(log)
    return next((up.parent for up in path.parents[:2] if up.name in LIDAR_FOLDERS), path.parent)


def split_by_drive(
    files: Sequence[Path], held_out: int, seed: int
) -> tuple[list[Path], list[Path]]:
    """Training and validation files. Whole drives are held out until they have `held_out` files."""
    drives = defaultdict(list)
    for file in files:
        drives[drive_of(file)].append(file)
    rng = random.Random(seed)
    remaining, validation = rng.sample(list(drives.values()), len(drives)), list[Path]()
    while len(validation) < held_out and len(remaining) > 1:
        validation += remaining.pop()
    train = [file for drive in remaining for file in drive]
    return rng.sample(train, len(train)), rng.sample(validation, min(held_out, len(validation)))


def parts_of(recipe: Recipe, paths: Sequence[Path]) -> dict[str, tuple[list[Path], float]]:
    """Each part of the mix, with its files and its weight."""
    # Names go into the checkpoint, which users share, so whole paths only where they must.
    unique = len({path.name for path in paths}) == len(paths)
    parts = {path.name if unique else str(path): (path, 1 / len(paths)) for path in paths}
    if recipe.data:
        missing = [
            name for name in recipe.data if len(paths) != 1 or not (paths[0] / name).exists()
        ]
        if missing:
            raise ConfigurationError(
                f"this recipe takes one DATA folder that holds {', '.join(missing)}; to train on "
                "other data, use a recipe without a `data` entry, such as finetune"
            )
        parts = {name: (paths[0] / name, weight) for name, weight in recipe.data.items()}
    return {
        name: ([path] if is_bag(path) else dataset_scans(path), weight)
        for name, (path, weight) in parts.items()
    }


def _entries_or_error(cache: Cache, source: Source) -> list[Entry] | Exception:
    try:
        return cache.entries(source)
    except (SrmambaError, OSError) as error:  # The loader would bury its message in a traceback.
        return error


def load_data(
    recipe: Recipe,
    paths: Sequence[Path],
    cache: Cache,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Data:
    """Project what the cache lacks, on all cores. A part's weight is shared among its sweeps."""
    parts = parts_of(recipe, paths)
    everything = [file for files, _ in parts.values() for file in files]
    train_files, held_out = split_by_drive(everything, recipe.validation_sweeps, recipe.seed)
    chosen = set(train_files[: recipe.train_sweeps])
    mix: dict[str, tuple[Sequence[Source], float]] = {
        name: ([file for file in files if file in chosen], weight)
        for name, (files, weight) in parts.items()
    }
    if recipe.simulated_sweeps:
        mix["simulated"] = (range(recipe.simulated_sweeps), recipe.simulated_weight)
    sources = [*held_out, *(source for part, _ in mix.values() for source in part)]
    if not sources:
        raise ConfigurationError("there is nothing to train on; give DATA, or simulated_sweeps")

    if is_distributed():  # Each process starts elsewhere, and finds the rest done.
        first = len(sources) * rank() // distributed.get_world_size()
        sources = sources[first:] + sources[:first]
    workers = min(torch.get_num_threads(), len(sources) // 16)
    work = partial(_entries_or_error, cache)
    loader = DataLoader(sources, None, num_workers=workers, collate_fn=work)  # type: ignore[arg-type, var-annotated]
    entries: dict[Source, list[Entry]] = {}
    for source, found in zip(sources, loader, strict=True):
        if isinstance(found, Exception):
            raise found
        entries[source] = [entry for entry in found if can_feed(entry.beams, min(recipe.beams))]
        on_progress(len(entries) / len(sources))

    scans = {
        name: [entry for source in part for entry in entries[source]]
        for name, (part, _) in mix.items()
    }
    for name, (part, _) in mix.items():
        if part and not scans[name]:
            raise ConfigurationError(
                f"{name} holds no usable sweep with about four times {min(recipe.beams)} beams; "
                "mend what any warnings name, use a denser sensor, or lower the recipe's `beams`"
            )
    shares = {name: mix[name][1] / len(each) for name, each in scans.items() if each}
    recorded = sorted((entry.checksum, shares[name]) for name in parts for entry in scans[name])
    return Data(
        [entry for each in scans.values() for entry in each],
        [shares[name] for name, each in scans.items() for _ in each],
        [entry for file in held_out for entry in entries[file]],
        {name: len(each) for name, each in scans.items()},
        hashlib.sha1(repr(recorded).encode()).hexdigest(),
    )


def can_feed(dense_beams: int, rows: int) -> bool:
    """Whether a scan has beams enough for a crop with `rows` measured ones. A few may be silent."""
    return dense_beams >= 3.5 * rows
