"""The cascade's training subjects: what each one's labels can teach, and their common space."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.image.align import fit_similarity
from brainlens.image.image import Image
from brainlens.image.resample import place_labels
from brainlens.io.datasets import Case, Dataset
from brainlens.methods.cascade import geometry
from brainlens.stages.intensity import zero_background

# FreeSurfer's numbers, left then right.
HIPPOCAMPI, AMYGDALAE = (17, 53), (18, 54)
_LANDMARKS = (HIPPOCAMPI, (2, 41), (3, 42), (8, 47), (10, 49), (12, 51))
_MARGIN_MM = 18

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """A labelled T1 on its own axes, in RAS order, with white matter near 1."""

    name: str
    image: Image
    structures: np.ndarray
    classes: np.ndarray
    gray_level: float
    white_level: float
    gray_to_white: float  # As prediction would estimate it, without the labels.
    stripped: bool
    fills_skull: bool
    manual: bool
    landmarks_mm: np.ndarray
    template_to_world: np.ndarray

    @property
    def template_to_voxels(self) -> np.ndarray:
        return np.linalg.solve(self.image.affine, self.template_to_world)

    def in_standard_contrast(self) -> "Subject":
        power = geometry.contrast_power(self.gray_to_white)
        return replace(
            self,
            image=geometry.standard_contrast(self.image, self.gray_to_white),
            gray_level=self.gray_level**power,
            white_level=self.white_level**power,
        )

    def mask(self, data: np.ndarray) -> Image:
        return self.image.with_data(data.astype(np.float32))


def load_subjects(dataset: Dataset) -> list[Subject]:
    """The training cases, each with its place in a symmetric template made from them all."""
    if len(dataset.channels) != 1 or not {"gray", "white"} <= dataset.roles.keys():
        raise InputError(
            f"{dataset.root}: the cascade method needs one T1 channel, FreeSurfer's label numbers "
            'and a "tissues" grouping with GM and WM in dataset.json. Use --method unet otherwise.'
        )
    loaded = [_load(dataset, case) for case in dataset.split("train")]
    subjects = [subject for subject in loaded if subject]
    if not any(subject.fills_skull for subject in subjects):
        raise InputError(
            f"{dataset.root}: the cascade method needs at least one whole head whose CSF label "
            "fills the skull, to learn intracranial volume."
        )
    template = np.mean([s.landmarks_mm - s.landmarks_mm.mean(0) for s in subjects], axis=0)
    pairs = template.reshape(-1, 2, 3)
    template = ((pairs + pairs[:, ::-1] * [-1, 1, 1]) / 2).reshape(-1, 3)
    return [
        replace(subject, template_to_world=fit_similarity(template, subject.landmarks_mm))
        for subject in subjects
    ]


def template_hippocampus_mm(subjects: list[Subject]) -> np.ndarray:
    """Where the left hippocampus lies in the template."""
    found = [apply_affine(np.linalg.inv(s.template_to_world), s.landmarks_mm[:2]) for s in subjects]
    left, right = np.mean(found, axis=0)
    return (left + right * [-1, 1, 1]) / 2


def _load(dataset: Dataset, case: Case) -> Subject | None:
    (scan,), labels = dataset.read(case)
    counts = np.bincount(labels.data.ravel(), minlength=256)[np.array(_LANDMARKS)]
    if (counts.min(1) * 2 <= counts.max(1)).any():
        log.warning(
            "%s is left out: a left or right structure is missing or mislabelled.", case.name
        )
        return None
    scan = scan.with_data(zero_background(scan.data))
    inside = labels.above(0)
    stripped = bool(np.mean(scan.data[~inside.data] > 0) < 0.1)
    grid = labels.grid.around(inside.points_mm(), _MARGIN_MM) if stripped else labels.grid
    structures = place_labels(labels, grid).data
    image, gray_to_white = geometry.flatten(scan, inside, grid)

    classes = np.zeros(grid.shape, np.uint8)
    classes[np.isin(structures, dataset.roles["gray"])] = geometry.GRAY
    classes[np.isin(structures, dataset.roles["white"])] = geometry.WHITE
    classes[np.isin(structures, HIPPOCAMPI)] = geometry.HIPPOCAMPUS
    classes[np.isin(structures, AMYGDALAE)] = geometry.AMYGDALA
    surface = (structures > 0) & ~ndimage.binary_erosion(structures > 0)
    landmarks = [image.with_data(structures == n).center_of_mass_mm() for n in np.ravel(_LANDMARKS)]
    return Subject(
        name=case.name,
        image=image,
        structures=structures,
        classes=classes,
        gray_level=float(np.median(image.data[classes == geometry.GRAY])),
        white_level=float(np.median(image.data[classes == geometry.WHITE])),
        gray_to_white=gray_to_white,
        stripped=stripped,
        fills_skull=not stripped and bool(np.mean(classes[surface] == geometry.NOT_BRAIN) > 0.05),
        manual=case.facts.get("labelled_by", "manual") == "manual",
        landmarks_mm=np.array(landmarks),
        template_to_world=np.eye(4),
    )
