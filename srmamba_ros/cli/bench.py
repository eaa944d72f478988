"""`srmamba bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from srmamba_ros.cli.options import Device, MemorySweeps, Weights
from srmamba_ros.core.cloud.limits import MAX_BEAMS, MAX_COLUMNS
from srmamba_ros.core.settings import Settings


def bench(
    beams: Annotated[int, Option(min=4, max=MAX_BEAMS // 4)] = 16,
    columns: Annotated[int, Option(min=128, max=MAX_COLUMNS)] = 1800,
    preset: Annotated[
        str | None, Option(help="Time this preset's network alone, in place of the pipeline.")
    ] = None,
    scan: Annotated[bool, Option("--scan", help="Also time SS2D alone on each back end.")] = False,
    weights: Weights = None,
    memory_sweeps: MemorySweeps = Settings.memory_sweeps,
    device: Device = Settings.device,
    scan_backend: Annotated[
        str, Option(help="auto, triton, mamba_ssm, numba or torch.")
    ] = Settings.scan_backend,
    half_precision: Annotated[
        bool, Option(help="Run the network in 16 bits on a GPU, and on a CPU that has bf16.")
    ] = Settings.half_precision,
    fuse: Annotated[bool, Option("--compile", help="Use torch.compile on CUDA.")] = False,
    threads: Annotated[int, Option(min=0, help="CPU threads; 0 for all.")] = Settings.threads,
    seconds: Annotated[float, Option(min=0, help="How long to repeat each timing.")] = 3.0,
    json_path: Annotated[Path | None, Option("--json", help="Write the figures here.")] = None,
) -> None:
    """Time a sweep by stage, with percentiles and memory, beside this machine's own rates."""
    import torch

    from srmamba_ros.core.model.devices import choose_device, on_device
    from srmamba_ros.evaluation import bench as timings

    if threads:
        torch.set_num_threads(threads)
    chosen, size = choose_device(device), f"{beams}x{columns}"
    settings = Settings(
        weights=weights,
        device=str(chosen),
        scan_backend=scan_backend,
        half_precision=half_precision,
        memory_sweeps=memory_sweeps,
        compile=fuse,
    )
    figures: dict[str, dict[str, Any]] = {}
    with on_device(chosen):
        if preset:
            figures[f"{preset} network {size}"] = timings.bench_network(
                preset, beams, columns, seconds, settings
            )
        else:
            figures[f"pipeline {size}"] = timings.bench_pipeline(beams, columns, seconds, settings)
        if scan:
            figures |= {f"SS2D {k}": row for k, row in timings.bench_scan(seconds, chosen).items()}
        figures["machine"] = timings.machine(chosen)
    for title, rows in figures.items():
        print(title)
        for name, value in rows.items():
            print(f"  {name:28}{round(value, 3) if isinstance(value, float) else value}")
    if json_path:
        json_path.write_text(json.dumps(figures, indent=2))
