"""The web page: its guards, and the whole path in a real browser."""

import json
import os
import signal
import socket
import subprocess
import sys
import zipfile

import numpy as np
import psutil
import pytest
from builders import PATIENT, blank, write_dicom, write_scan_as_dicom, write_zip
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from brainlens.web.app import make_app
from brainlens.web.uploads import Upload

SLOW_MS = 120_000


@pytest.fixture
def client(tmp_path):
    app = make_app(tmp_path / "kept", 8123, limit_bytes=1000)
    with TestClient(app, "http://127.0.0.1:8123") as client:
        yield client


def stored(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:8123"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:9999"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_hosts_and_origins_are_refused(client, headers):
    key = client.post("/uploads", headers={"Origin": "http://127.0.0.1:8123"}).json()["key"]
    assert client.post("/uploads", headers=headers).status_code == 403
    assert client.get(f"/uploads/{key}", headers=headers).status_code == 403


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{}/x", "..\\x", "C:x", ""])
def test_a_name_cannot_lead_out_of_the_upload(client, tmp_path, name):
    key, name = client.post("/uploads").json()["key"], name.format(tmp_path)
    assert client.put(f"/uploads/{key}/files", params={"name": name}).status_code == 400
    assert not stored(tmp_path)


def test_an_upload_past_the_limit_is_refused_and_deleted(client, tmp_path):
    assert client.post("/uploads?size=1001").status_code == 413
    key = client.post("/uploads").json()["key"]
    assert client.put(f"/uploads/{key}/files?name=a", content=bytes(600)).is_success
    assert "same name" in client.put(f"/uploads/{key}/files?name=a", content=b"b").text
    assert [path.read_bytes() for path in stored(tmp_path)] == [bytes(600)]
    unannounced = iter([bytes(300)] * 2)
    assert client.put(f"/uploads/{key}/files?name=b", content=unannounced).status_code == 413
    assert not stored(tmp_path)


def test_an_upload_without_scans_is_told_so(client):
    key = client.post("/uploads").json()["key"]
    client.put(f"/uploads/{key}/files?name=notes.txt", content=b"x")
    assert "The upload holds no DICOM" in client.post(f"/uploads/{key}/plan", json={}).text


def test_a_second_plan_sorts_no_dicom_again(tmp_path, monkeypatch):
    upload = Upload(tmp_path, 10**6, jobs=1)
    write_dicom(tmp_path / "scans", np.ones((4, 4, 3)), np.eye(4))
    first = upload.plan({}, together=False)
    monkeypatch.setattr("brainlens.cohort.run.open_workers", lambda *_, **__: pytest.fail("again"))
    assert upload.plan({}, together=False) == first


def test_a_taken_port_gets_a_clear_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        finished = cli("serve", "--no-browser", "--port", taken.getsockname()[1])
    assert (finished.status, "--port" in finished.err) == (2, True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address and its temporary folder, where a killed server has left a scan."""
    scratch = tmp_path_factory.mktemp("server")
    left = blank(scratch / "brainlens-web-killed" / "scan.nii")
    left.with_name("in-use.lock").touch()
    command = [sys.executable, "-m", "brainlens", "serve", "--port", "0", "--no-browser", "-j", "1"]
    settings = os.environ | {"TMPDIR": str(scratch)}
    with psutil.Popen(command, env=settings, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stderr.readline().split()[3]
            assert [x.laddr.ip for x in process.net_connections()] == ["127.0.0.1"]
            assert not left.exists()
            yield address, scratch
        finally:
            process.send_signal(signal.SIGTERM)
        assert not process.stderr.read()
    assert os.name == "nt" or not list(scratch.iterdir())


@pytest.fixture
def page(browser, server):
    page, problems = browser.new_page(), []
    page.set_default_timeout(SLOW_MS)
    expect.set_options(timeout=SLOW_MS)
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type != "error" or problems.append(message.text))
    page.on("request", lambda r: r.url.startswith((server[0], "data:")) or problems.append(r.url))
    page.goto(server[0])
    yield page
    page.close()
    assert not problems


def test_from_a_hospital_zip_to_the_results(page, server, study, tmp_path):
    inside = tmp_path / "in" / "Testperson"
    write_scan_as_dicom(inside, study["flair"], "<b>research</b> 7", 2)
    write_dicom(inside, np.ones((20, 20, 3)), np.eye(4), "t2_tse", 3)
    page.set_input_files("#files", write_zip(tmp_path / "Testperson.zip", tmp_path / "in"))
    expect(page.locator(".study")).to_contain_text("No task suits")
    expect(page.locator(".study")).to_contain_text("<b>research</b> 7")
    expect(page.get_by_label("Sequence of series 3")).to_have_value("T2")
    page.get_by_label("Sequence of series 2").select_option("FLAIR")
    expect(page.locator(".study .remark").first).to_have_text("To measure: glioma")
    page.get_by_label("Sequence of series 3").select_option("")
    page.get_by_role("button", name="Measure").click()
    expect(page.locator("#doing")).to_have_text("Measuring")
    page.wait_for_selector("#download:visible")
    page.reload()
    report = page.frame_locator("#report").locator("body")
    expect(report).to_contain_text("Whole tumor")
    assert not list(server[1].rglob("Testperson*"))
    with page.expect_download() as download:
        page.get_by_text("Download the results").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("glioma.json"))
        whole_ml = json.loads(archive.read(name))["measurements"]["whole_tumor_ml"]
        shown = str(archive.namelist()) + archive.read("measurements.csv").decode() + page.content()
    expect(report).to_contain_text(f"{whole_ml:.1f}")
    assert whole_ml > 20
    assert not [x for x in ("Testperson", *PATIENT.values()) if x in shown]
    key = page.request.get(page.locator("#who").evaluate("link => link.href"))
    assert PATIENT["PatientID"] in key.text()
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        page.get_by_text("Delete and start over").click()
    assert not list(server[1].rglob("*.nii.gz"))


def test_a_folder_and_dropped_files(page, tmp_path):
    for name in ("p1/T1.nii", "p2/FLAIR.nii"):
        blank(tmp_path / "größe 脑" / name)
    page.set_input_files("#folder", tmp_path / "größe 脑")
    expect(page.locator(".study h3")).to_have_text(["p1", "p2"])
    page.get_by_text("Delete and start over").click()
    dropped = page.evaluate_handle(
        """() => {
            const transfer = new DataTransfer();
            ["a_T1.nii", "b_FLAIR.nii"].forEach((x) => transfer.items.add(new File([x], x)));
            return transfer;
        }"""
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
    expect(page.locator(".study h3")).to_have_text(["a", "b"])
    page.get_by_label("all of one patient").check()
    expect(page.locator(".study h3")).to_have_text(["study"])


def test_a_dropped_connection_loses_no_run(page, tmp_path):
    page.set_input_files("#files", blank(tmp_path / "p1_T1.nii"))
    page.evaluate(
        """() => {
            const real = window.fetch;
            window.fetch = (url, options) => {
                if (options.method !== "GET") return real(url, options);
                window.fetch = real;
                return Promise.reject(new TypeError("Failed to fetch"));
            };
        }"""
    )
    page.get_by_role("button", name="Measure").click()
    expect(page.locator("#error")).to_contain_text("Trying again")
    page.wait_for_selector("#download:visible")
    expect(page.locator("#error")).to_be_hidden()
