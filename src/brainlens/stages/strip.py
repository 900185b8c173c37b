"""An image laid out in one row, so that NumPy works on contiguous blocks that fit the cache."""

import math
from typing import Any

import numpy as np

_BLOCK = 2**17


class Strip:
    """With `margin` pixels about the image, each neighbour is a fixed number of places away.

    An axis of one pixel has no margin and no step.
    """

    def __init__(self, sides: tuple[int, ...], margin: int) -> None:
        self._margins = [margin * (side > 1) for side in sides]
        self._sides = [side + 2 * extra for side, extra in zip(sides, self._margins, strict=True)]
        self.steps = [math.prod(self._sides[n + 1 :]) for n, x in enumerate(self._margins) if x]
        self.reach = margin * sum(self.steps)

    def lay(self, image: np.ndarray, **padding: Any) -> np.ndarray:
        """(..., *sides) as (..., places). `padding` is as for `np.pad`."""
        leading = image.shape[: image.ndim - len(self._sides)]
        widths = [(extra, extra) for extra in [0] * len(leading) + self._margins]
        return np.pad(image, widths, **padding).reshape(*leading, -1)

    def fold(self, row: np.ndarray) -> np.ndarray:
        """Undo `lay`."""
        inner = (slice(extra, -extra or None) for extra in self._margins)
        return np.ascontiguousarray(row.reshape(*row.shape[:-1], *self._sides)[..., *inner])

    def blocks(self, least: int = 0) -> list[tuple[int, int]]:
        """Starts and stops that cover the image, and stay `reach` from the row's ends."""
        size, end = max(_BLOCK, least), math.prod(self._sides) - self.reach
        return [(start, min(start + size, end)) for start in range(self.reach, end, size)]
