"""The second stage's network, which corrects ranges and confidences by the remembered returns."""

from torch import Tensor, nn

EVIDENCE = 23
MISSES = 4


class Refiner(nn.Module):
    """Maps evidence (EVIDENCE, 3, H, bins) to (MISSES + 2, 3, H, bins).

    Those are how much of each measured miss to follow, the raw spread, and the change of the
    confidence's logit. Channels come first, as they do in the images around it.
    """

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Linear(EVIDENCE, width)
        self.hidden = nn.Linear(width, width)
        self.out = nn.Linear(width, MISSES + 2)

    def forward(self, evidence: Tensor) -> Tensor:
        x = self.hidden(self.stem(evidence.flatten(1).T).relu_()).relu_()
        return self.out(x).T.unflatten(1, evidence.shape[1:])
