"""How pictures of slices differ: pose, crop, window, size, compression and writing."""

import io

import numpy as np
import PIL.Image
import PIL.ImageDraw
import torch
from torch import Tensor

from brainlens.stages.framing import MAX_INTENSITY, STORED_SIDE
from brainlens.training import appearance
from brainlens.training.warp import Warp, read_at

_WARP = Warp(degrees=25, scale=0.1, stretch=0.1, elastic_mm=2.5)
_TO_BYTE = 255 / MAX_INTENSITY


def place(layers: np.ndarray, side: int, rng: np.random.Generator) -> Tensor:
    """Turn, bend, mirror and crop (layers, x, y) into a square of `side`."""
    offsets = _WARP.offsets_mm((side, side), STORED_SIDE / side, rng)
    offsets[..., 0] *= rng.choice([-1, 1])
    if rng.random() < 0.08:
        offsets = offsets.flip(-1) if rng.random() < 0.5 else -offsets
    zoom = rng.uniform(0.55, 1) if rng.random() < 0.25 else 1
    shift = rng.uniform(-1, 1, 2) * (0.04 + (1 - zoom) / 2)
    return read_at(layers, offsets * zoom + torch.from_numpy((0.5 + shift) * STORED_SIDE).float())


def vary_picture(image: Tensor, rng: np.random.Generator) -> Tensor:
    """`image` is (1, x, y)."""
    image = appearance.shade(appearance.bend_contrast(image, 0.55, rng), 0.15, rng)
    image = image * np.exp(rng.normal(0.03, 0.14))
    if rng.random() < 0.3:
        # A tight window blackens the fluid and burns out the fat.
        image = ((image - rng.uniform(0, 0.25)) * rng.uniform(1, 1.6)).clamp(
            0, rng.uniform(1.4, 1.7)
        )
    chance = rng.random()
    if chance < 0.2:
        image = appearance.coarsen(image, [rng.uniform(1, 2.2)] * 2, rng)
    elif chance < 0.45:
        image = appearance.sharpen(image, rng.uniform(0, 2))
    if rng.random() < 0.3:
        image = appearance.add_noise(image, 0.08 * rng.random() ** 1.5, rng)
    image = image.clamp(0, MAX_INTENSITY)
    return _publish(image, rng) if rng.random() < 0.3 else image


def scribble(picture: PIL.Image.Image, count: int, rng: np.random.Generator) -> None:
    """Lettering and lines, as viewers and authors put on a picture."""
    pen, side = PIL.ImageDraw.Draw(picture), picture.width
    for _ in range(count):
        start, shade = rng.uniform(0, side, 2), int(rng.uniform(0.6, 0.9) * 255)
        if rng.random() < 0.6:
            text = "".join(map(chr, rng.integers(48, 91, rng.integers(1, 12))))
            pen.text(tuple(start), text, shade, font_size=int(rng.integers(5, 16)))
        else:
            pen.line(
                [*start, *(start + rng.normal(0, side / 7, 2))], shade, int(rng.integers(1, 3))
            )


def _publish(image: Tensor, rng: np.random.Generator) -> Tensor:
    picture = PIL.Image.fromarray((image[0].T * _TO_BYTE).byte().numpy())
    scribble(picture, int(rng.integers(1, 4)) * (rng.random() < 0.3), rng)
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=int(rng.integers(35, 95)))
    with PIL.Image.open(content) as saved:
        return torch.from_numpy(np.array(saved).T[None].astype(np.float32)) / _TO_BYTE
