"""Opening zips, within limits that a zip bomb cannot pass."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from brainlens.errors import InputError

MAX_UNZIPPED_BYTES = 4 * 10**9
MAX_ZIPPED_FILES = 100_000


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """Refuses one past the limits, and names the zip if it proves damaged within the block."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if size > MAX_UNZIPPED_BYTES or len(members) > MAX_ZIPPED_FILES:
                raise InputError(
                    f"{path} unpacks to {size:,} bytes in {len(members):,} files. The limit is "
                    f"{MAX_UNZIPPED_BYTES:,} bytes and {MAX_ZIPPED_FILES:,} files."
                )
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        # zipfile's messages quote the members, which can be named after the patient.
        raise InputError(
            f"{path} cannot be unzipped: it is cut short, damaged, locked by a password "
            "or packed in an unknown way."
        ) from error


def unzip(path: Path, folder: Path, names: Collection[str] | None = None) -> dict[str, Path]:
    """Unpack all members, or those named, and return where each lies."""
    with open_zip(path) as archive:
        wanted = archive.namelist() if names is None else names
        return {name: Path(archive.extract(name, folder)) for name in wanted}
