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
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import Series, open_series, plain_name
from brainlens.io.volumes import from_nibabel, only_volume

ScanSource = str | os.PathLike[str] | SpatialImage | Image


@dataclass(frozen=True)
class Scan:
    case: str
    image: Image
    path: str | None = None
    series_id: str | None = None
    sequence: str | None = None
    is_picture: bool = False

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
        lone = len(found) == len(wanted) == 1
        return [
            Scan(
                case=plain_name(path),
                image=only_volume(chosen.read(), chosen.name),
                path=str(path.resolve()),
                series_id=chosen.id if chosen.id != str(path.resolve()) else None,
                sequence=chosen.sequence,
                is_picture=chosen.is_picture,
            )
            for chosen in (found if lone else [_choose(found, name, path) for name in wanted])
        ]


def _from_memory(source: Image | SpatialImage) -> Scan:
    if isinstance(source, Image):
        return Scan("scan", source)
    filename = source.get_filename()
    case = plain_name(Path(filename)) if filename else "scan"
    return Scan(case, only_volume(from_nibabel(source, case), case))


def _choose(found: list[Series], channel: str, path: Path) -> Series:
    sequence = sequence_from_name(channel) or channel
    usable = [s for s in found if s.sequence != "localizer" and not s.is_picture]
    matching = [series for series in usable if series.sequence == sequence]
    matching = [series for series in matching if not series.derived] or matching
    if len(matching) == 1:
        return matching[0]
    if len(usable) == 1 and usable[0].sequence is None:
        return usable[0]
    listed = "".join(
        f"\n  {series.name}: {series.sequence or 'not recognized'}"
        for series in (matching or found)[:20]
    )
    raise InputError(
        f"{path} holds {len(matching) or 'no'} {sequence} series, and one is needed:{listed}\n"
        "Name the one to use, or mark it in the file that `brainlens info PATH --write series.csv` "
        "makes and pass --series series.csv."
    )
