"""`srmamba simulate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from srmamba_ros.cli.console import counted, progress
from srmamba_ros.core.errors import ConfigurationError

if TYPE_CHECKING:
    from srmamba_ros.core.cloud.fields import Points

_RATE_HZ = 10.0


def simulate(
    output: Annotated[
        Path,
        Argument(
            metavar="OUT",
            help="A new folder of scans, .mcap bag, or one .pcd, .ply, .bin or .npy scan.",
        ),
    ],
    sensor: Annotated[str, Option(help="A profile's name or file.")] = "vlp16",
    sweeps: Annotated[int, Option(min=1, help="How many, at 10 Hz.")] = 50,
    scene: Annotated[
        str,
        Option(
            help="drive, or a fresh scene for each sweep: any, street, car_park, offroad, office, "
            "room, corridor, garage, warehouse, drop_off or dust."
        ),
    ] = "drive",
    seed: Annotated[int, Option(min=0, help="The same seed gives the same sweeps.")] = 0,
) -> None:
    """Ray-cast sweeps of a drive through a town, or of random scenes."""
    from srmamba_ros.core.atomic import require_unused, staged
    from srmamba_ros.core.sensor.profiles import load_sensor
    from srmamba_ros.io.scans import WRITTEN_SUFFIXES, write_scan
    from srmamba_ros.simulation import KINDS, simulate_drive, simulate_sweep

    if scene not in (scenes := ("drive", "any", *KINDS)):
        raise ConfigurationError(f"no scene is called {scene!r}; choose from {', '.join(scenes)}")
    suffix = "" if output.is_dir() else output.suffix.lower()
    if suffix not in ("", ".mcap", *WRITTEN_SUFFIXES):
        raise ConfigurationError(
            f"cannot write {output}: name a folder, .mcap, {', '.join(WRITTEN_SUFFIXES)}"
        )
    require_unused(output)
    lidar, count = load_sensor(sensor), 1 if suffix in WRITTEN_SUFFIXES else sweeps
    if scene == "drive":
        simulated = simulate_drive(lidar, count, seed, _RATE_HZ)
    else:
        kind = None if scene == "any" else scene
        simulated = (simulate_sweep(lidar, (seed << 32) + index, kind) for index in range(count))
    with progress(simulated, "Simulating", count) as clouds:
        if suffix == ".mcap":
            _write_bag(output, clouds, count)
        else:
            with staged(output) as draft:
                for index, points in enumerate(clouds):
                    write_scan(draft if suffix else draft / f"{index:06d}.pcd", points)
    print(f"Simulated {counted(count, 'sweep')} of {lidar.name}: {output}")


def _write_bag(path: Path, clouds: Iterable["Points"], count: int) -> None:
    from srmamba_ros.io.bags.sweep_bag import TOPIC, create_sweep_bag, steady_stamps_ns

    with create_sweep_bag(path) as write:
        for stamp_ns, points in zip(steady_stamps_ns(count), clouds, strict=True):
            write(TOPIC, stamp_ns, points)
