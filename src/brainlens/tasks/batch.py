"""Running one task over many inputs into one output folder."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from brainlens.errors import BrainlensError
from brainlens.io.series import plain_name
from brainlens.results.folders import CaseFolders
from brainlens.results.result import Result
from brainlens.threads import thread_pool


@dataclass(frozen=True)
class Saved:
    result: Result
    folder: Path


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
    with thread_pool(ahead) as pool:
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

    With `ahead`, so many threads measure further inputs while one is saved.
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
