"""`series.csv`: the list of series in which a user corrects what each one is."""

import os
from collections.abc import Mapping
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.sequences import SEQUENCES
from brainlens.io.tables import read_table

# The rows by their id.
Corrections = Mapping[str, Mapping[str, str]]


def read_corrections(path: Path) -> Corrections:
    rows = read_table(path, needed=("sequence",))
    for row in rows.values():
        corrected_sequence(row, path)
    return rows


def corrected_sequence(row: Mapping[str, str], table: object = "The list of series") -> str | None:
    """None for a series that is not to be used."""
    spellings = {sequence.lower(): sequence for sequence in SEQUENCES}
    typed = row.get("sequence", "")
    if typed and typed.lower() not in spellings:
        raise InputError(
            f"{table}: {typed!r} is not a sequence. "
            f"Use one of {', '.join(SEQUENCES)}, or leave the cell empty."
        )
    return spellings.get(typed.lower())


def check_unwritten(path: str | os.PathLike[str] | None) -> None:
    if path and Path(path).exists():
        raise InputError(f"{path} exists and may hold your corrections. Choose another name.")
