"""Which files are bags, told by name so that no bag library is imported."""

from pathlib import Path

from srmamba_ros.io.names import numeric_order

BAG_SUFFIXES = (".mcap", ".db3", ".bag", ".mcap.zstd", ".db3.zstd", ".pcap", ".pcapng")


def is_named_as_bag(path: Path) -> bool:
    return path.name.lower().endswith(BAG_SUFFIXES)


def bag_files(folder: Path) -> list[Path]:
    files = (path for path in folder.glob("[!.]*") if path.is_file() and is_named_as_bag(path))
    return sorted(files, key=numeric_order)
