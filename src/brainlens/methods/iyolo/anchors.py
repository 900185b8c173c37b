"""Anchor boxes: fitting their shapes, laying them over a picture, and decoding boxes from them."""

from functools import lru_cache
from typing import Any

import numpy as np

STRIDES = (8, 16, 32)
# Wide, square and tall at each scale, for when they are not fitted.
PLAIN_SHAPES = np.array([(2 * s * w, 2 * s / w) for s in STRIDES for w in (0.7, 1, 1 / 0.7)], "f4")


def fit_shapes(sizes: np.ndarray) -> np.ndarray:
    """Nine widths and heights from small to large, by k-means on their logarithms."""
    logs = np.log(sizes[sizes.prod(1).argsort()])
    centers = logs[np.linspace(0, len(logs) - 1, 2 * len(PLAIN_SHAPES) + 1).astype(int)[1::2]]
    for _ in range(30):
        nearest = np.square(logs[:, None] - centers).sum(2).argmin(1)
        for number in np.unique(nearest):
            centers[number] = logs[nearest == number].mean(0)
    return np.exp(centers[centers.sum(1).argsort()]).astype(np.float32)


def lay_out(shapes: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """A row of centre x, centre y, stride, width and height for each of the detector's outputs."""
    cells, which = _cells(sides)
    return np.hstack([cells, shapes[which]])


@lru_cache(32)
def _cells(sides: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    cells, which = [], []
    for scale, stride in enumerate(STRIDES):
        x, y, shape = np.indices((sides[0] // stride, sides[1] // stride, 3)).reshape(3, -1)
        cells.append(np.column_stack([x + 0.5, y + 0.5, np.ones_like(x)]) * stride)
        which.append(3 * scale + shape)
    return np.vstack(cells, dtype=np.float32), np.concatenate(which)


def decode(terms: Any, anchors: Any) -> tuple[Any, Any]:
    """The low and the high corners, from four terms between 0 and 1. For arrays or tensors."""
    centers = anchors[..., :2] + (terms[..., :2] * 3 - 1.5) * anchors[..., 2:3]
    halves = anchors[..., 3:] * terms[..., 2:4] ** 2 * 2
    return centers - halves, centers + halves
