"""Finding pictures that are copies of each other: resized, recompressed, mirrored or re-framed."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.io.pictures import read_slice

_SIDE = 32
_ALIKE = 0.91
_BLOCK_ROWS = 1000


def duplicate_groups(paths: Sequence[Path]) -> list[int]:
    """A number for each picture, which its near-duplicates share."""
    from scipy.sparse import coo_array, csgraph

    with ThreadPoolExecutor(2) as pool:
        prints = np.array(list(pool.map(_fingerprint, paths)))
    plain, mirrored = (x.reshape(len(paths), -1) for x in (prints, prints[:, :, ::-1]))
    pairs = []
    for start in range(0, len(paths), _BLOCK_ROWS):
        block = plain[start : start + _BLOCK_ROWS]
        alike = np.maximum(block @ plain.T, block @ mirrored.T) > _ALIKE
        pairs.append(np.argwhere(alike) + np.array([start, 0]))
    rows, columns = np.vstack(pairs).T
    links = coo_array((np.ones(len(rows)), (rows, columns)), (len(paths),) * 2)
    return csgraph.connected_components(links, directed=False)[1].tolist()


def _fingerprint(path: Path) -> np.ndarray:
    """The detail of the head's thumbnail, with unit length. All heads share the coarse shape."""
    try:
        data = read_slice(path)[0].data[:, :, 0].T.astype(np.float32)
    except InputError:  # The check of the data set will name it.
        return np.zeros((_SIDE, _SIDE), np.float32)
    data -= data.min()
    box = PIL.Image.fromarray(data > 0.5 * np.average(data, weights=data + 1e-9)).getbbox()
    small = np.asarray(
        PIL.Image.fromarray(data).resize((_SIDE, _SIDE), PIL.Image.Resampling.BOX, box)
    )
    detail = ndimage.gaussian_filter(small, 0.6) - ndimage.gaussian_filter(small, 1.5)
    return detail / max(float(np.linalg.norm(detail)), 1e-6)
