"""DICOM as an archive sends it: in, with no patient's details out, and back as DICOM SEG."""

import csv
import io

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from builders import PATIENT, all_text, save, write_dicom, write_scan_as_dicom, write_zip
from subjects import labels_of

import brainlens
from brainlens.io.dicom_seg import seg_bytes
from brainlens.io.series import open_series


def assert_lies_on_its_source(path, slices, mask):
    """Read back by highdicom, slice by slice of the source, it is the mask."""
    seg = highdicom.seg.segread(path)
    sources = [pydicom.dcmread(file) for file in slices]
    frames = seg.get_pixels_by_source_instance(
        [x.SOPInstanceUID for x in sources],
        combine_segments=True,
        assert_missing_frames_are_empty=True,
    )
    values = [
        0,
        *(
            int(x["index"])
            for x in csv.DictReader(
                path.with_suffix(".tsv").read_text().splitlines(), delimiter="\t"
            )
        ),
    ]
    assert frames.any()
    assert np.array_equal(np.take(values, frames.T), labels_of(mask))
    for tag in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert seg[tag].value == sources[0][tag].value
    return seg


def test_a_zip_of_dicom_gives_the_same_numbers_a_seg_and_no_patient_details(subject, cli, tmp_path):
    inside, out = tmp_path / "unpacked" / "Testperson" / "ID77441", tmp_path / "out"
    slices, *_ = [
        write_scan_as_dicom(inside / str(number), scan, name, number)
        for number, (name, scan) in enumerate(subject.scans.items(), 1)
    ]
    write_dicom(inside, np.ones((20, 20, 3)), np.eye(4), "localizer", 9)
    (inside / "Testperson.MR.1.IMA").write_bytes(slices[0].read_bytes()[:400])
    archive = write_zip(tmp_path / "study.zip", tmp_path / "unpacked")
    finished = cli(*subject.command(archive), "-o", out, "--dicom-seg")
    assert finished.status == 0
    for secret in ("Testperson", *PATIENT.values()):
        assert secret not in all_text(out) + finished.out + finished.err
    (record,) = out.glob(f"*/{subject.task}.json")
    for name in subject.clean.masks:
        mask, expected = nibabel.load(record.with_name(name)), labels_of(subject.clean.mask(name))
        assert np.sum(labels_of(mask) != expected) < 0.02 * np.count_nonzero(expected)
        assert_lies_on_its_source(record.with_name(name.replace(".nii.gz", ".dcm")), slices, mask)


def test_a_seg_follows_its_mask_until_another_program_changes_it(study, tmp_path, caplog):
    slices = write_scan_as_dicom(tmp_path / "in", study["flair"], "flair")
    result = brainlens.glioma(tmp_path / "in").save(tmp_path / "out", dicom_seg=True)
    seg, mask = tmp_path / "out" / "glioma_dseg.dcm", result.mask("glioma")
    drawn = np.roll(mask.dataobj, 5, 0)
    mask = nibabel.load(save(tmp_path / "out" / "glioma_dseg.nii.gz", drawn, mask.affine))
    result.save(tmp_path / "out")
    changed = assert_lies_on_its_source(seg, slices, mask)
    assert changed.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    changed.PixelData = changed.PixelData[::-1]
    changed.save_as(seg)
    before = seg.read_bytes()
    result.save(tmp_path / "out", dicom_seg=True)
    assert seg.read_bytes() == before
    assert "is kept as it is" in caplog.text


def test_a_seg_of_other_input_gets_a_warning_and_loses_nothing(outlined, tmp_path, caplog):
    outlined.save(tmp_path, dicom_seg=True)
    assert "not read from DICOM" in caplog.text
    assert (tmp_path / "glioma.json").exists()
    assert not list(tmp_path.glob("*.dcm"))


def assert_seg_keeps_its_place(folder):
    with open_series(folder) as (series,):
        scan = series.read()[0]
        mask = scan.with_data((scan.data > scan.data.mean()).astype(np.uint8))
        content = seg_bytes(mask, {1: "Läsion"}, series.source.headers(), "test", edited=False)
    seg = highdicom.seg.segread(io.BytesIO(content))
    points = []
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        shared = seg.SharedFunctionalGroupsSequence[0]
        to_world = highdicom.spatial.PixelToReferenceTransformer(
            image_position=frame.PlanePositionSequence[0].ImagePositionPatient,
            image_orientation=shared.PlaneOrientationSequence[0].ImageOrientationPatient,
            pixel_spacing=shared.PixelMeasuresSequence[0].PixelSpacing,
        )
        points.append(to_world(np.argwhere(pixels.T)) * [-1, -1, 1])
    assert len(np.vstack(points)) == mask.data.sum(), folder.name
    assert np.vstack(points).mean(0) == pytest.approx(mask.center_of_mass_mm(), abs=0.05), (
        folder.name
    )


def test_a_seg_of_a_tilted_series_keeps_its_place(tmp_path):
    tilted = np.diag([-1.0, 2, 3, 1])
    tilted[1:3, 1] = 2 * np.cos(0.25), 2 * np.sin(0.25)
    write_dicom(tmp_path, np.random.default_rng(0).integers(0, 99, (12, 14, 10)), tilted)
    assert_seg_keeps_its_place(tmp_path)


def test_a_seg_of_each_real_series_keeps_its_place(real_data):
    folders = list((real_data / "formats").glob("dicom_*"))
    assert len(folders) > 10
    for folder in folders:
        assert_seg_keeps_its_place(folder)
