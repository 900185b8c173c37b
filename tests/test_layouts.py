import json
import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK
from builders import blobs, save, volume_dataset

import brainlens
from brainlens import InputError
from brainlens.io.layouts import open_dataset, open_for_model

RNG = np.random.default_rng(0)
CASES = [blobs(RNG, (16, 16, 16)) for _ in range(3)]


def put(path, data, affine=None):
    save(path, data, np.eye(4) if affine is None else affine)


def decathlon(root):
    for n, (image, mask) in enumerate(CASES):
        put(root / "imagesTr" / f"c_{n}.nii.gz", np.stack([image, 2 * image], -1))
        put(root / ("labelsTr" if n < 2 else "elsewhere") / f"c_{n}.nii.gz", mask)
    (root / "labelsTr" / "._c_0.nii.gz").write_bytes(b"what macOS leaves behind")
    described = {
        "modality": {"0": "T1", "1": "FLAIR"},
        "labels": {"0": "background", "1": "bright", "4": "dark"},
        "training": [],
    }
    (root / "dataset.json").write_text(json.dumps(described))
    return {"bright": 1, "dark": 4}


def plain(root, first="_t1", second="_flair", mask_word="_seg"):
    for n, (image, mask) in enumerate(CASES):
        put(root / "Images" / f"c {n}{first}.nii", image)
        put(root / "Images" / f"c {n}{second}.nii", 2 * image)
        put(root / ("labels" if n < 2 else "elsewhere") / f"c {n}{mask_word}.nii.gz", mask)
    return {"label 1": 1, "label 4": 4}


def brats(root):
    for n, (image, mask) in enumerate(CASES):
        name = f"BraTS2021_0000{n}"
        files = {"flair": 2 * image, "t1": image} | ({"seg": mask} if n < 2 else {})
        for word, data in files.items():
            put(root / "HGG" / name / f"{name}_{word}.nii.gz", data)
    return {"necrosis": 1, "enhancing": 4}


def bids(root, pipeline="manual"):
    for n, (image, mask) in enumerate(CASES):
        folder, name = f"sub-{n}/ses-1/anat", f"sub-{n}_ses-1"
        put(root / folder / f"{name}_T1w.nii.gz", image)
        put(root / folder / f"{name}_FLAIR.nii.gz", 2 * image)
        put(root / folder / f"{name}_T2w.nii.gz", image[::2], np.diag([2.0, 1, 1, 1]))
        put(root / "derivatives/prep" / folder / f"{name}_desc-brain_mask.nii.gz", mask * 0 + 1)
        if n < 2:
            put(root / "derivatives" / pipeline / folder / f"{name}_dseg.nii.gz", mask)
    (root / "derivatives" / pipeline / "dseg.tsv").write_text("index\tname\n1\tbright\n4\tdark\n")
    return {"bright": 1, "dark": 4}


@pytest.mark.parametrize("build", [decathlon, plain, brats, bids])
def test_every_layout_gives_the_same_cases(tmp_path, build):
    labels = build(tmp_path)
    data = open_dataset(tmp_path)
    assert (data.channels, data.labels, len(data.unlabelled)) == (["T1", "FLAIR"], labels, 1)
    for case, (image, mask) in zip(data.cases, CASES[:2], strict=True):
        (t1, flair), found = data.read(case)
        assert np.allclose([t1.data, flair.data], [image, 2 * image])
        assert np.array_equal(found.data, mask)


def test_plain_folders_with_numbered_channels(tmp_path):
    plain(tmp_path, "_0000", "_0001", "")
    assert open_dataset(tmp_path).channels == ["channel 0", "channel 1"]


@pytest.mark.parametrize(
    ("images", "masks", "channels", "unlabelled"),
    [
        ("a_t1 a_flair b_t1 b_flair", "a_flair_mask", ["T1", "FLAIR"], ["b"]),
        ("a_t1 a_t1_post b_t1 b_t1_post", "a", ["T1", "T1c"], ["b"]),
        ("a_scan b_scan", "a_scan", ["scan"], ["b"]),
        ("a_t1 b_t1 c_t1", "a b_t1", ["T1"], ["c"]),
        ("a_0000 b_0000 c_0000", "a b_0000", ["channel 0"], ["c"]),
        ("p_0000 p_0001 p_0002", "p_0000 p_0001", ["scan"], ["p_0002"]),
    ],
)
def test_masks_find_their_scans(tmp_path, images, masks, channels, unlabelled):
    for folder, names, data in (("images", images, CASES[0][0]), ("labels", masks, CASES[0][1])):
        for name in names.split():
            put(tmp_path / folder / f"{name}.nii", data)
    data = open_dataset(tmp_path)
    assert (data.channels, [case.name for case in data.unlabelled]) == (channels, unlabelled)
    assert len(data.cases) == len(masks.split())
    assert all(path.exists() for case in data.cases for path in case.images)


def test_a_table_of_some_patients_drops_no_case(tmp_path):
    plain(tmp_path)
    (tmp_path / "cases.csv").write_text("id,patient\nc 1,someone\n")
    assert {case.patient for case in open_dataset(tmp_path).cases} == {"someone", "c 0"}


def test_slicer_segments_in_another_order_are_refused(tmp_path):
    def draw(case, *names):
        put(tmp_path / "images" / f"{case}.nii", CASES[0][0])
        mask = SimpleITK.GetImageFromArray(CASES[0][1].astype(np.uint8).T)
        for number, (value, name) in enumerate(zip("14", names, strict=True)):
            mask.SetMetaData(f"Segment{number}_Name", name)
            mask.SetMetaData(f"Segment{number}_LabelValue", value)
        SimpleITK.WriteImage(mask, tmp_path / "labels" / f"{case}.seg.nrrd")

    (tmp_path / "labels").mkdir()
    draw("a", "left", "right")
    assert open_dataset(tmp_path).labels == {"left": 1, "right": 4}
    draw("b", "right", "left")
    with pytest.raises(InputError, match="1 is 'left' in a"):
        open_dataset(tmp_path)


def test_bids_never_guesses_between_masks(tmp_path):
    bids(tmp_path), bids(tmp_path, "other")
    with pytest.raises(InputError, match="several kinds of mask"):
        open_dataset(tmp_path)
    data = open_dataset(tmp_path / "derivatives" / "other")
    assert [case.patient for case in data.cases] == ["sub-0", "sub-1"]


def test_isles_gives_the_channels_of_a_model(tmp_path):
    for n, (image, mask) in enumerate(CASES):
        visit, name = f"sub-strokecase000{n}/ses-0001", f"sub-strokecase000{n}_ses-0001"
        for path in (f"dwi/{name}_dwi", f"dwi/{name}_adc", f"anat/{name}_FLAIR"):
            put(tmp_path / visit / f"{path}.nii.gz", image)
        put(tmp_path / "derivatives" / visit / f"{name}_msk.nii.gz", (mask > 0) * np.uint8(1))
    data = open_for_model(tmp_path, ["DWI", "ADC"], None)
    assert (data.channels, len(data.cases), len(data.labels)) == (["DWI", "ADC"], 3, 1)


def test_the_regions_of_nnunet_become_labels(tmp_path):
    path = volume_dataset(tmp_path) / "dataset.json"
    regions = {"background": 0, "whole tumor": [1, 2, 4], "tumor core": [1, 4], "enhancing": 4}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"labels": regions}))
    roles = open_dataset(tmp_path).roles
    assert roles == {"whole_tumor": [1, 2, 4], "tumor_core": [1, 4], "enhancing": [4]}


def test_a_mask_in_255_comes_back_in_255(tmp_path):
    for n, (image, mask) in enumerate(CASES):
        put(tmp_path / "images" / f"{n}.nii", image)
        put(tmp_path / "labels" / f"{n}.nii", (mask == 1) * np.uint8(255))
    model = brainlens.train(tmp_path, tmp_path / "model", steps=60)
    result = brainlens.predict(model, tmp_path / "images" / "0.nii")
    assert np.unique(result.mask("predict").dataobj).tolist() == [0, 255]
    put(tmp_path / "labels" / "0.nii", (CASES[0][1] == 1) * np.uint8(1))
    with pytest.raises(InputError, match="hold 1 and others 255"):
        open_dataset(tmp_path)


def test_every_bad_case_is_named_before_training(cli, tmp_path):
    root = volume_dataset(tmp_path / "data", 9)
    images, masks = root / "imagesTr", root / "labelsTr"
    (images / "c0_0000.nii.gz").unlink()
    (masks / "c2.nii.gz").write_bytes((masks / "c2.nii.gz").read_bytes()[:60])
    put(masks / "c3.nii.gz", np.ones((24, 24, 24), np.uint8), np.diag([2.0, 1, 1, 1]))
    put(masks / "c4.nii.gz", nibabel.load(masks / "c4.nii.gz").get_fdata() * 3)
    put(images / "c5_0000.nii.gz", np.zeros((24, 24, 24)))
    shutil.copy(images / "c1_0000.nii.gz", images / "c6_0000.nii.gz")
    finished = cli("train", root, "-o", tmp_path / "model")
    assert finished.status == 2
    assert [n for n in range(9) if f"c{n}" in finished.err.replace(str(root), "")] == [*range(7)]
    assert not (tmp_path / "model").exists()
