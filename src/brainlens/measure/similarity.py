"""How like its original a processed picture is. Pictures are on a scale from 0 to 255."""

import numpy as np
from scipy import fft, ndimage

_SCALES, _ORIENTATIONS = 4, 4
_SCHARR = np.array([[3, 0, -3], [10, 0, -10], [3, 0, -3]]) / 16
_SSIM_WINDOW = 7
# The noise's energy is Rayleigh distributed. This is two deviations above its mean.
_RAYLEIGH_LIMIT = np.sqrt(np.pi / 2) + 2 * np.sqrt(2 - np.pi / 2)


def picture_quality(original: np.ndarray, processed: np.ndarray) -> dict[str, float | None]:
    from skimage.metrics import structural_similarity

    error = float(np.square(original - processed).mean())
    fits = min(original.shape) >= _SSIM_WINDOW and np.ptp(original) > 0
    return {
        "mse": error,
        "psnr_db": float(10 * np.log10(255**2 / error)) if error else None,
        "ssim": float(structural_similarity(original, processed, data_range=255)) if fits else None,
        "fsim": fsim(original, processed) if fits else None,
    }


def fsim(first: np.ndarray, second: np.ndarray) -> float:
    """The feature similarity index of Zhang et al. 2011. Large pictures are not shrunk first."""
    congruencies = list(phase_congruency(np.stack([first, second])))
    slopes = [
        np.hypot(*(ndimage.correlate(x * 1.0, k, mode="constant") for k in (_SCHARR, _SCHARR.T)))
        for x in (first, second)
    ]
    likeness = _likeness(congruencies, 0.85) * _likeness(slopes, 160)
    return float(np.average(likeness, weights=np.maximum(*congruencies) + 1e-12))


def _likeness(pair: list[np.ndarray], constant: float) -> np.ndarray:
    a, b = pair
    return (2 * a * b + constant) / (a**2 + b**2 + constant)


def phase_congruency(images: np.ndarray) -> np.ndarray:
    """Kovesi 1999 for each of (images, x, y), with the noise estimated at the finest scale."""
    axes = (fft.fftfreq(n) * n / (n - n % 2) for n in images.shape[1:])
    x, y = np.meshgrid(*axes, indexing="ij")
    radius, angle = np.maximum(np.hypot(x, y), 1e-9), np.arctan2(-y, x)
    wavelengths = 6 * 2 ** np.arange(_SCALES)[:, None, None]
    radial = np.exp(-(np.log(radius * wavelengths) ** 2) / (2 * np.log(0.55) ** 2))
    radial /= 1 + (radius / 0.45) ** 30
    spectra = fft.fft2(images).astype(np.complex64)
    energy, amplitude = np.zeros((2, *images.shape))
    for direction in np.arange(_ORIENTATIONS) * np.pi / _ORIENTATIONS:
        turn = (angle - direction + np.pi) % (2 * np.pi) - np.pi
        filters = radial * np.exp(-(turn**2) / (2 * (np.pi / _ORIENTATIONS / 1.2) ** 2))
        responses = fft.ifft2(spectra * filters[:, None].astype(np.float32))
        total, sizes = responses.sum(0), abs(responses)
        aligned = responses * (total.conj() / (abs(total) + 1e-9))
        noise_power = np.median(sizes[0] ** 2, (1, 2), keepdims=True) / np.log(2)
        gain = np.square(fft.ifft2(filters.sum(0)).real).sum() / np.square(filters[0]).mean()
        floor = np.sqrt(noise_power * gain) * _RAYLEIGH_LIMIT / 1.7
        energy += np.maximum((aligned.real - abs(aligned.imag)).sum(0) - floor, 0)
        amplitude += sizes.sum(0)
    return energy / (amplitude + 1e-9)
