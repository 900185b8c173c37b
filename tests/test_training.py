import json
import shutil

import nibabel
import numpy as np
import PIL.Image
import pytest
import torch
from builders import picture_dataset, save, volume_dataset, with_skull
from scipy import ndimage
from scipy.spatial import distance

import brainlens
from brainlens.methods.registry import run_model
from brainlens.models.model import Model, open_model
from brainlens.models.settings import Budget
from brainlens.nets.unet import UNet
from brainlens.training import loop
from brainlens.training.export import export_onnx
from brainlens.training.warp import Warp, read_at, read_labels_at


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return volume_dataset(tmp_path_factory.mktemp("balls"))


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return brainlens.train(data, tmp_path_factory.mktemp("models") / "balls", steps=100)


@pytest.mark.parametrize("shape", [(12, 14), (12, 14, 10)])
def test_warped_images_and_labels_agree_with_scipy(shape):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=shape).astype(np.uint8)
    voxels = Warp(30, 0.2, 0.1, 1).offsets_mm([8] * len(shape), 1, rng) + 4

    def expected(array):
        places = voxels.movedim(-1, 0).numpy()
        return ndimage.map_coordinates(array * 1.0, places, order=1, mode="grid-constant")

    assert np.allclose(read_at(labels[None], voxels)[0], expected(labels), atol=1e-4)
    assert np.allclose(read_labels_at(labels, 3, voxels)[2], expected(labels == 2), atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("halved", [False, True])
def test_onnx_agrees_with_torch_at_another_size(model, tmp_path, ndim, halved):
    network = UNet(ndim, 2, 3, (4, 8), halved=halved)
    images = torch.rand(2, 2, *(12, 20, 16)[:ndim])
    network(images)
    export_onnx(network.eval(), (2, *[8] * ndim), tmp_path / "net.onnx")
    found = Model(tmp_path, model.card).run("net", images.numpy())
    assert np.allclose(found, network(images).detach(), atol=1e-5)


def test_train_predict_and_evaluate_agree(cli, model, data, tmp_path):
    assert {path.name for path in model.folder.iterdir()} == {
        "model.json",
        "unet.onnx",
        "report.html",
        "curves.csv",
        "private",
    }
    assert (
        cli("predict", model.folder, data / "imagesTr" / "c0_0000.nii.gz", "-o", tmp_path).status
        == 0
    )
    found = nibabel.load(tmp_path / "c0_0000" / "predict_dseg.nii.gz").get_fdata().ravel()
    true = nibabel.load(data / "labelsTr" / "c0.nii.gz").get_fdata().ravel()
    expected = np.mean([1 - distance.dice(found == value, true == value) for value in (1, 4)])
    scores = json.loads(cli("evaluate", model.folder, data, "--json").out)
    assert scores["cases"] == 1
    assert scores["scores"]["dice"] == pytest.approx(expected, abs=1e-3)
    assert expected > 0.85
    volumes = json.loads((tmp_path / "c0_0000" / "predict.json").read_text())["measurements"]
    assert volumes["bright_ball_ml"] == pytest.approx((true == 1).sum() / 1000, rel=0.15)


def test_every_scan_in_a_folder_is_a_case(cli, model, data, tmp_path):
    names = ["patient_0000", "patient_0001", "other"]
    for number, name in enumerate(names):
        shutil.copy(data / "imagesTr" / f"c{number}_0000.nii.gz", tmp_path / f"{name}.nii.gz")
    assert cli("predict", model.folder, tmp_path, "-o", tmp_path / "out").status == 0
    assert {path.parent.name for path in tmp_path.glob("out/*/predict.json")} == {*names}


def test_a_weak_model_says_so(model, data, tmp_path):
    scan = data / "imagesTr" / "c0_0000.nii.gz"
    assert brainlens.predict(model, scan).quality.verdict == "pass"
    weak = brainlens.train(data, tmp_path, steps=1)
    assert "The model is weak" in brainlens.predict(weak, scan).quality.reasons[0]


def test_tiles_leave_no_seam(model, data, monkeypatch):
    large = np.tile(nibabel.load(data / "imagesTr" / "c0_0000.nii.gz").get_fdata(), (3, 1, 1))[:69]
    image = brainlens.Image(large, np.eye(4))
    whole = run_model(model, [image]).maps[1].data
    monkeypatch.setattr("brainlens.methods.unet.predict._TILE_SIDES", {3: 24})
    assert np.mean((run_model(model, [image]).maps[1].data > 0.5) != (whole > 0.5)) < 0.002


def test_an_interrupted_run_resumes_to_the_same_model(data, tmp_path, monkeypatch):
    unbroken = brainlens.train(data, tmp_path / "a", steps=6)
    take_step, taken = loop._step, []

    def interrupt_once(*arguments):
        taken.append(1)
        if len(taken) == 4:
            raise KeyboardInterrupt
        return take_step(*arguments)

    monkeypatch.setattr(loop, "_CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr(loop, "_step", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        brainlens.train(data, tmp_path / "b", steps=6)
    with pytest.raises(brainlens.BrainlensError, match="other data or settings"):
        brainlens.train(data, tmp_path / "b", steps=6, seed=1)
    assert brainlens.train(data, tmp_path / "b", steps=6).sha256 == unbroken.sha256
    assert len(taken) == 7


def test_the_clock_ends_training(tmp_path, monkeypatch):
    ticks = iter(range(0, 1000, 10))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    lesson = loop.Lesson("net", lambda rng: [torch.ones(1)], torch.mean, batch_size=1)
    _, steps = loop.fit_network(lambda: torch.nn.Linear(1, 1), lesson, Budget(1), tmp_path, seed=0)
    assert steps == 6


def test_thick_slices_and_two_channels(cli, tmp_path):
    data = volume_dataset(tmp_path / "data", 5, (32, 32, 20), (1, 1, 5), ("T1", "FLAIR"))
    finished = cli("train", data, "-o", tmp_path / "model", "--steps", 80, "--labels", "balls")
    assert finished.status == 0
    assert open_model(tmp_path / "model").card.settings["slice_axis"] == 2
    assert brainlens.evaluate(tmp_path / "model", data)["scores"]["dice_ball"] > 0.7
    assert cli("predict", tmp_path / "model", data / "imagesTr", "-o", tmp_path / "out").status == 0
    assert sorted(p.name for p in (tmp_path / "out").glob("c*")) == [f"c{n}" for n in range(5)]


def test_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr("brainlens.methods.unet.examples._PICTURE_SIDE", 48)
    data = picture_dataset(tmp_path / "data")
    model = brainlens.train(data, tmp_path / "model", steps=200)
    assert brainlens.evaluate(model, data)["scores"]["accuracy"] == 1
    result = brainlens.predict(model, data / "0.png").save(tmp_path / "out")
    with (
        PIL.Image.open(data / "0_mask.png") as true,
        PIL.Image.open(tmp_path / "out" / "predict_mask.png") as found,
    ):
        assert found.size == true.size
        assert result.measurements["boxes"][0]["xyxy"] == pytest.approx(true.getbbox(), abs=3)
    assert result.measurements["type"] == "bright"
    assert not result.save(tmp_path / "out").to_dict()["edited"]


def test_the_cascade_trains_on_heads_and_stripped_brains(brain, measured, tmp_path):
    tissue, sides = (np.asarray(measured.mask(m).dataobj) for m in ("tissue", "hippocampus"))
    left = np.array([0, 3, 2, 24], np.uint8)[tissue]
    for value, box in ((8, np.s_[40:60, 40:60, 30:45]), (10, np.s_[65:75, 90:105, 75:85])):
        left[box] = value
    left[50:58, 110:120, 68:78], left[sides == 1] = 12, 17
    right = np.where(np.isin(left, [0, 24]), left, left + np.where(left == 17, 36, 39))[::-1]
    labels = np.concatenate([left[:80], right[80:]]).astype(np.uint8)
    head_labels = np.pad(labels, 12)
    head_labels[ndimage.binary_dilation(head_labels, iterations=3) & (head_labels == 0)] = 24
    affine, thin = np.diag([2.8, 2.8, 2.8, 1]), np.s_[::3, ::3, ::3]
    for name, image, mask in (("a", brain, labels), ("b", with_skull(brain)[0], head_labels)):
        save(tmp_path / "imagesTr" / f"{name}_0000.nii", image.dataobj[thin], affine)
        save(tmp_path / "labelsTr" / f"{name}.nii", mask[thin], affine)
    (tmp_path / "cases.csv").write_text("id,split,labelled_by\na,train,manual\nb,train,model")
    described = {
        "channel_names": {"0": "T1"},
        "file_ending": ".nii",
        "labels": {str(value): int(value) for value in np.unique(labels)},
        "tissues": {"GM": [3, 42, 8, 47, 10, 49, 12, 51, 17, 53], "WM": [2, 41], "CSF": [24]},
    }
    (tmp_path / "dataset.json").write_text(json.dumps(described))
    model = brainlens.train(tmp_path, tmp_path / "model", method="cascade", steps=12)
    assert model.card.training_cases == 2
    assert model.arrays("template")["hippocampus_mm"][0] == pytest.approx(-24, abs=3)
    # So few steps cannot find a brain, and that must end in a refusal.
    assert brainlens.anatomy(brain, model=model.folder).quality.verdict == "fail"


def test_anatomy_takes_a_unet_by_its_label_names(brain, measured, tmp_path):
    affine, thin = brain.affine @ np.diag([4, 4, 4, 1]), np.s_[::4, ::4, ::4]
    save(tmp_path / "imagesTr" / "a_0000.nii", brain.dataobj[thin], affine)
    save(
        tmp_path / "labelsTr" / "a.nii",
        (measured.mask("tissue").dataobj[thin] == 2) * np.uint8(7),
        affine,
    )
    described = {"channel_names": {"0": "T1"}, "file_ending": ".nii", "labels": {"WM": 7}}
    (tmp_path / "dataset.json").write_text(json.dumps(described))
    result = brainlens.anatomy(brain, model=brainlens.train(tmp_path, tmp_path / "model", steps=25))
    assert [name for name, value in result.measurements.items() if value] == ["white_matter_ml"]
    assert np.unique(result.mask("tissue").dataobj).tolist() == [0, 2]


def test_unfit_models_and_folders_get_clear_errors(cli, model, data, brain_file, tmp_path):
    assert "already holds a model" in cli("train", data, "-o", model.folder).err
    assert "no method named" in cli("train", data, "-o", tmp_path / "m", "--method", "x").err
    assert (
        "no anatomy model"
        in cli("anatomy", brain_file, "-o", tmp_path, "--model", model.folder).err
    )
    assert "not a model folder" in cli("evaluate", tmp_path, data).err
    copy = shutil.copytree(model.folder, tmp_path / "copy")
    (copy / "unet.onnx").write_bytes(b"broken")
    assert "unet.onnx is missing or damaged" in cli("evaluate", copy, data).err
    card = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps(card | {"format": 2}))
    assert "newer version" in cli("evaluate", copy, data).err
