"""The labels of a data set that does not list them: their values, and a name for each."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.io.tables import read_table
from brainlens.io.volumes import read_volumes
from brainlens.threads import thread_pool

MAX_LABELS = 250
_READERS = 2
# By the mask's name, whose separator changed in 2023 along with the values.
_BRATS = {
    "_seg": {1: "necrosis", 2: "edema", 3: "non-enhancing tumor", 4: "enhancing"},
    "-seg": {1: "necrosis", 2: "edema", 3: "enhancing", 4: "resection cavity"},
}


def discover_labels(root: Path, masks: list[Path], channels: list[str]) -> dict[str, int]:
    with thread_pool(_READERS) as pool:
        held = list(pool.map(_values, masks))
    values, segments = sorted(set().union(*held)), _segment_names(masks)
    if not values:
        raise InputError(f"No mask in {root} can be read and holds whole numbers above 0.")
    if named := _listed_names(root, masks[0]) or segments:
        if not named.keys() & {*values}:
            raise InputError(f"The masks in {root} hold {values}, and none of these has a name.")
        return {name: value for value, name in named.items() if value in values}
    # Programs save a yes-or-no mask as 1 or as 255, and a mixture is no pair of structures.
    if len(values) > 1 and all(len(x) < 2 for x in held) and {*values} == {1, 255}:
        raise InputError(
            f"Some masks in {root} hold 1 and others 255, such as "
            f"{masks[held.index({255})].name}. Give them one value, or name both in labels.tsv."
        )
    name = masks[0].name
    if len(values) == 1:
        entity = re.search(r"_(label|desc)-([a-zA-Z0-9]+)", name)
        return {entity[2] if entity else "structure": values[0]}
    known = next((names for word, names in _BRATS.items() if word in name), {})
    is_brats = "brats" in name.lower() or {*channels} == {"T1", "T1c", "T2", "FLAIR"}
    if is_brats and {*values} <= known.keys():
        # Files of either age are renamed, so a lone third label enhances whatever its value.
        known = known | {max(values): "enhancing"} if len({3, 4} & {*values}) == 1 else known
        return {known[value]: value for value in values}
    return {f"label {value}": value for value in values}


def _values(path: Path) -> set[int]:
    """None of a mask that is unreadable or no label map. The check before training names it."""
    try:
        data = read_volumes(path)[0].data
    except (InputError, OSError):
        return set()
    found = np.unique(data[data > 0.5]).round()
    return {int(x) for x in found if x < 2**16} if len(found) <= MAX_LABELS else set()


def _segment_names(masks: list[Path]) -> dict[int, str]:
    """Slicer numbers segments in the order drawn, so a value may differ in meaning by case."""
    names: dict[int, tuple[str, Path]] = {}
    for path in (x for x in masks if x.name.lower().endswith(".seg.nrrd")):
        with path.open(encoding="utf-8", errors="replace") as file:
            header = "".join(takewhile(str.strip, file))
        fields = dict(re.findall(r"^(Segment\d+_\w+):=(.*?)\s*$", header, re.M))
        for key, value in fields.items():
            if key.endswith("_LabelValue") and value.isdecimal():
                name = fields.get(key.replace("LabelValue", "Name"), "")
                first, source = names.setdefault(int(value), (name, path))
                # One unnamed segment says nothing against another's name.
                if first.lower() != name.lower() and not re.search(r"Segment_\d", first + name):
                    raise InputError(
                        f"Label {value} is {first!r} in {source.name} and {name!r} in {path.name}. "
                        "Give the segments the same names and order in every case."
                    )
    found = {value: name for value, (name, _) in names.items()}
    return found if len({*found.values()}) == len(found) else {}


def _listed_names(root: Path, mask: Path) -> dict[int, str]:
    """From a table of `index` and `name`, as BIDS has, in a folder above the masks."""
    folders = [x for x in mask.parents if x.is_relative_to(root)]
    tables = (
        path for x in folders for name in ("labels.tsv", "*dseg.tsv") for path in x.glob(name)
    )
    if (path := next(tables, None)) is None:
        return {}
    rows = read_table(path, ("index",))
    names = {int(x): row.get("name") for x, row in rows.items() if x.isdecimal()}
    if len(names) < len(rows) or None in names.values() or len({*names.values()}) < len(names):
        raise InputError(f"{path} needs a whole number as index and its own name in every row.")
    return {value: name for value, name in names.items() if value and name}
