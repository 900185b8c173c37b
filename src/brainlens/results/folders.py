"""The output folder: which case owns which subfolder."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

from brainlens.errors import InputError
from brainlens.results.masks import is_edited

TASKS = ("anatomy", "predict", "glioma", "compare", "tumor", "stroke")
Inputs = Mapping[str, Mapping[str, str | None]]
Records = dict[str, dict[str, Any]]
_RECORD_KEYS = {"format", "inputs", "quality", "masks", "measurements"}


def read_record(folder: Path, task: str) -> dict[str, Any] | None:
    path = folder / f"{task}.json"
    if not path.is_file():
        return None
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or not record.keys() >= _RECORD_KEYS:
        raise InputError(f"{path} is damaged, or not from brainlens. Move it and run again.")
    return record


def read_records(folder: Path) -> Records:
    """The saved JSON of each task in a case's folder."""
    return {task: record for task in TASKS if (record := read_record(folder, task))}


def read_cases(out: Path) -> Iterator[tuple[Path, Records]]:
    for folder in sorted(out.iterdir()):
        if records := read_records(folder):
            yield folder, records


def accepts(folder: Path, task: str, inputs: Inputs) -> bool:
    """Whether saving here would neither mix two scans nor pin a correction on the wrong one."""
    for saved_task, record in read_records(folder).items():
        if _digests(record["inputs"], "sha256") & _digests(inputs, "sha256"):
            continue
        same_file = _digests(record["inputs"], "place_sha256") & _digests(inputs, "place_sha256")
        # The file has changed. Its old result may go, but not another task's.
        if not same_file or saved_task != task:
            return False
    return not foreign_edit(folder, task, inputs)


def foreign_edit(folder: Path, task: str, inputs: Inputs) -> Path | None:
    """A corrected mask here, if the scan that it was drawn on is not among the inputs."""
    record = read_record(folder, task)
    if not record or next(iter(record["inputs"].values()))["sha256"] in _digests(inputs, "sha256"):
        return None
    return next(filter(is_edited, (folder / name for name in record["masks"])), None)


def _digests(inputs: Inputs, key: str) -> set[str]:
    return {digest for found in inputs.values() if (digest := found[key])}


class CaseFolders:
    """Gives each input of a run its folder: the one that it had, else its name made unique."""

    def __init__(self, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._out = out
        self._taken: set[str] = set()
        self._by_place: dict[str, list[str]] = {}
        for folder, records in read_cases(out):
            for record in records.values():
                for place in _digests(record["inputs"], "place_sha256"):
                    self._by_place.setdefault(place, []).append(folder.name)

    def claim(self, case: str, task: str, inputs: Inputs) -> Path:
        case = case.strip(". ") or "scan"
        earlier = [self._by_place.get(place, []) for place in _digests(inputs, "place_sha256")]
        name = next(
            name
            for name in chain(*earlier, [case], (f"{case}_{number}" for number in count(2)))
            if name.casefold() not in self._taken
            and not (self._out / name).is_file()
            and accepts(self._out / name, task, inputs)
        )
        self._taken.add(name.casefold())
        return self._out / name
