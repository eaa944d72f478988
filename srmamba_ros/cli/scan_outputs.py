"""Where each upsampled scan goes, and which files may be replaced."""

import os
from pathlib import Path

import numpy as np

from srmamba_ros.core.atomic import require_unused
from srmamba_ros.core.cloud.fields import Points, xyz_of
from srmamba_ros.core.cloud.provenance import is_predicted
from srmamba_ros.core.cloud.sweep import as_sweep
from srmamba_ros.core.errors import CloudError, ConfigurationError
from srmamba_ros.io.scans import WRITTEN_SUFFIXES, read_scan, require_writable_name, scan_suffix
from srmamba_ros.io.sweeps import find_scans

TITLE = ".PCD v0.7 - upsampled by srmamba"
"""Marks an output, which a rerun of its input may replace. No other file is ever replaced.

A `.bin` has no room for it. Nor do its points tell it from a dense sensor's scan that the input
was thinned from, so it is never replaced.
"""
_TITLE_WITHIN_BYTES = 100


def plan_outputs(source: Path, output: Path, suffix: str) -> dict[Path, Path]:
    """Each scan's output. Raises ConfigurationError if writing them would lose or mix anything."""
    targets = _name_outputs(source, output, suffix)
    inputs = {scan.resolve() for scan in targets}
    for scan, target in targets.items():
        if target.resolve() in inputs:
            raise ConfigurationError(f"{target} is an input; name another output")
        if not is_output(target):
            require_unused(target)
        elif _is_of_another_scan(target, scan):
            raise ConfigurationError(
                f"{target} was upsampled from another scan than {scan}; remove it, or name "
                "another output"
            )
    if source.is_dir() and not any(map(is_output, targets.values())):
        _require_no_other_drive(source, targets, suffix)
    return targets


def is_output(path: Path) -> bool:
    suffix = scan_suffix(path)
    if suffix not in WRITTEN_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as stream:
        if suffix == ".npy":
            stream.seek(-min(_TITLE_WITHIN_BYTES, path.stat().st_size), os.SEEK_END)
        return f" {TITLE}\n".encode() in stream.read(_TITLE_WITHIN_BYTES)


def _name_outputs(source: Path, output: Path, suffix: str) -> dict[Path, Path]:
    """Where stems collide, a file of the output's format keeps its name and the others grow."""
    scans = find_scans(source)
    if output.suffix and not output.is_dir():
        if not source.is_dir() and output.suffix.lower() in WRITTEN_SUFFIXES:
            require_writable_name(output)
            return {source: output}
        if not source.is_dir() or scan_suffix(output):
            files = "" if source.is_dir() else f", or one file ({', '.join(WRITTEN_SUFFIXES)})"
            kinds = f"a folder or an .mcap bag{files}"
            raise ConfigurationError(f"cannot write {output}: the output of {source} is {kinds}")
    root = source if source.is_dir() else source.parent
    inner = output.resolve()
    if source.is_dir() and inner.is_relative_to(source.resolve()):
        if suffix == ".bin":
            raise ConfigurationError(
                f"cannot write .bin files within {source}: they do not show that they were "
                "upsampled, and would be taken for its scans; name an output outside it"
            )
        fresh = [s for s in scans if not (s.resolve().is_relative_to(inner) and is_output(s))]
        scans = fresh or scans

    targets, taken = {}, set()
    for scan in sorted(scans, key=lambda scan: scan_suffix(scan) != suffix):
        full_name = str(scan.relative_to(root))
        name = _with_suffix(full_name[: -len(scan_suffix(scan) or "")], suffix)
        while name.casefold() in taken:
            name = full_name = _with_suffix(full_name, suffix)
        taken.add(name.casefold())
        targets[scan] = output / name
    return {scan: targets[scan] for scan in scans}


def _with_suffix(stem: str, suffix: str) -> str:
    """`a.pcd` gives `a_pcd.bin`, since `a.pcd.bin` would be read as nuScenes'."""
    if scan_suffix(Path(stem + suffix)) != suffix:
        stem = "_".join(stem.rsplit(".", 1))
    return stem + suffix


def _is_of_another_scan(target: Path, scan: Path) -> bool:
    """An output holds its input's returns. Paths tell nothing: drives get moved and remounted."""
    try:
        sweep = as_sweep(read_scan(scan))
    except (CloudError, OSError):
        return False  # It will be reported, and nothing written for it.
    dense = read_scan(target)
    return not np.isin(_places(dense[~is_predicted(dense)]), _places(sweep)).all()


def _places(points: Points) -> np.ndarray:
    """One number for each point's coordinates, since numbers sort far faster than rows."""
    x, y, z = xyz_of(points).view(np.uint32).astype(np.uint64).T
    return (x << np.uint64(32) | y) ^ z << np.uint64(16)


def _require_no_other_drive(source: Path, targets: dict[Path, Path], suffix: str) -> None:
    """Scans that are named by their time never collide, but two drives in one folder are mixed."""
    stems = {target.with_suffix("") for target in targets.values()}
    for folder in {target.parent for target in targets.values()}:
        others = [path for path in folder.glob("*") if path.with_suffix("") not in stems]
        if other := next(filter(is_output, others), None):
            raise ConfigurationError(
                f"{folder} holds the output of other scans than those in {source}, such as "
                f"{other.name}; name another output"
            )
        if suffix == ".bin" and (bins := [p for p in others if scan_suffix(p) == suffix]):
            raise ConfigurationError(
                f"{folder} holds other .bin scans, such as {bins[0].name}, from which the new ones "
                "could not be told; name another output"
            )
