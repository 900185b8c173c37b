"""Pictures as users save them, and pictures of other things."""

import json

import numpy as np
import PIL.Image
import pydicom
import pytest
from builders import PATIENT, write_dicom
from skimage import data as samples
from subjects import mask_of

import brainlens


@pytest.mark.parametrize(
    "form", ["rgb", "rgba", "palette", "16 bits", "exif", "margins", "page", "jpeg", "large"]
)
def test_pictures_as_users_save_them(picture, found, tmp_path, form):
    plain, path, options = PIL.Image.fromarray(picture), tmp_path / "a.png", {}
    shift, scale = np.zeros(2), 1
    match form:
        case "rgb" | "rgba" | "palette":
            plain = plain.convert({"palette": "P"}.get(form, form.upper()))
        case "16 bits":
            plain, path = PIL.Image.fromarray(picture * np.uint16(15)), tmp_path / "a.tif"
        case "exif":
            options["exif"] = PIL.Image.Exif()
            options["exif"][274] = 6
            plain = plain.transpose(PIL.Image.Transpose.ROTATE_90)
        case "margins" | "page":
            padded = np.pad(picture, [(30, 90), (200, 140)], constant_values=255 * (form == "page"))
            plain, shift = PIL.Image.fromarray(padded), np.array([200, 30])
        case "jpeg":
            path, options["quality"] = tmp_path / "a.JPG", 70
        case "large":
            plain, scale = plain.resize((plain.width * 6, plain.height * 6)), 6
    plain.save(path, **options)
    measured = brainlens.tumor(path).measurements
    assert measured["type"] == "glioma"
    box = (measured["boxes"][0]["xyxy"] - np.tile(shift, 2)) / scale
    assert box == pytest.approx(found.measurements["boxes"][0]["xyxy"], abs=2)


def test_dicom_slices_are_cases_with_a_size(cli, picture, found, tmp_path):
    volume = np.stack([picture.T, picture.T[::-1]], axis=2)
    first, _ = write_dicom(tmp_path / "in", volume, np.diag([0.9, 0.9, 5, 1]))
    inverted = pydicom.dcmread(first)
    inverted.set_pixel_data(255 - inverted.pixel_array, "MONOCHROME1", 16)
    inverted.save_as(tmp_path / "in" / "inverted.dcm")
    assert cli("tumor", tmp_path / "in", "-o", tmp_path / "out").status == 0
    assert len(list(tmp_path.glob("out/*/tumor.json"))) == 3
    for name in (first.name, "inverted"):
        measured = json.loads((tmp_path / "out" / name / "tumor.json").read_text())["measurements"]
        assert measured["boxes"] == found.measurements["boxes"]
        assert measured["area_mm2"] == pytest.approx(mask_of(found).sum() * 0.81, abs=0.1)
        assert measured["diameters_mm"] == pytest.approx([33, 33], abs=6)
    saved = "".join(
        x.read_text() for x in tmp_path.glob("out/**/*") if x.suffix in (".json", ".html", ".csv")
    )
    assert not any(value in saved for value in PATIENT.values())


@pytest.mark.parametrize(
    "name",
    [
        "astronaut",
        "camera",
        "chelsea",
        "coins",
        "page",
        "shepp_logan_phantom",
        "blank",
        "noise",
        "tiny",
    ],
)
def test_what_is_no_brain_mri_fails(picture, name):
    made = {
        "blank": np.zeros((256, 256)),
        "noise": np.random.default_rng(0).random((256, 256)),
        "tiny": picture[::8, ::8],
    }
    result = brainlens.tumor(made[name] if name in made else getattr(samples, name)())
    assert result.quality.verdict == "fail"
    assert set(result.measurements.values()) == {None}
    assert not result.masks
