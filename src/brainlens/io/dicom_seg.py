"""Writing a mask as a DICOM Segmentation of the series that it was drawn on."""

import hashlib
import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom
from nibabel.affines import from_matvec
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid
from scipy import ndimage

from brainlens import __version__
from brainlens.errors import InputError
from brainlens.image.image import Image

_FLIP_RAS_LPS = np.diag([-1.0, -1, 1, 1])
_SERIES_NUMBER = 9000
# They may be empty, but highdicom needs them present, and anonymizers take them out.
_COPIED_TAGS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)
_NORMAL, _ABNORMAL = codes.SCT.AnatomicalStructure, codes.SCT.MorphologicallyAbnormalStructure
# The first of these words in a label's name gives its category and type.
_KINDS = {
    "gray matter": (_NORMAL, codes.SCT.GrayMatter),
    "white matter": (_NORMAL, codes.SCT.WhiteMatter),
    "csf": (codes.SCT.BodySubstance, codes.SCT.CerebrospinalFluid),
    "hippocampus": (_NORMAL, codes.SCT.Hippocampus),
    "edema": (_ABNORMAL, codes.SCT.Edema),
    "does not enhance": (_ABNORMAL, codes.NCIt.NonEnhancingLesion),
    "enhancing tumor": (_ABNORMAL, codes.NCIt.EnhancingLesion),
    "tumor": (_ABNORMAL, codes.SCT.Neoplasm),
    "lesion": (_ABNORMAL, codes.SCT.Lesion),
    "": (codes.SCT.Tissue, codes.SCT.Tissue),
}


def seg_bytes(
    mask: Image, labels: Mapping[int, str], headers: Sequence[Any], title: str, *, edited: bool
) -> bytes:
    """Segments are numbered from 1 in the order of `labels`. The patient's tags are copied."""
    numbers = np.zeros(max(labels) + 1, np.min_scalar_type(len(labels)))
    numbers[list(labels)] = range(1, len(labels) + 1)
    numbered = Image(numbers[mask.data], _FLIP_RAS_LPS @ mask.affine)
    content = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # They quote tag values.
            sources, pixels = _frames(numbered, headers)
            for keyword in _COPIED_TAGS:
                sources[0].setdefault(keyword, None)
            # The same mask keeps its UIDs, so that an archive does not file it twice.
            seed = [sources[0].SeriesInstanceUID, title, _stamp(numbered.data.tobytes())]
            segmentation = highdicom.seg.Segmentation(
                source_images=sources,
                pixel_array=pixels,
                segmentation_type="BINARY",
                segment_descriptions=[
                    _segment(number, name, edited=edited)
                    for number, name in enumerate(labels.values(), 1)
                ],
                series_instance_uid=generate_uid(entropy_srcs=[*seed, "series"]),
                series_number=_SERIES_NUMBER,
                sop_instance_uid=generate_uid(entropy_srcs=seed),
                instance_number=1,
                manufacturer="brainlens",
                manufacturer_model_name="brainlens",
                software_versions=__version__,
                device_serial_number="0",
                series_description=title[:64],
                content_description="For research only. Not for diagnosis.",
                specific_character_set="ISO_IR 192",
            )
            segmentation.ImageComments = _stamp(segmentation.PixelData)
            segmentation.save_as(content)
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            "its DICOM files lack a tag that it needs, such as the frame of reference"
        ) from error
    return content.getvalue()


def is_as_written(path: Path) -> bool:
    """Each segmentation carries a digest of its own pixels, which any change to them breaks."""
    try:
        with warnings.catch_warnings(action="ignore"):
            saved = pydicom.dcmread(path)
            return bool(saved.ImageComments == _stamp(saved.PixelData))
    except Exception:  # Whatever another program has left here is not ours to replace.
        return False


def _stamp(pixels: bytes) -> str:
    return "brainlens " + hashlib.sha256(pixels.rstrip(b"\0")).hexdigest()[:32]


def _frames(mask: Image, headers: Sequence[Any]) -> tuple[list[Any], Any]:
    """The source images, and the mask as highdicom takes it. `mask` is in LPS."""
    first = headers[0]
    if "PerFrameFunctionalGroupsSequence" in first or "MOSAIC" in first.get("ImageType", []):
        for frame in first.get("PerFrameFunctionalGroupsSequence", [])[:1]:
            # Scanners repeat these for every frame, and highdicom looks for one shared copy.
            for keyword in {"PixelMeasuresSequence", "PlaneOrientationSequence"} & {*frame.dir()}:
                first.SharedFunctionalGroupsSequence[0].add(frame[keyword])
        # dcm2niix keeps the slices on the last axis, and stores the rows from the bottom up.
        affine = mask.affine[:, [2, 1, 0, 3]]
        volume = highdicom.Volume(mask.data.T, affine, "PATIENT", first.FrameOfReferenceUID)
        return [first], volume.flip_spatial(1)
    # A diffusion series has several files at each place.
    ordered = sorted(headers, key=lambda header: header.get("InstanceNumber") or 0)
    slices = {tuple(np.round(header.ImagePositionPatient, 1)): header for header in ordered}
    return list(slices.values()), np.stack([_on_slice(mask, x) for x in slices.values()])


def _on_slice(mask: Image, header: Any) -> np.ndarray:
    along_row, along_column = np.reshape(header.ImageOrientationPatient, (2, 3))
    row_mm, column_mm = header.PixelSpacing
    axes = np.column_stack([along_column * row_mm, along_row * column_mm, np.zeros(3)])
    plane = from_matvec(axes, np.array(header.ImagePositionPatient, float))
    mapping, shape = np.linalg.solve(mask.affine, plane), (header.Rows, header.Columns, 1)
    return ndimage.affine_transform(
        mask.data, mapping, output_shape=shape, order=0, mode="grid-constant"
    )[:, :, 0]


def _segment(number: int, name: str, *, edited: bool) -> highdicom.seg.SegmentDescription:
    category, kind = next(found for word, found in _KINDS.items() if word in name.lower())
    return highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=name[:64],
        segmented_property_category=category,
        segmented_property_type=kind,
        algorithm_type="SEMIAUTOMATIC" if edited else "AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "brainlens", codes.DCM.ArtificialIntelligence, __version__
        ),
    )
