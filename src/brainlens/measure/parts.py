"""The connected parts of a mask. They are found from its runs, so empty space costs little."""

from itertools import product

import numpy as np


def part_numbers(mask: np.ndarray, *, corners: bool) -> np.ndarray:
    """The part of each voxel in `mask[mask]`, counted from 0 in the order of first voxels.

    Voxels that share a face are connected, and with `corners` all that touch.
    """
    padded = np.zeros(np.add(mask.shape, 2), bool)
    padded[(slice(1, -1),) * mask.ndim] = mask
    row = padded.ravel()
    starts, stops = (np.flatnonzero(row[1:] != row[:-1]).reshape(-1, 2) + 1).T.copy()
    touching = [np.empty((2, 0), int)]
    for offset in product((-1, 0, 1), repeat=mask.ndim - 1):
        if any(offset) and (corners or np.count_nonzero(offset) == 1):
            # Of two runs that touch, one is the first that the other meets in its row.
            step = np.dot(offset, padded.strides[:-1])
            low, high = starts + (step - corners), stops + (step + corners)
            first = stops[:-1].searchsorted(low, "right")
            met = (starts[first] < high) & (stops[first] > low)
            touching.append(np.stack([np.flatnonzero(met), first[met]]))
    roots = _roots(len(starts), *np.hstack(touching))
    numbers = np.cumsum(roots == np.arange(len(roots))) - 1
    return np.repeat(numbers[roots], stops - starts)


def _roots(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each of `count` nodes, the lowest that the pairs join it to."""
    roots = np.arange(count)
    while len(first):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(roots, further := roots[roots]):
            roots = further
        first, second = roots[first], roots[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return roots
