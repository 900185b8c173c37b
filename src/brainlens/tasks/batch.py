"""Running one task over many inputs into one output folder."""

import glob
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from brainlens.errors import BrainlensError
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
from brainlens.models.card import Card
from brainlens.results.folders import CaseFolders
from brainlens.results.result import Result
from brainlens.threads import thread_pool


@dataclass(frozen=True)
class Saved:
    result: Result
    folder: Path


def expand(patterns: Iterable[str]) -> list[Path]:
    """Each input once, with globs expanded, since Windows shells leave that to the program."""
    paths: dict[Path, Path] = {}
    for pattern in patterns:
        matches = [] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))
        for path in map(Path, matches or [pattern]):
            paths.setdefault(path.resolve(), path)
    return list(paths.values())


def cases_for(card: Card, paths: Iterable[Path]) -> list[Path]:
    """One path a case: folders of many cases are opened, and a case's channel files joined."""
    cases: dict[Path, Path] = {}
    for path in paths:
        for file in (_cases_in(path, card) if path.is_dir() else []) or [path]:
            match = CHANNEL_FILE.fullmatch(plain_name(file))
            case = match["case"] if match else (case_and_channel(file, card.channels) or [""])[0]
            joined = case and file.is_file() and len(card.channels) > 1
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


def _cases_in(folder: Path, card: Card) -> list[Path]:
    """Nothing, if the folder is one study."""
    of_pictures = card.spacing_mm is None
    files = [
        f for f in image_files(folder) if f.name.lower().endswith(PICTURE_SUFFIXES) == of_pictures
    ]
    if len(card.channels) > 1:
        numbered = [file for file in files if CHANNEL_FILE.fullmatch(plain_name(file))]
        named = {file: found for file in files if (found := case_and_channel(file, card.channels))}
        if numbered or len({channel for _, channel in named.values()}) < len(named):
            return numbered or list(named)
        # Files that name no sequence can only be cases with their channels on a fourth axis.
        return [] if named or any(map(sequence_of_file, files)) else files
    wanted = sequence_from_name(card.channels[0])
    sequences = [sequence_of_file(file) if wanted else None for file in files]
    if wanted and sequences.count(wanted) == 1 and len({*sequences} - {None}) > 1:
        return []
    return [file for file, found in zip(files, sequences, strict=True) if found in (wanted, None)]


def _name_prefixes(paths: list[Path]) -> dict[Path, str]:
    """For inputs with one name, as in `*/T1.nii`, the folders that tell them apart."""
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[plain_name(path).casefold()].append(path)
    prefixes = {}
    for group in namesakes.values():
        folders = [Path(os.path.abspath(path)).parent.parts[1:] for path in group]
        levels = enumerate(zip_longest(*folders))
        differing = [level for level, names in levels if len({*names}) > 1]
        for path, parts in zip(group, folders, strict=True):
            prefixes[path] = "".join(f"{parts[n]}_" for n in differing if n < len(parts))
    return prefixes


def save_case(result: Result, out: Path, *, dicom_seg: bool = False) -> Saved:
    folder = CaseFolders(out).claim(result.case, result.task, result.inputs)
    return Saved(result.save(folder, dicom_seg=dicom_seg), folder)


def _started(
    task: Callable[[Path], Result], paths: list[Path], ahead: int
) -> Iterator[Callable[[], Result]]:
    if not ahead:
        yield from (partial(task, path) for path in paths)
        return
    with thread_pool(1) as pool:
        waiting = deque(pool.submit(task, path) for path in paths[:ahead])
        for path in paths[ahead:]:
            waiting.append(pool.submit(task, path))
            yield waiting.popleft().result
        yield from (future.result for future in waiting)


def run_each(
    task: Callable[[Path], Result],
    paths: list[Path],
    out: Path,
    ahead: int = 0,
    *,
    dicom_seg: bool = False,
) -> Iterator[Saved | BrainlensError]:
    """Save each input's result in a folder of its own. A bad input does not stop the rest.

    With `ahead`, a thread measures up to so many further inputs while one is saved.
    """
    folders = CaseFolders(out)
    prefixes = _name_prefixes(paths)
    for path, measured in zip(paths, _started(task, paths, ahead), strict=True):
        try:
            result = measured()
            folder = folders.claim(prefixes[path] + result.case, result.task, result.inputs)
            yield Saved(result.save(folder, dicom_seg=dicom_seg), folder)
        except BrainlensError as error:
            yield error
        except OSError as error:
            yield BrainlensError(f"{error.filename or path}: {error.strerror or error}")
        except MemoryError:
            yield BrainlensError(f"{path} needs more memory than is free.")
