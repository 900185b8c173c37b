"""Tables, charts and pictures for reports. `templates/figures.html` draws them."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any, ClassVar

import numpy as np
import PIL.Image
from scipy import ndimage

from brainlens.stages.intensity import scale_to_foreground, zero_background

# Okabe and Ito's colours, which stay apart for colour-blind readers, and two more.
COLORS = ("#e69f00", "#56b4e9", "#009e73", "#ff4d6d", "#f0e442", "#cc79a7", "#0072b2", "#d55e00")
_WHITE = 1.55
_PICTURE_SIDE = 384
_HEAT = np.array([(49, 54, 149), (69, 160, 200), (250, 240, 160), (244, 109, 67), (165, 0, 38)])


@dataclass(frozen=True)
class Table:
    kind: ClassVar[str] = "table"
    title: str
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Chart:
    """Lines of (x, y) points. `x_names` puts names in place of the numbers on that axis."""

    kind: ClassVar[str] = "chart"
    title: str
    lines: Mapping[str, Sequence[tuple[float, float]]]
    x_title: str = ""
    x_names: Mapping[float, str] = field(default_factory=dict)

    def drawn(self) -> dict[str, Any]:
        """Everything placed in a square from 0 to 1."""
        points = np.array([point for line in self.lines.values() for point in line], float)
        x_ticks = self.x_names or {tick: f"{tick:g}" for tick in _ticks(points[:, 0])}
        y_ticks = {tick: f"{tick:g}" for tick in _ticks(np.append(points[:, 1], 0))}
        low = np.array([min(x_ticks), min(y_ticks)], float)
        span = np.maximum(np.array([max(x_ticks), max(y_ticks)]) - low, 1e-9)
        lines = zip(self.lines.items(), cycle(COLORS))
        return {
            "x_ticks": [((x - low[0]) / span[0], name) for x, name in x_ticks.items()],
            "y_ticks": [((y - low[1]) / span[1], name) for y, name in y_ticks.items()],
            "lines": [
                {"name": name, "color": color, "points": (np.array(line) - low) / span}
                for (name, line), color in lines
                if len(line)
            ],
        }


@dataclass(frozen=True)
class Gallery:
    kind: ClassVar[str] = "gallery"
    title: str
    pictures: Sequence[tuple[str, str]]  # Each one's caption and data URL.
    remark: str = ""


Figure = Table | Chart | Gallery


def to_gray(values: np.ndarray, shown: np.ndarray | float = 1) -> np.ndarray:
    values = zero_background(values, air_pct=0.5) * shown
    # Scalp fat and vessels are far brighter than the brain, and would make it look dark.
    values = scale_to_foreground(values) * (255 / _WHITE)
    return np.minimum(values, 255).astype(np.uint8)


def data_url(picture: PIL.Image.Image, kind: str, **options: int) -> str:
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(content.getvalue()).decode()}"


def draw_slice(
    gray: np.ndarray,
    pixel_mm: Sequence[float] = (1, 1),
    outlines: Mapping[str, np.ndarray] | None = None,
    heat: np.ndarray | None = None,
) -> str:
    """A data URL. Arrays are (column, row). `heat` is from 0 to 1, and NaN where not painted."""
    extent = np.array(gray.shape) * pixel_mm
    size = tuple(np.maximum(extent * _PICTURE_SIDE / extent.max(), 1).astype(int).tolist())

    def enlarged(plane: np.ndarray) -> np.ndarray:
        picture = PIL.Image.fromarray(np.ascontiguousarray(plane.T, np.float32))
        return np.asarray(picture.resize(size, PIL.Image.Resampling.BILINEAR))

    pixels = np.repeat(enlarged(gray)[..., None], 3, axis=2)
    if heat is not None:
        painted, levels = enlarged(~np.isnan(heat)), enlarged(np.nan_to_num(heat))
        levels = levels / np.maximum(painted, 1e-6) * (len(_HEAT) - 1)
        colors = np.stack([np.interp(levels, range(len(_HEAT)), part) for part in _HEAT.T], -1)
        pixels += 0.6 * painted[..., None] * (colors - pixels)
    for color, mask in (outlines or {}).items():
        inside = enlarged(mask) > 0.5
        pixels[inside & ~ndimage.binary_erosion(inside, iterations=2)] = list(
            bytes.fromhex(color[1:])
        )
    return data_url(PIL.Image.fromarray(pixels.astype(np.uint8)), "JPEG", quality=88, subsampling=0)


def _ticks(values: np.ndarray) -> list[float]:
    low, high = values.min(), values.max()
    rough = (high - low or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [round(n * step, 9) for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
