"""The data behind a report's viewer: each volume as one picture of tiled slices."""

import math
from collections.abc import Collection, Mapping
from functools import reduce
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import PIL.Image
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.io.scans import Scan
from brainlens.results.figures import COLORS, data_url, to_gray
from brainlens.results.masks import Mask
from brainlens.stages.intensity import zero_background
from brainlens.threads import thread_pool

if TYPE_CHECKING:
    from brainlens.results.report import Layout

_LARGEST_SIDE = 300
_LARGEST_PICTURE_SIDE = 1024
_BLOCK_MM = 4.0


def build_viewer(scan: Scan, masks: Collection[Mask], layout: "Layout") -> dict[str, Any]:
    """Voxels far from the layout's region or the labels are blanked, to keep the face out.

    Without either, only the three opening planes are kept.
    """
    layers = [_upright(mask.image, scan.is_picture) for mask in masks]
    backdrops = layout.backdrops if layers else {}
    image = layers[0] if backdrops else _upright(scan.image, scan.is_picture)
    grid, region = image.grid, layout.region if layers else None
    if region is None and not scan.is_picture and any(layer.data.any() for layer in layers):
        region = image.with_data(reduce(np.logical_or, [layer.data for layer in layers]))
    box, shown = _near(region, grid, layout.context_mm) if region else (np.s_[:, :, :], None)
    labels, shape = [layer.data[box] for layer in layers], image.data[box].shape
    focus = _focus(labels, shape)
    if shown is None:
        shown = np.zeros(shape, np.float32)
        shown[focus[0]] = shown[:, focus[1]] = shown[:, :, focus[2]] = 1

    def gray_tiles(backdrop: Image | None) -> str:
        if backdrop is None:
            return _tiles(to_gray(image.data[box], shown), "L", "JPEG", quality=85)
        cleaned = backdrop.with_data(zero_background(backdrop.data))
        gray = to_gray(resample(cleaned, grid.part(box)).data, shown)
        return _tiles(gray, "L", "JPEG", quality=85)

    with thread_pool(2) as pool:
        grays = pool.map(gray_tiles, list(backdrops.values()) or [None])
        colors = cycle(COLORS)
        overlays = [
            {
                "tiles": _tiles(_numbered(layer, mask.labels), "P", "PNG", compress_level=1),
                "labels": [{"name": name, "color": next(colors)} for name in mask.labels.values()],
            }
            for layer, mask in zip(labels, masks, strict=True)
        ]
    return {
        "shape": shape,
        "spacing_mm": grid.spacing_mm.tolist(),
        "focus": focus,
        "is_picture": scan.is_picture,
        "scrolls": region is not None,
        "scans": dict(zip(backdrops or [scan.name], grays, strict=True)),
        "layers": overlays,
    }


def _upright(image: Image, is_picture: bool) -> Image:
    """In RAS order and thinned to screen size. A picture is turned to be drawn as axial."""
    image = image.with_data(image.data[::-1, ::-1]) if is_picture else image.canonical()
    largest = _LARGEST_PICTURE_SIDE if is_picture else _LARGEST_SIDE
    steps = [math.ceil(size / largest) for size in image.data.shape]
    data = image.data[tuple(slice(None, None, step) for step in steps)]
    return Image(data, image.affine @ np.diag([*steps, 1]))


def _near(region: Image, grid: Grid, reach_mm: float) -> tuple[tuple[slice, ...], np.ndarray]:
    """The box that holds everything within reach of a region, and a weight that fades out there."""
    coarse = resample(region.trimmed(), grid.with_spacing(np.minimum(grid.extent_mm, _BLOCK_MM)))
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
    picture = PIL.Image.fromarray(sheet)
    if mode == "P":
        # PNG skips its slow row filters for palette pictures.
        picture.putpalette(bytes(np.arange(256, dtype=np.uint8).repeat(3)))
    return data_url(picture, kind, **options)
