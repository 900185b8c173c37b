"""The attention gate of Oktay et al. 2018."""

from torch import Tensor, nn

from brainlens.nets.unet import LAYERS


class AttentionGate(nn.Module):
    """Scales a skip connection, voxel by voxel, by how well it suits the decoder's signal."""

    def __init__(self, ndim: int, skip_width: int, signal_width: int) -> None:
        super().__init__()
        conv, hidden = LAYERS[ndim][0], max(skip_width // 2, 8)
        self.skip, self.signal = conv(skip_width, hidden, 1), conv(signal_width, hidden, 1)
        self.weight = conv(hidden, 1, 1)

    def forward(self, skip: Tensor, signal: Tensor) -> Tensor:
        return skip * self.weight((self.skip(skip) + self.signal(signal)).relu()).sigmoid()
