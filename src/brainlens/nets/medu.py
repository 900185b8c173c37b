"""MEDU-Net+: a U-Net with inception encoders, returning skips and multi-scale deconvolutions."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from brainlens.nets.blocks import LAYERS, AttentionGate, Inception, conv_block, store_channels_last


class _Deconvolutions(nn.Module):
    """Doubles the grid with kernels of 1, 3 and 5, and merges them."""

    def __init__(self, ndim: int, before: int, after: int) -> None:
        super().__init__()
        conv, up, _ = LAYERS[ndim]
        # A narrow deconvolution with a kernel of 1 corrupts the heap in oneDNN's backward pass.
        pointwise = nn.Sequential(conv(before, after // 2, 1), nn.Upsample(scale_factor=2.0))
        wide = (up(before, after // 2, kernel, 2, kernel // 2, 1) for kernel in (3, 5))
        self.branches = nn.ModuleList([pointwise, *wide])
        self.merge = conv_block(ndim, after // 2 * 3, after, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.merge(torch.cat([branch(features) for branch in self.branches], 1).relu())


class MeduNet(nn.Module):
    """It returns logits on the input's grid, whose sides must divide by 16."""

    def __init__(self, ndim: int, channels: int, outputs: int, width: int = 16) -> None:
        super().__init__()
        up = LAYERS[ndim][1]
        widths = [width, 2 * width, 4 * width, 6 * width]
        self.encoders = nn.ModuleList(
            nn.Sequential(conv_block(ndim, before, after, 3, 2), Inception(ndim, after, after))
            for before, after in pairwise([channels, *widths])
        )
        rising = list(pairwise(reversed(widths)))
        self.returns = nn.ModuleList(up(coarse, fine, 2, 2) for coarse, fine in rising)
        self.gathers = nn.ModuleList(conv_block(ndim, 2 * fine, fine, 3) for _, fine in rising)
        self.decoders = nn.ModuleList(_Deconvolutions(ndim, *pair) for pair in rising)
        self.gates = nn.ModuleList(AttentionGate(ndim, fine, fine) for _, fine in rising)
        self.merges = nn.ModuleList(conv_block(ndim, 2 * fine, fine, 3) for _, fine in rising)
        self.head = up(width, outputs, 2, 2)
        store_channels_last(self, ndim)

    def forward(self, images: Tensor) -> Tensor:
        levels = [images]
        for encoder in self.encoders:
            levels.append(encoder(levels[-1]))
        skip = features = levels.pop()
        for level in range(len(self.merges)):
            skip = self.gathers[level](torch.cat([self.returns[level](skip), levels.pop()], 1))
            signal = self.decoders[level](features)
            features = self.merges[level](torch.cat([self.gates[level](skip, signal), signal], 1))
        return self.head(features)
