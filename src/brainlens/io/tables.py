"""CSV tables, as spreadsheets save and open them."""

import csv
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.atomic import write_files

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_table(
    path: Path, keys: tuple[str, ...] = ("id",), *, keep_case: bool = False
) -> dict[str, dict[str, str]]:
    """Each row by the first of `keys` that is a column, with lower-case column names.

    Empty cells are left out. With `keep_case`, only the key's name is made lower-case.
    """
    try:
        rows = _rows_from_header(path.read_text("utf-8-sig"), path, keys)
    except (UnicodeError, csv.Error) as error:
        raise InputError(f'{path} cannot be read ({error}). Save it as "CSV UTF-8".') from error
    header = [name.lower() for name in rows[0]]
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has the column {twice[0]!r} twice.")
    table: dict[str, dict[str, str]] = {}
    key = next(key for key in keys if key in header)
    if keep_case:
        header = [key if name.lower() == key else name for name in rows[0]]
    for cells in rows[1:]:
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        if key not in row:
            raise InputError(f"{path} has a row without an {key}: {', '.join(cells)}")
        if row[key] in table:
            raise InputError(f"{path} lists {row[key]} twice.")
        table[row[key]] = row
    return table


def _rows_from_header(text: str, path: Path, keys: tuple[str, ...]) -> list[list[str]]:
    """The header is the first row with a key in it; a spreadsheet may put a title above it."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [row for row in ([cell.strip() for cell in row] for row in reader) if any(row)]
        for index, row in enumerate(rows):
            if {*keys} & {*map(str.lower, row)}:
                return rows[index:]
    raise InputError(f'{path} needs a header row with a column named "id".')


def format_table(rows: Sequence[Mapping[str, object]], delimiter: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    lines: list[Sequence[object]] = [columns, *([row.get(c) for c in columns] for row in rows)]
    for cells in lines:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
            for cell in cells
        )
    return text.getvalue()


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    write_files({path: format_table(rows)})
