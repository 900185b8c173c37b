"""Whole heads for brains that came without one: another subject's skull, bent to fit."""

import numpy as np
import torch
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.subjects import Subject
from brainlens.stages.regions import signed_distance_mm
from brainlens.training.warp import read_at, transform, upsample

_CLOSING_MM = 7


def envelope_distance_mm(subject: Subject) -> Image:
    """Distance to a smooth surface that wraps the labels, negative inside, at 2 mm."""
    grid = subject.image.grid.with_spacing(geometry.HEAD_MM)
    inside = resample(subject.mask(subject.structures > 0), grid).data > 0.5
    grown = signed_distance_mm(inside, geometry.HEAD_MM) < _CLOSING_MM
    distance = signed_distance_mm(ndimage.binary_fill_holes(grown), geometry.HEAD_MM) + _CLOSING_MM
    return Image(ndimage.gaussian_filter(distance, 1), grid.affine)


def borrow_head(
    subject: Subject, envelope: Image, donor: Subject, donor_envelope: Image, gap_mm: float
) -> np.ndarray:
    """The donor's image on the subject's grid, its skull `gap_mm` off the subject's envelope."""
    places = torch.from_numpy(np.indices(envelope.data.shape, np.float32)).movedim(0, -1)
    to_donor = donor.template_to_world @ np.linalg.inv(subject.template_to_world) @ envelope.affine
    places = transform(places, np.linalg.solve(donor_envelope.affine, to_donor))
    slopes = np.gradient(ndimage.gaussian_filter(donor_envelope.data, 2), geometry.HEAD_MM)
    guide = np.stack([donor_envelope.data, *slopes])
    near_surface = np.exp(-np.square(envelope.data / 8))
    reach = ndimage.gaussian_filter(near_surface, 3) + 1e-3
    for _ in range(3):
        found = read_at(guide, places).numpy()
        # Slide each point along the donor's normal until both distances agree.
        moves = (envelope.data - gap_mm - found[0]) * found[1:] * near_surface
        moves = ndimage.gaussian_filter(moves, (0, 3, 3, 3)) / reach / geometry.HEAD_MM
        places = places + torch.from_numpy(moves).movedim(0, -1)
    places = transform(places, np.linalg.solve(donor.image.affine, donor_envelope.affine))
    places = upsample(places.movedim(-1, 0), subject.structures.shape).movedim(0, -1)
    return read_at(donor.image.data[None], places)[0].numpy()
