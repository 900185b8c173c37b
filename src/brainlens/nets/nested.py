"""U-Net++ (Zhou et al. 2018) with an attention gate on each skip, for 2-D and 3-D."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from brainlens.nets.blocks import LAYERS, AttentionGate, conv_block, store_channels_last
from brainlens.nets.unet import encoder, guided


class _Node(nn.Module):
    """X(p, q): the gated nodes to its left, joined with the upsampled X(p + 1, q - 1)."""

    def __init__(self, ndim: int, width: int, below: int, skips: int, *, gated: bool) -> None:
        super().__init__()
        conv, up, _ = LAYERS[ndim]
        self.up = up(below, width, 2, 2)
        self.gates = nn.ModuleList(AttentionGate(ndim, width, width) for _ in range(skips * gated))
        # Narrowing first keeps a node's cost from growing with the number of its skips.
        self.merge = nn.Sequential(
            conv(width * (skips + 1), width, 1), conv_block(ndim, width, width)
        )

    def forward(self, skips: list[Tensor], below: Tensor) -> Tensor:
        signal = self.up(below)
        if self.gates:
            skips = [gate(skip, signal) for gate, skip in zip(self.gates, skips, strict=True)]
        return self.merge(torch.cat([*skips, signal], 1))


class NestedUNet(nn.Module):
    """In training it gives the logits of every top node, as (batch, nodes, outputs, *sides).

    Otherwise it gives those of the node at `depth`, and computes nothing deeper. `halved` and
    `guides` are as in `UNet`.
    """

    def __init__(
        self,
        ndim: int,
        channels: int,
        outputs: int,
        widths: Sequence[int],
        *,
        gated: bool = True,
        halved: bool = False,
        guides: int = 0,
        guide_zero: float = 0,
    ) -> None:
        super().__init__()
        conv, up, _ = LAYERS[ndim]
        top, self.depth = widths[0], len(widths) - 1
        self.guides, self.guide_zero = guides, guide_zero
        self.stride = 2 ** (self.depth + halved)
        self.top, self.down = encoder(ndim, channels, widths, halved=halved)
        self.nodes = nn.ModuleDict(
            {
                f"{level}_{column}": _Node(
                    ndim, widths[level], widths[level + 1], column, gated=gated
                )
                for level in range(self.depth)
                for column in range(1, self.depth - level + 1)
            }
        )
        outputs *= 1 + guides
        self.heads = nn.ModuleList(
            up(top, outputs, 2, 2) if halved else conv(top, outputs, 1) for _ in range(self.depth)
        )
        store_channels_last(self, ndim)

    def forward(self, images: Tensor) -> Tensor:
        rows = [[self.top(images)]]
        for depth in range(1, self.depth + 1):
            rows.append([self.down[depth - 1](rows[-1][0])])
            for level in reversed(range(depth)):
                node = self.nodes[f"{level}_{depth - level}"]
                rows[level].append(node(rows[level], rows[level + 1][-1]))
        logits = [
            guided(self.heads[column](rows[0][column + 1]), images, self.guides, self.guide_zero)
            for column in range(0 if self.training else self.depth - 1, self.depth)
        ]
        return torch.stack(logits, 1) if self.training else logits[0]
