"""`stroke`: acute infarcts from DWI and ADC, with their core, tissues and perfusion mismatch."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from brainlens.errors import InputError, ModelError
from brainlens.image.image import Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.io.diffusion import DiffusionStudy, load_diffusion
from brainlens.io.roles import LESION
from brainlens.io.scans import ScanSource
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import StudySource
from brainlens.methods.infarct.mni import mask_in_mni, register_to_mni
from brainlens.methods.infarct.predict import outline
from brainlens.methods.infarct.screen import examine
from brainlens.methods.infarct.survey import Study, survey, unit_power
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.model import Model, ModelSource, open_model, shipped_model
from brainlens.results.masks import Mask
from brainlens.results.quality import Quality
from brainlens.results.report import Layout
from brainlens.results.result import Result
from brainlens.stages.regions import without_specks
from brainlens.tasks import quality
from brainlens.tasks.stroke_context import Context, alignment_notes
from brainlens.tasks.stroke_measures import (
    LESION_AMONG_TISSUES,
    MASK_FILE,
    ROWS,
    TISSUE_FILE,
    Measures,
    lesion_table,
)
from brainlens.tasks.stroke_quality import diffusion_concerns, pair_concerns

MNI_FILE = "stroke_mni_dseg.nii.gz"
_SPECK_ML = 0.0075
_THRESHOLD_RANGE = (200, 1500)
_SEQUENCES = ("DWI", "ADC", "T1", "T2", "PWI", "Tmax")


@dataclass(frozen=True, repr=False)
class _StrokeResult(Result):
    """Its other masks are made from the lesion's, so they follow a correction of that."""

    redraw: Callable[[np.ndarray], dict] | None = None

    def write(self, folder: Path, *, dicom_seg: bool = False) -> Result:
        found = {name: mask.corrected_at(folder / name) for name, mask in self.masks.items()}
        result = self
        if self.redraw and (edited := {name: mask for name, mask in found.items() if mask}):
            drawn = self.redraw(_lesion_in(edited))
            # The model's own masks stay, since a correction is known by differing from them.
            drawn["masks"] |= {name: self.masks[name] for name in edited}
            result = replace(self, **drawn)
        saved = Result.write(result, folder, dicom_seg=dicom_seg)
        if MNI_FILE not in result.images:
            (folder / MNI_FILE).unlink(missing_ok=True)  # It would no longer follow the mask.
        return saved


def stroke(
    folder: StudySource | None = None,
    *,
    dwi: ScanSource | None = None,
    adc: ScanSource | None = None,
    b0: ScanSource | None = None,
    tmax: ScanSource | None = None,
    t1: ScanSource | None = None,
    t2: ScanSource | None = None,
    pwi: ScanSource | None = None,
    b_value: float | None = None,
    adc_threshold: float = 620,
    mni: bool = False,
    model: ModelSource | None = None,
    series: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Result:
    """Outline and measure the acute infarcts in one study: a folder, a zip, or scans by name.

    It needs a DWI, and an ADC or a b0, skull on or off. A 4-D series with b-values gives both.
    The ADC and `adc_threshold` may be in mm²/s, 1e-3 mm²/s or 1e-6 mm²/s, and results are in the
    last. A study that cannot be judged gives the verdict `fail` and no numbers, unless `force`
    is set.
    """
    chosen, threshold = stroke_model(model), _checked_threshold(adc_threshold)
    if b_value is not None and not 100 < b_value <= 20_000:
        raise InputError(
            f"The b-value must be above 100 s/mm², and at most 20000, not {b_value:g}."
        )
    named = {"DWI": dwi, "ADC": adc, "b0": b0, "T1": t1, "T2": t2, "PWI": pwi, "Tmax": tmax}
    optional = {"T1", "Tmax", *_channels(chosen)} - {"DWI", "ADC"}
    loaded = load_diffusion(
        folder, named, sorted(optional), Path(series) if series else None, b_value
    )
    pair = dict(list(loaded.scans.items())[:2])
    concerns, study = [*pair_concerns(pair)], None
    if not concerns:
        b_step = (loaded.b_value or 0) - loaded.low_b_value if "b0" in pair else None
        first, second = pair.values()
        study = survey(first.image, second.image, b_step)
        shipped = shipped_model("stroke")
        if study is None:
            concerns = [("fail", "No brain was found in the DWI.")]
        else:
            ranged = chosen if "b_least" in chosen.card.settings else shipped
            concerns = [*diffusion_concerns(loaded, study, examine(shipped, study), ranged.card)]
    concerns += quality.model_concerns(chosen.card)
    result = _StrokeResult(
        task="stroke",
        scans={name.lower(): scan for name, scan in loaded.scans.items()},
        card=chosen.described(),
        quality=Quality.from_concerns(concerns),
        measurements=dict.fromkeys(ROWS),
        layout=Layout("Stroke"),
    )
    if study is None or (result.quality.verdict == "fail" and not force):
        return result

    context = Context(study, pair["DWI"], force, concerns=concerns)
    for name, scan in list(loaded.scans.items())[2:]:
        context.add(name, scan)
    prediction = _predict(chosen, study, context)
    tissues = context.tissues(loaded.scans["T1"]) if "T1" in context.aligned else {}
    grid = pair["DWI"].image.grid
    measures = Measures(
        study, grid, threshold, loaded.b_value, "b0" in pair, tissues, context.delayed_ml()
    )
    chances = prediction.by_role(chosen.card.labels, LESION)
    assert chances
    lesion = without_specks(
        most_likely_labels({1: chances}, grid).data > 0, _SPECK_ML / grid.voxel_ml
    )
    redraw = partial(_drawn, measures, _mni_to_world(study, chances) if mni else None)
    return replace(
        result,
        quality=Quality.from_concerns(context.concerns),
        layout=_layout(loaded, context, measures),
        remeasure=lambda masks: measures.of(_lesion_in(masks)),
        redraw=redraw,
        **redraw(lesion),
    )


def stroke_model(source: ModelSource | None) -> Model:
    model = shipped_model("stroke") if source is None else open_model(source)
    has_lesion = any(LESION in label.roles for label in model.card.labels)
    if model.card.spacing_mm is None or not has_lesion or not {*_channels(model)} <= {*_SEQUENCES}:
        raise ModelError(
            f"{model.folder} is no stroke model. That needs a label named lesion, and channels "
            f"among {', '.join(_SEQUENCES)}. Use `brainlens predict` for other models."
        )
    return model


def _channels(model: Model) -> list[str]:
    return [sequence_from_name(channel) or channel for channel in model.card.channels]


def _checked_threshold(adc: float) -> float:
    threshold = adc * 10.0 ** unit_power(adc) if 0 < adc < math.inf else 0
    if not _THRESHOLD_RANGE[0] <= threshold <= _THRESHOLD_RANGE[1] or adc > _THRESHOLD_RANGE[1]:
        raise InputError(
            f"The ADC threshold must be from {_THRESHOLD_RANGE[0]} to {_THRESHOLD_RANGE[1]} in "
            f"1e-6 mm²/s, or the same in 1e-3 mm²/s or mm²/s, not {adc:g}."
        )
    return round(threshold, 6)


def _predict(model: Model, study: Study, context: Context) -> Prediction:
    if model.card.method == "infarct":
        return outline(model, study)
    scans = {"DWI": context.dwi.image, "ADC": study.adc_scan} | context.aligned
    channels = []
    for channel, name in zip(model.card.channels, _channels(model), strict=True):
        scan = scans.get(name)
        if scan is None and channel not in model.card.optional_channels:
            raise InputError(
                f"The model {model.card.name} needs a {name}, and the study has none to use."
            )
        if scan and model.card.settings.get("stripped"):
            scan = scan.with_data(
                np.where(resample(study.found.inside, scan.grid).data > 0.5, scan.data, 0)
            )
        channels.append(scan)
    return run_model(model, channels)


def _mni_to_world(study: Study, chances: Image) -> np.ndarray:
    """The lesion is painted over, since the template has nothing as bright."""
    inside = resample(study.found.inside, study.inside.grid).data > 0.5
    normal = np.median(study.dwi[inside])
    healed = np.where(resample(chances, study.inside.grid).data > 0.3, normal, study.dwi)
    brain = study.inside.with_data(np.minimum(healed / normal, 1.5) * inside)
    return register_to_mni(brain, study.found.template_to_world)


def _drawn(measures: Measures, mni_to_world: np.ndarray | None, lesion: np.ndarray) -> dict:
    masks = measures.masks(lesion)
    images = (
        {}
        if mni_to_world is None
        else {MNI_FILE: mask_in_mni(masks[MASK_FILE].image, mni_to_world)}
    )
    return {"measurements": measures.of(lesion), "masks": masks, "images": images}


def _lesion_in(masks: dict[str, Mask]) -> np.ndarray:
    """The lesion's own mask outranks the four classes."""
    if MASK_FILE in masks:
        return masks[MASK_FILE].image.data > 0
    return masks[TISSUE_FILE].image.data == LESION_AMONG_TISSUES


def _layout(loaded: DiffusionStudy, context: Context, measures: Measures) -> Layout:
    study, (name, second) = context.study, list(loaded.scans.items())[1]
    has = {"": True, "T1": bool(measures.tissues), "Tmax": measures.delayed_ml is not None}
    remarks = {
        "core_ml": f"Lesion with an ADC under {measures.adc_threshold:.0f}e-6 mm²/s",
        "mismatch_ml": "Tmax over 6 s, less the core",
        "mismatch_ratio": "Tmax over 6 s, divided by the core",
        "b_value": "s/mm²" if loaded.b_value else "The files do not tell it; give --b-value",
        "adc_unit": "Derived from the b0 and the DWI"
        if name == "b0"
        else "Inferred from its values",
        "normal_adc": "1e-6 mm²/s",
        "adc_threshold": "1e-6 mm²/s",
    }
    rows = {
        key: (title, remarks.get(key, "") if has[needed] else f"Needs a {needed}")
        for key, (title, needed) in ROWS.items()
    }
    notes = [
        *loaded.notes,
        *alignment_notes(name, study.moved, second, context.dwi),
        *context.notes,
    ]
    notes += ["The mismatch is a research measurement, and no ground for treatment."] * has["Tmax"]
    others = {x: image for x, image in context.aligned.items() if x in ("T1", "T2")}
    return Layout(
        title="Stroke",
        rows=rows,
        notes=notes,
        context_mm=6,
        region=study.inside,
        backdrops={"DWI": context.dwi.image, "ADC": study.adc_scan, **others},
        figures=lambda saved: [lesion_table(saved.measurements)],
        listed=("lesions",),
    )
