"""Accuracy and stability of `brainlens anatomy`.

python benchmarks/anatomy_accuracy.py DATA [--split test] [--model MODEL] [--only PART...]
"""

import argparse
import json
from collections import Counter
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import simulate
from data_sets import cases
from scoring import dice, show

import brainlens

HIPPOCAMPI = ("hippocampus_left_ml", "hippocampus_right_ml")


def change_pct(before: brainlens.Result, after: brainlens.Result, *names: str) -> list[float]:
    pairs = [(before.measurements[name], after.measurements[name]) for name in names]
    return [100 * (new / old - 1) for old, new in pairs if old and new]


def overlap(measure, data: Path, split: str) -> None:
    tissues = json.loads((data / "anatomy" / "dataset.json").read_text())["tissues"]
    for source in ("miccai", "ixi"):
        rows, verdicts = [], Counter()
        for image, labels in cases(data / "anatomy", split, source):
            result = measure(image)
            verdicts[result.quality.verdict] += 1
            tissue, sides = (np.asarray(result.mask(m).dataobj) for m in ("tissue", "hippocampus"))
            row = {
                f"{name} Dice": dice(tissue == value, np.isin(labels, tissues[name]))
                for value, name in enumerate(("GM", "WM", "CSF"), 1)
            }
            both = [dice(sides == n, labels == v) for n, v in enumerate(simulate.HIPPOCAMPI, 1)]
            row["hippocampus Dice"] = np.mean(both)
            voxel_ml = np.prod(image.header.get_zooms()) / 1000
            found = sum(result.measurements[name] for name in HIPPOCAMPI)
            true = np.isin(labels, simulate.HIPPOCAMPI).sum() * voxel_ml
            row["hippocampus volume bias, %"] = 100 * (found / true - 1)
            if source == "ixi":
                ratio = result.measurements["intracranial_ml"] / ((labels > 0).sum() * voxel_ml)
                row["intracranial volume error, %"] = 100 * abs(ratio - 1)
            rows.append(row)
        for name in rows[0]:
            show(f"{source}: {name}", [row[name] for row in rows])
        print(f"{source}: verdicts {dict(verdicts)}")


def rescans(measure, data: Path, split: str) -> None:
    rng = np.random.default_rng(0)
    for source in ("miccai", "ixi"):
        pairs = []
        for image, _ in cases(data / "anatomy", split, source):
            before = measure(image)
            pairs += [(before, measure(simulate.rescanned(image, rng))) for _ in range(3)]
        for title, names in (("hippocampus", HIPPOCAMPI), ("brain", ["brain_ml"])):
            changes = [change for pair in pairs for change in change_pct(*pair, *names)]
            show(f"{source}, simulated rescan: {title} change, %", changes)
            show(f"{source}, simulated rescan: {title} absolute change, %", [*map(abs, changes)])


def atrophy(measure, data: Path, split: str) -> None:
    changes = []
    for image, labels in cases(data / "anatomy", split, "miccai"):
        results = measure(image), measure(simulate.atrophied(image, labels, 0.2))
        before, after = (sum(r.measurements[name] for name in HIPPOCAMPI) for r in results)
        changes.append(100 * (after / before - 1))
    show("miccai, simulated atrophy of -20%: change found, %", changes)


def conditions(measure, data: Path, split: str) -> None:
    rng = np.random.default_rng(0)

    def tilted(image, _):
        zooms = np.array(image.header.get_zooms())
        return simulate.moved(image, np.array([25, 0, 0]), zooms, (250 // zooms).astype(int))

    def changed(image, values):
        return nibabel.Nifti1Image(values.astype(np.float32), image.affine)

    def noisy(image, _, share):
        return changed(image, simulate.with_noise(simulate.voxels(image), share, rng))

    for source, title, change in (
        ("miccai", "tilted 25 degrees", tilted),
        ("miccai", "coil shading", lambda image, _: simulate.shaded(image)),
        ("miccai", "6% noise", partial(noisy, share=0.06)),
        ("miccai", "3 mm slices", lambda image, _: simulate.thick_slices(image, 3)),
        ("miccai", "5 mm slices", lambda image, _: simulate.thick_slices(image, 5)),
        ("ixi", "tilted 25 degrees", tilted),
        ("ixi", "coil shading", lambda image, _: simulate.shaded(image)),
        (
            "ixi",
            "skull off",
            lambda image, labels: changed(image, image.get_fdata() * (labels > 0)),
        ),
    ):
        found = cases(data / "anatomy", split, source)
        pairs = [(measure(image), measure(change(image, labels))) for image, labels in found]
        for name in ("gray_matter_ml", "white_matter_ml", "intracranial_ml", "hippocampus"):
            names = HIPPOCAMPI if name == "hippocampus" else [name]
            changes = [change for pair in pairs for change in change_pct(*pair, *names)]
            show(f"{source}, {title}: {name} change, %", changes)
        print(f"{source}, {title}: {dict(Counter(after.quality.verdict for _, after in pairs))}")


def verdicts(measure, data: Path, split: str) -> None:
    """Real scans of other kinds, which the model never trained on, and spoiled T1 scans."""

    def count(title, images):
        found = Counter(measure(image, force=False).quality.verdict for image in images)
        print(f"{title:<58}{dict(found)}", flush=True)

    for folder, channel, title in (
        ("glioma", 0, "T1 with a glioma"),
        ("glioma", 1, "contrast T1 with a glioma"),
        ("glioma", 2, "T2"),
        ("glioma", 3, "FLAIR"),
        ("lgg", 2, "FLAIR, whole head"),
        ("stroke", 0, "DWI"),
        ("stroke", 1, "ADC"),
    ):
        chosen = "train" if folder == "stroke" else split
        count(title, (image for image, _ in cases(data / folder, chosen, channel=channel)))
    heads = [image for image, _ in cases(data / "anatomy", split)]
    for title, spoil in (
        ("T1 upside down", lambda a: a[:, :, ::-1]),
        ("T1 back to front", lambda a: a[:, ::-1]),
        ("T1, left half only", lambda a: a[: len(a) // 2]),
        ("T1, right half blank", lambda a: a * (np.arange(len(a)) < len(a) // 2)[:, None, None]),
        ("T1 without its top quarter", lambda a: a[:, :, : a.shape[2] * 3 // 4]),
    ):
        count(title, (nibabel.Nifti1Image(spoil(simulate.voxels(h)), h.affine) for h in heads))


def main() -> None:
    parts = {part.__name__: part for part in (overlap, rescans, atrophy, conditions, verdicts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds anatomy, glioma and so on")
    parser.add_argument("--split", default="test")
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    # Forced, so that a refusal cannot take a bad case out of a mean.
    measure = partial(brainlens.anatomy, model=options.model, force=True)
    for name in options.only:
        parts[name](measure, options.data, options.split)


if __name__ == "__main__":
    main()
