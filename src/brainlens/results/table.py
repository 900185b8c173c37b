"""`measurements.csv`: a row for every case in an output folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from brainlens.errors import BrainlensError, InputError
from brainlens.io.atomic import write_keeping_changes
from brainlens.io.tables import format_table
from brainlens.results.folders import TASKS, Records, read_record, read_records
from brainlens.results.ledger import read_ledger
from brainlens.results.quality import VERDICTS

STAMP_FILE = ".measurements.sha256"


@dataclass(frozen=True)
class Row:
    """A case's results that count. In a cohort, also whose they are and what went wrong."""

    case: str
    records: Records
    facts: dict[str, Any] = field(default_factory=dict)
    participant: dict[str, Any] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    is_comparison: bool = False

    @property
    def standing(self) -> str:
        """`error`, or else the worst verdict."""
        verdicts = (record["quality"]["verdict"] for record in self.records.values())
        return "error" if self.errors else max(verdicts, key=VERDICTS.index)

    @property
    def reasons(self) -> list[str]:
        return self.errors + [x for one in self.records.values() for x in one["quality"]["reasons"]]

    @property
    def forced(self) -> bool:
        return any(record["quality"]["forced"] for record in self.records.values())

    @property
    def edited(self) -> bool:
        return any(record["edited"] for record in self.records.values())

    def measurements(self, owners: Mapping[str, str] | None = None) -> dict[str, Any]:
        """A name that two tasks share is the first one's, here or in `owners`."""
        found: dict[str, Any] = {}
        for task, record in self.records.items():
            for name, value in record["measurements"].items():
                taken = name in found or (owners or {}).get(name, task) != task
                found[f"{task}_{name}" if taken else name] = value
        return found

    def cells(self) -> dict[str, Any]:
        return _cells([self])[0]

    def _outcome(self) -> dict[str, Any]:
        outcome = {
            "verdict": "fail" if self.errors else self.standing,
            "forced": self.forced,
            "edited": self.edited,
            "reasons": " ".join(self.reasons),
        }
        if self.facts:
            versions = {record["brainlens_version"] for record in self.records.values()}
            outcome |= {"error": bool(self.errors), "brainlens_version": " ".join(sorted(versions))}
            for task, record in self.records.items():
                outcome[f"{task}_verdict"] = record["quality"]["verdict"]
                outcome[f"{task}_model_sha256"] = record["model"]["sha256"]
        return outcome


def case_row(folder: Path) -> Row | None:
    ledger = read_ledger(folder)
    if ledger is None:
        records = read_records(folder)
        return Row(folder.name, records, is_comparison="compare" in records) if records else None
    records, errors = {}, ledger.errors
    for task in filter(ledger.counts, TASKS):
        try:
            records |= {task: record} if (record := read_record(folder, task)) else {}
        except InputError:
            errors.append(f"{task}.json is damaged. Move it and run again.")
    if ledger.replaced or not (records or errors):
        return None
    facts = {"subject": ledger.subject, **ledger.facts}
    return Row(folder.name, records, facts, ledger.participant, errors, ledger.is_comparison)


def read_rows(out: Path) -> list[Row]:
    """By name, with a cohort's comparisons after its studies."""
    rows = [row for folder in sorted(out.iterdir()) if (row := case_row(folder))]
    return sorted(rows, key=lambda row: row.is_comparison and bool(row.facts))


def write_measurements(out: Path, rows: list[Row] | None = None) -> None:
    """Rebuild the table, so that runs add to it. A table that the user has changed is kept."""
    cells = [
        {name: json.dumps(x) if isinstance(x, list | dict) else x for name, x in row.items()}
        for row in _cells(read_rows(out) if rows is None else rows)
    ]
    try:
        write_keeping_changes(out / "measurements.csv", format_table(cells))
    except OSError as error:
        raise BrainlensError(
            f"{error.filename} cannot be written ({error.strerror}). Is it open in a spreadsheet? "
            "Each case's results are saved, and the next run adds them to the table."
        ) from error


def _cells(rows: list[Row]) -> list[dict[str, Any]]:
    """Every row with every column, those of a kind side by side."""
    # In a cohort's table, a column holds one task's measurement in all rows.
    owners = {
        name: task
        for task in reversed(TASKS)
        for row in rows
        if row.facts and task in row.records
        for name in row.records[task]["measurements"]
    }
    own = [
        [{"case": row.case} | row.facts for row in rows],
        [row.measurements(owners) for row in rows],
        [row._outcome() for row in rows],
    ]
    used = {name for part in own for cells in part for name in cells}
    joined = [
        {f"participant_{name}" if name in used else name: x for name, x in row.participant.items()}
        for row in rows
    ]
    parts = [own[0], joined, *own[1:]]
    blank = dict.fromkeys(name for part in parts for cells in part for name in cells)
    return [blank | a | b | c | d for a, b, c, d in zip(*parts, strict=True)]
