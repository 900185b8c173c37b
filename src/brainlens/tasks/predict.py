"""`predict`: any model's labels and their volumes."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.image.resample import resample
from brainlens.io.scans import Scan, ScanSource, load_scans
from brainlens.io.series import CHANNEL_FILE, plain_name
from brainlens.measure.pictures import PICTURE_MEASUREMENTS, describe_picture
from brainlens.measure.volumes import volume_ml
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.card import Card, Label
from brainlens.models.model import ModelSource, open_model
from brainlens.results.masks import Mask
from brainlens.results.quality import Concern, Quality
from brainlens.results.report import Layout
from brainlens.results.result import Measurements, Result
from brainlens.tasks import quality

_USABLE_DICE = 0.5


def predict(
    model: ModelSource,
    scan: ScanSource,
    *,
    series: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Result:
    """Run a model on one case.

    For a model with several channels, `scan` is a folder or zip that holds them, or any one
    of its files in nnU-Net's naming (`case_0000.nii.gz`). Channels are not registered.
    """
    opened = open_model(model)
    card = opened.card
    scans = _load(scan, card, Path(series) if series else None)
    first = scans[0]
    if first.is_picture != (card.spacing_mm is None):
        wanted = "3-D scans" if first.is_picture else "pictures"
        raise InputError(f"{first.case} does not suit this model, which was trained on {wanted}.")
    concerns = [concern for channel in scans for concern in quality.signal_concerns(channel)]
    prediction = Prediction({})
    if not concerns:
        prediction = run_model(opened, [channel.image for channel in scans])
        concerns = [*_concerns(scans, card, prediction)]
    verdict = Quality.from_concerns(concerns)
    if verdict.verdict == "fail" and not force:
        prediction = Prediction({})

    masks = {}
    if prediction.maps:
        labels = prediction.label_map(card.labels, first.image.grid)
        filename = "predict_mask.png" if first.is_picture else "predict_dseg.nii.gz"
        masks[filename] = Mask(labels, {label.value: label.name for label in card.labels})
    measure = partial(_measure, prediction, card, first)
    rows = {name: (label.name, "") for name, label in _volume_names(card).items()}
    return Result(
        task="predict",
        scans=dict(zip(card.channels, scans, strict=True)),
        card=opened.described(),
        quality=verdict,
        measurements=measure({}),
        layout=Layout(f"Labels from the model {card.name}", rows),
        masks=masks,
        remeasure=measure,
    )


def _load(source: ScanSource, card: Card, series: Path | None) -> list[Scan]:
    if len(card.channels) > 1 and isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_file() and (match := CHANNEL_FILE.fullmatch(plain_name(path))):
            case, ending = match["case"], path.name[match.end() :]
            files = [path.with_name(f"{case}_{n:04}{ending}") for n in range(len(card.channels))]
            return [replace(load_scans(file, ["channel"])[0], case=case) for file in files]
    return load_scans(source, card.channels, series)


def _concerns(scans: list[Scan], card: Card, prediction: Prediction) -> Iterator[Concern]:
    grid = scans[0].image.canonical().grid
    if prediction.head:
        yield from quality.t1_concerns(scans[0], prediction.head)
    elif card.spacing_mm and (grid.spacing_mm > 2.5 * np.array(card.spacing_mm)).any():
        yield "check", "The voxels are much larger than those that the model was trained on."
    overlaps = [x.value for x in card.scores if (x.name, x.split) == ("dice", "val")]
    if overlaps and max(overlaps) < _USABLE_DICE:
        yield "check", f"The model is weak: its Dice on validation was {max(overlaps):.2f}."
    for name, channel in zip(card.channels[1:], scans[1:], strict=True):
        if not channel.image.canonical().grid.matches(grid):
            if resample(channel.image, grid).data.any():
                yield "check", f"{name} lies on another grid, and was placed by its header alone."
            else:
                yield "fail", f"{name} does not overlap {card.channels[0]}."


def _volume_names(card: Card) -> dict[str, Label]:
    names: dict[str, Label] = {}
    for label in card.labels:
        plain = re.sub(r"\W+", "_", label.name.lower()).strip("_")
        names[f"{plain}_{label.value}_ml" if f"{plain}_ml" in names else f"{plain}_ml"] = label
    return names


def _measure(
    prediction: Prediction, card: Card, scan: Scan, corrected: dict[str, Mask]
) -> Measurements:
    maps = dict(prediction.maps)
    for mask in corrected.values():
        for value in mask.edited_labels:
            maps[value] = mask.image.with_data(np.isin(mask.image.data, card.values_of(value)))
    if not scan.is_picture:
        return {
            name: round(volume_ml(maps[label.value]), 4) if maps else None
            for name, label in _volume_names(card).items()
        }
    if not maps:
        return dict.fromkeys(PICTURE_MEASUREMENTS)
    return describe_picture({x.name: maps[x.value] for x in card.labels}, scan.image.grid)
