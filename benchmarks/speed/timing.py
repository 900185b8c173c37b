"""Runs a job in a process of its own, and measures it."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from .case import OUT, Call, Command

# A child's peak memory starts from its parent's, so a small process stands between.
_MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak_mb)
sys.exit(status != 0)
"""
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}
# Taken before making the inputs with brainlens can change it. Users' bytecode is cached.
_ENVIRONMENT = os.environ | OFFLINE | {"PYTHONDONTWRITEBYTECODE": ""}


@dataclass
class Timing:
    wall_s: float
    cpu_s: float
    peak_mb: float
    answer: Any


def time_job(job: Call | Command, python: Path, scratch: Path) -> Timing:
    """Medians over the job's repeats. Peak memory is that of its largest process."""
    if isinstance(job, Call):
        exchange = scratch / "exchange.pickle"
        exchange.write_bytes(pickle.dumps(job))
        *_, peak_mb = _measure(python, "benchmarks.speed.child", [exchange], scratch)
        times, answer = pickle.loads(exchange.read_bytes())
        runs = [(*pair, peak_mb) for pair in times]
    else:
        runs = []
        for _ in range(job.repeats):
            out = Path(tempfile.mkdtemp(dir=scratch), "out")
            arguments = [out if x == OUT else x for x in job.arguments]
            runs.append(_measure(python, job.module, arguments, scratch))
        answer = out if out.exists() else None
    wall_s, cpu_s, peak_mb = map(median, zip(*runs, strict=True))
    return Timing(wall_s * job.scale, cpu_s * job.scale, peak_mb, answer)


def _measure(python: Path, module: str, arguments: list, scratch: Path) -> tuple[float, ...]:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, python, "-m", module, *map(str, arguments)],
        env=_ENVIRONMENT | {"YOLO_CONFIG_DIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip() or "The process ended without a message.")
    return tuple(map(float, done.stdout.split()))
