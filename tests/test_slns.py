import json
import shutil

import nibabel
import numpy as np
import pytest
import torch
from builders import picture_dataset, volume_dataset
from scipy import ndimage, stats
from skimage import data as samples
from skimage import feature, metrics

import brainlens
from brainlens.io.layouts import open_dataset
from brainlens.methods.registry import run_model
from brainlens.methods.slns import fit
from brainlens.methods.slns.features import entropy_of, features
from brainlens.methods.slns.memory import Memory
from brainlens.nets.lstm import SweepLSTM
from brainlens.nets.vae import ConditionalVAE
from brainlens.stages import contourlet, haris, texture

PHANTOM = samples.shepp_logan_phantom()[::2, ::2] * 2.5 + 0.5


@pytest.mark.parametrize("shape", [(64, 64), (37, 50), (21, 30, 4)])
def test_the_contourlet_transform_is_exact(shape):
    image = np.random.default_rng(0).random(shape)
    assert np.allclose(contourlet.reconstruct(*contourlet.decompose(image)), image, atol=1e-5)


def test_contourlet_bands_are_directional():
    stripes = np.cos(2.5 * np.arange(64))[:, None] * np.ones(64)
    across, along = (
        np.square(contourlet.decompose(x)[0][0]).sum((1, 2)) for x in (stripes, stripes.T)
    )
    assert (across.argmax(), along.argmax()) == (0, 4)
    assert across[0] > 0.9 * across.sum()


def test_contourlets_denoise_a_noisy_scan_and_leave_a_clean_one():
    noisy = PHANTOM + np.random.default_rng(0).normal(0, 0.12, PHANTOM.shape)
    before, after = (
        metrics.peak_signal_noise_ratio(PHANTOM, x, data_range=3)
        for x in (noisy, contourlet.denoise_if_noisy(noisy))
    )
    assert after > before + 3
    assert contourlet.denoise_if_noisy(PHANTOM) is PHANTOM


def test_texture_maps_agree_with_scikit_image_window_by_window():
    gray = np.random.default_rng(0).integers(8, size=(16, 15), dtype=np.uint8)
    gray[:9, :9] = 3
    maps = texture.texture_maps(gray, 8)
    for x, y in np.ndindex(10, 9):
        window = gray[x : x + 7, y : y + 7]
        matrix = feature.graycomatrix(window, [1], [0], 8, symmetric=True, normed=True)
        names = ("contrast", "correlation", "energy", "entropy", "homogeneity")
        *first, entropy, moment = (feature.graycoprops(matrix, name)[0, 0] for name in names)
        homogeneity = (matrix[..., 0, 0] / (1 + abs(np.arange(8)[:, None] - np.arange(8)))).sum()
        values = window.ravel().astype(float)
        shape = [stats.skew(values), stats.kurtosis(values)] if np.ptp(values) else [0, 0]
        expected = [*first, homogeneity, entropy, moment, values.mean(), values.std(), *shape]
        assert maps[:, x + 3, y + 3] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("count", [3, 4, 6])
def test_haris_finds_the_classes_of_a_noisy_phantom(count):
    rng = np.random.default_rng(count)
    true = np.digitize(np.hypot(*np.indices((90, 90)) - 45), np.linspace(15, 50, count - 1)).ravel()
    means = np.column_stack([np.arange(count), rng.permutation(count)])
    values = means[true] + rng.multivariate_normal(
        [0, 0], [[0.03, 0.015], [0.015, 0.03]], true.size
    )
    segments = haris.find_segments(values)
    assert len(segments.means) == count
    assert np.mean(segments.assign(values) == true) > 0.98


def test_the_fuzzy_entropy_threshold_lies_between_two_classes():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(1, 0.1, 5000), rng.normal(2, 0.1, 1500)])
    assert 1.3 < haris.fuzzy_entropy_threshold(values) < 1.7


def test_the_lstm_carries_context_along_every_axis():
    torch.manual_seed(0)
    features = torch.randn(1, 8, 4, 5, 3, requires_grad=True)
    SweepLSTM(3, 8)(features)[0, :, 0, 4, 0].sum().backward()
    assert features.grad[0, :, 3, 0, 2].abs().sum() > 0


def test_vae_samples_follow_their_label_maps():
    torch.manual_seed(0)
    vae = ConditionalVAE(2, 1, 1, 8)
    optimizer, rng = torch.optim.Adam(vae.parameters(), 1e-2), np.random.default_rng(0)

    def masks():
        return torch.tensor(
            ndimage.gaussian_filter(rng.normal(size=(8, 1, 16, 16)), (0, 0, 3, 3)) > 0
        ).float()

    for _ in range(120):
        mask = masks()
        optimizer.zero_grad()
        vae(torch.cat([0.5 + mask, mask], 1)).backward()
        optimizer.step()
    mask = masks()
    drawn = vae.eval().sample(mask, torch.Generator().manual_seed(0)).detach()
    assert (drawn - 0.5 - mask).abs().mean() < 0.2


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return volume_dataset(tmp_path_factory.mktemp("balls"), cases=9, shape=(20, 20, 16))


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return brainlens.train(data, tmp_path_factory.mktemp("m"), method="slns", labelled=4, steps=120)


def predicted(model, data):
    dataset = open_dataset(data)
    return run_model(model, dataset.read_images(dataset.split("test")[0]))


def test_slns_learns_from_few_labels(model, data):
    assert model.card.stages == list(fit.STAGES)
    assert model.card.training_cases == 3
    assert brainlens.evaluate(model, data)["scores"]["dice"] > 0.8


def test_the_texture_map_is_the_same_with_and_without_glcm(model):
    images = np.random.default_rng(0).random((1, 20, 20, 4), np.float32)
    cards = (model.card.model_copy(update={"stages": x}) for x in (["glcm"], []))
    reused, computed = (entropy_of(features(images, x.stages, x.settings), x) for x in cards)
    assert np.ptp(computed) > 0.5
    assert np.allclose(reused, computed, atol=1e-5)


@pytest.fixture(scope="module")
def briefly_trained(data, tmp_path_factory):
    def train(*without):
        folder = tmp_path_factory.mktemp("brief")
        options = {"method": "slns", "labelled": 4, "steps": 10, "without": without}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fit.School, "validate", lambda *_: 1)
            return brainlens.train(data, folder, **options)

    return train, predicted(train(), data)


@pytest.mark.parametrize("stage", fit.STAGES)
def test_each_stage_changes_the_prediction(briefly_trained, data, stage):
    train, whole = briefly_trained
    model = train(stage)
    found = predicted(model, data)
    assert stage not in model.card.stages
    if stage == "impact":
        assert whole.texture
        assert not found.texture
        assert np.array_equal(found.maps[1].data, whole.maps[1].data)
    else:
        assert not np.allclose(found.maps[1].data, whole.maps[1].data, atol=1e-3)


@pytest.mark.parametrize("falls", [False, True])
def test_self_learning_is_kept_only_if_validation_holds(
    cli, model, data, tmp_path, monkeypatch, falls
):
    scores = iter([0.8, 0.7 if falls else 0.9])
    monkeypatch.setattr(fit.School, "validate", lambda *_: next(scores))
    (tmp_path / "new").mkdir()
    for number in (7, 8):
        shutil.copy(
            data / "imagesTr" / f"c{number}_0000.nii.gz", tmp_path / "new" / f"{number}.nii.gz"
        )
    before = model.sha256
    finished = cli(
        "train", tmp_path / "new", "--from", model.folder, "-o", tmp_path / "m", "--steps", 5
    )
    assert ("discarded" if falls else "kept") in finished.out
    later = brainlens.models.model.open_model(tmp_path / "m")
    same = np.allclose(
        predicted(later, data).maps[1].data, predicted(model, data).maps[1].data, atol=1e-5
    )
    assert same == falls
    grown = len(Memory.load(later.folder).self_labelled) - len(
        Memory.load(model.folder).self_labelled
    )
    assert grown == (0 if falls else 2)
    assert brainlens.models.model.open_model(model.folder).sha256 == before


def test_a_remembered_case_never_both_teaches_and_validates(model):
    memory = Memory.load(model.folder)
    memory.add(Memory.load(model.folder).validation * 2, memory.labelled[:1])
    assert (len(memory.labelled), len(memory.validation)) == (4, 0)


def test_a_model_without_its_memory_predicts_but_cannot_teach_itself(cli, model, data, tmp_path):
    shared = shutil.copytree(model.folder, tmp_path / "m", ignore=shutil.ignore_patterns("private"))
    assert cli("predict", shared, data / "imagesTr" / "c0_0000.nii.gz", "-o", tmp_path).status == 0
    found = json.loads((tmp_path / "c0_0000" / "predict.json").read_text())["measurements"]
    mask = nibabel.load(tmp_path / "c0_0000" / "predict_dseg.nii.gz").get_fdata()
    assert found["tumor_slices"] == [z for z in range(16) if mask[:, :, z].any()]
    voxel_ml = np.prod(nibabel.load(data / "labelsTr" / "c0.nii.gz").header.get_zooms()) / 1000
    labelled_ml = sum(ml for name, ml in found.items() if name.endswith("ball_ml"))
    assert labelled_ml == pytest.approx(np.count_nonzero(mask) * voxel_ml, abs=0.001)
    assert "Co-occurrence entropy" in (tmp_path / "c0_0000" / "report.html").read_text()
    assert (
        "no private/memory.npz"
        in cli("train", data / "imagesTr", "--from", shared, "-o", tmp_path / "n").err
    )


def test_the_paper_preset_and_pictures_are_two_dimensional(data, tmp_path):
    paper = brainlens.train(data, tmp_path / "a", method="slns", preset="paper", steps=3)
    assert (paper.card.settings["slice_axis"], paper.card.training_cases) == (2, 2)
    pictures = picture_dataset(tmp_path / "pictures")
    model = brainlens.train(pictures, tmp_path / "b", method="slns", steps=3)
    assert brainlens.predict(model, pictures / "0.png").masks[
        "predict_mask.png"
    ].image.data.shape == (80, 60, 1)


def test_unknown_stages_and_presets_are_refused(cli, data, tmp_path):
    train = ("train", data, "-o", tmp_path)
    assert "It has: contourlet" in cli(*train, "--method", "slns", "--without", "lsmt").err
    assert "no preset named 'paper'" in cli(*train, "--preset", "paper").err
    assert "--labelled must be from 1 to 7" in cli(*train, "--labelled", 8).err
