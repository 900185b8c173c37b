"""`demo`: the anatomy of a sample scan."""

from dataclasses import replace
from pathlib import Path

from brainlens.results.result import Result
from brainlens.tasks.anatomy import anatomy

SAMPLE = Path(__file__).parent.parent / "samples" / "mni152.nii.gz"
_NOTE = (
    "The sample is the MNI152 template: an average of 152 adults' scans, without the skull and "
    "larger than most brains. Copyright (C) 1993-2004 Louis Collins, McConnell Brain Imaging "
    "Centre, Montreal Neurological Institute, McGill University."
)


def demo() -> Result:
    """Measure the MNI152 template, which comes with the package."""
    result = anatomy(SAMPLE)
    return replace(result, layout=replace(result.layout, notes=[_NOTE]))
