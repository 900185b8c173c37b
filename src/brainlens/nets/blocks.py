"""The parts that several networks are built of, for 2-D and 3-D."""

import torch
from torch import Tensor, nn

LAYERS = {
    2: (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d),
    3: (nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d),
}


def conv_block(
    ndim: int,
    before: int,
    after: int,
    kernel: int = 3,
    stride: int = 1,
    activation: type[nn.ReLU | nn.SiLU] = nn.ReLU,
) -> nn.Sequential:
    conv, _, norm = LAYERS[ndim]
    layer = conv(before, after, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(layer, norm(after), activation(inplace=True))


def store_channels_last(network: nn.Module, ndim: int) -> None:
    """Convolutions then train a third faster on a CPU."""
    layout = torch.channels_last_3d if ndim == 3 else torch.channels_last
    network.to(memory_format=layout)  # type: ignore[call-overload]


class AttentionGate(nn.Module):
    """Scales a skip connection, voxel by voxel, by how well it suits the decoder's signal.

    From Oktay et al. 2018.
    """

    def __init__(self, ndim: int, skip_width: int, signal_width: int) -> None:
        super().__init__()
        conv, hidden = LAYERS[ndim][0], max(skip_width // 2, 8)
        self.skip, self.signal = conv(skip_width, hidden, 1), conv(signal_width, hidden, 1)
        self.weight = conv(hidden, 1, 1)

    def forward(self, skip: Tensor, signal: Tensor) -> Tensor:
        return skip * self.weight((self.skip(skip) + self.signal(signal)).relu()).sigmoid()


class Inception(nn.Module):
    def __init__(self, ndim: int, before: int, after: int) -> None:
        super().__init__()
        part, pool = after // 4, nn.MaxPool3d if ndim == 3 else nn.MaxPool2d
        self.branches = nn.ModuleList(
            [
                conv_block(ndim, before, part, 1),
                nn.Sequential(conv_block(ndim, before, part, 1), conv_block(ndim, part, part, 3)),
                nn.Sequential(conv_block(ndim, before, part, 1), conv_block(ndim, part, part, 5)),
                nn.Sequential(pool(3, 1, 1), conv_block(ndim, before, after - 3 * part, 1)),
            ]
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], 1)
