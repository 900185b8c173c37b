"""From the paths and patterns that a user has typed to one path for each case."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

from brainlens.io.channels import case_and_channel
from brainlens.io.dicom import is_dicom
from brainlens.io.pictures import PICTURE_SUFFIXES
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import (
    CHANNEL_FILE,
    channel_files,
    image_files,
    plain_name,
    sequence_of_file,
)


def expand(patterns: Iterable[str]) -> list[Path]:
    """Each input once, with globs expanded, since Windows shells leave that to the program."""
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        matches = [] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))
        for path in map(Path, matches or [pattern]):
            paths.setdefault(path.resolve(), path)
    return list(paths.values())


def cases_for(paths: Iterable[Path], channels: Sequence[str], *, of_pictures: bool) -> list[Path]:
    """One path a case: folders of many cases are opened, and a case's channel files joined."""
    cases: dict[Path, Path] = {}
    for path in paths:
        for file in (_cases_in(path, channels, of_pictures) if path.is_dir() else []) or [path]:
            match = CHANNEL_FILE.fullmatch(plain_name(file))
            case = match["case"] if match else (case_and_channel(file, channels) or [""])[0]
            joined = case and file.is_file() and len(channels) > 1
            cases.setdefault(file.with_name(case) if joined else file, file)
    return list(cases.values())


def one_file_a_case(paths: Iterable[Path]) -> list[Path]:
    """In nnU-Net's naming, a case's first file stands for all of them."""
    return list(dict.fromkeys((channel_files(path) or [path])[0] for path in paths))


def slices_in(paths: Iterable[Path], out: Path) -> list[Path]:
    """Folders are opened. The masks of an earlier run are no inputs."""
    found: dict[Path, None] = {}
    for path in paths:
        inside = [x for x in sorted(path.rglob("[!.]*")) if _is_slice(x)] if path.is_dir() else []
        found |= dict.fromkeys(inside or [path])
    return [
        x
        for x in found
        if not (x.name.endswith("_mask.png") and out.resolve() in x.resolve().parents)
    ]


def _is_slice(path: Path) -> bool:
    named = path.name.lower().endswith(PICTURE_SUFFIXES) and path.is_file()
    return named or (path.name != "DICOMDIR" and is_dicom(path))


def _cases_in(folder: Path, channels: Sequence[str], of_pictures: bool) -> list[Path]:
    """Nothing, if the folder is one study."""
    files = [
        f for f in image_files(folder) if f.name.lower().endswith(PICTURE_SUFFIXES) == of_pictures
    ]
    if len(channels) > 1:
        numbered = [file for file in files if CHANNEL_FILE.fullmatch(plain_name(file))]
        named = {file: found for file in files if (found := case_and_channel(file, channels))}
        if numbered or len({channel for _, channel in named.values()}) < len(named):
            return numbered or list(named)
        # Files that name no sequence can only be cases with their channels on a fourth axis.
        return [] if named or any(map(sequence_of_file, files)) else files
    wanted = sequence_from_name(channels[0])
    sequences = [sequence_of_file(file) if wanted else None for file in files]
    if wanted and sequences.count(wanted) == 1 and len({*sequences} - {None}) > 1:
        return []
    return [file for file, found in zip(files, sequences, strict=True) if found in (wanted, None)]
