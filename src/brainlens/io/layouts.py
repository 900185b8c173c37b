"""Opening a data set: telling its layout, and checking its splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.io.datasets import SPLIT_NAMES, SPLITS, Case, Dataset
from brainlens.io.described_layouts import open_described
from brainlens.io.folder_layouts import open_folders
from brainlens.io.picture_layouts import (
    class_names,
    pictures_from_folders,
    pictures_from_table,
    with_classes,
)
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import CHANNEL_FILE, image_files, plain_name, sequence_of_file
from brainlens.io.tables import plain_heading, read_table

_SLICES_PER_CASE = 4
_PATIENT_COLUMN = re.compile(r"(patient|subject|participant)(_?id)?")


def open_dataset(root: Path, column: str | None = None, channels: Sequence[str] = ()) -> Dataset:
    """List a data set's cases, and refuse a patient in two splits.

    `column` has the classes of pictures. With it, 3-D scans are cut into slices. `channels` are a
    model's, for a layout that holds more sequences than are needed.
    """
    dataset = _recognize(root, column, channels)
    if dataset is None:
        raise InputError(
            f"{root} is not a data set. Scans need images and labels folders, a dataset.json, a "
            "folder for each case with its mask, or BIDS with masks in derivatives. Pictures need "
            "a cases.csv with an image in every row, a folder for each class, or YOLO's layout."
        )
    return dataset


def _recognize(root: Path, column: str | None, channels: Sequence[str]) -> Dataset | None:
    table_path = root / "cases.csv"
    table = _read_cases(table_path) if table_path.exists() else None
    if column and table is None:
        raise InputError(f"--label names a column of cases.csv, and {root} has no such file.")
    described = (root / "dataset.json").exists()
    if table and not described and all("image" in row for row in table.values()):
        return _checked(pictures_from_table(root, table, column))
    if scans := open_described(root, table) if described else open_folders(root, table, channels):
        return _cut_into_slices(_checked(scans), column) if column else _checked(scans)
    pictures = pictures_from_folders(root) if table is None else None
    return pictures and _checked(pictures)


def open_for_model(root: Path, channels: list[str], column: str | None) -> Dataset:
    """A data set, or else a plain folder of unlabelled scans with these channels."""
    if dataset := _recognize(root, column, channels):
        return dataset
    if (root / "cases.csv").exists() or not root.is_dir():
        return open_dataset(root, column)
    sequences = [sequence_from_name(channel) for channel in channels]
    studies: dict[Path, dict[int, Path]] = defaultdict(dict)
    for file in image_files(root):
        sequence = sequence_of_file(file)
        if len(channels) == 1:
            if sequence in (None, sequences[0]):
                studies[file][0] = file
        elif match := CHANNEL_FILE.fullmatch(plain_name(file)):
            studies[file.with_name(match["case"])][int(match["channel"])] = file
        elif sequence and sequence in sequences:
            first = studies[file.parent].setdefault(sequences.index(sequence), file)
            if first != file:
                raise InputError(
                    f"{file.parent} has two {sequence} files. Give each study a folder."
                )
    slots = range(len(channels))
    lacking = [str(x) for x, files in studies.items() if not files.keys() >= {*slots}]
    if lacking or not studies:
        places = ", ".join(lacking[:10]) or root
        raise InputError(f"Each study needs {', '.join(channels)}. Some are missing in {places}.")
    cases = [
        Case(plain_name(place), str(place), "train", [files[slot] for slot in slots], None, {})
        for place, files in studies.items()
    ]
    return Dataset(root, channels, {}, [], unlabelled=cases)


def _read_cases(path: Path) -> dict[str, dict[str, str]]:
    table = read_table(path, ("id", "image"))
    # Passing over such a column would let one patient lie in two splits.
    columns = dict.fromkeys(name for row in table.values() for name in row)
    if "patient" not in columns:
        column = next((x for x in columns if _PATIENT_COLUMN.fullmatch(plain_heading(x))), None)
        for row in (row for row in table.values() if column in row):
            row["patient"] = row[str(column)]
    if any("split" in row for row in table.values()):
        for name, row in table.items():
            typed = row.get("split", "")
            row["split"] = SPLIT_NAMES.get(typed.lower(), typed.lower())
            if row["split"] not in SPLITS:
                raise InputError(f"{path}: {name} has split {typed!r}. Use train, val or test.")
    return table


def _cut_into_slices(dataset: Dataset, column: str) -> Dataset:
    """Each case's axial slices with most of its mask, from its T1c or else its last channel."""
    table = with_classes(dataset.root, {case.name: case.facts for case in dataset.cases}, column)
    labels = class_names(table)
    sequences = [sequence_from_name(channel) for channel in dataset.channels]
    channel = sequences.index("T1c") if "T1c" in sequences else -1
    if dataset.cases and len(dataset.cases[0].images) < len(sequences):
        raise InputError("--label needs each channel in a file of its own.")
    cases = []
    for case in dataset.with_held_out().cases:
        areas = np.count_nonzero(dataset.read(case)[1].data, (0, 1))
        planes = np.sort(np.argsort(-areas)[: min(_SLICES_PER_CASE, np.count_nonzero(areas))])
        whole = replace(case, images=[case.images[channel]], facts=table[case.name])
        cases += [replace(whole, name=f"{case.name}-{x}", plane=x) for x in planes.tolist()]
    return Dataset(dataset.root, ["picture"], labels, cases, dataset.licence)


def _checked(dataset: Dataset) -> Dataset:
    if not dataset.cases and not dataset.unlabelled:
        raise InputError(f"{dataset.root} has no labelled cases.")
    splits = defaultdict(set)
    for case in dataset.cases:
        splits[case.patient].add(case.split)
    if leaked := sorted(patient for patient, found in splits.items() if len(found) > 1):
        raise InputError(
            f"{dataset.root}: a patient in two splits would flatter the scores. "
            f"Give each of these one split: {', '.join(leaked[:10])}"
        )
    return dataset
