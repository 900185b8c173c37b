"""The scores of pictures: their classes, boxes and masks."""

from typing import Any

import numpy as np

from brainlens.image.image import Image
from brainlens.io.datasets import NO_FINDING
from brainlens.measure import classes
from brainlens.measure.boxes import average_precisions, boxes_of, match_boxes
from brainlens.measure.scores import confusion_scores

Answer = dict[str, Any]
_MAP_IOUS = np.arange(0.5, 0.96, 0.05)


def answer_of(
    true: str,
    shares: np.ndarray | None,
    found: dict[str, Any],
    truth: Image | None,
    shape: tuple[int, ...],
) -> Answer:
    """What the pooled scores need to know of one picture.

    `found` holds its measurements, and `shares` its true boxes if it has no true mask.
    """
    true = {name.lower(): name for name in found["probabilities"]}.get(true.lower(), true)
    answer = {"true": true, "predicted": found["type"], "probabilities": found["probabilities"]}
    true_boxes = None if shares is None else shares * np.tile(shape[:2], 2)
    true_boxes = boxes_of(truth.data[:, :, 0] > 0) if truth else true_boxes
    if found["boxes"] is None or true_boxes is None:
        return answer
    own = [box for box in found["boxes"] if box["type"] == true]
    corners = np.array([box["xyxy"] for box in own])
    hits = iter(np.transpose([match_boxes(corners, true_boxes, iou) for iou in _MAP_IOUS]).tolist())
    misses = [False] * len(_MAP_IOUS)
    boxes = [
        box | {"hits": next(hits) if box["type"] == true else misses} for box in found["boxes"]
    ]
    return answer | {"true_boxes": len(true_boxes), "boxes": boxes}


def mask_scores(found: Image, truth: Image) -> dict[str, float | None]:
    """Whatever the type, on the pictures that have a lesion."""
    counts = confusion_scores(found.data > 0, truth.data > 0) if truth.data.any() else {}
    return {"mask_dice": counts.get("f1"), "iou": counts.get("jaccard")}


class Pool:
    """Answers as arrays, so that any resampling of them is quick to score."""

    def __init__(self, answers: list[Answer]) -> None:
        self.names = list(
            dict.fromkeys([*answers[0]["probabilities"], *(x["true"] for x in answers)])
        )
        self.true, self.predicted = (
            np.array([self.names.index(x[key]) for x in answers]) for key in ("true", "predicted")
        )
        self.chances = np.array(
            [[x["probabilities"].get(n, 0) for n in self.names] for x in answers]
        )
        true_names = {x["true"] for x in answers} - {NO_FINDING}
        self._knows_classes = not true_names or bool(
            true_names & answers[0]["probabilities"].keys()
        )
        self._true_boxes = np.array([x.get("true_boxes", 0) for x in answers])
        boxes = [(n, box) for n, x in enumerate(answers) for box in x.get("boxes", [])]
        self._owners = np.array([number for number, _ in boxes], int)
        self._kinds = np.array([self.names.index(box["type"]) for _, box in boxes], int)
        self._scores = np.array([box["score"] for _, box in boxes])
        self._hits = np.array([box["hits"] for _, box in boxes], bool).reshape(-1, len(_MAP_IOUS))

    def scores(self, counts: np.ndarray) -> dict[str, float | None]:
        """With each picture taken `counts` times."""
        rows = np.repeat(np.arange(len(counts)), counts)
        true, predicted, chances = self.true[rows], self.predicted[rows], self.chances[rows]
        areas = [classes.auc(true == kind, chances[:, kind]) for kind in np.unique(true)]
        none = self.names.index(NO_FINDING)
        presence = classes.balanced_accuracy(true != none, predicted != none)
        if not self._knows_classes:
            return {"presence_balanced_accuracy": presence}
        precisions = self._precisions(counts)
        return {
            "balanced_accuracy": classes.balanced_accuracy(true, predicted),
            "presence_balanced_accuracy": presence,
            "auc": None if None in areas else float(np.mean(np.array(areas))),
            "ece": classes.calibration_error(chances.max(1), true == predicted),
            "map50": float(precisions[:, 0].mean()) if precisions.size else None,
            "map50_95": float(precisions.mean()) if precisions.size else None,
        }

    def _precisions(self, counts: np.ndarray) -> np.ndarray:
        """By class and by IoU."""
        totals = np.bincount(self.true, self._true_boxes * counts)
        rows = np.repeat(np.arange(len(self._owners)), counts[self._owners])
        found = []
        for kind in np.flatnonzero(totals):
            own = rows[self._kinds[rows] == kind]
            found.append(average_precisions(self._scores[own], self._hits[own], totals[kind]))
        return np.array(found)

    def tables(self) -> dict[str, Any]:
        """The confusion matrix by true class, each class's ROC curve, and the calibration bins."""
        names, right = self.names, self.true == self.predicted
        curves = {
            x: classes.roc_curve(self.true == n, self.chances[:, n]) for n, x in enumerate(names)
        }
        matrix = np.zeros((len(names), len(names)), int)
        np.add.at(matrix, (self.true, self.predicted), 1)
        rows = {names[n]: matrix[n].tolist() for n in np.unique(self.true)}
        return {
            "confusion": {x: dict(zip(names, row, strict=True)) for x, row in rows.items()},
            "roc": {x: curve.round(4).tolist() for x, curve in curves.items() if curve is not None},
            "calibration": classes.calibration_bins(self.chances.max(1), right).round(4).tolist(),
        }
