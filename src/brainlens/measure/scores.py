"""Agreement between a predicted mask and a true one."""

import numpy as np


def dice(predicted: np.ndarray, true: np.ndarray) -> float | None:
    """None when both masks are empty, which says nothing about overlap."""
    sizes = np.count_nonzero(predicted) + np.count_nonzero(true)
    return 2 * np.count_nonzero(predicted & true) / sizes if sizes else None


def volume_error_pct(predicted: float, true: float) -> float | None:
    return 100 * abs(predicted - true) / true if true else None
