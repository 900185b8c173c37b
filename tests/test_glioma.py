import json

import nibabel
import numpy as np
import pytest
from builders import (
    glioma_study,
    like,
    save,
    save_study,
)
from scipy.spatial import distance
from subjects import GLIOMA_VOLUMES, glioma_labels, glioma_volumes

import brainlens


def test_regions_side_and_diameters_of_a_painted_tumor(brain, study, outlined):
    true = glioma_study(brain)[1]
    for values in ([1, 2, 3], [1, 3], [3]):
        pair = (np.isin(mask, values).ravel() for mask in (glioma_labels(outlined), true))
        assert 1 - distance.dice(*pair) > 0.75
    assert np.allclose(outlined.mask("glioma").affine, study["t1c"].affine)
    voxel_ml = np.prod(study["t1c"].header.get_zooms()) / 1000
    assert glioma_volumes(outlined)[2] == pytest.approx(
        (glioma_labels(outlined) == 3).sum() * voxel_ml, abs=0.01
    )
    (lesion,) = outlined.measurements["lesions"]
    assert lesion["side"] == "left"
    assert lesion["diameters_mm"] == pytest.approx([46, 46], abs=4)
    assert lesion["enhancing_diameters_mm"] == pytest.approx([32, 32], abs=4)


def test_a_healthy_brain_has_no_tumor(brain):
    result = brainlens.glioma(**glioma_study(brain, tumors=())[0])
    assert result.measurements == dict.fromkeys(GLIOMA_VOLUMES, 0) | {"lesions": []}


def test_a_cavity_with_blood_is_no_tumor(brain):
    result = brainlens.glioma(**glioma_study(brain, tumors=(), cavity=(-28, -25, 22, 16))[0])
    assert glioma_volumes(result)[1:] == [0, 0]
    assert glioma_volumes(result)[0] < 1


def test_bright_white_matter_is_no_enhancement(brain):
    sharp = like(brain, brain.get_fdata() ** 1.5)
    assert glioma_volumes(brainlens.glioma(t1c=sharp, force=True)) == [None, 0, 0]


def test_the_side_follows_the_head_and_not_the_scanner(study):
    affine = study["t1c"].affine.copy()
    affine[0, 3] += 120
    shifted = {x: nibabel.Nifti1Image(study[x].get_fdata(), affine) for x in ("t1c", "flair")}
    (lesion,) = brainlens.glioma(**shifted).measurements["lesions"]
    assert lesion["center_mm"][0] > 0
    assert lesion["side"] == "left"


def test_unusable_studies_get_clear_errors(cli, study, tmp_path):
    def error(*arguments):
        finished = cli("glioma", *arguments, "-o", tmp_path / "out")
        assert finished.status == 2
        return finished.err

    folder = save_study(tmp_path / "in", study)
    t1c, flair = folder / "t1c.nii.gz", folder / "flair.nii.gz"
    far = study["flair"].affine.copy()
    far[2, 3] += 400
    apart = save(tmp_path / "far.nii", study["flair"].get_fdata(), far)
    assert "do not overlap" in error("--t1c", t1c, "--flair", apart)
    assert "needs a FLAIR or a contrast T1" in error("--t2", folder / "t2.nii.gz")
    assert "needs a FLAIR or a contrast T1" in error()
    assert "no glioma model" in error(folder, "--model", "anatomy")
    (folder / "second_flair.nii.gz").write_bytes(flair.read_bytes())
    assert "holds 2 FLAIR series" in error(folder)
    flair.write_bytes(flair.read_bytes()[:5000])
    assert "flair.nii.gz cannot be read" in error(folder, "--flair", flair)


def test_a_corrected_mask_is_measured_and_kept(outlined, tmp_path):
    outlined.save(tmp_path)
    mask = outlined.mask("glioma")
    corrected = np.where(glioma_labels(outlined) == 2, 0, glioma_labels(outlined)).astype(np.uint8)
    path = save(tmp_path / "glioma_dseg.nii.gz", corrected, mask.affine)
    before = path.read_bytes()
    again = outlined.save(tmp_path)
    assert again.to_dict()["edited"]
    assert again.measurements["whole_tumor_ml"] == outlined.measurements["tumor_core_ml"]
    assert path.read_bytes() == before


def test_multiseq_trains_on_sets_that_differ_in_sequences_and_labels(brain, tmp_path):
    scans, true = glioma_study(brain)
    sets = {
        "full": (scans, true, {"necrosis": 1, "edema": 2, "enhancing": 3}),
        "partial": ({"FLAIR": scans["flair"]}, (true > 0).astype(np.uint8), {"whole tumor": 1}),
    }
    for name, (channels, mask, names) in sets.items():
        files = {f"a_{number:04}": scan for number, scan in enumerate(channels.values())}
        save_study(tmp_path / name / "imagesTr", files)
        save(tmp_path / name / "labelsTr" / "a.nii.gz", mask, scans["t1"].affine)
        described = {"channel_names": dict(enumerate(channels)), "labels": names}
        (tmp_path / name / "dataset.json").write_text(
            json.dumps(described | {"file_ending": ".nii.gz"})
        )
    roots = [tmp_path / name for name in sets]
    model = brainlens.train(roots, tmp_path / "model", start="glioma", steps=4)
    assert (model.card.method, model.card.training_cases) == ("multiseq", 2)
    assert model.sha256 != brainlens.glioma(flair=scans["flair"]).card["sha256"]
    assert brainlens.evaluate(model, roots[1], split="train")["scores"]["dice_whole_tumor"] > 0.5


def test_a_real_study_at_1_mm(real_data):
    folder = real_data / "samples" / "glioma-native"
    result, true = brainlens.glioma(folder), nibabel.load(next(folder.glob("*seg*"))).get_fdata()
    assert result.quality.verdict == "pass"
    assert 1 - distance.dice(glioma_labels(result).ravel() > 0, true.ravel() > 0) > 0.8


@pytest.mark.parametrize(("day", "verdict"), [("2024-02-05", "check"), ("2024-06-01", "fail")])
def test_sequences_of_two_visits_are_not_taken_for_one_study(study, tmp_path, day, verdict):
    for name, taken in (("flair", "2024-01-31"), ("t1c", day)):
        save_study(tmp_path, {name: study[name]})
        (tmp_path / f"{name}.json").write_text(json.dumps({"AcquisitionDateTime": taken}))
    quality = brainlens.glioma(tmp_path).quality
    assert quality.verdict == verdict
    assert any("days after the FLAIR" in reason for reason in quality.reasons)
