"""The manual: its examples run, and its links, options and fields are those of the code.

A page's examples run in order, in a folder of made-up inputs. A `text` block shows what the example
before it prints, if that is Python, and else files that must then exist. A block that starts with a
source file's name is a change to the package, and the commands after it run on a changed copy.
"""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from inspect import signature
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import typer
from builders import (
    blobs,
    glioma_study,
    picture_dataset,
    save,
    save_study,
    slice_picture,
    volume_dataset,
)
from strokes import stroke_study

import brainlens
from brainlens.cli.app import app
from brainlens.methods.catalog import METHODS
from brainlens.methods.registry import trainer
from brainlens.models.card import Card, Label
from brainlens.models.model import open_model

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
MANUAL = {name: text for name, text in PAGES.items() if name != "CHANGELOG.md"}
SHIPPED = ("anatomy", "glioma", "stroke", "tumor")
COMMANDS = typer.main.get_command(app).commands
FENCE = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
# What needs the real data sets, a cluster or a person is only parsed.
NOT_RUN = re.compile(r"DATA/|--scheduler|^brainlens serve")


def prose(page):
    return FENCE.sub("", PAGES[page])


def spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def table(page, heading):
    """The cells of each row of the page's first table whose heading starts so."""
    lines = PAGES[page].partition(f"\n| {heading}")[2].partition("\n\n")[0].splitlines()[2:]
    assert lines, f"{page} has no table headed {heading}"
    return [line.strip("|").split("|") for line in lines]


def named_in(page, heading):
    return {name for row in table(page, heading) for name in spans(row[0])}


def commands_in(script):
    return [line for line in script.splitlines() if line.startswith("brainlens ")]


def options_of(command):
    return {name for x in command.params for name in x.opts + x.secondary_opts if name[0] == "-"}


@pytest.fixture(scope="module")
def stock(brain, study, tmp_path_factory):
    """The inputs that the manual's examples name."""
    root = tmp_path_factory.mktemp("stock")
    nibabel.save(brain, root / "scan.nii.gz")
    drawn, outline = slice_picture(brain)
    pictures = {
        "slice.png": drawn,
        "slices/test/glioma/1.png": drawn,
        "slices/test/glioma/1_mask.png": outline,
        "slices/test/none/2.png": slice_picture(brain, tumor=False, index=70)[0],
    }
    for name, values in pictures.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(values).save(root / name)
    save_study(root / "study", study)
    save_study(root / "acute", stroke_study(brain)[0])
    grown = glioma_study(brain, [(-28, -25, 22, 20)])[0]
    for number, (month, scans) in enumerate({"march": study, "june": grown}.items(), 1):
        save_study(root / month, {"flair": scans["flair"]})
        name = f"bids/sub-01/ses-{number}/anat/sub-01_ses-{number}_FLAIR.nii.gz"
        save_study(root, {name: scans["flair"]}, "{}")
    (root / "bids/dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.9.0"}')

    picture_dataset(root / "pictures")
    volume_dataset(root / "dataset")
    rng = np.random.default_rng(1)
    save(root / "new-scans/new_0000.nii.gz", blobs(rng, (24, 24, 24))[0])
    for number in range(1, 7):
        scan, mask = blobs(rng, (24, 24, 24))
        save(root / f"my-data/images/case{number}.nii.gz", scan)
        if number < 6:
            save(root / f"my-data/labels/case{number}.nii.gz", mask)
    (root / "my-data/labels.tsv").write_text("index\tname\n1\tbright\n4\tdark\n")

    t1 = study["t1"].get_fdata()
    tissues = np.digitize(t1 / np.percentile(t1[t1 > 0], 85), [0.05, 0.55, 0.87]).astype(np.uint8)
    save(root / "heads/images/head_T1.nii.gz", t1, study["t1"].affine)
    save(root / "heads/labels/head.nii.gz", tissues, study["t1"].affine)
    (root / "heads/labels.tsv").write_text("index\tname\n1\tCSF\n2\tGM\n3\tWM\n")
    return root


@pytest.fixture
def brief_training(monkeypatch):
    """Each training takes two steps, and downloads no ImageNet weights."""
    train = brainlens.train

    def briefly(dataset, out, *, method=None, without=(), **options):
        offline = {"imagenet"} & {*trainer(method or "unet").STAGES}
        options |= {"method": method, "without": [*without, *offline], "steps": 2}
        return train(dataset, out, **options)

    monkeypatch.setitem(vars(brainlens), "train", briefly)


class Copy:
    """The package as a contributor has changed it, in the working folder."""

    def __init__(self):
        shutil.copytree(Path(brainlens.__file__).parent, "src/brainlens")

    def change(self, language, block):
        for name, text in re.findall(r"^# (src/\S+)\n((?:(?!# src/).*\n)+)", block, re.M):
            path, lines = Path(name), text.splitlines(keepends=True)
            if language == "diff":
                old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
                text = path.read_text("utf-8")
                assert text.count(old) == 1, f"{name} does not hold {old!r} once"
                text = text.replace(old, new)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")

    def run(self, *arguments):
        command, settings = [sys.executable, "-m", "brainlens", *arguments], {"PYTHONPATH": "src"}
        subprocess.run(command, env=os.environ | settings, check=True)


def listed_paths(tree):
    above = []
    for line in tree.splitlines():
        above[(len(line) - len(line.lstrip())) // 2 :] = [line.split()[0]]
        yield Path(*above)


def has_examples(text):
    blocks = FENCE.findall(text)
    lines = [x for language, block in blocks if language == "sh" for x in commands_in(block)]
    return "```python" in text or not all(map(NOT_RUN.search, lines))


@pytest.mark.parametrize("page", [name for name, text in MANUAL.items() if has_examples(text)])
def test_examples_do_what_the_page_says(
    page, stock, brief_training, cli, capfd, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(stock, tmp_path / "work"))
    names, printed, copy = {}, None, None
    for language, block in FENCE.findall(PAGES[page]):
        if block.startswith("# src/"):
            copy = copy or Copy()
            copy.change(language, block)
        elif language == "python":
            exec(compile(block, page, "exec"), names)
            printed = capfd.readouterr().out
        elif language == "sh":
            printed = None
            for line in (x for x in commands_in(block) if not NOT_RUN.search(x)):
                arguments = shlex.split(line, comments=True)[1:]
                if copy:
                    copy.run(*arguments)
                else:
                    assert (done := cli(*arguments)).status == 0, f"{line}\n{done.out}{done.err}"
        elif language == "text" and printed is not None:
            assert doctest.OutputChecker().check_output(block, printed, doctest.ELLIPSIS), printed
        elif language == "text":
            assert [path for path in listed_paths(block) if not path.exists()] == []

    if "\n| Measurement |" in PAGES[page]:
        record = next(Path("results").glob(f"*/{Path(page).stem}.json"))
        measured = json.loads(record.read_bytes())["measurements"]
        found = {re.sub(r".+_change_pct", "<name>_change_pct", name) for name in measured}
        assert named_in(page, "Measurement") == found
    for card in Path().glob("*/model.json"):
        assert_weights_are_listed(open_model(card.parent))


def assert_weights_are_listed(model):
    rows = table("docs/models.md", "Method")
    if listed := {spans(method)[0]: spans(files) for method, files in rows}.get(model.card.method):
        weights = (x.name for x in model.folder.iterdir() if x.suffix in (".onnx", ".npz"))
        assert {name.replace(".int8.", ".") for name in weights} == {*listed}


@pytest.mark.parametrize("page", MANUAL)
def test_every_command_parses(page):
    blocks = [block for language, block in FENCE.findall(PAGES[page]) if language == "sh"]
    for line in commands_in("\n".join([*blocks, *spans(prose(page))])):
        _, name, *arguments = shlex.split(line, comments=True)
        if f"+def {name}(" not in PAGES[page]:
            COMMANDS[name].make_context(name, arguments).close()


@pytest.mark.parametrize("page", MANUAL)
def test_every_option_and_script_exists(page):
    known = set().union(*map(options_of, COMMANDS.values()), ["--help"])
    # The figures also name the options of the benchmarks.
    options = {x.split()[0] for x in spans(prose(page)) if x.startswith("--")}
    assert options <= known or page == "docs/figures.md"
    for path in re.findall(r"\b(?:benchmarks|tests)/[\w/]+\.py", PAGES[page]):
        assert (ROOT / path).is_file(), path


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_explained_and_is_a_keyword_in_python(name):
    own = {"run": "cohorts", "serve": "web", "info": "inputs", "evaluate": "evaluation"}
    own |= {"train": "training", "predict": "training", "demo": "results"}
    text = PAGES[f"docs/{own.get(name, name)}.md"]
    mentioned = {*re.findall(r"--[\w-]+", text)} | named_in("docs/results.md", "Option")
    keywords = {*signature(getattr(brainlens, name)).parameters, "out", "as_json", "dicom_seg"}
    for option in (x for x in COMMANDS[name].params if x.opts[0][0] == "-"):
        assert {*option.opts, *option.secondary_opts} & {x.split()[0] for x in mentioned}, (
            option.name
        )
        assert option.name in keywords


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / file if file else ROOT / page).resolve()
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", FENCE.sub("", target.read_text("utf-8")), re.M)
            assert anchor in {
                re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings
            }, link


def test_every_field_is_explained(measured, brain_file):
    assert named_in("docs/models.md", "Field") == Card.model_fields.keys()
    assert named_in("docs/models.md", "In each label") == Label.model_fields.keys()
    assert named_in("docs/results.md", "Key") == measured.to_dict().keys()
    assert named_in("docs/inputs.md", "Key") == brainlens.info(brain_file)[0].keys()


def test_the_python_names_exist(measured):
    verbs, members = (
        {name.partition("(")[0] for name in named_in("docs/python.md", heading)}
        for heading in ("Function", "Member")
    )
    assert verbs == COMMANDS.keys()
    assert members <= {*dir(measured)}
    for _, functions in table("docs/python.md", "Job"):
        for module, function in (name.split(".") for name in spans(functions)):
            assert callable(getattr(import_module(f"brainlens.stages.{module}"), function))


def test_every_method_and_stage_is_explained():
    rows = table("docs/methods.md", "Method")
    pages = dict(re.search(r"`(.+)`\]\(([^#)]+)", row[0]).groups() for row in rows)
    assert pages.keys() == {*METHODS}
    for method, page in pages.items():
        assert {*trainer(method).STAGES} <= {*spans(prose(f"docs/{page}"))}, method


@pytest.mark.parametrize("task", SHIPPED)
def test_a_shipped_model_has_the_files_command_and_terms_that_the_manual_gives(task):
    model = open_model(task)
    assert_weights_are_listed(model)
    assert model.card.command in PAGES["docs/methods/shipped.md"].replace("DATA/", "")

    terms = [x for data in model.card.data for x in data.licence.split(" | ")]
    (row,) = (x for x in table("README.md", "Model") if f"[{task}]" in x[0])
    for cell, clause in ((row[1], "CC BY-NC"), (row[2], "-SA ")):
        named = re.sub(r" \(.*?\)", "", cell).strip().split(", ")
        binding = [x for x in terms if clause in x]
        assert len(named) == len(binding)
        assert all(any(x.startswith(name) for x in binding) for name in named)
