"""The presets: the shipped network with its candidate head, and the paper's four."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.image.candidates import NEW_BEAMS
from srmamba_ros.core.model.decoding import OUTPUTS
from srmamba_ros.core.model.features import FEATURES
from srmamba_ros.core.model.unet import Conv, UNet, pixel_shuffle

PAPER_RANGE_M = 80.0


def wrap_columns(x: Tensor, left: int, right: int) -> Tensor:
    """Pad (B, H, W, C) around the turn."""
    return torch.cat([x[:, :, -left:], x, x[:, :, :right]], dim=2)


def _noise(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


class CandidateNetwork(nn.Module):
    """Maps features (B, H, W, FEATURES) to (B, OUTPUTS, 3, H, W): three new beams above each."""

    MARGIN = 8

    def __init__(
        self,
        widths: Sequence[int],
        depths: Sequence[int],
        fine: int,
        head: int,
        patch: int,
        stem_rows: int,
        outputs: int = OUTPUTS,
        scans: bool = True,
    ) -> None:
        """`fine` and `head` are widths at full resolution. The U-Net pools `patch` columns."""
        super().__init__()
        self.patch = patch
        self.stem = Conv(FEATURES, fine, (stem_rows, 3), padding=(stem_rows // 2, 1))
        self.embed = nn.Sequential(
            Conv(fine, widths[0], (1, 8), stride=(1, patch), padding=(0, (8 - patch) // 2)),
            nn.LayerNorm(widths[0]),
        )
        self.unet = UNet(widths, depths, scans)
        self.expand = nn.Sequential(nn.LayerNorm(widths[0]), nn.Linear(widths[0], patch * fine))
        self.mix = Conv(fine, fine, 3, padding=1)
        self.hidden = nn.Linear(fine, head)
        self.refine = nn.Linear(head, head)
        self.out = nn.Linear(head, outputs * NEW_BEAMS)

    def example(self, beams: int, columns: int) -> Tensor:
        return _noise(1, beams, columns, FEATURES).to(self.out.weight)

    def forward(self, features: Tensor) -> Tensor:
        batch, height, width, _ = features.shape
        features = features.to(self.out.weight.dtype).contiguous()
        wrapped = wrap_columns(features, self.MARGIN, self.MARGIN + -width % self.patch)
        fine = self.stem(wrapped).relu_()
        fine = pixel_shuffle(self.expand(self.unet(self.embed(fine))), 1, self.patch).add_(fine)
        fine = self.mix(fine).relu_() + fine
        hidden = self.refine(self.hidden(fine).relu_()).relu_().flatten(0, 1)
        # Channels first in each row, so that decoding works on whole runs of columns.
        weight = self.out.weight.expand(len(hidden), -1, -1)
        out = torch.bmm(weight, hidden.mT).add_(self.out.bias[:, None].to(hidden.dtype))
        out = out[..., self.MARGIN : self.MARGIN + width]
        return out.view(batch, height, -1, NEW_BEAMS, width).permute(0, 2, 3, 1, 4)


class PaperNetwork(nn.Module):
    """Maps log1p(range / 80) as (B, 1, H, W) to the same quantity as (B, 1, 4H, W)."""

    def __init__(self, depths: Sequence[int], widths: Sequence[int] = (96, 192, 384, 768)) -> None:
        super().__init__()
        width = widths[0]
        self.embed = nn.Sequential(Conv(1, width, (1, 8), stride=(1, 4)), nn.LayerNorm(width))
        self.unet = UNet(widths, depths)
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 16 * width))
        self.out = nn.Linear(width, 1, bias=False)

    def example(self, beams: int, columns: int) -> Tensor:
        return _noise(1, 1, beams, columns).to(self.out.weight)

    def forward(self, image: Tensor) -> Tensor:
        width = image.shape[3]
        x = self.unet(self.embed(wrap_columns(image[:, 0, :, :, None], 2, 2 + -width % 4)))
        # The last 1×1 convolution commutes with the shuffle, which then moves 96 times less.
        x = self.out(leaky_relu(self.expand(x), inplace=True).unflatten(3, (16, -1)))
        return pixel_shuffle(x.flatten(3), 4, 4)[:, None, :, :width, 0]


Network = CandidateNetwork | PaperNetwork

_compact = partial(
    CandidateNetwork, (32, 64, 96), (1, 1, 1), fine=24, head=48, patch=8, stem_rows=1
)
# Stored checkpoints of this preset hold one more output, which nothing reads.
_default = partial(
    CandidateNetwork,
    (32, 64, 128),
    (1, 1, 1),
    fine=32,
    head=64,
    patch=4,
    stem_rows=3,
    outputs=OUTPUTS + 1,
)
PRESETS: dict[str, Callable[[], Network]] = {
    "compact": _compact,
    "compact-no-scan": partial(_compact, scans=False),
    "default": _default,
    "default-no-scan": partial(_default, scans=False),
    "srmamba-narrow": partial(PaperNetwork, (1, 1, 1), (32, 64, 128)),
    "srmamba-t": partial(PaperNetwork, (2, 2, 2, 2)),
    "srmamba-s": partial(PaperNetwork, (2, 2, 9, 2)),
    "srmamba-m": partial(PaperNetwork, (2, 2, 12, 2)),
    "srmamba-l": partial(PaperNetwork, (2, 2, 27, 2)),
}


def build_network(name: str) -> Network:
    """A preset with random weights, on the reference scan."""
    if name not in PRESETS:
        raise ConfigurationError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]()
