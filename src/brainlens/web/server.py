"""`serve`: the web page, on this computer alone."""

import shutil
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from brainlens.errors import BrainlensError, missing_extra

_PREFIX, _LOCK_FILE = "brainlens-web-", "in-use.lock"


def serve(
    *, port: int = 8000, browser: bool = True, limit_gb: float = 4, jobs: int | None = None
) -> None:
    """Serve the page at http://127.0.0.1:PORT until interrupted. Port 0 takes any free one.

    Uploads are deleted once they are measured, and results when the server stops.
    """
    try:
        import uvicorn

        from brainlens.web.app import make_app
    except ImportError as error:
        raise missing_extra("serve", "web") from error
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise BrainlensError(f"Port {port} is not free. Choose another with --port.") from error
    with listener, _scratch() as folder:
        port = listener.getsockname()[1]
        app = make_app(folder, port, int(limit_gb * 1e9), jobs)
        # A log of requests would hold the names of the uploaded files.
        config = uvicorn.Config(
            app, access_log=False, log_level="warning", timeout_graceful_shutdown=3
        )
        address = f"http://127.0.0.1:{port}"
        print(f"brainlens is at {address} . Ctrl-C stops it.", file=sys.stderr, flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


@contextmanager
def _scratch() -> Iterator[Path]:
    """A private folder. Those that a killed server has left behind are deleted first."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK_FILE}"):
        with suppress(OSError):  # It is in use, or another user's.
            filelock.FileLock(lock, timeout=0).acquire().lock.release()
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        filelock.FileLock(Path(folder, _LOCK_FILE)),
    ):
        yield Path(folder)
