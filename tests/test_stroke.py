import json
import shutil

import nibabel
import nibabel.processing
import numpy as np
import pydicom
import pytest
from builders import glioma_study, head_moved, like, save, save_study, write_dicom
from scipy import ndimage
from scipy.spatial import distance
from strokes import LEFT_LESION, LESION_ADC, NORMAL_ADC, at_b, ball, stroke_study

import brainlens
from brainlens.io.sequences import sequence_from_name, sequence_from_tags


@pytest.fixture(scope="module")
def painted(brain):
    return stroke_study(brain)


@pytest.fixture(scope="module")
def scans(painted):
    return painted[0]


@pytest.fixture(scope="module")
def found(scans):
    return brainlens.stroke(**scans)


def voxels(result, name="stroke_dseg.nii.gz"):
    return np.asarray(result.mask(name).dataobj)


def overlap(first, second):
    return 1 - distance.dice(first.ravel() > 0, second.ravel() > 0)


def millilitres(mask, image):
    return mask.sum() * np.prod(image.header.get_zooms()) / 1000


def test_a_painted_infarct_is_outlined_and_described(painted, found):
    scans, true = painted
    measured = found.measurements
    assert found.quality.verdict == "pass"
    assert overlap(voxels(found), true) > 0.9
    assert np.allclose(found.mask("stroke").affine, scans["dwi"].affine)
    assert measured["lesion_ml"] == pytest.approx(
        millilitres(voxels(found), scans["dwi"]), abs=0.01
    )
    (lesion,) = measured["lesions"]
    assert (measured["lesion_count"], lesion["side"]) == (1, "left")
    assert lesion["center_mm"] == pytest.approx(LEFT_LESION[:3], abs=2)
    assert lesion["mean_adc"] == pytest.approx(LESION_ADC, rel=0.1)
    core = (voxels(found) > 0) & (scans["adc"].get_fdata() < 620)
    assert measured["core_ml"] == pytest.approx(millilitres(core, scans["dwi"]), abs=0.01)
    assert measured["normal_adc"] == pytest.approx(NORMAL_ADC, abs=50)
    assert measured["adc_unit"] == "1e-6 mm²/s"
    unknown = ("b_value", "mismatch_ml", "lesion_gray_matter_ml")
    assert [measured[name] for name in unknown] == [None] * 3
    assert "simulated" in found._repr_html_()


def test_a_lacune_is_found_and_shine_through_is_not(brain):
    scans, _ = stroke_study(brain, [(22, -12, 24, 4)], shine_through=(-26, 12, 28, 10))
    result = brainlens.stroke(**scans)
    assert voxels(result)[ball(brain, -26, 12, 28, 10)].mean() < 0.05
    lesion = result.measurements["lesions"][0]
    assert lesion["side"] == "right"
    assert lesion["center_mm"] == pytest.approx([22, -12, 24], abs=3)


@pytest.mark.parametrize(("factor", "unit"), [(1e-3, "1e-3 mm²/s"), (1e-6, "mm²/s")])
def test_adc_and_threshold_in_other_units(scans, found, factor, unit):
    adc = like(scans["adc"], scans["adc"].get_fdata() * factor)
    result = brainlens.stroke(dwi=scans["dwi"], adc=adc, adc_threshold=400 * factor)
    assert np.array_equal(voxels(result), voxels(found))
    assert (result.measurements["adc_unit"], result.measurements["adc_threshold"]) == (unit, 400)
    assert result.measurements["core_ml"] < 0.1 * found.measurements["core_ml"]


def test_trace_and_adc_from_a_4d_file(cli, scans, found, tmp_path):
    # Opposite errors in two directions cancel only in a geometric mean.
    volumes = [at_b(scans, 2500), at_b(scans, 1000) * 2, at_b(scans, 0), at_b(scans, 1000) / 2]
    file = save(tmp_path / "p1" / "dwi.nii", np.stack(volumes, -1, dtype="f4"), scans["dwi"].affine)
    assert "fourth axis" in cli("stroke", file.parent, "-o", tmp_path / "out").err
    file.with_suffix(".bval").write_text("0 1000")
    assert "has 2 values" in cli("stroke", file.parent, "-o", tmp_path / "out").err
    file.with_suffix(".bval").write_text("2500 995 0 1005\n")
    assert cli("stroke", file.parent, "-o", tmp_path / "out").status == 0
    measured = json.loads((tmp_path / "out/p1/stroke.json").read_text("utf-8"))["measurements"]
    assert (measured["b_value"], measured["adc_unit"]) == (1000, None)
    for name in ("lesion_ml", "core_ml", "normal_adc"):
        assert measured[name] == pytest.approx(found.measurements[name], rel=0.02)


@pytest.mark.parametrize("one_series", [True, False])
def test_adc_from_dicom_b_values(scans, found, tmp_path, one_series):
    for number, b in enumerate((1000, 0), 1):
        tags = {"DiffusionBValue": b, "AcquisitionNumber": number}
        tags |= {"SeriesInstanceUID": "1.2.9", "SeriesNumber": 1} if one_series else {}
        signal = at_b(scans, b) * 10
        for path in write_dicom(tmp_path, signal, scans["dwi"].affine, "ep2d_diff", number, **tags):
            file = pydicom.dcmread(path)
            file.InstanceNumber += 100 * number
            file.save_as(path)
    measured = brainlens.stroke(tmp_path).measurements
    assert measured["b_value"] == 1000
    for name in ("lesion_ml", "normal_adc"):
        assert measured[name] == pytest.approx(found.measurements[name], rel=0.03)


def test_a_b0_needs_the_b_value_and_a_high_one_is_flagged(scans, found):
    pair = {"dwi": like(scans["dwi"], at_b(scans, 1600)), "b0": like(scans["dwi"], at_b(scans, 0))}
    with pytest.raises(brainlens.InputError, match="--b-value"):
        brainlens.stroke(**pair)
    result = brainlens.stroke(**pair, b_value=1600)
    assert result.quality.verdict == "check"
    assert "1600, is outside" in result.quality.reasons[0]
    assert result.measurements["normal_adc"] == pytest.approx(
        found.measurements["normal_adc"], abs=5
    )


def test_exponential_adc_is_never_taken_for_adc(scans, tmp_path):
    exponential = like(scans["adc"], 2000 * scans["dwi"].get_fdata() / (at_b(scans, 0) + 1e-6))
    save_study(tmp_path, {"dwi": scans["dwi"], "eADC": exponential}, "{}.nii")
    with pytest.raises(brainlens.InputError, match="needs an ADC"):
        brainlens.stroke(tmp_path)
    with pytest.raises(brainlens.InputError, match="is an exponential ADC"):
        brainlens.stroke(tmp_path, adc=tmp_path / "eADC.nii")
    unnamed = brainlens.stroke(dwi=scans["dwi"], adc=like(exponential, exponential.get_fdata()))
    assert unnamed.quality.verdict == "fail"
    assert "exponential" in unnamed.quality.reasons[0]
    assert (
        sequence_from_tags({"ImageType": ["DERIVED", "ADC"], "SeriesDescription": "eADC"}) is None
    )


def test_diffusion_names():
    names = {
        "sub-strokecase0001_ses-0001_dwi": "DWI",
        "sub-1_ses-1_msk": None,
        "ep2d_diff_3scan_trace_EXP": None,
        "Exponential Apparent Diffusion Coefficient": None,
        "DWI_b0": "b0",
        "dwi_b0_b1000": "DWI",
        "case_b800": "DWI",
        "b1000_ADC": "ADC",
        "B0 map": None,
        "perf_TMax": "Tmax",
    }
    assert {name: sequence_from_name(name) for name in names} == names


@pytest.mark.parametrize(
    ("dwi", "adc", "reason"),
    [
        ("adc", "dwi", "wrong way round"),
        ("t1", "adc", "the DWI is a T1"),
        ("dwi", "t1", "no ADC|the ADC is a T1"),
        ("flair", "t2", "Judged from the image"),
        ("dwi", "dwi", "same image"),
        ("noise", "adc", "noise"),
        ("dwi", "noise", "ADC"),
        ("dwi", "blank", "ADC"),
        ("flipped dwi", "flipped adc", "upright"),
        ("half dwi", "half adc", "missing|upright|No brain"),
    ],
)
def test_wrong_scans_are_refused(wrong_scans, dwi, adc, reason):
    result = brainlens.stroke(dwi=wrong_scans[dwi], adc=wrong_scans[adc])
    assert result.quality.verdict == "fail"
    assert any(part in result.quality.reasons[0] for part in reason.split("|"))
    assert {*result.measurements.values()} == {None}
    assert not result.masks


@pytest.fixture(scope="module")
def wrong_scans(brain, scans):
    made = glioma_study(brain, tumors=())[0] | scans
    made["noise"] = like(scans["dwi"], np.random.default_rng(0).random(scans["dwi"].shape))
    made["blank"] = like(scans["dwi"], np.zeros(scans["dwi"].shape))
    for name, scan in scans.items():
        made[f"flipped {name}"] = like(scan, scan.get_fdata()[:, :, ::-1])
        made[f"half {name}"] = scan.slicer[:, :, scan.shape[2] // 2 + 2 :]
    return made


@pytest.mark.parametrize(("texture", "verdict"), [(0, "check"), (0.03, "fail")])
def test_a_flair_on_the_grid_of_the_adc_is_noticed(wrong_scans, scans, texture, verdict):
    """Tissue with more water is brighter on both."""
    flair = nibabel.processing.resample_from_to(wrong_scans["flair"], scans["adc"], order=1)
    water = np.random.default_rng(1).normal(1, texture, flair.shape)
    dwi, adc = (like(scan, scan.get_fdata() * water) for scan in (flair, scans["adc"]))
    quality = brainlens.stroke(dwi=dwi, adc=adc).quality
    assert (quality.verdict, "a FLAIR" in quality.reasons[0]) == (verdict, True)


def test_a_t1_with_other_sulci_is_left_out_unless_forced(brain, scans):
    small = brain.slicer[::2, ::2, ::2]
    coarse = np.random.default_rng(0).normal(0, 3, (3, 16, 16, 16))
    shifts = ndimage.zoom(coarse, (1, *np.divide(small.shape, 16)), order=1)
    folded = ndimage.map_coordinates(small.get_fdata(), np.indices(small.shape) + shifts, order=1)
    for force in (False, True):
        result = brainlens.stroke(**scans, t1=like(small, folded), force=force)
        assert "may be of another head" in result.quality.reasons[0]
        assert result.measurements["lesion_ml"] > 5
        assert (result.measurements["lesion_white_matter_ml"] is not None) == force


def test_named_scans_of_two_patients_are_refused(scans, tmp_path):
    save_study(tmp_path, {"sub-1_dwi": scans["dwi"], "sub-2_adc": scans["adc"]}, "{}.nii")
    first, second = tmp_path / "sub-1_dwi.nii", tmp_path / "sub-2_adc.nii"
    with pytest.raises(brainlens.InputError, match="the DWI and the ADC are of different patients"):
        brainlens.stroke(dwi=first, adc=second)
    with pytest.raises(brainlens.InputError, match="the T1c and the FLAIR are of different"):
        brainlens.glioma(t1c=first, flair=second)


def test_noise_outside_the_head_does_not_matter(scans, found):
    dwi, adc = (np.pad(scan.get_fdata(), [(0, 60), (0, 60), (0, 0)]) for scan in scans.values())
    adc[dwi == 0] = np.random.default_rng(0).uniform(0, 4000, (dwi == 0).sum())
    result = brainlens.stroke(dwi=like(scans["dwi"], dwi), adc=like(scans["adc"], adc))
    assert result.measurements["lesion_ml"] == pytest.approx(
        found.measurements["lesion_ml"], rel=0.05
    )


def test_a_moved_adc_is_aligned(scans, found):
    result = brainlens.stroke(dwi=scans["dwi"], adc=head_moved(scans["adc"], [0, 0, 7], [6, -4, 0]))
    assert "The ADC was aligned to the DWI" in result.layout.notes[0]
    assert result.measurements["core_ml"] == pytest.approx(found.measurements["core_ml"], rel=0.15)


def test_mismatch(brain, scans):
    delayed = ball(brain, *LEFT_LESION[:3], 24)
    tmax = np.where(delayed, 9, 2) * (scans["dwi"].get_fdata() > 0)
    measured = brainlens.stroke(**scans, tmax=like(scans["dwi"], tmax)).measurements
    delayed_ml, core_ml = millilitres(tmax > 6, scans["dwi"]), measured["core_ml"]
    assert measured["tmax_over_6s_ml"] == pytest.approx(delayed_ml, rel=0.02)
    assert measured["mismatch_ml"] == pytest.approx(delayed_ml - core_ml, rel=0.02)
    assert measured["mismatch_ratio"] == pytest.approx(delayed_ml / core_ml, rel=0.02)
    in_ms = brainlens.stroke(**scans, tmax=like(scans["dwi"], tmax * 1000))
    assert (in_ms.quality.verdict, in_ms.measurements["mismatch_ml"]) == ("check", None)


def test_tissues_and_mni_follow_the_head_and_a_correction(brain, painted, measured, tmp_path):
    scans, true = painted
    stretched = np.diag([1.06, 0.95, 1, 1])
    stretched[:3, 3] = 20, -30, 10

    def placed(image):
        return nibabel.Nifti1Image(image.get_fdata(), stretched @ image.affine)

    t1 = placed(head_moved(brain, [4, 0, 3], [5, 3, -4]))
    result = brainlens.stroke(**{x: placed(y) for x, y in scans.items()}, t1=t1, mni=True)
    classes = voxels(result, "stroke_tissue_dseg.nii.gz")
    assert np.array_equal(classes == 7, voxels(result) == 1)
    tissues = np.asarray(measured.mask("tissue").dataobj)[::2, ::2, ::4]
    assert overlap(classes == 2, (tissues == 2) & (true == 0)) > 0.85
    white_share = result.measurements["lesion_white_matter_ml"] / result.measurements["lesion_ml"]
    assert white_share == pytest.approx(np.mean(tissues[true > 0] == 2), abs=0.1)

    def mni_points():
        mask = nibabel.load(tmp_path / "stroke_mni_dseg.nii.gz")
        return nibabel.affines.apply_affine(mask.affine, np.argwhere(np.asarray(mask.dataobj)))

    # The test brain is the MNI template, shrunk to 92%.
    result.save(tmp_path)
    before = mni_points()
    assert before.mean(0) == pytest.approx(np.divide(LEFT_LESION[:3], 0.92), abs=2)

    corrected = voxels(result) * ball(brain, *LEFT_LESION[:3], 8)
    save(tmp_path / "stroke_dseg.nii.gz", corrected, placed(scans["dwi"]).affine)
    again = result.save(tmp_path)
    assert again.to_dict()["edited"]
    expected_ml = millilitres(corrected, placed(scans["dwi"]))
    assert again.measurements["lesion_ml"] == pytest.approx(expected_ml, abs=0.01)
    saved = np.asarray(nibabel.load(tmp_path / "stroke_tissue_dseg.nii.gz").dataobj)
    assert np.array_equal(saved == 7, corrected > 0)
    assert len(mni_points()) < 0.3 * len(before)


def test_bad_options(cli, scans, tmp_path):
    study = save_study(tmp_path / "study", scans, "{}.nii")
    for options, words in [
        (["--adc-threshold", "62"], "threshold must be"),
        (["--adc-threshold", "nan"], "threshold must be"),
        (["--b-value", "0"], "b-value must be"),
        (["--model", "glioma"], "no stroke model"),
    ]:
        finished = cli("stroke", study, "-o", tmp_path / "out", *options)
        assert (finished.status, words in finished.err) == (2, True)
    assert "needs a DWI" in cli("stroke", "-o", tmp_path / "out").err
    shutil.copy(study / "adc.nii", study / "adc_2.nii")
    assert "2 ADC series" in cli("stroke", study, "-o", tmp_path / "out").err


def test_real_scans(real_data):
    def run(name):
        return brainlens.stroke(real_data / "stroke" / "imagesTr" / f"{name}_0000.nii.gz")

    assert run("healthy_toshiba").measurements["lesion_ml"] < 0.5
    for name, least in (("acute_01", 0.8), ("acute_02", 0.3)):
        true = nibabel.load(real_data / "stroke" / "labelsTr" / f"{name}.nii.gz")
        assert overlap(voxels(run(name)), np.asarray(true.dataobj)) > least
