"""Training, prediction and scoring: the commands, and each method."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed import peers
from benchmarks.speed.case import OUT, Call, Case, Command
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.verbs import prepare_verb, verb

_STEPS, _FEW_STEPS = 100, 10
# Each method's data set, and its training and validation cases in the smaller run.
_METHODS = {
    "unet": ("hippocampus", 15, 2),
    "ss-dnfil": ("hippocampus", 15, 2),
    "slns": ("glioma", 3, 1),
    "bts-neunet": ("glioma", 3, 1),
    "xaiss": ("tumor-slices", 40, 20),
    "iyolo": ("tumor-slices", 40, 20),
}


def _training_peers() -> Any:
    sys.path.append(str(Path(__file__).parents[1]))  # It is a script, and imports its neighbours.
    import training_peers

    return training_peers


def monai_training(data: Path, steps: int) -> Callable[[], float]:
    def work() -> float:
        script = _training_peers()
        files = script.files_of(data, "train")
        predict, _ = script.train_monai("U-Net", files, np.arange(steps) / steps)
        return script.mean_dice(predict, script.files_of(data, "val"))

    return work


def yolo_prediction(picture: Path) -> Callable[[], None]:
    predict = peers.untrained_yolo("yolo26n.yaml")

    def work() -> None:
        predict(picture)

    return work


def _val_dice(found: Path | float) -> str:
    if isinstance(found, Path):
        scores = json.loads((found / "model.json").read_text())["scores"]
        found = next(score["value"] for score in scores if score["name"] == "dice")
    return f"Dice on `val`: {found:.3f}"


def training(inputs: Inputs) -> Iterator[Case]:
    """Hippocampus crops and the U-Net. MONAI's U-Net gets as many steps, on pairs of whole crops,
    and also reads the data and scores `val`. `training_peers.py` compares at equal times."""
    data, small = inputs.data / "hippocampus", inputs.subset(*_METHODS["unet"])
    yield Case(
        f"`train`, {_STEPS} steps on 153 crops",
        Command("train", data, "--steps", _STEPS, "-o", OUT),
        {"MONAI": Call(monai_training, data, _STEPS, repeats=1)},
        score=_val_dice,
    )
    model = inputs.scratch / "hippocampus-model"
    yield verb(f"{_STEPS // 2} steps on 15", "train", small, model, steps=_STEPS // 2, repeats=1)
    for count in (3, 30):
        command = Command("predict", model, inputs.crops(count), "--force", "-o", OUT)
        yield Case(f"`predict`, {count} crops", command)
    for count, cases in ((15, small), (153, data)):
        command = Command("evaluate", model, cases, "--split", "train")
        yield Case(f"`evaluate`, {count} crops", command)
    yield verb("15 crops", "evaluate", model, small, split="train")


def methods(inputs: Inputs) -> Iterator[Case]:
    """The whole `train` command with 10 steps, and then `predict()` with that model, once loaded.
    So few steps show what a method costs around its steps, and give no accuracy. Backbones start
    from random weights, so that nothing is downloaded. Ultralytics runs an untrained YOLO26n."""
    for method, (data_set, train, val) in _METHODS.items():
        of_pictures = data_set == "tumor-slices"
        options = ["--method", method, "--steps", _FEW_STEPS]
        options += ["--without", "imagenet"] * of_pictures
        for count in (train, 10 * train):
            model = inputs.scratch / f"{method}-{count}"
            command = Command("train", inputs.subset(data_set, count, val), "-o", model, *options)
            yield Case(f"{method}: training on {count} of {data_set}", command)
        for title, times in (("a case", 1), ("10× the voxels", 10)):
            case = (
                inputs.picture(times)
                if of_pictures
                else min(inputs.case(data_set, times).iterdir())
            )
            call = Call(prepare_verb, "predict", (model, case), {"force": True}, repeats=2)
            yolo = {"Ultralytics": Call(yolo_prediction, case)} if method == "iyolo" else {}
            yield Case(f"{method}: prediction, {title}", call, yolo)
