"""`predict`: any model's labels and their volumes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.io.roles import TUMOR_CORE, WHOLE_TUMOR, shown_regions
from brainlens.io.scans import Scan, ScanSource
from brainlens.io.sequences import sequence_from_name
from brainlens.measure.volumes import volume_ml
from brainlens.methods.catalog import method_named
from brainlens.methods.pictures.reading import MEASUREMENTS, read_drawn, read_off
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model, run_on_study
from brainlens.models.card import Card, Label
from brainlens.models.model import ModelSource, open_model
from brainlens.results.figures import Figure
from brainlens.results.masks import Mask
from brainlens.results.quality import Concern, Quality
from brainlens.results.report import Layout
from brainlens.results.result import Measurements, Result
from brainlens.tasks import quality
from brainlens.tasks.impact import TITLES, marked_slices, region_volumes, texture_figures
from brainlens.tasks.predict_inputs import load_channels
from brainlens.tasks.study_quality import judge_study

_TISSUES = {1: "Gray matter", 2: "White matter", 3: "CSF"}


def predict(
    model: ModelSource,
    scan: ScanSource,
    *,
    series: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Result:
    """Run a model on one case.

    For a model with several channels, `scan` is a folder or zip that holds them, or any one
    of its files (`case_0000.nii.gz` or `case_t1.nii.gz`), or a 4-D file with one volume for
    each. Channels are not registered.
    """
    opened = open_model(model)
    card = opened.card
    scans = load_channels(scan, card, Path(series) if series else None)
    first = next(iter(scans.values()))
    if first.is_picture != (card.spacing_mm is None):
        wanted = "3-D scans" if first.is_picture else "pictures"
        raise InputError(f"{first.case} does not suit this model, which was trained on {wanted}.")
    concerns = [
        concern
        for name, channel in scans.items()
        # Outside the head an ADC is noise by its making.
        if len(scans) == 1 or sequence_from_name(name) != "ADC"
        for concern in quality.signal_concerns(channel)
    ]
    prediction = Prediction({})
    if method_named(card.method).takes_study:  # So it is known what the scans should look like.
        concerns, study = judge_study(scans, opened)
        concerns += quality.model_concerns(card)
        prediction = run_on_study(opened, study) if study else prediction
    elif not concerns:
        prediction = run_model(
            opened, [scans[x].image if x in scans else None for x in card.channels]
        )
        concerns = [*_concerns(scans, card, prediction)]
    verdict = Quality.from_concerns(concerns)
    if verdict.verdict == "fail" and not force:
        prediction = Prediction({})

    masks = {}
    labels, read = None, dict.fromkeys(MEASUREMENTS)
    if first.is_picture and (prediction.maps or prediction.chances is not None):
        read, labels = read_off(prediction, card, first.image.grid)
    elif prediction.maps:
        labels = prediction.label_map(card.labels, first.image.grid)
    if labels:
        filename = "predict_mask.png" if first.is_picture else "predict_dseg.nii.gz"
        masks[filename] = Mask(labels, {label.value: label.name for label in card.labels})

    def measure(corrected: dict[str, Mask]) -> Measurements:
        corrected = {name: mask for name, mask in corrected.items() if name in masks}
        if first.is_picture:
            drawn = (read_drawn(mask.image, card) for mask in corrected.values())
            return next(drawn, read) | prediction.details
        # Regions are counted from the mask, so then the labels that make them up must be too.
        counted = [*(masks | corrected).values()] if prediction.texture else []
        drawn_by = {x: mask for mask in corrected.values() for x in mask.edited_labels}
        drawn_by |= {x: mask for mask in counted for x in mask.labels}
        found = _volumes(prediction, card, drawn_by) | dict.fromkeys(_hidden_volumes(card, scans))
        for mask in counted:
            found |= _impact(mask.image, card) | found
        return found

    def figures(saved: Result) -> list[Figure]:
        drawn = (mask.image for name, mask in saved.masks.items() if name in masks)
        return [x for mask in drawn for x in texture_figures(first.image, mask, prediction.texture)]

    rows = {name: (label.name, "") for name, label in _volume_names(card).items()}
    rows |= {f"{region}_ml": (title, "") for region, title in TITLES.items()} | rows
    rows["tumor_slices"] = ("Slices with a label", "")
    title = f"Labels from the model {card.name}"
    return Result(
        task="predict",
        scans=scans,
        card=opened.described(),
        quality=verdict,
        measurements=measure({}),
        layout=Layout(title, rows, figures=figures, listed=("tumor_slices",)),
        masks=masks | _tissue_mask(prediction, first),
        remeasure=measure,
    )


def _tissue_mask(prediction: Prediction, scan: Scan) -> dict[str, Mask]:
    """The tissues around the labels, where the method gives them. They are not measured."""
    if (tissues := prediction.tissues) is None or scan.is_picture:
        return {}
    maps = {value: tissues.with_data(tissues.data == value) for value in _TISSUES}
    return {"predict_tissue_dseg.nii.gz": Mask(most_likely_labels(maps, scan.image.grid), _TISSUES)}


def _impact(mask: Image, card: Card) -> Measurements:
    values = {region: [x.value for x in card.labels if region in x.roles] for region in TITLES}
    volumes = region_volumes(mask, [region for region in values if values[region]], values)
    regions = {name: ml for name, ml in volumes.items() if ml is not None}
    return regions | {"tumor_slices": marked_slices(mask)}


def _concerns(scans: dict[str, Scan], card: Card, prediction: Prediction) -> Iterator[Concern]:
    (first_name, first), *others = scans.items()
    grid = first.image.canonical().grid
    if prediction.head:
        yield from quality.t1_concerns(first, prediction.head)
    elif card.spacing_mm and (grid.spacing_mm > 2.5 * np.array(card.spacing_mm)).any():
        yield "check", "The voxels are much larger than those that the model was trained on."
    yield from quality.model_concerns(card)
    if not prediction.maps and not prediction.head and not first.is_picture:
        yield "fail", "No brain was found in the scan."
    for name, channel in others:
        if not channel.image.canonical().grid.matches(grid):
            if resample(channel.image, grid).data.any():
                yield "check", f"{name} lies on another grid, and was placed by its header alone."
            else:
                yield "fail", f"{name} does not overlap {first_name}."


def _volume_names(card: Card) -> dict[str, Label]:
    names: dict[str, Label] = {}
    for label in card.labels:
        plain = re.sub(r"\W+", "_", label.name.lower()).strip("_")
        names[f"{plain}_{label.value}_ml" if f"{plain}_ml" in names else f"{plain}_ml"] = label
    return names


def _hidden_volumes(card: Card, scans: dict[str, Scan]) -> list[str]:
    """The tumor labels that cannot be told apart, because a sequence of the model's is missing."""
    shown, showable = (shown_regions({*map(sequence_from_name, x)}) for x in (scans, card.channels))
    hidden = {*showable} - {*shown}
    # Edema is what is left of the whole tumor without the core, so it needs both.
    needed = {WHOLE_TUMOR: {WHOLE_TUMOR, TUMOR_CORE}, TUMOR_CORE: {TUMOR_CORE}}
    modelled = {role for label in card.labels for role in label.roles}
    return [
        name
        for name, label in _volume_names(card).items()
        if WHOLE_TUMOR in label.roles
        and hidden & modelled & needed[TUMOR_CORE if TUMOR_CORE in label.roles else WHOLE_TUMOR]
    ]


def _volumes(prediction: Prediction, card: Card, drawn_by: dict[int, Mask]) -> Measurements:
    """Sums of probabilities, but counts of voxels for the labels that `drawn_by` has a mask for."""
    maps = dict(prediction.maps)
    for value, mask in drawn_by.items():
        maps[value] = mask.image.with_data(np.isin(mask.image.data, card.values_of(value)))
    return {
        name: round(volume_ml(maps[label.value]), 4) if maps else None
        for name, label in _volume_names(card).items()
    }
