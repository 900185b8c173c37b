"""How `brainlens tumor` fares on pictures unlike its training data.

python benchmarks/tumor_accuracy.py DATA [--split test]
"""

import argparse
import io
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import skimage
from data_sets import cases, rows

import brainlens


def upright(image, index: int) -> np.ndarray:
    return np.asarray(nibabel.as_closest_canonical(image).dataobj[::-1, ::-1, index]).T


def cut(data: Path, name: str, channel: int, split: str):
    """For each patient, two slices through the tumor and two of brain well clear of it."""
    for image, labels in cases(data / name, split, channel=channel):
        labels = np.asarray(
            nibabel.as_closest_canonical(nibabel.Nifti1Image(labels, image.affine)).dataobj
        )
        areas, volume = (labels > 0).sum((0, 1)), nibabel.as_closest_canonical(image).get_fdata()
        head = (volume > volume.mean()).sum((0, 1))
        clear = np.flatnonzero(
            (np.convolve(areas, np.ones(3), "same") == 0) & (head > 0.6 * head.max())
        )
        through = np.flatnonzero(areas > 0.4 * areas.max())
        for indices, has_tumor in ((through, True), (clear, False)):
            for part in np.array_split(indices, 2) if len(indices) > 1 else ():
                yield upright(image, int(part[len(part) // 2])), has_tumor


def from_the_web(data: Path, split: str, source: str):
    """Cropped by up to 15% a side, shrunk, brightened and saved as a poor JPEG."""
    rng, root = np.random.default_rng(0), data / "tumor-slices"
    chosen = [row for row in rows(root, split) if row["source"] == source]
    for row in chosen[:: len(chosen) // 150 + 1]:
        with PIL.Image.open(root / row["image"]) as picture:
            box = (rng.uniform(0, 0.15, 4) * [1, 1, -1, -1] + [0, 0, 1, 1]) * 256
            small = picture.convert("L").resize((180, 180), box=tuple(box))
        content = io.BytesIO()
        small.point(lambda x: 255 * min(x / 200, 1) ** 0.7).save(content, "JPEG", quality=40)
        yield np.asarray(PIL.Image.open(content)), row["label"] != "none"


def show(title: str, pictures) -> None:
    """A refusal counts as a wrong answer."""
    results = [(brainlens.tumor(picture), has_tumor) for picture, has_tumor in pictures]
    parts = []
    for truth, name in ((True, "tumors found"), (False, "healthy cleared")):
        types = [x.measurements["type"] for x, has_tumor in results if has_tumor == truth]
        parts.append(
            f"{name} {sum(x is not None and (x != 'none') == truth for x in types)}/{len(types)}"
        )
    print(
        f"{title:<34}",
        *parts,
        dict(Counter(x.quality.verdict for x, _ in results)),
        sep="  ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    data, split = arguments.data, arguments.split
    show("FLAIR, whole head", cut(data, "lgg", 2, split))
    show("T2, stripped, 2 mm", cut(data, "glioma", 2, split))
    show("T1c, stripped, 2 mm", cut(data, "glioma", 1, split))
    for source in ("cheng", "tcga-lgg", "brisc-t1"):
        show(f"{source} as from the web", from_the_web(data, split, source))
    others = sorted(Path(skimage.__file__).with_name("data").glob("*.[pj][np]g"))
    print("No brain MRI:", dict(Counter(brainlens.tumor(path).quality.verdict for path in others)))


if __name__ == "__main__":
    main()
