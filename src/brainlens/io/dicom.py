"""DICOM series. pydicom sorts and checks the files, and dcm2niix reads their voxels."""

import hashlib
import logging
import shutil
import subprocess
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dcm2niix
import numpy as np
from nibabel.affines import from_matvec

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.volumes import check_size, read_volumes

# These only tell patients apart. They are never printed or saved with results.
_PATIENT_TAGS = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "IssuerOfPatientID")
_TAGS = [
    *_PATIENT_TAGS,
    "StudyInstanceUID",
    "StudyTime",
    "Manufacturer",
    "ManufacturerModelName",
    "MagneticFieldStrength",
    "SeriesInstanceUID",
    "SOPInstanceUID",
    "StudyDate",
    "SeriesNumber",
    "InstanceNumber",
    "SeriesDescription",
    "ProtocolName",
    "Modality",
    "ImageType",
    "ContrastBolusAgent",
    "EchoNumbers",
    "EchoTime",
    "InversionTime",
    "Rows",
    "Columns",
    "NumberOfFrames",
    "PixelSpacing",
    "ImagePositionPatient",
    "ImageOrientationPatient",
]
# Ignore the user's dcm2niix defaults, keep Philips' display scaling, and keep slices on axis 2.
_OPTIONS = ("-g", "i", "-p", "n", "-x", "i", "-z", "n", "-b", "n", "-f", "series")
_MR_IMAGES = ("1.2.840.10008.5.1.4.1.1.4", "1.2.840.10008.5.1.4.1.1.4.1")
_PHASE_KINDS = {"P", "PHASE", "I", "IMAGINARY"}
_LPS_TO_RAS = np.array([-1, -1, 1])
Tags = dict[str, Any]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DicomSeries:
    key: str  # Names the series wherever its files lie, without giving away its UID.
    files: dict[Path, Tags] = field(repr=False)

    @property
    def tags(self) -> Tags:
        return next(iter(self.files.values()))

    @property
    def patient(self) -> tuple[str, ...]:
        return _patient(self.tags)

    def headers(self) -> list[Any]:
        """Each file as pydicom reads it, without its pixels."""
        import pydicom

        return [pydicom.dcmread(path, stop_before_pixels=True, force=True) for path in self.files]

    def read(self, name: str) -> list[Image]:
        frames = sum(tags.get("NumberOfFrames", 1) for tags in self.files.values())
        check_size((self.tags["Rows"], self.tags["Columns"], 1, frames), name)
        positions = self._slice_positions_mm(name)
        volumes = _convert(self.files)
        # dcm2niix passes over a file that it cannot read, and still reports success.
        if sum(volume.data.shape[2] for volume in volumes) < len(self.files):
            raise InputError(f"{name}: a DICOM file is cut short, damaged or in an unknown coding.")
        if positions is None or volumes[0].data.shape[2] != len(positions):
            return volumes
        return [self._with_true_slice_axis(volume, positions) for volume in volumes]

    def _slice_positions_mm(self, name: str) -> np.ndarray | None:
        """The corners of the slices in order, for a stack of single-slice files."""
        needed = {"ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"}
        if "NumberOfFrames" in self.tags or "MOSAIC" in self.tags.get("ImageType", []):
            return None
        if not all(needed <= tags.keys() for tags in self.files.values()):
            raise InputError(f"{name}: its DICOM files do not say where the slices lie.")
        axes = np.array([tags["ImageOrientationPatient"] for tags in self.files.values()], float)
        if np.ptp(axes, axis=0).max() > 0.01:
            return None
        corners = np.array([tags["ImagePositionPatient"] for tags in self.files.values()], float)
        heights = corners @ np.cross(axes[0, :3], axes[0, 3:])
        order = np.argsort(heights)
        order = order[np.diff(heights[order], prepend=-np.inf) > 0.02]
        if len(order) < 2:
            return None
        gaps = np.diff(heights[order])
        if np.ptp(gaps) > 0.25 * np.median(gaps) or len(self.files) % len(order):
            raise InputError(f"{name}: a slice is missing, or the slices are unevenly spaced.")
        return corners[order]

    def _with_true_slice_axis(self, volume: Image, corners_mm: np.ndarray) -> Image:
        """With gantry tilt the slices step off their normal, which dcm2niix assumes they follow."""
        step = (corners_mm[-1] - corners_mm[0]) / (len(corners_mm) - 1) * _LPS_TO_RAS
        axes = volume.affine[:3, :3].copy()
        axes[:, 2] = step * np.sign(step @ axes[:, 2])
        sides = np.array([self.tags["Columns"], self.tags["Rows"]])
        half_mm = (sides - 1) / 2 * np.array(self.tags["PixelSpacing"], float)[::-1]
        directions = np.array(self.tags["ImageOrientationPatient"], float).reshape(2, 3)
        center = (corners_mm.mean(0) + half_mm @ directions) * _LPS_TO_RAS
        origin = center - axes @ (np.array(volume.data.shape) - 1) / 2
        return Image(volume.data, from_matvec(axes, origin))


def find_dicom(paths: Iterable[Path]) -> list[DicomSeries]:
    """The image series among these files. Echoes and phase images count as series of their own."""
    found, damaged = sort_dicom(paths)
    if damaged:
        # Their series is unknown; if it is in use, the gap will show. Their names can be patients'.
        log.warning("Damaged DICOM files are left out: %d.", damaged)
    return found


def sort_dicom(paths: Iterable[Path]) -> tuple[list[DicomSeries], int]:
    """The series, and the number of damaged files."""
    groups: dict[tuple[str, object], dict[str, tuple[Path, Tags]]] = defaultdict(dict)
    damaged, decoded = 0, dict[object, Any]()
    for path in sorted(paths):
        if not is_dicom(path):
            damaged += path.suffix.lower() in (".dcm", ".ima") and not path.name.startswith("._")
            continue
        tags = _read_tags(path, decoded)
        damaged += tags is None
        tags = tags or {}
        if tags.keys() >= {"SeriesInstanceUID", "Rows", "Columns"}:
            series = (tags["SeriesInstanceUID"], tags.get("EchoNumbers"), is_phase(tags))
            # A second copy of a file has the same tags, and counts once.
            groups[repr(series), _patient(tags)].setdefault(repr(tags), (path, tags))
    found = [
        DicomSeries("dicom-" + hashlib.sha256(key.encode()).hexdigest()[:12], dict(files.values()))
        for (key, _), files in groups.items()
    ]
    found.sort(key=lambda series: (f"{series.tags.get('SeriesNumber')!s:>12}", series.key))
    return found, damaged


def read_dicom_slice(path: Path) -> tuple[Image, Tags]:
    """One file as a viewer shows it, indexed (column, row, 0), with pixels of size 1."""
    import pydicom
    from pydicom.pixels import apply_modality_lut, get_decoder

    tags = _read_tags(path, {}) or {}
    if not tags.keys() >= {"Rows", "Columns"}:
        raise InputError(f"{path} is a DICOM file without a picture, or a damaged one.")
    if tags.get("NumberOfFrames", 1) > 1 or "MOSAIC" in tags.get("ImageType", []):
        raise InputError(
            f"{path} holds many slices. Save each as its own file, or use `brainlens glioma`."
        )
    check_size((tags["Rows"], tags["Columns"], 1), str(path))
    try:
        with warnings.catch_warnings(action="ignore"):
            file = pydicom.dcmread(path, force=True)
            syntax = file.file_meta.setdefault(
                "TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian
            )
            if get_decoder(syntax.value).is_available:
                rows = np.atleast_3d(apply_modality_lut(file.pixel_array, file)).mean(2)
            else:
                # Only dcm2niix reads lossless JPEG. It stores the rows from the bottom up.
                rows = _convert([path])[0].data[:, ::-1, 0].T
    except Exception as error:  # A damaged file can fail in any of pydicom's decoders.
        raise InputError(f"{path} is cut short, damaged or in an unknown coding.") from error
    rows = rows.max() - rows if file.get("PhotometricInterpretation") == "MONOCHROME1" else rows
    return Image(rows.T[:, :, None], np.eye(4)), tags


def is_phase(tags: Tags) -> bool:
    return not _PHASE_KINDS.isdisjoint(tags.get("ImageType", []))


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.startswith("._"):
        return False
    with path.open("rb") as file:
        start = file.read(132)
    # Old files have no preamble, and begin with the identifying group of tags.
    return start[128:] == b"DICM" or start[:2] == b"\x08\x00"


def _patient(tags: Tags) -> tuple[str, ...]:
    """The ID, name, birth date, sex and the ID's issuer."""
    return tuple(str(tags.get(name, "")).strip("^ ").casefold() for name in _PATIENT_TAGS)


def _read_tags(path: Path, decoded: dict[object, Any]) -> Tags | None:
    """Decoding takes half the time, so `decoded` keeps the values that slices have in common."""
    import pydicom

    try:
        # pydicom's warnings quote tag values.
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True, specific_tags=_TAGS)
            tags: Tags = {}
            coding = str(header.original_character_set), header.original_encoding
            for raw in header.elements():
                key = (raw.tag, raw.VR, str(raw.value), coding)
                if key not in decoded:
                    element = header[raw.tag]
                    decoded[key] = {} if element.is_empty else {element.keyword: element.value}
                tags |= decoded[key]
            for name in ("EchoTime", "InversionTime", "NumberOfFrames"):
                if not isinstance(tags.get(name, 0), int | float):  # Several values, or text.
                    del tags[name]
            # pydicom reads a header that is cut short as far as it goes.
            kind = header.file_meta.get("MediaStorageSOPClassUID", _MR_IMAGES[0])
            return None if kind in _MR_IMAGES and "Columns" not in tags else tags
    except Exception:  # A damaged header can fail in any of pydicom's parsers.
        return None


def _convert(files: Iterable[Path]) -> list[Image]:
    with tempfile.TemporaryDirectory(prefix="brainlens-") as scratch:
        # Copies with plain names spare dcm2niix long paths and letters outside the code page.
        Path(scratch, "files").mkdir()
        for number, path in enumerate(files):
            shutil.copyfile(path, Path(scratch, "files", f"{number}.dcm"))
        # Its messages are not passed on, since they can quote the patient's tags.
        command = [dcm2niix.bin, *_OPTIONS, "-o", ".", "files"]
        subprocess.run(command, cwd=scratch, capture_output=True, check=False)
        outputs = sorted(Path(scratch).glob("*.nii"))
        # It writes resliced copies beside the original. Where it has taken a derived volume
        # out of a diffusion series, the _ADC file is the whole series.
        kept = [path for path in outputs if "_Tilt" not in path.name and "_Eq" not in path.name]
        whole = [path for path in kept if path.stem.endswith("_ADC")]
        return [volume for path in whole or kept for volume in read_volumes(path)]
