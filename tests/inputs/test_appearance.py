"""Heads that look different measure the same, and what is no whole head gets no numbers."""

import re

import numpy as np
import pytest
from builders import like, with_skull
from scipy import ndimage

import brainlens


def holed(data):
    data = np.where(data == 0, np.nan, data * 1e6)
    data[tuple(size // 2 for size in data.shape)] = np.inf
    return data


INTENSITIES = {"nan, inf and huge": holed, "negative": lambda a: -a - 5000}


@pytest.mark.parametrize("kind", INTENSITIES)
def test_untidy_intensities_change_nothing(subject, tmp_path, kind):
    def untidy(scan):
        # An ADC has a unit, so its zero cannot move.
        keeps_zero = kind == "negative" and scan is subject.scans.get("adc")
        return like(scan, (np.negative if keeps_zero else INTENSITIES[kind])(scan.get_fdata()))

    result = subject.measure_changed(untidy, tmp_path)
    assert subject.volumes(result) == pytest.approx(subject.volumes(subject.clean), rel=5e-3)


def test_tilt_and_shading_change_little(subject, tmp_path):
    def tilted(scan):
        data = ndimage.rotate(scan.dataobj, 25, axes=(1, 2), order=1)
        return like(scan, data * np.linspace(0.6, 1.4, len(data))[:, None, None])

    found, rel = (
        subject.measure_changed(tilted, tmp_path),
        0.04 if subject.task == "anatomy" else 0.1,
    )
    assert subject.volumes(found) == pytest.approx(subject.volumes(subject.clean), rel=rel)


def test_a_skull_a_long_neck_and_defacing_change_little(subject, tmp_path):
    def whole_head(scan):
        head = with_skull(scan)[0].get_fdata()
        per_mm = 1 / scan.header.get_zooms()[0]
        head[:, -int(25 * per_mm) :, : int(35 * per_mm)] = 0
        across = np.hypot(*(np.indices(head.shape[:2]).T - np.array(head.shape[:2]) / 2).T)
        neck = (across < 50 * per_mm) * np.median(head[head > 0])
        return like(scan, np.dstack([*[neck] * int(90 * per_mm), head]))

    found, rel = (
        subject.measure_changed(whole_head, tmp_path),
        0.04 if subject.task == "anatomy" else 0.1,
    )
    assert subject.volumes(found) == pytest.approx(subject.volumes(subject.clean), rel=rel)
    if subject.task == "anatomy":
        inside_ml = with_skull(subject.scans["t1"])[1]
        assert found.measurements["intracranial_ml"] == pytest.approx(inside_ml, rel=0.07)


def phantom(data):
    offsets = np.moveaxis(np.indices(data.shape), 0, -1) / data.shape - 0.5
    radius = np.linalg.norm(offsets / [0.45, 0.45, 0.42], axis=-1)
    return np.select([radius < 0.25, radius < 0.8, radius < 1], [30, 100, 65]) * data.mean()


# Each way to spoil a scan, and words of which the reason has one.
SPOILED = {
    "noise": (lambda a: np.random.default_rng(0).random(a.shape), "noise"),
    "blank": (lambda a: a * 0 + 7, "blank"),
    "phantom": (phantom, "brain|Judged from the image|no ADC"),
    "half": (lambda a: a[: len(a) // 2], "missing"),
    "upside down": (lambda a: a[:, :, ::-1], "flipped"),
    "one slice": (lambda a: a[:, :, 40:41], "no whole head"),
}


def assert_refused(result, reason, folder):
    result.save(folder)
    assert result.quality.verdict == "fail"
    assert re.search(reason, " ".join(result.quality.reasons)), result.quality
    assert set(result.measurements.values()) == {None}
    assert {path.name for path in folder.iterdir()} == {f"{result.task}.json", "report.html"}


@pytest.mark.parametrize("kind", SPOILED)
def test_what_cannot_be_judged_gets_no_numbers(subject, tmp_path, kind):
    spoil, reason = SPOILED[kind]
    result = subject.measure_changed(lambda scan: like(scan, spoil(scan.get_fdata())), tmp_path)
    assert_refused(result, reason, tmp_path / "out")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda a: (a > 0) * (1.3 * a.max() - a), "not a T1"),
        (lambda a: a[:, :, :130], "missing"),
        (lambda a: a * (np.arange(a.shape[1]) < 105)[:, None], "missing"),
    ],
)
def test_anatomy_refuses_a_t2_and_a_cut_brain(brain, tmp_path, spoil, reason):
    assert_refused(brainlens.anatomy(like(brain, spoil(brain.get_fdata()))), reason, tmp_path)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda s: {"t1c": s["t1c"], "flair": s["t2"]}, "this is a T2"),
        (lambda s: {"t1c": s["flair"], "flair": s["flair"]}, "same image"),
        (lambda s: s | {"t2": like(s["t2"], SPOILED["noise"][0](s["t2"]))}, "noise"),
        (lambda s: {"flair": like(s["flair"], s["flair"].get_fdata() > 0)}, "No brain"),
    ],
)
def test_glioma_refuses_one_wrong_sequence(study, tmp_path, spoil, reason):
    assert_refused(brainlens.glioma(**spoil(study)), reason, tmp_path)
