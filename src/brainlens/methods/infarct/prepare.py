"""The preprocessing that the infarct method's training and prediction share."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample

SPACING_MM = 2.0
STRIDE = 8
# The slices around the one to label that the network sees, of the DWI and of the ADC.
_DWI_SLICES, _ADC_SLICES = (0, -1, 1, -2, 2), (0, -1, 1)
CHANNELS = len(_DWI_SLICES) + len(_ADC_SLICES) + 5
_REACH = max(_DWI_SLICES)
_MIRROR = np.diag([-1.0, 1, 1, 1])


@dataclass(frozen=True)
class Slices:
    """A brain as the network sees it. `layers` is (DWI, ADC, other side) by (z, x, y)."""

    layers: np.ndarray
    voxels_to_template: np.ndarray
    thickness_mm: float

    @classmethod
    def of(cls, dwi: Image, adc: np.ndarray, inside: np.ndarray, pose: np.ndarray) -> "Slices":
        """`inside` is a loose outline of the brain, and `pose` the template's place in it."""
        dwi_level, adc_level = normal_levels(dwi.data[inside], adc[inside])
        bright = dwi.with_data(np.minimum(dwi.data * inside / np.float32(dwi_level), 5))
        coarse = resample(bright, dwi.grid.with_spacing(np.maximum(dwi.grid.spacing_mm, 4)))
        # No brain is quite symmetric, so each place is compared with the brightest near its twin.
        peaks = ndimage.maximum_filter(coarse.data, (3, 3, 1))
        mirrored = Image(peaks, pose @ _MIRROR @ np.linalg.solve(pose, coarse.affine))
        twin = resample(resample(mirrored, coarse.grid), dwi.grid).data
        ratio = np.minimum(adc * inside / np.float32(adc_level), 4)
        # In logarithms, coil shading is an offset, which a convolution can take away.
        layers = 2.5 * np.log(np.stack([bright.data, ratio, twin]) * 0.7 + 0.3, dtype=np.float32)
        padded = np.pad(
            layers.transpose(0, 3, 1, 2), [(0, 0), (_REACH,) * 2, (0, 0), (0, 0)], "edge"
        )
        return cls(
            np.ascontiguousarray(padded),
            np.linalg.solve(pose, dwi.affine),
            float(dwi.grid.spacing_mm[2]),
        )

    @property
    def dwi(self) -> np.ndarray:
        return self.layers[0, _REACH:-_REACH]

    def network_input(self, z: int, box: tuple[slice, slice] = np.s_[:, :]) -> np.ndarray:
        dwi, adc, twin = self.layers[:, z : z + 2 * _REACH + 1, *box]
        x, y = np.ix_(
            *(np.arange(n)[side] for n, side in zip(self.layers.shape[2:], box, strict=True))
        )
        right, front, up = (
            (a * x + b * y + (c * z + start)) / 50 for a, b, c, start in self.voxels_to_template[:3]
        )
        planes = [dwi[_REACH + n] for n in _DWI_SLICES] + [adc[_REACH + n] for n in _ADC_SLICES]
        thickness = np.full_like(up, self.thickness_mm / 3 - 1)
        return np.stack([*planes, twin[_REACH], abs(right), front, up, thickness], dtype=np.float32)


def working_grid(dwi: Grid, points_mm: np.ndarray) -> Grid:
    """Pixels of 2 mm around the points. Thick slices stay as they are. `dwi` is canonical."""
    lattice = dwi.with_spacing([SPACING_MM, SPACING_MM, max(dwi.spacing_mm[2], SPACING_MM)])
    slices = lattice.box_around(points_mm)[2]
    window = lattice.around(points_mm, 0, STRIDE)
    corner = lattice.to_voxels(window.affine[:3, 3]).round()
    return lattice.window(
        [*corner[:2], slices.start], [*window.shape[:2], slices.stop - slices.start]
    )


def normal_levels(dwi: np.ndarray, adc: np.ndarray) -> tuple[float, float]:
    """The DWI and the ADC of normal tissue, from the voxels of a brain, in any units.

    They are taken around the commonest ADC, which neither fluid nor a large infarct moves.
    """
    step = len(dwi) // 30_000 + 1
    dwi, adc = dwi[::step], adc[::step]
    tissue = (dwi > 0.5 * dwi.mean()) & (adc > 0) if len(dwi) else np.zeros(0, bool)
    if not tissue.any():
        return 1, 1
    dwi, logs = dwi[tissue], np.log(adc[tissue])
    center = np.median(logs)
    for _ in range(12):
        weights = np.exp(-np.minimum(np.square((logs - center) / 0.12), 60) / 2)
        center = np.average(logs, weights=weights)
    distances = abs(logs - center)
    normal = distances <= max(0.2, distances.min())
    return float(np.median(dwi[normal])), float(np.exp(np.median(logs[normal])))
