"""However a scan is stored, it gives the same answer in world space."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK
from builders import save, write_dicom
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from nibabel.orientations import axcodes2ornt, ornt_transform
from scipy import ndimage
from scipy.spatial.transform import Rotation
from subjects import TASKS, labels_of

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.scans import load_scans
from brainlens.measure.volumes import volume_ml


def assert_on_the_grid_of(mask, scan):
    assert mask.shape == scan.shape
    assert np.allclose(mask.affine, scan.affine, atol=1e-3)


@pytest.mark.parametrize("order", ["LPS", "PIL"])
def test_axis_order_changes_nothing(subject, tmp_path, order):
    turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(order))
    result = subject.measure_changed(lambda scan: scan.as_reoriented(turn), tmp_path)
    assert subject.volumes(result) == pytest.approx(subject.volumes(subject.clean), rel=2e-3)
    first = next(iter(subject.scans.values())).as_reoriented(turn)
    for name in result.masks:
        assert_on_the_grid_of(result.mask(name), first)
        expected = labels_of(subject.clean.mask(name))
        assert np.sum(labels_of(result.mask(name)) != expected) < 0.005 * np.count_nonzero(expected)
    sides = [
        [x["side"] for x in y.measurements.get("lesions") or ()] for y in (result, subject.clean)
    ]
    assert sides[0] == sides[1]


def triples(values):
    return st.tuples(values, values, values).map(np.array)


@given(
    axes=st.permutations(range(3)),
    signs=triples(st.sampled_from([-1, 1])),
    spacing_mm=triples(st.floats(0.3, 6)),
    degrees=triples(st.floats(-20, 20)),
    origin_mm=triples(st.floats(-300, 300)),
    form=st.sampled_from(["nii.gz", "nrrd", "mha", "dicom"]),
)
def test_every_format_keeps_any_geometry(
    tmp_path_factory, axes, signs, spacing_mm, degrees, origin_mm, form
):
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    affine = from_matvec(turn @ (np.eye(3)[list(axes)] * signs * spacing_mm), origin_mm)
    data, folder = np.zeros((8, 9, 6), np.int16), tmp_path_factory.mktemp("any")
    data[1:3, 5:8, 1:5] = 1
    if form == "dicom":
        write_dicom(path := folder, data, affine)
    else:
        source = SimpleITK.ReadImage(save(folder / "source.nii", data, affine))
        SimpleITK.WriteImage(source, path := folder / f"scan.{form}")
    image = load_scans(path, ["T1"])[0].image
    assert volume_ml(image) == pytest.approx(24 * spacing_mm.prod() / 1000, rel=1e-3)
    assert image.center_of_mass_mm() == pytest.approx(apply_affine(affine, [1.5, 6, 2.5]), abs=0.02)


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=2, phases=[Phase.generate])
@given(
    axes=st.permutations(range(3)),
    signs=triples(st.sampled_from([-1, 1])),
    steps=triples(st.floats(0.7, 1.2)),
    shift_mm=triples(st.floats(-300, 300)),
)
def test_any_axis_order_spacing_and_origin_gives_the_same_answer(
    subjects, tmp_path_factory, task, axes, signs, steps, shift_mm
):
    subject = subjects[task]

    def stored(scan):
        image = Image(scan.get_fdata(dtype="float32"), scan.affine)
        image = resample(image, image.grid.with_spacing(image.grid.spacing_mm * steps))
        moved = nibabel.Nifti1Image(image.data, from_matvec(np.eye(3), shift_mm) @ image.affine)
        return moved.as_reoriented(np.column_stack([axes, signs]))

    result = subject.measure_changed(stored, tmp_path_factory.mktemp("stored"))
    # Resampling blurs a small, bright lesion over thick slices, and its outline grows.
    rel = 0.2 if task == "stroke" else 0.08
    assert subject.volumes(result) == pytest.approx(subject.volumes(subject.clean), rel=rel)
    for name in result.masks:
        masks = result.mask(name), subject.clean.mask(name)
        assert_on_the_grid_of(masks[0], stored(next(iter(subject.scans.values()))))
        # Each hippocampus is placed apart, so that a swap of the sides shows.
        for values in ([1], [2]) if "hippocampus" in name else (range(1, 9),):
            found, expected = (
                apply_affine(x.affine, ndimage.center_of_mass(np.isin(x.dataobj, values)))
                for x in masks
            )
            assert found - shift_mm == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("task", [task for task in TASKS if task != "compare"])
def test_a_thousand_thin_voxels_are_1_25_ml(subjects, tmp_path, task):
    def thin(scan):
        image = Image(scan.get_fdata(dtype="float32"), scan.affine)
        image = resample(image, image.grid.with_spacing([0.5, 0.5, 5]))
        return nibabel.Nifti1Image(image.data, image.affine)

    subject = subjects[task]
    if task == "predict":  # Its volumes need the contrast T1.
        subject = replace(subject, scans=subjects["glioma"].scans)
    result = subject.measure_changed(thin, tmp_path).save(tmp_path / "out")
    name, mask = next(iter(result.masks.items()))
    assert_on_the_grid_of(result.mask(name), thin(next(iter(subject.scans.values()))))
    drawn = np.zeros(mask.image.data.shape, np.uint8)
    drawn[100:110, 100:120, 10:15] = 1 if task in ("anatomy", "stroke") else 2
    save(tmp_path / "out" / name, drawn, mask.image.affine)
    assert subject.volumes(result.save(tmp_path / "out"))[0] == pytest.approx(1.25)


def test_a_header_with_every_oddity_changes_nothing(subject, tmp_path):
    """NIfTI-2, big-endian, scaled integers, a trailing axis, in metres, with only a qform."""
    for name, scan in subject.scans.items():
        header = nibabel.Nifti2Header(endianness=">")
        odd = nibabel.Nifti2Image(scan.get_fdata()[..., None], None, header, dtype=np.int16)
        odd.set_qform(np.diag([1e-3, 1e-3, 1e-3, 1]) @ scan.affine, 1)
        odd.header.set_xyzt_units("meter")
        nibabel.save(odd, tmp_path / f"{name}.nii")
    result = subject.measure(tmp_path)
    assert subject.volumes(result) == pytest.approx(subject.volumes(subject.clean), rel=0.01)
    assert_on_the_grid_of(result.mask(subject.mask_name), next(iter(subject.scans.values())))
