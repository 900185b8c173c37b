"""Training pictures with their boxes, alone or as mosaics of four."""

import numpy as np
import torch
from torch import Tensor

from brainlens.measure.boxes import boxes_of
from brainlens.methods.pictures.slides import Slide
from brainlens.methods.pictures.variation import place, vary_picture

_SLOTS = 8
_LEAST_SIDE, _LEAST_VISIBLE = 3, 0.4


def draw_boxed(
    slides: list[Slide], side: int, mosaic_share: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The picture, and rows of a box's corners and its class."""
    count = 4 if rng.random() < mosaic_share else 1
    tiles = [_boxed(slides[index], side, rng) for index in rng.integers(len(slides), size=count)]
    image, boxes = mosaic(tiles, rng) if count == 4 else tiles[0]
    boxes = boxes[(boxes[:, 2:4] - boxes[:, :2] >= _LEAST_SIDE).all(1)][:_SLOTS]
    padded = np.pad(boxes, [(0, _SLOTS - len(boxes)), (0, 0)])
    return vary_picture(image[None], rng), torch.from_numpy(padded).float()


def _boxed(slide: Slide, side: int, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
    # A box taken from the warped mask stays tight, which a warped box would not.
    image, mask = place(np.stack([slide.image, slide.mask]), side, rng)
    boxes = boxes_of(mask.numpy() > 0.5)
    return image, np.column_stack([boxes, np.full(len(boxes), slide.kind)])


def mosaic(
    tiles: list[tuple[Tensor, np.ndarray]], rng: np.random.Generator
) -> tuple[Tensor, np.ndarray]:
    """A random window of each tile fills one of four panes that meet at a random point."""
    side = len(tiles[0][0])
    x, y = rng.integers(side * 3 // 10, side * 7 // 10, 2)
    panes = np.array([(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)])
    image, kept = torch.zeros(side, side), []
    for (tile, boxes), pane in zip(tiles, panes, strict=True):
        size = pane[2:] - pane[:2]
        start = rng.integers(side - size + 1)
        image[*map(slice, pane[:2], pane[2:])] = tile[*map(slice, start, start + size)]
        moved = boxes[:, :4] + np.tile(pane[:2] - start, 2)
        cut = moved.clip(np.tile(pane[:2], 2), np.tile(pane[2:], 2))
        whole, visible = ((box[:, 2:] - box[:, :2]).prod(1) for box in (moved, cut))
        kept.append(np.column_stack([cut, boxes[:, 4]])[visible > _LEAST_VISIBLE * whole])
    return image, np.vstack(kept)
