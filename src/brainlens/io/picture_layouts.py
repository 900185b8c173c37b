"""Data sets of pictures: a `cases.csv`, folders named by class, or YOLO box files."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.io.datasets import NO_FINDING, SPLIT_NAMES, Case, Dataset, held_out_fifth
from brainlens.io.duplicates import duplicate_groups
from brainlens.io.pictures import PICTURE_SUFFIXES

Row = dict[str, str]
_NOTHING = re.compile(r"none|no[-_ ]?tumou?r|healthy", re.IGNORECASE)
# In a column such as IDH these are classes of tumor.
_NOTHING_IN_FOLDERS = ("no", "normal", "negative")
_TUMOR_SUFFIX = re.compile(r"(?<=glioma|ngioma|uitary)[-_ ]tumou?r$", re.IGNORECASE)
_KAGGLE_NOTE = (
    "This has the layout of Kaggle's brain tumor sets, which repeat pictures across Training and "
    "Testing and repackage Cheng's data without its patients. Other slices of one patient can lie "
    "on both sides, and the shipped tumor model was trained on that data. So even the scores "
    "without duplicates flatter."
)


def pictures_from_table(root: Path, table: dict[str, Row], column: str | None) -> Dataset:
    if column:
        table = with_classes(root, table, column)
    elif not all("label" in row or "mask" in row for row in table.values()):
        raise InputError(f"{root / 'cases.csv'} needs a label or a mask in every row, or --label.")
    return _assemble(root, table, {})


def with_classes(root: Path, table: dict[str, Row], column: str) -> dict[str, Row]:
    """The table with this column as its labels."""
    if lacking := [name for name, row in table.items() if column.lower() not in row]:
        known = ", ".join(dict.fromkeys(key for row in table.values() for key in row))
        raise InputError(
            f"{root}: {len(lacking)} case(s) have no {column!r}, such as {lacking[0]}. "
            f"The columns are: {known}."
        )
    return {name: row | {"label": row[column.lower()]} for name, row in table.items()}


def pictures_from_folders(root: Path) -> Dataset | None:
    """None if the folder has no such layout."""
    suffixes = (*PICTURE_SUFFIXES, ".dcm")
    found = (path.relative_to(root) for path in sorted(root.rglob("[!.]*")))
    files = [x for x in found if x.name.lower().endswith(suffixes) and "__MACOSX" not in x.parts]
    masks = {
        _masked_picture(file): file
        for file in files
        if _masked_picture(file) != file.with_suffix("")
    }
    files = sorted({*files} - {*masks.values()})
    nested = any("images" in file.parts for file in files)
    is_yolo = bool(files) and any((root / _box_file(file)).is_file() for file in files)
    names = _yolo_names(root) if is_yolo else {}
    table, boxes = {}, {}
    for file in files:
        folders = file.parts[:-1]
        splits = [SPLIT_NAMES[x.lower()] for x in folders if x.lower() in SPLIT_NAMES]
        classes = [x for x in folders if x.lower() not in (*SPLIT_NAMES, "images")]
        name, row = file.as_posix(), {"image": file.as_posix()}
        if is_yolo and ("images" in folders or not nested):
            kinds, boxes[name] = _read_boxes(root / _box_file(file))
            largest = (boxes[name][:, 2:] - boxes[name][:, :2]).prod(1).argsort()[-1:]
            row["label"] = next((names.get(x, f"class {x}") for x in kinds[largest]), NO_FINDING)
        elif classes and not is_yolo:
            row["label"] = NO_FINDING if classes[0].lower() in _NOTHING_IN_FOLDERS else classes[0]
            if mask := masks.get(file.with_suffix("")):
                row["mask"] = mask.as_posix()
        else:
            continue
        table[name] = row | ({"split": splits[0]} if splits else {})
    if not is_yolo and len({row["label"] for row in table.values()}) < 2:
        return None
    unsplit = [name for name, row in table.items() if "split" not in row]
    if 0 < len(unsplit) < len(table):
        raise InputError(f"{root / unsplit[0]} lies outside the folders of the splits.")
    is_kaggle = {file.parts[0].lower() for file in files} == {"training", "testing"}
    return _assemble(root, table, boxes, [_KAGGLE_NOTE] * is_kaggle)


def _masked_picture(file: Path) -> Path:
    """The picture that a mask belongs to, without its extension. Any other file gives itself."""
    folders = ("images" if part == "masks" else part for part in file.parts[:-1])
    return Path(*folders, file.stem.removesuffix("_mask"))


def _box_file(picture: Path) -> Path:
    return Path(*("labels" if part == "images" else part for part in picture.parts)).with_suffix(
        ".txt"
    )


def _yolo_names(root: Path) -> dict[int, str]:
    import yaml

    for path in [
        *sorted(root.glob("*.y*ml")),
        *root.glob("classes.txt"),
        *root.glob("labels/classes.txt"),
    ]:
        try:
            text = path.read_text("utf-8-sig")
            names = (
                text.strip().splitlines()
                if path.suffix == ".txt"
                else yaml.safe_load(text)["names"]
            )
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            # YAML reads a bare no as false.
            return {
                int(n): {True: "yes", False: "no"}[x] if isinstance(x, bool) else str(x).strip()
                for n, x in pairs
            }
        except (yaml.YAMLError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} does not give the class names: {error!r}") from error
    return {}


def _read_boxes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each box's class, and its corners as shares of the picture. No file means no boxes."""
    try:
        lines = path.read_text("utf-8-sig").splitlines() if path.is_file() else []
        rows = np.array([line.split() for line in lines if line.strip()], float).reshape(-1, 5)
    except ValueError:
        rows = np.full((1, 5), np.nan)
    if not ((rows[:, 1:] <= 1.01).all() and (rows >= 0).all() and (rows[:, 3:] > 0).all()):
        raise InputError(
            f"{path} needs lines of class, x, y, width and height, the last four from 0 to 1."
        )
    corners = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
    return rows[:, 0].astype(int), corners.clip(0, 1)


def class_names(table: dict[str, Row]) -> dict[str, int]:
    """Gives every row one spelling of its label, and numbers the classes."""
    spellings: dict[str, str] = {}
    for row in table.values():
        label = _TUMOR_SUFFIX.sub("", row.get("label", "lesion"))
        row["label"] = spellings.setdefault(
            label.lower(), NO_FINDING if _NOTHING.fullmatch(label) else label
        )
    return {
        name: value for value, name in enumerate(sorted({*spellings.values()} - {NO_FINDING}), 1)
    }


def _assemble(
    root: Path, table: dict[str, Row], boxes: dict[str, np.ndarray], notes: list[str] | None = None
) -> Dataset:
    labels = class_names(table)
    if all("patient" in row for row in table.values()):
        groups = {name: row["patient"] for name, row in table.items()}
    else:
        groups = _stand_in_patients(root, table)
    splits = {name: row.get("split", "train") for name, row in table.items()}
    # Classes are calibrated on val, so it is taken from train unless the table leaves it out.
    if "val" not in splits.values() and not all("split" in x and "id" in x for x in table.values()):
        held_out = held_out_fifth(groups[name] for name in table if splits[name] == "train")
        splits |= {x: "val" for x in table if splits[x] == "train" and groups[x] in held_out}
    cases = []
    seen = {groups[name] for name in table if splits[name] != "test"}
    trained = {groups[name] for name in table if splits[name] == "train"}
    for name, row in table.items():
        patient, split = groups[name], splits[name]
        repeats = "patient" not in row and split == "test" and patient in seen
        if "patient" not in row and split == "val" and patient in trained:
            split = "train"
        mask = root / row["mask"] if "mask" in row else None
        cases.append(
            Case(
                name,
                f"copy of {patient}" if repeats else patient,
                split,
                [root / row["image"]],
                mask,
                row,
                boxes.get(name),
                repeats=repeats,
            )
        )
    return Dataset(root, ["picture"], labels, cases, notes=notes or [])


def _stand_in_patients(root: Path, table: dict[str, Row]) -> dict[str, str]:
    """Near-duplicates count as one patient: any that one of them names, else the first of them."""
    members = defaultdict(list)
    numbers = duplicate_groups([root / row["image"] for row in table.values()])
    for name, number in zip(table, numbers, strict=True):
        members[number].append(name)
    patients: dict[str, str] = {}
    for names in members.values():
        shared = next((table[x]["patient"] for x in names if "patient" in table[x]), names[0])
        patients |= {name: table[name].get("patient", shared) for name in names}
    return patients
