"""Diffusion studies painted from a T1, apart from the package's own simulator."""

import nibabel
import numpy as np
from scipy import ndimage

NORMAL_ADC, LESION_ADC = 760, 450
LEFT_LESION = (-34, -20, 24, 14)


def _coarse(brain):
    """The T1 at 2 × 2 × 4 mm with white matter at 1, its affine, and each voxel's place."""
    t1 = ndimage.uniform_filter(brain.get_fdata(dtype="float32"), (2, 2, 4))[::2, ::2, ::4]
    affine = brain.affine @ np.diag([2, 2, 4, 1])
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(t1.shape), 0, -1))
    return t1 / np.percentile(t1[t1 > 0], 85), affine, places


def ball(brain, x, y, z, radius):
    return np.linalg.norm(_coarse(brain)[2] - (x, y, z), axis=-1) < radius


def stroke_study(brain, lesions=(LEFT_LESION,), shine_through=None):
    """A DWI at b = 1000, its ADC in 1e-6 mm²/s, and the true labels.

    Each lesion is (x, y, z, radius) in mm. `shine_through` is bright, but with a high ADC.
    """
    t1, affine, _ = _coarse(brain)
    inside = ndimage.binary_erosion(t1 > 0.05, np.ones((3, 3, 1)))
    dwi = np.interp(t1, [0.35, 0.7, 0.8, 1], [0.25, 1.05, 1.1, 0.92])
    adc = np.interp(t1, [0.35, 0.6, 0.75, 1], [2900, 1250, NORMAL_ADC + 50, NORMAL_ADC - 20])
    labels = np.zeros(t1.shape, np.uint8)
    for lesion in lesions:
        labels[ball(brain, *lesion) & inside] = 1
    dwi[labels > 0], adc[labels > 0] = 2, LESION_ADC
    if shine_through:
        dwi[ball(brain, *shine_through)], adc[ball(brain, *shine_through)] = 1.3, 1350
    dwi, adc = (ndimage.gaussian_filter(scan, (0.4, 0.4, 0)) for scan in (dwi, adc))
    # A scanner computes the ADC from the noisy DWI.
    noise = np.random.default_rng(0).normal(1, 0.03, dwi.shape)
    scans = {"dwi": 150 * dwi * noise, "adc": adc - 1000 * np.log(noise)}
    images = {x: nibabel.Nifti1Image(np.float32(y * inside), affine) for x, y in scans.items()}
    return images, labels


def at_b(study, b):
    """The signal at another b-value."""
    return study["dwi"].get_fdata() * np.exp((1000 - b) * 1e-6 * study["adc"].get_fdata())
