import nibabel
import numpy as np
import pytest
from builders import save, volume_dataset

from brainlens import InputError
from brainlens.io.layouts import open_dataset


@pytest.fixture
def root(tmp_path):
    return volume_dataset(tmp_path)


def listing(root):
    return [(case.name, case.patient, case.split) for case in open_dataset(root).cases]


def rewrite_mask(root, change=lambda data: data, shift=0.0):
    path = root / "labelsTr" / "c2.nii.gz"
    data, affine = nibabel.load(path).get_fdata(), np.eye(4)
    affine[0, 3] = shift
    save(path, change(data), affine)
    dataset = open_dataset(root)
    return data, lambda: dataset.read(dataset.cases[2])[1].data


def test_a_table_from_excel_reads_as_the_clean_one(root):
    clean = listing(root)
    text = (root / "cases.csv").read_text().replace(",", ";").replace("train", "Train ")
    (root / "cases.csv").write_text(
        "Our cases;;\n\n" + text.replace("id", "ID") + ";;\n", "utf-8-sig"
    )
    assert listing(root) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("p2", "p0", "two splits.*p0"),
        ("c3", "c2", "c2 twice"),
        ("val", "dev", "'dev'"),
    ],
)
def test_a_wrong_table_is_refused(root, old, new, message):
    (root / "cases.csv").write_text((root / "cases.csv").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        open_dataset(root)


@pytest.mark.parametrize("heading", ["Patient ID", "subject", "participant_id"])
def test_a_leak_is_found_under_other_headings(root, heading):
    text = (root / "cases.csv").read_text()
    (root / "cases.csv").write_text(text.replace("patient", heading).replace("p2", "p0"))
    with pytest.raises(InputError, match="two splits"):
        open_dataset(root)


@pytest.mark.parametrize("text", ["[]", '{"channel_names": ["T1"]}'])
def test_channels_that_are_not_numbered_get_a_clear_error(root, cli, text):
    (root / "dataset.json").write_text(text)
    assert "numbered channels" in cli("info", root / "imagesTr").err


def test_without_splits_patients_stay_together(tmp_path):
    root = volume_dataset(tmp_path, 30, (12, 12, 12))
    table = "".join(f"c{n},p{n // 2}\n" for n in range(30))
    (root / "cases.csv").write_text("id,patient\n" + table)
    splits = [split for _, _, split in listing(root)]
    assert splits[::2] == splits[1::2]
    assert splits.count("val") == 6


def test_rounding_in_labels_and_headers_is_accepted(root):
    clean, read = rewrite_mask(root, lambda data: data * 0.9999999998, shift=1e-7)
    assert np.array_equal(read(), clean)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shift": 3}, "c2.*same grid"), ({"change": lambda a: a * 2}, "c2.*2, 8")],
)
def test_wrong_labels_are_refused_by_case(root, options, message):
    _, read = rewrite_mask(root, **options)
    with pytest.raises(InputError, match=message):
        read()


def test_labels_cropped_to_their_extent_are_placed(root):
    clean, read = rewrite_mask(root, lambda data: data[1:-1], shift=1)
    assert clean.any()
    assert np.array_equal(read(), clean)


@pytest.mark.parametrize(
    ("name", "training_cases"),
    [("anatomy", 37), ("hippocampus", 153), ("glioma", 32), ("lgg", 51), ("tumor-slices", 2712)],
)
def test_real_data_sets_open(real_data, name, training_cases):
    dataset = open_dataset(real_data / name)
    assert len(dataset.split("train")) == training_cases
    assert len(dataset.read(dataset.cases[0])[0]) == len(dataset.channels)


def test_a_grouping_merges_labels(root):
    plain = open_dataset(root)
    merged = plain.grouped("balls")
    assert merged.labels == {"ball": 1}
    assert np.array_equal(
        merged.read(merged.cases[0])[1].data, plain.read(plain.cases[0])[1].data > 0
    )
