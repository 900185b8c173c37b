"""Boxes, as rows of x0, y0, x1, y1 along pixel edges: overlap, suppression and precision."""

import numpy as np
from scipy import ndimage

_LEAST_SHARE = 0.1
_RECALLS = np.linspace(0, 1, 101)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each of the first with each of the second."""
    a, b = np.reshape(first, (-1, 1, 4)), np.reshape(second, (1, -1, 4))
    shared = (
        (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    )
    areas = [(x[..., 2:] - x[..., :2]).prod(-1) for x in (a, b)]
    return shared / np.maximum(areas[0] + areas[1] - shared, 1e-9)


def suppress(boxes: np.ndarray, scores: np.ndarray, iou: float, most: int) -> list[int]:
    """The best boxes that no better one overlaps by more than `iou`."""
    lows, highs = np.reshape(boxes, (-1, 4)).T.astype(float, order="C").reshape(2, 2, -1)
    areas, left, kept = np.multiply(*highs - lows), scores.astype(float), list[int]()
    while len(kept) < min(most, len(left)) and left[best := int(left.argmax())] > -np.inf:
        kept.append(best)
        sides = np.minimum(highs, highs[:, best, None]) - np.maximum(lows, lows[:, best, None])
        shared = np.multiply(*np.maximum(sides, 0))
        left[shared > iou * (areas + areas[best] - shared)] = left[best] = -np.inf
    return kept


def boxes_of(mask: np.ndarray) -> np.ndarray:
    """One box a lesion. Crumbs under a tenth of the largest get none."""
    parts, _ = ndimage.label(mask, np.ones((3, 3)))
    sizes = np.bincount(parts[parts > 0])[1:]
    found = zip(ndimage.find_objects(parts), sizes, strict=True)
    kept = [
        (x.start, y.start, x.stop, y.stop) for (x, y), n in found if n >= _LEAST_SHARE * sizes.max()
    ]
    return np.array(kept, float).reshape(-1, 4)


def match_boxes(found: np.ndarray, true: np.ndarray, iou: float) -> list[bool]:
    """Whether each found box, taken in the order given, claims a true one that is still free."""
    overlaps, hits = box_iou(found, true), []
    for row in overlaps:
        hits.append(bool(row.size and row.max() >= iou))
        if hits[-1]:
            overlaps[:, row.argmax()] = 0
    return hits


def average_precisions(scores: np.ndarray, hits: np.ndarray, true_count: int) -> np.ndarray:
    """As COCO has it: the best precision at or past each of 101 recalls.

    `hits` has a row for each box and a column for each IoU, and each column gets its own.
    """
    found = np.cumsum(hits[np.argsort(-scores, kind="stable")], axis=0).T
    precisions = np.zeros((len(found), len(scores) + 1))
    precisions[:, :-1] = found / np.arange(1, len(scores) + 1)
    best = np.maximum.accumulate(precisions[:, ::-1], axis=1)[:, ::-1]
    reached = np.array([recalls.searchsorted(_RECALLS) for recalls in found / true_count])
    return np.take_along_axis(best, reached, axis=1).mean(1)
