import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import nibabel
import pytest
from builders import glioma_study, save_study, slice_picture
from hypothesis import settings
from playwright.sync_api import sync_playwright
from strokes import stroke_study
from subjects import TASKS, Subject

import brainlens
from brainlens.cli.app import main
from brainlens.tasks.demo import SAMPLE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are absent")
    return folder


@pytest.fixture(scope="session")
def brain():
    """The sample at a usual brain's size."""
    image = nibabel.load(SAMPLE).slicer[18:-18, 18:-18, :165]
    affine = image.affine.copy()
    affine[:3] *= 0.92
    return nibabel.Nifti1Image(image.get_fdata(dtype="float32"), affine)


@pytest.fixture(scope="session")
def brain_file(brain, tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "brain.nii"
    nibabel.save(brain, path)
    return path


@pytest.fixture(scope="session")
def measured(brain_file):
    return brainlens.anatomy(brain_file)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capfd):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["brainlens", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Finished(stop.value.code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def study(brain):
    return glioma_study(brain)[0]


@pytest.fixture(scope="session")
def outlined(study):
    return brainlens.glioma(**study)


@pytest.fixture(scope="session")
def picture(brain):
    return slice_picture(brain)[0]


@pytest.fixture(scope="session")
def found(picture):
    return brainlens.tumor(picture)


@pytest.fixture(scope="session")
def subjects(brain, study, tmp_path_factory):
    scans, made = study | stroke_study(brain)[0] | {"t1": brain}, {}
    for task, (_, names, *_) in TASKS.items():
        own = {name: scans[name] for name in names}
        made[task] = Subject(task, own, save_study(tmp_path_factory.mktemp(task), own, "{}.nii"))
    return made


@pytest.fixture(params=TASKS)
def subject(request, subjects):
    """Each task that measures volumes, in turn."""
    return subjects[request.param]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
