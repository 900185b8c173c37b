"""`glioma`: tumor regions and lesions from any set of sequences with a FLAIR or a T1c."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from brainlens.errors import InputError, ModelError
from brainlens.image.image import Image
from brainlens.io.roles import ENHANCING, TUMOR_CORE, TUMOR_REGIONS, WHOLE_TUMOR, shown_regions
from brainlens.io.scans import Scan, ScanSource
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import StudySource
from brainlens.io.studies import load_study
from brainlens.methods.multiseq.survey import Study, examine, survey
from brainlens.methods.registry import run_on_study
from brainlens.models.model import Model, ModelSource, open_model, shipped_model
from brainlens.results.figures import Figure, Table
from brainlens.results.masks import Mask
from brainlens.results.quality import Quality
from brainlens.results.report import Layout
from brainlens.results.result import Measurements, Result
from brainlens.tasks import impact, quality, study_quality
from brainlens.tasks.impact import MASK_FILE, across

BRAIN_FILE = "glioma_brain.nii.gz"
# How much likelier contrast agent must look: in a lone T1, and in one of two than in the other.
_LONE_ODDS, _PAIR_ODDS = 10, 5
_MEASUREMENTS = (*(f"{region}_ml" for region in TUMOR_REGIONS), "lesions")


def glioma(
    folder: StudySource | None = None,
    *,
    t1: ScanSource | None = None,
    t1c: ScanSource | None = None,
    t2: ScanSource | None = None,
    flair: ScanSource | None = None,
    model: ModelSource | None = None,
    series: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Result:
    """Outline and measure the gliomas in one study: a folder, a zip, or sequences given by name.

    It needs a FLAIR or a contrast T1, skull on or off. What the sequences cannot show is None.
    A study that cannot be judged gives the verdict `fail` and no numbers, unless `force` is set.
    """
    chosen = glioma_model(model)
    named = {"T1c": t1c, "FLAIR": flair, "T2": t2, "T1": t1}
    scans = load_study(folder, named, Path(series) if series else None, judge_contrast)
    if not scans.keys() & {"T1c", "FLAIR"}:
        raise InputError(
            f"glioma needs a FLAIR or a contrast T1, and {folder or 'the command'} has "
            f"{' and '.join(scans) or 'no sequence that was recognized'}. Name the files with "
            "--flair and --t1c, or correct the list from `brainlens info PATH --write series.csv`."
        )
    concerns, study = study_quality.judge_study(scans, shipped_model("glioma"))
    verdict = Quality.from_concerns([*concerns, *quality.model_concerns(chosen.card)])
    result = Result(
        task="glioma",
        scans={name.lower(): scan for name, scan in scans.items()},
        card=chosen.described(),
        quality=verdict,
        measurements=dict.fromkeys(_MEASUREMENTS),
        layout=Layout("Glioma"),
    )
    if study is None or (verdict.verdict == "fail" and not force):
        return result
    return _outlined(result, chosen, study, scans, named=t1c is not None)


def glioma_model(source: ModelSource | None) -> Model:
    model = shipped_model("glioma") if source is None else open_model(source)
    roles = {role for label in model.card.labels for role in label.roles}
    if model.card.spacing_mm is None or roles.isdisjoint(TUMOR_REGIONS):
        raise ModelError(
            f"{model.folder} is no glioma model. That needs labels named necrosis, edema and "
            'enhancing, or "whole tumor". Use `brainlens predict` for other models.'
        )
    return model


def judge_contrast(scans: list[Scan]) -> dict[str, Scan] | None:
    """Tell from the images which of one or two T1 series has contrast agent."""
    model, odds = shipped_model("glioma"), []
    for scan in scans:
        unfit = [*study_quality.scan_concerns({"T1": scan})]
        study = None if unfit else survey(model, {"T1c": scan.image})
        odds.append(
            study_quality.contrast_odds(examine(model, study.series["T1c"])) if study else 0
        )
    if len(scans) == 1:
        return {"T1c" if odds[0] > _LONE_ODDS else "T1": scans[0]}
    plain, enhanced = np.argsort(odds)
    clear = odds[enhanced] > max(_PAIR_ODDS * odds[plain], 1) and odds[plain] < _LONE_ODDS
    return {"T1c": scans[enhanced], "T1": scans[plain]} if clear else None


def _outlined(
    result: Result, model: Model, study: Study, scans: dict[str, Scan], *, named: bool
) -> Result:
    prediction = run_on_study(model, study)
    used = study.series.keys() & map(sequence_from_name, model.card.channels)
    known = [x for x in shown_regions(used) if any(x in label.roles for label in model.card.labels)]
    if not known:
        raise InputError(f"The model {model.card.name} can show nothing from these sequences.")
    reference = next(iter(study.series.values()))
    drawn_as = {region: impact.DRAWN_AS[region] for region in known}
    labels = prediction.region_map(model.card.labels, drawn_as, reference.scan.grid)
    names = {value: impact.LABELS[value] for value in sorted(drawn_as.values())}
    if TUMOR_CORE not in known and WHOLE_TUMOR in known:
        names[impact.DRAWN_AS[WHOLE_TUMOR]] = impact.TITLES[WHOLE_TUMOR]
    masks = {MASK_FILE: Mask(labels, names)}

    def measure(masks: dict[str, Mask]) -> Measurements:
        mask = masks[MASK_FILE].image
        trimmed = mask.trimmed()
        lesions = list(impact.describe_lesions(trimmed, known, study.template_to_world))
        slices = {"tumor_slices": impact.marked_slices(mask)} if prediction.texture else {}
        return {**impact.region_volumes(trimmed, known), "lesions": lesions, **slices}

    def figures(saved: Result) -> list[Figure]:
        mask = saved.masks[MASK_FILE].image
        table = _lesion_table(saved.measurements)
        return [table, *impact.texture_figures(reference.scan, mask, prediction.texture)]

    layout = Layout(
        title="Glioma",
        rows=_rows(known),
        notes=list(_notes(study, scans, named=named)),
        context_mm=6,
        region=study.brain,
        backdrops={name: study.series[name].scan for name in list(study.series)[:2]},
        figures=figures,
        listed=("lesions", "tumor_slices"),
    )
    brain = Image((reference.image * reference.seen * 60).astype(np.uint8), study.brain.affine)
    return replace(
        result,
        measurements=measure(masks),
        layout=layout,
        masks=masks,
        remeasure=measure,
        images={BRAIN_FILE: brain},
    )


def _rows(known: list[str]) -> dict[str, tuple[str, str]]:
    remarks = {
        WHOLE_TUMOR: ("Core and edema", "FLAIR or T2"),
        TUMOR_CORE: ("Enhancing, necrotic and solid tumor", "contrast T1"),
        ENHANCING: ("", "contrast T1"),
    }
    rows = {
        f"{region}_ml": (impact.TITLES[region], remark if region in known else f"Needs a {needed}")
        for region, (remark, needed) in remarks.items()
    }
    return rows | {"tumor_slices": ("Slices with tumor", "")}


def _lesion_table(measurements: Measurements) -> Table:
    rows = [
        {
            "Side": lesion["side"] + ", crosses the midline" * lesion["crosses_midline"],
            "Volume, mL": lesion["volume_ml"],
            "Diameters, mm": across(lesion["diameters_mm"]),
            "Core, mL": lesion["tumor_core_ml"],
            "Enhancing, mL": lesion["enhancing_ml"],
            "Enhancing diameters, mm": across(lesion["enhancing_diameters_mm"]),
        }
        for lesion in measurements["lesions"]
    ]
    return Table("Lesions", rows)


def _notes(study: Study, scans: dict[str, Scan], *, named: bool) -> Iterator[str]:
    reference = next(iter(study.series))
    if "T1c" in scans and scans["T1c"].sequence == "T1" and not named:
        yield f"{scans['T1c'].name} was judged from the image to be the T1 with contrast agent."
    for name, series in study.series.items():
        if series.moved and (moved := series.alignment):
            yield (
                f"The {name} was aligned to the {reference}: the head had moved by "
                f"{moved.shift_mm:.1f} mm and turned by {moved.degrees:.1f}°."
            )
        elif not series.scan.grid.matches(study.series[reference].scan.grid):
            yield f"The {name} lies on another grid, and was aligned to the {reference}."
    if "T1c" in scans and "T1" not in study.series:
        yield "Without a T1 from before the contrast agent, blood can pass for enhancing tumor."
