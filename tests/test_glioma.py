import json

import nibabel
import numpy as np
import pytest
from builders import (
    PATIENT,
    glioma_study,
    head_moved,
    like,
    save,
    save_study,
    with_skull,
    write_dicom,
)
from scipy.spatial import distance

import brainlens

VOLUMES = ("whole_tumor_ml", "tumor_core_ml", "enhancing_ml")


def volumes(result):
    return [result.measurements[name] for name in VOLUMES]


def labels(result):
    return np.asarray(result.mask("glioma").dataobj)


def test_regions_side_and_diameters_of_a_painted_tumor(brain, study, outlined):
    true = glioma_study(brain)[1]
    for values in ([1, 2, 3], [1, 3], [3]):
        pair = (np.isin(mask, values).ravel() for mask in (labels(outlined), true))
        assert 1 - distance.dice(*pair) > 0.75
    assert np.allclose(outlined.mask("glioma").affine, study["t1c"].affine)
    voxel_ml = np.prod(study["t1c"].header.get_zooms()) / 1000
    assert volumes(outlined)[2] == pytest.approx((labels(outlined) == 3).sum() * voxel_ml, abs=0.01)
    (lesion,) = outlined.measurements["lesions"]
    assert lesion["side"] == "left"
    assert lesion["diameters_mm"] == pytest.approx([46, 46], abs=4)
    assert lesion["enhancing_diameters_mm"] == pytest.approx([32, 32], abs=4)


def test_a_healthy_brain_has_no_tumor(brain):
    result = brainlens.glioma(**glioma_study(brain, tumors=())[0])
    assert result.measurements == dict.fromkeys(VOLUMES, 0) | {"lesions": []}


def test_a_cavity_with_blood_is_no_tumor(brain):
    result = brainlens.glioma(**glioma_study(brain, tumors=(), cavity=(-28, -25, 22, 16))[0])
    assert volumes(result)[1:] == [0, 0]
    assert volumes(result)[0] < 1


@pytest.mark.parametrize(
    ("names", "known"),
    [
        (["flair"], [1, 0, 0]),
        (["t1c"], [0, 1, 1]),
        (["t1c", "t2"], [1, 1, 1]),
        (["flair", "t1"], [1, 0, 0]),
    ],
)
def test_what_the_sequences_cannot_show_is_null(study, outlined, names, known):
    found = volumes(brainlens.glioma(**{name: study[name] for name in names}))
    for value, expected, shown in zip(found, volumes(outlined), known, strict=True):
        assert value == (pytest.approx(expected, rel=0.25) if shown else None)


def test_predict_also_gives_null_for_what_it_cannot_tell(study, tmp_path):
    found = brainlens.predict("glioma", save_study(tmp_path, {"t1c": study["t1c"]})).measurements
    assert found["oedema_ml"] is None
    assert found["enhancing_ml"] > 5


def test_bright_white_matter_is_no_enhancement(brain):
    sharp = like(brain, brain.get_fdata() ** 1.5)
    assert volumes(brainlens.glioma(t1c=sharp, force=True)) == [None, 0, 0]


def test_axis_order_and_intensity_scale_change_nothing(study, outlined):
    order = [[1, -1], [2, 1], [0, -1]]
    turned = {x: like(y, y.get_fdata() * 1e4).as_reoriented(order) for x, y in study.items()}
    result = brainlens.glioma(**turned)
    back = nibabel.as_closest_canonical(result.mask("glioma"))
    assert result.mask("glioma").shape == turned["t1c"].shape
    assert np.mean(np.asarray(back.dataobj) != labels(outlined)) < 1e-4
    assert result.measurements["lesions"][0]["side"] == "left"


def test_the_side_follows_the_head_and_not_the_scanner(study):
    affine = study["t1c"].affine.copy()
    affine[0, 3] += 120
    shifted = {x: nibabel.Nifti1Image(study[x].get_fdata(), affine) for x in ("t1c", "flair")}
    (lesion,) = brainlens.glioma(**shifted).measurements["lesions"]
    assert lesion["center_mm"][0] > 0
    assert lesion["side"] == "left"


def test_moved_and_thick_sequences_are_aligned(study, outlined, tmp_path):
    flair = head_moved(study["flair"], [6, -4, 9], [5, -7, 4])
    thick = study["t2"].slicer[:, :, 1::3]
    result = brainlens.glioma(**study | {"flair": flair, "t2": thick}).save(tmp_path)
    assert 1 - distance.dice(labels(result).ravel() > 0, labels(outlined).ravel() > 0) > 0.93
    report = (tmp_path / "report.html").read_text()
    assert "The FLAIR was aligned to the T1c" in report
    assert "The T2 lies on another grid" in report
    assert "no real post-operative scan" in report


def test_the_skull_changes_little(brain, outlined):
    inside = like(brain, with_skull(brain)[0].get_fdata()[12:-12, 12:-12, 12:-12])
    skull = (
        ((inside.get_fdata() * (brain.get_fdata() == 0))[::2, ::2, ::2]) / brain.get_fdata().max()
    )
    heads = {x: like(y, y.get_fdata() + 400 * skull) for x, y in glioma_study(brain)[0].items()}
    assert volumes(brainlens.glioma(**heads)) == pytest.approx(volumes(outlined), rel=0.08)


@pytest.mark.parametrize(
    "names",
    [
        ("P_t1.nii", "P_t1ce.nii", "P_t2.nii", "P_flair.nii"),
        ("P-T1N.nii", "P-T1C.nii", "P-T2W.nii", "P-T2F.nii"),
        ("sub-1_T1w.nii", "sub-1_ce-gad_T1w.nii", "sub-1_T2w.nii", "sub-1_FLAIR.nii"),
    ],
)
def test_a_folder_is_read_by_its_names(cli, study, outlined, tmp_path, names):
    folder = save_study(tmp_path / "Müller 脑", dict(zip(names, study.values(), strict=True)), "{}")
    save(folder / "P_seg.nii", labels(outlined), study["t1"].affine)
    assert cli("glioma", folder, "-o", tmp_path / "out").status == 0
    record = json.loads((tmp_path / "out" / "Müller 脑" / "glioma.json").read_text())
    assert [record["measurements"][name] for name in VOLUMES] == volumes(outlined)


def test_dicom_whose_tags_do_not_tell_the_contrast(cli, real_data, tmp_path):
    descriptions = {1: "t1_mprage", 0: "t1_mprage", 3: "t2_tirm_dark-fluid"}
    files = {
        n: real_data / "glioma" / "imagesTr" / f"Brats18_CBICA_ASA_1_000{n}.nii.gz"
        for n in descriptions
    }
    for number, (channel, text) in enumerate(descriptions.items(), 1):
        scan = nibabel.load(files[channel])
        write_dicom(
            tmp_path / "in", scan.get_fdata(), scan.affine, text, number, StudyDate="20240131"
        )
    outlined = brainlens.glioma(t1=files[0], t1c=files[1], flair=files[3])
    assert cli("glioma", tmp_path / "in", "-o", tmp_path / "out").status == 0
    record = json.loads((tmp_path / "out" / "in" / "glioma.json").read_text())
    assert record["inputs"]["t1c"]["name"].endswith("series 1")
    assert record["inputs"]["t1c"]["study_date"] == "2024-01-31"
    assert record["measurements"]["enhancing_ml"] == pytest.approx(volumes(outlined)[2], rel=0.1)
    report = (tmp_path / "out" / "in" / "report.html").read_text()
    assert "judged from the image" in report
    assert not any(value in report + json.dumps(record) for value in PATIENT.values())


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda s: {"t1c": s["t1c"], "flair": s["t2"]}, "this is a T2"),
        (lambda s: {"t1c": s["flair"], "flair": s["flair"]}, "same image"),
        (lambda s: {"flair": like(s["flair"], s["flair"].get_fdata()[:, :, ::-1])}, "upright"),
        (lambda s: {"flair": s["flair"].slicer[:40]}, "missing"),
        (
            lambda s: s | {"t2": like(s["t2"], np.random.default_rng(0).random(s["t2"].shape))},
            "noise",
        ),
        (lambda s: {"flair": like(s["flair"], s["flair"].get_fdata() > 0)}, "No brain"),
    ],
)
def test_what_cannot_be_judged_gets_no_numbers(study, tmp_path, spoil, reason):
    result = brainlens.glioma(**spoil(study)).save(tmp_path)
    assert result.quality.verdict == "fail"
    assert reason in " ".join(result.quality.reasons)
    assert set(result.measurements.values()) == {None}
    assert not list(tmp_path.glob("*.nii.gz"))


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
    corrected = np.where(labels(outlined) == 2, 0, labels(outlined)).astype(np.uint8)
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
    assert 1 - distance.dice(labels(result).ravel() > 0, true.ravel() > 0) > 0.8
