"""A diffusion study made ready: its brain found, and its ADC in known units on the DWI."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.register import Alignment, register_rigid
from brainlens.image.resample import resample
from brainlens.io.diffusion import magnitudes
from brainlens.methods.cascade.geometry import smooth_head
from brainlens.methods.cascade.locate import Glance, glance
from brainlens.methods.infarct import prepare
from brainlens.models.model import shipped_model
from brainlens.stages.intensity import zero_background

_TYPICAL_ADC = 800
# The least shift in mm and gain in nats that are believed, and the same when wary.
_LEAST_MOVE = {False: (1.5, 0.03), True: (3.0, 0.08)}


@dataclass(frozen=True)
class Study:
    found: Glance
    inside: Image  # A loose outline of the brain, on the grid that the network works on.
    dwi: np.ndarray  # On that grid, as is `adc`.
    adc: np.ndarray
    adc_scan: Image  # Its own voxels in 1e-6 mm²/s, with a header that aligns them to the DWI.
    adc_power: int  # The file's ADC is in units of 10 to this power, in mm²/s.
    normal_adc: float
    moved: Alignment | None

    def slices(self) -> prepare.Slices:
        dwi = self.inside.with_data(self.dwi)
        return prepare.Slices.of(dwi, self.adc, self.inside.data, self.found.template_to_world)


def survey(dwi: Image, adc: Image, b_step: float | None = None) -> Study | None:
    """None if the DWI shows no brain.

    With `b_step`, `adc` is a b0 that lies so many s/mm² below the DWI, and the ADC is derived.
    """
    raw, adc = dwi.canonical(), adc.canonical()
    dwi, adc = raw.with_data(zero_background(raw.data)), adc.with_data(magnitudes(adc.data))
    found = find_brain(dwi)
    if found is None:
        return None
    box = found.inside.above(0.3).trimmed().grid
    grid = prepare.working_grid(dwi.grid, box.corners_mm)
    # Scans on one grid are nearly always from one acquisition.
    moved = misplacement(dwi, adc, found, wary=dwi.grid.matches(adc.grid))
    adc = moved.place(adc) if moved else adc
    if b_step:
        adc = apparent_diffusion(resample(adc, dwi.grid), magnitudes(raw.data), b_step)
    inside = loose_outline(found, grid)
    signal, diffusivity = resample(dwi, grid).data, resample(adc, grid).data
    level = prepare.normal_levels(signal[inside], diffusivity[inside])[1]
    power = 6 if b_step else unit_power(level)
    factor = np.float32(10.0**power)
    return Study(
        found=found,
        inside=Image(inside, grid.affine),
        dwi=signal,
        adc=diffusivity * factor,
        adc_scan=adc.with_data(adc.data * factor),
        adc_power=power - 6,
        normal_adc=float(level * factor),
        moved=moved,
    )


def unit_power(adc: float) -> int:
    """The power of ten that takes an ADC of tissue to 1e-6 mm²/s."""
    # The units in use lie a thousandfold apart, and brains differ by far less.
    return 3 * round(np.log10(_TYPICAL_ADC / adc) / 3)


def apparent_diffusion(b0: Image, dwi: np.ndarray, b_step: float) -> Image:
    """In mm²/s, and 0 where either image has no signal."""
    ratio = np.divide(b0.data, dwi, out=np.ones_like(dwi), where=(dwi > 0) & (b0.data > dwi))
    return b0.with_data(np.log(ratio) / np.float32(b_step))


def find_brain(scan: Image) -> Glance | None:
    head = smooth_head(scan)
    tissue = head.data[head.data > head.data.mean()]
    # A large bright infarct would otherwise set the scale, and leave the rest too dark to find.
    ceiling = 1.4 * np.median(tissue[::7]) if tissue.size else 0
    return glance(shipped_model("anatomy"), head.with_data(np.minimum(head.data, ceiling)))


def loose_outline(found: Glance, grid: Grid) -> np.ndarray:
    """A tight one would cut lesions at the surface."""
    return ndimage.binary_dilation(resample(found.inside, grid).data > 0.3, np.ones((3, 3, 1)))


def misplacement(fixed: Image, moving: Image, found: Glance, *, wary: bool) -> Alignment | None:
    """How the head moved between two scans, if it did."""
    points_mm = found.inside.above(0.5).points_mm()
    aligned = register_rigid(fixed, moving, points_mm)
    least_mm, least_gain = _LEAST_MOVE[wary]
    return aligned if aligned.shift_mm > least_mm and aligned.gain > least_gain else None
