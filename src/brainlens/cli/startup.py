"""Settings that shorten a command's start. They suit a process of our own, not a user's."""

import atexit
import gc
import os
import sys
from importlib import import_module
from importlib.util import LazyLoader, find_spec, module_from_spec
from typing import Any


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
    # SciPy touches every attribute of NumPy, which would load these and never use them.
    for name in ("f2py", "testing"):
        _load_on_first_use("numpy", name)


def _load_on_first_use(package: str, name: str) -> None:
    if f"{package}.{name}" in sys.modules:
        return
    spec: Any = find_spec(f"{package}.{name}")
    spec.loader = LazyLoader(spec.loader)
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    setattr(import_module(package), name, module)
