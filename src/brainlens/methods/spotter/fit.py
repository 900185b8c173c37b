"""Training the spotter, and calibrating it on `val`."""

import time

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.methods.pictures.backbone import choose_backbone
from brainlens.methods.pictures.slides import Course, recipe_of
from brainlens.methods.spotter.cuts import cut_slides
from brainlens.methods.spotter.examples import Examples
from brainlens.methods.spotter.predict import PEAK_PIXELS, SIDE, evidence, look
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.nets.backbones import build_backbone
from brainlens.nets.spotter import Spotter
from brainlens.stages.framing import resized
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.loop import Lesson, fit_network

STAGES = ("imagenet", "erasing", "pasting")
_NOVELTY_BATCHES = 100
_LEAST_PIXELS = 20  # Less of a tumor than this has been cropped away.


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    """Further data sets of 3-D scans are cut into slices, whose tumors count as gliomas."""
    started, stages = time.monotonic(), run.stages(STAGES)
    backbone, settings = choose_backbone(run)
    volumes = [data for data in datasets[1:] if not data.holds_pictures]
    course = Course.of([data for data in datasets if data not in volumes])
    names = [label.name.lower() for label in course.labels]
    if volumes and "glioma" not in names:
        raise InputError(
            "Slices from 3-D scans can only join a data set that has the class glioma."
        )
    rng = np.random.default_rng(run.seed)
    cut = [slide for data in volumes for slide in cut_slides(data, names.index("glioma") + 1, rng)]
    examples = Examples(course.train, cut, SIDE, stages)

    def build() -> nn.Module:
        pretrained = "imagenet" in stages and not run.start
        return Spotter(build_backbone(backbone, pretrained=pretrained), len(names))

    lesson = Lesson("spotter", examples.draw, _loss, 12, 1.5e-3, accuracy=_accuracy)
    budget = run.budget.less(time.monotonic() - started)
    network, steps = fit_network(
        starting_from(run.start, "spotter", build), lesson, budget, run.checkpoints, run.seed
    )
    assert isinstance(network, Spotter)
    fit_novelty(network, examples, min(steps, _NOVELTY_BATCHES))
    export_onnx(network, (1, SIDE, SIDE), run.folder / "spotter.onnx", half=True)
    draft = course.draft(run, stages, settings)
    found = [evidence(look(draft, resized(slide.image, SIDE))) for slide in course.validation]
    course.calibrate(np.vstack(found), run.folder)
    return recipe_of(draft, {"spotter": steps})


def fit_novelty(network: Spotter, examples: Examples, batches: int) -> None:
    rng, found = np.random.default_rng(0), []
    with torch.no_grad():
        for _ in range(batches):
            drawn = (examples.draw(rng) for _ in range(25))
            scans = torch.stack([image for image, _, kind in drawn if kind >= 0])
            found.append(network.novelty.statistics(network.backbone(scans)))
        network.novelty.fit(torch.cat(found))


def _accuracy(logits: Tensor, masks: Tensor, kinds: Tensor) -> Tensor:
    found = torch.from_numpy(evidence(logits.cpu().numpy())).to(kinds.device)
    marked = masks.sum((1, 2, 3)) > _LEAST_PIXELS
    typed = (found[:, 1:].argmax(1) + 1 == kinds) | (kinds < 1) | ~marked
    return (((found[:, 0] > 0) == marked) & typed).float().mean()


def _loss(logits: Tensor, masks: Tensor, kinds: Tensor) -> Tensor:
    tumor = functional.interpolate(logits[:, :1], scale_factor=2.0, mode="bilinear")
    found, sizes = tumor.sigmoid(), masks.sum((1, 2, 3))
    marked = sizes > _LEAST_PIXELS
    overlap = (2 * (found * masks).sum((1, 2, 3)) + 1) / (found.sum((1, 2, 3)) + sizes + 1)
    outline = 6 * functional.binary_cross_entropy_with_logits(tumor, masks)
    outline = outline + ((1 - overlap) * marked).sum() / marked.sum().clamp_min(1)
    # The surest pixels say whether there is a tumor, so one false spot costs a whole picture.
    peaks = logits[:, 0].flatten(1).topk(PEAK_PIXELS).values.mean(1)
    presence = functional.binary_cross_entropy_with_logits(peaks / 2, marked.float())
    weights = functional.avg_pool2d(masks, 2)
    pooled = (logits[:, 2:] * weights).sum((2, 3)) / (weights.sum((2, 3)) + 1e-3)
    targets = torch.where(marked, kinds - 1, -1).clamp_min(-1)
    typing = functional.cross_entropy(
        pooled, targets, ignore_index=-1, reduction="sum", label_smoothing=0.03
    )
    foreign = functional.binary_cross_entropy_with_logits(logits[:, 1, 0, 0], (kinds < 0).float())
    return outline + 0.25 * presence + 0.5 * typing / len(kinds) + 0.5 * foreign
