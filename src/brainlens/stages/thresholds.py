"""Multilevel thresholds by Kapur's entropy, and the mask that they give inside a box."""

import numpy as np
from scipy import ndimage

from brainlens.stages.search import Problem, Search

BINS = 64
_EVALUATIONS = 600
_CENTER_SHARE = 0.12


def band_entropies(counts: np.ndarray) -> np.ndarray:
    """At [a, b], the entropy of the band from bin a up to bin b. An empty band has -inf."""
    shares = counts / counts.sum()
    mass, logs = (np.append(0, x.cumsum()) for x in (shares, shares * np.log(shares + 1e-300)))
    weight = mass - mass[:, None]
    safe = np.maximum(weight, 1e-12)
    return np.where(weight > 1e-12, np.log(safe) - (logs - logs[:, None]) / safe, -np.inf)


def kapur_entropy(entropies: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each row of thresholds, which are the first bins of the upper bands."""
    edges = np.pad(
        np.sort(thresholds.round().astype(int)), [(0, 0), (1, 1)], constant_values=(0, -1)
    )
    return entropies[edges[:, :-1], edges[:, 1:]].sum(1)


def exact_thresholds(counts: np.ndarray, levels: int) -> np.ndarray:
    """The optimum, by dynamic programming."""
    entropies = band_entropies(counts)
    best, choices = entropies[0], []
    for _ in range(levels):
        totals = best[:, None] + entropies
        best = totals.max(0)
        choices.append(totals.argmax(0))
    edges = [len(counts)]
    for choice in reversed(choices):
        edges.append(choice[edges[-1]])
    return np.array(edges[:0:-1])


def searched_thresholds(counts: np.ndarray, levels: int, search: Search) -> np.ndarray:
    entropies, ones = band_entropies(counts), np.ones(levels)
    problem = Problem(
        lambda points, _: -kapur_entropy(entropies, points),
        ones,
        ones * (len(counts) - 1),
        _EVALUATIONS,
    )
    return np.sort(search(problem, np.random.default_rng(0)).point.round().astype(int))


def into_bands(patch: np.ndarray, levels: int, search: Search | None) -> np.ndarray:
    """Each pixel's band. Without a search the thresholds are exact."""
    bins = ((patch - patch.min()) / (np.ptp(patch) or 1) * (BINS - 1)).astype(int)
    counts = np.bincount(bins.ravel(), minlength=BINS)
    found = (
        searched_thresholds(counts, levels, search) if search else exact_thresholds(counts, levels)
    )
    return np.digitize(bins, np.sort(found))


def inscribed_ellipse(shape: tuple[int, ...], scale: float = 1) -> np.ndarray:
    x, y = np.ix_(*((np.arange(size) + 0.5) / size * 2 - 1 for size in shape))
    return x**2 + y**2 <= scale**2


def central_mask(bands: np.ndarray) -> np.ndarray:
    """The solid, connected part of the bands that fill the centre."""
    center = inscribed_ellipse(bands.shape, 0.7)
    filling = np.flatnonzero(np.bincount(bands[center]) >= _CENTER_SHARE * center.sum())
    solid = ndimage.binary_opening(ndimage.binary_fill_holes(np.isin(bands, filling)))
    parts, _ = ndimage.label(solid)
    if not (parts[center] > 0).any():
        return inscribed_ellipse(bands.shape)
    return parts == np.bincount(parts[center & solid]).argmax()
