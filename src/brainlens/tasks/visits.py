"""The visits that `compare` works on, from scans, studies or saved results."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from brainlens.errors import BrainlensError, InputError
from brainlens.image.image import Image
from brainlens.io.roles import TUMOR_REGIONS
from brainlens.io.scans import DicomHeaders, ScanSource
from brainlens.io.series import channel_files, open_series, sequence_of_file
from brainlens.io.volumes import only_volume, read_volumes
from brainlens.results.folders import read_cases, read_records
from brainlens.results.masks import Mask, read_mask
from brainlens.results.result import FORMAT, Result
from brainlens.tasks import anatomy, impact
from brainlens.tasks.batch import Saved, run_each
from brainlens.tasks.glioma import BRAIN_FILE

TASKS = ("glioma", "anatomy")
TISSUE_FILE = "tissue_dseg.nii.gz"
MAX_VISITS = 100
VisitSource = ScanSource | Result
_LABELS = {impact.MASK_FILE: impact.LABELS} | {
    name: dict(enumerate(roles.values(), 1)) for name, roles in anatomy.MASKS.items()
}
# How a T1 shows background, gray matter, white matter and fluid.
_T1_LEVELS = np.array([0, 42, 60, 15], np.uint8)


@dataclass(frozen=True)
class Visit:
    name: str
    record: dict[str, Any]  # Its `<task>.json`.
    masks: dict[str, Mask]
    brain: Image | None  # What it is aligned by. None if it was not measured.
    dicom: DicomHeaders | None = None

    @property
    def date(self) -> str | None:
        return next(
            filter(None, (x.get("study_date") for x in self.record["inputs"].values())), None
        )

    @property
    def regions(self) -> list[str]:
        """The tumor regions that its sequences can show."""
        return [x for x in TUMOR_REGIONS if self.record["measurements"].get(f"{x}_ml") is not None]


def common_task(sources: Sequence[VisitSource], series: Path | None) -> str:
    offers = [_tasks_of(source, series) for source in sources]
    for task in TASKS:
        if all(task in offered for offered in offers):
            return task
    raise InputError(
        "These visits have no task in common: some are for glioma and some for anatomy. "
        "Choose with --task, or leave the odd one out."
    )


def load_visits(
    sources: Sequence[VisitSource],
    task: str,
    measure: Callable[[Any], Result],
    keep: Path | None,
    *,
    dicom_seg: bool = False,
) -> list[Visit]:
    """Scans are measured. With `keep` they are saved there, and corrected masks there count."""
    paths = [
        Path(x) for x in sources if isinstance(x, str | os.PathLike) and not _saved_at(Path(x))
    ]
    measured: dict[Path, Visit] = {}
    outcomes = run_each(measure, paths, keep, dicom_seg=dicom_seg) if keep else ()
    for path, outcome in zip(paths, outcomes, strict=False):
        if not isinstance(outcome, Saved):
            raise outcome
        measured[path] = _from_result(outcome.result, outcome.folder.name)
    visits = []
    for source in sources:
        place = Path(source) if isinstance(source, str | os.PathLike) else None
        if place and (folder := _saved_at(place)):
            visits.append(_from_folder(folder, task))
        elif place in measured:
            visits.append(measured[place])
        else:
            result = source if isinstance(source, Result) else measure(source)
            if result.task != task:
                raise InputError(f"{result.case} is a result of {result.task}, not of {task}.")
            visits.append(_from_result(result, result.case))
    names = [visit.name for visit in visits]
    return [
        replace(visit, name=f"{visit.name}_{number}") if names.count(visit.name) > 1 else visit
        for number, visit in enumerate(visits, 1)
    ]


def _saved_at(path: Path) -> Path | None:
    """The case folder, for that folder, a file of its results, or an output folder of one case."""
    folder = path.parent if path.suffix == ".json" or path.name in _LABELS else path
    if not folder.is_dir():
        return None
    if read_records(folder):
        return folder
    if not (folder / "measurements.csv").is_file():
        return None
    cases = [case for case, records in read_cases(folder) if records.keys() & {*TASKS}]
    if len(cases) != 1:
        raise InputError(f"{path} holds {len(cases)} cases. Name each visit's own folder in it.")
    return cases[0]


def _tasks_of(source: VisitSource, series: Path | None) -> set[str]:
    if isinstance(source, Result):
        return {source.task}
    if isinstance(source, Image | SpatialImage):
        return {"anatomy"}
    path = Path(source)
    if folder := _saved_at(path):
        return {path.stem} if path.suffix == ".json" else set(read_records(folder))
    with open_series(path, series) as found:
        sequences = [x.sequence for x in found]
    sequences += map(sequence_of_file, channel_files(path))
    # Of two T1 series, one may have contrast agent without saying so.
    for_glioma = {*sequences} & {"T1c", "FLAIR"} or (sequences.count("T1") == 2 and path.is_dir())
    for_anatomy = "T1" in sequences or not for_glioma
    return {task for task, fits in zip(TASKS, (for_glioma, for_anatomy), strict=True) if fits}


def _from_result(result: Result, name: str) -> Visit:
    visit = _visit(name, result.to_dict(), result.masks, result.images.get(BRAIN_FILE))
    return replace(visit, dicom=next(iter(result.scans.values())).dicom)


def _from_folder(folder: Path, task: str) -> Visit:
    record = read_records(folder).get(task)
    if record is None:
        raise InputError(f"{folder} has no {task}.json.")
    if record["format"] != FORMAT:
        raise BrainlensError(f"{folder} needs a newer version of brainlens.")
    masks = {
        x: read_mask(folder / x, _LABELS[x], y) for x, y in record["masks"].items() if x in _LABELS
    }
    brain = None
    if impact.MASK_FILE in masks:
        if not (folder / BRAIN_FILE).is_file():
            raise InputError(f"{folder / BRAIN_FILE} is missing. Measure that visit again.")
        brain = only_volume(read_volumes(folder / BRAIN_FILE), BRAIN_FILE)
    return _visit(folder.resolve().name, record, masks, brain)


def _visit(name: str, record: dict[str, Any], masks: dict[str, Mask], brain: Image | None) -> Visit:
    if TISSUE_FILE in masks:
        tissues = masks[TISSUE_FILE].image
        brain = tissues.with_data(_T1_LEVELS[tissues.data])
    return Visit(name, record, masks, brain)
