"""Loading a study: whichever of several sequences it has, from a folder or from named files."""

import os
import re
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.scans import (
    ContrastJudge,
    Scan,
    ScanSource,
    candidates,
    check_named_patients,
    check_one_patient,
    choose_series,
    is_corrected,
    load_scans,
    load_series,
)
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import (
    Selection,
    Series,
    StudySource,
    as_study,
    channel_files,
    open_series,
    plain_name,
    sequence_of_file,
)
from brainlens.threads import thread_pool


def load_study(
    folder: StudySource | None,
    named: Mapping[str, ScanSource | None],
    corrections: Path | None,
    judge: ContrastJudge,
) -> dict[str, Scan]:
    """The scans by sequence. `named` has every wanted one, and its files override the folder."""
    given = {sequence: source for sequence, source in named.items() if source is not None}
    wanted = [sequence for sequence in named if sequence not in given]
    path, given = study_sources(folder, given, named)
    with thread_pool(2) as pool:
        loading = pool.map(lambda name: load_scans(given[name], [name], corrections)[0], given)
        scans = dict(zip(given, loading, strict=True))
        if path:
            with open_series(path, corrections) as found:
                ids = {str(Path(x).resolve()) for x in given.values() if isinstance(x, str | Path)}
                rest = [series for series in found if series.id not in ids]
                unsure = None if is_corrected(path, corrections) or "T1c" in given else judge
                scans |= _from_series(rest, wanted, path, pool, unsure)
    for sequence, scan in scans.items():
        if scan.is_picture:
            raise InputError(f"{scan.name} is a single picture, and the {sequence} must be 3-D.")
    check_named_patients(scans)
    case = plain_name(path) if path else shared_name(list(scans.values()), list(given.values()))
    return {name: replace(scans[name], case=case) for name in named if name in scans}


def _from_series(
    found: list[Series],
    wanted: list[str],
    path: Path | Selection,
    pool: Executor,
    judge: ContrastJudge | None,
) -> dict[str, Scan]:
    check_one_patient((x for name in wanted for x in candidates(found, name)), path)
    judged: dict[str, Scan] = {}
    plain = candidates(found, "T1")
    if judge and "T1" in wanted and 1 <= len(plain) <= 2 and not candidates(found, "T1c"):
        judged = judge(list(pool.map(lambda series: load_series(series, path), plain))) or {}
    settled = {"T1", "T1c"} if judged else set()
    present = [name for name in wanted if candidates(found, name) and name not in settled]
    chosen = [choose_series(found, name, path) for name in present]
    loading = pool.map(lambda series: load_series(series, path), chosen)
    return dict(zip(present, loading, strict=True)) | judged


def study_sources(
    folder: StudySource | None, given: dict[str, ScanSource], sequences: Collection[str]
) -> tuple[Path | Selection | None, dict[str, ScanSource]]:
    """The folder to search, and the files by sequence. A file in nnU-Net's naming brings more."""
    path = None if folder is None else as_study(folder)
    if not path or len(files := channel_files(path)) < 2:
        return path, given
    given = {str(x): file for file in files if (x := sequence_of_file(file)) in sequences} | given
    if not given:
        raise InputError(f"{path} has no dataset.json above it to say which channel is which.")
    return None, given


def shared_name(scans: list[Scan], sources: list[ScanSource]) -> str:
    """What the files' names have in common, or else their folder's name."""
    names = [scan.case for scan in scans]
    if len({*names}) <= 1:
        return next(iter(names), "scan")
    words = [re.split(r"(?=[-_. ])", name) for name in names]
    alike = takewhile(lambda column: len({*column}) == 1, zip(*words, strict=False))
    shared = "".join(column[0] for column in alike)
    first = sources[0]
    if (not shared or sequence_from_name(shared)) and isinstance(first, str | os.PathLike):
        return Path(first).resolve().parent.name
    return shared or names[0]
