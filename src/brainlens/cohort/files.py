"""The files under a cohort's folder, listed by the folder or zip that holds them."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources.abc import Traversable
from pathlib import Path, PurePosixPath

from brainlens.errors import InputError
from brainlens.io.zips import is_zip, open_zip, unzip
from brainlens.results.ledger import LEDGER_FILE
from brainlens.results.table import STAMP_FILE

_SKIPPED_FOLDERS = {"derivatives", "labelstr", "labelsts", "__macosx", "$recycle.bin", "lost+found"}
_BIDS_FOLDERS = ("sub-", "ses-", "anat", "dwi", "perf")
_DESCRIPTION = "dataset_description.json"


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def printable(name: str) -> str:
    """Names on an old disk need not be UTF-8, and JSON must be."""
    return name.encode(errors="replace").decode()


@dataclass(frozen=True)
class Files:
    """Some files of one folder or zip."""

    place: Path
    names: tuple[str, ...]

    @contextmanager
    def fetched(self) -> Iterator[tuple[Path, list[Path]]]:
        """The folder that they lie under until the block ends, and their paths."""
        if not is_zip(self.place):
            yield self.place, [self.place / name for name in self.names]
            return
        with tempfile.TemporaryDirectory(prefix="brainlens-") as scratch:
            yield Path(scratch), list(unzip(self.place, Path(scratch), self.names).values())


@dataclass(frozen=True)
class Listing:
    """Each file's size, and its time of change or in a zip its checksum."""

    place: Path
    files: dict[str, tuple[int, int]] = field(default_factory=dict)
    error: str | None = None  # Why it cannot be listed, without its name.

    def stamp(self, names: tuple[str, ...]) -> str:
        return digest([(name, self.files[name]) for name in names])


@contextmanager
def open_top(root: Path) -> Iterator[Traversable]:
    """Where a cohort's own tables lie. A zip often wraps them in one folder."""
    if not is_zip(root):
        yield root
        return
    with open_zip(root) as archive:
        top = zipfile.Path(archive)
        while len(inside := [x for x in top.iterdir() if not _is_skipped(x.name)]) == 1:
            if not inside[0].is_dir() or inside[0].name.startswith("sub-"):
                break
            top = inside[0]
        yield top


def is_bids(folder: Traversable) -> bool:
    described = (folder / _DESCRIPTION).is_file()
    return described and any(inside.name.startswith("sub-") for inside in folder.iterdir())


def listings(root: Path, out: Path) -> Iterator[Listing]:
    """Results and derived data are left out. Links are followed, to each folder once."""
    if is_zip(root):
        yield _zip_listing(root)
        return
    seen, waiting = {out.resolve()}, [(root, False, False)]
    while waiting:
        folder, bids, in_results = waiting.pop()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            bids = bids or is_bids(folder)
        except OSError as error:
            yield Listing(folder, error=f"A folder cannot be read: {error.strerror}.")
            continue
        names = {entry.name for entry in entries}
        # Only the cases' folders are passed over, since results may lie beside their scans.
        if folder != root and "report.html" in names and (in_results or LEDGER_FILE in names):
            continue
        has_results = folder != root and STAMP_FILE in names
        files, below = {}, []
        for entry in entries:
            if entry.name.startswith("."):
                continue
            is_dir, is_file = _kind(entry)
            if is_dir:
                if not _is_skipped(entry.name, bids=bids):
                    below.append((Path(entry.path), bids, has_results))
            elif not (entry.name.lower().endswith(".zip") and is_file):
                # A link to nothing, as git-annex leaves, is listed so that its study is reported.
                found = entry.stat(follow_symlinks=is_file)
                files[entry.name] = (found.st_size, found.st_mtime_ns)
            elif not bids:
                yield _zip_listing(Path(entry.path))
        yield Listing(folder, files)
        waiting += reversed(below)


def _is_skipped(folder: str, *, bids: bool = False) -> bool:
    unwanted = folder.startswith((".", "/")) or folder.lower() in _SKIPPED_FOLDERS
    return unwanted or (bids and not folder.startswith(_BIDS_FOLDERS))


def _kind(entry: os.DirEntry[str]) -> tuple[bool, bool]:
    try:
        return entry.is_dir(), entry.is_file()
    except OSError:  # A link in a loop, or into a folder that is closed to the user.
        return False, False


def _zip_listing(path: Path) -> Listing:
    try:
        with open_zip(path) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.filename)
    except (InputError, OSError) as error:
        return Listing(path, error=without_name(error, path))
    paths = {x: PurePosixPath(x.filename).parts for x in members if not x.is_dir()}
    bids_sets = [
        top
        for top in (parts[:-1] for parts in paths.values() if parts[-1:] == (_DESCRIPTION,))
        if any(x.filename.startswith("/".join([*top, "sub-"])) for x in members)
    ]

    def is_wanted(parts: tuple[str, ...]) -> bool:
        below = (x for top in bids_sets if parts[: len(top)] == top for x in parts[len(top) : -1])
        return not any(map(_is_skipped, parts)) and not any(
            _is_skipped(x, bids=True) for x in below
        )

    wanted = (member for member, parts in paths.items() if is_wanted(parts))
    return Listing(path, {member.filename: (member.file_size, member.CRC) for member in wanted})


def without_name(error: InputError | OSError, place: Path) -> str:
    """An archive's folders and zips are often named after the patient."""
    if isinstance(error, OSError):
        return f"A file cannot be read: {error.strerror}."
    return str(error).replace(str(place), "The zip")
