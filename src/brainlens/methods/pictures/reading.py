"""A picture's prediction as measurements: its type, how sure that is, and where."""

from typing import Any

import numpy as np
from scipy import ndimage, special

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.io.datasets import NO_FINDING
from brainlens.methods.prediction import Prediction
from brainlens.models.card import Card

MEASUREMENTS = ("type", "probabilities", "uncertainty", "boxes")
_MOST_BOXES = 100


def read_off(prediction: Prediction, card: Card, grid: Grid) -> tuple[dict[str, Any], Image | None]:
    """The measurements and the mask. The type is `none` exactly when mask and boxes are empty.

    A model that only outlines gets its probabilities from its maps, and they are not calibrated.
    A model that only classifies has no mask, and None for its boxes.
    """
    names = [NO_FINDING, *(label.name for label in card.labels)]
    chances, mask, boxes = prediction.chances, None, None
    if chances is None:
        mask = prediction.label_map(card.labels, grid)
        stack = np.stack(
            [resample(prediction.maps[x.value], grid).data[:, :, 0] for x in card.labels]
        )
        chances, kind = _chances_of_maps(stack, mask.data[:, :, 0] > 0)
        boxes = _boxes(mask.data[:, :, 0] > 0, stack, names[1:])
    else:
        kind = int(chances.argmax())
        if prediction.outline:
            found = resample(prediction.outline, grid).data
            # A lesion under one pixel of a tiny picture still gets that pixel.
            inside = (found >= min(0.5, found.max())) & bool(kind)
            value = card.labels[kind - 1].value
            mask = Image(inside * np.min_scalar_type(value).type(value), grid.affine)
            boxes = _boxes(inside[:, :, 0], found[None, :, :, 0] * chances[kind], [names[kind]])
            if kind and prediction.boxes is not None:
                boxes = _detected(prediction.boxes, grid, names[kind])
    return {
        "type": names[kind],
        "probabilities": dict(zip(names, chances.astype(float).round(4).tolist(), strict=True)),
        "uncertainty": round(float(special.entr(chances).sum() / np.log(len(chances))), 4),
        "boxes": boxes,
    }, mask


def read_drawn(mask: Image, card: Card) -> dict[str, Any]:
    """The measurements of a mask that the user has corrected."""
    maps = {label.value: mask.with_data(mask.data == label.value) for label in card.labels}
    return read_off(Prediction(maps), card, mask.grid)[0]


def _chances_of_maps(stack: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, int]:
    # The likeliest class against background, which passes a half just where the mask begins.
    peak = float((stack.max(0) / (stack.max(0) + 1 - stack.sum(0).clip(0, 1))).max())
    masses = stack[:, inside].sum(1) if inside.any() else stack.sum((1, 2)) + 1e-12
    chances = np.array([1 - peak, *(peak * masses / masses.sum())], float)
    return chances, int(masses.argmax() + 1) * bool(inside.any())


def _boxes(inside: np.ndarray, stack: np.ndarray, names: list[str]) -> list[dict[str, Any]]:
    parts, _ = ndimage.label(inside, np.ones((3, 3)))
    boxes: list[dict[str, Any]] = []
    for number, box in enumerate(ndimage.find_objects(parts), 1):
        found = stack[:, *box][:, parts[box] == number]
        boxes.append(
            {
                "xyxy": [box[0].start, box[1].start, box[0].stop, box[1].stop],
                "type": names[found.sum(1).argmax()],
                "score": round(float(found.sum(0).clip(0, 1).mean()), 4),
            }
        )
    return sorted(boxes, key=lambda found: -found["score"])[:_MOST_BOXES]


def _detected(boxes: np.ndarray, grid: Grid, name: str) -> list[dict[str, Any]]:
    """Widened to whole pixels, so that each holds its part of the mask."""
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:4])]).clip(
        0, grid.shape[:2] * 2
    )
    pairs = zip(corners.astype(int).tolist(), boxes[:, 4].tolist(), strict=True)
    return [{"xyxy": xyxy, "type": name, "score": round(score, 4)} for xyxy, score in pairs]
