import csv
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import torch
from builders import picture_dataset, slice_picture, volume_dataset
from scipy.ndimage import median_filter

import brainlens
from brainlens.io.layouts import open_dataset
from brainlens.methods import swaps
from brainlens.methods.iyolo import fit as iyolo
from brainlens.methods.registry import run_model
from brainlens.methods.xaiss import fit as xaiss
from brainlens.nets import backbones
from brainlens.training.export import stored_weights


@pytest.fixture(scope="module", autouse=True)
def small_networks():
    """A tiny backbone with made-up "ImageNet" weights, so that nothing is downloaded."""

    def build():
        return backbones.ResNet((1, 1, 1, 1), bottleneck=False, width=16)

    def weights(_):
        with torch.random.fork_rng():
            torch.manual_seed(7)
            return build().state_dict()

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(backbones.BACKBONES, "mobilenet", (build, "tiny"))
        patch.setattr(backbones, "_download", weights)
        patch.setattr(iyolo, "_SIDE", 128)
        patch.setattr("brainlens.methods.spotter.fit._NOVELTY_BATCHES", 2)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return picture_dataset(tmp_path_factory.mktemp("spots"), cases=30)


def outcome(model, data):
    """All that a model says of some pictures."""
    dataset, said = open_dataset(data), []
    for case in dataset.cases[:6]:
        found = run_model(model, dataset.read_images(case))
        said += [
            *found.chances,
            found.outline.data.sum() if found.outline else 0,
            len(found.details),
        ]
    return np.array(said)


@pytest.mark.parametrize(("method", "steps"), [("xaiss", 120), ("iyolo", 330), ("spotter", 90)])
def test_each_method_learns_type_box_and_mask(data, tmp_path, method, steps):
    without = ["hgsoa", "classifier"] * (method == "iyolo") + ["irmo"] * (method == "xaiss")
    model = brainlens.train(data, tmp_path / "model", method=method, steps=steps, without=without)
    scores = brainlens.evaluate(model, data, split="train")["scores"]
    assert min(scores["accuracy"], scores["map50"], scores["mask_dice"]) > 0.7
    measured = brainlens.tumor(data / "0.png", model=model, force=True).measurements
    assert {box["type"] for box in measured["boxes"]} == {measured["type"]} == {"bright"}
    with (model.folder / "curves.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert float(rows[-1]["loss"]) < max(float(row["loss"]) for row in rows)
    assert rows[-1]["accuracy"]


@pytest.fixture(scope="module")
def briefly_trained(data, tmp_path_factory):
    made = {}

    def train(method, *without):
        if (method, without) not in made:
            folder = tmp_path_factory.mktemp("brief")
            made[method, without] = brainlens.train(
                data, folder, method=method, steps=4, without=without
            )
        return made[method, without]

    return train


@pytest.mark.parametrize(
    ("method", "stage"),
    [*(("xaiss", x) for x in xaiss.STAGES if x != "lime"), *(("iyolo", x) for x in iyolo.STAGES)],
)
def test_each_stage_changes_the_prediction(briefly_trained, data, method, stage):
    # The searches are slow, so they are on only for their own turn.
    slow = {"irmo" if method == "xaiss" else "hgsoa"} - {stage}
    # So weak a detector finds no box, and the classifier would answer in its place.
    quiet = (
        {"classifier"}
        if method == "iyolo" and stage not in ("detector", "classifier", "hgsoa")
        else set()
    )
    whole, less = (briefly_trained(method, *sorted(slow | quiet | off)) for off in (set(), {stage}))
    assert {*whole.card.stages} - {*less.card.stages} == {stage}
    assert not np.allclose(outcome(whole, data), outcome(less, data), rtol=0, atol=1e-7)


def test_xaiss_explains_only_with_its_lime_stage(briefly_trained, data, monkeypatch):
    monkeypatch.setattr("brainlens.methods.pictures.explain._SLOW_SAMPLES", 20)
    explained = brainlens.tumor(
        data / "0.png", model=briefly_trained("xaiss", "irmo"), explain=True, force=True
    )
    assert "Why (LIME)" in explained._repr_html_()
    with pytest.raises(brainlens.ModelError, match="lime stage off"):
        brainlens.tumor(
            data / "0.png", model=briefly_trained("xaiss", "irmo", "lime"), explain=True
        )


@pytest.mark.parametrize(
    ("method", "slow", "network", "structural"),
    [("xaiss", "irmo", "segmenter", "medu-net"), ("iyolo", "hgsoa", "detector", "imagenet")],
)
def test_going_on_from_a_model_keeps_its_network(
    briefly_trained, data, tmp_path, method, slow, network, structural
):
    start = briefly_trained(method, slow)
    with pytest.raises(brainlens.InputError, match=f"{structural} must stay on"):
        brainlens.train(data, tmp_path, start=start, without=structural, steps=1)
    further = brainlens.train(data, tmp_path, start=start, preset="paper", steps=1)
    before, after = (
        {name: x.shape for name, x in stored_weights(model, network).items() if x.ndim > 1}
        for model in (start, further)
    )
    assert before == after


def test_the_paper_preset_of_iyolo_has_the_csp_backbone(data, tmp_path):
    model = brainlens.train(
        data, tmp_path, method="iyolo", preset="paper", steps=2, without="classifier"
    )
    assert "imagenet" not in model.card.stages
    assert b"backbone.stages" in (tmp_path / "detector.onnx").read_bytes()


def test_a_stage_is_swapped_from_outside(data, tmp_path, monkeypatch):
    brainlens.derive_method("xaiss-median", "xaiss", bilateral=lambda x: median_filter(x, 3))
    model = brainlens.train(data, tmp_path, method="xaiss-median", steps=4)
    swapped = outcome(model, data)
    monkeypatch.setitem(swaps.DERIVED, "xaiss-median", ("xaiss", {}))
    assert not np.allclose(swapped, outcome(model, data))
    monkeypatch.delitem(swaps.DERIVED, "xaiss-median")
    with pytest.raises(brainlens.ModelError, match="no method named 'xaiss-median'"):
        outcome(model, data)
    with pytest.raises(brainlens.BrainlensError, match="can swap: bilateral"):
        brainlens.derive_method("other", "xaiss", median=abs)


def test_kaggle_folders_are_scored_with_and_without_duplicates(cli, brain, tmp_path):
    for number, index in enumerate(range(40, 124, 6)):
        split, tumor = "Testing" if number >= 11 else "Training", number % 2
        folder = tmp_path / "kaggle" / split / ("glioma" if tumor else "notumor")
        folder.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(slice_picture(brain, bool(tumor), index)[0]).save(
            folder / f"{index}.png"
        )
    with PIL.Image.open(tmp_path / "kaggle" / "Training" / "glioma" / "70.png") as original:
        copy = PIL.ImageOps.mirror(PIL.ImageOps.expand(original.resize((300, 330)), 25))
    copy.save(tmp_path / "kaggle" / "Testing" / "glioma" / "copy.jpg", quality=60)
    scores = json.loads(cli("evaluate", "tumor", tmp_path / "kaggle", "--json").out)
    assert [row["case"] for row in scores["per_case"] if row["repeats"]] == [
        "Testing/glioma/copy.jpg"
    ]
    assert (scores["cases"], scores["without_duplicates"]["cases"]) == (4, 3)
    assert scores["confusion"].keys() == {"none", "glioma"}
    assert "Kaggle" in scores["notes"][0]

    finished = cli(
        "train",
        tmp_path / "kaggle",
        "-o",
        tmp_path / "m",
        "--method",
        "xaiss",
        "--steps",
        2,
        "--without",
        "irmo",
    )
    assert "11 pictures had no mask, so the shipped tumor model outlined them" in finished.out
    assert "NON-COMMERCIAL" in (tmp_path / "m" / "model.json").read_text()


def test_without_patients_near_duplicates_share_a_split(data, tmp_path):
    for number in range(12):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        with PIL.Image.open(data / f"{number * 3 % 29 + 1}.png") as picture:
            picture.save(tmp_path / "ab"[number % 2] / f"{number}.png")
            picture.resize((160, 120)).save(
                tmp_path / "ab"[number % 2] / f"{number}.jpg", quality=95
            )
    cases = open_dataset(tmp_path).cases
    assert {case.split for case in cases} == {"train", "val"}
    assert len({(Path(case.name).stem, case.split) for case in cases}) == 12


def test_yolo_boxes(data, tmp_path):
    for case in open_dataset(data).cases[:12]:
        split = "test" if case.split == "test" else "train"
        for folder in ("images", "labels"):
            (tmp_path / folder / split).mkdir(parents=True, exist_ok=True)
        shutil.copy(case.images[0], tmp_path / "images" / split)
        with PIL.Image.open(case.mask) as mask:
            box = mask.getbbox()
        if box:
            low, high = np.reshape(box, (2, 2)) / (80, 60)
            terms = [int(case.facts["label"] == "dark"), *(low + high) / 2, *high - low]
            (tmp_path / "labels" / split / f"{case.name}.txt").write_text(" ".join(map(str, terms)))
    (tmp_path / "data.yaml").write_text("names: [bright, dark]")
    first = open_dataset(tmp_path).split("test")[0]
    with PIL.Image.open(data / "0_mask.png") as mask:
        assert (first.facts["label"], *(first.boxes[0] * (80, 60, 80, 60)).round()) == (
            "bright",
            *mask.getbbox(),
        )
    model = brainlens.train(tmp_path, tmp_path / "m", method="iyolo", steps=2, without="classifier")
    assert brainlens.evaluate(model, tmp_path)["scores"]["map50"] is not None
    (tmp_path / "labels" / "test" / "0.txt").write_text("0 40 30 12 12")
    with pytest.raises(brainlens.InputError, match=r"0\.txt needs lines of class"):
        open_dataset(tmp_path)


def test_grading_slices_cut_from_scans_over_folds_with_baselines(cli, tmp_path):
    root = volume_dataset(tmp_path / "scans", cases=9, shape=(24, 24, 12))
    header, *rows = (root / "cases.csv").read_text().splitlines()
    graded = [f"{row},{'II' if number % 2 else 'III'}" for number, row in enumerate(rows)]
    (root / "cases.csv").write_text("\n".join([f"{header},Grade", *graded]))
    train = ("train", root, "-o", tmp_path / "m", "--method", "iyolo", "--steps", 3)
    assert "with --label" in cli(*train).err
    assert "have no 'idh'" in cli(*train, "--label", "idh").err
    shutil.rmtree(tmp_path / "m")
    assert (
        cli(*train, "--label", "Grade", "--without", "detector", "--without", "hgsoa").status == 0
    )
    scores = brainlens.evaluate(
        tmp_path / "m", root, folds=4, baselines=True, out=tmp_path / "report"
    )
    assert len(scores["folds"]) == 4
    assert sorted(row["patient"] for row in scores["per_case"]) == [
        f"p{n}" for n in range(1, 9) for _ in range(4)
    ]
    assert scores["confusion"].keys() == {"II", "III"}
    assert all(counts["none"] == 0 for counts in scores["confusion"].values())
    assert scores["baselines"].keys() == {"svm", "knn", "mlp"}
    assert "Confusion matrix" in (tmp_path / "report" / "evaluation.html").read_text()
    for fold in open_dataset(root, "Grade").folds(4):
        tested, others = (
            {x.patient for x in fold.cases if (x.split == "test") == y} for y in (True, False)
        )
        assert tested.isdisjoint(others)


def test_pictures_in_nnunet_layout_train_and_score(data, tmp_path):
    for folder in ("imagesTr", "labelsTr"):
        (tmp_path / folder).mkdir()
    for number in range(6):
        shutil.copy(data / f"{number}.png", tmp_path / "imagesTr" / f"c{number}_0000.png")
        with PIL.Image.open(data / f"{number}_mask.png") as mask:
            mask.point(lambda x: x > 0).save(tmp_path / "labelsTr" / f"c{number}.png")
    described = {"channel_names": {"0": "T1"}, "labels": {"spot": 1}, "file_ending": ".png"}
    (tmp_path / "dataset.json").write_text(json.dumps(described))
    model = brainlens.train(tmp_path, tmp_path / "m", steps=2)
    assert brainlens.evaluate(model, tmp_path, split="train")["confusion"].keys() == {
        "spot",
        "none",
    }


def test_class_folders_with_masks_and_other_spellings(data, tmp_path):
    for number, name in enumerate(["glioma_tumor", "yes", "no"] * 2):
        for folder, ending in (("images", ""), ("masks", "_mask")):
            (tmp_path / name / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(data / f"{number}{ending}.png", tmp_path / name / folder / f"{number}.png")
    dataset = open_dataset(tmp_path)
    assert list(dataset.labels) == ["glioma", "yes"]
    assert [case.mask.parent.name for case in dataset.cases] == ["masks"] * 6
    shutil.rmtree(tmp_path / "glioma_tumor")
    scores = brainlens.evaluate("tumor", tmp_path, split="train")["scores"]
    assert scores["accuracy"] is None
    assert scores["presence_balanced_accuracy"] is not None


def test_negative_in_a_column_is_a_class_of_tumor(data, tmp_path):
    rows = [
        f"{data}/{n}.png,{data}/{n}_mask.png,{x}" for n, x in enumerate(["positive", "negative"])
    ]
    (tmp_path / "cases.csv").write_text("\n".join(["image,mask,IDH", *rows]))
    dataset = open_dataset(tmp_path, "idh")
    assert dataset.read(dataset.cases[1])[1].data.max() == dataset.labels["negative"]
