"""A study made ready: its sequences aligned, its brain found, and each sequence judged."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.image.align import rigid_between
from brainlens.image.image import Grid, Image
from brainlens.image.register import Alignment, register_rigid
from brainlens.image.resample import resample
from brainlens.measure.volumes import volume_ml
from brainlens.methods.cascade.locate import missing_share
from brainlens.methods.multiseq import prepare
from brainlens.methods.multiseq.prepare import SEQUENCES, Head
from brainlens.models.model import Model
from brainlens.threads import thread_pool

_LEAST_OVERLAP = 0.15
# Less than this is within the registration's own error, and resampling would only blur.
_LEAST_SHIFT_MM = 1.0
_LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Series:
    """One sequence of a study."""

    scan: Image  # Its own voxels, with a header that aligns them.
    image: np.ndarray  # On the brain's grid, with typical brain at 1.
    seen: np.ndarray  # The part of the brain's outline that it covers.
    head: Head
    alignment: Alignment | None  # None for the reference.
    moved: bool


@dataclass(frozen=True)
class Study:
    """`series` has the sequences in which a brain was found, the reference first."""

    series: dict[str, Series]
    brain: Image  # A loose outline, at 2 mm.
    template_to_world: np.ndarray


@dataclass(frozen=True)
class Findings:
    """What one sequence looks like. The quality verdict is made from it."""

    likeness: dict[str, float]  # The probability of being each sequence.
    misoriented: float
    no_brain: float
    size_ml: float
    shape_error_mm: float
    missing_share: float
    spread: float  # Of the brain's intensities between their quartiles, against their median.


def survey(model: Model, scans: dict[str, Image]) -> Study | None:
    """Align the scans to the T1c, else the FLAIR. None if neither shows a brain."""
    names: list[str] = [name for name in ("T1c", "FLAIR", "T2", "T1") if name in scans]
    with thread_pool(2) as pool:
        found = pool.map(lambda name: prepare.find_head(model, scans[name]), names)
        heads = {name: head for name, head in zip(names, found, strict=True) if head}
        if not heads.keys() & {"T1c", "FLAIR"}:
            return None
        first, *others = heads
        aligned = pool.map(lambda name: _align(first, name, heads), others)
        alignments = dict(zip(others, aligned, strict=True))
        moves = {
            name: found
            for name, found in alignments.items()
            if found.shift_mm > _LEAST_SHIFT_MM and found.gain > _LEAST_GAIN
        }

        def placed(name: str, image: Image) -> Image:
            return moves[name].place(image) if name in moves else image

        insides = [placed(name, head.found.inside) for name, head in heads.items()]
        brain = prepare.brain_mask(insides, heads[first].image.grid)

        def series(name: str) -> Series:
            image = placed(name, heads[name].image)
            seen = brain.data & _covered(image.grid, brain.grid)
            data, scan = resample(image, brain.grid).data, placed(name, scans[name])
            return Series(scan, data, seen, heads[name], alignments.get(name), name in moves)

        study = dict(zip(heads, pool.map(series, heads), strict=True))
    poses = [
        placed(name, replace(brain, affine=head.found.template_to_world)).affine
        for name, head in heads.items()
    ]
    return Study(study, brain, np.mean(poses, axis=0))


def examine(model: Model, series: Series) -> Findings:
    """Each sequence is judged where its own header puts it."""
    image, found = series.head.image, series.head.found
    grid = prepare.screen_grid(image.grid, found.inside)
    inside, values = resample(found.inside, grid).data, resample(image, grid).data
    kinds = prepare.screened(model, values, inside)
    brain_mm = model.arrays("template")["brain_mm"]
    return Findings(
        likeness=dict(zip(SEQUENCES, kinds.tolist(), strict=False)),
        misoriented=float(kinds[prepare.MISORIENTED]),
        no_brain=float(kinds[prepare.NO_BRAIN]),
        spread=float(np.ptp(np.percentile(values[inside > 0.5], [25, 75]))),
        size_ml=volume_ml(found.inside),
        shape_error_mm=found.shape_error_mm,
        missing_share=missing_share(found.inside, found.template_to_world, brain_mm),
    )


def _align(reference: str, name: str, heads: dict[str, Head]) -> Alignment:
    fixed, moving = heads[reference], heads[name]
    inside = fixed.found.inside
    points_mm = inside.with_data(ndimage.binary_dilation(inside.data > 0.5)).points_mm()
    if moving.image.grid.holds(points_mm).mean() < _LEAST_OVERLAP:
        raise InputError(
            f"The {name} and the {reference} do not overlap: their headers put them in different "
            "places. They may be from different visits, or one header is wrong."
        )
    guess = rigid_between(fixed.found.template_to_world, moving.found.template_to_world)
    return register_rigid(fixed.image, moving.image, points_mm, [guess])


def _covered(field_of_view: Grid, grid: Grid) -> np.ndarray:
    mapping = np.linalg.solve(field_of_view.affine, grid.affine).astype(np.float32)
    x, y, z = np.ix_(*(np.arange(size, dtype=np.float32) for size in grid.shape))
    covered = np.ones(grid.shape, bool)
    for (a, b, c, start), size in zip(mapping[:3], field_of_view.shape, strict=True):
        covered &= abs(a * x + b * y + (c * z + start - (size - 1) / 2)) <= size / 2
    return covered
