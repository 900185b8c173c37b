"""DenseGoogLeNet: inception blocks that each take the maps of all before them."""

import torch
from torch import Tensor, nn

from brainlens.nets.blocks import LAYERS, Inception, conv_block

FEATURES = 1024
PATCH = 4  # The side of the patch that one vector of features describes.
_BLOCKS = 3


def pooled(images: Tensor, side: int = PATCH) -> Tensor:
    pool = nn.functional.avg_pool3d if images.ndim == 5 else nn.functional.avg_pool2d
    return pool(images, side)


def channels_last(maps: Tensor) -> Tensor:
    # ONNX's export does not take an axis that is counted from the end.
    return maps.movedim(1, maps.ndim - 1)


def channels_first(maps: Tensor) -> Tensor:
    return maps.movedim(maps.ndim - 1, 1)


class DenseGoogLeNet(nn.Module):
    """It describes all the patches of an image at once, each with its surroundings.

    In training it gives the logits of two auxiliary classifiers and then of the main one, as
    (batch, 3, classes, *patches). Otherwise it gives only the main one's.
    """

    def __init__(self, ndim: int, channels: int, classes: int, width: int) -> None:
        super().__init__()
        conv = LAYERS[ndim][0]
        self.stem = conv_block(ndim, channels, width, 4, 2)
        self.blocks = nn.ModuleList(Inception(ndim, width * (n + 1), width) for n in range(_BLOCKS))
        self.auxiliary = nn.ModuleList(conv(width, classes, 1) for _ in range(_BLOCKS - 1))
        self.widen = nn.Linear(width * (_BLOCKS + 1), FEATURES)
        self.head = nn.Linear(FEATURES, classes)

    def maps(self, images: Tensor) -> list[Tensor]:
        maps = [pooled(self.stem(images), 2)]
        for block in self.blocks:
            maps.append(block(torch.cat(maps, 1)))
        return maps

    def describe(self, maps: list[Tensor], kept: Tensor | slice = slice(None)) -> Tensor:
        """The features on the last axis. Only those `kept` are computed."""
        joined = channels_last(torch.cat(maps, 1))
        return nn.functional.linear(joined, self.widen.weight[kept], self.widen.bias[kept]).relu()

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(images)
        logits = channels_first(self.head(self.describe(maps)))
        if not self.training:
            return logits
        early = [head(features) for head, features in zip(self.auxiliary, maps[1:], strict=False)]
        return torch.stack([*early, logits], 1)
