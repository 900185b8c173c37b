"""Whether `brainlens run` scales, survives being killed, and reruns quickly.

python benchmarks/cohort.py scale SCRATCH [--studies 200]
python benchmarks/cohort.py kill SCRATCH [--studies 200]
python benchmarks/cohort.py anatomy SCRATCH DATA [--scans 12]

Run it on an idle machine. `scale` makes its studies from the sample scan: one FLAIR each at 2 mm,
every twentieth of them broken. `kill` uses the studies and the results that `scale` has left.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import nibabel
import nibabel.processing
import numpy as np
import psutil

from brainlens.tasks.demo import SAMPLE

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from builders import glioma_study


def make_cohort(root: Path, count: int) -> Path:
    sample = nibabel.load(SAMPLE).slicer[18:-18, 18:-18, :165]
    brain = nibabel.Nifti1Image(sample.get_fdata(), np.diag([0.92] * 3 + [1]) @ sample.affine)
    flair, rng = glioma_study(brain)[0]["flair"], np.random.default_rng(0)
    for number in range(count):
        path = root / f"sub-{number:04}" / "anat" / f"sub-{number:04}_FLAIR.nii.gz"
        path.parent.mkdir(parents=True)
        data = flair.get_fdata() * rng.normal(1, 0.02, flair.shape)
        affine = flair.affine @ np.diag([*rng.uniform(0.96, 1.04, 3), 1])
        nibabel.save(nibabel.Nifti1Image(data.astype(np.int16), affine), path)
        if number % 20 == 7:
            path.write_bytes(path.read_bytes()[: number * 100 * (number % 40 == 7)])
    (root / "dataset_description.json").write_text('{"Name": "made", "BIDSVersion": "1.10.0"}')
    return root


def run(root: Path, out: Path, title: str, kill_at: int | None = None) -> tuple[float, float]:
    """Seconds on the clock and of CPU. It is killed once `kill_at` cases have results."""
    command = [sys.executable, "-m", "brainlens", "run", root, "-o", out, "--jobs", "2"]
    started, used_s, peak_mb = time.perf_counter(), {}, 0.0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    leader = psutil.Popen(command, start_new_session=True, **quiet)
    while leader.poll() is None:
        with suppress(psutil.Error):
            family = [leader, *leader.children(recursive=True)]
            peak_mb = max(peak_mb, sum(one.memory_info().rss for one in family) / 1e6)
            used_s |= {one.pid: sum(one.cpu_times()[:2]) for one in family}
        if kill_at is not None and len(list(out.glob("*/glioma.json"))) >= kill_at:
            time.sleep(random.random())
            os.killpg(leader.pid, signal.SIGKILL)
        with suppress(psutil.TimeoutExpired):
            leader.wait(0.2)
    wall_s, cpu_s = time.perf_counter() - started, sum(used_s.values())
    print(f"{title:<34}{wall_s:7.1f} s {cpu_s:7.1f} CPU s {peak_mb:6.0f} MB", flush=True)
    return wall_s, cpu_s


def contents(out: Path) -> dict[Path, bytes]:
    return {x.relative_to(out): x.read_bytes() for x in out.rglob("*") if x.is_file()}


def scale(scratch: Path, studies: int) -> None:
    for count in (studies // 10, studies):
        root, out = make_cohort(scratch / f"in{count}", count), scratch / f"out{count}"
        wall_s, cpu_s = run(root, out, f"{count} studies")
        print(f"  {wall_s / count:.2f} s and {cpu_s / count:.2f} CPU s a study")
    again_s, again_cpu_s = run(root, out, "again, with nothing to do")
    print(f"  {again_s / wall_s:.1%} of the time, {again_cpu_s / cpu_s:.1%} of the CPU time")


def kill(scratch: Path, studies: int) -> None:
    root, out = scratch / f"in{studies}", scratch / f"out{studies}"
    for moment in sorted(random.sample(range(studies * 9 // 10), 3)):
        run(root, scratch / "killed", f"killed after {moment} cases", moment)
    run(root, scratch / "killed", "to the end")
    alone, killed = contents(out), contents(scratch / "killed")
    differing = [name for name in alone | killed if alone.get(name) != killed.get(name)]
    print(f"{len(differing)} of {len(alone)} files differ from the run left alone", *differing[:9])


def anatomy(scratch: Path, data: Path, scans: int) -> None:
    head = nibabel.load(data / "anatomy" / "imagesTr" / "aomic_0001_0000.nii.gz")
    (root := scratch / "heads").mkdir(parents=True)
    nibabel.save(nibabel.processing.conform(head, order=1), root / "p0_T1.nii.gz")
    for number in range(1, scans):
        shutil.copy(root / "p0_T1.nii.gz", root / f"p{number}_T1.nii.gz")
    wall_s, cpu_s = run(root, scratch / "measured", f"{scans} heads of 256³ voxels")
    print(f"  {wall_s / scans:.2f} s a scan, with {cpu_s / wall_s:.2f} cores busy")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("scale", "kill", "anatomy"))
    parser.add_argument("scratch", type=Path)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--scans", type=int, default=12)
    given = parser.parse_args()
    if given.part == "anatomy":
        anatomy(given.scratch, given.data, given.scans)
    else:
        {"scale": scale, "kill": kill}[given.part](given.scratch, given.studies)
