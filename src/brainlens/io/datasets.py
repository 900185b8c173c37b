"""Labelled data sets: nnU-Net's raw layout, or pictures listed in a `cases.csv`."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.image.resample import place_labels
from brainlens.io.pictures import PICTURE_SUFFIXES, read_picture
from brainlens.io.tables import read_table
from brainlens.io.volumes import only_volume, read_volumes

NO_FINDING = "none"  # The class of a picture that shows nothing.
SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
_ROLE_OF_NAME = {
    "gm": "gray",
    "gray matter": "gray",
    "grey matter": "gray",
    "wm": "white",
    "white matter": "white",
    "csf": "csf",
    "left hippocampus": "hippocampus_left",
    "right hippocampus": "hippocampus_right",
}


class _Description(BaseModel):
    """`dataset.json`. Any further entry that maps names to label values is a grouping."""

    model_config = ConfigDict(extra="allow")
    channel_names: dict[int, str]
    labels: dict[str, int]
    file_ending: str
    licence: str = "not stated"


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    split: str
    images: list[Path]
    mask: Path
    facts: dict[str, str]


@dataclass(frozen=True)
class Dataset:
    root: Path
    channels: list[str]
    labels: dict[str, int]
    cases: list[Case]
    licence: str = "not stated"
    groupings: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    # What each value in the mask files becomes. None where masks only outline a picture's class.
    relabelling: dict[int, int] | None = None

    @property
    def name(self) -> str:
        return self.root.resolve().name

    @property
    def holds_pictures(self) -> bool:
        return self.cases[0].mask.name.lower().endswith(PICTURE_SUFFIXES)

    @property
    def roles(self) -> dict[str, list[int]]:
        """The label values that make up each structure that a task can ask for."""
        named = {name: [value] for name, value in self.labels.items()}
        named |= self.groupings.get("tissues", {})
        plain = {name.lower().replace("-", " ").replace("_", " "): v for name, v in named.items()}
        return {_ROLE_OF_NAME[name]: v for name, v in plain.items() if name in _ROLE_OF_NAME}

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.split == name]

    def grouped(self, grouping: str | None) -> "Dataset":
        """The same data with one label for each group, numbered in the order listed."""
        if grouping is None:
            return self
        if grouping not in self.groupings:
            known = ", ".join(self.groupings) or "none"
            raise InputError(f"{self.root} has no grouping named {grouping!r}. It has: {known}.")
        groups = self.groupings[grouping]
        labels = {name: value for value, name in enumerate(groups, 1)}
        relabelling = dict.fromkeys(self.labels.values(), 0)
        relabelling |= {value: labels[name] for name, values in groups.items() for value in values}
        return replace(self, labels=labels, groupings={}, relabelling=relabelling)

    def read(self, case: Case) -> tuple[list[Image], Image]:
        """The case's channels and its labels, which share one grid."""
        channels = [_read_one(path, labels=False) for path in case.images]
        mask = _read_one(case.mask, labels=True)
        if not self.holds_pictures:
            channels, mask = [channel.canonical() for channel in channels], mask.canonical()
        grid = channels[0].grid
        # Slicer crops a segmentation to its extent.
        fits = mask.grid.matches(grid) if self.holds_pictures else mask.grid.is_window_of(grid)
        if not fits or not all(channel.grid.matches(grid) for channel in channels):
            raise InputError(f"{case.name}: its images and labels do not lie on the same grid.")
        return channels, place_labels(mask.with_data(self._label_values(case, mask.data)), grid)

    def _label_values(self, case: Case, stored: np.ndarray) -> np.ndarray:
        if self.relabelling is None:
            value = self.labels.get(case.facts["label"], 0)
            # A mask drawn in white has gray edges once it has been resized or compressed.
            return (stored > (127 if stored.max() > 200 else 0)) * np.uint16(value)
        found = np.unique(stored)
        known = np.isin(found.round(), [0, *self.relabelling]) & (abs(found - found.round()) < 1e-3)
        if not known.all():
            unknown = ", ".join(f"{value:g}" for value in found[~known][:5])
            raise InputError(f"{case.name}: its labels hold {unknown}, which dataset.json lacks.")
        lookup = np.zeros(max(self.relabelling) + 1, np.uint16)
        lookup[list(self.relabelling)] = list(self.relabelling.values())
        return lookup[stored.round().astype(np.uint16)]


def open_dataset(root: Path) -> Dataset:
    """List a data set's cases, and refuse a missing file or a patient in two splits."""
    table_path = root / "cases.csv"
    table = _read_cases(table_path) if table_path.exists() else None
    if (root / "dataset.json").exists():
        dataset = _open_nnunet(root, table)
    elif table and all({"image", "mask"} <= row.keys() for row in table.values()):
        dataset = _open_pictures(root, table)
    else:
        raise InputError(
            f"{root} is not a data set. It needs a dataset.json with imagesTr and labelsTr, "
            "or a cases.csv with an id, an image and a mask in every row."
        )
    _check(dataset)
    return dataset


def _read_cases(path: Path) -> dict[str, dict[str, str]]:
    table = read_table(path)
    if any("split" in row for row in table.values()):
        for name, row in table.items():
            typed = row.get("split", "")
            row["split"] = _SPLIT_NAMES.get(typed.lower(), typed.lower())
            if row["split"] not in SPLITS:
                raise InputError(f"{path}: {name} has split {typed!r}. Use train, val or test.")
    return table


def _open_nnunet(root: Path, table: dict[str, dict[str, str]] | None) -> Dataset:
    try:
        described = _Description.model_validate_json((root / "dataset.json").read_text("utf-8-sig"))
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise InputError(f"{root / 'dataset.json'} is not valid. {problems}") from error
    except UnicodeError as error:
        raise InputError(f"{root / 'dataset.json'} is not UTF-8 text.") from error
    ending, channels = described.file_ending, dict(sorted(described.channel_names.items()))
    if table is None:
        masks = sorted((root / "labelsTr").glob(f"[!.]*{ending}"))
        table = {mask.name.removesuffix(ending): {} for mask in masks}
    # nnU-Net keeps the scans that have no labels apart.
    table = {
        n: row for n, row in table.items() if not (root / "imagesTs" / f"{n}_0000{ending}").exists()
    }
    images = {n: [root / "imagesTr" / f"{n}_{c:04}{ending}" for c in channels] for n in table}
    cases = _cases(table, images, {n: root / "labelsTr" / f"{n}{ending}" for n in table})
    labels = {name: value for name, value in described.labels.items() if value}
    if not labels or not all(0 < value < 2**16 for value in labels.values()):
        raise InputError(f"{root / 'dataset.json'} needs labels with values from 1 to 65535.")
    groupings = {
        name: groups
        for name, groups in (described.model_extra or {}).items()
        if isinstance(groups, dict) and all(isinstance(group, list) for group in groups.values())
    }
    relabelling = {value: value for value in labels.values()}
    return Dataset(
        root, list(channels.values()), labels, cases, described.licence, groupings, relabelling
    )


def _open_pictures(root: Path, table: dict[str, dict[str, str]]) -> Dataset:
    spellings = {NO_FINDING: NO_FINDING}
    for row in table.values():
        label = row.get("label", "lesion")
        row["label"] = spellings.setdefault(label.lower(), label)
    images = {name: [root / row["image"]] for name, row in table.items()}
    cases = _cases(table, images, {name: root / row["mask"] for name, row in table.items()})
    names = sorted({*spellings.values()} - {NO_FINDING})
    return Dataset(root, ["picture"], {name: value for value, name in enumerate(names, 1)}, cases)


def _cases(
    table: dict[str, dict[str, str]], images: dict[str, list[Path]], masks: dict[str, Path]
) -> list[Case]:
    patients = {name: row.get("patient", name) for name, row in table.items()}
    # Without a split column, a fifth of the patients validate. The hash shuffles them repeatably.
    shuffled = sorted(set(patients.values()), key=lambda p: hashlib.sha256(p.encode()).digest())
    held_out = set(shuffled[1::5])
    return [
        Case(
            name,
            patients[name],
            row.get("split", "val" if patients[name] in held_out else "train"),
            images[name],
            masks[name],
            row,
        )
        for name, row in table.items()
    ]


def _check(dataset: Dataset) -> None:
    if not dataset.cases:
        raise InputError(f"{dataset.root} has no labelled cases.")
    missing = [p for case in dataset.cases for p in (*case.images, case.mask) if not p.is_file()]
    if missing:
        raise InputError(f"{len(missing)} file(s) are missing: {', '.join(map(str, missing[:5]))}")
    splits = defaultdict(set)
    for case in dataset.cases:
        splits[case.patient].add(case.split)
    if leaked := sorted(patient for patient, found in splits.items() if len(found) > 1):
        raise InputError(
            f"{dataset.root}: a patient in two splits would flatter the scores. "
            f"Give each of these one split: {', '.join(leaked[:10])}"
        )


def _read_one(path: Path, *, labels: bool) -> Image:
    if path.name.lower().endswith(PICTURE_SUFFIXES):
        return read_picture(path, labels=labels)
    return only_volume(read_volumes(path), str(path))
