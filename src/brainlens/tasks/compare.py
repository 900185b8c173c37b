"""`compare`: how a tumor or a brain changed over two or more visits."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from brainlens.errors import InputError
from brainlens.image.align import rigid_between
from brainlens.image.image import Grid, Image
from brainlens.image.register import Alignment, register_rigid
from brainlens.image.resample import place_labels, resample
from brainlens.io.roles import ENHANCING, TUMOR_CORE, WHOLE_TUMOR
from brainlens.io.scans import Scan
from brainlens.measure.change import Burden, change_pct, match_lesions, size_category
from brainlens.methods.multiseq.prepare import Head, find_head
from brainlens.models.model import ModelSource, shipped_model
from brainlens.results.masks import Mask
from brainlens.results.quality import Concern, Quality
from brainlens.results.result import Measurements, Result
from brainlens.tasks import impact
from brainlens.tasks.anatomy import anatomy, anatomy_model, counted_volumes
from brainlens.tasks.compare_layout import comparison_layout
from brainlens.tasks.glioma import glioma, glioma_model
from brainlens.tasks.visits import (
    MAX_VISITS,
    TASKS,
    TISSUE_FILE,
    Visit,
    VisitSource,
    common_task,
    load_visits,
)

_REGIONS = {"enhancing": ENHANCING, "core": TUMOR_CORE, "whole": WHOLE_TUMOR}
_BRAIN = "brain"
_SAME_HEAD_INFORMATION = 0.4
_PROGRESSION_PCT = 40


@dataclass(frozen=True)
class _Placed:
    """A visit, and where its head lies from the baseline's."""

    visit: Visit
    head: Head
    alignment: Alignment | None

    def moved(self, image: Image) -> Image:
        return self.alignment.place(image) if self.alignment else image


def compare(
    *visits: VisitSource | Sequence[VisitSource],
    baseline: int | str | os.PathLike[str] | None = None,
    region: str = "enhancing",
    task: str | None = None,
    model: ModelSource | None = None,
    series: str | os.PathLike[str] | None = None,
    force: bool = False,
    keep: str | os.PathLike[str] | None = None,
    dicom_seg: bool = False,
) -> Result:
    """Compare visits of one patient. Each is a scan, a study, a `Result` or its saved folder.

    They are ordered by study date if all have one, else as given. `baseline` is a visit as
    given, its name, or its place in that order from 1. `region` is enhancing, core or whole.
    With `keep`, the visits that have to be measured are saved in that folder, as `dicom_seg` says.
    """
    sources: list[Any] = [
        x for visit in visits for x in (visit if isinstance(visit, list | tuple) else [visit])
    ]
    if not 2 <= len(sources) <= MAX_VISITS:
        raise InputError(f"compare takes 2 to {MAX_VISITS} visits, and got {len(sources)}.")
    asked = _REGIONS.get(region.lower(), region.lower())
    if asked not in _REGIONS.values() or task not in (None, *TASKS):
        raise InputError(
            f"--region is one of {', '.join(_REGIONS)}, and --task {' or '.join(TASKS)}."
        )
    task = task or common_task(sources, Path(series) if series else None)
    verb, open_for_task = (glioma, glioma_model) if task == "glioma" else (anatomy, anatomy_model)
    measure = partial(verb, model=open_for_task(model), series=series, force=force)
    given = load_visits(sources, task, measure, Path(keep) if keep else None, dicom_seg=dicom_seg)
    dated = all(visit.date for visit in given)
    ordered = sorted(given, key=lambda visit: visit.date or "") if dated else given
    start = _baseline_index(baseline, ordered, dict(zip(map(id, given), sources, strict=True)))

    volumes = _volumes(ordered, task)
    placed = _align(ordered[start:])
    concerns = [*_visit_concerns(ordered[start:]), *_alignment_concerns(placed)]
    if not placed and Quality.from_concerns(concerns).verdict != "fail":
        concerns.append(
            ("fail", "The visits cannot be aligned: a mask does not show a whole brain.")
        )
    names = [name.removesuffix("_ml") for name in volumes[start]]
    measurements: Measurements = {f"{name}_change_pct": None for name in names}
    measurements |= dict.fromkeys(("new_lesion_count", "category", "region", "lesions", "visits"))
    masks, reason = {}, ""
    if placed and (force or Quality.from_concerns(concerns).verdict != "fail"):
        for name in names:
            change = change_pct(volumes[start][f"{name}_ml"], volumes[-1][f"{name}_ml"])
            measurements[f"{name}_change_pct"] = None if change is None else round(change, 2)
        rows = [
            {"name": x.name, "date": x.date, "baseline": x is ordered[start], **found}
            | {"edited": any(mask.edited for mask in x.masks.values()), "category": None}
            for x, found in zip(ordered, volumes, strict=True)
        ]
        measurements["visits"] = rows
        if shown := _shown_region(placed, task, asked):
            burdens, grid = _burdens(placed, shown, volumes[start:])
            masks["change_dseg.nii.gz"] = _change_map(burdens, grid)
            measurements["region"] = shown
            if task == "glioma":
                measurements |= _lesion_changes(burdens, placed[0].head)
            if shown == asked:
                for count, row in enumerate(rows[start + 1 :], 2):
                    row["category"], reason = size_category(burdens[:count])
                measurements["category"] = rows[-1]["category"]
        concerns += _region_concerns(measurements)
    card = ordered[start].record["model"]
    notes = shipped_model(task).card.notes if card["sha256"] == shipped_model(task).sha256 else []
    pictured = {x.visit.name: x.moved(x.head.image) for x in placed[-1:] + placed[:1]}
    return Result(
        task="compare",
        scans=_scans(ordered, start),
        card=card | {"notes": notes},
        quality=Quality.from_concerns(concerns),
        measurements=measurements,
        layout=comparison_layout(task, asked, reason, pictured, dated=dated),
        masks=masks,
        drawn_on=ordered[start].dicom,
        rests_on_edits=any(mask.edited for visit in ordered for mask in visit.masks.values()),
    )


def _baseline_index(
    baseline: int | str | os.PathLike[str] | None, visits: list[Visit], sources: dict[int, Any]
) -> int:
    if baseline is None:
        return 0
    typed, paths = str(baseline), [sources[id(visit)] for visit in visits]
    spellings = [
        [
            isinstance(x, str | os.PathLike) and Path(x).resolve() == Path(typed).resolve()
            for x in paths
        ],
        [visit.name == typed for visit in visits],
        [visit.date == typed for visit in visits],
        [str(number) == typed for number in range(1, len(visits) + 1)],
    ]
    index = next((found.index(True) for found in spellings if any(found)), len(visits))
    if index >= len(visits) - 1:
        raise InputError(
            "--baseline must be a visit before the last one, by path, name, date or place from 1. "
            f"In order, they are: {', '.join(visit.name for visit in visits)}."
        )
    return index


def _volumes(visits: list[Visit], task: str) -> list[dict[str, float | None]]:
    """From the masks as they are now, so that a correction counts without another run."""
    # A count of voxels differs a little from a sum of probabilities, so all visits get the same.
    edited = {name for visit in visits for name, mask in visit.masks.items() if mask.edited}
    volumes = []
    for visit in visits:
        found = {k: v for k, v in visit.record["measurements"].items() if k.endswith("_ml")}
        if task == "glioma" and visit.masks:
            found |= impact.region_volumes(visit.masks[impact.MASK_FILE].image, visit.regions)
        elif masks := {name: mask for name, mask in visit.masks.items() if name in edited}:
            found = counted_volumes(found, masks)
        volumes.append(found)
    return volumes


def _align(visits: list[Visit]) -> list[_Placed]:
    """Nothing, unless every visit has a brain to align."""
    placed: list[_Placed] = []
    for visit in visits:
        head = find_head(shipped_model("glioma"), visit.brain) if visit.brain else None
        if head is None:
            return []
        alignment = None
        if placed:
            fixed = placed[0].head
            guess = rigid_between(fixed.found.template_to_world, head.found.template_to_world)
            points_mm = fixed.found.inside.above(0.5).points_mm()
            alignment = register_rigid(fixed.image, head.image, points_mm, [guess])
        placed.append(_Placed(visit, head, alignment))
    return placed


def _shown_region(placed: list[_Placed], task: str, asked: str) -> str | None:
    """The change map falls back on another region, though the category does not."""
    if task == "anatomy":
        return _BRAIN
    shared = (x for x in (asked, *impact.VALUES) if all(x in one.visit.regions for one in placed))
    return next(shared, None)


def _burdens(
    placed: list[_Placed], region: str, volumes: list[dict[str, float | None]]
) -> tuple[list[Burden], Grid]:
    """Each visit's region on one window of the baseline's grid, and that grid."""
    file, values = (
        (TISSUE_FILE, [1, 2]) if region == _BRAIN else (impact.MASK_FILE, impact.VALUES[region])
    )
    grid = placed[0].visit.masks[file].image.grid
    filled = impact.VALUES[TUMOR_CORE] if region == ENHANCING else values

    def marked(one: _Placed, wanted: list[int]) -> Image:
        labels = one.visit.masks[file].image.trimmed()
        return one.moved(labels.with_data(np.isin(labels.data, wanted)).trimmed())

    regions, bulks = [marked(x, values) for x in placed], [marked(x, filled) for x in placed]
    corners = [x.grid.corners_mm for x in regions if x.data.any()] or [grid.corners_mm[:1]]
    window = grid.around(np.vstack(corners), 4)
    burdens = []
    for mask, bulk, found in zip(regions, bulks, volumes, strict=True):
        inside = Image(resample(mask, window).data >= 0.5, window.affine)
        solid = inside.data if filled is values else resample(bulk, window).data >= 0.5
        burdens.append(Burden(inside, solid, found[f"{region}_ml"] or 0))
    return burdens, grid


def _change_map(burdens: list[Burden], grid: Grid) -> Mask:
    before, after = burdens[0].mask, burdens[-1].mask
    values = np.array([0, 3, 2, 1], np.uint8)[before.data + 2 * after.data.astype(np.uint8)]
    return Mask(place_labels(before.with_data(values), grid), {1: "Kept", 2: "Gained", 3: "Lost"})


def _lesion_changes(burdens: list[Burden], head: Head) -> Measurements:
    lesions = [
        {
            "status": lesion.status,
            "side": impact.side_of(lesion.center_mm, head.found.template_to_world)[0],
            "baseline_ml": round(lesion.before_ml, 3),
            "volume_ml": round(lesion.after_ml, 3),
            "baseline_diameters_mm": lesion.before[0].rounded(),
            "diameters_mm": lesion.after[0].rounded(),
            "measurable": lesion.after[0].measurable,
            "center_mm": lesion.center_mm.round(1).tolist(),
        }
        for lesion in match_lesions(burdens[0], burdens[-1])
    ]
    return {"lesions": lesions, "new_lesion_count": sum(x["status"] == "new" for x in lesions)}


def _visit_concerns(visits: list[Visit]) -> Iterator[Concern]:
    for visit in visits:
        found = visit.record["quality"]
        yield from ((found["verdict"], f"{visit.name}: {reason}") for reason in found["reasons"])
    if len({visit.record["model"]["sha256"] for visit in visits}) > 1:
        yield "check", "The visits were outlined by different models, which alone changes volumes."
    if len({frozenset(visit.record["inputs"]) for visit in visits}) > 1:
        yield "check", "The visits have different sequences, which alone can change volumes."


def _alignment_concerns(placed: list[_Placed]) -> Iterator[Concern]:
    for one in placed:
        if one.alignment and one.alignment.information < _SAME_HEAD_INFORMATION:
            yield (
                "check",
                f"{one.visit.name} matches the baseline poorly. It may be of another patient.",
            )


def _region_concerns(measurements: Measurements) -> Iterator[Concern]:
    """A glioma that does not enhance can grow unseen by the default region."""
    growth = measurements.get("whole_tumor_change_pct") or 0
    if measurements["category"] not in (None, "progression") and growth >= _PROGRESSION_PCT:
        yield (
            "check",
            f"The whole tumor grew by {growth:.0f}%. See its category with --region whole.",
        )


def _scans(visits: list[Visit], start: int) -> dict[str, Scan]:
    """What the result says of its inputs. The set of visits gives it its folder."""
    case = f"{visits[start].name}_to_{visits[-1].name}"
    places = [x["place_sha256"] or x["sha256"] for v in visits for x in v.record["inputs"].values()]
    place = hashlib.sha256(repr([start, places]).encode()).hexdigest()
    blank = Image(np.zeros((1, 1, 1), np.uint8), np.eye(4))
    return {
        f"visit {number}": Scan(case, x.brain or blank, x.name, place, study_date=x.date)
        for number, x in enumerate(visits, 1)
    }
