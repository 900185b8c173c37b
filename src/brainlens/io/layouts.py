"""Opening a data set: nnU-Net's raw layout, or pictures listed in a `cases.csv`."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from brainlens.errors import InputError
from brainlens.io.datasets import SPLIT_NAMES, SPLITS, Case, Dataset, held_out_fifth
from brainlens.io.picture_layouts import (
    class_names,
    pictures_from_folders,
    pictures_from_table,
    with_classes,
)
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import CHANNEL_FILE, image_files, plain_name, sequence_of_file
from brainlens.io.tables import read_table

_SLICES_PER_CASE = 4


class _Description(BaseModel):
    """`dataset.json`. Any further entry that maps names to label values is a grouping."""

    model_config = ConfigDict(extra="allow")
    channel_names: dict[int, str]
    labels: dict[str, int]
    file_ending: str
    licence: str = "not stated"


def open_dataset(root: Path, column: str | None = None) -> Dataset:
    """List a data set's cases, and refuse a missing file or a patient in two splits.

    `column` has the classes of pictures. With it, 3-D scans are cut into slices.
    """
    table_path = root / "cases.csv"
    table = _read_cases(table_path) if table_path.exists() else None
    dataset: Dataset | None = None
    if column and table is None:
        raise InputError(f"--label names a column of cases.csv, and {root} has no such file.")
    if (root / "dataset.json").exists():
        dataset = _open_nnunet(root, table)
        _check(dataset)
        return _cut_into_slices(dataset, column) if column else dataset
    if table and all("image" in row for row in table.values()):
        dataset = pictures_from_table(root, table, column)
    elif table is None:
        dataset = pictures_from_folders(root)
    if dataset is None:
        raise InputError(
            f"{root} is not a data set. It needs a dataset.json with imagesTr and labelsTr, a "
            "cases.csv with an image in every row, a folder of pictures for each class, or YOLO's "
            "images and labels folders."
        )
    _check(dataset)
    return dataset


def open_for_model(root: Path, channels: list[str], column: str | None) -> Dataset:
    """A data set, or else a plain folder of unlabelled scans with these channels."""
    if (root / "dataset.json").exists() or (root / "cases.csv").exists() or not root.is_dir():
        return open_dataset(root, column)
    if channels == ["picture"] and (dataset := pictures_from_folders(root)):
        return dataset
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
    if any("split" in row for row in table.values()):
        for name, row in table.items():
            typed = row.get("split", "")
            row["split"] = SPLIT_NAMES.get(typed.lower(), typed.lower())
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

    def names(folder: str, suffix: str) -> list[str]:
        return sorted(p.name.removesuffix(suffix) for p in (root / folder).glob(f"[!.]*{suffix}"))

    def files(folder: str, name: str) -> list[Path]:
        return [root / folder / f"{name}_{channel:04}{ending}" for channel in channels]

    listed = table or {name: {} for name in names("labelsTr", ending)}
    # nnU-Net keeps the scans that have no labels apart.
    apart = dict.fromkeys(names("imagesTs", f"_0000{ending}"), "imagesTs")
    if table is None:
        apart |= {n: "imagesTr" for n in names("imagesTr", f"_0000{ending}") if n not in listed}
    rows = {name: row for name, row in listed.items() if name not in apart}
    images = {name: files("imagesTr", name) for name in rows}
    cases = _cases(rows, images, {name: root / "labelsTr" / f"{name}{ending}" for name in rows})
    held_out = {case.patient for case in cases if case.split != "train"}
    unlabelled = []
    for name, folder in apart.items():
        row = listed.get(name, {})
        case = Case(name, row.get("patient", name), "train", files(folder, name), None, row)
        if row.get("split", "train") == "train" and case.patient not in held_out:
            unlabelled.append(case)
    labels = {name: value for name, value in described.labels.items() if value}
    if not labels or not all(0 < value < 2**16 for value in labels.values()):
        raise InputError(f"{root / 'dataset.json'} needs labels with values from 1 to 65535.")
    groupings = {
        name: groups
        for name, groups in (described.model_extra or {}).items()
        if isinstance(groups, dict) and all(isinstance(group, list) for group in groups.values())
    }
    relabelling = {value: value for value in labels.values()}
    sequences, licence = list(channels.values()), described.licence
    return Dataset(root, sequences, labels, cases, licence, groupings, relabelling, unlabelled)


def _cut_into_slices(dataset: Dataset, column: str) -> Dataset:
    """Each case's axial slices with most of its mask, from its T1c or else its last channel."""
    table = with_classes(dataset.root, {case.name: case.facts for case in dataset.cases}, column)
    labels = class_names(table)
    sequences = [sequence_from_name(channel) for channel in dataset.channels]
    channel = sequences.index("T1c") if "T1c" in sequences else -1
    cases = []
    for case in dataset.cases:
        areas = np.count_nonzero(dataset.read(case)[1].data, (0, 1))
        planes = np.sort(np.argsort(-areas)[: min(_SLICES_PER_CASE, np.count_nonzero(areas))])
        whole = replace(case, images=[case.images[channel]], facts=table[case.name])
        cases += [replace(whole, name=f"{case.name}-{x}", plane=x) for x in planes.tolist()]
    return Dataset(dataset.root, ["picture"], labels, cases, dataset.licence)


def _cases(
    table: dict[str, dict[str, str]], images: dict[str, list[Path]], masks: dict[str, Path]
) -> list[Case]:
    patients = {name: row.get("patient", name) for name, row in table.items()}
    # Without a split column, a fifth of the patients validate.
    held_out = held_out_fifth(patients.values())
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
    if not dataset.cases and not dataset.unlabelled:
        raise InputError(f"{dataset.root} has no labelled cases.")
    paths = (path for case in dataset.cases for path in (*case.images, case.mask))
    if missing := [path for path in paths if path and not path.is_file()]:
        raise InputError(f"{len(missing)} file(s) are missing: {', '.join(map(str, missing[:5]))}")
    splits = defaultdict(set)
    for case in dataset.cases:
        splits[case.patient].add(case.split)
    if leaked := sorted(patient for patient, found in splits.items() if len(found) > 1):
        raise InputError(
            f"{dataset.root}: a patient in two splits would flatter the scores. "
            f"Give each of these one split: {', '.join(leaked[:10])}"
        )
