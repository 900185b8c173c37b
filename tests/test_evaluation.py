import json

import nibabel
import numpy as np
import pytest
import torch
from builders import blobs, save, volume_dataset
from scipy import ndimage, stats
from sklearn import metrics

import brainlens
from brainlens.evaluation.summary import summarize
from brainlens.io.layouts import open_dataset
from brainlens.measure import scores
from brainlens.methods.merging import Merged
from brainlens.training.losses import cross_entropy, resolve_labels


@pytest.fixture
def masks():
    rng = np.random.default_rng(0)
    return [blobs(rng, (20, 24, 16))[1] > 0 for _ in range(2)]


def test_counts_agree_with_scikit_learn(masks):
    predicted, true = (mask.ravel() for mask in masks)
    recall, specificity = (
        metrics.recall_score(true, predicted),
        metrics.recall_score(~true, ~predicted),
    )
    assert scores.confusion_scores(*masks) == pytest.approx(
        {
            "jaccard": metrics.jaccard_score(true, predicted),
            "sensitivity": recall,
            "specificity": specificity,
            "precision": metrics.precision_score(true, predicted),
            "f1": metrics.f1_score(true, predicted),
            "accuracy": metrics.accuracy_score(true, predicted),
            "false_positive_rate": 1 - specificity,
            "false_negative_rate": 1 - recall,
        }
    )


def test_hd95_agrees_with_distance_transforms(masks):
    spacing = np.array([0.7, 1, 3])
    first, second = (mask & ~ndimage.binary_erosion(mask) for mask in masks)
    both = [
        ndimage.distance_transform_edt(~a, spacing)[b]
        for a, b in ((first, second), (second, first))
    ]
    assert scores.hd95_mm(*masks, spacing) == pytest.approx(np.percentile(np.hstack(both), 95))
    assert scores.hd95_mm(masks[0], masks[1] & False, spacing) is None


def test_lesion_f1_counts_lesions_and_not_voxels():
    true, predicted = (
        np.array([x == "#" for x in row]) for row in ("#####..#..#....", "#.#....#.....#.")
    )
    # Two found, one missed and one false.
    assert scores.lesion_f1(predicted, true) == pytest.approx(4 / 6)


def test_patches_are_balanced_and_half_the_negatives_are_near():
    distance = np.linalg.norm(np.moveaxis(np.indices((40, 40, 40)), 0, -1) - 20, axis=-1)
    centers = distance[scores.balanced_patch_voxels(distance <= 5, distance < 19, np.full(3, 2.0))]
    assert [(centers <= 5).sum(), (centers > 9.9).sum()] == pytest.approx([368, 184], abs=5)
    assert centers.max() < 19


def test_intervals_resample_patients_and_not_cases():
    values = np.random.default_rng(0).normal(size=40)
    rows = [{"patient": str(n), "scores": {"dice": value}} for n, value in enumerate(values)]
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert summarize(rows * 10)["intervals"]["dice"] == pytest.approx(list(expected), abs=0.04)
    assert summarize(rows[:1] * 5)["intervals"]["dice"] is None


def test_a_partial_label_has_the_gradient_of_the_marginal_likelihood():
    logits = torch.randn(1, 3, 5, requires_grad=True)
    shares, allowed = torch.tensor([[[0.0] * 5, [1] * 5]]), torch.tensor([[[1.0, 0, 0], [0, 1, 1]]])
    (found,) = torch.autograd.grad(
        cross_entropy(logits, resolve_labels(logits, shares, allowed)), logits
    )
    (expected,) = torch.autograd.grad(-logits.softmax(1)[:, 1:].sum(1).log().mean(), logits)
    assert torch.allclose(found, expected, atol=1e-6)


def test_data_sets_that_differ_train_one_model_with_a_report(cli, tmp_path):
    def describe(root, labels):
        described = json.loads((root / "dataset.json").read_text()) | {"labels": labels}
        (root / "dataset.json").write_text(json.dumps(described))
        return root

    full = volume_dataset(tmp_path / "full", 6, (16, 16, 16), channels=("T1c", "FLAIR"))
    partial = volume_dataset(tmp_path / "partial", 4, (16, 16, 16), channels=("flair",))
    for path in (partial / "labelsTr").iterdir():
        save(path, (nibabel.load(path).get_fdata() > 0).astype(np.uint8))
    roots = [describe(partial, {"whole tumor": 1}), describe(full, {"edema": 1, "necrosis": 4})]
    datasets = [open_dataset(root) for root in roots]
    assert Merged.of(datasets).allowed(datasets[0]).tolist() == [[1, 0, 0], [0, 1, 1]]

    model = brainlens.train(roots, tmp_path / "model", steps=200)
    assert (model.card.channels, model.card.optional_channels) == (["T1c", "FLAIR"], ["T1c"])
    assert brainlens.evaluate(model, partial)["scores"]["dice_whole_tumor"] > 0.7
    assert cli("predict", model.folder, partial / "imagesTr", "-o", tmp_path / "out").status == 0
    finished = cli("evaluate", model.folder, full, "--split", "train", "-o", tmp_path / "report")
    assert "95%" in finished.out
    found = json.loads((tmp_path / "report" / "evaluation.json").read_text())
    worst = min(found["per_case"], key=lambda row: row["scores"]["dice"])
    assert f"{worst['case']}, Dice" in (tmp_path / "report" / "evaluation.html").read_text()
    assert found["scores"]["dice_tumor_core"] == found["scores"]["dice_necrosis"] > 0.7

    tuned = brainlens.train(full, tmp_path / "tuned", start=model, steps=1)
    assert brainlens.evaluate(tuned, full)["scores"]["dice"] > 0.7
