"""Mask files, and knowing when a user has corrected one."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Grid, Image
from brainlens.image.resample import place_labels
from brainlens.io.pictures import picture_description, png_bytes, read_picture
from brainlens.io.tables import format_table
from brainlens.io.volumes import nifti_description, nifti_gz_bytes, only_volume, read_volumes


@dataclass(frozen=True)
class Mask:
    """Labels on the input's grid, with a name for each value."""

    image: Image
    labels: dict[int, str]
    edited_labels: frozenset[int] = frozenset()  # The values whose voxels the user changed.

    @property
    def edited(self) -> bool:
        return bool(self.edited_labels)

    @property
    def _label_table(self) -> str:
        return format_table([{"index": n, "name": name} for n, name in self.labels.items()], "\t")

    def described(self) -> dict[str, Any]:
        grid = self.image.grid
        return {"edited": self.edited, "shape": grid.shape, "affine": grid.affine.round(5).tolist()}

    def files(self, path: Path) -> dict[Path, bytes | str]:
        """The table of label names, and the mask unless it is the user's own."""
        files: dict[Path, bytes | str] = {label_table_path(path): self._label_table}
        if not self.edited:
            encode = png_bytes if path.suffix == ".png" else nifti_gz_bytes
            files[path] = encode(self.image, _stamp(self.image.data))
        return files

    def corrected_at(self, path: Path) -> "Mask | None":
        """The user's correction of this mask, if that is what lies at `path`."""
        if not is_edited(path):
            return None
        table = label_table_path(path)
        if table.exists() and table.read_text("utf-8", errors="replace") != self._label_table:
            raise InputError(f"{path} was edited under other labels. Choose another folder.")
        values = _placed(path, _read(path)[0], self.image.grid).data
        _check_values(path, values, self.labels)
        changed = values != self.image.data
        if not changed.any():
            return None
        touched = frozenset(map(int, np.union1d(values[changed], self.image.data[changed]))) - {0}
        return Mask(self.image.with_data(values.astype(np.uint16)), self.labels, touched)


def read_mask(path: Path, labels: dict[int, str], described: dict[str, Any]) -> Mask:
    """A saved mask. If the user has changed it, all its labels count as edited."""
    if not path.is_file():
        raise InputError(f"{path} is missing. Measure that visit again.")
    image, description = _read(path)
    if description == _stamp(image.data):
        return Mask(image, labels)
    # Results from version 0.1 do not record their grid.
    if "affine" in described:
        image = _placed(path, image, Grid(tuple(described["shape"]), np.array(described["affine"])))
    values = np.nan_to_num(image.data).round()
    _check_values(path, values, labels)
    return Mask(image.with_data(values.astype(np.uint8)), labels, frozenset(labels))


def _placed(path: Path, saved: Image, grid: Grid) -> Image:
    upright = Image(np.broadcast_to(0, grid.shape), grid.affine).canonical().grid
    if not saved.canonical().grid.is_window_of(upright):
        raise InputError(f"{path} was edited and no longer lies on the scan's grid.")
    return place_labels(saved, grid)


def _check_values(path: Path, values: np.ndarray, labels: dict[int, str]) -> None:
    if unknown := np.setdiff1d(values[values != 0], list(labels)).tolist():
        raise InputError(
            f"{path} was edited and holds the value {unknown[0]:g}. "
            f"Its labels are 0 and {', '.join(map(str, labels))}."
        )


def label_table_path(path: Path) -> Path:
    return path.with_name(path.name.split(".")[0] + ".tsv")


def is_edited(path: Path) -> bool:
    """Each mask carries a digest of its own voxels, which any change to them breaks."""
    if not path.exists():
        return False
    image, description = _read(path)
    return description != _stamp(image.data)


def _read(path: Path) -> tuple[Image, str]:
    if path.suffix == ".png":
        return read_picture(path, labels=True), picture_description(path)
    return only_volume(read_volumes(path), str(path)), nifti_description(path)


def _stamp(labels: np.ndarray) -> str:
    return "brainlens " + hashlib.sha256(np.ravel(labels, "F").data).hexdigest()[:32]
