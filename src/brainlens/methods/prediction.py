"""What every method gives back."""

from dataclasses import dataclass, field

import numpy as np

from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.io.roles import TUMOR_REGIONS
from brainlens.measure.lesions import SMALLEST_LESION_ML
from brainlens.models.card import Label
from brainlens.stages.regions import without_specks


@dataclass(frozen=True)
class HeadFindings:
    """What a method saw of the head as a whole. The quality verdict is made from it."""

    size_ml: float
    # The probability of each kind of scan that is no upright T1.
    no_brain: float = 0
    enhanced: float = 0
    other_contrast: float = 0
    misoriented: float = 0
    # How far its parts lie from where a brain of this pose and size would have them.
    shape_error_mm: float = 0
    # Three signs of a partial brain: expected parts not found, white matter laid bare, and
    # brain on the edge of the scan.
    missing_share: float = 0
    cut_cm2: float = 0
    edge_cm2: float = 0
    has_skull: bool = False
    hippocampi_ml: float = 0
    # As a share of the difference between gray and white matter.
    noise: float = 0
    # The share of the brain that could be either of the two.
    undecided_share: float = 0


@dataclass(frozen=True)
class Prediction:
    """Probability maps by label value, each on the grid that its method worked on."""

    maps: dict[int, Image]
    head: HeadFindings | None = None
    texture: Image | None = None  # From a method that describes what it outlines.
    tissues: Image | None = None  # Around what it outlines: 1 gray, 2 white, 3 CSF.
    # From a method that classifies pictures: the chance of none and of each label, where the
    # lesion would be if there is one, its boxes as rows of corners and a score, the chance that
    # this is no scan at all, and further measurements.
    chances: np.ndarray | None = None
    outline: Image | None = None
    boxes: np.ndarray | None = None
    foreign: float | None = None
    details: dict[str, float | None] = field(default_factory=dict)

    def label_map(self, labels: list[Label], grid: Grid) -> Image:
        # The likeliest label would miss sure tumor wherever its kind is in doubt.
        nested = {len(x.roles): x for x in labels if {*x.roles} & {*TUMOR_REGIONS}}
        if 1 < len(nested) == len(labels):
            values = {max(x.roles, key=TUMOR_REGIONS.index): x.value for x in labels}
            return self.region_map(labels, values, grid)
        inner = {label.value for label in labels if label.within}
        below = most_likely_labels({v: p for v, p in self.maps.items() if v not in inner}, grid)
        above = most_likely_labels({v: p for v, p in self.maps.items() if v in inner}, grid)
        return below.with_data(np.where(above.data, above.data, below.data))

    def region_map(self, labels: list[Label], values: dict[str, int], grid: Grid) -> Image:
        """Each tumor region in `values` where it is likelier than not, the inner ones on top."""
        drawn = np.zeros(grid.shape, np.min_scalar_type(max(values.values(), default=0)), "F")
        # Pictures have no millilitres.
        least_voxels, started = SMALLEST_LESION_ML / grid.voxel_ml * (grid.shape[2] > 1), False
        for region in TUMOR_REGIONS:
            image = self.by_role(labels, region) if region in values else None
            if image and (image.data > 0.5).any():
                box = grid.box_around(image.above(0.5).trimmed().grid.corners_mm)
                inside = resample(image, grid.part(box)).data > 0.5
                # An inner region may be in crumbs, as long as they lie in the outer one.
                inside &= drawn[box] > 0 if started else without_specks(inside, least_voxels)
                drawn[box][inside] = values[region]
            started |= region in values
        return Image(drawn, grid.affine)

    def by_role(self, labels: list[Label], role: str) -> Image | None:
        """The summed probability of the labels that have this role, if any has."""
        maps = [self.maps[x.value] for x in labels if role in x.roles and x.value in self.maps]
        if not maps:
            return None
        return maps[0].with_data(sum((part.data for part in maps[1:]), maps[0].data))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the first axis, in place. The floor keeps slow denormal numbers out."""
    logits -= logits.max(0)
    np.exp(np.maximum(logits, -20, out=logits), out=logits)
    logits /= logits.sum(0)
    return logits
