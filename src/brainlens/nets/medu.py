"""MEDU-Net+: a U-Net with inception encoders, returning skips and multi-scale deconvolutions."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from brainlens.nets.attention import AttentionGate
from brainlens.nets.unet import LAYERS


def _unit(ndim: int, before: int, after: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv, _, norm = LAYERS[ndim]
    layer = conv(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, norm(after), nn.ReLU(inplace=True))


class Inception(nn.Module):
    def __init__(self, ndim: int, before: int, after: int) -> None:
        super().__init__()
        part, pool = after // 4, nn.MaxPool3d if ndim == 3 else nn.MaxPool2d
        self.branches = nn.ModuleList(
            [
                _unit(ndim, before, part, 1),
                nn.Sequential(_unit(ndim, before, part, 1), _unit(ndim, part, part, 3)),
                nn.Sequential(_unit(ndim, before, part, 1), _unit(ndim, part, part, 5)),
                nn.Sequential(pool(3, 1, 1), _unit(ndim, before, after - 3 * part, 1)),
            ]
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], 1)


class _Deconvolutions(nn.Module):
    """Doubles the grid with kernels of 1, 3 and 5, and merges them."""

    def __init__(self, ndim: int, before: int, after: int) -> None:
        super().__init__()
        conv, up, _ = LAYERS[ndim]
        # A narrow deconvolution with a kernel of 1 corrupts the heap in oneDNN's backward pass.
        pointwise = nn.Sequential(conv(before, after // 2, 1), nn.Upsample(scale_factor=2.0))
        wide = (up(before, after // 2, kernel, 2, kernel // 2, 1) for kernel in (3, 5))
        self.branches = nn.ModuleList([pointwise, *wide])
        self.merge = _unit(ndim, after // 2 * 3, after, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.merge(torch.cat([branch(features) for branch in self.branches], 1).relu())


class MeduNet(nn.Module):
    """It returns logits on the input's grid, whose sides must divide by 16."""

    def __init__(self, ndim: int, channels: int, outputs: int, width: int = 16) -> None:
        super().__init__()
        up = LAYERS[ndim][1]
        widths = [width, 2 * width, 4 * width, 6 * width]
        self.encoders = nn.ModuleList(
            nn.Sequential(_unit(ndim, before, after, 3, 2), Inception(ndim, after, after))
            for before, after in pairwise([channels, *widths])
        )
        rising = list(pairwise(reversed(widths)))
        self.returns = nn.ModuleList(up(coarse, fine, 2, 2) for coarse, fine in rising)
        self.gathers = nn.ModuleList(_unit(ndim, 2 * fine, fine, 3) for _, fine in rising)
        self.decoders = nn.ModuleList(_Deconvolutions(ndim, *pair) for pair in rising)
        self.gates = nn.ModuleList(AttentionGate(ndim, fine, fine) for _, fine in rising)
        self.merges = nn.ModuleList(_unit(ndim, 2 * fine, fine, 3) for _, fine in rising)
        self.head = up(width, outputs, 2, 2)
        layout = torch.channels_last_3d if ndim == 3 else torch.channels_last
        self.to(memory_format=layout)  # type: ignore[call-overload]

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
