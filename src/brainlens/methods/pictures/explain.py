"""A LIME explanation of any picture model's answer."""

from dataclasses import dataclass

import numpy as np

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.methods.pictures.reading import read_off
from brainlens.methods.registry import batch_scorer, run_model
from brainlens.models.model import Model
from brainlens.stages.framing import frame
from brainlens.stages.lime import region_weights, superpixels

_SIDE = 160
_SAMPLES, _SLOW_SAMPLES = 600, 250


@dataclass(frozen=True)
class Explanation:
    picture: Image  # As the model saw it.
    weights: np.ndarray  # Each pixel's region's. Positive ones speak for the answer.
    regions: np.ndarray

    def share_on(self, mask: Image) -> float | None:
        """The share of the weight for the answer in the mask. A region counts by its area there."""
        inside = resample(mask.above(0), self.picture.grid).data[:, :, 0]
        density = self.weights.clip(0) / np.bincount(self.regions.ravel())[self.regions]
        return (
            float(np.average(inside, weights=density)) if density.any() and inside.any() else None
        )


def explain(model: Model, picture: Image, answer: int) -> Explanation:
    """`answer` is the class to explain, with 0 for none."""
    framed = frame(picture, _SIDE)
    image = framed.data[:, :, 0]

    def one_by_one(_: Model, batch: np.ndarray) -> np.ndarray:
        pictures = [Image(x[:, :, None], np.eye(4)) for x in batch]
        found = (read_off(run_model(model, [x]), model.card, x.grid)[0] for x in pictures)
        return np.array([list(x["probabilities"].values()) for x in found])

    scorer = batch_scorer(model) or one_by_one
    # A hidden region shows plain tissue. Its own mean would leave a bright tumor in sight.
    tissue = image > 0.15
    hidden = np.where(tissue, np.median(image[tissue]) if tissue.any() else 0, image).astype("f4")
    regions = superpixels(image)
    samples = _SLOW_SAMPLES if scorer is one_by_one else _SAMPLES
    weights = region_weights(image, regions, lambda x: scorer(model, x)[:, answer], hidden, samples)
    return Explanation(framed, weights[regions], regions)
