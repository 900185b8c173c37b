"""How noisy a scan is."""

import numpy as np


def noise_sigma(image: np.ndarray) -> float:
    """From the median diagonal Haar detail in the first two axes, outside the background."""
    even = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2].astype(np.float32)
    a, b, c, d = even[::2, ::2], even[1::2, ::2], even[::2, 1::2], even[1::2, 1::2]
    details = abs(a - b - c + d)[a + b + c + d > 2 * even.mean()] / 2
    return float(np.median(details)) / 0.6745 if details.size else 0
