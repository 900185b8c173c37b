"""`cohort.json`: whose a case's folder is, and how each of its tasks stands."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from brainlens.errors import InputError
from brainlens.io.atomic import write_files
from brainlens.results.folders import read_record

LEDGER_FILE = "cohort.json"


class Entry(BaseModel):
    """Digests of what went into a task and came out. Without `outputs`, its files do not count."""

    inputs: str = ""
    settings: str = ""
    outputs: str = ""
    error: str | None = None


class Ledger(BaseModel):
    keys: list[str]  # Digests of its series, by which a later run finds the folder.
    source: str  # A digest of the cohort's path.
    subject: str
    facts: dict[str, Any] = {}
    participant: dict[str, Any] = {}
    is_comparison: bool = False
    problem: str | None = None
    replaced: bool = False  # Whether its series have since become part of another case.
    tasks: dict[str, Entry] = {}

    @property
    def errors(self) -> list[str]:
        causes = (self.problem, *(entry.error for entry in self.tasks.values()))
        return list(dict.fromkeys(filter(None, causes)))

    def counts(self, task: str) -> bool:
        return task not in self.tasks or bool(self.tasks[task].outputs)

    def save(self, folder: Path) -> None:
        write_files({folder / LEDGER_FILE: self.model_dump_json(indent=2) + "\n"})


def read_ledger(folder: Path) -> Ledger | None:
    path = folder / LEDGER_FILE
    try:
        return Ledger.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Move its folder and run again.") from error


def outputs_digest(folder: Path, task: str) -> str:
    """Changes with a task's JSON and masks. Empty if one of them or the report is lost."""
    try:
        record = read_record(folder, task)
        if record is None or not (folder / "report.html").is_file():
            return ""
        files = [folder / Path(name).name for name in (f"{task}.json", *record["masks"])]
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:24]
    except (InputError, OSError):
        return ""
