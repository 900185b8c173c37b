"""Small networks that give one class for a whole image."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from brainlens.nets.blocks import conv_block

_DENSE_WIDTH = 64


class Classifier(nn.Module):
    """Each layer halves the grid, and the last one is averaged. It returns (batch, classes)."""

    def __init__(self, ndim: int, channels: int, classes: int, widths: Sequence[int]) -> None:
        super().__init__()
        pairs = pairwise([channels, *widths])
        self.features = nn.Sequential(*(conv_block(ndim, *pair, stride=2) for pair in pairs))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images).flatten(2).mean(2))


class PlainCnn(nn.Module):
    """Convolution and pooling layers and then dense ones, for square pictures of one `side`."""

    def __init__(
        self,
        side: int,
        classes: int,
        depth: int,
        dense: int,
        filters: int,
        kernel: int,
        activation: str,
    ) -> None:
        super().__init__()
        bend = {"relu": nn.ReLU, "elu": nn.ELU}[activation]
        self.layers = nn.Sequential()
        for before, after in pairwise([1, *(filters * (1 + level) for level in range(depth))]):
            conv = nn.Conv2d(before, after, kernel, padding=kernel // 2, bias=False)
            self.layers.extend([conv, nn.MaxPool2d(2), nn.BatchNorm2d(after), bend()])
        self.layers.extend([nn.AvgPool2d(side // 2**depth // 4), nn.Flatten()])
        widths = [16 * filters * depth, *[_DENSE_WIDTH] * (dense - 1)]
        for before, after in pairwise(widths):
            self.layers.extend([nn.Linear(before, after), bend()])
        self.layers.append(nn.Linear(widths[-1], classes))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class PooledViews(nn.Module):
    """A backbone's pooled features of each channel, side by side, and class logits from them."""

    def __init__(self, backbone: nn.Module, features: int, classes: int) -> None:
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(features, classes)

    def forward(self, views: Tensor) -> Tensor:
        """The logits come first in each row, and the features after them."""
        maps = self.backbone(views.flatten(0, 1)[:, None])[-1]
        features = maps.mean((2, 3)).reshape(views.shape[0], -1)
        return torch.cat([self.head(features), features], 1)
