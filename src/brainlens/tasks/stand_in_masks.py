"""Masks from the shipped tumor model, for training pictures that have only a class or boxes."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.atomic import write_files
from brainlens.io.datasets import NO_FINDING, Case, Dataset
from brainlens.io.pictures import png_bytes
from brainlens.measure.boxes import box_iou, boxes_of
from brainlens.methods.registry import run_model
from brainlens.models.model import shipped_model
from brainlens.stages.thresholds import inscribed_ellipse

NOTE = "{} pictures had no mask, so the shipped tumor model outlined them: model-labelled masks."
_FILLS_BOX_IOU = 0.75


def lacking_masks(data: Dataset) -> list[Case]:
    return [case for case in data.cases if case.mask is None and case.split != "test"]


def with_masks(data: Dataset, folder: Path) -> Dataset:
    """The masks are kept in `folder`, and a resumed run finds them there."""
    made = {}
    for number, case in enumerate(lacking_masks(data)):
        path = folder / f"{number}.png"
        if not path.exists():
            (picture,) = data.read_images(case)
            mask = _outline(picture, case).astype(np.uint8)[:, :, None]
            write_files({path: png_bytes(picture.with_data(mask))})
        made[case.name] = replace(case, mask=path)
    return replace(data, cases=[made.get(case.name, case) for case in data.cases])


def _outline(picture: Image, case: Case) -> np.ndarray:
    mask = np.zeros(picture.data.shape[:2], bool)
    if case.facts["label"] == NO_FINDING:
        return mask
    outline = run_model(shipped_model("tumor"), [picture]).outline
    assert outline
    found = resample(outline, picture.grid).data[:, :, 0] >= 0.5
    if case.boxes is None:
        return found
    for corners in case.boxes * np.tile(mask.shape, 2):
        low, high = (
            np.floor(corners[:2] + 0.01).astype(int),
            np.ceil(corners[2:] - 0.01).astype(int),
        )
        box = tuple(map(slice, low, high))
        # The user's box is the truth. An outline that disagrees with it gives way to an ellipse.
        fills = (
            box_iou(boxes_of(found[box]), np.array([0, 0, *high - low])) > _FILLS_BOX_IOU
        ).any()
        mask[box] |= found[box] if fills else inscribed_ellipse(mask[box].shape)
    return mask
