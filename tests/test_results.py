import json
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from builders import blank, like, read_rows, save, save_study

import brainlens
from brainlens.methods.registry import run_on_study


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def erase_front_of_left_hippocampus(folder):
    path = folder / "hippocampus_dseg.nii.gz"
    mask = nibabel.load(path)
    data = np.asarray(mask.dataobj).copy()
    data[:80, 95:] = 0
    nibabel.save(nibabel.Nifti1Image(data, mask.affine, mask.header), path)
    return (data == 1).sum() * np.prod(mask.header.get_zooms()) / 1000


def test_the_files_of_a_case(cli, brain_file, measured, tmp_path):
    assert cli("anatomy", brain_file, "-o", tmp_path).status == 0
    record = json.loads((tmp_path / "brain" / "anatomy.json").read_text())
    assert (record["format"], record["task"]) == (1, "anatomy")
    assert record["quality"] == {"verdict": "pass", "reasons": [], "forced": False}
    assert record["measurements"] == measured.measurements
    row = read_rows(tmp_path)["brain"]
    assert float(row["brain_ml"]) == measured.measurements["brain_ml"]
    assert row["intracranial_ml"] == ""
    names = (tmp_path / "brain" / "tissue_dseg.tsv").read_text()
    assert names == "index\tname\n1\tGray matter\n2\tWhite matter\n3\tCSF\n"


def test_exit_status_and_one_bad_input(cli, tmp_path):
    assert cli("anatomy", tmp_path / "absent.nii", "-o", tmp_path / "out").status == 2
    finished = cli(
        "anatomy", tmp_path / "absent.nii", blank(tmp_path / "a.nii"), "-o", tmp_path / "out"
    )
    assert finished.status == 1
    assert "absent.nii does not exist" in finished.err
    assert read_rows(tmp_path / "out")["a"]["verdict"] == "fail"


def test_a_table_that_the_user_changed_is_kept(cli, tmp_path):
    out = tmp_path / "out"
    for value in (1, 2):
        cli("anatomy", blank(tmp_path / f"{value}.nii", value), "-o", out)
    (out / "measurements.csv").write_text("case,age\n1,63\n")
    cli("anatomy", tmp_path / "1.nii", "-o", out)
    assert [path.read_text() for path in out.glob("*.kept*")] == ["case,age\n1,63\n"]
    assert list(read_rows(out)) == ["1", "2"]


def test_a_corrected_mask_is_measured_and_kept(cli, brain_file, measured, tmp_path):
    folder = tmp_path / "brain"
    measured.save(folder)
    left_ml = erase_front_of_left_hippocampus(folder)
    corrected = (folder / "hippocampus_dseg.nii.gz").read_bytes()
    assert not cli("anatomy", brain_file, "-o", tmp_path).status
    again = measured.save(folder)
    assert again.measurements["hippocampus_left_ml"] == pytest.approx(left_ml, abs=1e-3)
    assert left_ml < 0.8 * measured.measurements["hippocampus_left_ml"]
    for untouched in ("brain_ml", "hippocampus_right_ml"):
        assert again.measurements[untouched] == measured.measurements[untouched]
    assert (folder / "hippocampus_dseg.nii.gz").read_bytes() == corrected
    assert read_rows(tmp_path)["brain"]["edited"] == "True"
    assert "was corrected by the user" in (folder / "report.html").read_text()


def test_a_correction_is_not_pinned_on_a_changed_file(cli, brain_file, tmp_path):
    scan, out = shutil.copy(brain_file, tmp_path), tmp_path / "out"
    cli("anatomy", scan, "-o", out)
    erase_front_of_left_hippocampus(out / "brain")
    before = contents(out / "brain")
    cli("anatomy", blank(Path(scan)), "-o", out)
    assert contents(out / "brain") == before
    assert read_rows(out)["brain_2"]["verdict"] == "fail"


def test_force_is_marked_everywhere_and_can_be_undone(cli, brain, tmp_path):
    scan, out = tmp_path / "cut.nii", tmp_path / "out"
    nibabel.save(like(brain, brain.dataobj[:, :, :115]), scan)
    finished = cli("anatomy", scan, "-o", out, "--force")
    assert finished.status == 1
    assert "by force" in finished.out
    assert (read_rows(out)["cut"]["verdict"], read_rows(out)["cut"]["forced"]) == ("fail", "True")
    assert float(read_rows(out)["cut"]["brain_ml"]) > 500
    assert "forced" in (out / "cut" / "report.html").read_text()
    cli("anatomy", scan, "-o", out)
    assert read_rows(out)["cut"]["brain_ml"] == ""
    assert contents(out / "cut").keys() == {"anatomy.json", "report.html"}


def test_two_tasks_share_one_report_and_one_row(cli, brain_file, measured, tmp_path):
    measured.save(tmp_path / "brain")
    assert cli("predict", "anatomy", brain_file, "-o", tmp_path).status == 0
    page = (tmp_path / "brain" / "report.html").read_text()
    assert page.count('<div class="viewer"') == 2
    row = read_rows(tmp_path)["brain"]
    assert float(row["gray_ml"]) == pytest.approx(float(row["gray_matter_ml"]), abs=0.01)


def test_the_tissues_of_a_prediction_are_saved_and_not_measured(study, tmp_path, monkeypatch):
    def with_tissues(model, surveyed):
        tissues = surveyed.brain.with_data((surveyed.brain.data > 0.5) * np.uint8(2))
        return replace(run_on_study(model, surveyed), tissues=tissues)

    monkeypatch.setattr("brainlens.tasks.predict.run_on_study", with_tissues)
    folder = save_study(tmp_path / "in", {"t1c": study["t1c"]})
    result = brainlens.predict("glioma", folder).save(tmp_path / "out")
    mask = result.mask("predict_tissue")
    assert (mask.shape, np.unique(mask.dataobj).tolist()) == (study["t1c"].shape, [0, 2])
    save(tmp_path / "out" / "predict_tissue_dseg.nii.gz", np.full(mask.shape, 3.0), mask.affine)
    again = result.save(tmp_path / "out")
    assert again.to_dict()["edited"]
    assert again.measurements == result.measurements
