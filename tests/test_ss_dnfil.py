import shutil
from dataclasses import replace

import numpy as np
import pytest
import skfuzzy
from builders import save, volume_dataset
from minisom import MiniSom
from scipy import ndimage

import brainlens
from brainlens.io.layouts import open_dataset
from brainlens.measure.scores import dice
from brainlens.methods.catalog import METHODS
from brainlens.methods.registry import run_model
from brainlens.methods.ss_dnfil import fit
from brainlens.methods.ss_dnfil.atlases import Atlas, fuse_atlases, register_atlases
from brainlens.methods.ss_dnfil.features import describe, tissues_of
from brainlens.stages import fuzzy, som
from brainlens.stages.cmeans import correct_labels, fuzzy_c_means
from brainlens.stages.label_fusion import joint_fusion


def test_enhancement_gives_the_values_worked_out_by_hand():
    assert fuzzy.intensify(np.array([0.25, 0.5, 0.75])).tolist() == [0.125, 0.5, 0.875]
    # 255 (1 - e^-0.25) / (1 - e^-1)
    found = fuzzy.hyperbolize(np.array([0, 0.5, 1]), beta=2, levels=256)
    assert found == pytest.approx([0, 89.233, 255], abs=1e-3)
    # The mean is 0.4, so 0, 0.5 and 0.7 weigh 1/17, 1/2 and 1/10.
    assert fuzzy.weighted_median(np.array([0.5, 0, 0.7]), 0.1)[1] == 0.5


def test_an_even_weighted_median_is_the_plain_one():
    image = np.random.default_rng(0).random((9, 8, 7))
    cross = ndimage.generate_binary_structure(3, 1)
    expected = ndimage.median_filter(image, footprint=cross, mode="nearest")
    assert np.array_equal(fuzzy.weighted_median(image, 1e3), expected)


def bands(noise):
    truth = np.repeat(np.arange(3), 15)[:, None] * np.ones(45, int)
    return truth, 0.2 + 0.3 * truth + np.random.default_rng(0).normal(0, noise, truth.shape)


@pytest.mark.parametrize("fuzziness", [1.25, 2])
def test_c_means_equals_scikit_fuzzy_without_its_spatial_pass(fuzziness):
    features = np.stack([bands(0.08)[1], bands(0.05)[1] ** 2])
    start = [[0.1, 0], [0.5, 0.3], [0.9, 0.7]]
    found, centers = fuzzy_c_means(features, start, fuzziness=fuzziness, spatial=0, tolerance=1e-6)
    peer, memberships, *_ = skfuzzy.cmeans(features.reshape(2, -1), 3, fuzziness, 1e-7, 300, seed=0)
    order = peer[:, 0].argsort()
    assert np.allclose(centers, peer[order], atol=1e-4)
    assert np.allclose(found.reshape(3, -1), memberships[order], atol=1e-3)


def test_the_spatial_pass_beats_scikit_fuzzy_under_noise():
    truth, image = bands(0.13)
    peer, memberships, *_ = skfuzzy.cmeans(image.reshape(1, -1), 3, 2, 1e-5, 100, seed=0)
    plain = np.mean(memberships[peer[:, 0].argsort()].argmax(0) == truth.ravel())
    found = fuzzy_c_means(image[None], [[0.1], [0.5], [0.9]])[0].argmax(0)
    assert np.mean(found == truth) > plain + 0.04


def test_doubtful_labels_are_corrected_by_their_clusters():
    truth = np.arange(20)[:, None] * np.ones(20) >= 10
    chance = np.where(truth, 0.95, 0.05)
    chance[8:10] = 0.6
    found = correct_labels(np.stack([1 - chance, chance]), np.stack([~truth, truth]) * 1.0)
    assert np.array_equal(found.argmax(0), truth)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_map_is_as_good_as_minisom(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.random((2, 4000))
    samples = np.column_stack([x, y, 0.3 * np.sin(3 * x) * y]) + rng.normal(0, 0.02, (4000, 3))
    peer = MiniSom(12, 12, 3, sigma=3, random_seed=seed)
    peer.pca_weights_init(samples)
    peer.train(samples, 8000, random_order=True)
    expected = peer.quantization_error(samples), peer.topographic_error(samples)
    peer.get_weights()[:] = som.train_map(samples, 12, rng).reshape(12, 12, 3)
    found = peer.quantization_error(samples), peer.topographic_error(samples)
    assert found[0] <= expected[0]
    assert found[1] <= expected[1]


def test_higher_maps_see_through_noise_and_form_a_tree():
    truth, image = bands(0.2)
    features = np.stack([image, image**2]).astype(np.float32)
    maps = som.train_stack([features], (8, 6, 4), np.random.default_rng(0))
    shares = som.label_neurons(maps, [features], [truth == 1])
    won = som.climb(maps, features)
    right = [np.mean((x[y] > 0.5) == (truth == 1)) for x, y in zip(shares, won, strict=True)]
    assert right[0] + 0.1 < right[2]
    assert np.corrcoef(maps[0][:, 0], maps[1][som.parents(maps, 0), 0])[0, 1] > 0.9


def test_clusters_give_the_tissues_of_a_t1(brain, measured):
    box = np.s_[45:80, 70:110, 55:90]
    images = brain.get_fdata()[box][None] / np.percentile(brain.get_fdata()[box], 70)
    tissues = tissues_of(describe(images, ["scb-fcm"], {}, None)[1], images)
    assert np.mean(tissues == measured.mask("tissue").get_fdata()[box]) > 0.75


def test_joint_fusion_outvotes_atlases_that_err_alike():
    line = np.arange(30)[:, None] * np.ones(30)
    masks = np.array([line > edge for edge in (15, 17, 17)], np.float32)
    shares = np.stack([1 - masks, masks], 1)
    fused = joint_fusion(masks[0], masks, shares)
    assert dice(fused[1] > 0.5, masks[0] > 0) > dice(masks.mean(0) > 0.5, masks[0] > 0) + 0.03


def test_joint_fusion_beats_the_majority_on_real_scans(real_data):
    data = open_dataset(real_data / "hippocampus")
    cases = [data.read(case) for case in data.split("train")[:16:2]]
    cases = [(scan.data / scan.data.mean(), mask.data) for (scan,), mask in cases]
    atlases, gains = [Atlas(*case) for case in cases[:4]], []
    for scan, mask in cases[4:]:
        box, images, shares = register_atlases(scan, atlases, 3)
        votes = (shares.argmax(1) > 0).mean(0) > 0.5
        joint = joint_fusion(scan[box], images, shares)[0] < 0.5
        gains.append(dice(joint, mask[box] > 0) - dice(votes, mask[box] > 0))
    assert np.mean(gains) > 0


def organ(rng, shape=(24, 24, 24)):
    """A bent ellipsoid near the middle, on a textured background."""
    axes = np.indices(shape).T - (np.array(shape) / 2 + rng.uniform(-2, 2, 3))
    axes[..., 1] += rng.uniform(-0.06, 0.06) * axes[..., 0] ** 2
    axes[..., 2] *= shape[2] > 1
    mask = (np.linalg.norm(axes / (rng.uniform(0.9, 1.1, 3) * (7, 5, 5)), axis=-1) < 1).T
    image = 100 + 60 * ndimage.gaussian_filter(mask * 1.0, 0.6) + rng.normal(0, 9, shape)
    return image.astype(np.float32), mask.astype(np.uint8)


@pytest.mark.parametrize("shape", [(24, 24, 24), (24, 24, 1)])
def test_atlases_follow_a_bent_organ(shape):
    rng = np.random.default_rng(0)
    scan, mask = organ(rng, shape)
    atlases = [Atlas((x - 80) / 40, y) for x, y in (organ(rng, shape) for _ in range(3))]
    unmoved = dice(np.mean([x.classes for x in atlases], 0) > 0.5, mask > 0)
    assert dice(fuse_atlases((scan - 80) / 40, atlases, 2)[1] > 0.5, mask > 0) > max(0.87, unmoved)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("organs"), np.random.default_rng(0)
    for number in range(7):
        image, mask = organ(rng)
        save(root / "images" / f"{number}_T1w.nii", image, np.eye(4))
        if number < 4:
            save(root / "labels" / f"{number}_T1w.nii", mask, np.eye(4))
    splits = enumerate(["test", "train", "train", "train"])
    (root / "cases.csv").write_text("id,split\n" + "".join(f"{n}_T1w,{x}\n" for n, x in splits))
    return root


def train(data, out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, "ss-dnfil", replace(METHODS["ss-dnfil"], cross_validates=False))
        patch.setattr(fit, "FIRST_SHARE", 0.8)
        return brainlens.train(data, out, method="ss-dnfil", **{"steps": 30} | options)


def predicted(model, data):
    dataset = open_dataset(data)
    return run_model(model, dataset.read_images(dataset.cases[0]))


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("models") / "all")


def test_it_learns_and_predicts_without_its_private_folder(model, data, tmp_path):
    assert model.card.stages == list(fit.STAGES)
    assert "3 rounds of iterative learning were kept, on 3" in model.card.notes[0]
    copy = shutil.copytree(model.folder, tmp_path / "copy", ignore=lambda *_: ["private"])
    assert brainlens.evaluate(copy, data)["scores"]["dice"] > 0.85
    assert {1, 2} <= {*np.unique(predicted(model, data).tissues.data)}


@pytest.mark.parametrize("stage", fit.STAGES)
def test_each_stage_changes_the_prediction(model, data, tmp_path, stage):
    other = train(data, tmp_path, without=stage)
    assert stage not in other.card.stages
    assert not np.array_equal(*(predicted(x, data).maps[1].data for x in (model, other)))


def test_atlases_alone_need_no_training_and_stay_private(cli, data, tmp_path):
    model = brainlens.train(data, tmp_path, method="ss-dnfil", without="cnn")
    assert not model.card.steps
    assert brainlens.evaluate(model, data)["scores"]["dice"] > 0.85
    shutil.rmtree(tmp_path / "private")
    assert "lacks its private folder" in cli("evaluate", tmp_path, data).err


def test_rounds_stop_when_validation_stops_rising(tmp_path, monkeypatch):
    scores = iter([0.5, 0.6, 0.6])
    monkeypatch.setattr(fit.School, "_score", lambda *_: next(scores))
    root = volume_dataset(tmp_path / "data")
    save(root / "imagesTs" / "raw_0000.nii.gz", organ(np.random.default_rng(0))[0], np.eye(4))
    card = train(root, tmp_path / "model", without="atlases", steps=15).card
    assert list(card.steps) == ["cnn", "round1", "round2"]
    assert card.notes[0].startswith("1 round")


def test_the_paper_preset_works_on_slices(data, tmp_path):
    model = train(data, tmp_path, preset="paper", steps=4)
    assert model.card.settings["slice_axis"] == 2
    assert predicted(model, data).maps[1].data.shape == (24, 24, 24)
