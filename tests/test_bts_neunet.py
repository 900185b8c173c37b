import json
from itertools import product

import nibabel
import numpy as np
import pytest
import torch
from builders import volume_dataset
from skimage.metrics import peak_signal_noise_ratio
from strokes import stroke_study

import brainlens
from brainlens.methods.bts_neunet.fit import STAGES
from brainlens.methods.registry import run_model
from brainlens.models.model import open_model
from brainlens.nets.dbn import RBM
from brainlens.nets.dense_googlenet import DenseGoogLeNet
from brainlens.nets.nested import NestedUNet
from brainlens.stages.curvelet import curvelet_notch, notch_peaks
from brainlens.stages.search import Problem, white_shark
from brainlens.stages.selection import select_features
from brainlens.stages.wavelet import wavelet_bilateral
from brainlens.training.export import stored_weights


def psnr(clean, other):
    return peak_signal_noise_ratio(clean, other, data_range=clean.max())


def rician(clean, sigma):
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *clean.shape))
    return np.hypot(clean + real, imaginary).astype(np.float32)


@pytest.fixture(scope="module")
def t1(brain):
    slab = brain.get_fdata(dtype="float32")[:, :, 80:96]
    return slab / slab.max()


def test_wtbb_gains_under_rician_noise_and_spares_a_clean_scan(t1):
    noisy, inside = rician(t1, 0.06), t1 > 0
    assert psnr(t1[inside], wavelet_bilateral(noisy)[inside]) > psnr(t1[inside], noisy[inside]) + 4
    assert psnr(t1, wavelet_bilateral(t1)) > 45


def test_ctbagn_removes_stripes_and_noise_and_spares_a_clean_scan(brain, t1):
    clean = t1[:, :, ::8]
    x, y, _ = np.indices(clean.shape)
    noisy = rician(clean + 0.2, 0.03)
    stripes = 0.08 * np.sin(0.9 * x + 0.37 * y)
    cleaned = curvelet_notch(noisy + stripes)
    assert abs(np.sum((cleaned - clean - 0.2) * stripes) / np.sum(stripes**2)) < 0.1
    assert psnr(clean + 0.2, cleaned) > psnr(clean + 0.2, noisy) + 2
    assert psnr(clean, curvelet_notch(clean)) > 45
    for plane in np.moveaxis(stroke_study(brain)[0]["dwi"].get_fdata()[:, :, 10:35], 2, 0):
        assert np.array_equal(notch_peaks(plane), plane)


def test_white_sharks_beat_random_search():
    target = np.linspace(-3, 4, 8)
    problem = Problem(
        lambda x, _: np.square(x - target).sum(1), np.full(8, -5), np.full(8, 5), 1500
    )
    rng = np.random.default_rng(0)
    at_random = problem.cost(problem.scatter(problem.evaluations, rng), 1).min()
    assert white_shark(problem, rng).cost < at_random / 20


def test_white_sharks_recover_planted_features():
    rng, planted = np.random.default_rng(0), [3, 11, 17, 30, 38]
    features = rng.normal(size=(3000, 40)).astype(np.float32)
    classes = (features[:, planted].sum(1) > 0).astype(int)
    halves = ((features[part], classes[part]) for part in (np.s_[:1500], np.s_[1500:]))
    kept = select_features(*halves, rng, evaluations=2000)
    assert {*planted} <= {*kept}
    assert len(kept) < 40 / 3


def test_contrastive_divergence_raises_the_exact_likelihood():
    torch.manual_seed(0)
    machine = RBM(6, 3)
    samples = torch.tensor([[1.0, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]]).repeat(50, 1)
    visible, hidden = (torch.tensor([*product((0.0, 1), repeat=n)]) for n in (6, 3))

    @torch.no_grad()
    def log_likelihood():
        def summed(states):
            goodness = states @ machine.up.weight.T @ hidden.T + hidden @ machine.up.bias
            return (goodness + (states @ machine.visible_bias)[:, None]).logsumexp(1)

        return float(summed(samples).mean() - summed(visible).logsumexp(0))

    before = log_likelihood()
    machine.learn(samples, 300)
    # Independent pixels give -4.16, and the two patterns alone -0.69.
    assert before < -4 < -1.5 < log_likelihood()


@pytest.mark.parametrize("ndim", [2, 3])
def test_dense_googlenet_has_two_auxiliary_classifiers_and_1024_features(ndim):
    network, images = DenseGoogLeNet(ndim, 2, 5, 32), torch.rand(2, 2, *[16] * ndim)
    assert network(images).shape == (2, 3, 5, *[4] * ndim)
    assert network.describe(network.maps(images)).shape == (2, *[4] * ndim, 1024)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_pruned_network_gives_what_its_top_node_was_taught(ndim):
    network, images = NestedUNet(ndim, 2, 3, (8, 8, 16, 16)).eval(), torch.rand(1, 2, *[16] * ndim)
    network.training = True
    taught = network(images)
    network.training = False
    for depth in (3, 2, 1):
        network.depth = depth
        assert torch.allclose(network(images), taught[:, depth - 1], atol=1e-6)
        del network.down[depth - 1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Thick slices, for a 2-D network."""
    root = tmp_path_factory.mktemp("balls")
    volume_dataset(root, 4, (32, 32, 12), (1, 1, 5), channels=("T1", "DWI"))
    described = json.loads((root / "dataset.json").read_text())
    described["labels"] = {"background": 0, "lesion": 1, "dark ball": 4}
    (root / "dataset.json").write_text(json.dumps(described))
    return root


def train(data, folder, **options):
    return brainlens.train(data, folder, method="bts-neunet", **{"steps": 2} | options)


def chances(model, data, missing=None):
    files = sorted(data.glob("imagesTr/c0_*"))
    images = [brainlens.Image(x.get_fdata(), x.affine) for x in map(nibabel.load, files)]
    return (
        run_model(model, [None if n == missing else x for n, x in enumerate(images)]).maps[1].data
    )


@pytest.fixture(scope="module")
def learnt(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("model"), steps=60)


def test_it_learns_at_every_depth_and_from_either_sequence(data, learnt):
    assert learnt.card.stages == list(STAGES)
    assert learnt.card.settings["features"] < 300
    true = nibabel.load(data / "labelsTr" / "c0.nii.gz").get_fdata() == 1
    for depth, missing in ((1, None), (2, None), (3, None), (3, 0), (3, 1)):
        model = open_model(learnt.folder)
        model.card.settings["depth"] = depth
        found = chances(model, data, missing) > 0.5
        assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.7


def test_it_goes_on_from_another_model(data, learnt, tmp_path):
    further = train(data, tmp_path, start=learnt)
    for network, name in (("densegooglenet", "widen.weight"), ("depth1", "unet.heads.0.weight")):
        old, new = (stored_weights(x, network)[name].flatten() for x in (learnt, further))
        assert np.corrcoef(old, new)[0, 1] > 0.9


@pytest.fixture(scope="module")
def with_all_stages(data, tmp_path_factory):
    return chances(train(data, tmp_path_factory.mktemp("all")), data)


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_changes_the_predictions(data, with_all_stages, tmp_path, stage):
    model = train(data, tmp_path, without=stage)
    assert stage not in model.card.stages
    assert not np.allclose(chances(model, data), with_all_stages, atol=1e-5)
