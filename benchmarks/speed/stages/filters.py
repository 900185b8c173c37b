"""Denoising, enhancement and intensity scaling."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.speed.case import Call, Case
from benchmarks.speed.stages.calls import Work, agreement, call, psnr, stage
from benchmarks.speed.stages.inputs import NOISE, Inputs


def simpleitk_bilateral(image: np.ndarray) -> Work:
    import SimpleITK as sitk

    given = sitk.GetImageFromArray(image)
    return lambda: sitk.GetArrayFromImage(sitk.Bilateral(given, 1, 3 * NOISE))


def filters(x: Inputs) -> Iterator[Case]:
    edge = 3 * NOISE

    def inner(image: np.ndarray) -> np.ndarray:
        """The peers invent pixels beyond the border, and ours does not."""
        return image[(slice(3, -3),) * image.ndim]

    yield Case(
        f"Bilateral filter, {x.cube}",
        stage("smoothing.bilateral", x.volume, 1, edge, repeats=x.repeats),
        {"SimpleITK": Call(simpleitk_bilateral, x.volume, repeats=1)},
        target_ratio=4,
        score=agreement(inner),
    )
    yield Case(
        f"Bilateral filter, {x.square}",
        stage("smoothing.bilateral", x.picture, 1, edge),
        {"OpenCV": call("cv2.bilateralFilter", x.picture, 7, edge, 1)},
        target_ratio=2,
        score=agreement(inner),
    )
    yield Case(
        f"Anisotropic diffusion, {x.cube}, 10 rounds",
        stage("smoothing.anisotropic_diffusion", x.volume, edge, 10, repeats=x.repeats),
        {
            "MedPy": call(
                "medpy.filter.anisotropic_diffusion",
                x.volume,
                10,
                edge,
                repeats=x.repeats,
            )
        },
        target_ratio=2,
        score=agreement(),
    )
    yield Case(
        f"Wavelet and bilateral denoising, {x.cube}",
        stage("wavelet.wavelet_bilateral", x.volume),
        score=psnr(x.clean),
    )
    slab, clean = (np.ascontiguousarray(v[:, :, ::10]) for v in (x.volume, x.clean))
    slices = f"a tenth of {x.cube}"
    yield Case(
        f"Contourlet denoising, {slices}",
        stage("contourlet.denoise", slab, NOISE),
        score=psnr(clean),
    )
    yield Case(
        f"Curvelets and notches, {slices}",
        stage("curvelet.curvelet_notch", slab),
        score=psnr(clean),
    )
    yield Case(f"Fuzzy enhancement, {x.cube}", stage("fuzzy.enhance", x.volume / x.volume.max()))
    yield Case(
        f"Noise level, {x.cube}",
        stage("noise.noise_sigma", x.volume),
        score=lambda sigma: f"{sigma:.3f}, truly {NOISE}",
    )


def our_intensities(volume: np.ndarray) -> Work:
    from brainlens.stages import intensity

    return lambda: intensity.standardize_contrast(
        intensity.scale_to_foreground(intensity.zero_background(volume)), 0.1
    )


def our_frame(picture: np.ndarray) -> Work:
    from brainlens.image.image import Image
    from brainlens.stages.framing import frame

    return partial(frame, Image(picture[:, :, None], np.eye(4)), 192)


def intensities(x: Inputs) -> Iterator[Case]:
    yield Case(f"Background, scale and contrast, {x.cube}", Call(our_intensities, x.volume))
    yield Case(f"Framing, {x.square}", Call(our_frame, x.picture))
    voxels = x.voxels(20_000 * x.size)
    values, points = x.volume[voxels], np.column_stack(voxels)
    yield Case(
        f"Coil shading, {len(values):,} points", stage("shading.fit_shading", values, points)
    )
    yield Case(f"Tilt, {len(values):,} points", stage("shading.fit_tilt", values, points))
