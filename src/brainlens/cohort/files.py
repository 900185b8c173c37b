"""The files under a cohort's folder, listed by the folder or zip that holds them."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from brainlens.errors import InputError
from brainlens.io.series import is_zip, open_zip, unzip
from brainlens.results.ledger import LEDGER_FILE
from brainlens.results.table import STAMP_FILE

_SKIPPED_FOLDERS = {"derivatives", "labelstr", "labelsts", "__macosx", "$recycle.bin", "lost+found"}
_BIDS_FOLDERS = ("sub-", "ses-", "anat", "dwi", "perf")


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


def is_bids(root: Path) -> bool:
    return (root / "dataset_description.json").is_file() and any(root.glob("sub-*"))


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
                wanted = entry.name.startswith(_BIDS_FOLDERS) or not bids
                if wanted and entry.name.lower() not in _SKIPPED_FOLDERS:
                    below.append((Path(entry.path), bids, has_results))
            elif not (entry.name.lower().endswith(".zip") and is_file):
                # A link to nothing, as git-annex leaves, is listed so that its study is reported.
                found = entry.stat(follow_symlinks=is_file)
                files[entry.name] = (found.st_size, found.st_mtime_ns)
            elif not bids:
                yield _zip_listing(Path(entry.path))
        yield Listing(folder, files)
        waiting += reversed(below)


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
    files = {
        member.filename: (member.file_size, member.CRC)
        for member in members
        if not member.is_dir()
        and not any(
            part.startswith((".", "/")) or part.lower() in _SKIPPED_FOLDERS
            for part in PurePosixPath(member.filename).parts
        )
    }
    return Listing(path, files)


def without_name(error: InputError | OSError, place: Path) -> str:
    """An archive's folders and zips are often named after the patient."""
    if isinstance(error, OSError):
        return f"A file cannot be read: {error.strerror}."
    return str(error).replace(str(place), "The zip")
