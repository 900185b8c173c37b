"""Data sets that the training benchmarks derive from the real ones."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
from data_sets import image_file, label_file, labelled_rows, write_rows
from scipy import ndimage


def _derive(source: Path, out: Path, rows: list[dict], change=None, labels=None) -> Path:
    """A row's `from` names the case that it copies."""
    if (out / "dataset.json").exists():
        return out
    for folder in ("imagesTr", "labelsTr"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    for row in rows:
        name, old = row["id"], row.pop("from", row["id"])
        shutil.copyfile(image_file(source, old), image_file(out, name))
        mask = nibabel.load(label_file(source, old))
        data = np.asarray(mask.dataobj)
        data = (change(data, row) if change else data).astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(data, mask.affine), label_file(out, name))
    write_rows(out, rows)
    described = json.loads((source / "dataset.json").read_text())
    described |= {"labels": labels} if labels else {}
    (out / "dataset.json").write_text(json.dumps(described))
    return out


def corrupted(data: Path, out: Path) -> Path:
    """Every third training mask is shifted by 3 to 5 mm, grown or shrunk, or has labels swapped."""
    rows, rng = labelled_rows(data / "hippocampus"), np.random.default_rng(0)
    chosen = [row["id"] for row in rows if row["split"] == "train"][::3]

    def spoil(mask: np.ndarray, row: dict) -> np.ndarray:
        match chosen.index(row["id"]) % 4 if row["id"] in chosen else None:
            case 0:
                return np.roll(mask, rng.choice([-5, -4, -3, 3, 4, 5]), rng.integers(3))
            case 1:
                return np.where(mask, mask, ndimage.grey_dilation(mask, 3))
            case 2:
                return mask * ndimage.binary_erosion(mask)
            case 3:
                return np.array([0, 2, 1])[mask.astype(int)]
        return mask

    return _derive(data / "hippocampus", out / "corrupted", rows, spoil)


def whole_hippocampi(data: Path, out: Path) -> Path:
    rows = [row for row in labelled_rows(data / "anatomy") if row["id"].startswith("miccai")]
    labels = {"Left-Hippocampus": 17, "Right-Hippocampus": 53}

    def only(mask: np.ndarray, _: dict) -> np.ndarray:
        return mask * np.isin(mask, list(labels.values()))

    return _derive(data / "anatomy", out / "whole-hippocampi", rows, only, labels)


def tenfold(data: Path, out: Path) -> Path:
    source = data / "hippocampus"
    rows = labelled_rows(source)
    copies = [
        row | {"id": f"{row['id']}-{n}", "from": row["id"]} for row in rows for n in range(10)
    ]
    return _derive(source, out / "tenfold", copies)
