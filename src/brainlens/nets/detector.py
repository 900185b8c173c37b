"""A one-stage detector: a CSP backbone, spatial pyramid pooling, a PAN neck and three scales."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.nets.backbones import Backbone
from brainlens.nets.blocks import conv_block, store_channels_last

ANCHORS_PER_SCALE = 3
_LOW_PRIOR = -5.0


def _unit(before: int, after: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return conv_block(2, before, after, kernel, stride, nn.SiLU)


class _CrossStage(nn.Module):
    """Half the channels pass through residual layers, and half go around them."""

    def __init__(self, before: int, after: int, depth: int = 1) -> None:
        super().__init__()
        half = after // 2
        self.through, self.around = _unit(before, half), _unit(before, half)
        self.layers = nn.ModuleList(
            nn.Sequential(_unit(half, half), _unit(half, half, 3)) for _ in range(depth)
        )
        self.merge = _unit(2 * half, after)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.through(inputs)
        for layer in self.layers:
            features = features + layer(features)
        return self.merge(torch.cat([features, self.around(inputs)], 1))


class CspBackbone(Backbone):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.widths = [width * factor for factor in (1, 2, 4, 8, 12)]
        self.stages = nn.ModuleList([_unit(1, width, 5, 2)])
        for (before, after), depth in zip(pairwise(self.widths), (1, 2, 3, 1), strict=True):
            self.stages.append(
                nn.Sequential(_unit(before, after, 3, 2), _CrossStage(after, after, depth))
            )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class Detector(nn.Module):
    """It gives (batch, anchors, 5 + classes): four box terms, objectness and the classes.

    The anchors run by scale (strides 8, 16 and 32), then x, then y, then shape.
    """

    def __init__(self, backbone: Backbone, classes: int, width: int = 48) -> None:
        super().__init__()
        self.backbone, self.terms = backbone, 5 + classes
        fine, middle, coarse = backbone.widths[-3:]
        self.squeeze, self.pyramid = _unit(coarse, width), _unit(4 * width, 2 * width)
        self.down_middle = _CrossStage(2 * width + middle, 2 * width)
        self.down_fine = _CrossStage(2 * width + fine, width)
        self.shrink_fine, self.shrink_middle = (
            _unit(width, width, 3, 2),
            _unit(2 * width, width, 3, 2),
        )
        self.up_middle, self.up_coarse = (_CrossStage(3 * width, 2 * width) for _ in range(2))
        outputs = ANCHORS_PER_SCALE * self.terms
        heads = [nn.Conv2d(factor * width, outputs, 1) for factor in (1, 2, 2)]
        for head in heads:
            assert head.bias is not None
            head.bias.data[4 :: self.terms] = _LOW_PRIOR
        self.heads = nn.ModuleList(heads)
        store_channels_last(self, 2)

    def forward(self, images: Tensor) -> Tensor:
        fine, middle, coarse = self.backbone(images)[-3:]
        pooled = [self.squeeze(coarse)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 3, 1, 1))
        coarse = self.pyramid(torch.cat(pooled, 1))
        middle = self.down_middle(
            torch.cat([functional.interpolate(coarse, scale_factor=2.0), middle], 1)
        )
        fine = self.down_fine(
            torch.cat([functional.interpolate(middle, scale_factor=2.0), fine], 1)
        )
        middle = self.up_middle(torch.cat([self.shrink_fine(fine), middle], 1))
        coarse = self.up_coarse(torch.cat([self.shrink_middle(middle), coarse], 1))
        scales = zip(self.heads, (fine, middle, coarse), strict=True)
        rows = [
            head(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.terms) for head, x in scales
        ]
        return torch.cat(rows, 1)
