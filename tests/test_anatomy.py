import os
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from builders import PATIENT, like, with_skull, write_dicom
from nibabel.affines import apply_affine
from nibabel.orientations import axcodes2ornt, ornt_transform
from scipy import ndimage

import brainlens

VOLUMES = ("gray_matter_ml", "white_matter_ml", "hippocampus_left_ml", "hippocampus_right_ml")


def assert_same_volumes(result, expected, rel):
    assert result.quality.verdict != "fail", result.quality
    for name in VOLUMES:
        assert result.measurements[name] == pytest.approx(expected.measurements[name], rel=rel), (
            name
        )


def test_the_sample_has_its_known_anatomy(cli, tmp_path):
    finished = cli("demo", "-o", tmp_path)
    assert finished.status == 0
    assert "Left hippocampus" in finished.out
    sides = nibabel.load(tmp_path / "mni152" / "hippocampus_dseg.nii.gz")
    # Atlases put the hippocampi near these MNI coordinates.
    for value, expected in ((1, [-26, -21, -14]), (2, [26, -21, -14])):
        center = apply_affine(sides.affine, np.argwhere(sides.get_fdata() == value).mean(0))
        assert center == pytest.approx(expected, abs=4)
    tissue = nibabel.load(tmp_path / "mni152" / "tissue_dseg.nii.gz")
    caudate, centrum_semiovale, ventricle = (-13, 12, 10), (-26, -10, 36), (-8, -8, 22)
    for value, place in enumerate((caudate, centrum_semiovale, ventricle), 1):
        voxel = apply_affine(np.linalg.inv(tissue.affine), place).round().astype(int)
        assert tissue.dataobj[tuple(voxel)] == value


def test_a_stripped_brain_has_no_intracranial_volume(measured):
    found = measured.measurements
    assert measured.quality.verdict == "pass"
    assert found["intracranial_ml"] is None
    assert found["brain_ml"] == pytest.approx(
        found["gray_matter_ml"] + found["white_matter_ml"], abs=0.01
    )
    counted_ml = (measured.mask("tissue").get_fdata() == 2).sum() * 0.92**3 / 1000
    assert found["white_matter_ml"] == pytest.approx(counted_ml, rel=0.04)


def test_a_skull_changes_little_and_gives_intracranial_volume(brain, measured):
    head, inside_ml = with_skull(brain)
    result = brainlens.anatomy(head)
    assert_same_volumes(result, measured, rel=0.04)
    assert result.measurements["intracranial_ml"] == pytest.approx(inside_ml, rel=0.07)


@pytest.mark.parametrize("order", ["LPS", "PIL"])
def test_axis_order_changes_nothing(brain, measured, order):
    stored = brain.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(order)))
    result = brainlens.anatomy(stored)
    assert_same_volumes(result, measured, rel=1e-3)
    for name in ("tissue", "hippocampus"):
        mask, expected = result.mask(name), measured.mask(name).get_fdata()
        assert mask.shape == stored.shape
        assert np.allclose(mask.affine, stored.affine)
        differing = nibabel.as_closest_canonical(mask).get_fdata() != expected
        assert differing.sum() < 0.002 * np.count_nonzero(expected)


def test_a_smaller_left_side_is_reported_on_the_left(brain):
    places = np.indices(brain.shape, np.float32)
    places[0] = np.where(places[0] < 80, 80 + (places[0] - 80) * 1.15, places[0])
    result = brainlens.anatomy(like(brain, ndimage.map_coordinates(brain.dataobj, places, order=1)))
    assert result.measurements["hippocampus_asymmetry_pct"] == pytest.approx(-14, abs=5)


@pytest.mark.parametrize("kind", ["nan", "inf", "huge", "shifted", "negated"])
def test_untidy_intensities_change_nothing(brain, measured, kind):
    data = brain.get_fdata().copy()
    if kind == "nan":
        data[data == 0] = np.nan
    elif kind == "inf":
        data[80, 90, 80] = np.inf
    else:
        data = {"huge": data * 1e6, "shifted": data - 5000, "negated": -data}[kind]
    assert_same_volumes(brainlens.anatomy(like(brain, data)), measured, rel=1e-3)


def test_tilt_and_shading_change_little(brain, measured):
    data = ndimage.rotate(brain.dataobj, 25, axes=(1, 2), order=1)
    data *= np.linspace(0.6, 1.4, len(data))[:, None, None]
    assert_same_volumes(brainlens.anatomy(like(brain, data)), measured, rel=0.04)


def phantom(shape):
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2
    radius = np.linalg.norm(offsets / [72, 90, 70], axis=-1)
    return np.select([radius < 0.25, radius < 0.8, radius < 1], [30, 100, 65])


SPOILED = {
    "noise": (lambda a: np.random.default_rng(0).random(a.shape), "noise"),
    "blank": (lambda a: a * 0 + 7, "blank"),
    "phantom": (lambda a: phantom(a.shape), "brain"),
    "t2": (lambda a: (a > 0) * (1.3 * a.max() - a), "not a T1"),
    "half": (lambda a: a[:80], "missing"),
    "top cut off": (lambda a: a[:, :, :130], "missing"),
    "half blank": (lambda a: a * (np.arange(a.shape[1]) < 105)[:, None], "missing"),
    "upside down": (lambda a: a[:, :, ::-1], "flipped"),
    "one slice": (lambda a: a[:, :, 80:81], "no whole head"),
}


@pytest.mark.parametrize("kind", SPOILED)
def test_what_cannot_be_judged_gets_no_numbers(brain, tmp_path, kind):
    spoil, reason = SPOILED[kind]
    result = brainlens.anatomy(like(brain, spoil(brain.get_fdata()))).save(tmp_path)
    assert result.quality.verdict == "fail"
    assert reason in " ".join(result.quality.reasons)
    assert set(result.measurements.values()) == {None}
    assert {path.name for path in tmp_path.iterdir()} == {"anatomy.json", "report.html"}


def test_dicom_gives_the_same_numbers_and_no_patient_details(brain, measured, cli, tmp_path):
    write_dicom(
        tmp_path / "Testperson" / "study",
        brain.get_fdata() * 4000 / brain.get_fdata().max(),
        brain.affine,
    )
    assert_same_volumes(brainlens.anatomy(tmp_path / "Testperson" / "study"), measured, rel=2e-3)
    finished = cli("anatomy", tmp_path / "Testperson" / "study", "-o", tmp_path / "out")
    texts = [path.read_text() for path in (tmp_path / "out").rglob("*.[jhc][st][omv]*")]
    assert len(texts) == 3
    for secret in ("Testperson", *PATIENT.values()):
        assert secret not in "".join([*texts, finished.out, finished.err])


def test_it_needs_no_torch_network_home_or_path(brain_file, tmp_path):
    script = (
        "import sys\n"
        "sys.modules['torch'] = None\n"
        "def forbid(event, _):\n"
        "    assert event not in ('socket.connect', 'socket.getaddrinfo'), event\n"
        "sys.addaudithook(forbid)\n"
        "from brainlens.cli.app import main\n"
        "main()"
    )
    home = tmp_path / "home"
    home.mkdir()
    command = [sys.executable, "-c", script, "anatomy", brain_file, "-o", tmp_path / "out"]
    subprocess.run(command, env=os.environ | {"PATH": "", "HOME": str(home)}, check=True)
    assert (tmp_path / "out" / "brain" / "report.html").exists()
    assert not list(home.iterdir())


def test_the_card_holds_the_scores_of_the_shipped_weights(real_data):
    from brainlens.models.model import shipped_model

    found = brainlens.evaluate("anatomy", real_data / "anatomy", split="val")["by_source"]
    recorded = [score for score in shipped_model("anatomy").card.scores if score.split == "val"]
    assert recorded
    for score in recorded:
        assert found[score.data]["scores"][score.name] == pytest.approx(score.value, rel=0.005)
    assert found["MICCAI 2012"]["scores"]["dice_hippocampus_left"] > 0.85


@pytest.mark.parametrize("name", ["flair", "t2"])
def test_real_scans_of_other_contrasts_fail(real_data, name):
    (path,) = (real_data / "samples" / "glioma-native").glob(f"*_{name}.nii.gz")
    assert brainlens.anatomy(path).quality.verdict == "fail"
