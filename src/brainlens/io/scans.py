"""Choosing and loading the one scan that a task needs from what the user gave."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from nibabel.spatialimages import SpatialImage

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.pictures import read_slice
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import Series, open_series, plain_name
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES, from_nibabel, only_volume

ScanSource = str | os.PathLike[str] | SpatialImage | Image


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

    @cached_property
    def sha256(self) -> str:
        """Identifies the voxels and their place, so that a renamed file is known again."""
        digest = hashlib.sha256(np.ravel(self.image.data, "F").data)
        digest.update(self.image.affine.astype(np.float32).tobytes())
        return digest.hexdigest()


def load_scans(source: ScanSource, wanted: list[str], series: Path | None = None) -> list[Scan]:
    """One scan for each wanted sequence. A lone series is taken whatever it is called."""
    if isinstance(source, Image | SpatialImage):
        if len(wanted) > 1:
            raise InputError(f"One image was given, and the model needs {', '.join(wanted)}.")
        return [_from_memory(source)]
    path = Path(source)
    with open_series(path, series) as found:
        usable = [s for s in found if s.sequence != "localizer" and not s.is_picture]
        unnamed = len(usable) == 1 and usable[0].sequence is None
        if len(wanted) == 1 and (len(found) == 1 or unnamed):
            return [load_series((usable or found)[0], path)]
        return [load_series(choose_series(found, name, path), path) for name in wanted]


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


def load_series(series: Series, path: Path) -> Scan:
    case = plain_name(path)
    return Scan(
        case=case,
        image=only_volume(series.read(), series.name),
        name=case + series.name.removeprefix(str(path)),
        place_sha256=hashlib.sha256(os.fsencode(f"{path.resolve()} {series.id}")).hexdigest(),
        sequence=series.sequence,
        is_picture=series.is_picture,
        study_date=series.study_date,
    )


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


def choose_series(found: list[Series], channel: str, path: Path) -> Series:
    sequence = sequence_from_name(channel) or channel
    matching = candidates(found, sequence)
    if len(matching) == 1:
        return matching[0]
    listed = "".join(
        f"\n  {series.name}: {series.sequence or 'not recognized'}"
        for series in (matching or found)[:20]
    )
    raise InputError(
        f"{path} holds {len(matching) or 'no'} {sequence} series, and one is needed:{listed}\n"
        "Name the one to use, or mark it in the file that `brainlens info PATH --write series.csv` "
        "makes and pass --series series.csv."
    )
