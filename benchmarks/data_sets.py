"""Reads the data sets with nibabel alone, so that a fault in brainlens's readers would show."""

import csv
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np


def rows(folder: Path, split: str | None = None) -> list[dict[str, str]]:
    """Of the data set's `cases.csv`."""
    found = csv.DictReader((folder / "cases.csv").read_text().splitlines())
    return [row for row in found if split in (None, row["split"])]


def write_rows(folder: Path, table: list[dict[str, str]]) -> None:
    with (folder / "cases.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0])
        writer.writeheader()
        writer.writerows(table)


def labelled_rows(folder: Path, split: str | None = None) -> list[dict[str, str]]:
    return [row for row in rows(folder, split) if label_file(folder, row["id"]).exists()]


def image_file(folder: Path, name: str, channel: int = 0) -> Path:
    return folder / "imagesTr" / f"{name}_{channel:04}.nii.gz"


def label_file(folder: Path, name: str) -> Path:
    return folder / "labelsTr" / f"{name}.nii.gz"


def read_labels(path: Path) -> np.ndarray:
    return np.asarray(nibabel.load(path).dataobj)


def cases(
    folder: Path, split: str, prefix: str = "", channel: int = 0
) -> Iterator[tuple[nibabel.Nifti1Image, np.ndarray]]:
    for name in (row["id"] for row in rows(folder, split) if row["id"].startswith(prefix)):
        yield nibabel.load(image_file(folder, name, channel)), read_labels(label_file(folder, name))
