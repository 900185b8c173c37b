"""Training the xaiss method."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.io.datasets import Dataset
from brainlens.methods.pictures.slides import Course, Slide, recipe_of
from brainlens.methods.pictures.variation import place, vary_picture
from brainlens.methods.swaps import stage_of
from brainlens.methods.xaiss import predict
from brainlens.methods.xaiss.predict import SIDE
from brainlens.models.card import Recipe
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.backbones import BACKBONES, build_backbone
from brainlens.nets.classifier import PooledViews
from brainlens.nets.medu import MeduNet
from brainlens.nets.unet import UNet
from brainlens.stages.brann import Brann, fit_brann
from brainlens.stages.search import Problem, irmo
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import cross_entropy, dice_loss, hit_rate

STAGES = ("bilateral", "medu-net", "backbone", "imagenet", "fine-tuning", "brann", "irmo", "lime")
# Hidden width and feature count: the default, and the range that IRMO searches.
_SHAPE, _LOW, _HIGH = (6, 16), np.array([2, 3]), np.array([12, 32])
_TUNING_ROWS = 600
_MOST_ROWS = 6000
# Passing a picture through both networks takes about this many times as long as loading it.
_LATER_WORK = 2.5


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    stages = run.stages(STAGES)
    if run.paper:
        stages = [stage for stage in stages if stage != "fine-tuning"]
    backbone = run.backbone_among(list(BACKBONES), "resnet50" if run.paper else "mobilenet")
    course = Course.of(datasets)
    draft = course.draft(run, stages, {"backbone": list(BACKBONES).index(backbone)})

    def cleaned(slides: list[Slide]) -> list[Slide]:
        images = (predict.denoised(draft.card, x.image.astype(np.float32)) for x in slides)
        return [replace(x, image=y.astype(np.float16)) for x, y in zip(slides, images, strict=True)]

    def views(slides: list[Slide]) -> list[np.ndarray]:
        images = [slide.image.astype(np.float32) for slide in slides]
        pairs = ([x, predict.region_of(x, predict.outline_of(draft, x))] for x in images)
        return [np.array(pair, np.float16) for pair in pairs]

    train, validation = cleaned(course.train), cleaned(course.validation)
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
    stored = _fit_classifier(features, np.eye(classes)[kinds], held_out, truth, stages, run)
    np.savez(run.folder / "brann.npz", **stored)  # type: ignore[arg-type]
    course.calibrate(predict.evidence(stored, held_out), run.folder)
    return recipe_of(draft, steps)


def _fit_segmenter(slides: list[Slide], stages: list[str], budget: Budget, run: TrainingRun) -> int:
    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        slide = slides[rng.integers(len(slides))]
        image, mask = place(np.stack([slide.image, slide.mask]), SIDE, rng)
        return vary_picture(image[None], rng), torch.stack([1 - mask, mask])

    def loss(logits: Tensor, shares: Tensor) -> Tensor:
        return 3 * cross_entropy(logits, shares) + dice_loss(
            logits.softmax(1)[:, 1:], shares[:, 1:]
        )

    build: Callable[[], nn.Module] = partial(MeduNet, 2, 1, 2, 32 if run.paper else 16)
    if "medu-net" not in stages:
        build = partial(UNet, 2, 1, 2, (24, 48, 64, 96), halved=True)
    lesson = Lesson(
        "segmenter", draw, loss, 8, 5e-3, accuracy=lambda x, y: hit_rate(x, y.argmax(1))
    )
    network, steps = fit_network(
        starting_from(run.start, "segmenter", build), lesson, budget, run.checkpoints, run.seed
    )
    export_onnx(network, (1, SIDE, SIDE), run.folder / "segmenter.onnx")
    return steps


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


def _fit_classifier(
    features: np.ndarray,
    targets: np.ndarray,
    held_out: np.ndarray,
    truth: np.ndarray,
    stages: list[str],
    run: TrainingRun,
) -> dict[str, np.ndarray]:
    """BRANN on the leading principal components, its shape tuned on the held-out pictures."""
    rng = np.random.default_rng(run.seed)
    rows = rng.permutation(len(features))[:_MOST_ROWS]
    mean = features.mean(0)
    centered, targets = features[rows] - mean, targets[rows]
    axes = _principal_axes(centered, _HIGH[1])
    reduced, reduced_held_out = centered @ axes, (held_out - mean) @ axes

    def trained(hidden: int, count: int, samples: int, rounds: int) -> Brann:
        inputs = reduced[:samples, :count]
        return fit_brann(
            inputs, targets[:samples], hidden, rounds=rounds, evidence="brann" in stages
        )

    @cache
    def error_rate(hidden: int, count: int) -> float:
        outputs, _ = trained(hidden, count, _TUNING_ROWS, 12).predict(reduced_held_out[:, :count])
        return float(np.mean(outputs.argmax(1) != truth))

    def cost(points: np.ndarray, _: float) -> np.ndarray:
        return np.array([error_rate(*point) for point in points.round().astype(int).tolist()])

    hidden, count = _SHAPE
    if "irmo" in stages:
        search = stage_of(run.method, "irmo", irmo)
        hidden, count = search(Problem(cost, _LOW, _HIGH, 24), rng).point.round().astype(int)
    network = trained(hidden, count, _MOST_ROWS, 30)
    return {
        "mean": mean,
        "axes": axes[:, :count],
        "first": network.first,
        "second": network.second,
        "covariance": network.covariance,
        "precisions": np.array([network.alpha, network.beta]),
    }


def _principal_axes(centered: np.ndarray, count: int) -> np.ndarray:
    """Scaled so that the first component has a deviation of 2."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        _, sizes, axes = torch.svd_lowrank(
            torch.from_numpy(centered), min(count + 16, *centered.shape), 4
        )
    return axes[:, :count].numpy() * 2 * len(centered) ** 0.5 / max(sizes[0].item(), 1e-9)
