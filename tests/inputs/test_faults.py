"""Broken files, odd names and a hostile machine."""

import errno
import gzip
import html
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
from builders import blank, read_rows, save, save_study, write_dicom, write_scan_as_dicom
from subjects import TASKS

import brainlens

SMALL = np.random.default_rng(0).integers(1, 999, (12, 14, 10)).astype(np.int16)


def spoiled_file(spoil):
    def build(folder, name):
        path = save(folder / f"{name}.nii.gz", SMALL)
        path.write_bytes(spoil(path.read_bytes()))
        return path.name

    return build


def spoiled_dicom(spoil):
    def build(folder, name):
        spoil(write_dicom(folder, SMALL, np.eye(4), name))
        return "series 1"

    return build


BROKEN = {
    "is empty": spoiled_file(lambda whole: b""),
    "cut short": spoiled_file(lambda whole: whole[: len(whole) // 2]),
    "damaged": spoiled_file(lambda whole: whole[:-8] + bytes(8)),
    "cannot be read": spoiled_file(lambda whole: b"not a scan"),
    "slice is missing": spoiled_dicom(lambda files: files[4].unlink()),
    "file is cut short": spoiled_dicom(lambda x: x[-1].write_bytes(x[-1].read_bytes()[:-100])),
    "fourth axis": lambda folder, name: (
        save(folder / f"{name}.nii", np.stack([SMALL] * 3, -1)).name
    ),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_scan_is_named_with_its_cause(subject, cli, tmp_path, cause):
    first, *others = subject.scans
    name = BROKEN[cause](tmp_path / "in", first)
    save_study(tmp_path / "in", {other: subject.scans[other] for other in others}, "{}.nii")
    finished = cli(*subject.command(tmp_path / "in"), "-o", tmp_path / "out")
    assert finished.status == 2
    assert name in finished.err
    assert cause in finished.err


@pytest.fixture(params=[*(task for task in TASKS if task != "compare"), "tumor", "run"])
def on_blanks(request, cli, subjects, tmp_path):
    """Runs each command on blank scans in folders of these names, which is quick."""
    task = request.param

    def run(*names):
        paths = [tmp_path / "in" / name for name in names]
        for value, path in enumerate(paths, 1):
            if task == "tumor":
                path.parent.mkdir(parents=True, exist_ok=True)
                paths[value - 1] = Path(f"{path}.png")
                PIL.Image.new("L", (60, 60), value).save(paths[value - 1])
            for number, sequence in enumerate(
                TASKS.get(task, TASKS["anatomy"])[1] * (task != "tumor")
            ):
                blank(path / f"{sequence}.nii", 10 * value + number)
        start = TASKS[task][0] if task in TASKS else [task]
        return cli(*start, *([tmp_path / "in"] if task == "run" else paths), "-o", tmp_path / "out")

    return run


def test_odd_names_stay_text_and_apart(on_blanks, tmp_path):
    markup = "<script>x" if os.name == "posix" else "a&lt;x"
    names = ["=1+1", markup, "a/größe 脑", "b/größe 脑"]
    assert on_blanks(*names).status == 1
    rows = read_rows(tmp_path / "out")
    assert len(rows) == 4
    assert {"'=1+1", "a_größe 脑", "b_größe 脑"} < rows.keys()
    pages = "".join(path.read_text("utf-8") for path in (tmp_path / "out").rglob("*.html"))
    assert html.escape(markup) in pages or "_script_x" in pages
    assert markup not in pages


def test_inputs_with_one_name_never_overwrite_each_other(cli, tmp_path):
    paths = [blank(tmp_path / str(value) / "größe 脑.nii", value) for value in (1, 2, 3)]
    out = tmp_path / "out"
    cli("anatomy", tmp_path / "[12]" / "*.nii", "-o", out)
    for path in (paths[2], blank(tmp_path / "größe 脑.nii", 4), paths[1]):
        cli("anatomy", path, "-o", out)
    assert list(read_rows(out)) == ["1_größe 脑", "2_größe 脑", "größe 脑", "größe 脑_2"]
    records = [json.loads((out / case / "anatomy.json").read_bytes()) for case in read_rows(out)]
    assert len({record["inputs"]["t1"]["sha256"] for record in records}) == 4
    with pytest.raises(brainlens.InputError, match="another scan"):
        brainlens.anatomy(paths[1]).save(out / "größe 脑")


def test_a_locked_table_is_named_and_the_results_are_kept(on_blanks, tmp_path, monkeypatch):
    replace = Path.replace

    def as_on_windows(path, target):
        if Path(target).name == "measurements.csv":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    finished = on_blanks("a")
    assert finished.status == 1
    assert "measurements.csv cannot be written" in finished.err
    assert (tmp_path / "out" / "a" / "report.html").exists()


@pytest.mark.parametrize("stop", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_no_half_result(subject, tmp_path, monkeypatch, stop):
    write, result = Path.write_bytes, subject.clean

    def fill_up(path, data):
        write(path, data[:100])
        if path.name.endswith(".nii.gz"):
            raise stop

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(type(stop)):
            result.save(tmp_path)
    assert not list(tmp_path.iterdir())
    assert result.save(tmp_path).measurements == result.measurements


# Runs several commands in one process, and prints each one's exit status.
COMMANDS = """
import json, sys
from brainlens.cli.app import main
for command in json.loads(sys.argv[1]):
    sys.argv = ["brainlens", *command]
    try:
        main()
    except SystemExit as stop:
        print("status", stop.code, flush=True)
"""


def run_commands(commands, before="", **settings):
    arguments = [sys.executable, "-c", before + COMMANDS, json.dumps(commands, default=str)]
    finished = subprocess.run(arguments, env=os.environ | settings, capture_output=True, text=True)
    assert not finished.returncode, finished.stderr
    return [int(x) for x in re.findall(r"status (\d)", finished.stdout)], finished


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap a process's memory")
def test_huge_input_is_refused_under_a_memory_cap(subjects, tmp_path):
    header = nibabel.Nifti1Image(SMALL, np.eye(4)).header
    header.set_data_shape((30000,) * 3)
    (tmp_path / "huge").mkdir()
    for name in {name for subject in subjects.values() for name in subject.scans}:
        content = gzip.compress(header.binaryblock + bytes(4))
        (tmp_path / "huge" / f"{name}.nii.gz").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(2000))
        archive.getinfo("zeros").file_size = 10**12
    commands = []
    for path in (tmp_path / "huge", tmp_path / "bomb.zip"):
        starts = [*(subject.command(path) for subject in subjects.values()), ["run", path]]
        commands += [*([*x, "-o", tmp_path / "out"] for x in starts), ["info", path]]
    cap = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))"
    statuses, finished = run_commands(commands, cap, OMP_NUM_THREADS="1")
    assert statuses == [2] * len(commands)
    outputs = (finished.stdout + finished.stderr).count("The limit is")
    assert outputs >= len(commands)


# Every Python process that the commands start loads this too.
WATCH = """
import os, sys
sys.modules["torch"] = None
def note(event, arguments):
    if event.startswith("socket.") and event not in ("socket.__new__", "socket.gethostname"):
        with open(os.environ["NOTES"], "a") as notes:
            print(event, file=notes)
sys.addaudithook(note)
with open(os.environ["NOTES"], "a") as notes:
    print("watching", file=notes)
"""


def test_no_task_needs_torch_a_network_a_home_or_a_path(subjects, picture, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    (home := tmp_path / "home").mkdir(0o500)
    PIL.Image.fromarray(picture).save(tmp_path / "slice.png")
    write_scan_as_dicom(tmp_path / "dicom", subjects["glioma"].scans["flair"], "flair")
    commands = [subject.command(subject.folder) for subject in subjects.values()]
    commands += [["tumor", tmp_path / "slice.png"], ["run", tmp_path / "dicom", "--dicom-seg"]]
    commands = [*([*x, "-o", tmp_path / "out"] for x in commands), ["info", tmp_path / "dicom"]]
    statuses, _ = run_commands(
        commands,
        PATH="",
        HOME=str(home),
        NOTES=str(tmp_path / "notes"),
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
    )
    assert statuses == [0] * len(commands)
    notes = (tmp_path / "notes").read_text().split()
    assert set(notes) == {"watching"}
    assert len(notes) > 1
    assert not list(home.iterdir())
