"""`anatomy`: tissues, hippocampi and intracranial volume from a T1."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from brainlens.errors import InputError, ModelError
from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels
from brainlens.io.scans import Scan, ScanSource, load_scans
from brainlens.io.series import Selection
from brainlens.measure.volumes import asymmetry_pct, volume_ml
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.model import Model, ModelSource, open_model, shipped_model
from brainlens.results.masks import Mask
from brainlens.results.quality import Concern, Quality
from brainlens.results.report import Layout
from brainlens.results.result import Measurements, Result
from brainlens.tasks import quality

# Each mask's roles and their names, in the order of their label values.
MASKS = {
    "tissue_dseg.nii.gz": {"gray": "Gray matter", "white": "White matter", "csf": "CSF"},
    "hippocampus_dseg.nii.gz": {
        "hippocampus_left": "Left hippocampus",
        "hippocampus_right": "Right hippocampus",
    },
}
_TISSUES, _HIPPOCAMPI = MASKS.values()
_ROLES = [*_TISSUES, *_HIPPOCAMPI]
TITLES = {
    "gray_matter": "Gray matter",
    "white_matter": "White matter",
    "csf": "Cerebrospinal fluid (CSF)",
    "brain": "Brain",
    "intracranial": "Intracranial volume",
    **_HIPPOCAMPI,
}


def anatomy(
    scan: ScanSource | Selection,
    *,
    model: ModelSource | None = None,
    series: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Result:
    """Measure a T1 scan: a file, a DICOM folder, a zip or a nibabel image, skull on or off.

    A scan that cannot be judged gives the verdict `fail` and no numbers, unless `force` is set.
    `series` is a file from `brainlens info --write`. Nothing is written until `Result.save`.
    """
    chosen = anatomy_model(model)
    (t1,) = load_scans(scan, ["T1"], Path(series) if series else None, _judge_contrast)
    if t1.is_picture:
        raise InputError(f"{scan} is a single picture, and anatomy needs a 3-D scan.")
    concerns = [*quality.field_of_view_concerns(t1)] or [*quality.signal_concerns(t1)]
    maps: dict[str, Image] = {}
    has_skull = False
    if not concerns:
        prediction = run_model(chosen, [t1.image])
        # A model that only outlines cannot judge a scan, so the shipped one does that for it.
        head = prediction.head or run_model(anatomy_model(None), [t1.image]).head
        assert head is not None
        maps = _role_maps(prediction, chosen, t1)
        # Only a model that finds the skull has a CSF label that reaches it.
        has_skull = head.has_skull and prediction.head is not None
        concerns = [*quality.t1_concerns(t1, head)]
        if Quality.from_concerns(concerns).verdict != "fail":
            concerns += _volume_concerns({role: volume_ml(image) for role, image in maps.items()})
    verdict = Quality.from_concerns([*concerns, *quality.model_concerns(chosen.card)])
    if verdict.verdict == "fail" and not force:
        maps = {}
    measure = partial(_measure, maps, has_skull)
    return Result(
        task="anatomy",
        scans={"t1": t1},
        card=chosen.described(),
        quality=verdict,
        measurements=measure({}),
        layout=_layout(has_skull, t1.note),
        masks=_masks(maps, t1.image.grid),
        remeasure=measure,
    )


def anatomy_model(source: ModelSource | None) -> Model:
    model = shipped_model("anatomy") if source is None else open_model(source)
    card = model.card
    roles = {role for label in card.labels for role in label.roles}
    if len(card.channels) != 1 or card.spacing_mm is None or roles.isdisjoint(_ROLES):
        raise ModelError(
            f"{model.folder} is no anatomy model. That needs one channel, and labels named GM, WM, "
            "CSF, Left-Hippocampus or Right-Hippocampus. Use `brainlens predict` for other models."
        )
    return model


def _judge_contrast(scans: list[Scan]) -> dict[str, Scan] | None:
    # Few studies need it, and it would slow the start of all.
    from brainlens.tasks.glioma import judge_contrast

    return judge_contrast(scans)


def _role_maps(prediction: Prediction, model: Model, t1: Scan) -> dict[str, Image]:
    thick = t1.image.grid.spacing_mm.max() > quality.COARSE_VOXEL_MM
    maps = {
        role: prediction.by_role(model.card.labels, role)
        for role in (_TISSUES if thick else _ROLES)
    }
    return {role: image for role, image in maps.items() if image is not None}


def _masks(maps: dict[str, Image], grid: Grid) -> dict[str, Mask]:
    masks = {}
    for filename, names in MASKS.items():
        values = {role: value for value, role in enumerate(names, 1) if role in maps}
        if values:
            labels = most_likely_labels({value: maps[role] for role, value in values.items()}, grid)
            masks[filename] = Mask(labels, {value: names[role] for role, value in values.items()})
    return masks


def _measure(maps: dict[str, Image], has_skull: bool, corrected: dict[str, Mask]) -> Measurements:
    volumes = {role: volume_ml(image) for role, image in maps.items()}
    for filename, mask in corrected.items():
        for value, role in enumerate(MASKS[filename], 1):
            if value in mask.edited_labels:
                volumes[role] = volume_ml(mask.image.with_data(mask.image.data == value))
    return _derived(volumes, has_skull)


def counted_volumes(measured: Measurements, masks: dict[str, Mask]) -> Measurements:
    """The volumes among `measured`, with those of these masks counted from their voxels."""
    names = {
        role: f"{role}_matter_ml" if role in ("gray", "white") else f"{role}_ml" for role in _ROLES
    }
    volumes = {role: measured[name] for role, name in names.items() if measured[name] is not None}
    for filename, mask in masks.items():
        for value, role in enumerate(MASKS[filename], 1):
            if role in volumes:
                volumes[role] = volume_ml(mask.image.with_data(mask.image.data == value))
    derived = _derived(volumes, measured["intracranial_ml"] is not None)
    return {name: derived[name] for name in measured}


def _derived(volumes: dict[str, float], has_skull: bool) -> Measurements:
    def total(*roles: str) -> float | None:
        return (
            round(sum(volumes[role] for role in roles), 3) if volumes.keys() >= {*roles} else None
        )

    left, right = map(total, _HIPPOCAMPI)
    asymmetry = None if left is None or right is None else asymmetry_pct(left, right)
    return {
        "gray_matter_ml": total("gray"),
        "white_matter_ml": total("white"),
        "csf_ml": total("csf"),
        "brain_ml": total("gray", "white"),
        "intracranial_ml": total(*_TISSUES) if has_skull else None,
        "hippocampus_left_ml": left,
        "hippocampus_right_ml": right,
        "hippocampus_asymmetry_pct": None if asymmetry is None else round(asymmetry, 2),
    }


def _volume_concerns(volumes: dict[str, float]) -> Iterator[Concern]:
    if volumes.keys() >= {"gray", "white"}:
        white_share = volumes["white"] / max(volumes["gray"] + volumes["white"], 1)
        if not 0.2 < white_share < 0.6:
            yield "fail", "The shares of gray and white matter are not those of a brain."
        elif not 0.3 < white_share < 0.5:
            yield "check", "The shares of gray and white matter are unusual."
    for role, name in _HIPPOCAMPI.items():
        if role in volumes and not 1.5 < volumes[role] < 6.5:
            yield "check", f"The {name.lower()} has an unusual size, and may be wrongly outlined."
    if volumes.keys() >= _HIPPOCAMPI.keys():
        asymmetry = asymmetry_pct(*(volumes[role] for role in _HIPPOCAMPI))
        if abs(asymmetry or 0) > 25:
            yield "check", "The hippocampi differ by over 25%, from disease or a wrong outline."


def _layout(has_skull: bool, note: str) -> Layout:
    fluid = (
        "Ventricles and around the brain"
        if has_skull
        else "Without all of the fluid near the skull"
    )
    remarks = {
        "gray_matter": "Cortex, deep nuclei and cerebellar cortex",
        "white_matter": "With the brainstem",
        "csf": fluid,
        "brain": "Gray plus white matter",
        "intracranial": "Brain plus CSF" if has_skull else "Needs a scan with the skull",
    }
    rows = {f"{name}_ml": (title, remarks.get(name, "")) for name, title in TITLES.items()}
    rows["hippocampus_asymmetry_pct"] = (
        "Hippocampal asymmetry",
        "Positive when the left is larger",
    )
    return Layout("Tissues and hippocampi", rows, [note] if note else [], context_mm=12)
