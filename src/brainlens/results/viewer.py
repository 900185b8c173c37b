"""The data behind a report's viewer: each volume as one picture of tiled slices."""

import base64
import io
import math
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import cycle
from typing import Any

import numpy as np
import PIL.Image
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.results.masks import Mask
from brainlens.stages.intensity import scale_to_foreground, zero_background

_LARGEST_SIDE = 300
_LARGEST_PICTURE_SIDE = 1024
_BLOCK_MM = 4.0
_WHITE = 1.55
# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
_COLORS = ("#e69f00", "#56b4e9", "#009e73", "#ff4d6d", "#f0e442", "#cc79a7", "#0072b2", "#d55e00")


def build_viewer(
    scan: Image, masks: Collection[Mask], *, is_picture: bool, context_mm: float
) -> dict[str, Any]:
    """Voxels over `context_mm` from every label are blanked, to keep the face out.

    Without labels only the three opening planes are kept.
    """
    image, *layers = (_upright(x, is_picture) for x in (scan, *(mask.image for mask in masks)))
    values, labels = image.data, [layer.data for layer in layers]
    spacing_mm = image.grid.spacing_mm
    scrolls = not is_picture and any(layer.any() for layer in labels)
    if scrolls:
        box, shown = _near_labels(layers, context_mm)
        values, labels = values[box], [layer[box] for layer in labels]
    focus = _focus(labels, values.shape)
    if not scrolls:
        shown = np.zeros(values.shape, np.float32)
        shown[focus[0]] = shown[:, focus[1]] = shown[:, :, focus[2]] = 1

    with ThreadPoolExecutor(1) as pool:
        gray = pool.submit(lambda: _tiles(_to_gray(values, shown), "L", "JPEG", quality=85))
        colors = cycle(_COLORS)
        overlays = [
            {
                "tiles": _tiles(_numbered(layer, mask.labels), "P", "PNG", compress_level=1),
                "labels": [{"name": name, "color": next(colors)} for name in mask.labels.values()],
            }
            for layer, mask in zip(labels, masks, strict=True)
        ]
    return {
        "shape": values.shape,
        "spacing_mm": spacing_mm.tolist(),
        "focus": focus,
        "is_picture": is_picture,
        "scrolls": scrolls,
        "scan": gray.result(),
        "layers": overlays,
    }


def _upright(image: Image, is_picture: bool) -> Image:
    """In RAS order and thinned to screen size. A picture is turned to be drawn as axial."""
    image = image.with_data(image.data[::-1, ::-1]) if is_picture else image.canonical()
    largest = _LARGEST_PICTURE_SIDE if is_picture else _LARGEST_SIDE
    steps = [math.ceil(size / largest) for size in image.data.shape]
    data = image.data[tuple(slice(None, None, step) for step in steps)]
    return Image(data, image.affine @ np.diag([*steps, 1]))


def _near_labels(layers: list[Image], reach_mm: float) -> tuple[tuple[slice, ...], np.ndarray]:
    """The box that holds everything within reach of a label, and a weight that fades out there."""
    grid = layers[0].grid
    labelled = layers[0].with_data(reduce(np.logical_or, [x.data for x in layers])).trimmed()
    coarse = resample(labelled, grid.with_spacing(np.minimum(grid.extent_mm, _BLOCK_MM)))
    distance_mm = ndimage.distance_transform_edt(coarse.data == 0, _BLOCK_MM)
    weight = coarse.with_data(np.clip((reach_mm - distance_mm) / _BLOCK_MM, 0, 1))
    reached = grid.to_voxels(weight.points_mm())
    low = np.clip(reached.min(0) - 2, 0, None).astype(int)
    high = np.minimum(reached.max(0) + 3, grid.shape).astype(int)
    # The scan's voxels lie in Fortran order, and the weight is multiplied with them.
    weight = weight.with_data(np.asfortranarray(weight.data))
    return tuple(map(slice, low, high)), resample(weight, grid.window(low, high - low)).data


def _focus(labels: list[np.ndarray], shape: tuple[int, ...]) -> list[int]:
    """The slices that show most of the last mask, which holds the smallest structures."""
    for layer in reversed(labels):
        if (found := layer > 0).any():
            return [int(found.sum(axes).argmax()) for axes in ((1, 2), (0, 2), (0, 1))]
    return [size // 2 for size in shape]


def _to_gray(values: np.ndarray, shown: np.ndarray) -> np.ndarray:
    values = zero_background(values, air_pct=0.5) * shown
    # Scalp fat and vessels are far brighter than the brain, and would make it look dark.
    values = scale_to_foreground(values) * (255 / _WHITE)
    return np.minimum(values, 255).astype(np.uint8)


def _numbered(layer: np.ndarray, labels: Mapping[int, str]) -> np.ndarray:
    lookup = np.zeros(max(labels) + 1, np.uint8)
    lookup[list(labels)] = np.arange(1, len(labels) + 1).clip(max=255)
    return lookup[layer]


def _tiles(volume: np.ndarray, mode: str, kind: str, **options: int) -> str:
    """The axial slices side by side in rows, as a data URL."""
    width, height, depth = volume.shape
    across = math.ceil(math.sqrt(depth))
    slices = np.zeros((across * math.ceil(depth / across), height, width), np.uint8)
    slices[:depth] = volume.T
    sheet = slices.reshape(-1, across, height, width).swapaxes(1, 2).reshape(-1, across * width)
    picture, content = PIL.Image.fromarray(sheet), io.BytesIO()
    if mode == "P":
        # PNG skips its slow row filters for palette pictures.
        picture.putpalette(bytes(np.arange(256, dtype=np.uint8).repeat(3)))
    picture.save(content, kind, **options)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content.getvalue()).decode()}"
