import json
import shutil

import numpy as np
import PIL.Image
import pytest
from builders import slice_picture
from scipy.spatial import distance
from subjects import mask_of

import brainlens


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
