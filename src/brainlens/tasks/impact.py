"""What a tumor mask amounts to: its regions, its lesions, its slices and its texture."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.roles import ENHANCING, TUMOR_CORE, WHOLE_TUMOR
from brainlens.measure.lesions import diameters, diameters_by_site, separate
from brainlens.results.figures import Figure, Gallery, draw_slice, to_gray

MASK_FILE = "glioma_dseg.nii.gz"
LABELS = {1: "Core that does not enhance", 2: "Edema", 3: "Enhancing tumor"}
# The value that each region is drawn in, and all the values that it holds.
DRAWN_AS = {WHOLE_TUMOR: 2, TUMOR_CORE: 1, ENHANCING: 3}
VALUES = {WHOLE_TUMOR: [1, 2, 3], TUMOR_CORE: [1, 3], ENHANCING: [3]}
TITLES = {WHOLE_TUMOR: "Whole tumor", TUMOR_CORE: "Tumor core", ENHANCING: "Enhancing tumor"}
_BOTH_SIDES_SHARE = 0.1


def region_volumes(
    mask: Image, known: Collection[str], values: Mapping[str, list[int]] = VALUES
) -> dict[str, float | None]:
    marked = mask.data[mask.data > 0]
    return {
        f"{region}_ml": round(int(np.isin(marked, values[region]).sum()) * mask.grid.voxel_ml, 3)
        if region in known
        else None
        for region in VALUES
    }


def side_of(points_mm: np.ndarray, template_to_world: np.ndarray) -> tuple[str, bool]:
    """The side of the head's own midline that has most points, and whether both have some."""
    left = np.mean(apply_affine(np.linalg.inv(template_to_world), points_mm)[..., 0] < 0)
    return "left" if left > 0.5 else "right", bool(min(left, 1 - left) > _BOTH_SIDES_SHARE)


def describe_lesions(
    mask: Image, known: Collection[str], template_to_world: np.ndarray
) -> Iterator[dict[str, Any]]:
    for box, inside in separate(mask.data > 0):
        lesion = Image(mask.data[box] * inside, mask.grid.part(box).affine)
        points_mm = lesion.points_mm()
        side, crosses = side_of(points_mm, template_to_world)
        volumes = region_volumes(lesion, known)
        enhancing = diameters_by_site(lesion.with_data(lesion.data == DRAWN_AS[ENHANCING]))[0]
        yield {
            "side": side,
            "crosses_midline": crosses,
            "volume_ml": round(len(points_mm) * mask.grid.voxel_ml, 3),
            "diameters_mm": diameters(lesion.with_data(inside)).rounded(),
            "tumor_core_ml": volumes["tumor_core_ml"],
            "enhancing_ml": volumes["enhancing_ml"],
            "enhancing_diameters_mm": enhancing.rounded() if ENHANCING in known else None,
            "center_mm": points_mm.mean(0).round(1).tolist(),
        }


def across(diameters_mm: list[float] | None) -> str | None:
    """Two diameters in words."""
    if diameters_mm is None:
        return None
    return " × ".join(f"{mm:.0f}" for mm in diameters_mm if mm) or "none"


def marked_slices(mask: Image) -> list[int]:
    """The indices, along the file's third axis, of the slices that have any label."""
    return np.flatnonzero(mask.data.any((0, 1))).tolist()


def texture_figures(scan: Image, mask: Image, texture: Image | None) -> list[Figure]:
    """The slice with most of the mask, with the texture's entropy painted inside it."""
    if texture is None or not mask.data.any():
        return []
    is_picture = mask.data.shape[2] == 1
    mask = mask if is_picture else mask.canonical()
    index = int(np.count_nonzero(mask.data, (0, 1)).argmax())
    plane = mask.grid.window([0, 0, index], [*mask.data.shape[:2], 1])
    turn = np.s_[:, :, 0] if is_picture else np.s_[::-1, ::-1, 0]
    inside = mask.data[:, :, [index]][turn] > 0
    entropy = resample(texture, plane).data[turn]
    low, high = entropy[inside].min(), entropy[inside].max()
    heat = np.where(inside, (entropy - low) / max(high - low, 1e-6), np.nan)
    gray = to_gray(np.nan_to_num(resample(scan, plane).data))[turn]
    caption = f"Co-occurrence entropy, from {low:.1f} (blue, even) to {high:.1f} (red, varied)"
    return [
        Gallery("Texture", [(caption, draw_slice(gray, plane.spacing_mm[:2].tolist(), heat=heat))])
    ]
