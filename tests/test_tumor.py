import json
import shutil

import numpy as np
import PIL.Image
import pydicom
import pytest
from builders import PATIENT, slice_picture, write_dicom
from scipy.spatial import distance
from skimage import data as samples

import brainlens


@pytest.fixture(scope="module")
def picture(brain):
    return slice_picture(brain)[0]


@pytest.fixture(scope="module")
def found(picture):
    return brainlens.tumor(picture)


def mask_of(result):
    return result.masks["tumor_mask.png"].image.data[:, :, 0].T > 0


def test_type_box_and_mask_agree(brain, found, tmp_path):
    found.save(tmp_path)
    measured = json.loads((tmp_path / "tumor.json").read_text())["measurements"]
    chances = measured["probabilities"]
    assert measured["type"] == max(chances, key=chances.get) == "glioma"
    assert sum(chances.values()) == pytest.approx(1, abs=1e-3)
    with PIL.Image.open(tmp_path / "tumor_mask.png") as mask:
        assert [(x["xyxy"], x["type"]) for x in measured["boxes"]] == [
            ([*mask.getbbox()], "glioma")
        ]
        assert 1 - distance.dice(np.ravel(mask) > 0, slice_picture(brain)[1].ravel()) > 0.8
    assert measured["area_mm2"] is None
    assert "Any other tumor gets a wrong name" in (tmp_path / "report.html").read_text()


def test_the_same_slice_without_the_tumor_has_none(brain):
    result = brainlens.tumor(slice_picture(brain, tumor=False)[0])
    assert (result.measurements["type"], result.measurements["boxes"]) == ("none", [])
    assert not mask_of(result).any()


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


def test_lossless_jpeg_dicom_lies_the_same_way_up_as_any_other(real_data):
    from brainlens.io import dicom

    path = next(
        x
        for x in sorted((real_data / "formats" / "dicom_canon_classic_oblique").rglob("*"))
        if x.is_file()
    )
    plain = dicom.read_dicom_slice(path)[0].data
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "pydicom.pixels.get_decoder", lambda _: type("Absent", (), {"is_available": False})
        )
        assert np.allclose(dicom.read_dicom_slice(path)[0].data, plain)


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


def test_the_explanation_rests_on_the_tumor(picture, found, tmp_path):
    result = brainlens.tumor(picture, explain=True).save(tmp_path)
    assert result.measurements["explanation_tumor_share"] > 5 * mask_of(found).mean()
    assert "Why (LIME)" in (tmp_path / "report.html").read_text()


def test_a_bad_file_does_not_stop_a_folder(cli, picture, brain_file, tmp_path):
    for name in ("a.png", "b.png"):
        PIL.Image.fromarray(picture).save(tmp_path / name)
    (tmp_path / "broken.jpg").write_bytes(b"no picture")
    for _ in range(2):
        finished = cli("tumor", tmp_path, "-o", tmp_path / "out")
        assert finished.status == 1
        assert "broken.jpg cannot be read" in finished.err
    assert sorted(x.parent.name for x in tmp_path.glob("out/*/tumor.json")) == ["a", "b"]
    assert "use `brainlens glioma`" in cli("tumor", brain_file, "-o", tmp_path / "out").err
    assert (
        "takes pictures" in cli("tumor", tmp_path, "-o", tmp_path / "out", "--model", "glioma").err
    )


def test_an_erased_mask_means_no_tumor(found, picture, tmp_path):
    found.save(tmp_path)
    PIL.Image.fromarray(picture * 0).save(tmp_path / "tumor_mask.png")
    measured = found.save(tmp_path).measurements
    assert (measured["type"], measured["boxes"], measured["probabilities"]) == ("none", [], None)


def test_real_slices_of_each_type(real_data, tmp_path):
    source = real_data / "tumor-slices"
    header, *rows = (source / "cases.csv").read_text().splitlines()
    rows = [row for row in rows if ",val," in row][::6]
    for file in (name for row in rows for name in row.split(",")[3:5]):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        shutil.copy(source / file, tmp_path / file)
    (tmp_path / "cases.csv").write_text("\n".join([header, *rows]))
    scores = brainlens.evaluate("tumor", tmp_path, split="val")["scores"]
    assert scores["accuracy"] > 0.8
    assert scores["mask_dice"] > 0.65
