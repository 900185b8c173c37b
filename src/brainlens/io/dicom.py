"""DICOM series, converted by dcm2niix."""

import hashlib
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dcm2niix

from brainlens.errors import InputError

# Ignore the user's dcm2niix defaults, keep Philips' display scaling, and leave out the patient.
_OPTIONS = ("-g", "i", "-p", "n", "-z", "n", "-b", "y", "-ba", "y", "-f", "%j")
_NO_DICOM_FOUND = 2


@dataclass(frozen=True)
class ConvertedSeries:
    key: str  # Names the series wherever its files lie, without giving away its UID.
    nifti: Path
    tags: dict[str, Any]
    problem: str | None


def convert_dicom(path: Path, scratch: Path, shown: Path) -> list[ConvertedSeries]:
    """Every series under a folder, or the whole series that one file belongs to.

    The NIfTI files go under `scratch`. Errors name `shown`.
    """
    if path.is_dir():
        return _convert(path, scratch, shown, "-d", "9")
    alone = _convert(path, scratch, shown, "-s", "y")
    if not alone:
        return []
    uid = alone[0].nifti.stem.split("_")[0]
    beside = _convert(path.parent, scratch, shown, "-d", "0")
    return [series for series in beside if series.nifti.stem.split("_")[0] == uid] or alone


def _convert(path: Path, scratch: Path, shown: Path, *options: str) -> list[ConvertedSeries]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    command = [dcm2niix.bin, *_OPTIONS, *options, "-o", str(folder), str(path.absolute())]
    finished = subprocess.run(command, capture_output=True, check=False)
    converted = [_describe(sidecar) for sidecar in sorted(folder.glob("*.json"))]
    found = [series for series in converted if series.nifti.exists()]
    if not found and path.is_dir() and finished.returncode not in (0, _NO_DICOM_FOUND):
        # Its own messages are not passed on, since they can quote the patient's tags.
        raise InputError(
            f"{shown}: its DICOM files cannot be converted; they may be cut short or damaged "
            f"(dcm2niix exit status {finished.returncode})."
        )
    return sorted(found, key=lambda series: series.tags.get("SeriesNumber", 0))


def _describe(sidecar: Path) -> ConvertedSeries:
    tags = json.loads(sidecar.read_text("utf-8", errors="replace"), strict=False)
    stem = sidecar.stem
    # dcm2niix fills a gap by interpolation and still reports success.
    uneven = any(sidecar.parent.glob(f"{stem}*_Eq_1.nii"))
    problem = "a slice is missing, or the slices are unevenly spaced" if uneven else None
    untilted = sidecar.with_name(f"{stem}_Tilt_1.nii")
    nifti = untilted if untilted.exists() else sidecar.with_suffix(".nii")
    return ConvertedSeries(
        "dicom-" + hashlib.sha256(stem.encode()).hexdigest()[:12], nifti, tags, problem
    )
