import csv
import json
import shutil
import tracemalloc
from dataclasses import replace
from unittest import mock

import nibabel
import numpy as np
import pytest
import torch
from builders import blobs, save, volume_dataset

import brainlens
from brainlens.evaluation.doubt import doubt_of
from brainlens.io.layouts import open_dataset
from brainlens.methods.merging import Merged
from brainlens.methods.prediction import Prediction
from brainlens.methods.unet import store
from brainlens.methods.unet.design import plan_training
from brainlens.methods.unet.examples import Example
from brainlens.methods.unet.predict import cleaned
from brainlens.methods.unet.review import find_suspects, suspects_among
from brainlens.models.card import Label
from brainlens.models.settings import Budget, TrainingRun
from brainlens.tasks import cross_validation
from brainlens.training.export import stored_weights
from brainlens.training.muon import Muon, orthogonalized


def heads(root, places, radius=5, side=40, spacing=(1, 1, 1), names=None):
    """A round head for each row of `places`, with a ball at each offset in it."""
    axes = np.indices((side,) * 3) - (side - 1) / 2
    for number, offsets in enumerate(places):
        mask = np.zeros((side,) * 3, np.uint8)
        for value, offset in enumerate(offsets, 1):
            mask[radius > np.linalg.norm(axes.T - (offset, 0, 0), axis=-1).T] = value
        image = (np.linalg.norm(axes, axis=0) < side * 0.47) * (1 + 0.1 * number) + 0.5 * (mask > 0)
        for folder, data in (("images", image), ("labels", mask)):
            save(root / folder / f"{number}.nii", data, np.diag([*spacing, 1.0]))
    if names:
        rows = "".join(f"{value}\t{name}\n" for value, name in enumerate(names, 1))
        (root / "labels.tsv").write_text("index\tname\n" + rows)
    return root


def design_of(root, steps=100):
    run = TrainingRun(root / f"run{steps}", Budget(1, steps), 0, "unet")
    return plan_training([open_dataset(root)], run, "unet")[1]


@pytest.mark.parametrize(
    ("places", "names", "mirror"),
    [
        ([[-9], [9], [8], [-7]], None, True),
        ([[-9, 9]] * 4, None, False),
        ([[-9], [9], [8], [-7]], ["Left lesion"], False),
        ([[0]] * 4, ["nucleus_R"], False),
    ],
)
def test_sides_are_never_mirrored(tmp_path, places, names, mirror):
    assert design_of(heads(tmp_path, places, names=names)).mirror == mirror


def test_slns_never_mirrors_twins_whatever_their_names(tmp_path):
    model = brainlens.train(
        heads(tmp_path, [[-6, 6]] * 2, 3, 24), tmp_path / "model", method="slns", steps=2
    )
    assert model.card.settings["mirror"] == 0


def test_bts_neunet_plans_anew_for_other_labels(tmp_path):
    def settings(name, places, **options):
        data = heads(tmp_path / name, places, 3, 24)
        model = brainlens.train(data, data / "model", method="bts-neunet", steps=1, **options)
        return model.card.settings

    organ = settings("organ", [[-0.4], [0], [0.4]], without=["densegooglenet", "wso"])
    assert (organ["mirror"], "one_part_1" in organ) == (1, True)
    lesion = settings("lesion", [[-7], [-3], []], start=tmp_path / "organ" / "model")
    assert (lesion["mirror"], "one_part_1" in lesion) == (0, False)


def test_the_plan_follows_the_data_and_the_budget(tmp_path):
    small = heads(tmp_path / "small", [[0]] * 3)
    assert design_of(small).halved
    assert not design_of(small, steps=10_000).halved
    assert design_of(small).spacing_mm == [1, 1, 1]
    # A ball's thickness, as counted in voxel faces, is four ninths of its radius.
    fine = design_of(heads(tmp_path / "fine", [[0]], 30, 96, (0.5, 0.5, 0.5)))
    assert fine.spacing_mm == [1, 1, 1]
    assert len(design_of(heads(tmp_path / "thick", [[0]], spacing=(1, 1, 5))).patch) == 2


def test_only_an_organ_is_kept_in_one_piece(tmp_path):
    assert "one_part_1" in design_of(heads(tmp_path / "organ", [[5], [6], [5]])).settings
    assert "one_part_1" not in design_of(heads(tmp_path / "lesion", [[-9], [9], [0]])).settings
    found = np.zeros((2, 30, 5, 5), np.float32)
    found[1, :8], found[1, 20:22] = 0.9, 0.9
    labels = [Label(name="a", value=1)]
    assert cleaned(found.copy(), labels, {})[1, 20].all()
    assert cleaned(found, labels, {"one_part_1": 1})[1].sum() == pytest.approx(0.9 * 200)


def test_muon_follows_the_singular_vectors_and_pytorch():
    torch.manual_seed(0)
    gradient = torch.randn(16, 40)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    values = left.T @ orthogonalized(gradient) @ right.T
    assert torch.allclose(values, torch.eye(16), atol=0.35)
    ours, theirs = (torch.nn.Parameter(torch.zeros(16, 40)) for _ in range(2))
    muon = Muon([ours], 0.9, 0)
    muon.param_groups[0]["lr"] = 1
    peer = torch.optim.Muon([theirs], 1, 0, 0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        ours.grad = torch.randn(16, 40)
        theirs.grad = ours.grad.clone()
        muon.step(), peer.step()
    assert torch.allclose(ours, theirs, atol=0.04)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Four labelled scans with no split, and three raw ones, of which one is full of noise."""
    root, rng = tmp_path_factory.mktemp("few"), np.random.default_rng(1)
    for name in ("anna", "bert", "carl", "dora", "raw1", "raw2", "murky"):
        image, mask = blobs(rng, (24, 24, 24))
        image += rng.normal(0, image.mean() * 0.6, image.shape) * (name == "murky")
        save(root / "images" / f"{name}.nii", image, np.eye(4))
        if name[:3] not in ("raw", "mur"):
            save(root / "labels" / f"{name}.nii", mask, np.eye(4))
    return root


@pytest.fixture(scope="module")
def crossed(few, tmp_path_factory):
    with mock.patch.object(cross_validation, "_seems_weak", return_value=False):
        return brainlens.train(few, tmp_path_factory.mktemp("models") / "few", steps=150)


def test_few_patients_are_cross_validated_and_then_all_learnt(crossed):
    (dice,) = (score for score in crossed.card.scores if score.name == "dice")
    assert (dice.cases, crossed.card.training_cases) == (4, 4)
    assert "3 folds" in crossed.card.notes[-1]


def test_brief_folds_do_not_make_a_good_model_weak(few, tmp_path):
    model = brainlens.train(few, tmp_path, steps=80)
    assert "went on for longer" in model.card.notes[-1]
    assert model.card.training_cases == 4
    assert brainlens.predict(model, few / "images" / "raw1.nii").quality.verdict == "pass"


def test_no_fold_learns_from_the_patients_that_score_it(few):
    folds = cross_validation.folds_of(open_dataset(few))
    held_out = [{case.patient for case in fold.split("val")} for fold in folds]
    assert sorted(name for names in held_out for name in names) == ["anna", "bert", "carl", "dora"]
    for fold, names in zip(folds, held_out, strict=True):
        assert not names & {case.patient for case in fold.split("train") + fold.unlabelled}


def test_the_report_names_patients_only_in_private(crossed):
    private = (crossed.folder / "private" / "report.html").read_text()
    assert all(word in private for word in ("Worst cases", "anna", "Label these next", "<svg"))
    for path in (x for x in crossed.folder.iterdir() if x.is_file()):
        assert b"anna" not in path.read_bytes()
        assert b"image/jpeg" not in path.read_bytes()
    with (crossed.folder / "private" / "label_next.csv").open() as file:
        assert next(csv.DictReader(file))["Case"] == "murky"


def test_doubt_is_one_less_the_expected_dice():
    found = brainlens.Image(np.full((100, 100, 1), 0.6), np.eye(4))
    assert doubt_of(Prediction({1: found})) == pytest.approx(1 - 1.2 / 1.6, abs=1e-3)


def test_a_kill_after_the_folds_resumes_to_the_same_model(few, tmp_path, monkeypatch):
    unbroken = brainlens.train(few, tmp_path / "a", steps=10)
    killed = mock.patch("brainlens.tasks.train._close", side_effect=KeyboardInterrupt)
    with killed, pytest.raises(KeyboardInterrupt):
        brainlens.train(few, tmp_path / "b", steps=10)
    monkeypatch.setattr("brainlens.training.loop._step", None)
    assert brainlens.train(few, tmp_path / "b", steps=10).sha256 == unbroken.sha256


def test_a_model_is_fine_tuned_to_other_labels(crossed, tmp_path):
    data = volume_dataset(tmp_path / "data")
    tuned = brainlens.train(data, tmp_path / "tuned", start=crossed, labels="balls", steps=25)
    assert [label.name for label in tuned.card.labels] == ["ball"]
    before, after = (stored_weights(x, "unet")["top.1.0.weight"].ravel() for x in (crossed, tuned))
    assert np.corrcoef(before, after)[0, 1] > 0.7
    assert brainlens.evaluate(tuned, data)["scores"]["dice"] > 0.7


def test_fine_tuning_takes_the_label_values_of_the_new_masks(few, crossed):
    data = replace(open_dataset(few), labels={"label 4": 1, "label 1": 2})
    labels = Merged.like(crossed.card, [data]).labels
    assert [(x.name, x.value) for x in labels] == [("label 1", 2), ("label 4", 1)]


@pytest.mark.parametrize("method", ["unet", "ss-dnfil"])
def test_wrong_masks_are_found_and_named(tmp_path, method):
    root = volume_dataset(tmp_path / "data", 14)
    for name in ("c3", "c7", "c9"):
        path = root / "labelsTr" / f"{name}.nii.gz"
        save(path, np.roll(nibabel.load(path).get_fdata(), 6, 2), np.eye(4))
    model = brainlens.train(root, tmp_path / "model", method=method, steps=220)
    page = (model.folder / "private" / "report.html").read_text()
    listed = page.split("Check these masks")[1].split("</table>")[0]
    assert {"c3", "c7", "c9"} <= {x.split("<")[0] for x in listed.split("<td>")}
    assert brainlens.evaluate(model, root)["scores"]["dice"] > 0.85


def test_hard_cases_are_not_taken_for_wrong_ones():
    rng = np.random.default_rng(0)
    assert suspects_among(rng.uniform(0.3, 0.9, 50)) == []
    assert suspects_among(np.array([0.5, np.nan, *rng.normal(0.87, 0.015, 50)])) == [0]


@pytest.mark.parametrize("sizes", [[0] * 12 + [50] * 8, [4, 9, 20, 40, 80, 150, 300, 600]])
def test_lesions_and_controls_are_not_reviewed(tmp_path, sizes):
    masks = [(np.arange(1000) < size).reshape(10, 10, 10) for size in sizes]
    examples = [Example.of(x[None], x.astype(np.uint8), np.eye(2)) for x in masks]
    assert find_suspects(None, examples, None, TrainingRun(tmp_path, Budget(1), 0, "unet")) == []


def test_the_steps_of_a_run_bound_its_review(tmp_path, monkeypatch):
    mask = np.ones((2, 2, 2), np.uint8)
    examples = [Example.of(mask[None], mask, np.eye(2))] * 900
    found = mock.Mock(return_value=np.stack([0 * mask, mask]))
    monkeypatch.setattr("brainlens.methods.unet.review.probabilities", found)
    find_suspects(None, examples, None, TrainingRun(tmp_path, Budget(1, 600), 0, "unet"))
    assert found.call_count == 300


def test_scans_that_were_learnt_never_pass_for_held_out(few, crossed, tmp_path):
    again = brainlens.train(few, tmp_path / "again", start=crossed, steps=4)
    assert not again.card.scores
    renamed = shutil.copytree(few, tmp_path / "data")
    (renamed / "cases.csv").write_text("id,split\nanna,test\n")
    assert "trained on 1 of these 1" in brainlens.evaluate(again, renamed)["notes"][0]


def test_an_empty_mask_among_two_still_trains(tmp_path):
    model = brainlens.train(heads(tmp_path, [[0], []], side=16), tmp_path / "model", steps=4)
    assert model.card.training_cases == 2


def test_examples_are_not_held_in_memory(tmp_path):
    data = open_dataset(volume_dataset(tmp_path, 40, (32, 32, 32)))
    run = TrainingRun(tmp_path / "run", Budget(1, 1), 0, "unet")
    plan = plan_training([data], run, "unet")[0]
    tracemalloc.start()
    examples = store.prepare_cases([data], plan, run)[0]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(examples) == 38
    assert held < 0.1 * 38 * examples[0].images.nbytes


def test_labelled_counts_validation_too(tmp_path):
    root = volume_dataset(tmp_path / "data", 8)
    with mock.patch.object(cross_validation, "_seems_weak", return_value=False):
        brainlens.train(root, tmp_path / "model", labelled=3, steps=10)
    card = json.loads((tmp_path / "model" / "model.json").read_text())
    assert card["training_cases"] == card["scores"][0]["cases"] == 3
