"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from srmamba_ros.io import BIN_LAYOUT_VARIABLE


def _use_bin_layout(layout: str | None) -> None:
    if layout:
        os.environ[BIN_LAYOUT_VARIABLE] = layout


Source = Annotated[Path, Argument(metavar="IN", help="A scan file, a folder of them, or a bag.")]
Topic = Annotated[str | None, Option(help="The cloud topic, if the bag has several.")]
BinLayout = Annotated[
    str | None,
    Option(
        callback=_use_bin_layout,
        help="What a point of a .bin scan is, such as 5xfloat32, if its values do not show that.",
    ),
]
Profile = Annotated[
    str | None,
    Option(help="A profile's name, such as vlp16, or its file. Default: calibrate from IN."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Weights = Annotated[Path | None, Option(help="A checkpoint, in place of the shipped one.")]
MinConfidence = Annotated[
    float, Option(help="Leave out predicted points below this probability, 0 to 1.")
]
MemorySweeps = Annotated[
    int, Option(help="Past sweeps whose measured returns are used. 0 turns memory off.")
]
Poses = Annotated[
    Path | None,
    Option(
        exists=True,
        dir_okay=False,
        help="The robot's odometry, as poses of the clouds' frame in the KITTI or TUM format.",
    ),
]
RecipeName = Annotated[str, Option("--recipe", help="A shipped recipe's name, or a YAML file.")]
Steps = Annotated[int | None, Option(min=1, help="In place of the recipe's.")]
