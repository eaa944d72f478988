"""`srmamba upsample`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from srmamba_ros.cli.options import (
    BinLayout,
    Device,
    MemorySweeps,
    MinConfidence,
    Poses,
    Profile,
    Source,
    Topic,
    Weights,
)
from srmamba_ros.core.settings import Settings


def upsample(
    source: Source,
    output: Annotated[
        Path,
        Argument(
            metavar="OUT",
            help="For scans, a folder, a new .mcap bag, or one .pcd, .ply, .bin or .npy file. "
            "For a bag, a new folder or .mcap file.",
        ),
    ],
    sensor: Profile = None,
    target: Annotated[
        str | None,
        Option(help="The profile of a dense sensor, of which IN is beams 0, 4, 8, ..."),
    ] = None,
    weights: Weights = None,
    min_confidence: MinConfidence = Settings.min_confidence,
    memory_sweeps: MemorySweeps = Settings.memory_sweeps,
    poses: Poses = None,
    min_range_m: Annotated[
        float, Option("--min-range", help="Nearer returns seed no new points. In metres.")
    ] = Settings.min_range_m,
    max_range_m: Annotated[
        float, Option("--max-range", help="Farther returns seed no new points. In metres.")
    ] = Settings.max_range_m,
    device: Device = Settings.device,
    topic: Topic = None,
    bin_layout: BinLayout = None,
    scan_format: Annotated[
        Literal["pcd", "ply", "bin", "npy"] | None,
        Option(
            "--format",
            help="Of scans that are written into a folder: pcd by default. bin is KITTI's, and "
            "keeps no ring or confidence.",
        ),
    ] = None,
) -> None:
    """Give scans or a bag four times the beams."""
    from srmamba_ros.cli.upsample_scans import upsample_scans, upsample_scans_to_bag
    from srmamba_ros.io.bag_paths import is_named_as_bag
    from srmamba_ros.io.poses import PoseFile
    from srmamba_ros.io.sweeps import is_bag

    settings = {
        "sensor": sensor,
        "target": target,
        "weights": weights,
        "min_confidence": min_confidence,
        "memory_sweeps": memory_sweeps,
        "min_range_m": min_range_m,
        "max_range_m": max_range_m,
        "device": device,
    }
    odometry = PoseFile.read(poses) if poses else None
    from_bag, to_bag = is_bag(source), is_named_as_bag(output) and not output.is_dir()
    if scan_format and (from_bag or to_bag):
        print(f"warning: {output} will be a bag, so --format has no effect", file=sys.stderr)
    if from_bag:
        from srmamba_ros.cli.upsample_bag import upsample_bag

        upsample_bag(source, output, topic, settings, odometry)
    elif to_bag:
        upsample_scans_to_bag(source, output, settings, odometry)
    else:
        upsample_scans(source, output, f".{scan_format or 'pcd'}", settings, odometry)
