import nibabel
import numpy as np
import pytest
from builders import like
from nibabel.affines import apply_affine
from scipy import ndimage

import brainlens
from brainlens.models.model import Model, shipped_model


def test_the_sample_has_its_known_anatomy(cli, tmp_path):
    finished = cli("demo", "-o", tmp_path)
    assert finished.status == 0
    assert "Left hippocampus" in finished.out
    sides = nibabel.load(tmp_path / "mni152" / "hippocampus_dseg.nii.gz")
    # Atlases put the hippocampi near these MNI coordinates.
    for value, expected in ((1, [-26, -21, -14]), (2, [26, -21, -14])):
        center = apply_affine(sides.affine, np.argwhere(sides.get_fdata() == value).mean(0))
        assert center == pytest.approx(expected, abs=4)
    tissue = nibabel.load(tmp_path / "mni152" / "tissue_dseg.nii.gz")
    caudate, centrum_semiovale, ventricle = (-13, 12, 10), (-26, -10, 36), (-8, -8, 22)
    for value, place in enumerate((caudate, centrum_semiovale, ventricle), 1):
        voxel = apply_affine(np.linalg.inv(tissue.affine), place).round().astype(int)
        assert tissue.dataobj[tuple(voxel)] == value


def test_a_stripped_brain_has_no_intracranial_volume(measured):
    found = measured.measurements
    assert measured.quality.verdict == "pass"
    assert found["intracranial_ml"] is None
    assert found["brain_ml"] == pytest.approx(
        found["gray_matter_ml"] + found["white_matter_ml"], abs=0.01
    )
    counted_ml = (measured.mask("tissue").get_fdata() == 2).sum() * 0.92**3 / 1000
    assert found["white_matter_ml"] == pytest.approx(counted_ml, rel=0.04)


def test_a_smaller_left_side_is_reported_on_the_left(brain):
    places = np.indices(brain.shape, np.float32)
    places[0] = np.where(places[0] < 80, 80 + (places[0] - 80) * 1.15, places[0])
    result = brainlens.anatomy(like(brain, ndimage.map_coordinates(brain.dataobj, places, order=1)))
    assert result.measurements["hippocampus_asymmetry_pct"] == pytest.approx(-14, abs=5)


def test_the_card_holds_the_scores_of_the_shipped_weights(real_data):
    from brainlens.models.model import shipped_model

    found = brainlens.evaluate("anatomy", real_data / "anatomy", split="val")["by_source"]
    recorded = [score for score in shipped_model("anatomy").card.scores if score.split == "val"]
    assert recorded
    for score in recorded:
        assert found[score.data]["scores"][score.name] == pytest.approx(score.value, rel=0.005)
    assert found["MICCAI 2012"]["scores"]["dice_hippocampus_left"] > 0.85


@pytest.mark.parametrize("name", ["flair", "t2"])
def test_real_scans_of_other_contrasts_fail(real_data, name):
    (path,) = (real_data / "samples" / "glioma-native").glob(f"*_{name}.nii.gz")
    assert brainlens.anatomy(path).quality.verdict == "fail"


def test_a_weak_model_never_passes(brain):
    model = shipped_model("anatomy")
    scores = [score.model_copy(update={"value": 0.2}) for score in model.card.scores]
    weak = Model(model.folder, model.card.model_copy(update={"scores": scores}))
    assert "The model is weak" in brainlens.anatomy(brain, model=weak).quality.reasons[-1]
