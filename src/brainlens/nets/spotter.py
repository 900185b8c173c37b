"""One network that outlines a tumor, types it, and tells whether the picture is a scan at all."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.nets.backbones import Backbone
from brainlens.nets.blocks import AttentionGate, conv_block, store_channels_last

_LOW_PRIOR = -4.0
_RIDGE = 0.03
_LOGITS_PER_DEVIATION, _ALLOWANCE = 2.0, 3.5


class Novelty(nn.Module):
    """How far a picture's feature statistics lie from the training scans' (Lee et al. 2018).

    Made-up pictures cannot teach all that is no scan, so this adds to the learnt logit.
    """

    center: Tensor
    whitening: Tensor
    line: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("line", torch.zeros(2))

    @staticmethod
    def statistics(maps: list[Tensor]) -> Tensor:
        means = torch.cat([x.mean((2, 3)) for x in maps], 1)
        squares = torch.cat([(x * x).mean((2, 3)) for x in maps], 1)
        return torch.cat([means, (squares - means * means).clamp_min(0).sqrt()], 1)

    def fit(self, statistics: Tensor) -> None:
        spread = statistics.std(0) + 1e-3
        self.center.copy_(statistics.mean(0))
        scaled = (statistics - self.center) / spread
        sizes, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
        self.whitening.copy_(axes / (sizes.clamp_min(0) + _RIDGE).sqrt() / spread[:, None])
        distances = self._log_distance(statistics)
        slope = _LOGITS_PER_DEVIATION / (distances.std() + 1e-3)
        self.line.copy_(torch.stack([slope, -slope * distances.mean() - _ALLOWANCE]))

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.line[0] * self._log_distance(self.statistics(maps)) + self.line[1]

    def _log_distance(self, statistics: Tensor) -> Tensor:
        return (
            ((statistics - self.center) @ self.whitening).square().sum(1, keepdim=True) + 1e-6
        ).log()


class Spotter(nn.Module):
    """It gives logits at half size: tumor, not a scan, and then each type."""

    def __init__(self, backbone: Backbone, types: int, width: int = 16) -> None:
        super().__init__()
        self.backbone = backbone
        *skips, deepest = backbone.widths
        widths = [width, 2 * width, 4 * width, 6 * width, 6 * width]
        self.bottom = conv_block(2, deepest, widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.lateral = nn.ModuleList(
            nn.Conv2d(s, w, 1) for s, w in zip(skips, widths, strict=False)
        )
        self.gates = nn.ModuleList(AttentionGate(2, w, w) for w in widths[:-1])
        self.merge = nn.ModuleList(conv_block(2, w, w) for w in widths[:-1])
        self.tumor = nn.Conv2d(width, 1, 1)
        self.types = nn.Conv2d(2 * widths[-2], types, 1)
        self.foreign = nn.Linear(skips[-1] + deepest, 1)
        self.novelty = Novelty(2 * sum(backbone.widths))
        for head in (self.tumor, self.foreign):
            assert head.bias is not None
            nn.init.constant_(head.bias, _LOW_PRIOR)
        store_channels_last(self, 2)

    def forward(self, images: Tensor) -> Tensor:
        *skips, deepest = self.backbone(images)
        decoded = [self.bottom(deepest)]
        for level in reversed(range(len(skips))):
            signal = functional.interpolate(self.narrow[level](decoded[-1]), scale_factor=2.0)
            skip = self.gates[level](self.lateral[level](skips[level]), signal)
            decoded.append(self.merge[level](signal + skip))
        tumor = self.tumor(decoded[-1])
        context = torch.cat([functional.interpolate(decoded[0], scale_factor=2.0), decoded[1]], 1)
        types = functional.interpolate(self.types(context), scale_factor=8.0)
        foreign = self.foreign(torch.cat([skips[-1].mean((2, 3)), deepest.mean((2, 3))], 1))
        if not self.training:
            foreign = foreign + self.novelty([*skips, deepest])
        return torch.cat([tumor, foreign[:, :, None, None].expand_as(tumor), types], 1)
