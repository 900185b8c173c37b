"""What a run was measured on."""

import os
import platform
import re
import subprocess
import sys
from datetime import date
from pathlib import Path

import psutil

_OURS = ("numpy", "scipy", "onnxruntime", "torch")
_VERSIONS = """
import sys
from importlib.metadata import distributions
found = {x.name.lower(): x.version for x in distributions()}
print(", ".join(f"{x} {found[x]}" for x in sys.argv[1:] if x in found))
"""
_KEY = """
Commands are timed from start to exit, with their masks and reports. Verbs and stages are timed
inside Python. Rows with a target in seconds are medians of 3 to 5 runs, but for the batch, and slow
rows are single runs. Peak memory is that of the largest process, imports and inputs included. A row
with ↳ is a peer of the case above it. Its ratios are its times over ours, and a target is judged on
the lower one."""


def _versions(python: Path | str, names: list[str] | tuple[str, ...]) -> str:
    return subprocess.check_output([python, "-c", _VERSIONS, *names], text=True).strip()


def _processor() -> str:
    if not (described := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    text = described.read_text()
    flags = [flag for flag in ("avx2", "avx512f", "avx_vnni", "avx512_vnni") if f" {flag} " in text]
    return ", ".join([*re.findall(r"model name\s*: (.*)", text)[:1], *flags]) or platform.machine()


def header(peer_python: Path | None) -> str:
    import brainlens

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    machine = f"{cores} cores ({_processor()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
    if threads := os.environ.get("OMP_NUM_THREADS"):
        machine += f", OMP_NUM_THREADS={threads}"
    lines = [
        "# Speed\n",
        f"Written by `python -m benchmarks.speed` on {date.today()}.\n",
        f"- Machine: {machine}, {platform.system()}, Python {platform.python_version()}",
        f"- Ours: brainlens {brainlens.__version__}, {_versions(sys.executable, _OURS)}",
    ]
    if peer_python:
        listed = Path(__file__).with_name("peers.txt").read_text()
        names = [*re.findall(r"(?m)^[a-z][-a-z0-9]*", listed), "opencv-python-headless"]
        lines += [f"- Peers: {_versions(peer_python, sorted(names))}"]
    return "\n".join([*lines, _KEY])
