"""The sweeps of any input: a scan file, a folder of them, or a bag."""

from collections.abc import Iterator
from pathlib import Path

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.errors import CloudError
from srmamba_ros.io.bag_paths import BAG_SUFFIXES, bag_files, is_named_as_bag
from srmamba_ros.io.scans import (
    SCAN_ONLY_SUFFIXES,
    SUFFIXES,
    list_scans,
    read_scan,
    scan_like_files,
    scan_suffix,
)


def iter_sweeps(path: str | Path, topic: str | None = None) -> Iterator[Points]:
    """Sweeps in order, one at a time. `topic` picks among a bag's clouds."""
    if is_bag(Path(path)):
        from srmamba_ros.io.bags import read_sweeps

        return (points for _, _, points in read_sweeps(path, topic))
    return map(read_scan, find_scans(Path(path)))


def is_bag(path: Path) -> bool:
    """Whether this is a bag file, or a folder with bag files and metadata or no PCD or `.bin`."""
    if not path.is_dir():
        return path.exists() and is_named_as_bag(path)
    return bool(bag_files(path)) and (
        (path / "metadata.yaml").exists()
        or not any(scan_suffix(file) in SCAN_ONLY_SUFFIXES for file in scan_like_files(path))
    )


def find_scans(path: Path) -> list[Path]:
    """The scan files that a file or folder stands for: at least one."""
    if not path.exists():
        raise CloudError(f"{path} does not exist")
    scans = list_scans(path) if path.is_dir() else [path] if scan_suffix(path) else []
    if scans:
        return scans
    if bag := next((sub for sub in sorted(path.glob("[!.]*")) if is_bag(sub)), None):
        raise CloudError(f"{path} is a folder of bags; name the bag itself, such as {bag}")
    # Each is then refused with its own cause, or read with the profile that it needs.
    if not (scans := scan_like_files(path)):
        raise CloudError(
            f"{path} {'holds' if path.is_dir() else 'is'} neither a scan ({', '.join(SUFFIXES)}) "
            f"nor a bag ({', '.join(BAG_SUFFIXES)})"
        )
    return scans
