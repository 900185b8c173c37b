"""Time and peak memory of `brainlens anatomy`, beside ANTs Atropos. Run it on an idle machine.

python benchmarks/anatomy_speed.py DATA [--peer-python PYTHON_WITH_ANTSPYX]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import simulate
from anatomy_accuracy import cases, dice

BRAINLENS = Path(sys.executable).with_name("brainlens")
ATROPOS = """
import sys, ants
image = ants.image_read(sys.argv[1])
found = ants.atropos(image, image > 0, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")
ants.image_write(found["segmentation"], sys.argv[2])
"""
IN_PYTHON = """
import sys, time, brainlens
brainlens.anatomy(sys.argv[1])
started = time.perf_counter()
brainlens.anatomy(sys.argv[1])
print(time.perf_counter() - started)
"""
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import os, subprocess, sys, time
started = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
sys.exit(status != 0)
"""


def timed(*command) -> list[float]:
    """Seconds on the clock, CPU seconds and peak megabytes."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, command)])
    return [float(value) for value in output.split()]


def show(title: str, runs: list[list[float]], more: str = "") -> None:
    wall_s, cpu_s, peak_mb = map(statistics.median, zip(*runs, strict=True))
    print(f"{title:<44}{wall_s:6.2f} s {cpu_s:6.2f} CPU s {peak_mb:6.0f} MB  {more}", flush=True)


def sizes(data: Path, scratch: Path) -> None:
    head = nibabel.load(data / "anatomy" / "imagesTr" / "aomic_0001_0000.nii.gz")
    show("--help", [timed(BRAINLENS, "--help") for _ in range(5)])
    for spacing_mm in (2, 1, 0.5):
        scan = scratch / f"{spacing_mm}.nii.gz"
        nibabel.save(simulate.scanner_sized(head, spacing_mm), scan)
        runs = [
            timed(BRAINLENS, "anatomy", scan, "-o", tempfile.mkdtemp(dir=scratch)) for _ in range(3)
        ]
        show(f"anatomy, {round(256 / spacing_mm)}³ head at {spacing_mm} mm", runs)
    scan = scratch / "1.nii.gz"
    show("info, 256³ head", [timed(BRAINLENS, "info", scan) for _ in range(5)])
    copies = [scratch / f"copy{number}.nii.gz" for number in range(10)]
    for copy in copies:
        os.link(scan, copy)
    show("anatomy, ten 256³ heads", [timed(BRAINLENS, "anatomy", *copies, "-o", scratch / "ten")])
    seconds = float(subprocess.check_output([sys.executable, "-c", IN_PYTHON, scan]))
    print(f"{'brainlens.anatomy(), 256³ head, second call':<44}{seconds:6.2f} s")


def beside_atropos(data: Path, scratch: Path, peer_python: str) -> None:
    """Atropos needs a brain mask, so both get the stripped test scans."""
    tissues = json.loads((data / "anatomy" / "dataset.json").read_text())["tissues"]
    scan, theirs = scratch / "scan.nii.gz", scratch / "atropos.nii.gz"
    ours = scratch / "out" / "scan" / "tissue_dseg.nii.gz"
    tools = {
        "brainlens": ([BRAINLENS, "anatomy", scan, "-o", scratch / "out"], ours, (1, 2)),
        "ANTs Atropos": ([peer_python, "-c", ATROPOS, scan, theirs], theirs, (2, 3)),
    }
    runs, overlaps = {name: [] for name in tools}, {name: [] for name in tools}
    for image, labels in cases(data / "anatomy", "test", "miccai"):
        nibabel.save(image, scan)
        for name, (command, output, values) in tools.items():
            runs[name].append(timed(*command))
            found = np.asarray(nibabel.load(output).dataobj)
            pairs = zip(values, ("GM", "WM"), strict=True)
            overlaps[name].append([dice(found == v, np.isin(labels, tissues[t])) for v, t in pairs])
    for name in tools:
        gray, white = np.mean(overlaps[name], axis=0)
        show(
            f"{name}, MICCAI test, n={len(runs[name])}",
            runs[name],
            f"Dice {gray:.3f} / {white:.3f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the anatomy data set")
    parser.add_argument("--peer-python", help="a Python that has antspyx installed")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes(options.data, Path(scratch))
        if options.peer_python:
            beside_atropos(options.data, Path(scratch), options.peer_python)


if __name__ == "__main__":
    main()
