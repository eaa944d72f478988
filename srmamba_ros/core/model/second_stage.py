"""The two small networks of memory. They run on the host, on features that its loops make."""

from functools import partial

import torch
from torch import Tensor, nn

REFINER_FEATURES, GATE_FEATURES = 23, 20
RESIDUALS = 4


class Perceptron(nn.Module):
    """Maps (inputs, N) to (outputs, N)."""

    def __init__(self, inputs: int, outputs: int, width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Linear(inputs, width)
        self.hidden = nn.Linear(width, width)
        self.out = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        for layer in (self.stem, self.hidden):
            features = torch.addmm(layer.bias[:, None], layer.weight, features).relu_()
        return torch.addmm(self.out.bias[:, None], self.out.weight, features)


new_refiner = partial(Perceptron, REFINER_FEATURES, RESIDUALS + 2)
"""For a few predicted points: how much of each residual to follow, the raw spread of the range,
and the change of the confidence's logit. See `memory/refinement.py`."""
new_gate = partial(Perceptron, GATE_FEATURES, 1)
"""For a remembered return: the logit of its confidence. See `memory/remembered.py`."""
