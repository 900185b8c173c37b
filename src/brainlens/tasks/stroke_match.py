"""Whether a scan belongs with a study's ADC, judged by the fine detail that they share."""

import numpy as np
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.methods.infarct.survey import Study

# Two heads share their ventricles and little else. One head nearly always gives over 0.3.
LEAST_FOLD_MATCH = 0.2
_TISSUE_ADC = (0.6, 1.3)  # Against that of normal tissue.


def fold_match(study: Study, aligned: Image) -> float:
    """How well a T1's or T2's sulci lie on the ADC's, from 0 to 1."""
    scan = resample(aligned, study.inside.grid).data
    inside = _inner(_brain(study) & (scan > 0), 3)
    if not inside.any():
        return 0
    # The caps and the root keep a few strong edges from deciding.
    images = (
        np.minimum(study.adc, 2 * study.normal_adc),
        np.minimum(scan, np.percentile(scan[inside], 95)),
    )
    details = [_detail(image, 5)[inside] for image in images]
    return abs(_cosine(*(np.sign(x) * np.sqrt(abs(x)) for x in details)))


def tissue_correlation(study: Study) -> float:
    """Of the DWI's and the ADC's finest detail, away from fluid and infarcts.

    An ADC is computed from its DWI, and has that one's noise inverted, which makes this negative.
    A FLAIR on the same grid is dark in the same fluid, but shares no noise.
    """
    low, high = np.multiply(_TISSUE_ADC, study.normal_adc)
    tissue = _inner(_brain(study) & (low < study.adc) & (study.adc < high), 1)
    signal = np.log(study.dwi, out=np.zeros_like(study.dwi), where=study.dwi > 0)
    return _cosine(_detail(signal, 3)[tissue], _detail(study.adc, 3)[tissue])


def _brain(study: Study) -> np.ndarray:
    inside = resample(study.found.inside, study.inside.grid).data > 0.5
    return inside & (study.dwi > 0) & (study.adc > 0)


def _inner(mask: np.ndarray, pixels: int) -> np.ndarray:
    return ndimage.minimum_filter(mask, (2 * pixels + 1, 2 * pixels + 1, 1), mode="constant")


def _detail(image: np.ndarray, pixels: int) -> np.ndarray:
    """Within each slice, since slices are thick."""
    return image - ndimage.uniform_filter(image, (pixels, pixels, 1))


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.astype(float), second.astype(float)
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))
