"""Training the xaiss method."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.io.datasets import Dataset
from brainlens.methods.pictures.backbone import choose_backbone
from brainlens.methods.pictures.slides import Course, Slide, recipe_of
from brainlens.methods.pictures.variation import place, vary_picture
from brainlens.methods.xaiss import predict
from brainlens.methods.xaiss.classifier import fit_classifier
from brainlens.methods.xaiss.predict import SIDE
from brainlens.models.card import Recipe
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.backbones import build_backbone
from brainlens.nets.classifier import PooledViews
from brainlens.nets.medu import MeduNet
from brainlens.nets.unet import UNet
from brainlens.training.export import export_onnx, starting_from, stored_weights
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import cross_entropy, dice_loss, hit_rate
from brainlens.training.teaching import fit_and_export

STAGES = ("bilateral", "medu-net", "backbone", "imagenet", "fine-tuning", "brann", "irmo", "lime")
# Passing a picture through both networks takes about this many times as long as loading it.
_LATER_WORK = 2.5


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    stages = run.stages(STAGES)
    if run.paper:
        stages = [stage for stage in stages if stage != "fine-tuning"]
    backbone, settings = choose_backbone(run, "resnet50" if run.paper else "mobilenet")
    course = Course.of(datasets)
    draft = course.draft(run, stages, settings)
    course = course.filtered(partial(predict.denoised, draft.card))

    def views(slides: list[Slide]) -> list[np.ndarray]:
        images = [slide.image.astype(np.float32) for slide in slides]
        pairs = ([x, predict.region_of(x, predict.outline_of(draft, x))] for x in images)
        return [np.array(pair, np.float16) for pair in pairs]

    train, validation = course.train, course.validation
    budget = run.budget.less((1 + _LATER_WORK) * (time.monotonic() - started))
    tunes = {"backbone", "fine-tuning"} <= {*stages}
    steps = {"segmenter": _fit_segmenter(train, stages, budget.part(0.7), run)}
    seen, kinds = views(train), np.array([slide.kind for slide in train])
    classes = len(course.labels) + 1
    if "backbone" in stages:
        pretrained = "imagenet" in stages and not run.start
        build = starting_from(
            run.start, "features", partial(_viewer, backbone, classes, pretrained)
        )
        if tunes:
            draw = partial(_draw_views, seen, kinds)
            loss = partial(_on_logits, functional.cross_entropy, classes)
            lesson = Lesson(
                "features", draw, loss, 8, 7e-4, accuracy=partial(_on_logits, hit_rate, classes)
            )
            network, steps["features"] = fit_network(
                build, lesson, budget.part(0.3), run.checkpoints, run.seed
            )
        else:
            torch.manual_seed(run.seed)
            network = build().eval()
        export_onnx(network, (2, SIDE, SIDE), run.folder / "features.onnx")

    features, held_out = (
        np.array([predict.features_of(draft, pair.astype(np.float32)) for pair in pairs])
        for pairs in (seen, views(validation))
    )
    truth = np.array([slide.kind for slide in validation])
    stored = fit_classifier(features, np.eye(classes)[kinds], held_out, truth, stages, run)
    np.savez(run.folder / "brann.npz", **stored)  # type: ignore[arg-type]
    course.calibrate(predict.evidence(stored, held_out), run.folder)
    return recipe_of(draft, steps)


def _fit_segmenter(slides: list[Slide], stages: list[str], budget: Budget, run: TrainingRun) -> int:
    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        slide = slides[rng.integers(len(slides))]
        image, mask = place(np.stack([slide.image, slide.mask]), SIDE, rng)
        return vary_picture(image[None], rng), torch.stack([1 - mask, mask])

    def loss(logits: Tensor, shares: Tensor) -> Tensor:
        overlap = dice_loss(logits.softmax(1)[:, 1:], shares[:, 1:])
        return 3 * cross_entropy(logits, shares) + overlap

    def build() -> nn.Module:
        if "medu-net" not in stages:
            return UNet(2, 1, 2, (24, 48, 64, 96), halved=True)
        if run.start:
            return MeduNet(2, 1, 2, len(stored_weights(run.start, "segmenter")["head.weight"]))
        return MeduNet(2, 1, 2, 32 if run.paper else 16)

    lesson = Lesson(
        "segmenter", draw, loss, 8, 5e-3, accuracy=lambda x, y: hit_rate(x, y.argmax(1))
    )
    return fit_and_export(build, lesson, budget, run)[1]


def _viewer(name: str, classes: int, pretrained: bool) -> nn.Module:
    backbone = build_backbone(name, pretrained=pretrained)
    return PooledViews(backbone, 2 * backbone.widths[-1], classes)


def _draw_views(
    seen: list[np.ndarray], kinds: np.ndarray, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    index = rng.integers(len(seen))
    views = [vary_picture(place(view[None], SIDE, rng), rng) for view in seen[index]]
    return torch.cat(views), torch.tensor(kinds[index])


def _on_logits(
    measure: Callable[[Tensor, Tensor], Tensor], classes: int, outputs: Tensor, kinds: Tensor
) -> Tensor:
    return measure(outputs[:, :classes], kinds)
