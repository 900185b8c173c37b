"""The slns paper's comparison, on balanced patches and with the labels that slns gets.

python benchmarks/slns_baselines.py DATA
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from brainlens.io.layouts import open_dataset
from brainlens.measure.scores import balanced_patch_voxels, confusion_scores, dice
from brainlens.methods.slns.features import features, haris_maps
from brainlens.methods.unet.prepare import prepare
from brainlens.nets.backbones import build_backbone

FLAIR = 3
REACH = 16


def load(data, case):
    scans, labels = data.read(case)
    images, true = (
        features(prepare(scans, labels.grid), [], {"lead_channel": FLAIR}),
        labels.data > 0,
    )
    centers = balanced_patch_voxels(true, images[FLAIR] > 0.1, labels.grid.spacing_mm)
    return images, true, tuple(axis[::4] for axis in centers)


def patches(images, centers, reach):
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    side = 2 * reach + 1
    return np.array(
        [padded[:, x : x + side, y : y + side, z] for x, y, z in zip(*centers, strict=True)]
    )


def show(name, found, cases):
    rows = [
        confusion_scores(x, true[centers])
        for x, (_, true, centers) in zip(found, cases, strict=True)
    ]
    means = (
        np.mean([row[x] for row in rows]) for x in ("accuracy", "sensitivity", "specificity", "f1")
    )
    print(f"| {name} |", " | ".join(f"{mean:.3f}" for mean in means), "|", flush=True)


def main() -> None:
    data = open_dataset(Path(sys.argv[1], "glioma")).with_labelled(7, 0).with_held_out()
    train = [load(data, case) for case in data.split("train") + data.split("val")]
    test = [load(data, case) for case in data.split("test")]
    started = time.process_time()
    masks = [haris_maps(images, FLAIR)[1] > 0 for images, _, _ in test]
    spent_s = (time.process_time() - started) / len(test)
    overlap = np.mean([dice(mask, case[1]) for mask, case in zip(masks, test, strict=True)])
    show(
        f"HARIS alone (Dice {overlap:.3f}, {spent_s:.2f} s)",
        [x[y[2]] for x, y in zip(masks, test, strict=True)],
        test,
    )

    def classify(name, classifier, describe):
        truth = np.concatenate([true[centers] for _, true, centers in train])
        model = make_pipeline(StandardScaler(), classifier).fit(
            np.vstack([describe(x, z) for x, _, z in train]), truth
        )
        show(name, [model.predict(describe(images, centers)) for images, _, centers in test], test)

    classify("k-NN", KNeighborsClassifier(15), lambda x, z: patches(x, z, 1).reshape(len(z[0]), -1))
    for name in ("resnet18", "resnet50"):
        network = build_backbone(name, pretrained=True).eval()

        def describe(images, centers, network=network):
            with torch.no_grad():
                maps = network(torch.from_numpy(patches(images[[FLAIR]], centers, REACH)))
            return torch.cat([x[:, :, x.shape[2] // 2, x.shape[3] // 2] for x in maps], 1).numpy()

        classify(f"{name}, frozen", LogisticRegression(C=0.01, max_iter=500), describe)


if __name__ == "__main__":
    main()
