"""Gray-level co-occurrence (Haralick 1973) and intensity moments in a window about each pixel."""

from itertools import combinations_with_replacement

import numpy as np

TEXTURES = (
    *("contrast", "correlation", "energy", "homogeneity", "entropy", "inverse_difference_moment"),
    *("mean", "deviation", "skewness", "kurtosis"),
)
_LARGEST_WINDOW = 15  # Its counts still fit a byte.
_BLOCK_PIXELS = 2**16


def quantize(image: np.ndarray, levels: int, top: float) -> np.ndarray:
    return np.clip(image * np.float32(levels / top), 0, levels - 1).astype(np.uint8)


def texture_maps(gray: np.ndarray, levels: int, window: int = 7) -> np.ndarray:
    """The `TEXTURES` of quantized values, as (10, *sides). Windows lie in the first two axes.

    The matrix is symmetric and counts neighbours along the second axis. Homogeneity weighs a
    pair by 1 / (1 + |d|), and the inverse difference moment by 1 / (1 + d²). Entropy is in nats.
    """
    if window % 2 == 0 or not 3 <= window <= _LARGEST_WINDOW or levels > 16:
        raise ValueError(
            f"The window must be odd and 3 to {_LARGEST_WINDOW}, with 16 levels at most."
        )
    margins = [(window // 2,) * 2] * 2 + [(0, 0)] * (gray.ndim - 2)
    padded = np.pad(np.ascontiguousarray(gray, np.uint8), margins, "reflect")
    maps = np.empty((len(TEXTURES), *gray.shape), np.float32)
    rows = max(_BLOCK_PIXELS // gray[0].size, window)
    for start in range(0, len(gray), rows):
        block = padded[start : start + rows + window - 1]
        found = _cooccurrence(block, levels, window) + _moments(block, window)
        np.stack(found, out=maps[:, start : start + rows])
    return maps


def _cooccurrence(padded: np.ndarray, levels: int, window: int) -> list[np.ndarray]:
    left, right = padded[:, :-1], padded[:, 1:]
    pairs = window * (window - 1)

    def mean_of_pairs(values: np.ndarray) -> np.ndarray:
        return _window_sums(values, window, window - 1) / np.float32(pairs)

    low, high = np.minimum(left, right), np.maximum(left, right)
    gaps = (high - low).astype(np.float32)
    contrast = mean_of_pairs(gaps**2)
    # Whole numbers keep the variance of an even window at exactly 0.
    first, second = left.astype(np.int32), right.astype(np.int32)
    total = _window_sums(first + second, window, window - 1)
    spread = 2 * pairs * _window_sums(first**2 + second**2, window, window - 1) - total**2
    correlation = 1 - contrast * np.float32(2 * pairs**2) / np.maximum(spread, 1).astype("f4")

    counts = np.arange(pairs + 1) / pairs
    squares_and_entropy = np.zeros(contrast.shape, np.complex64)
    codes = low * np.uint8(levels) + high
    occurring = np.bincount(codes.ravel(), minlength=levels**2)
    for i, j in combinations_with_replacement(range(levels), 2):
        if occurring[i * levels + j]:
            # Off the diagonal a pair fills two cells. One complex table saves a second lookup.
            cells = 1 if i == j else 2
            shares = counts / cells
            table = cells * (shares**2 - 1j * shares * np.log(np.maximum(shares, 1e-9)))
            found = _window_sums((codes == i * levels + j).view(np.uint8), window, window - 1)
            squares_and_entropy += table.astype(np.complex64).take(found, mode="clip")
    energy, entropy = np.sqrt(squares_and_entropy.real), squares_and_entropy.imag
    homogeneity, moment = mean_of_pairs(1 / (1 + gaps)), mean_of_pairs(1 / (1 + gaps**2))
    return [contrast, correlation, energy, homogeneity, entropy, moment]


def _moments(padded: np.ndarray, window: int) -> list[np.ndarray]:
    """Mean, deviation, skewness and excess kurtosis. The last two are 0 in an even window."""
    values = padded.astype(np.int32)
    squares = values * values
    powers = (values, squares, squares * values, squares * squares)
    mean, second, third, fourth = (_window_sums(p, window, window) / window**2 for p in powers)
    square = mean * mean
    variance = second - square
    varied = variance > 1e-6
    safe = np.where(varied, variance, 1)
    deviation = np.sqrt(safe)
    skewness = (third - mean * (3 * second - 2 * square)) / (safe * deviation)
    kurtosis = (fourth - 4 * mean * third + square * (6 * second - 3 * square)) / safe**2 - 3
    return [mean, deviation * varied, skewness * varied, kurtosis * varied]


def _window_sums(values: np.ndarray, rows: int, columns: int) -> np.ndarray:
    height, width = values.shape[0] - rows + 1, values.shape[1] - columns + 1
    tall = values[:height].copy()
    for row in range(1, rows):
        tall += values[row : row + height]
    sums = tall[:, :width].copy()
    for column in range(1, columns):
        sums += tall[:, column : column + width]
    return sums
