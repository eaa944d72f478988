"""Runs the real node around an Upsampler that suffers the fault named in a file."""

import sys
import time
from pathlib import Path

import torch

from srmamba_ros.core import upsampler
from srmamba_ros.core.model import first_stage
from srmamba_ros.node import transport
from srmamba_ros.node.main import main

FAULT = Path(sys.argv[1])


def fault():
    return FAULT.read_text() if FAULT.exists() else ""


def hang_while(name):
    if fault() == name:
        print(f"suffering {name}", flush=True)
    while fault() == name:
        time.sleep(0.01)


class FaultyUpsampler(upsampler.Upsampler):
    def __init__(self, **settings):
        hang_while("hang in configure")
        super().__init__(**settings)

    def _better_of(self, *arguments):
        hang_while("hang in calibration")
        if fault() == "calibration fails":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super()._better_of(*arguments)

    def _attempt(self, sweep):
        hang_while("hang")
        if fault() == "out of memory":
            raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 20.00 MiB")
        if fault() == "poisoned":
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if fault() == "busy":
            print("suffering busy", flush=True)
        while fault() == "busy":
            super()._attempt(sweep)
        return super()._attempt(sweep)


if fault() == "no shared memory":
    transport.SHARED_MEMORY = FAULT / "absent"
if fault() == "broken gpu":
    first_stage.paths_on = lambda *_: [first_stage.GRAPH, first_stage.CPU]
    first_stage.capture = lambda _: 1 / 0
upsampler.Upsampler = FaultyUpsampler
main()
