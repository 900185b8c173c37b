import csv
import errno
import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from builders import like, save

import brainlens


def table(out):
    with (out / "measurements.csv").open(encoding="utf-8") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def blank(path, value=1):
    return save(path, np.full((50, 50, 50), value, np.uint8))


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
    row = table(tmp_path)["brain"]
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
    assert table(tmp_path / "out")["a"]["verdict"] == "fail"


def test_inputs_with_one_name_never_overwrite_each_other(cli, tmp_path):
    paths = [blank(tmp_path / str(value) / "größe 脑.nii", value) for value in (1, 2, 3)]
    out = tmp_path / "out"
    cli("anatomy", tmp_path / "[12]" / "*.nii", "-o", out)
    for path in (paths[2], blank(tmp_path / "größe 脑.nii", 4), paths[1]):
        cli("anatomy", path, "-o", out)
    assert list(table(out)) == ["1_größe 脑", "2_größe 脑", "größe 脑", "größe 脑_2"]
    records = [json.loads((out / case / "anatomy.json").read_bytes()) for case in table(out)]
    assert len({record["inputs"]["t1"]["sha256"] for record in records}) == 4
    with pytest.raises(brainlens.InputError, match="another scan"):
        brainlens.anatomy(paths[1]).save(out / "größe 脑")


def test_a_table_that_the_user_changed_is_kept(cli, tmp_path):
    out = tmp_path / "out"
    for value in (1, 2):
        cli("anatomy", blank(tmp_path / f"{value}.nii", value), "-o", out)
    (out / "measurements.csv").write_text("case,age\n1,63\n")
    cli("anatomy", tmp_path / "1.nii", "-o", out)
    assert [path.read_text() for path in out.glob("*.kept*")] == ["case,age\n1,63\n"]
    assert list(table(out)) == ["1", "2"]


def test_names_stay_text(cli, tmp_path):
    cli(
        "anatomy",
        blank(tmp_path / "=1+1.nii"),
        blank(tmp_path / "a&lt;'.nii"),
        "-o",
        tmp_path / "out",
    )
    assert "'=1+1" in table(tmp_path / "out")
    page = (tmp_path / "out" / "a&lt;'" / "report.html").read_text()
    assert "a&amp;lt;&#39;" in page
    assert "a&lt;'" not in page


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
    assert table(tmp_path)["brain"]["edited"] == "True"
    assert "was corrected by the user" in (folder / "report.html").read_text()


def test_a_correction_is_not_pinned_on_a_changed_file(cli, brain_file, tmp_path):
    scan, out = shutil.copy(brain_file, tmp_path), tmp_path / "out"
    cli("anatomy", scan, "-o", out)
    erase_front_of_left_hippocampus(out / "brain")
    before = contents(out / "brain")
    cli("anatomy", blank(Path(scan)), "-o", out)
    assert contents(out / "brain") == before
    assert table(out)["brain_2"]["verdict"] == "fail"


def test_force_is_marked_everywhere_and_can_be_undone(cli, brain, tmp_path):
    scan, out = tmp_path / "cut.nii", tmp_path / "out"
    nibabel.save(like(brain, brain.dataobj[:, :, :115]), scan)
    finished = cli("anatomy", scan, "-o", out, "--force")
    assert finished.status == 1
    assert "by force" in finished.out
    assert (table(out)["cut"]["verdict"], table(out)["cut"]["forced"]) == ("fail", "True")
    assert float(table(out)["cut"]["brain_ml"]) > 500
    assert "forced" in (out / "cut" / "report.html").read_text()
    cli("anatomy", scan, "-o", out)
    assert table(out)["cut"]["brain_ml"] == ""
    assert contents(out / "cut").keys() == {"anatomy.json", "report.html"}


def test_a_full_disk_leaves_no_half_result(measured, tmp_path, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        write(path, data[:100])
        if "hippocampus" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="hippocampus_dseg"):
        measured.save(tmp_path)
    assert not contents(tmp_path)


def test_an_unwritable_table_is_named_and_the_results_are_kept(cli, tmp_path):
    (tmp_path / "out" / "measurements.csv").mkdir(parents=True)
    finished = cli("anatomy", blank(tmp_path / "a.nii"), "-o", tmp_path / "out")
    assert "measurements.csv cannot be written" in finished.err
    assert (tmp_path / "out" / "a" / "anatomy.json").exists()


def test_two_tasks_share_one_report_and_one_row(cli, brain_file, measured, tmp_path):
    measured.save(tmp_path / "brain")
    assert cli("predict", "anatomy", brain_file, "-o", tmp_path).status == 0
    page = (tmp_path / "brain" / "report.html").read_text()
    assert page.count('<div class="viewer"') == 2
    row = table(tmp_path)["brain"]
    assert float(row["gray_ml"]) == pytest.approx(float(row["gray_matter_ml"]), abs=0.01)
