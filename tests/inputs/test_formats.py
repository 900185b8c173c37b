"""The one reader that all tasks share, on untidy files and DICOM."""

import csv
import json
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK
from builders import PATIENT, save, volume_dataset, write_dicom
from scipy import ndimage

import brainlens
from brainlens.io.layouts import open_dataset
from brainlens.io.scans import load_scans

DATA = np.random.default_rng(0).integers(1, 999, (12, 14, 10)).astype(np.int16)
AFFINE = np.array([[-1.0, 0, 0, 20], [0, 2, 0, -30], [0, 0, 3, 5], [0, 0, 0, 1]])


def assert_is_the_volume(path, atol_mm=1e-3, **options):
    image = load_scans(path, ["T1"], **options)[0].image.canonical()
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(DATA, AFFINE))
    assert np.allclose(image.data, expected.dataobj, atol=0.02)
    assert np.allclose(image.affine, expected.affine, atol=atol_mm)


def test_real_series_match_their_references(real_data):
    with (real_data / "formats" / "expected.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert len(rows) > 20
    for row in rows:
        (found,) = brainlens.info(real_data / "formats" / row["case"])
        shape, spacing, center = (
            [float(row[f"{k}_{a}"]) for a in "ras"] for k in ("n", "spacing", "com")
        )
        assert (found["shape"], found["volumes"]) == (shape, int(row["volumes"])), row["case"]
        assert found["spacing_mm"] == pytest.approx(spacing, abs=1e-3), row["case"]
        assert found["center_of_mass_mm"] == pytest.approx(center, abs=0.01), row["case"]
        assert found["mean"] == pytest.approx(float(row["mean"]), rel=1e-4), row["case"]


@pytest.mark.parametrize(
    "kind", ["qform", "trailing axis", "big-endian", "slope", "nifti2", "meter", "micron", "shear"]
)
def test_untidy_nifti(tmp_path, kind):
    image = nibabel.Nifti1Image(DATA[..., None] if kind == "trailing axis" else DATA, AFFINE)
    if kind == "qform":
        image.set_qform(AFFINE, 1)
        image.set_sform(None, 0)
    elif kind == "big-endian":
        image = nibabel.Nifti1Image(DATA, AFFINE, image.header.as_byteswapped(">"))
    elif kind == "slope":
        image = nibabel.Nifti1Image(DATA.astype(float), AFFINE, dtype=np.int16)
    elif kind == "shear":
        image = nibabel.Nifti1Image(DATA, AFFINE + 1e-3 * np.eye(4, k=1) * [1, 1, 1, 0])
    elif kind == "nifti2":
        image = nibabel.Nifti2Image(DATA, AFFINE)
    elif kind in ("meter", "micron"):
        scale = 1e-3 if kind == "meter" else 1e3
        image = nibabel.Nifti1Image(DATA, np.diag([scale] * 3 + [1]) @ AFFINE)
        image.header.set_xyzt_units(kind)
    nibabel.save(image, tmp_path / "scan.nii.gz")
    assert_is_the_volume(tmp_path / "scan.nii.gz", 0.012 if kind == "shear" else 1e-3)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mgz", "A.NII.GZ", "größe 脑.nrrd"])
def test_other_formats(tmp_path, name):
    source = save(tmp_path / "source.nii.gz", DATA, AFFINE)
    if name == "a.mgz":
        nibabel.save(nibabel.MGHImage(DATA, AFFINE), tmp_path / name)
    elif name == "A.NII.GZ":
        source.rename(tmp_path / name)
    else:
        SimpleITK.WriteImage(SimpleITK.ReadImage(source), tmp_path / name)
    assert_is_the_volume(tmp_path / name)


def test_an_unknown_orientation_is_refused(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(DATA, AFFINE), tmp_path / "old.hdr")
    with pytest.raises(brainlens.InputError, match="left cannot be told from right"):
        brainlens.anatomy(tmp_path / "old.hdr")


def test_headers_that_leave_the_sides_open_are_refused(tmp_path):
    image = nibabel.Nifti1Image(DATA, AFFINE)
    image.set_qform(np.eye(4), 1)
    nibabel.save(image, tmp_path / "torn.nii")
    header = b"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n\n"
    (tmp_path / "bare.nrrd").write_bytes(header + bytes(8))
    for name in ("torn.nii", "bare.nrrd"):
        with pytest.raises(brainlens.InputError, match=r"left.*right"):
            brainlens.info(tmp_path / name)


def test_one_scan_never_stands_for_two_sequences(tmp_path):
    with pytest.raises(brainlens.InputError, match="no T1 series"):
        load_scans(save(tmp_path / "scan.nii", DATA), ["T1", "FLAIR"])


def test_the_t1_is_found_in_a_dicom_study(tmp_path):
    study = tmp_path / "Studie ä 脑"
    files = write_dicom(study / "a" / "b", DATA, AFFINE)
    write_dicom(study / "a" / "b", DATA[::-1], AFFINE, "t2_tse", 2)
    write_dicom(study, DATA[:, ::-1], AFFINE, "AAHead_Scout", 3)
    write_dicom(study, DATA + 1, AFFINE, "t1_mprage_MPR_cor", 4, ImageType=["DERIVED", "SECONDARY"])
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        for path in study.rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    for given in (study, tmp_path / "study.zip", files[3]):
        assert_is_the_volume(given)
    described = brainlens.info(study)
    assert [row["sequence"] for row in described] == ["T1", "T2", "localizer", "T1"]
    assert not any(value in json.dumps(described) for value in PATIENT.values())


def test_two_candidates_are_listed_until_the_user_chooses(tmp_path, cli):
    write_dicom(tmp_path / "study", DATA[::-1], AFFINE, number=5)
    write_dicom(tmp_path / "study", DATA, AFFINE, number=6)
    with pytest.raises(brainlens.InputError, match=r"(?s)series 5.*series 6"):
        brainlens.anatomy(tmp_path / "study")
    table = tmp_path / "series.csv"
    assert cli("info", tmp_path / "study", "--write", table).status == 0
    table.write_text(table.read_text().replace("T1,", ",", 1).replace(",", ";"), "utf-8-sig")
    assert_is_the_volume(tmp_path / "study", series=table)
    assert cli("info", tmp_path / "study", "--write", table).status == 2


def test_second_copies_of_slices_count_once(tmp_path):
    for path in write_dicom(tmp_path, DATA, AFFINE)[:3]:
        path.with_name(f"{path.name} copy").write_bytes(path.read_bytes())
    assert_is_the_volume(tmp_path)


def test_gantry_tilt_keeps_things_in_place(tmp_path):
    data, tilted = np.zeros((20, 30, 16), np.int16), AFFINE.copy()
    data[8:12, 12:18, 9:13] = 500
    tilted[1:3, 1] = 2 * np.cos(0.25), 2 * np.sin(0.25)
    write_dicom(tmp_path, data, tilted)
    expected = (tilted @ [9.5, 14.5, 10.5, 1])[:3]
    assert brainlens.info(tmp_path)[0]["center_of_mass_mm"] == pytest.approx(expected, abs=0.5)


def test_three_cases_train_from_slicer_segmentations_cropped_to_their_extent(tmp_path):
    root = volume_dataset(tmp_path / "source", 3)
    for number in range(3):
        image = nibabel.load(root / "imagesTr" / f"c{number}_0000.nii.gz")
        save(tmp_path / "data" / "images" / f"c{number}.nii", image.get_fdata())
        mask = SimpleITK.ReadImage(root / "labelsTr" / f"c{number}.nii.gz")
        true = SimpleITK.GetArrayFromImage(mask).T
        (box,) = ndimage.find_objects((true > 0).astype(int))
        (tmp_path / "data" / "labels").mkdir(exist_ok=True)
        SimpleITK.WriteImage(mask[box], tmp_path / "data" / "labels" / f"c{number}.seg.nrrd")
    dataset = open_dataset(tmp_path / "data")
    assert true[box].shape != true.shape
    assert np.array_equal(dataset.read(dataset.cases[-1])[1].data, true)
    model = brainlens.train(tmp_path / "data", tmp_path / "model", steps=2)
    assert (model.card.training_cases, [x.value for x in model.card.labels]) == (3, [1, 4])
