"""Thresholds and connected regions."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from benchmarks.speed.case import Call, Case
from benchmarks.speed.stages.calls import Work, agreement, call, stage
from benchmarks.speed.stages.inputs import Inputs


def simpleitk_huang(values: np.ndarray) -> Work:
    import SimpleITK as sitk

    given, huang = sitk.GetImageFromArray(values), sitk.HuangThresholdImageFilter()
    huang.SetNumberOfHistogramBins(128)

    def threshold() -> float:
        huang.Execute(given)
        return huang.GetThreshold()

    return threshold


def fuzziness(values: np.ndarray, threshold: float) -> str:
    """What Huang and Wang's threshold should minimize."""
    high = values > threshold
    means = np.where(high, values[high].mean(), values[~high].mean())
    member = 1 / (1 + abs(values - means) / np.ptp(values))
    return f"fuzziness {np.mean(scipy.special.entr(member) + scipy.special.entr(1 - member)):.4f}"


def our_box_mask(patch: np.ndarray) -> Work:
    from brainlens.stages.search import cuckoo_search
    from brainlens.stages.thresholds import central_mask, into_bands

    return lambda: central_mask(into_bands(patch, 3, cuckoo_search))


def regions(x: Inputs) -> Iterator[Case]:
    brain = x.flair[x.voxels(500_000 * x.size)].reshape(-1, 1000)
    yield Case(
        f"Fuzzy-entropy threshold, {brain.size:,} values",
        stage("haris.fuzzy_entropy_threshold", brain),
        # On the larger sample it ends in "Failed looking up histogram".
        {"SimpleITK": Call(simpleitk_huang, brain)} if x.size == 1 else {},
        target_ratio=2,
        score=partial(fuzziness, brain),
    )
    yield Case(
        f"Kapur's thresholds by cuckoo search, and their mask, {x.square}",
        Call(our_box_mask, x.picture),
    )
    yield Case(
        f"Removing specks, {x.cube}",
        stage("regions.without_specks", x.outline, 20),
        {
            "scikit-image": call(
                "skimage.morphology.remove_small_objects", x.outline, max_size=19, connectivity=3
            )
        },
        target_ratio=2,
        score=agreement(),
    )
    yield Case(f"Largest part, {x.cube}", stage("regions.largest_part", x.outline))
    yield Case(
        f"Signed distance, an eighth of {x.cube}",
        stage("regions.signed_distance_mm", x.brain[::2, ::2, ::2], 1),
    )
