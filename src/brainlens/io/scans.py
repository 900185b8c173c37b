"""Choosing and loading the one scan that a task needs from what the user gave."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.dicom import DicomSeries
from brainlens.io.pictures import read_slice
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import Selection, Series, as_study, open_series, plain_name
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES, from_nibabel, only_volume

ScanSource = str | os.PathLike[str] | SpatialImage | Image
# Reads the headers of a DICOM series again, for a segmentation that refers to it.
DicomHeaders = Callable[[], list[Any]]


@dataclass(frozen=True)
class Scan:
    case: str
    image: Image
    name: str  # The file or series, without the folders above it, which may name the patient.
    place_sha256: str | None = None  # Identifies where it was read from.
    sequence: str | None = None
    is_picture: bool = False
    study_date: str | None = None
    # What a DICOM slice says of itself: its pixels' width and height, and its kind of scanner.
    pixel_mm: tuple[float, float] | None = None
    modality: str | None = None
    dicom: DicomHeaders | None = None
    note: str = ""  # How it was chosen, where the report should say so.
    patient: tuple[str, ...] | None = field(default=None, repr=False)  # As `Series.patient`.

    @cached_property
    def sha256(self) -> str:
        """Identifies the voxels and their place, so that a renamed file is known again."""
        digest = hashlib.sha256(np.ravel(self.image.data, "F").data)
        digest.update(self.image.affine.astype(np.float32).tobytes())
        return digest.hexdigest()


# Given the series named T1 where none is named T1c, it says which is which, if it can tell.
ContrastJudge = Callable[[list[Scan]], dict[str, Scan] | None]


def load_scans(
    source: ScanSource | Selection,
    wanted: list[str],
    series: Path | None = None,
    judge: ContrastJudge | None = None,
) -> list[Scan]:
    """One scan for each wanted sequence. A lone series is taken whatever it is called."""
    if isinstance(source, Image | SpatialImage):
        if len(wanted) > 1:
            raise InputError(f"One image was given, and the model needs {', '.join(wanted)}.")
        return [_from_memory(source)]
    path = as_study(source)
    with open_series(path, series) as found:
        usable = [s for s in found if s.sequence != "localizer" and not s.is_picture]
        unnamed = len(usable) == 1 and usable[0].sequence is None
        if len(wanted) == 1 and (len(found) == 1 or unnamed):
            return [load_series((usable or found)[0], path)]
        plain = candidates(found, "T1")
        unsure = wanted == ["T1"] and len(plain) == 2 and not candidates(found, "T1c")
        if judge and unsure and not is_corrected(path, series):
            check_one_patient(plain, path)
            if judged := judge([load_series(one, path) for one in plain]):
                note = f"{judged['T1c'].name} was judged from the image to have contrast agent."
                return [replace(judged["T1"], note=f"{note} The other T1 was measured.")]
        chosen = [choose_series(found, name, path) for name in wanted]
        check_one_patient(chosen, path)
        return [load_series(one, path) for one in chosen]


def is_corrected(path: Path | Selection, corrections: Path | None) -> bool:
    return corrections is not None or (isinstance(path, Selection) and path.corrected)


def check_one_patient(chosen: Iterable[Series], path: Path | Selection) -> None:
    """Refuse series that would be measured together, and are known to be of two patients.

    A cohort's plan has settled that for its selections.
    """
    if isinstance(path, Path) and _are_several(series.patient for series in chosen):
        raise InputError(
            f"{path} holds scans of several patients. Use `brainlens run` for a cohort."
        )


def check_named_patients(scans: Mapping[str, Scan]) -> None:
    """The same for scans by sequence, which may each come from a place of its own."""
    for first, second in combinations(scans, 2):
        if _are_several([scans[first].patient, scans[second].patient]):
            raise InputError(
                f"By their tags or BIDS names, the {first} and the {second} are of different "
                "patients. If they are of one, convert or rename the files."
            )


def _are_several(patients: Iterable[tuple[str, ...] | None]) -> bool:
    # A name from DICOM cannot be compared with one from BIDS.
    kinds = [len(patient) for patient in {*patients} if patient]
    return len(kinds) > len({*kinds})


def load_picture(source: str | os.PathLike[str] | np.ndarray | Image) -> Scan:
    """One slice. An array is (rows, columns), or that with colours last."""
    if isinstance(source, np.ndarray | Image):
        rows = source if isinstance(source, np.ndarray) else source.data.swapaxes(0, 1)
        if rows.ndim not in (2, 3) or not rows.size or np.atleast_3d(rows).shape[2] > 4:
            raise InputError(
                f"A picture has rows, columns and up to 4 colours, and this is {rows.shape}."
            )
        gray = np.atleast_3d(rows)[:, :, :3].mean(2).T[:, :, None]
        return Scan("picture", Image(gray, np.eye(4)), "picture", is_picture=True)
    path = Path(source)
    if not path.is_file():
        raise InputError(f"{path} {'holds no pictures' if path.exists() else 'does not exist'}.")
    if path.name.lower().endswith((*NIBABEL_SUFFIXES, *ITK_SUFFIXES, ".zip")):
        raise InputError(f"{path} is no single slice. For a 3-D study, use `brainlens glioma`.")
    image, tags = read_slice(path)
    spacing = np.array(tags.get("PixelSpacing", ()), float)
    name = plain_name(path)
    if path.suffix.lower() == ".ima":
        name += f"_series{tags.get('SeriesNumber', 0)}_image{tags.get('InstanceNumber', 0)}"
    return Scan(
        case=name,
        image=image,
        name=name,
        place_sha256=hashlib.sha256(os.fsencode(path.resolve())).hexdigest(),
        is_picture=True,
        pixel_mm=(spacing[1], spacing[0]) if spacing.shape == (2,) and spacing.min() > 0 else None,
        modality=tags.get("Modality"),
    )


def load_series(series: Series, path: Path | Selection) -> Scan:
    return scan_of(series, path, only_volume(series.read(), series.name))


def scan_of(series: Series, path: Path | Selection, image: Image) -> Scan:
    """An image that was read or derived from a series at `path`."""
    case = plain_name(path)
    place = path.resolve() if isinstance(path, Path) else path
    is_dicom = isinstance(series.source, DicomSeries)
    return Scan(
        case=case,
        image=image,
        name=case + series.name.removeprefix(str(path)),
        place_sha256=hashlib.sha256(os.fsencode(f"{place} {series.id}")).hexdigest(),
        sequence=series.sequence,
        is_picture=series.is_picture,
        study_date=series.study_date,
        dicom=partial(dicom_headers, place, series.id) if is_dicom else None,
        patient=series.patient if isinstance(path, Path) else None,
    )


def dicom_headers(path: Path | Selection, series_id: str) -> list[Any]:
    with open_series(path) as found:
        for series in found:
            if series.id == series_id and isinstance(series.source, DicomSeries):
                return series.source.headers()
    raise InputError("its DICOM series is gone")


def _from_memory(source: Image | SpatialImage) -> Scan:
    if isinstance(source, Image):
        return Scan("scan", source, "scan")
    filename = source.get_filename()
    case = plain_name(Path(filename)) if filename else "scan"
    return Scan(case, only_volume(from_nibabel(source, case), case), case)


def candidates(found: list[Series], sequence: str) -> list[Series]:
    """Reformats count only where there is no original."""
    matching = [s for s in found if s.sequence == sequence and not s.is_picture]
    return [series for series in matching if not series.derived] or matching


def choose_series(found: list[Series], channel: str, path: Path | Selection) -> Series:
    sequence = sequence_from_name(channel) or channel
    matching = candidates(found, sequence)
    if len(matching) == 1:
        return matching[0]
    listed = "".join(
        f"\n  {series.name}: {series.sequence or 'not recognized'}"
        for series in (matching or found)[:20]
    )
    remedy = (
        "Name the one to use, or mark it in the file that `brainlens info PATH --write series.csv` "
        "makes and pass --series series.csv."
        if isinstance(path, Path)
        else "Correct the list of series: see --write and --series."
    )
    raise InputError(
        f"{path} holds {len(matching) or 'no'} {sequence} series, and one is needed:{listed}\n"
        + remedy
    )
