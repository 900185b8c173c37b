"""Writing files so that a crash or a full disk never leaves half of one."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path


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
