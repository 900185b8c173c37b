"""Settings that shorten a command's start. They suit a process of our own, not a user's."""

import atexit
import gc
import os
import sys
from importlib import import_module


def load_libraries() -> None:
    # Collecting garbage while the libraries load takes a tenth of a second and frees nothing.
    gc.set_threshold(200_000)
    # Nor is it worth collecting on the way out.
    atexit.register(gc.freeze)
    # OpenBLAS's idle threads spin, and take a core from the networks.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if "pydicom" not in sys.modules:
        # nibabel would import pydicom, which takes longer than nibabel itself, for a header
        # extension that we never read.
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        import_module("nibabel")
        del sys.modules["pydicom"]
