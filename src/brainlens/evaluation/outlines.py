"""The scores of one case's outlines."""

from statistics import fmean

import numpy as np

from brainlens.errors import ModelError
from brainlens.image.image import Image
from brainlens.io.datasets import Dataset
from brainlens.io.roles import TUMOR_REGIONS, WHOLE_TUMOR
from brainlens.measure import scores
from brainlens.measure.volumes import volume_ml
from brainlens.methods.merging import counterparts, labels_of
from brainlens.methods.prediction import Prediction
from brainlens.models.card import Card
from brainlens.stages.intensity import scale_to_foreground, zero_background

Scores = dict[str, float | None]
_PATCH_SCORES = ("accuracy", "sensitivity", "specificity", "f1")


class OutlineScorer:
    """Matches a model's labels with a data set's, by name or role."""

    def __init__(self, card: Card, data: Dataset) -> None:
        self._card, self._is_picture = card, data.holds_pictures
        roles = data.roles
        named = roles | {name: [value] for name, value in data.labels.items()}
        # Each structure's values in the model and in the data.
        named = {name.lower(): values for name, values in named.items()} | named
        labels = {
            x.name: ([x.value], values)
            for x in card.labels
            if (values := named.get(x.name) or named.get(x.name.lower()))
        }
        for own in labels_of(data):
            found = counterparts(own, data, card.labels)
            if len(found) == 1 and {*own.roles} & {*TUMOR_REGIONS}:
                labels.setdefault(found[0].name, ([found[0].value], [own.value]))
        regions = {x: [y.value for y in card.labels if x in y.roles] for x in TUMOR_REGIONS}
        self._regions = {
            x: (values, roles[x]) for x, values in regions.items() if values and x in roles
        }
        self._averaged = list(labels or self._regions)
        self._structures = labels | self._regions
        if not self._structures:
            names = [label.name for label in card.labels]
            raise ModelError(f"{data.root} has none of the model's labels: {', '.join(names)}.")

    def score(self, prediction: Prediction, found: Image, truth: Image, scan: Image) -> Scores:
        parts = {}
        for name, (values, true_values) in self._structures.items():
            drawn = [part for value in values for part in self._card.values_of(value)]
            predicted, true = np.isin(found.data, drawn), np.isin(truth.data, true_values)
            parts[name] = self._agreement(predicted, true, truth.grid.spacing_mm)
            if not self._is_picture:
                # Tumors are measured from their masks, and all else from probabilities.
                maps = [prediction.maps[value] for value in values if prediction.maps]
                found_ml = sum(
                    map(volume_ml, [truth.with_data(predicted)] if self._regions else maps)
                )
                error = scores.volume_error_pct(found_ml, volume_ml(truth.with_data(true)))
                parts[name]["volume_error_pct"] = error
        result: Scores = {}
        for kind in parts[self._averaged[0]]:
            result[kind] = mean([parts[name][kind] for name in self._averaged])
            result |= {f"{kind}_{name}": part[kind] for name, part in parts.items()}
        if WHOLE_TUMOR in self._regions and not self._is_picture:
            result |= self._patch_scores(found, truth, scan)
        return result

    def _agreement(self, predicted: np.ndarray, true: np.ndarray, spacing_mm: np.ndarray) -> Scores:
        counts = scores.confusion_scores(predicted, true)
        if self._is_picture:
            # For a picture, accuracy is that of its class, and there are no millimetres.
            counts["pixel_accuracy"] = counts.pop("accuracy")
        else:
            counts["hd95_mm"] = scores.hd95_mm(predicted, true, spacing_mm)
        return {"dice": counts["f1"], **counts, "lesion_f1": scores.lesion_f1(predicted, true)}

    def _patch_scores(self, found: Image, truth: Image, scan: Image) -> Scores:
        values, true_values = self._regions[WHOLE_TUMOR]
        true = np.isin(truth.data, true_values)
        tissue = scale_to_foreground(zero_background(scan.data)) > 0.1
        centers = scores.balanced_patch_voxels(true, tissue, truth.grid.spacing_mm)
        counts = scores.confusion_scores(np.isin(found.data[centers], values), true[centers])
        return {f"patch_{kind}": counts[kind] for kind in _PATCH_SCORES}


def mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 6) if known else None
