"""Finding the series in a file, a folder or a zip."""

import json
import logging
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.dicom import DicomSeries, find_dicom, is_phase
from brainlens.io.pictures import PICTURE_SUFFIXES, read_picture
from brainlens.io.sequences import SEQUENCES, sequence_from_name, sequence_from_tags
from brainlens.io.tables import read_table
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES, read_volumes

MAX_UNZIPPED_BYTES = 4 * 10**9
MAX_ZIPPED_FILES = 100_000
FILE_SUFFIXES = (*NIBABEL_SUFFIXES, *ITK_SUFFIXES, *PICTURE_SUFFIXES)
CHANNEL_FILE = re.compile(r"(?P<case>.+)_(?P<channel>\d{4})")  # nnU-Net's names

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

    @property
    def study_date(self) -> str | None:
        """In ISO 8601, from the DICOM tags or the JSON sidecar beside a converted file."""
        if isinstance(self.source, DicomSeries):
            facts = self.source.tags
        else:
            facts = _read_sidecar(self.source.with_name(f"{plain_name(self.source)}.json"))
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


def plain_name(path: Path) -> str:
    """The name less its extension."""
    if path.is_dir():
        return path.resolve().name
    if path.suffix.lower() == ".ima":
        return "dicom"  # Siemens begins these names with the patient's.
    for suffix in (*FILE_SUFFIXES, ".zip", ".dcm"):
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.name


@contextmanager
def open_series(path: Path, corrections: Path | None = None) -> Iterator[list[Series]]:
    """The series at `path`, readable until the block ends. `corrections` is a `series.csv`."""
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


def channel_files(path: Path) -> list[Path]:
    """All of a case's files, if this is one of them in nnU-Net's naming."""
    match = CHANNEL_FILE.fullmatch(plain_name(path))
    if not match or not path.is_file():
        return []
    ending = path.name[match.end() :]
    files = (path.with_name(f"{match['case']}_{number:04}{ending}") for number in count())
    return list(takewhile(Path.is_file, files))


def _find(path: Path, scratch: Path) -> list[Series]:
    root = _unzip(path, scratch) if path.is_file() and path.suffix.lower() == ".zip" else path
    if root.is_dir():
        files = [_file_series(file, path / file.relative_to(root)) for file in image_files(root)]
        return files + [_dicom_series(found, path) for found in find_dicom(root.rglob("*"))]
    if alone := find_dicom([path]):
        # One DICOM file stands for the whole series that lies beside it.
        beside = find_dicom(path.parent.iterdir())
        return [_dicom_series(found, path) for found in beside if found.key == alone[0].key]
    return [_file_series(path, path)] if path.name.lower().endswith(FILE_SUFFIXES) else []


def _dicom_series(found: DicomSeries, shown: Path) -> Series:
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
    described = file.absolute().parent.parent / "dataset.json"
    if (match := CHANNEL_FILE.fullmatch(name)) and described.is_file():
        try:
            channels = json.loads(described.read_bytes()).get("channel_names", {})
        except ValueError as error:
            raise InputError(f"{described} is not valid JSON: {error}") from error
        name = channels.get(str(int(match["channel"])), name)
    return sequence_from_name(name)


def _read_sidecar(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _file_series(file: Path, shown: Path) -> Series:
    return Series(str(shown.resolve()), str(shown), file, sequence_of_file(file))


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if size > MAX_UNZIPPED_BYTES or len(members) > MAX_ZIPPED_FILES:
                raise InputError(
                    f"{path} unpacks to {size:,} bytes in {len(members):,} files. The limit is "
                    f"{MAX_UNZIPPED_BYTES:,} bytes and {MAX_ZIPPED_FILES:,} files."
                )
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{path} cannot be unzipped: {error}") from error
    return folder


def _corrected(found: list[Series], corrections: Path) -> list[Series]:
    spellings = {sequence.lower(): sequence for sequence in SEQUENCES}
    chosen = {}
    for key, row in read_table(corrections).items():
        typed = row.get("sequence", "")
        if typed and typed.lower() not in spellings:
            raise InputError(
                f"{corrections}: {typed!r} is not a sequence. "
                f"Use one of {', '.join(SEQUENCES)}, or leave the cell empty."
            )
        chosen[key] = spellings.get(typed.lower())
    if not any(series.id in chosen for series in found):
        log.warning("%s does not list %s, so it changes nothing there.", corrections, found[0].name)
    return [replace(s, sequence=chosen[s.id]) if s.id in chosen else s for s in found]
