"""Judging whether a scan can be measured. docs/anatomy.md lists the limits."""

from collections.abc import Iterator

import numpy as np

from brainlens.io.scans import Scan
from brainlens.methods.prediction import HeadFindings
from brainlens.results.quality import Concern

_FIELD_OF_VIEW_MM = (40, 700)
_FINE_VOXEL_MM = 2.1
COARSE_VOXEL_MM = 3.1
_THICKEST_SLICE_MM = 6.1


def signal_concerns(scan: Scan) -> Iterator[Concern]:
    """What makes any image unfit: no signal, or nothing but noise."""
    data = scan.image.data
    axis = int(np.argmax(data.shape))
    # Whole lines along the longest axis keep neighbours together.
    step = int(np.sqrt(data.size / 200_000)) + 1
    lines = np.moveaxis(data, axis, 0)[:, ::step, ::step].astype(np.float64)
    lines[~np.isfinite(lines)] = 0
    lines = np.clip(lines, *np.percentile(lines, [0.05, 99.95]))
    if not np.ptp(lines):
        yield "fail", "The image is blank: its voxels all have the same value."
    elif np.diff(lines, axis=0).var() > 1.8 * lines.var():
        yield "fail", "The image is noise: neighbouring voxels have nothing in common."


def field_of_view_concerns(scan: Scan) -> Iterator[Concern]:
    extent = scan.image.grid.extent_mm
    if extent.min() < _FIELD_OF_VIEW_MM[0] or extent.max() > _FIELD_OF_VIEW_MM[1]:
        size = " × ".join(f"{side:.4g}" for side in extent)
        yield "fail", f"The scan spans {size} mm, which is no whole head. Check its voxel size."


def t1_concerns(scan: Scan, head: HeadFindings) -> Iterator[Concern]:
    """The first finding that explains the others is given alone."""
    if not head.size_ml or (
        head.shape_error_mm > 14 and head.other_contrast + head.misoriented < 0.5
    ):
        yield "fail", "No brain was found in the scan."
    elif head.other_contrast > 0.35:
        yield "fail", "This is not a T1-weighted brain scan: the contrast between tissues is wrong."
    elif head.misoriented > 0.35:
        yield "fail", "The head does not lie as the header says: an axis is flipped or swapped."
    elif head.missing_share > 0.04 or head.cut_cm2 > 25:
        yield "fail", "Part of the brain is missing from the scan."
    elif not 650 < head.size_ml < 2500:
        yield "fail", "The head is not of an adult's size. Check the voxel size in the header."
    else:
        yield from _image_concerns(scan, head)


def _image_concerns(scan: Scan, head: HeadFindings) -> Iterator[Concern]:
    voxel_mm = scan.image.grid.spacing_mm.max()
    if voxel_mm > _THICKEST_SLICE_MM:
        yield "fail", f"Slices of {voxel_mm:.1f} mm are too thick to tell the tissues apart."
    elif voxel_mm > COARSE_VOXEL_MM:
        yield (
            "check",
            f"Slices are {voxel_mm:.1f} mm thick: tissue volumes are rough, "
            "and the hippocampi are not measured.",
        )
    elif voxel_mm > _FINE_VOXEL_MM:
        yield "check", f"Voxels of {voxel_mm:.1f} mm blur the cortex and the hippocampi."
    if head.noise > 1:
        yield (
            "fail",
            "Gray and white matter cannot be told apart: too little contrast for the noise.",
        )
    elif head.noise > 0.5:
        yield "check", "The scan is noisy for its contrast between gray and white matter."
    if head.missing_share > 0.01 or head.cut_cm2 > 10:
        yield "check", "The edge of the brain seems cut off, so volumes may be too low."
    if head.shape_error_mm > 9 or max(head.other_contrast, head.misoriented) > 0.15:
        yield "check", "The brain's shape or contrast is unlike the training scans."
    if scan.sequence == "T1c":
        yield (
            "check",
            "The name or tags say that contrast was given, and the model was trained without.",
        )
