"""Judging whether a scan can be measured. docs/anatomy.md lists the limits."""

from collections.abc import Iterator

import numpy as np

from brainlens.io.scans import Scan
from brainlens.methods.prediction import HeadFindings
from brainlens.models.card import Card
from brainlens.results.quality import Concern

_FIELD_OF_VIEW_MM = (40, 700)
_FINE_VOXEL_MM = 2.1
COARSE_VOXEL_MM = 3.1
_THICKEST_SLICE_MM = 6.1
_USABLE_DICE = 0.5
_MISSING = "Part of the brain is missing from the scan."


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


def model_concerns(card: Card) -> Iterator[Concern]:
    overlaps = [x.value for x in card.scores if (x.name, x.split) == ("dice", "val")]
    if overlaps and max(overlaps) < _USABLE_DICE:
        yield "check", f"The model is weak: its Dice on validation was {max(overlaps):.2f}."


def t1_concerns(scan: Scan, head: HeadFindings) -> Iterator[Concern]:
    """One fault trips several checks, so only the first refusal is given."""
    refusal = next((reason for applies, reason in _refusals(scan, head) if applies), None)
    if refusal:
        yield "fail", refusal
    else:
        yield from (("check", reason) for applies, reason in _doubts(scan, head) if applies)


def _refusals(scan: Scan, head: HeadFindings) -> list[tuple[bool, str]]:
    voxel_mm = scan.image.grid.spacing_mm.max()
    return [
        (not head.size_ml or head.no_brain > 0.5, "No brain was found in the scan."),
        (
            head.other_contrast > 0.5,
            "This is not a T1-weighted brain scan: the contrast between tissues is wrong.",
        ),
        (head.cut_cm2 > 12 or head.edge_cm2 > 45, _MISSING),
        (
            head.misoriented > 0.5,
            "No upright brain was found. If this is a head, an axis is flipped or swapped.",
        ),
        (
            head.missing_share > 0.03,
            _MISSING,
        ),
        (
            not 650 < head.size_ml < 2500,
            "The head is not of an adult's size. Check the voxel size in the header.",
        ),
        (
            voxel_mm > _THICKEST_SLICE_MM,
            f"Slices of {voxel_mm:.1f} mm are too thick to tell the tissues apart.",
        ),
        (
            head.enhanced > 0.7,
            "Judged from the image, this T1 has contrast agent. Use the scan from before it.",
        ),
        (
            head.noise > 1 or head.undecided_share > 0.16,
            "Gray and white matter cannot be told apart: the contrast is too low.",
        ),
        (
            head.hippocampi_ml < 2.8 or head.shape_error_mm > 10,
            "The anatomy was not recognized. The scan may not be a T1 of a whole adult brain.",
        ),
    ]


def _doubts(scan: Scan, head: HeadFindings) -> list[tuple[bool, str]]:
    voxel_mm = scan.image.grid.spacing_mm.max()
    unlike = head.no_brain + head.other_contrast + head.misoriented
    return [
        (
            voxel_mm > COARSE_VOXEL_MM,
            f"Slices are {voxel_mm:.1f} mm thick: tissue volumes are rough, "
            "and the hippocampi are not measured.",
        ),
        (
            _FINE_VOXEL_MM < voxel_mm <= COARSE_VOXEL_MM,
            f"Voxels of {voxel_mm:.1f} mm blur the cortex and the hippocampi.",
        ),
        (
            head.noise > 0.5 or head.undecided_share > 0.11,
            "The border between gray and white matter is unclear: low contrast, noise or blur.",
        ),
        (
            head.missing_share > 0.01 or head.cut_cm2 > 6 or head.edge_cm2 > 12,
            "The edge of the brain seems cut off, so volumes may be too low.",
        ),
        (
            head.shape_error_mm > 7 or unlike > 0.25,
            "The brain's shape or contrast is unlike the training scans.",
        ),
        (
            scan.sequence == "T1c" or head.enhanced > 0.3,
            "Contrast agent may have been given, which makes the tissue volumes unreliable.",
        ),
    ]
