"""The stages' inputs, cut from one glioma study."""

from pathlib import Path

import numpy as np
import scipy

NOISE = 0.05  # Tissue is near 1.


class Inputs:
    """The study's brain as a cube of `size` million voxels, and its tumor's slice as a picture."""

    def __init__(self, data: Path, size: int) -> None:
        import nibabel

        self.size, self.rng = size, np.random.default_rng(size)
        self.repeats = 3 if size == 1 else 1
        folder = data / "samples" / "glioma-native"
        t1, flair, labels = (
            nibabel.load(next(folder.glob(f"*_{name}.nii.gz"))).get_fdata(dtype=np.float32)
            for name in ("t1", "flair", "seg")
        )
        box = scipy.ndimage.find_objects((t1 > 0).view(np.uint8))[0]
        t1, flair = (x[box] / np.median(x[x > 0]) for x in (t1, flair))
        tumor = labels[box] > 0
        cube, square = [round(100 * size ** (1 / 3))] * 3, [8 * round(24 * size**0.5)] * 2
        self.cube, self.square = f"{cube[0]}³", f"{square[0]}²"
        self.clean, self.flair, self.tumor = (_resized(x, cube) for x in (t1, flair, tumor))
        self.clean_picture = _resized(flair[:, :, tumor.sum((0, 1)).argmax()], square)
        self.volume, self.picture = map(self.noisy, (self.clean, self.clean_picture))
        self.brain = self.clean > 0.1
        # A rough outline with some hundreds of specks.
        self.outline = self.flair > np.percentile(self.flair[self.tumor], 25)

    def noisy(self, clean: np.ndarray) -> np.ndarray:
        real, imaginary = NOISE * self.rng.standard_normal((2, *clean.shape), np.float32)
        return np.hypot(clean + real, imaginary)

    def voxels(self, count: int) -> tuple[np.ndarray, ...]:
        drawn = self.rng.choice(np.flatnonzero(self.brain), count)
        return np.unravel_index(drawn, self.brain.shape)

    def features(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of T1, FLAIR and their local means, and whether each lies in the tumor."""
        layers, voxels = [self.volume, self.flair], self.voxels(count)
        layers += [scipy.ndimage.uniform_filter(x, 5) for x in layers]
        return np.column_stack([x[voxels] for x in layers]), self.tumor[voxels]


def _resized(data: np.ndarray, shape: list[int]) -> np.ndarray:
    return scipy.ndimage.zoom(data, np.divide(shape, data.shape), order=int(data.dtype != bool))
