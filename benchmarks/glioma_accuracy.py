"""Accuracy and stability of `brainlens glioma` and `brainlens compare`.

python benchmarks/glioma_accuracy.py DATA [--split test] [--only PART...]
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import nibabel
import numpy as np
import simulate
from data_sets import cases
from scipy import ndimage
from scoring import GLIOMA_REGIONS, dice, show

import brainlens

CHANNELS = {"glioma": ("t1", "t1c", "t2", "flair"), "lgg": ("t1", "t1c", "flair")}


def studies(data: Path, name: str, split: str):
    channels = [cases(data / name, split, channel=n) for n in range(len(CHANNELS[name]))]
    for scans in zip(*channels, strict=True):
        labels = nibabel.Nifti1Image(scans[0][1], scans[0][0].affine)
        *images, labels = map(nibabel.as_closest_canonical, [*(scan for scan, _ in scans), labels])
        yield dict(zip(CHANNELS[name], images, strict=True)), np.asarray(labels.dataobj)


def add_overlaps(rows: dict, title: str, result, labels: np.ndarray) -> None:
    found = np.asarray(result.mask("glioma").dataobj)
    for region, values in GLIOMA_REGIONS.items():
        pair = np.isin(found, values), np.isin(labels, values)
        if result.measurements[f"{region}_ml"] is not None and np.any(pair):
            rows[f"{title}: {region} Dice"].append(dice(*pair))


def sequences(data: Path, split: str, rows: dict) -> None:
    for study, labels in studies(data, "glioma", split):
        for kept in (("t1", "t1c", "flair"), ("t1c", "flair"), ("flair",), ("t1c",)):
            result = brainlens.glioma(force=True, **{name: study[name] for name in kept})
            add_overlaps(rows, "+".join(kept), result, labels)


def verdicts(data: Path, split: str, rows: dict) -> None:
    for name in CHANNELS:
        found = [brainlens.glioma(**study).quality for study, _ in studies(data, name, split)]
        print(
            name,
            Counter(x.verdict for x in found),
            Counter(r[:40] for x in found for r in x.reasons),
        )


def native(data: Path, split: str, rows: dict) -> None:
    folder = data / "samples" / "glioma-native"
    labels = np.asarray(nibabel.load(next(folder.glob("*seg*"))).dataobj)
    add_overlaps(rows, "1 mm study", brainlens.glioma(folder), np.minimum(labels, 3))


def healthy(data: Path, split: str, rows: dict) -> None:
    for study, labels in studies(data, "glioma", split):
        if mirrored := simulate.healthy_half(study, labels):
            found = brainlens.glioma(force=True, **mirrored).measurements["whole_tumor_ml"]
            rows["mirrored healthy hemisphere: whole tumor, mL"].append(found)
    for scan, _ in cases(data / "anatomy", split):
        found = brainlens.glioma(t1c=scan, force=True).measurements["tumor_core_ml"]
        rows["healthy T1 given as T1c: core, mL"].append(found)


def change(data: Path, split: str, rows: dict) -> None:
    rng, categories = np.random.default_rng(0), defaultdict(Counter)
    for study, labels in studies(data, "glioma", split):
        first = study["t1"]
        zooms, shape, degrees = (
            np.array(first.header.get_zooms()),
            np.array(first.shape) + 12,
            rng.uniform(-8, 8, 3),
        )
        larger, larger_labels = simulate.grown(study, labels, 0.5)
        # One cavity takes the place of tumor, and one lies in the deepest healthy tissue.
        depth = ndimage.distance_transform_edt((simulate.voxels(first) > 0) & (labels == 0))
        later = {
            "moved": {x: simulate.moved(y, degrees, zooms, shape) for x, y in study.items()},
            "grown": larger,
            "cavity in the tumor": simulate.with_cavity(
                study, ndimage.center_of_mass(np.isin(labels, [1, 3])), 14, rng
            ),
            "cavity elsewhere": simulate.with_cavity(
                study, np.unravel_index(depth.argmax(), depth.shape), 14, rng
            ),
        }
        before = brainlens.glioma(force=True, **study)
        for name, scans in later.items():
            found = brainlens.compare(
                before, brainlens.glioma(force=True, **scans), force=True
            ).measurements
            categories[name][f"{found['category']}, {found['new_lesion_count']} new"] += 1
            for region, values in GLIOMA_REGIONS.items() if "cavity" not in name else ():
                # A percentage of next to nothing says nothing.
                if before.measurements[f"{region}_ml"] > 1 and np.isin(labels, values).any():
                    ratio = np.isin(larger_labels, values).sum() / np.isin(labels, values).sum()
                    error = found[f"{region}_change_pct"] - 100 * (ratio - 1) * (name == "grown")
                    rows[f"{name}: {region} absolute error, points"].append(abs(error))
    for name, counts in categories.items():
        print(name, dict(counts))


def main() -> None:
    parts = {x.__name__: x for x in (healthy, change, sequences, verdicts, native)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        rows = defaultdict(list)
        parts[name](arguments.data, arguments.split, rows)
        for title, values in rows.items():
            show(title, values)
            if name == "healthy":
                print(f"  none in {values.count(0)} of {len(values)}")


if __name__ == "__main__":
    main()
