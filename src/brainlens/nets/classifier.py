"""A small network that gives one class for a whole image."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from brainlens.nets.unet import conv_block


class Classifier(nn.Module):
    """Each layer halves the grid, and the last one is averaged. It returns (batch, classes)."""

    def __init__(self, ndim: int, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = pairwise([channels, *widths])
        self.features = nn.Sequential(*(conv_block(ndim, *pair, stride=2) for pair in pairs))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images).flatten(2).mean(2))
