"""More labelled examples, drawn from a conditional VAE."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainlens.methods.slns.features import FOREGROUND
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.patches import batch_size, draw_patch
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.vae import ConditionalVAE
from brainlens.training.loop import Lesson, fit_network

_SAMPLES = 24
_WIDTH = 16


def generate_examples(
    examples: list[Example], plan: Plan, patch: tuple[int, ...], budget: Budget, run: TrainingRun
) -> tuple[list[Example], int]:
    """Train the VAE, and paint new images onto warped label maps. Also returns its steps."""
    channels = len(plan.merged.channels)

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        images, shares, allowed = draw_patch(examples, plan, patch, rng)
        outline = images.amax(0, keepdim=True) > 2 * FOREGROUND
        return torch.cat([images, outline, shares]), allowed

    build = partial(ConditionalVAE, len(patch), channels, plan.class_count + 2, _WIDTH)
    lesson = Lesson("vae", draw, lambda bound, _: bound, batch_size(len(patch)))
    network, steps = fit_network(build, lesson, budget, run.checkpoints, run.seed)
    assert isinstance(network, ConditionalVAE)

    rng, generator = np.random.default_rng(run.seed), torch.Generator().manual_seed(run.seed)
    made = []
    for _ in range(_SAMPLES):
        both, allowed = draw(rng)
        with torch.no_grad():
            images = functional.relu(network.sample(both[None, channels:], generator)[0])
        arrays = [(images * both[channels]).numpy(), both[channels + 1 :].argmax(0).byte().numpy()]
        if (axis := plan.settings.get("slice_axis")) is not None:
            arrays = [np.expand_dims(array, axis - 3) for array in arrays]
        made.append(Example.of(arrays[0], arrays[1], allowed.numpy()))
    return made, steps
