import json
import os
import shutil
import subprocess
import sys
import time

import nibabel
import numpy as np
import PIL.Image
import psutil
import pytest
from builders import (
    PATIENT,
    all_text,
    blank,
    read_rows,
    save,
    save_study,
    write_dicom,
    write_scan_as_dicom,
    write_zip,
)
from distributed import Client, LocalCluster
from strokes import at_b, stroke_study

import brainlens
from brainlens.cohort.names import order_by_name
from brainlens.cohort.page import write_page
from brainlens.cohort.tables import participant_facts
from brainlens.cohort.workers import open_workers
from brainlens.models.model import shipped_model
from brainlens.results.table import Row

TINY = np.ones((4, 4, 3))


def plan(root, **options):
    """Each case's tasks, or for a comparison its visits."""
    cohort = brainlens.run(root, root.parent / "planned", dry_run=True, **options)
    assert not (root.parent / "planned").exists()
    return {x.name: [visit.name for visit in x.visits] or list(x.tasks) for x in cohort.cases}


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def redone(root, out, **options):
    cohort = brainlens.run(root, out, jobs=1, **options)
    return {name: tasks for name, tasks in cohort.todo.items() if tasks}


@pytest.fixture
def in_process(monkeypatch):
    """Most tests are not about workers, and each worker takes a second to start."""
    from brainlens.threads import thread_pool

    monkeypatch.setattr("brainlens.cohort.run.open_workers", lambda *_, **__: thread_pool(1))


BOTH = ["anatomy", "glioma"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a.nii", "b.nii.gz", "b_mask.nii"], {"a": ["anatomy"], "b": ["anatomy"]}),
        (["x_0000.nii", "x_0001.nii"], {"x_0000": ["anatomy"], "x_0001": ["anatomy"]}),
        (["T1_p1.nii", "FLAIR_p2.nii"], {"p1": ["anatomy"], "p2": ["glioma"]}),
        (["HGG/B_1/B_1_t1.nii", "HGG/B_1/B_1_flair.nii", "HGG/B_1/B_1_seg.nii"], {"B_1": BOTH}),
        (["T1/p1.nii", "FLAIR/p1.nii", "masks/p1.nii"], {"p1": BOTH}),
        (["p1/t1_mprage_sag.nii", "p1/ax_flair.nii", "p1/swi.nii", "p1/qc.png"], {"p1": BOTH}),
        (["a/p1/T1.nii", "b/p1/FLAIR.nii"], {"a_p1": ["anatomy"], "b_p1": ["glioma"]}),
        (["FS/T1.nii", "KM/FLAIR.nii"], {"FS": ["anatomy"], "KM": ["glioma"]}),
        (
            [f"sub-{x}/anat/sub-{x}_T1w.nii" for x in ("TP01", "TP02", "20100112")],
            {f"sub-{x}": ["anatomy"] for x in ("TP01", "TP02", "20100112")},
        ),
        (["one.png", "one_mask.png", "derivatives/T1.nii"], {"one": ["tumor"]}),
        (
            ["controls/2024-01-31/T1.nii", "controls/2024-02-05/T1.nii"],
            {"2024-01-31": ["anatomy"], "2024-02-05": ["anatomy"]},
        ),
        (
            ["p1/visit10/T1.nii", "p1/visit9/T1.nii"],
            {"p1_visit9": ["anatomy"], "p1_visit10": ["anatomy"]}
            | {"p1_anatomy_change": ["p1_visit9", "p1_visit10"]},
        ),
        (
            [f"BraTS-GLI-00001-00{n}/BraTS-GLI-00001-00{n}-t2f.nii" for n in (0, 1)],
            {f"BraTS-GLI-00001_00{n}": ["glioma"] for n in (0, 1)}
            | {"BraTS-GLI-00001_glioma_change": ["BraTS-GLI-00001_000", "BraTS-GLI-00001_001"]},
        ),
    ],
)
def test_files_are_grouped_by_their_names(tmp_path, files, expected):
    assert plan(touch(tmp_path / "in", *files)) == expected
    assert plan(write_zip(tmp_path / "in.zip", tmp_path / "in")) == expected


def studies_of(tmp_path, names, **options):
    """Each patient's studies, each as the numbers of its files among `names`."""
    names = [f"{name}.nii" for name in names.split()]
    root = touch(tmp_path / "in", *names)
    cohort, found = brainlens.run(root, tmp_path / "out", dry_run=True, **options), {}
    for case in (case for case in cohort.cases if not case.visits):
        numbers = sorted(names.index(str(one.path)) for one in case.series)
        found.setdefault(case.subject, []).append("".join(map(str, numbers)))
    return " | ".join(sorted(" ".join(sorted(x)) for x in found.values())), cohort.cases


@pytest.mark.parametrize(
    ("names", "expected", "doubted"),
    [
        ("p1/pre/T1 p1/post/FLAIR p2/pre/T1", "0 1 | 2", False),
        ("p1_pre_treatment_T1 p1_post_treatment_T1", "0 1", False),
        ("p1/T1_pre p1/T1_post p1/FLAIR", "012", False),
        ("p1/pre_contrast/T1 p1/post_contrast/T1", "01", False),
        ("p1/TP01/T1 p1/TP02/p1_TP02_T1", "0 1", False),
        ("TP01/T1 TP02/T1", "0 | 1", True),
        ("site1/FU01_T1 site1/FU02_T1", "0 | 1", True),
        ("TP01/visit1/T1 TP01/visit2/T1 TP02/visit3/T1", "0 1 | 2", True),
        ("2024/2024-01-31/T1 2024/2024-02-05/T1", "0 | 1", True),
        ("2024-01-31/001/T1 2024-02-05/001/T1", "0 | 1", True),
        ("FS_T1 KM_FLAIR", "0 | 1", True),
        ("p1/SE_T1 p1/FS_FLAIR", "01", False),
        ("1/1/2/T1 1/2/1/FLAIR", "0 | 1", False),
        ("imagesTr/c1_T1 imagesTs/c1_FLAIR", "0 | 1", False),
        ("p1/T1/mprage p1/T1/flair p1/T2/dwi", "01 | 2", False),
        ("p1/T1/t1c p1/T2/flair p1/DWI/adc", "012", False),
    ],
)
def test_no_names_join_two_patients_or_two_visits(tmp_path, names, expected, doubted):
    found, cases = studies_of(tmp_path, names)
    assert found == expected
    assert not any(case.problem for case in cases)
    assert ("may stand for a patient" in str(cases[0].doubts)) == doubted


@pytest.mark.usefixtures("in_process")
def test_a_run_says_how_it_has_read_pre_and_post(tmp_path, caplog):
    cohort = brainlens.run(
        touch(tmp_path / "in", "p/pre/T1.nii", "p/post/T1.nii"), tmp_path / "out"
    )
    assert [visit.name for visit in cohort.cases[-1].visits] == ["p_pre", "p_post"]
    assert caplog.text.count("pre and post are taken for visits") == 1


def test_scans_that_were_kept_apart_become_visits_of_a_given_subject(tmp_path):
    root = touch(tmp_path / "in", "TP02/T1.nii", "TP01/T1.nii")
    rows = {str(file): {"sequence": "T1", "subject": "p"} for file in root.rglob("*.nii")}
    assert plan(root, series=rows)["p_anatomy_change"] == ["p_TP01", "p_TP02"]


@pytest.mark.parametrize(
    ("names", "days", "cause"),
    [
        (["p1_pre_T1", "p1_post_T1"], ["01-31", "01-31"], "two visits, or contrast agent"),
        (["p1_T1", "p1_FLAIR"], ["01-31", "06-01"], "different dates"),
    ],
)
def test_a_study_that_may_be_two_waits_for_its_sessions(tmp_path, names, days, cause):
    root = touch(tmp_path / "in", *(f"{name}.nii" for name in names))
    for name, day in zip(names, days, strict=True):
        (root / f"{name}.json").write_text(json.dumps({"AcquisitionDateTime": f"2024-{day}T09"}))
    (row,) = brainlens.run(root, tmp_path / "out").rows
    assert (row.standing, cause in row.reasons[0], row.records) == ("error", True, {})
    rows = {str(root / f"{x}.nii"): {"sequence": "T1", "session": "1"} for x in names}
    assert plan(root, series=rows) == {"p1_1": ["anatomy"]}


def test_only_the_tasks_that_were_asked_for_are_compared(tmp_path):
    root = touch(tmp_path / "in", *(f"p/visit{n}/{x}.nii" for n in (1, 2) for x in ("T1", "FLAIR")))
    assert list(plan(root, tasks="glioma,compare")) == ["p_visit1", "p_visit2", "p_glioma_change"]


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (["ses-post", "ses-pre"], [1, 0]),
        (["ses-m12", "ses-baseline", "ses-m6"], [1, 2, 0]),
        (["week8", "month1"], None),
        (["ses-20240131", "ses-20240131_2", "ses-20240601"], None),
        (["31.01.2024", "05.02.2024"], None),
        (["ses-31012024", "ses-05022024"], None),
        (["year1.5", "year2"], None),
        (["2024-02-05", "2024-01-31"], [1, 0]),
        (["ses-skyra", "ses-prisma"], None),
    ],
)
def test_the_order_of_visits_is_never_guessed(labels, order):
    assert order_by_name(labels) == order


@pytest.mark.usefixtures("in_process")
def test_dicom_is_grouped_by_its_tags_and_not_its_folders(tmp_path):
    anonymous = {"PatientID": "ANON", "PatientName": "Anonymous", "PatientBirthDate": ""}
    studies = [
        {"StudyDate": "20240601"},
        {"StudyDate": "20240131"},
        {"StudyDate": "20240131", "PatientName": "Other^Ann"},
        anonymous,
        anonymous,
    ]
    for number, tags in enumerate(studies, 1):
        files = write_dicom(
            tmp_path / "in",
            TINY,
            np.eye(4),
            "flair",
            number,
            StudyInstanceUID=f"1.{number}",
            **tags,
        )
        (tmp_path / "in" / str(number)).mkdir()
        files[0].rename(tmp_path / "in" / str(number) / "stray")
    found = plan(tmp_path / "in")
    (visits,) = (visits for name, visits in found.items() if name.endswith("_change"))
    assert [name[-8:] for name in visits] == ["20240131", "20240601"]
    assert (len(found), len({name.split("_")[0] for name in found})) == (6, 4)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("word", ["DE-IDENTIFIED", "Anonymous_Patient", "REDACTED"])
def test_an_anonymizers_word_joins_no_patients(tmp_path, word):
    for n in (1, 2):
        tags = {"PatientID": word, "PatientName": word, "StudyDate": f"2024010{n}"}
        write_dicom(tmp_path / "in", TINY, np.eye(4), "t1", n, StudyInstanceUID=f"1.{n}", **tags)
    assert len({name.split("_")[0] for name in plan(tmp_path / "in")}) == 2


@pytest.mark.usefixtures("in_process")
def test_a_patients_own_folder_names_no_case(tmp_path):
    root = touch(tmp_path / "Testperson", "T1.nii")
    write_dicom(root / "dicom", TINY, np.eye(4))
    assert "Testperson" not in str(plan(root))


def test_scans_beside_earlier_results_are_found(tmp_path):
    results = ("p1/.measurements.sha256", "p1/T1/report.html", "p1/T1/adc.nii")
    assert plan(touch(tmp_path / "in", "p1/T1.nii", *results)) == {"p1": ["anatomy"]}


def test_a_subject_that_is_only_half_joined_gets_a_warning(tmp_path, caplog):
    root = touch(tmp_path / "in", "p1_T1.nii", "x_FLAIR.nii")
    plan(root, series={str(root / "x_FLAIR.nii"): {"sequence": "FLAIR", "subject": "p1"}})
    assert "p1_2 is kept apart from p1" in caplog.text


def test_columns_that_identify_are_not_joined(tmp_path):
    names = [
        "participant_name",
        "Medical Record Number",
        "patient_dob",
        "birth_weight",
        "site_name",
    ]
    lines = [["participant_id", *names], ["p1", *"abcde"]]
    (tmp_path / "participants.tsv").write_text("\n".join(map("\t".join, lines)))
    assert list(participant_facts(tmp_path, {"p1": ["p1"]})["p1"]) == names[-2:]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names")
@pytest.mark.usefixtures("in_process")
def test_odd_names_links_and_tags_stop_nothing(tmp_path):
    root = touch(tmp_path / "in", "p1_T1.nii")
    (root / "p1_T1.nii").rename(root / os.fsdecode(b"G\xfcl_T1.nii"))
    blank(root / os.fsdecode(b"M\xfcller_T1.nii"))
    (root / "loop").symlink_to("loop")
    write_dicom(root / "dicom", TINY, np.eye(4), InversionTime=[900, 2500])
    assert list(plan(root).values()) == [["anatomy"]] * 3
    redone(root, tmp_path / "out")
    rows = read_rows(tmp_path / "out")
    assert (rows["G_l"]["error"], rows["M_ller"]["error"]) == ("True", "False")


@pytest.fixture(scope="module")
def bids(study, tmp_path_factory):
    """A patient with two visits, one with a blank scan, and one with a cut file."""
    root = tmp_path_factory.mktemp("bids")
    (root / "dataset_description.json").write_text('{"Name": "test", "BIDSVersion": "1.10.0"}')
    (root / "FLAIR.json").write_text('{"Manufacturer": "Acme", "MagneticFieldStrength": 3}')
    table = "participant_id\tMMSE\tz\tname\nsub-01\t29\t-1.5\tTestperson\nsub-02\tn/a\t=1\tOther\n"
    (root / "participants.tsv").write_text(table)
    for session in ("pre", "post"):
        name = f"sub-01/ses-{session}/anat/sub-01_ses-{session}_FLAIR"
        save_study(root, {name: study["flair"]})
    blank(root / "sub-02" / "anat" / "sub-02_T1w.nii.gz")
    touch(root, "sub-03/anat/sub-03_T1w.nii.gz", "sub-03/func/sub-03_task-t1_bold.nii.gz")
    return root


@pytest.fixture(scope="module")
def finished(bids, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    brainlens.run(bids, out, jobs=2)
    return out


@pytest.fixture
def copies(bids, finished, tmp_path, in_process):
    """Both folders have moved, which must change nothing."""
    root, out = shutil.copytree(bids, tmp_path / "in"), shutil.copytree(finished, tmp_path / "out")
    assert redone(root, out) == {"sub-03": ["anatomy"]}
    return root, out


def test_the_table_is_fit_for_a_paper(finished, study):
    rows = read_rows(finished)
    assert list(rows) == [
        "sub-01_ses-post",
        "sub-01_ses-pre",
        "sub-02",
        "sub-03",
        "sub-01_glioma_change",
    ]
    expected = {
        "subject": "sub-01",
        "session": "ses-pre",
        "scanner": "Acme",
        "MMSE": "29",
        "z": "-1.5",
        "whole_tumor_ml": str(
            brainlens.glioma(flair=study["flair"]).measurements["whole_tumor_ml"]
        ),
        "verdict": "pass",
        "brainlens_version": brainlens.__version__,
        "glioma_model_sha256": shipped_model("glioma").sha256,
    }
    assert {name: rows["sub-01_ses-pre"][name] for name in expected} == expected
    assert [rows["sub-02"][x] for x in ("verdict", "error", "MMSE", "z")] == [
        "fail",
        "False",
        "",
        "'=1",
    ]
    assert (rows["sub-03"]["verdict"], rows["sub-03"]["error"]) == ("fail", "True")
    assert "sub-03_T1w.nii.gz cannot be read" in rows["sub-03"]["reasons"]
    visits = json.loads(rows["sub-01_glioma_change"]["visits"])
    assert [visit["name"] for visit in visits] == ["sub-01_ses-pre", "sub-01_ses-post"]
    assert "Testperson" not in all_text(finished)


def test_the_methods_tell_what_was_done(finished):
    paragraph, references, _ = (finished / "methods.txt").read_text().split("\n\n")
    assert "4 MRI studies of 3 subjects" in paragraph
    assert "Glioma regions were segmented in 2 studies" in paragraph
    assert shipped_model("glioma").sha256[:12] in paragraph
    assert "hippocampi" not in paragraph
    assert [line.split()[1] for line in references.splitlines()[1:]] == [
        "Gorgolewski",
        "Ronneberger",
    ]


def test_the_derivatives_pass_the_bids_validator(finished):
    root = finished / "derivatives" / "brainlens"
    copy = root / "sub-01/ses-pre/anat/sub-01_ses-pre_desc-glioma_dseg.nii.gz"
    assert copy.read_bytes() == (finished / "sub-01_ses-pre" / "glioma_dseg.nii.gz").read_bytes()
    assert len(list(root.rglob("*_dseg.nii.gz"))) == 3
    if not (validator := shutil.which("bids-validator-deno")):
        pytest.skip("bids-validator-deno is not on PATH")
    settings = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    checked = subprocess.run([validator, root], capture_output=True, text=True, env=settings)
    assert not checked.returncode, checked.stdout


@pytest.mark.usefixtures("in_process")
def test_a_diffusion_series_and_a_picture_get_their_tasks(brain, picture, tmp_path):
    scans, true = stroke_study(brain)
    root = touch(tmp_path / "in", "dataset_description.json")
    data = np.stack([at_b(scans, 0), at_b(scans, 1000)], -1).astype(np.float32)
    save(root / "sub-1" / "dwi" / "sub-1_dwi.nii.gz", data, scans["dwi"].affine)
    (root / "sub-1" / "dwi" / "sub-1_dwi.bval").write_text("0 1000")
    PIL.Image.fromarray(picture).save(root / "slice.png")
    true_ml = true.sum() * np.prod(scans["dwi"].header.get_zooms()) / 1000
    for given in (root, write_zip(tmp_path / "in.zip", root)):
        out = tmp_path / f"out{given.suffix}"
        rows = brainlens.run(given, out).measurements
        assert rows["sub-1"]["lesion_ml"] == pytest.approx(true_ml, rel=0.25)
        assert rows["slice"]["type"] == "glioma"
        assert list(out.glob("derivatives/*/sub-1/dwi/sub-1_desc-stroke_dseg.nii.gz"))


@pytest.mark.usefixtures("in_process")
def test_a_zipped_bids_set_gives_what_its_folder_does(bids, finished, tmp_path):
    shutil.copytree(bids, tmp_path / "in" / "ds001")
    brainlens.run(write_zip(tmp_path / "ds001.zip", tmp_path / "in"), tmp_path / "out")
    for name in ("subject", "MMSE", "scanner", "whole_tumor_ml", "verdict"):
        zipped, plain = (
            [x[name] for x in read_rows(y).values()] for y in (tmp_path / "out", finished)
        )
        assert zipped == plain
    zipped, plain = (
        {x.relative_to(out) for x in out.glob("derivatives/**/*")}
        for out in (tmp_path / "out", finished)
    )
    assert zipped == plain


def test_a_zips_sessions_are_ordered_by_their_table_and_its_raw_data_passed_over(tmp_path):
    names = [f"sub-1/ses-{x}/anat/sub-1_ses-{x}_T1w.nii" for x in "ab"]
    root = touch(tmp_path / "in", *names, "dataset_description.json", "sourcedata/x_T1.nii")
    table = "session_id\tacq_time\nses-a\t2024-06-01T09:00\nses-b\t2024-01-31T09:00\n"
    (root / "sub-1" / "sub-1_sessions.tsv").write_text(table)
    found = plan(write_zip(tmp_path / "in.zip", root))
    assert found == plan(root)
    assert found["sub-1_anatomy_change"] == ["sub-1_ses-b", "sub-1_ses-a"]


def test_participants_as_a_spreadsheet_has_them(tmp_path, caplog):
    (tmp_path / "participants.tsv").write_text("Participant ID\tz\n1\t-1.5E+00\n")
    assert participant_facts(tmp_path, {"sub-1": ["sub-1"]}) == {"sub-1": {"z": -1.5}}
    assert participant_facts(tmp_path, {"sub-01": ["sub-01"]}) == {"sub-01": {}}
    assert "lists none of the subjects" in caplog.text


@pytest.mark.parametrize(
    ("table", "message"),
    [("id,subject\nx,p1", 'column named "sequence"'), ("sequence,id\nT1,a,x", "more cells")],
)
def test_a_list_of_series_that_would_be_misread_is_refused(tmp_path, table, message):
    (tmp_path / "series.csv").write_text(table)
    with pytest.raises(brainlens.InputError, match=message):
        plan(touch(tmp_path / "in", "T1.nii"), series=tmp_path / "series.csv")


def test_the_page_puts_verdicts_and_outliers_first(tmp_path):
    def row(name, brain_ml, verdict="pass"):
        quality = {"verdict": verdict, "reasons": [], "forced": False}
        record = {"quality": quality, "edited": False, "measurements": {"brain_ml": brain_ml}}
        return Row(name, {"anatomy": record})

    rows = [row(f"usual{n}", 1200.0 + 10 * n) for n in range(9)]
    rows += [row("x small", 600.0), row("y#<b>", 1230.0, "check"), Row("z", {}, errors=["<b>cut"])]
    write_page(tmp_path, rows)
    listed = (tmp_path / "index.html").read_text().partition("<h2>Cases")[2]
    marks = ["&lt;b&gt;cut", '"y%23%3Cb%3E/report.html"', '"x%20small/report.html"', "usual0"]
    assert sorted(marks, key=listed.index) == marks
    assert listed.count("unusually") == listed.count("unusually low") == 1
    assert "<b>" not in listed


def test_a_changed_input_is_redone_and_a_broken_one_has_no_numbers(copies, study):
    root, out = copies
    scan = root / "sub-01/ses-post/anat/sub-01_ses-post_FLAIR.nii.gz"
    scan.write_bytes(b"cut")
    assert redone(root, out).keys() == {"sub-01_ses-post", "sub-01_glioma_change", "sub-03"}
    rows = read_rows(out)
    assert rows["sub-01_ses-post"]["whole_tumor_ml"] == ""
    assert "Fewer than two" in rows["sub-01_glioma_change"]["reasons"]
    assert "Whole tumor" not in (out / "sub-01_ses-post" / "report.html").read_text()
    assert len(list((out / "derivatives").rglob("*_dseg.nii.gz"))) == 1

    save(scan, study["flair"].get_fdata(), study["flair"].affine @ np.diag([1.1, 1, 1, 1]))
    shutil.rmtree(root / "sub-03")
    redone(root, out)
    rows = read_rows(out)
    assert float(rows["sub-01_glioma_change"]["whole_tumor_change_pct"]) == pytest.approx(10, abs=4)
    assert "sub-03" not in rows


def test_a_changed_model_or_a_lost_file_is_redone(copies, tmp_path):
    root, out = copies
    model = shutil.copytree(shipped_model("glioma").folder, tmp_path / "model")
    assert "sub-01_ses-pre" not in redone(root, out, model=model, dry_run=True)
    np.savez(model / "further.npz", weights=np.ones(3))
    assert redone(root, out, model=model, dry_run=True)["sub-01_ses-pre"] == ["glioma"]
    (out / "sub-02" / "report.html").unlink()
    assert redone(root, out, tasks="anatomy").keys() == {"sub-02", "sub-03"}
    assert read_rows(out)["sub-01_ses-pre"]["whole_tumor_ml"]


def test_a_deleted_label_table_does_not_stop_the_run(copies, caplog):
    (copies[1] / "sub-01_ses-pre" / "glioma_dseg.tsv").unlink()
    redone(*copies)
    assert "is not copied" in caplog.text


def test_a_corrected_mask_is_measured_and_never_overwritten(copies):
    root, out = copies
    path = out / "sub-01_ses-post" / "glioma_dseg.nii.gz"
    mask = nibabel.load(path)
    drawn = save(path, np.zeros(mask.shape, np.uint8), mask.affine).read_bytes()
    (derived,) = out.glob("derivatives/**/sub-01_ses-pre_desc-glioma_dseg.nii.gz")
    derived.write_bytes(drawn)
    redone(root, out)
    rows = read_rows(out)
    assert (rows["sub-01_ses-post"]["whole_tumor_ml"], rows["sub-01_ses-post"]["edited"]) == (
        "0.0",
        "True",
    )
    assert rows["sub-01_glioma_change"]["whole_tumor_change_pct"] == "-100.0"
    blank(root / "sub-01/ses-post/anat/sub-01_ses-post_FLAIR.nii.gz")
    redone(root, out)
    assert "corrected for a scan that has changed" in read_rows(out)["sub-01_ses-post"]["reasons"]
    assert path.read_bytes() == derived.read_bytes() == drawn


def test_another_cohort_with_the_same_names_is_kept_apart(copies, tmp_path):
    before = read_rows(copies[1])
    blank(tmp_path / "other" / "sub-02" / "anat" / "sub-02_T1w.nii.gz", 5)
    redone(tmp_path / "other", copies[1])
    rows = read_rows(copies[1])
    assert rows.pop("sub-02_2")["subject"] == "sub-02_2"
    assert rows == before


@pytest.mark.usefixtures("in_process")
def test_an_archive_leaks_no_patient_and_the_key_is_written_on_request(
    cli, study, tmp_path, caplog
):
    root, out = tmp_path / "in", tmp_path / "out"
    write_scan_as_dicom(tmp_path / "x" / "ID77441", study["flair"], "flair", StudyDate="20240601")
    root.mkdir()
    write_zip(root / "Testperson.zip", tmp_path / "x")
    touch(root, "Testperson 2.zip", "Testperson/ID77441_19511203_T1.nii", "Testperson/d/1.dcm")
    write_dicom(root / "Testperson" / "b", TINY[..., [0] * 5], np.eye(4), StudyDate="20230101")[
        2
    ].unlink()
    (root / "participants.tsv").write_text("participant_id\tage\nID77441\t73\n")
    runs = [cli("run", root, "-o", out, x) for x in ("--dry-run", "--dicom-seg")]
    assert [finished.status for finished in runs] == [0, 1]
    said = all_text(out) + caplog.text + "".join(x.out + x.err for x in runs)
    assert not [x for x in ("Testperson", *PATIENT.values()) if x.lower() in said.lower()]
    for cause in (
        "cannot be unzipped",
        "cannot be read",
        "DICOM files are empty",
        "slice is missing",
    ):
        assert cause in runs[1].out
    (row,) = (row for row in read_rows(out).values() if row["verdict"] == "pass")
    assert (row["study_date"], row["age"]) == ("2024-06-01", "73")
    assert (out / row["case"] / "glioma_dseg.dcm").exists()

    write_dicom(root / "new", TINY, np.eye(4), "t1", 7, StudyDate="20200101")
    cli("run", root, "-o", out, "--dicom-seg", "--write", tmp_path / "key.csv")
    assert read_rows(out)[f"{row['subject']}_ses-20200101"]["subject"] == row["subject"]
    (line,) = (x for x in (tmp_path / "key.csv").read_text().splitlines() if row["case"] in x)
    assert "ID77441," in line
    assert "Testperson.zip" in line


@pytest.mark.usefixtures("in_process")
def test_a_rerun_reads_one_dicom_header_a_series(tmp_path, monkeypatch):
    from brainlens.io import dicom

    write_dicom(tmp_path / "in", np.ones((4, 4, 20)), np.eye(4))
    redone(tmp_path / "in", tmp_path / "out")
    read, real = [], dicom._read_tags
    monkeypatch.setattr(dicom, "_read_tags", lambda *given: read.append(given) or real(*given))
    assert not redone(tmp_path / "in", tmp_path / "out")
    assert len(read) == 1


@pytest.mark.usefixtures("in_process")
def test_a_corrected_list_settles_candidates_and_joins_files(cli, tmp_path):
    root, out, table = tmp_path / "in", tmp_path / "out", tmp_path / "series.csv"
    for value, name in enumerate(["sub-1_run-1_T1w", "sub-1_run-2_T1w", "x", "y"], 1):
        blank(root / f"{name}.nii", value)
    assert "holds 2 T1 series" in cli("run", root, "-o", out, "--write", table).out
    text = table.read_text().replace("sub-1,T1,", "sub-1,,", 1)
    table.write_text(text.replace("\nx,,,", "\nx,T1c,p,").replace("\ny,,,", "\ny,FLAIR,p,"))
    cli("run", root, "-o", out, "--series", table)
    rows = read_rows(out)
    assert [(row["subject"], row["error"]) for row in rows.values()] == [
        ("sub-1", "False"),
        ("p", "False"),
    ]
    assert (rows["x"]["anatomy_verdict"], rows["x"]["glioma_verdict"]) == ("", "fail")
    assert "run-2" in (out / "sub-1" / "anatomy.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "does not exist"),
        (["empty"], "holds no DICOM"),
        (["out/inside"], "a folder of their own"),
        (["in", "--tasks", "spine"], "--tasks takes"),
        (["in", "--tasks", "glioma"], "No study"),
        (["in", "--tasks", "anatomy", "--model", "glioma"], "suits none"),
    ],
)
def test_what_cannot_be_done_gets_a_clear_error(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(touch(tmp_path, "in/T1.nii", "empty/notes.txt", "out/inside/T1.nii"))
    finished = cli("run", *arguments, "-o", "out")
    assert (finished.status, message in finished.err) == (2, True)


def test_a_crash_costs_one_job_and_a_worker_keeps_to_its_cores():
    with open_workers(2, 1, None) as pool:
        crashed, next_one = pool.submit(os._exit, 9), pool.submit(os.getenv, "OMP_NUM_THREADS")
        assert crashed.exception()
        assert next_one.result() == "1"


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Quick studies, and the table of a run that nothing disturbed."""
    root, out = tmp_path_factory.mktemp("many"), tmp_path_factory.mktemp("undisturbed")
    for number in range(16):
        blank(root / f"p{number}_T1.nii.gz", number)
    brainlens.run(touch(root, "cut_T1.nii"), out, jobs=1)
    return root, (out / "measurements.csv").read_text()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_killed_run_leaves_no_worker_and_resumes_to_the_same_table(
    many, cli, tmp_path, in_process
):
    root, table = many
    command = [sys.executable, "-m", "brainlens", "run", root, "-o", tmp_path, "--jobs", "1"]
    with psutil.Popen(command, stderr=subprocess.DEVNULL) as leader:
        wait_until(lambda: len(list(tmp_path.glob("*/anatomy.json"))) > 3)
        workers = leader.children(recursive=True)
        for process in (leader, *workers):
            process.suspend()
        second = cli("run", root, "-o", tmp_path)
        leader.kill()
    for process in workers:
        process.resume()
    assert "Another run is at work" in second.err
    assert workers
    wait_until(lambda: not any(map(is_alive, workers)))
    assert 0 < len(redone(root, tmp_path)) < 17
    assert (tmp_path / "measurements.csv").read_text() == table
    assert not list(tmp_path.glob("*/.*"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_dask_gives_the_same_table_though_a_worker_is_killed(many, tmp_path):
    root, table = many
    places = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **places) as cluster,
        Client(cluster) as client,
    ):
        first, _ = client.run(os.getpid).values()
        killed = []

        def kill_one(done, total, row):
            if done == 2:
                killed.append(len(list(tmp_path.glob("out/*/anatomy.json"))))
                psutil.Process(first).kill()

        brainlens.run(
            root, tmp_path / "out", scheduler=cluster.scheduler_address, progress=kill_one
        )
    assert killed[0] < 16
    assert (tmp_path / "out" / "measurements.csv").read_text() == table
