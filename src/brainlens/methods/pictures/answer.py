"""From a method's raw evidence to calibrated classes and a clean outline."""

import numpy as np
from scipy import ndimage, special

from brainlens.models.model import Model

_SECOND_LESION_PEAK, _SECOND_LESION_SHARE = 0.95, 0.25


def chances_from(evidence: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    """Rows of the logit of any tumor and each type's logit become none's and each type's chance.

    The calibration is a slope and an offset for the first, and a slope for the others.
    """
    slope, offset, sharpness = calibration
    present = special.expit(slope * evidence[:, :1] + offset)
    return np.hstack([1 - present, present * special.softmax(sharpness * evidence[:, 1:], axis=1)])


def evidence_from(logits: np.ndarray) -> np.ndarray:
    """For logits over none and the types."""
    present = special.logsumexp(logits[:, 1:], axis=1) - logits[:, 0]
    return np.column_stack([present, logits[:, 1:]])


def fit_calibration(evidence: np.ndarray, kinds: np.ndarray, *, has_none: bool) -> np.ndarray:
    """By maximum likelihood, with a prior that holds it near the identity on few pictures."""
    from scipy.optimize import minimize

    def unpacked(terms: np.ndarray) -> np.ndarray:
        presence = [np.exp(terms[0]), terms[1]] if has_none else [0, 20]
        return np.array([*presence, np.exp(terms[2])])

    def cost(terms: np.ndarray) -> float:
        right = chances_from(evidence, unpacked(terms))[np.arange(len(kinds)), kinds]
        return float(-np.log(right + 1e-6).sum() + 2 * terms @ terms)

    return unpacked(minimize(cost, np.zeros(3), method="Nelder-Mead").x)


def calibrated(model: Model, evidence: np.ndarray) -> np.ndarray:
    return chances_from(evidence, model.arrays("calibration")["terms"])


def main_lesions(outline: np.ndarray) -> np.ndarray:
    """The surest lesion, however faint, and any other that is both sure and sizeable."""
    outline = outline / max(min(1.25 * outline.max(), 1), 1e-12)
    parts, count = ndimage.label(outline > 0.5, np.ones((3, 3)))
    if not count:
        return outline
    numbers = np.arange(1, count + 1)
    masses = np.bincount(parts.ravel(), (outline**4).ravel())[1:]
    peaks = np.array([outline[parts == number].max() for number in numbers])
    kept = (peaks > _SECOND_LESION_PEAK) & (masses > _SECOND_LESION_SHARE * masses.max())
    kept[masses.argmax()] = True
    return outline * ndimage.binary_dilation(np.isin(parts, numbers[kept]), iterations=2)
