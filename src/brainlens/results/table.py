"""`measurements.csv`: a row for every case in an output folder."""

import hashlib
import json
import logging
from itertools import count
from pathlib import Path

from brainlens.io.atomic import write_files
from brainlens.io.tables import format_table
from brainlens.results.folders import Records, read_cases
from brainlens.results.quality import VERDICTS

log = logging.getLogger(__name__)


def write_measurements(out: Path) -> None:
    """Rebuild the table, so that runs add to it. A table that the user has changed is kept."""
    rows = [_row(folder.name, records) for folder, records in read_cases(out)]
    content = format_table(rows).encode(errors="replace")
    table, stamp = out / "measurements.csv", out / ".measurements.sha256"
    if table.exists():
        old = table.read_bytes()
        if old != content and not (stamp.exists() and stamp.read_bytes() == _digest(old)):
            copies = (out / f"measurements.kept{number}.csv" for number in count(1))
            kept = table.rename(next(copy for copy in copies if not copy.exists()))
            log.warning("%s had changes of yours, and is kept as %s.", table, kept.name)
    write_files({table: content, stamp: _digest(content)})


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _row(case: str, records: Records) -> dict[str, object]:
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
