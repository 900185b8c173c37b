"""The report, in a real browser."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from brainlens.image.image import Image
from brainlens.results.report import render_report

PIXELS = """canvas => [...canvas.getContext("2d").getImageData(0, 0, 720, 720).data]
    .filter((_, i) => i % 16 < 3 && Math.floor(i / 2880) % 4 == 0)"""


@pytest.fixture
def show(browser, tmp_path):
    page = browser.new_page(offline=True)
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type != "error" or problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or problems.append(r.url))

    def open_report(result):
        (tmp_path / "report.html").write_text(render_report(result, "case"), "utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not problems


def pixels(page, plane):
    return np.reshape(page.locator("canvas").nth(plane).evaluate(PIXELS), (180, 180, 3))


def pink(picture):
    return (picture[..., 0] - picture[..., 1] > 60) & (picture[..., 2] > picture[..., 1])


def test_it_says_what_a_reader_needs(show, measured):
    text = show(measured).inner_text("body")
    for expected in ("Research use only", "Quality: pass", "NON-COMMERCIAL", "FreeSurfer"):
        assert expected in text
    assert re.search(
        rf"Left hippocampus\s+{measured.measurements['hippocampus_left_ml']:.2f}\s+mL", text
    )
    assert re.search(r"Intracranial volume\s+not assessed", text)


@pytest.mark.parametrize("plane", [0, 1])
def test_the_left_hippocampus_is_drawn_beside_the_l(show, measured, plane):
    page = show(measured)
    figure = page.locator("figure").nth(plane)
    mark, canvas = figure.get_by_text("L", exact=True).bounding_box(), figure.bounding_box()
    columns = np.argwhere(pink(pixels(page, plane)))[:, 1]
    assert mark["x"] > canvas["x"] + canvas["width"] / 2
    assert columns.size > 20
    assert columns.min() > 90


def test_overlays_toggle_and_slices_scroll(show, measured):
    page = show(measured)
    page.get_by_label("Left hippocampus").uncheck()
    before = pixels(page, 0)
    assert not pink(before).any()
    slider = page.get_by_label("Axial slice")
    start = int(slider.input_value())
    page.locator("canvas").first.hover()
    page.mouse.wheel(0, -100)
    page.wait_for_function(f"() => document.querySelector('figure input').value == {start + 1}")
    assert not np.array_equal(pixels(page, 0), before)
    page.locator("canvas").nth(1).click(position={"x": 180, "y": 80})
    assert int(slider.input_value()) > start + 30


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_it_prints_on_one_page(show, measured, paper):
    assert len(re.findall(rb"/Type\s*/Page\b", show(measured).pdf(format=paper))) == 1


def test_what_is_far_from_the_brain_is_left_out(show, measured):
    scan = measured.scans["t1"]
    filled = np.where(scan.image.data > 0, scan.image.data, scan.image.data.max())
    page = show(
        replace(measured, scans={"t1": replace(scan, image=Image(filled, scan.image.affine))})
    )
    face = pixels(page, 2)[135:150, 10:30]
    assert face.max() < 20


def test_a_notebook_shows_the_report(measured):
    assert "Research use only" in html.unescape(measured._repr_html_())
