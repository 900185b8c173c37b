"""Training the iyolo method."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from brainlens.errors import BrainlensError
from brainlens.io.datasets import Dataset
from brainlens.measure.boxes import boxes_of
from brainlens.methods.iyolo import anchors, predict
from brainlens.methods.iyolo.classifier import fit_classifier
from brainlens.methods.iyolo.examples import draw_boxed
from brainlens.methods.iyolo.losses import detection_loss
from brainlens.methods.pictures.backbone import choose_backbone
from brainlens.methods.pictures.slides import Course, Slide, recipe_of
from brainlens.models.card import Recipe
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.backbones import build_backbone
from brainlens.nets.detector import CspBackbone, Detector
from brainlens.stages.framing import STORED_SIDE, resized
from brainlens.training.loop import Lesson
from brainlens.training.teaching import fit_and_export

STAGES = (
    *("diffusion", "detector", "imagenet", "mosaic", "anchors", "letterbox", "focal", "diou"),
    *("kapur", "cuckoo", "quality", "classifier", "hgsoa"),
)
_SIDE = 160
_MOSAIC_SHARE = 0.25
_CLASSIFIER_SHARE = 0.3
_PAPER_EPOCHS, _PAPER_BATCH = 30, 15


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    # The paper's backbone learns from nothing, but a starting model keeps its own.
    scratch = run.paper and not run.start
    stages = [stage for stage in run.stages(STAGES) if not (scratch and stage == "imagenet")]
    if not {"detector", "classifier"} & {*stages}:
        raise BrainlensError("The detector and the classifier cannot both be off.")
    backbone, settings = choose_backbone(run)
    course = Course.of(datasets)
    draft = course.draft(run, stages, {"side": _SIDE} | settings)
    course = course.filtered(partial(predict.denoised, draft.card))
    train, validation = course.train, course.validation
    budget, steps = run.budget.less(1.3 * (time.monotonic() - started)), {}
    if "detector" in stages:
        part = budget.part(1 - _CLASSIFIER_SHARE)
        steps["detector"] = _fit_detector(train, len(course.labels), backbone, stages, part, run)
    if "classifier" in stages:
        part = budget.part(_CLASSIFIER_SHARE if "detector" in stages else 1)
        classes, search = len(course.labels) + 1, "hgsoa" in stages
        steps["classifier"], chosen = fit_classifier(
            train, validation, classes, part, run, search=search
        )
        draft.card.notes = [f"The classifier's settings: {chosen}."]
    evidence = [predict.weigh(draft, resized(slide.image, _SIDE))[0] for slide in validation]
    course.calibrate(np.array(evidence), run.folder)
    return recipe_of(draft, steps)


def _fit_detector(
    slides: list[Slide],
    types: int,
    backbone: str,
    stages: list[str],
    budget: Budget,
    run: TrainingRun,
) -> int:
    shapes = anchors.PLAIN_SHAPES
    if run.start:
        shapes = run.start.arrays("anchors")["shapes"]
    elif "anchors" in stages:
        boxes = np.vstack([boxes_of(slide.mask) for slide in slides]) * _SIDE / STORED_SIDE
        shapes = anchors.fit_shapes(boxes[:, 2:] - boxes[:, :2])
    np.savez(run.folder / "anchors.npz", shapes=shapes)

    def build() -> nn.Module:
        if "imagenet" not in stages:
            return Detector(CspBackbone(), types)
        return Detector(build_backbone(backbone, pretrained=not run.start), types)

    draw = partial(
        draw_boxed, slides, _SIDE, (1 if run.paper else _MOSAIC_SHARE) * ("mosaic" in stages)
    )
    laid_out = torch.from_numpy(anchors.lay_out(shapes, (_SIDE, _SIDE)))
    loss = partial(detection_loss, anchors=laid_out, focal="focal" in stages, diou="diou" in stages)
    lesson = Lesson("detector", draw, loss, 8, 2e-3, accuracy=_best_box_is_right)
    if run.paper:
        lesson = replace(
            lesson,
            batch_size=_PAPER_BATCH,
            learning_rate=0.0013,
            momentum=0.981,
            weight_decay=5e-4,
            sgd=True,
        )
        budget = replace(budget, most_steps=-(-_PAPER_EPOCHS * len(slides) // _PAPER_BATCH))
    return fit_and_export(build, lesson, budget, run)[1]


def _best_box_is_right(outputs: Tensor, boxes: Tensor) -> Tensor:
    """Whether the surest anchor's class is that of a box in the picture."""
    best = outputs[torch.arange(len(outputs)), outputs[..., 4].argmax(1)]
    right = (boxes[..., 4] == best[:, 5:].argmax(1, keepdim=True) + 1).any(1)
    return right.sum() / (boxes[:, 0, 4] > 0).sum().clamp_min(1)
