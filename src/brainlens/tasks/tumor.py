"""`tumor`: whether a slice shows a tumor, which type, where, how sure, and why."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from brainlens.errors import ModelError
from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.scans import Scan, load_picture
from brainlens.measure.lesions import diameters
from brainlens.methods.catalog import method_named
from brainlens.methods.pictures import explain as lime
from brainlens.methods.pictures.reading import MEASUREMENTS, read_drawn, read_off
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.model import Model, ModelSource, open_model, shipped_model
from brainlens.results.figures import COLORS, Figure, Gallery, Table, draw_slice, to_gray
from brainlens.results.masks import Mask
from brainlens.results.quality import Concern, Quality
from brainlens.results.report import Layout
from brainlens.results.result import Measurements, Result
from brainlens.stages.regions import largest_part
from brainlens.tasks import quality

_MASK_FILE = "tumor_mask.png"
_WHITE = 255
_SIZES = ("area_mm2", "diameters_mm")
_SHARE = "explanation_tumor_share"
_SMALLEST_SIDE, _SMALL_SIDE = 48, 100
_FOREIGN, _MAYBE_FOREIGN = 0.5, 0.15
_SURE = 0.7
_ROWS = {
    "type": ("Type", ""),
    "probabilities": ("Probabilities", ""),
    "uncertainty": ("Uncertainty", "From 0, sure, to 1, all answers equally likely"),
    "boxes": ("Boxes", ""),
    "area_mm2": ("Area", "Needs a file that gives its pixel size, such as DICOM"),
    "diameters_mm": ("Diameters, mm", "The longest, and the width across it"),
    _SHARE: (
        "Explanation on the tumor",
        "The share of the weight for this answer that lies in the mask",
    ),
}


def tumor(
    picture: str | os.PathLike[str] | np.ndarray | Image,
    *,
    explain: bool = False,
    model: ModelSource | None = None,
    force: bool = False,
) -> Result:
    """Find, type and outline a tumor in one slice: a PNG, JPEG, TIFF, BMP, DICOM file or 2-D array.

    A picture that is no brain MRI gives the verdict `fail` and no answer, unless `force` is set.
    `explain` adds a LIME picture to the report.
    """
    chosen = tumor_model(model, explain=explain)
    card, scan = chosen.card, load_picture(picture)
    concerns, prediction = [*_picture_concerns(scan)], None
    if Quality.from_concerns(concerns).verdict != "fail":
        prediction = run_model(chosen, [scan.image])
        # Only the shipped model has learnt what is no scan from many kinds of scan.
        judge = shipped_model("tumor")
        foreign = (prediction if chosen is judge else run_model(judge, [scan.image])).foreign
        concerns += [*_answer_concerns(foreign or 0, prediction), *quality.model_concerns(card)]
    result = Result(
        task="tumor",
        scans={"picture": scan},
        card=chosen.described(),
        quality=Quality.from_concerns(concerns),
        measurements=dict.fromkeys((*MEASUREMENTS, *_SIZES, *[_SHARE] * explain)),
        layout=Layout("Tumor in a slice"),
    )
    if prediction is None or (result.quality.verdict == "fail" and not force):
        return result
    found, mask = read_off(prediction, card, scan.image.grid)
    answer = list(found["probabilities"]).index(found["type"])
    explanation = lime.explain(chosen, scan.image, answer) if explain else None

    def measure(found: dict[str, Any], mask: Image | None) -> Measurements:
        share = explanation.share_on(mask) if explanation and mask else None
        explained = {_SHARE: share and round(share, 3)} if explain else {}
        return found | _sizes(mask, scan) | explained | prediction.details

    def remeasure(corrected: dict[str, Mask]) -> Measurements:
        """What the user has drawn is of the likeliest type."""
        drawn = corrected[_MASK_FILE].image
        likeliest = max(card.labels, key=lambda label: found["probabilities"][label.name])
        redrawn = read_drawn(drawn.with_data((drawn.data > 0) * likeliest.value), card)
        return measure(redrawn | {"probabilities": None, "uncertainty": None}, drawn)

    white = mask and mask.with_data((mask.data > 0) * np.uint8(_WHITE))
    names = ", ".join(label.name for label in card.labels)
    note = f"The model knows only these types: {names}. Any other tumor gets a wrong name."
    rows = _ROWS | ({"area_mm2": ("Area", "")} if scan.pixel_mm else {})
    figures = partial(_figures, explanation=explanation, answer=found["type"])
    return replace(
        result,
        measurements=measure(found, mask),
        layout=Layout(result.layout.title, rows, [note], figures=figures, listed=("boxes",)),
        masks={_MASK_FILE: Mask(white, {_WHITE: "Tumor"})} if white else {},
        remeasure=remeasure,
    )


def tumor_model(source: ModelSource | None, *, explain: bool = False) -> Model:
    model = shipped_model("tumor") if source is None else open_model(source)
    if model.card.spacing_mm is not None:
        raise ModelError(f"{model.folder} was trained on 3-D scans, and tumor takes pictures.")
    stage = method_named(model.card.method).explaining if explain else None
    if stage and stage not in model.card.stages:
        raise ModelError(
            f"{model.folder} was trained with its {stage} stage off, so it cannot explain."
        )
    return model


def _picture_concerns(scan: Scan) -> Iterator[Concern]:
    side = min(scan.image.data.shape[:2])
    if side < _SMALLEST_SIDE:
        yield "fail", f"A picture {side} pixels across is too small to judge."
    else:
        yield from quality.signal_concerns(scan)
    if side < _SMALL_SIDE:
        yield "check", f"At {side} pixels across, a small tumor can be missed."
    if scan.modality not in (None, "MR", "OT"):
        yield "fail", "Its DICOM tags say that this is no MRI."


def _answer_concerns(foreign: float, prediction: Prediction) -> Iterator[Concern]:
    if foreign > _FOREIGN:
        yield "fail", "This does not look like one slice of a brain MRI."
    elif foreign > _MAYBE_FOREIGN:
        yield "check", "The picture is unlike the brain MRI slices that the model knows."
    if (chances := prediction.chances) is not None and chances.max() < _SURE:
        sureness = f"its answer has a probability of {chances.max():.2f}"
        yield (
            "check",
            f"The model is unsure: {sureness}, and any tumor one of {1 - chances[0]:.2f}.",
        )


def _sizes(mask: Image | None, scan: Scan) -> Measurements:
    if mask is None or scan.pixel_mm is None:
        return dict.fromkeys(_SIZES)
    lesion = Image(mask.data > 0, np.diag([*scan.pixel_mm, 100, 1]))
    largest = lesion.with_data(largest_part(lesion.data)).trimmed()
    area_mm2 = int(lesion.data.sum()) * scan.pixel_mm[0] * scan.pixel_mm[1]
    return {"area_mm2": round(area_mm2, 1), "diameters_mm": diameters(largest).rounded()}


def _figures(result: Result, *, explanation: lime.Explanation | None, answer: str) -> list[Figure]:
    rows = [
        {"Type": box["type"], "Score": box["score"], "x0, y0, x1, y1 in pixels": box["xyxy"]}
        for box in result.measurements["boxes"] or []
    ]
    if explanation is None:
        return [Table("Boxes", rows)]
    weights, picture = explanation.weights, explanation.picture
    strongest = abs(weights).max()
    heat = np.where(abs(weights) > 0.1 * strongest, 0.5 + weights / (2 * strongest or 1), np.nan)
    mask, outlines = result.masks.get(_MASK_FILE), {}
    if mask:
        outlines[COLORS[2]] = resample(mask.image, picture.grid).data[:, :, 0] / _WHITE
    drawn = draw_slice(to_gray(picture.data)[:, :, 0], outlines=outlines, heat=heat)
    caption = (
        f"Red regions speak for the answer {answer}, and blue ones against it. Green is the mask."
    )
    remark = "It shows what the model relied on, which need not be what a radiologist would."
    return [Table("Boxes", rows), Gallery("Why (LIME)", [(caption, drawn)], remark)]
