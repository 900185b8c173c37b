"""nnU-Net and MONAI's networks on the hippocampus crops, given the same CPU time as brainlens.

PEER_PYTHON benchmarks/training_peers.py DATA SECONDS

It runs in an environment with `nnunetv2`, `monai` and `nibabel`, on one thread. The peers' time is
that of their training steps alone; brainlens's, in `training.py`, includes all that it does.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import torch
from data_sets import image_file, label_file, labelled_rows, read_labels
from scoring import dice

Predictor = Callable[[Path], np.ndarray]


def shares_of(seconds: float) -> Iterator[float]:
    started = time.process_time()
    while (done := (time.process_time() - started) / seconds) < 1:
        yield done


def train_monai(name: str, files: list[dict], shares: Iterable[float]) -> tuple[Predictor, int]:
    from monai import data, losses, transforms
    from monai.networks import nets

    keys, patch = ["image", "label"], (32, 48, 32)
    steps = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.NormalizeIntensityd("image"),
        transforms.SpatialPadd(keys, patch),
        transforms.RandSpatialCropd(keys, patch),
    ]
    cached = data.CacheDataset(files, transforms.Compose(steps), progress=False)
    torch.manual_seed(0)
    network = {
        "U-Net": nets.UNet(3, 1, 3, (16, 32, 64, 128), (2, 2, 2), num_res_units=2, norm="batch"),
        "U-Net++": nets.BasicUNetPlusPlus(3, 1, 3, (8, 8, 16, 32, 64, 8), norm="batch"),
        "SegResNet": nets.SegResNet(3, 8, 1, 3),
    }[name]

    def logits(images: torch.Tensor) -> torch.Tensor:
        return network(images)[0] if name == "U-Net++" else network(images)

    loss = losses.DiceCELoss(include_background=False, to_onehot_y=True, softmax=True)
    optimizer, rng, count = torch.optim.AdamW(network.parameters()), np.random.default_rng(0), 0
    for done in shares:
        optimizer.param_groups[0]["lr"], count = 8e-3 * (1 - done), count + 1
        batch = [cached[int(index)] for index in rng.integers(len(cached), size=2)]
        image, label = (torch.stack([x[key].as_tensor() for x in batch]) for key in keys)
        optimizer.zero_grad()
        loss(logits(image), label).backward()
        optimizer.step()

    network.eval()

    def predict(path: Path) -> np.ndarray:
        image = torch.tensor(nibabel.load(path).get_fdata()).float()
        padding = [n for side in image.shape[::-1] for n in (0, -side % 16)]
        padded = torch.nn.functional.pad((image - image.mean()) / image.std(), padding)
        with torch.no_grad():
            found = logits(padded[None, None])[0].argmax(0)
        return found[tuple(map(slice, image.shape))].numpy()

    return predict, count


def train_nnunet(
    scratch: Path, files: list[dict], shares: Iterable[float]
) -> tuple[Predictor, int]:
    for name in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{name}"] = str(scratch / name)
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    raw, cpu = scratch / "raw" / "Dataset001_Hippocampus", torch.device("cpu")
    for path in (path for case in files for path in case.values()):
        (raw / path.parent.name).mkdir(parents=True, exist_ok=True)
        (raw / path.parent.name / path.name).symlink_to(path.resolve())
    described = json.loads((files[0]["image"].parents[1] / "dataset.json").read_text())
    (raw / "dataset.json").write_text(json.dumps(described | {"numTraining": len(files)}))
    planning.extract_fingerprints([1], num_processes=1)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    torch.set_num_threads(1)
    trainer, count = get_trainer_from_args("1", "3d_fullres", "all", device=cpu), 0
    trainer.on_train_start()
    for done in shares:
        trainer.optimizer.param_groups[0]["lr"] = trainer.initial_lr * (1 - done) ** 0.9
        trainer.train_step(next(trainer.dataloader_train))
        count += 1
    trainer.set_deep_supervision_enabled(False)
    predictor = nnUNetPredictor(1, use_mirroring=False, device=cpu, allow_tqdm=False)
    managers = trainer.plans_manager, trainer.configuration_manager
    weights = [trainer.network.state_dict()]
    predictor.manual_initialization(trainer.network, *managers, weights, described, "", None)

    def predict(path: Path) -> np.ndarray:
        return predictor.predict_single_npy_array(*SimpleITKIO().read_images([str(path)])).T

    return predict, count


def files_of(root: Path, split: str) -> list[dict]:
    names = [row["id"] for row in labelled_rows(root, split)]
    return [{"image": image_file(root, x), "label": label_file(root, x)} for x in names]


def mean_dice(predict: Predictor, files: list[dict]) -> float:
    pairs = ((predict(case["image"]), read_labels(case["label"])) for case in files)
    return float(np.mean([dice(found == x, true == x) for found, true in pairs for x in (1, 2)]))


def main() -> None:
    root, seconds = Path(sys.argv[1], "hippocampus"), float(sys.argv[2])
    torch.set_num_threads(1)
    peers = {f"MONAI {x}": partial(train_monai, x) for x in ("U-Net", "U-Net++", "SegResNet")}
    with tempfile.TemporaryDirectory() as scratch:
        for name, train in (peers | {"nnU-Net": partial(train_nnunet, Path(scratch))}).items():
            predict, steps = train(files_of(root, "train"), shares_of(seconds))
            overlap = mean_dice(predict, files_of(root, "test"))
            print(f"| {name} | {overlap:.3f} | {steps} steps |", flush=True)


if __name__ == "__main__":
    main()
