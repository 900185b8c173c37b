"""A plain U-Net for 2-D and 3-D."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn

from brainlens.nets.blocks import LAYERS, conv_block, store_channels_last


def encoder(
    ndim: int, channels: int, widths: Sequence[int], *, halved: bool
) -> tuple[nn.Sequential, nn.ModuleList]:
    """The top level, and each level below it."""
    top = widths[0]
    stem = conv_block(ndim, channels, top, 4, 2) if halved else conv_block(ndim, channels, top)
    first = nn.Sequential(stem, conv_block(ndim, top, top))
    down = nn.ModuleList(
        nn.Sequential(conv_block(ndim, fine, coarse, stride=2), conv_block(ndim, coarse, coarse))
        for fine, coarse in pairwise(widths)
    )
    return first, down


def guided(outputs: Tensor, images: Tensor, guides: int, zero: float) -> Tensor:
    """Logits from a head that gives their offsets, and then their slopes in each guide."""
    if not guides:
        return outputs
    logits, *slopes = outputs.contiguous().chunk(1 + guides, dim=1)
    for channel, slope in enumerate(slopes):
        logits = logits + slope * (4 * (images[:, channel : channel + 1] - zero))
    return logits


class UNet(nn.Module):
    """U-Net with additive skips and batch norm. It returns logits on the input's grid.

    With `halved`, the first layer halves the grid and the last one restores it, so that the
    same width costs an eighth in 3-D. With `guides`, each logit is linear in the voxel's own
    values in the first so many channels, taken from `guide_zero`. This brings back the fine
    borders that halving loses.

    `context` builds a module for the coarsest map from its width.

    Each side of the input must be a multiple of `stride`.
    """

    def __init__(
        self,
        ndim: int,
        channels: int,
        outputs: int,
        widths: Sequence[int],
        *,
        halved: bool = False,
        guides: int = 0,
        guide_zero: float = 0,
        bottom_layers: int = 0,
        context: Callable[[int], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        conv, up, _ = LAYERS[ndim]
        top, bottom = widths[0], widths[-1]
        self.guides, self.guide_zero = guides, guide_zero
        outputs *= 1 + guides
        self.stride = 2 ** (len(widths) - 1 + halved)
        self.top, self.down = encoder(ndim, channels, widths, halved=halved)
        self.bottom = nn.Sequential(
            *(conv_block(ndim, bottom, bottom) for _ in range(bottom_layers)),
            *([context(bottom)] if context else []),
        )
        rising = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(up(coarse, fine, 2, 2) for coarse, fine in rising)
        self.merge = nn.ModuleList(conv_block(ndim, fine, fine) for _, fine in rising)
        self.head = up(top, outputs, 2, 2) if halved else conv(top, outputs, 1)
        store_channels_last(self, ndim)

    def forward(self, images: Tensor) -> Tensor:
        features = self.top(images)
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        features = self.bottom(features)
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(up(features) + skips.pop())
        return guided(self.head(features), images, self.guides, self.guide_zero)
