"""A model's channels in files of their own, as `case_t1.nii`, or on one file's fourth axis."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.scans import Scan, scan_of
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import FILE_SUFFIXES, open_series, plain_name

_LAST_WORD = re.compile(r"(?P<case>.+)[ ._-](?P<word>[^ ._-]+)")


def case_and_channel(file: Path, channels: Sequence[str]) -> tuple[str, str] | None:
    """If the last word of the file's name is one of the channels, in any spelling."""
    match = _LAST_WORD.fullmatch(plain_name(file))
    if not match or not file.name.lower().endswith(FILE_SUFFIXES) or file.suffix == ".img":
        return None
    found = (x for x in channels if _spelling(x) == _spelling(match["word"]))
    return next(((match["case"], channel) for channel in found), None)


def files_beside(file: Path, case: str, channels: Sequence[str]) -> dict[str, Path]:
    """The case's files by channel."""
    files: dict[str, Path] = {}
    for other in sorted(file.parent.glob(f"{glob.escape(case)}*")):
        named = case_and_channel(other, channels)
        if named and named[0] == case and files.setdefault(named[1], other) != other:
            raise InputError(f"{files[named[1]]} and {other.name} are both the {named[1]}.")
    return {channel: files[channel] for channel in channels if channel in files}


def load_stacked(file: Path, channels: Sequence[str]) -> dict[str, Scan] | None:
    """None unless the file has a volume for each channel. They are taken in order."""
    with open_series(file) as found:
        volumes = found[0].read() if len(found) == 1 else []
    if len(volumes) != len(channels):
        return None
    return {x: scan_of(found[0], file, y) for x, y in zip(channels, volumes, strict=True)}


def _spelling(word: str) -> str:
    return sequence_from_name(word) or word.casefold()
