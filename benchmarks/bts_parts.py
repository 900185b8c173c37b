"""The bts-neunet paper's Table 2, and the Dice and time at each pruning depth.

python benchmarks/bts_parts.py features DATASET
python benchmarks/bts_parts.py depths DATASET MODEL

Each feature network learns, from random weights and with the same examples, the class of the
4 × 4 pixels in the middle of a 32 × 32 patch.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import multilabel_confusion_matrix
from sklearn.svm import SVC
from torch import Tensor, nn
from torch.nn import functional

from brainlens.evaluation.scoring import score
from brainlens.io.layouts import open_dataset
from brainlens.methods.bts_neunet.filters import filtered
from brainlens.methods.registry import run_model
from brainlens.methods.unet.prepare import prepare
from brainlens.models.model import open_model
from brainlens.models.settings import Budget
from brainlens.nets.backbones import MobileNet, ResNet
from brainlens.nets.dense_googlenet import DenseGoogLeNet, pooled
from brainlens.training.loop import Lesson, fit_network

STEPS, BATCH, PATCHES_A_CLASS = 150, 32, 60


def unit(before, after, kernel=1, stride=1, groups=1, *, bent=True):
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(after), *[nn.ReLU()] * bent)


class Ghost(nn.Module):
    """Han et al. 2020: half of the maps are cheap filterings of the other half."""

    def __init__(self, before, after, *, bent):
        super().__init__()
        self.own = unit(before, after // 2, bent=bent)
        self.cheap = unit(after // 2, after // 2, 3, groups=after // 2, bent=bent)

    def forward(self, maps):
        own = self.own(maps)
        return torch.cat([own, self.cheap(own)], 1)


class GhostBlock(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        wide = 3 * before
        down = [unit(wide, wide, 3, 2, wide, bent=False)] * (stride > 1)
        self.body = nn.Sequential(
            Ghost(before, wide, bent=True), *down, Ghost(wide, after, bent=False)
        )
        around = unit(before, before, 3, 2, before, bent=False), unit(before, after, bent=False)
        self.shortcut = nn.Sequential(*around * (stride > 1))

    def forward(self, maps):
        return self.body(maps) + self.shortcut(maps)


class ShuffleBlock(nn.Module):
    """Ma et al. 2018: half of the maps pass unchanged, and the halves are then interleaved."""

    def __init__(self, before, after, stride):
        super().__init__()
        half, self.splits = after // 2, stride == 1
        first = unit(half if self.splits else before, half)
        self.body = nn.Sequential(
            first, unit(half, half, 3, stride, half, bent=False), unit(half, half)
        )
        around = unit(before, before, 3, 2, before, bent=False), unit(before, half)
        self.shortcut = nn.Sequential(*around * (stride > 1))

    def forward(self, maps):
        kept, changed = maps.chunk(2, 1) if self.splits else (maps, maps)
        return torch.stack([self.shortcut(kept), self.body(changed)], 2).flatten(1, 2)


class Pooled(nn.Module):
    def __init__(self, body, width):
        super().__init__()
        self.body, self.head = body, nn.Linear(width, 4)

    def forward(self, patches):
        maps = self.body(patches)
        return self.head((maps[-1] if isinstance(maps, list) else maps).mean((2, 3)))[:, None]


class Middle(DenseGoogLeNet):
    def forward(self, patches):
        logits = super().forward(patches)[..., 4, 4]
        return logits if self.training else logits[:, None]


def stacked(block, channels):
    stages = [(16, 32), (32, 64), (64, 128)]
    blocks = [x for a, b in stages for x in (block(a, b, 2), block(b, b, 1))]
    return Pooled(nn.Sequential(unit(channels, 16, 3, 2), *blocks), 128)


def with_channels(backbone, first, channels):
    old = getattr(backbone, first)
    new = nn.Conv2d(channels, old.out_channels, old.kernel_size, 2, old.padding, bias=False)
    setattr(backbone, first, new)
    return Pooled(backbone, backbone.widths[-1])


NETWORKS = {
    "DenseGoogLeNet": lambda n: Middle(2, n, 4, 32),
    "ResNet-18, half width": lambda n: with_channels(
        ResNet((2,) * 4, bottleneck=False, width=32), "conv1", n
    ),
    "MobileNetV3": lambda n: with_channels(MobileNet(), "conv_stem", n),
    "GhostNet, 6 blocks": lambda n: stacked(GhostBlock, n),
    "ShuffleNetV2, 6 blocks": lambda n: stacked(ShuffleBlock, n),
}


def patches_of(data, split: str, rng) -> tuple[Tensor, Tensor]:
    patches, classes = [], []
    for case in data.split(split):
        scans, labels = data.read(case)
        images = filtered(
            prepare(scans, labels.grid), data.channels, ["wtbb", "ctbagn"], {"slice_axis": 2}
        )
        images = np.pad(images, [(0, 0), (16, 16), (16, 16), (0, 0)])
        for number, value in enumerate(data.labels.values()):
            share = pooled(torch.from_numpy(labels.data == value).float().movedim(2, 0)[None])[0]
            for z, x, y in rng.permutation(np.argwhere(share.numpy() > 0.5))[:PATCHES_A_CLASS]:
                patches.append(images[:, 4 * x : 4 * x + 32, 4 * y : 4 * y + 32, z])
                classes.append(number)
    return torch.from_numpy(np.stack(patches)), torch.tensor(classes)


def print_row(name: str, true: Tensor, found: np.ndarray, started: float) -> None:
    (right, false), (missed, hit) = multilabel_confusion_matrix(true, found).transpose(1, 2, 0)
    scores = [hit / np.maximum(hit + false, 1), hit / (hit + missed), right / (right + false)]
    scores = [hit.sum() / len(true), *scores, 2 * hit / (2 * hit + false + missed)]
    cells = " | ".join(f"{np.mean(x):.3f}" for x in scores)
    print(f"| {name} | {cells} | {time.process_time() - started:.0f} |", flush=True)


def features(root: str) -> None:
    data, rng = open_dataset(Path(root), None), np.random.default_rng(0)
    (patches, classes), (tested, true) = (patches_of(data, x, rng) for x in ("train", "test"))
    print(
        f"{len(classes)} training and {len(true)} test patches, {true.bincount().tolist()} by class"
    )
    print("| | Accuracy | Precision | Recall | Specificity | F1 | CPU s |")

    def draw(rng):
        row = rng.integers(len(classes))
        return patches[row], classes[row]

    def loss(logits, true):
        *early, main = (functional.cross_entropy(x, true) for x in logits.unbind(1))
        return main + 0.3 * sum(early)

    for name, build in NETWORKS.items():
        started, lesson = (
            time.process_time(),
            Lesson("features", draw, loss, BATCH, 4e-3, shown=False),
        )
        with tempfile.TemporaryDirectory() as scratch:
            made = lambda build=build: build(patches.shape[1])  # noqa: E731
            network, _ = fit_network(made, lesson, Budget(1, STEPS), Path(scratch), 0)
        with torch.no_grad():
            found = torch.cat([network(part)[:, 0].argmax(1) for part in tested.split(128)])
        print_row(name, true, found.numpy(), started)
    started = time.process_time()
    known, unknown = (x[..., 16:20, 16:20].flatten(1) for x in (patches, tested))
    print_row("SVM on the 16 pixels", true, SVC().fit(known, classes).predict(unknown), started)


def depths(root: str, folder: str) -> None:
    model = open_model(folder)
    data = open_dataset(Path(root), None).grouped(model.card.grouping)
    scans = data.read_images(data.split("test")[0])
    for depth in (1, 2, 3):
        model.card.settings["depth"] = depth
        found = score(model, data, "test")
        started = time.process_time()
        run_model(model, scans)
        overlaps = {x: round(y, 3) for x, y in found["scores"].items() if x.startswith("dice_")}
        print(f"| {depth} | {overlaps} | {time.process_time() - started:.1f} |", flush=True)


if __name__ == "__main__":
    {"features": features, "depths": depths}[sys.argv[1]](*sys.argv[2:])
