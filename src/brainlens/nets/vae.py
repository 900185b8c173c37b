"""A variational autoencoder of images given their label maps."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.nets.blocks import LAYERS, conv_block
from brainlens.nets.unet import UNet

_LATENTS = 4
_NOISE_SIGMA = 0.1  # The decoder's, against tissue near 1.


class ConditionalVAE(nn.Module):
    """The code is a small map, so that one network serves any size that divides by 4."""

    def __init__(self, ndim: int, channels: int, conditions: int, width: int) -> None:
        super().__init__()
        self.channels = channels
        self.encoder = nn.Sequential(
            conv_block(ndim, channels + conditions, width, stride=2),
            conv_block(ndim, width, width, stride=2),
            LAYERS[ndim][0](width, 2 * _LATENTS, 1),
        )
        self.decoder = UNet(ndim, _LATENTS + conditions, channels, (width, width), halved=True)

    def forward(self, both: Tensor) -> Tensor:
        """The negative evidence lower bound a voxel, for images followed by their conditions."""
        images, conditions = both[:, : self.channels], both[:, self.channels :]
        mean, log_variance = self.encoder(both).chunk(2, dim=1)
        log_variance = log_variance.clamp(-8, 4)
        code = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        misfit = (self._decode(code, conditions) - images).square().sum() / (2 * _NOISE_SIGMA**2)
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
        return (misfit + divergence) / images.numel()

    def sample(self, conditions: Tensor, generator: torch.Generator) -> Tensor:
        sides = [side // 4 for side in conditions.shape[2:]]
        code = torch.randn(len(conditions), _LATENTS, *sides, generator=generator)
        return self._decode(code, conditions)

    def _decode(self, code: Tensor, conditions: Tensor) -> Tensor:
        return self.decoder(
            torch.cat([functional.interpolate(code, scale_factor=4), conditions], 1)
        )
