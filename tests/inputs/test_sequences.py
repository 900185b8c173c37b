"""Studies whose sequences are missing, moved, oddly named, or too many."""

import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from builders import (
    PATIENT,
    head_moved,
    like,
    read_rows,
    save,
    save_study,
    write_dicom,
    write_scan_as_dicom,
)
from scipy import ndimage
from scipy.spatial import distance
from subjects import GLIOMA_VOLUMES, glioma_labels, glioma_volumes

import brainlens
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import sequence_of_file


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
    found = glioma_volumes(brainlens.glioma(**{name: study[name] for name in names}))
    for value, expected, shown in zip(found, glioma_volumes(outlined), known, strict=True):
        assert value == (pytest.approx(expected, rel=0.25) if shown else None)


def test_predict_also_gives_null_for_what_it_cannot_tell(study, tmp_path):
    found = brainlens.predict("glioma", save_study(tmp_path, {"t1c": study["t1c"]})).measurements
    assert found["oedema_ml"] is None
    assert found["enhancing_ml"] > 5


def test_moved_and_thick_sequences_are_aligned(study, outlined, tmp_path):
    flair = head_moved(study["flair"], [6, -4, 9], [5, -7, 4])
    thick = study["t2"].slicer[:, :, 1::3]
    result = brainlens.glioma(**study | {"flair": flair, "t2": thick}).save(tmp_path)
    assert (
        1 - distance.dice(glioma_labels(result).ravel() > 0, glioma_labels(outlined).ravel() > 0)
        > 0.93
    )
    report = (tmp_path / "report.html").read_text()
    assert "The FLAIR was aligned to the T1c" in report
    assert "The T2 lies on another grid" in report
    assert "no real post-operative scan" in report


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
    save(folder / "P_seg.nii", glioma_labels(outlined), study["t1"].affine)
    assert cli("glioma", folder, "-o", tmp_path / "out").status == 0
    record = json.loads((tmp_path / "out" / "Müller 脑" / "glioma.json").read_text())
    # A file rounds the header, and 8-bit networks pass on the least change to their input.
    found = [record["measurements"][name] for name in GLIOMA_VOLUMES]
    assert found == pytest.approx(glioma_volumes(outlined), rel=0.003)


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
    assert record["measurements"]["enhancing_ml"] == pytest.approx(
        glioma_volumes(outlined)[2], rel=0.1
    )
    report = (tmp_path / "out" / "in" / "report.html").read_text()
    assert "judged from the image" in report
    assert not any(value in report + json.dumps(record) for value in PATIENT.values())


@pytest.mark.parametrize(
    ("name", "sequence"),
    [
        ("sub-01_T1w", "T1"),
        ("sub-01_ce-gad_T1w", "T1c"),
        ("sub-t1_ses-post_T2w", "T2"),
        ("BraTS2021_00001_T1CE", "T1c"),
        ("BraTS-GLI-00001-000-t1n", "T1"),
        ("BraTS-GLI-00001-000-t2f", "FLAIR"),
        ("BraTS2021_00001_seg", None),
        ("Ax T1 FLAIR", "T1"),
        ("AX T1 pre contrast", "T1"),
        ("Sag T1 +C", "T1c"),
        ("t2_tirm_tra_dark-fluid", "FLAIR"),
        ("DWI_dir80_AP_ADC", "ADC"),
        ("SAG T1 MPRAGE W/O CONTRAST", "T1"),
        ("t1_mprage_ohne_KM", "T1"),
        ("T1 C-", "T1"),
        ("postop_T1", "T1"),
        ("patient_C_T1", "T1"),
        ("T1 MPRAGE CM", "T1c"),
        ("SagT1", "T1"),
        ("T1 SPGR FA 12", "T1"),
        ("T1 map", None),
        ("t1_mp2rage_INV1", None),
        ("mp2rage_UNI_Images", "T1"),
        ("scan", None),
    ],
)
def test_sequence_names(name, sequence):
    assert sequence_from_name(name) == sequence


@pytest.mark.parametrize(
    ("name", "sequence"),
    [("sub-1_acq-mprage_T2w", "T2"), ("sub-1_acq-t1_PDw", None), ("sub-1_ce-gd_run-2_T1w", "T1c")],
)
def test_a_bids_suffix_outranks_a_protocol_name(name, sequence):
    assert sequence_of_file(Path(f"{name}.nii")) == sequence


def test_anatomy_tells_the_plain_t1_from_an_unmarked_contrast_t1(real_data, tmp_path):
    for number, name in enumerate(("b_t1.nii.gz", "a_t1.nii.gz")):
        source = real_data / "glioma" / "imagesTr" / f"Brats18_CBICA_ASA_1_000{number}.nii.gz"
        shutil.copy(source, tmp_path / name)
    result = brainlens.anatomy(tmp_path)
    assert result.inputs["t1"]["name"].endswith("b_t1.nii.gz")
    assert "a_t1.nii.gz was judged from the image" in result._repr_html_()


def test_two_candidates_are_never_guessed_between(subject, cli, tmp_path):
    name, scan = next(iter(subject.scans.items()))
    # Each is written as noise, so that no image can settle it.
    noise = like(scan, np.random.default_rng(0).integers(0, 99, (30, 30, 30)))
    for number, text in enumerate([name, *subject.scans], 1):
        write_scan_as_dicom(tmp_path / "in", noise, text, number)
    finished = cli(*subject.command(tmp_path / "in"), "-o", tmp_path / "out")
    assert finished.status == 2
    assert "series 1" in finished.err
    assert "series 2" in finished.err


@pytest.mark.parametrize("command", [["glioma"], ["predict", "glioma"]])
@pytest.mark.parametrize("form", ["dicom", "bids"])
def test_two_patients_are_never_measured_as_one(cli, study, tmp_path, command, form):
    for number, (name, suffix) in enumerate({"t1c": "ce-gd_T1w", "flair": "FLAIR"}.items(), 1):
        scan = study[name].slicer[:, :, 30:34]
        if form == "dicom":
            write_scan_as_dicom(tmp_path / "in", scan, name, number, PatientID=f"P{number}")
        else:
            save_study(tmp_path / "in", {f"sub-{number}_{suffix}": scan})
    finished = cli(*command, tmp_path / "in", "-o", tmp_path / "out")
    assert finished.status == 2
    assert "several patients" in finished.err


@pytest.mark.parametrize("form", ["files", "4-D"])
def test_predict_takes_a_flat_folder_of_cases(cli, study, tmp_path, form):
    channels = brainlens.predict("glioma", save_study(tmp_path / "one", study)).scans
    data = [scan.image.data for scan in channels.values()]
    for case, flip in (("p1", 1), ("p10", -1)):
        if form == "files":
            for name in ("t1c", "flair"):
                scan = study[name]
                save(tmp_path / "in" / f"{case}_{name}.nii", scan.dataobj[::flip], scan.affine)
        else:
            save(tmp_path / "in" / f"{case}.nii", np.stack(data, -1)[::flip], study["t1"].affine)
    assert cli("predict", "glioma", tmp_path / "in", "-o", tmp_path / "out").status == 0
    sides = {}
    for case, row in read_rows(tmp_path / "out").items():
        assert float(row["enhancing_ml"]) > 5
        mask = nibabel.load(tmp_path / "out" / case / "predict_dseg.nii.gz").get_fdata()
        sides[case] = ndimage.center_of_mass(mask)[0] < len(mask) / 2
    assert sides == {"p1": True, "p10": False}
