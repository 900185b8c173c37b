"""Writing files so that a crash or a full disk never leaves half of one."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

log = logging.getLogger(__name__)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, bytes | str]) -> None:
    """Replace no file until all are written, then all of them in the order given."""
    with ExitStack() as stack:
        for path, content in reversed(list(contents.items())):
            data = content.encode(errors="replace") if isinstance(content, str) else content
            stack.enter_context(replacing(path)).write_bytes(data)


def write_keeping_changes(path: Path, text: str) -> None:
    """Replace a generated file. One that the user has changed is first renamed."""
    content, stamp = text.encode(errors="replace"), path.with_name(f".{path.stem}.sha256")
    old = path.read_bytes() if path.exists() else content
    if old != content and not (stamp.exists() and stamp.read_bytes() == _digest(old)):
        copies = (path.with_stem(f"{path.stem}.kept{number}") for number in count(1))
        kept = path.rename(next(copy for copy in copies if not copy.exists()))
        log.warning("%s had changes of yours, and is kept as %s.", path, kept.name)
    write_files({path: content, stamp: _digest(content)})


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
