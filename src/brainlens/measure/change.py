"""Lesions matched between visits, and the size rules of RANO 2.0 (Wen et al. 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brainlens.image.image import Image
from brainlens.measure.lesions import SMALLEST_LESION_ML, Diameters, diameters_by_site, sites
from brainlens.measure.volumes import volume_ml

CHANGED_PCT = 10
_PROGRESSION_VOLUME_PCT, _PROGRESSION_PRODUCT_PCT = 40, 25
_RESPONSE_VOLUME_PCT, _RESPONSE_PRODUCT_PCT = -65, -50


@dataclass(frozen=True)
class Burden:
    """One visit's region, on a grid that all visits share."""

    mask: Image
    bulk: np.ndarray  # The region with whatever fills it.
    volume_ml: float  # As measured on the visit's own grid.

    @cached_property
    def product_mm2(self) -> float:
        """Summed over the measurable lesions."""
        sizes = diameters_by_site(self.mask, self.bulk)
        return sum(size.product_mm2 for size in sizes if size.measurable)


@dataclass(frozen=True)
class Lesion:
    center_mm: np.ndarray
    before_ml: float
    after_ml: float
    # Of each of its parts, the largest first. There are several where lesions merged or split.
    before: list[Diameters]
    after: list[Diameters]

    @property
    def status(self) -> str:
        change = change_pct(self.before_ml, self.after_ml)
        if change is None:
            return "new"
        if not self.after_ml:
            return "gone"
        return "unchanged" if abs(change) < CHANGED_PCT else "grown" if change > 0 else "shrunk"


def change_pct(before: float | None, after: float | None) -> float | None:
    """None if either is unknown, or if something came from nothing."""
    if before is None or after is None or (after and not before):
        return None
    return 100 * (after / before - 1) if before else 0.0


def match_lesions(before: Burden, after: Burden) -> list[Lesion]:
    """Lesions that overlap or nearly do are the same one, also where they merge or split."""
    grid = before.mask.grid
    lesions = []
    for box, site in sites(before.mask.with_data(before.mask.data | after.mask.data)):
        affine = grid.part(box).affine
        masks = [Image(x.mask.data[box] & site, affine) for x in (before, after)]
        before_ml, after_ml = map(volume_ml, masks)
        if max(before_ml, after_ml) >= SMALLEST_LESION_ML:
            then = diameters_by_site(masks[0], before.bulk[box])
            now = diameters_by_site(masks[1], after.bulk[box])
            center_mm = Image(site, affine).center_of_mass_mm()
            lesions.append(Lesion(center_mm, before_ml, after_ml, then, now))
    return lesions


def size_category(visits: Sequence[Burden]) -> tuple[str, str]:
    """The last visit's category and the rule that gave it. The first visit is the baseline."""
    *earlier, now = visits
    baseline, nadir = earlier[0], min(earlier, key=lambda visit: visit.volume_ml)
    slimmest = min(earlier, key=lambda visit: visit.product_mm2)
    matches = {id(x): match_lesions(x, now) for x in (baseline, nadir, slimmest)}
    since_baseline, since_nadir = matches[id(baseline)], matches[id(nadir)]

    if any(x.status == "new" and x.after[0].measurable for x in since_baseline + since_nadir):
        return "progression", "There is a new measurable lesion."
    if now.product_mm2:
        growth = _rounded(change_pct(nadir.volume_ml, now.volume_ml))
        if growth >= _PROGRESSION_VOLUME_PCT:
            return "progression", f"The volume is {growth:.0f}% above the nadir."
        growth = _product_change_pct(matches[id(slimmest)])
        if growth >= _PROGRESSION_PRODUCT_PCT:
            return "progression", f"The diameter product is {growth:.0f}% above the nadir."
    if not baseline.product_mm2:
        return "stable", "The baseline has no measurable lesion, so no response can be shown."
    if not now.volume_ml:
        return "complete_response", "Nothing of the region is left."
    change = _rounded(change_pct(baseline.volume_ml, now.volume_ml))
    if change <= _RESPONSE_VOLUME_PCT:
        return "partial_response", f"The volume is {-change:.0f}% below the baseline."
    change = _product_change_pct(since_baseline)
    if change <= _RESPONSE_PRODUCT_PCT:
        return "partial_response", f"The diameter product is {-change:.0f}% below the baseline."
    return "stable", "No threshold for progression or response is reached."


def _product_change_pct(lesions: list[Lesion]) -> float:
    """Both sums take the same lesions, or one that passes 10 mm by a hair would count in full."""
    targets = [x for x in lesions if x.before[0].measurable or x.after[0].measurable]
    before = sum(part.product_mm2 for x in targets for part in x.before)
    after = sum(part.product_mm2 for x in targets for part in x.after)
    return _rounded(change_pct(before, after))


def _rounded(change: float | None) -> float:
    # Exactly +40% must not come out as 39.99999.
    return round(change or 0, 6)
