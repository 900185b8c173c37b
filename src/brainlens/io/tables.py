"""CSV tables, as spreadsheets save and open them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.atomic import write_files

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_table(
    path: Traversable,
    keys: tuple[str, ...] = ("id",),
    *,
    needed: tuple[str, ...] = (),
    keep_case: bool = False,
) -> dict[str, dict[str, str]]:
    """Each row by the first of `keys` that is a column, with lower-case column names.

    Empty cells are left out. With `keep_case`, only the key's name is made lower-case.
    """
    try:
        names, *rows = _rows_from_header(path.read_text("utf-8-sig"), path, keys)
    except (UnicodeError, csv.Error) as error:
        raise InputError(f'{path} cannot be read ({error}). Save it as "CSV UTF-8".') from error
    key = next(key for key in keys if key in map(plain_heading, names))
    header = [key if plain_heading(x) == key else x if keep_case else x.lower() for x in names]
    if twice := [x for x, count in Counter(map(str.lower, header)).items() if x and count > 1]:
        raise InputError(f"{path} has the column {twice[0]!r} twice.")
    if lacking := [name for name in needed if name not in header]:
        raise InputError(f'{path} needs a column named "{lacking[0]}".')
    table: dict[str, dict[str, str]] = {}
    for cells in rows:
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        if any(cells[len(header) :]):
            raise InputError(f"{path} has a row with more cells than columns: {', '.join(cells)}")
        if key not in row:
            raise InputError(f"{path} has a row without its {key}: {', '.join(cells)}")
        if row[key] in table:
            raise InputError(f"{path} lists {row[key]} twice.")
        table[row[key]] = row
    return table


def plain_heading(name: str) -> str:
    """As `participant_id` is of "Participant ID"."""
    return re.sub(r"[\s-]+", "_", name.lower())


def _rows_from_header(text: str, path: Traversable, keys: tuple[str, ...]) -> list[list[str]]:
    """The header is the first row with a key in it; a spreadsheet may put a title above it."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [row for row in ([cell.strip() for cell in row] for row in reader) if any(row)]
        for index, row in enumerate(rows):
            if {*keys} & {*map(plain_heading, row)}:
                return rows[index:]
    raise InputError(f'{path} needs a header row with a column named "{keys[0]}".')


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
