"""The output folder: which case owns which subfolder, and the table of them all."""

import json
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from brainlens.errors import InputError
from brainlens.io.tables import write_table
from brainlens.results.masks import is_edited
from brainlens.results.quality import VERDICTS

TABLE_FILE = "measurements.csv"
TASKS = ("anatomy", "predict")
Inputs = Mapping[str, Mapping[str, str | None]]


def read_records(folder: Path) -> dict[str, dict[str, Any]]:
    """The saved JSON of each task in a case's folder."""
    records = {}
    for task in TASKS:
        path = folder / f"{task}.json"
        if path.is_file():
            try:
                records[task] = json.loads(path.read_bytes())
            except ValueError as error:
                raise InputError(
                    f"{path} is damaged ({error}). Delete it and run again."
                ) from error
    return records


def accepts(folder: Path, task: str, inputs: Inputs) -> bool:
    """Whether saving here would neither mix two scans nor pin a correction on the wrong one."""
    records = read_records(folder)
    for record in records.values():
        if _identities(record["inputs"], "sha256") & _identities(inputs, "sha256"):
            continue
        same_file = _identities(record["inputs"], "path", "series") & _identities(
            inputs, "path", "series"
        )
        # The file has changed. Its old result may go, but not the user's work or another task's.
        if not same_file or record["task"] != task:
            return False
        if any(is_edited(folder / name) for name in record["masks"]):
            return False
    return True


def _identities(inputs: Inputs, *keys: str) -> set[tuple[str | None, ...]]:
    return {tuple(found[key] for key in keys) for found in inputs.values() if found[keys[0]]}


def case_folder(out: Path, case: str, task: str, inputs: Inputs, taken: Collection[str]) -> Path:
    """`out/case`, or `out/case_2` and so on. `taken` holds this run's names, case-folded."""
    case = case.strip(". ") or "scan"
    names = (case if number == 1 else f"{case}_{number}" for number in count(1))
    return next(
        out / name
        for name in names
        if name.casefold() not in taken
        and name != TABLE_FILE
        and not (out / name).is_file()
        and accepts(out / name, task, inputs)
    )


def write_measurements(out: Path) -> None:
    """Rebuild the table from every case in `out`, so that runs add to it."""
    cases = {
        folder.name: read_records(folder) for folder in sorted(out.iterdir()) if folder.is_dir()
    }
    write_table(out / TABLE_FILE, [_row(case, found) for case, found in cases.items() if found])


def _row(case: str, records: dict[str, dict[str, Any]]) -> dict[str, object]:
    row: dict[str, object] = {"case": case}
    for task, record in records.items():
        for name, value in record["measurements"].items():
            cell = json.dumps(value) if isinstance(value, list | dict) else value
            row[f"{task}_{name}" if name in row else name] = cell
    qualities = [record["quality"] for record in records.values()]
    return row | {
        "verdict": max((quality["verdict"] for quality in qualities), key=VERDICTS.index),
        "forced": any(quality["forced"] for quality in qualities),
        "edited": any(record["edited"] for record in records.values()),
        "reasons": " ".join(reason for quality in qualities for reason in quality["reasons"]),
    }
