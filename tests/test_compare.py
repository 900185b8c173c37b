import json

import nibabel
import numpy as np
import pytest
from builders import glioma_study, head_moved, like, save, save_study
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

import brainlens
from brainlens.image.image import Image
from brainlens.image.register import register_rigid
from brainlens.measure.change import Burden, match_lesions, size_category
from brainlens.measure.lesions import diameters

LEFT, RIGHT = (-28, -25, 22), (26, 15, 20)


def ellipsoids(*shapes):
    """Each is its centre along x and its three radii, in mm."""
    places = np.moveaxis(np.indices((120, 60, 60)), 0, -1) - [0.2, 30.3, 30]
    mask = np.zeros(places.shape[:3], bool)
    for x, *radii in shapes:
        mask |= np.square((places - [x, 0, 0]) / radii).sum(-1) < 1
    return Burden(Image(mask, np.eye(4)), mask, mask.sum() / 1000)


def ball(radius, x=30):
    return (x, radius, radius, radius)


@pytest.mark.parametrize("degrees", [0, 30, 75])
def test_diameters_of_a_turned_ellipse_in_uneven_pixels(degrees):
    affine = np.diag([0.5, 0.8, 5, 1])
    places = apply_affine(affine, np.moveaxis(np.indices((120, 80, 3)), 0, -1)) - [30, 32, 5]
    turned = places @ Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    found = diameters(Image(np.square(turned / [21, 9, 6]).sum(-1) < 1, affine))
    assert found.rounded() == pytest.approx([42, 18], abs=1)


def test_the_lining_of_a_cavity_is_not_measurable():
    rim = ellipsoids(ball(15)).mask.data & ~ellipsoids((30, 13, 13, 30)).mask.data
    assert not diameters(Image(rim, np.eye(4))).measurable
    assert diameters(Image(rim, np.eye(4)), bulk=ellipsoids(ball(15)).bulk).measurable


@pytest.mark.parametrize(
    ("visits", "category"),
    [
        ([[ball(15)], [ball(16)]], "stable"),
        ([[ball(15)], [(30, 15, 15, 22)]], "progression"),  # By volume alone.
        ([[ball(15)], [(30, 17.5, 17.5, 12)]], "progression"),  # By diameters alone.
        ([[ball(15)], [(30, 15, 15, 5)]], "partial_response"),
        ([[ball(15)], [(30, 10, 10, 20)]], "partial_response"),
        ([[ball(15)], []], "complete_response"),
        ([[ball(20)], [ball(10)], [ball(12)]], "progression"),  # Against the nadir.
        ([[ball(20)], [ball(10)], [ball(10.4)]], "partial_response"),
        ([[ball(15)], [], [ball(6)]], "progression"),
        ([[ball(15)], [ball(10), ball(6, 90)]], "progression"),
        ([[ball(15)], [ball(15), ball(4, 90)]], "stable"),  # The new one is under 10 mm.
        ([[ball(3)], [ball(4)]], "stable"),
        ([[ball(4)], []], "stable"),
        ([[ball(8), ball(4.7, 90)], [ball(8), ball(5.2, 90)]], "stable"),
        ([[], []], "stable"),
    ],
)
def test_size_rules(visits, category):
    assert size_category([ellipsoids(*shapes) for shapes in visits])[0] == category


def test_a_lesion_that_splits_is_not_measured_across_its_gap():
    before, after = ellipsoids((50, 30, 10, 10)), ellipsoids(ball(6, 25), ball(6, 75))
    (lesion,) = match_lesions(before, after)
    assert [part.longest_mm for part in lesion.after] == pytest.approx([12, 12], abs=1)


def test_lesions_are_matched():
    before = ellipsoids(ball(8, 12), ball(7, 36), ball(6, 60), ball(5, 82))
    after = ellipsoids(ball(10, 12), ball(5, 36), ball(6, 60), ball(5, 105))
    found = {round(x.center_mm[0]): x.status for x in match_lesions(before, after)}
    assert found == {12: "grown", 36: "shrunk", 60: "unchanged", 82: "gone", 105: "new"}


def test_registration_recovers_a_known_motion_across_sequences(study):
    turn = Rotation.from_rotvec([8, -5, 10], degrees=True).as_matrix()
    motion = from_matvec(turn, [6, -9, 4])
    fixed = Image(study["t1"].get_fdata(), study["t1"].affine)
    moving = Image(study["t2"].get_fdata(), motion @ fixed.affine)
    points = fixed.points_mm()
    found = register_rigid(fixed, moving, points).fixed_to_moving
    assert (
        np.linalg.norm(apply_affine(found, points) - apply_affine(motion, points), axis=1).mean()
        < 0.4
    )


@pytest.fixture(scope="module")
def grown(brain):
    scans = glioma_study(brain, [(*LEFT, 16 * 1.5 ** (1 / 3)), (*RIGHT, 9)])[0]
    return brainlens.glioma(**{x: head_moved(y, [5, 3, -7], [4, -3, 2]) for x, y in scans.items()})


def test_a_head_movement_is_no_change(study, outlined):
    moved = {name: head_moved(scan, [6, -4, 8], [3, 5, -2]) for name, scan in study.items()}
    found = brainlens.compare(outlined, brainlens.glioma(**moved)).measurements
    assert found["whole_tumor_change_pct"] == pytest.approx(0, abs=4)
    assert (found["category"], found["new_lesion_count"]) == ("stable", 0)


def test_growth_and_a_new_lesion(outlined, grown):
    result = brainlens.compare([outlined, grown])
    old, new = result.measurements["lesions"]
    assert (old["status"], old["side"], new["status"], new["side"]) == (
        "grown",
        "left",
        "new",
        "right",
    )
    assert old["volume_ml"] / old["baseline_ml"] == pytest.approx(1.5, abs=0.15)
    assert (result.measurements["category"], result.measurements["new_lesion_count"]) == (
        "progression",
        1,
    )
    change, before = (
        np.asarray(x.dataobj) for x in (result.mask("change"), outlined.mask("glioma"))
    )
    assert np.array_equal(np.isin(change, [1, 3]), before == 3)


def test_studies_by_date_then_corrected_results(cli, study, tmp_path):
    for name, day in (("late", "2024-09-01"), ("early", "2024-03-01")):
        save_study(tmp_path / name, {x: study[x] for x in ("t1c", "flair")})
        (tmp_path / name / "t1c.json").write_text(
            json.dumps({"AcquisitionDateTime": f"{day}T10:00"})
        )
    out = tmp_path / "out"
    assert cli("compare", tmp_path / "late", tmp_path / "early", "-o", out).status == 0
    record = json.loads((out / "early_to_late" / "compare.json").read_text())["measurements"]
    assert [visit["date"] for visit in record["visits"]] == ["2024-03-01", "2024-09-01"]
    assert (record["enhancing_change_pct"], record["category"]) == (0, "stable")

    mask = nibabel.load(out / "late" / "glioma_dseg.nii.gz")
    save(out / "late" / "glioma_dseg.nii.gz", np.minimum(mask.get_fdata(), 2), mask.affine)
    assert cli("compare", out / "early", out / "late", "-o", out).status == 0
    record = json.loads((out / "early_to_late" / "compare.json").read_text())
    assert record["measurements"]["category"] == "complete_response"
    assert [visit["edited"] for visit in record["measurements"]["visits"]] == [False, True]
    assert "Size-based category" in (out / "early_to_late" / "report.html").read_text()
    whole = brainlens.compare(out / "early", out / "late", region="whole")
    assert whole.measurements["category"] == "stable"
    assert whole.to_dict()["edited"]

    change = out / "early_to_late" / "change_dseg.nii.gz"
    drawn = save(change, np.ones(mask.shape, np.uint8), mask.affine).read_bytes()
    assert cli("compare", out / "early", out / "late", "-o", out).status == 0
    assert change.read_bytes() == drawn
    save(out / "late" / "glioma_dseg.nii.gz", np.minimum(mask.get_fdata(), 2))
    assert (
        "no longer lies on the scan's grid"
        in cli("compare", out / "early", out / "late", "-o", out).err
    )


def test_the_baseline_can_be_a_later_visit(outlined, grown):
    assert brainlens.compare(grown, outlined, outlined).measurements["enhancing_change_pct"] < -30
    later = brainlens.compare(grown, outlined, outlined, baseline=2).measurements
    assert later["enhancing_change_pct"] == 0
    assert [visit["baseline"] for visit in later["visits"]] == [False, True, False]
    with pytest.raises(brainlens.InputError, match="before the last one"):
        brainlens.compare(grown, outlined, baseline=2)


def test_a_visit_without_contrast_has_no_category(study, outlined):
    found = brainlens.compare(outlined, brainlens.glioma(flair=study["flair"])).measurements
    assert (found["category"], found["enhancing_change_pct"]) == (None, None)
    assert found["whole_tumor_change_pct"] == pytest.approx(0, abs=15)


def test_a_failed_visit_fails_the_comparison(study, outlined, tmp_path):
    blank = brainlens.glioma(flair=like(study["flair"], np.zeros(study["flair"].shape)))
    result = brainlens.compare(outlined, blank).save(tmp_path)
    assert result.quality.verdict == "fail"
    assert set(result.measurements.values()) == {None}


def test_atrophy(brain, measured, outlined, tmp_path):
    measured.save(tmp_path / "a")
    shrunk = nibabel.Nifti1Image(brain.get_fdata(), np.diag([0.98, 0.98, 0.98, 1]) @ brain.affine)
    found = brainlens.compare(tmp_path / "a", shrunk).save(tmp_path / "b").measurements
    assert found["brain_change_pct"] == pytest.approx(100 * (0.98**3 - 1), abs=1)
    assert (found["category"], found["intracranial_change_pct"]) == (None, None)
    with pytest.raises(brainlens.InputError, match="no task in common"):
        brainlens.compare(measured, outlined)
