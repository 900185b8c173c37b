import json
import shutil

import numpy as np
import pytest
from builders import save, volume_dataset
from scipy import ndimage
from strokes import LEFT_LESION, stroke_study

import brainlens
from brainlens.io.layouts import open_dataset
from brainlens.methods.infarct.examples import PATCH, Example
from brainlens.methods.infarct.prepare import Slices
from brainlens.methods.simulator.export import write_dataset
from brainlens.methods.simulator.heads import labelled_heads
from brainlens.methods.simulator.patients import STAGES, simulate
from brainlens.methods.simulator.scanner import Protocol

CLEAN = Protocol(b=1000, slice_mm=4, stripped=False, noise=0.02)


def described(root, channels, labels, splits):
    rows = [f"c{number},p{number},{split}" for number, split in enumerate(splits)]
    (root / "cases.csv").write_text("\n".join(["id,patient,split", *rows]))
    facts = {"channel_names": dict(enumerate(channels)), "labels": {"background": 0} | labels}
    (root / "dataset.json").write_text(json.dumps(facts | {"file_ending": ".nii.gz"}))
    return root


@pytest.fixture(scope="module")
def anatomy(brain, tmp_path_factory):
    root, t1 = tmp_path_factory.mktemp("anatomy"), brain.slicer[::2, ::2, ::2]
    data = t1.get_fdata(dtype="float32")
    labels = np.digitize(data / np.percentile(data[data > 0], 85), [0.05, 0.55, 0.87])
    save(root / "imagesTr" / "c0_0000.nii.gz", data, t1.affine)
    save(root / "labelsTr" / "c0.nii.gz", labels.astype(np.uint8), t1.affine)
    return described(root, ["T1"], {"CSF": 1, "GM": 2, "WM": 3}, ["train"])


@pytest.fixture(scope="module")
def head(anatomy):
    return labelled_heads(open_dataset(anatomy, None), "train")[0]


def test_simulated_infarcts_have_their_size_side_and_signal(head):
    def volumes_ml(pattern):
        patient = simulate(head, [pattern], np.random.default_rng(1), CLEAN, stages=())
        lesion, brain = patient.lesion.data > 0.5, patient.surface_mm.data < -6
        assert np.median(patient.dwi.data[lesion]) > 1.2 * np.median(patient.dwi.data[brain])
        assert np.median(patient.adc.data[lesion]) < 1.15 * np.median(patient.adc.data[brain])
        assert 650 < np.median(patient.adc.data[brain]) < 1000
        parts = ndimage.label(lesion)[0]
        return np.bincount(parts[lesion])[1:] * patient.dwi.grid.voxel_ml, patient

    assert volumes_ml("lacune")[0].sum() < 4
    assert volumes_ml("emboli")[0].max() < 4
    sizes, patient = volumes_ml("territory")
    assert sizes.sum() > 10
    points_mm = patient.lesion.with_data(patient.lesion.data > 0.5).points_mm()
    across_mm = (
        points_mm - patient.body.template_to_world[:3, 3]
    ) @ patient.body.template_to_world[:3, 0]
    assert abs(np.sign(across_mm).mean()) > 0.9


def test_each_simulator_stage_changes_the_scan_and_adds_no_lesion(head):
    def scan(stages):
        patient = simulate(head, [], np.random.default_rng(3), CLEAN, stages)
        assert not patient.lesion.data.any()
        return patient.dwi.data

    plain = scan(())
    assert np.array_equal(plain, scan(()))
    for stage in STAGES:
        assert abs(scan([stage]) - plain).max() > 0.4


def test_a_simulated_data_set_has_the_four_classes_in_every_sequence(anatomy, tmp_path):
    channels = ("T1", "T2", "DWI", "PWI", "Tmax")
    write_dataset(anatomy, tmp_path, {"train": 1}, channels=channels, tissues=True, slice_mm=4)
    data = open_dataset(tmp_path, None)
    scans, labels = data.read(data.cases[0])
    gray, white, csf, lesion = (
        {
            name: np.median(x.data[labels.data == value])
            for name, x in zip(channels, scans, strict=True)
        }
        for value in (1, 2, 3, 7)
    )
    assert white["T1"] > gray["T1"] > csf["T1"]
    assert white["T2"] < gray["T2"] < csf["T2"]
    assert lesion["DWI"] > gray["DWI"] > csf["DWI"]
    assert gray["PWI"] < lesion["PWI"]
    # A lesion is delayed by 6 s or more, and fills at least half of a voxel that it labels.
    assert lesion["Tmax"] > 3 > white["Tmax"]


def test_real_cases_teach_the_shipped_model(brain, tmp_path):
    """These raters also outline what shines through, which the shipped model leaves out."""
    places = [(26, 12, 28, 10), (-26, 12, 28, 10), (28, -40, 30, 10)]
    for number, place in enumerate(places):
        scans, _ = stroke_study(brain, [LEFT_LESION], shine_through=place)
        labels = stroke_study(brain, [LEFT_LESION, place])[1]
        affine, root = scans["dwi"].affine, tmp_path / "data"
        save(root / "imagesTr" / f"c{number}_0000.nii.gz", scans["dwi"].get_fdata(), affine)
        save(root / "imagesTr" / f"c{number}_0001.nii.gz", scans["adc"].get_fdata() / 1e6, affine)
        save(root / "labelsTr" / f"c{number}.nii.gz", labels, affine)
    described(root, ["DWI", "ADC"], {"lesion": 1}, ["train", "train", "test"])
    model = brainlens.train(root, tmp_path / "model", start="stroke", steps=40)
    assert "2 real ones" in model.card.notes[0]
    before, after = (brainlens.stroke(**scans, model=x).measurements for x in (None, model))
    assert (before["lesion_count"], after["lesion_count"]) == (1, 2)


def test_only_labelled_t1_scans_are_simulated_from(tmp_path):
    with pytest.raises(brainlens.InputError, match="no T1 with gray and white matter"):
        write_dataset(volume_dataset(tmp_path, channels=("T1", "T2")), tmp_path / "o", {"train": 1})


def test_a_brain_narrower_than_a_patch_gives_whole_patches():
    inside = np.pad(np.ones((36, 52, 4), np.float32), 2)
    slices = Slices.of(
        brainlens.Image(inside, np.diag([2, 2, 2, 1])), inside, inside > 0, np.eye(4)
    )
    rng = np.random.default_rng(0)
    inputs, target = Example.of(slices, 0 * inside, rng).patch(rng)
    assert inputs.shape[1:] == target.shape[1:] == (PATCH, PATCH)


def test_unlabelled_t1_scans_do_not_end_a_finished_run(anatomy, brain, tmp_path):
    data = shutil.copytree(anatomy, tmp_path / "data")
    save(data / "imagesTs" / "raw_0000.nii.gz", brain.dataobj[::4, ::4, ::4], np.eye(4))
    assert open_dataset(data).unlabelled
    model = brainlens.train(data, tmp_path / "model", method="infarct", steps=1)
    assert model.card.steps == {"lesion": 1}
