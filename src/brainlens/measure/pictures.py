"""What an outlined picture shows: its class, how sure that is, and where."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import ndimage, special

from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.io.datasets import NO_FINDING

PICTURE_MEASUREMENTS = ("type", "probabilities", "uncertainty", "boxes")


def describe_picture(maps: Mapping[str, Image], grid: Grid) -> dict[str, Any]:
    """Read a class and boxes off probability maps. The probabilities are not calibrated.

    The type is `none` exactly when the mask is empty, and else the class with most of the mask.
    """
    names = list(maps)
    mask = most_likely_labels(dict(enumerate(maps.values(), 1)), grid).data[:, :, 0]
    stack = np.stack([resample(image, grid).data[:, :, 0] for image in maps.values()])
    anything = stack.sum(0).clip(0, 1)
    # The likeliest class against background, which passes a half just where the mask begins.
    peak = float((stack.max(0) / (stack.max(0) + 1 - anything)).max())
    masses = stack[:, mask > 0].sum(1) if mask.any() else stack.sum((1, 2)) + 1e-12
    chances = np.array([1 - peak, *(peak * masses / masses.sum())], float)
    parts, _ = ndimage.label(mask)
    boxes = []
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        part = parts[box] == number
        boxes.append(
            {
                "xyxy": [box[0].start, box[1].start, box[0].stop, box[1].stop],
                "type": names[stack[:, *box][:, part].sum(1).argmax()],
                "score": round(float(anything[box][part].mean()), 4),
            }
        )
    return {
        "type": names[masses.argmax()] if boxes else NO_FINDING,
        "probabilities": dict(zip([NO_FINDING, *names], chances.round(4).tolist(), strict=True)),
        "uncertainty": round(float(special.entr(chances).sum() / np.log(len(chances))), 4),
        "boxes": sorted(boxes, key=lambda found: -found["score"]),
    }
