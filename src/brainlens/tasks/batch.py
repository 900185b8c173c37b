"""Running one task over many inputs into one output folder."""

import glob
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from brainlens.errors import BrainlensError
from brainlens.io.pictures import PICTURE_SUFFIXES
from brainlens.io.series import CHANNEL_FILE, image_files, plain_name
from brainlens.models.card import Card
from brainlens.results.folders import case_folder
from brainlens.results.result import Result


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
    """One path a case: folders of pictures or of nnU-Net files are opened, and channels joined."""
    cases: dict[Path, Path] = {}
    for path in paths:
        inner = (
            [file for file in image_files(path) if _is_case(file, card)] if path.is_dir() else []
        )
        for file in inner or [path]:
            match = CHANNEL_FILE.fullmatch(plain_name(file))
            joined = match and file.is_file() and len(card.channels) > 1
            cases.setdefault(file.with_name(match["case"]) if match and joined else file, file)
    return list(cases.values())


def _is_case(file: Path, card: Card) -> bool:
    if card.spacing_mm is None:
        return file.name.lower().endswith(PICTURE_SUFFIXES)
    match = CHANNEL_FILE.fullmatch(plain_name(file))
    return bool(match and int(match["channel"]) < len(card.channels))


def run_each(
    task: Callable[[Path], Result], paths: Iterable[Path], out: Path
) -> Iterator[Saved | BrainlensError]:
    """Save each input's result in a folder of its own. A bad input does not stop the rest."""
    out.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    for path in paths:
        try:
            result = task(path)
            folder = case_folder(out, result.case, result.task, result.inputs, taken)
            taken.add(folder.name.casefold())
            yield Saved(result.save(folder), folder)
        except BrainlensError as error:
            yield error
        except OSError as error:
            yield BrainlensError(f"{error.filename or path}: {error.strerror or error}")
        except MemoryError:
            yield BrainlensError(f"{path} needs more memory than is free.")
