"""Finding the series in a file, a folder or a zip."""

import json
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from importlib.resources.abc import Traversable
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.corrections import corrected_sequence, read_corrections
from brainlens.io.dicom import DicomSeries, find_dicom, is_phase
from brainlens.io.pictures import PICTURE_SUFFIXES, read_picture
from brainlens.io.sequences import sequence_from_name, sequence_from_tags
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES, read_volumes
from brainlens.io.zips import is_zip, unzip

FILE_SUFFIXES = (*NIBABEL_SUFFIXES, *ITK_SUFFIXES, *PICTURE_SUFFIXES)
CHANNEL_FILE = re.compile(r"(?P<case>.+)_(?P<channel>\d{4})")  # nnU-Net's names
_BIDS_NAME = re.compile(r"(?P<subject>sub-[^_]+)(_[a-z]+-[^_]+)*_(?P<suffix>[^_-]+)", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Series:
    """One image series, not yet read. `id` is what a `series.csv` knows it by."""

    id: str
    name: str
    source: Path | DicomSeries
    sequence: str | None
    description: str = ""
    derived: bool = False

    @property
    def is_picture(self) -> bool:
        return isinstance(self.source, Path) and self.source.name.lower().endswith(PICTURE_SUFFIXES)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """The DICOM tags, or the JSON sidecar beside a converted file."""
        if isinstance(self.source, DicomSeries):
            return self.source.tags
        return read_sidecar(self.source.with_name(f"{plain_name(self.source)}.json"))

    @property
    def patient(self) -> tuple[str, ...] | None:
        """Who it is of, where its tags or its BIDS name tell. Only for comparing."""
        if isinstance(self.source, DicomSeries):
            return self.source.patient[:3]
        match = _BIDS_NAME.fullmatch(plain_name(self.source))
        return (match["subject"],) if match else None

    @property
    def study_date(self) -> str | None:
        """In ISO 8601."""
        facts = self.facts
        day = str(facts.get("StudyDate") or facts.get("AcquisitionDateTime", ""))[:10]
        try:
            return date.fromisoformat(day).isoformat()
        except ValueError:  # Anonymizers leave all kinds of things here.
            return None

    def read(self) -> list[Image]:
        if isinstance(self.source, DicomSeries):
            return self.source.read(self.name)
        try:
            return [read_picture(self.source)] if self.is_picture else read_volumes(self.source)
        except InputError as error:
            # A file from a zip is named by its place in the zip.
            raise InputError(str(error).replace(str(self.source), self.name)) from error


@dataclass(frozen=True)
class Selection:
    """One study's series, picked out of a cohort. A task takes it in place of a folder."""

    name: str
    series: list[Series]
    corrected: bool = False  # Whether the user has said which T1 has contrast agent.

    def __str__(self) -> str:
        return self.name


StudySource = str | os.PathLike[str] | Selection


def as_study(source: StudySource) -> Path | Selection:
    return source if isinstance(source, Selection) else Path(source)


def plain_name(path: Path | Selection) -> str:
    """The name less its extension."""
    if isinstance(path, Selection):
        return path.name
    if path.is_dir():
        return path.resolve().name
    if path.suffix.lower() == ".ima":
        return "dicom"  # Siemens begins these names with the patient's.
    for suffix in (*FILE_SUFFIXES, ".zip", ".dcm"):
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.name


@contextmanager
def open_series(path: Path | Selection, corrections: Path | None = None) -> Iterator[list[Series]]:
    """The series at `path`, readable until the block ends. `corrections` is a `series.csv`."""
    if isinstance(path, Selection):
        yield path.series
        return
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with tempfile.TemporaryDirectory(prefix="brainlens-") as scratch:
        found = _find(path, Path(scratch))
        if not found:
            empty = path.is_file() and not path.stat().st_size
            cause = "is empty" if empty else "holds no DICOM, NIfTI, MGZ, NRRD, MHA or picture"
            raise InputError(f"{path} {cause}.")
        yield _corrected(found, corrections) if corrections else found


def image_files(folder: Path) -> list[Path]:
    """The files under a folder that are volumes or pictures by their names."""
    return sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.name.lower().endswith(FILE_SUFFIXES)
        and path.suffix.lower() != ".img"  # Its .hdr stands for the pair.
        and path.is_file()
    )


def channel_files(path: Path | Selection) -> list[Path]:
    """All of a case's files, if this is one of them in nnU-Net's naming."""
    match = CHANNEL_FILE.fullmatch(plain_name(path))
    if not match or isinstance(path, Selection) or not path.is_file():
        return []
    ending = path.name[match.end() :]
    files = (path.with_name(f"{match['case']}_{number:04}{ending}") for number in count())
    return list(takewhile(Path.is_file, files))


def _find(path: Path, scratch: Path) -> list[Series]:
    root = scratch if is_zip(path) else path
    if root is scratch:
        unzip(path, scratch)
    if root.is_dir():
        files = [file_series(file, path / file.relative_to(root)) for file in image_files(root)]
        return files + [dicom_series(found, path) for found in find_dicom(root.rglob("*"))]
    if alone := find_dicom([path]):
        # One DICOM file stands for the whole series that lies beside it.
        beside = find_dicom(path.parent.iterdir())
        return [dicom_series(found, path) for found in beside if found.key == alone[0].key]
    return [file_series(path, path)] if path.name.lower().endswith(FILE_SUFFIXES) else []


def dicom_series(found: DicomSeries, shown: Path | str) -> Series:
    return Series(
        id=found.key,
        name=f"{shown} series {found.tags.get('SeriesNumber', '?')}",
        source=found,
        sequence=None if is_phase(found.tags) else sequence_from_tags(found.tags),
        description=str(found.tags.get("SeriesDescription", "")),
        derived="DERIVED" in found.tags.get("ImageType", []),
    )


def sequence_of_file(file: Path) -> str | None:
    name = plain_name(file)
    if match := CHANNEL_FILE.fullmatch(name):
        channels = _channel_names(file.absolute().parent.parent / "dataset.json")
        name = channels.get(int(match["channel"]), name)
    sequence = sequence_from_name(name)
    if (bids := _BIDS_NAME.fullmatch(name)) and sequence in ("T1", "T1c", "T2", "FLAIR"):
        # The suffix outranks a label that only names a protocol, as in acq-mprage_T2w.
        stated = sequence_from_name(bids["suffix"])
        return sequence if (stated, sequence) in (("T1", "T1c"), ("T2", "FLAIR")) else stated
    return sequence


def _channel_names(path: Path) -> dict[int, str]:
    if not path.is_file():
        return {}
    try:
        described = json.loads(path.read_bytes())
        # nnU-Net's first version calls them modalities.
        names = described.get("channel_names", described.get("modality", {}))
        return {int(number): str(name) for number, name in names.items()}
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} is not valid JSON with numbered channels: {error}") from error


def read_sidecar(path: Traversable) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def file_series(file: Path, shown: Path) -> Series:
    return Series(str(shown.resolve()), str(shown), file, sequence_of_file(file))


def _corrected(found: list[Series], corrections: Path) -> list[Series]:
    chosen = {key: corrected_sequence(row) for key, row in read_corrections(corrections).items()}
    if not any(series.id in chosen for series in found):
        log.warning("%s does not list %s, so it changes nothing there.", corrections, found[0].name)
    return [replace(s, sequence=chosen[s.id]) if s.id in chosen else s for s in found]
