import numpy as np
import pytest
import torch
from lime.lime_image import LimeImageExplainer
from medpy.filter.smoothing import anisotropic_diffusion as medpy_diffusion
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage, stats
from skimage import data as samples
from skimage import metrics as picture_metrics
from sklearn import metrics

from brainlens.evaluation.pictures import Pool, answer_of
from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.measure import classes, similarity
from brainlens.measure.boxes import box_iou, boxes_of, suppress
from brainlens.methods.iyolo import anchors, examples, losses
from brainlens.methods.pictures.answer import chances_from, fit_calibration
from brainlens.methods.pictures.slides import Slide
from brainlens.nets.medu import MeduNet
from brainlens.stages import lime, search, thresholds
from brainlens.stages.brann import fit_brann
from brainlens.stages.framing import frame
from brainlens.stages.smoothing import anisotropic_diffusion, bilateral

CAMERA = samples.camera()[100:228, 200:328].astype(float)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(9, 11), (9, 1, 2), (5, 6, 7)])
def test_the_bilateral_filter_agrees_with_its_equation(rng, shape):
    image = rng.random(shape)
    places, values = np.indices(shape).reshape(len(shape), -1).T, image.ravel()
    squared = np.square(places[:, None] - places).sum(2)
    weights = np.exp(-squared / 2 - np.square(values[:, None] - values) / (2 * 0.3**2)) * (
        squared <= 9
    )
    assert bilateral(image, 1, 0.3).ravel() == pytest.approx(
        weights @ values / weights.sum(1), abs=3e-5
    )


def test_diffusion_keeps_the_mean_and_agrees_with_medpy():
    found = anisotropic_diffusion(CAMERA, 20, rounds=10)
    assert found.mean() == pytest.approx(CAMERA.mean(), rel=1e-6)
    assert np.allclose(found, medpy_diffusion(CAMERA, 10, 20, 0.1, option=1), atol=0.005)


@pytest.mark.parametrize("method", [search.irmo, search.cuckoo_search])
@pytest.mark.parametrize("ripples", [0, 10])
def test_searches_beat_random_search_on_shifted_functions(method, ripples):
    spent = []

    def cost(points, _):
        spent.append(len(points))
        offsets = points - [1.3, -2.1, 0.7, 3.2]
        return (offsets**2 + ripples * (1 - np.cos(2 * np.pi * offsets))).sum(1)

    problem = search.Problem(cost, np.full(4, -5.0), np.full(4, 5.0), 1000)
    ours = [method(problem, np.random.default_rng(seed)).cost for seed in range(10)]
    assert sum(spent) <= 10 * 1000
    blind = [
        cost(np.random.default_rng(seed).uniform(-5, 5, (1000, 4)), 1).min() for seed in range(10)
    ]
    assert np.median(ours) < np.median(blind) / 2


def test_hgsoa_finds_the_best_cell_and_stops_poor_ones_early(rng):
    efforts = []

    def cost(cells, effort):
        efforts.extend([effort] * len(cells))
        return abs(cells - [2, 0, 3, 1]).sum(1) + rng.normal(0, 0.2 * (1 - effort), len(cells))

    problem = search.Problem(cost, np.zeros(4, int), np.full(4, 3), 12)
    assert search.hybrid_grid_search(problem, rng).point.tolist() == [2, 0, 3, 1]
    assert sum(efforts) < 12


def test_levy_steps_follow_scipy(rng):
    expected = stats.levy_stable.rvs(0.5, 0, size=5000, random_state=1)
    assert stats.ks_2samp(search.stable_steps(0.5, (5000,), rng), expected).pvalue > 0.05


def test_kapur_thresholds_exactly_and_by_cuckoos():
    counts = np.histogram(CAMERA, 32)[0] + 1

    def entropy(edges):
        return sum(stats.entropy(band) for band in np.split(counts, edges))

    pairs = [(a, b) for a in range(1, 31) for b in range(a + 1, 32)]
    assert tuple(thresholds.exact_thresholds(counts, 2)) == max(pairs, key=entropy)
    best = entropy(thresholds.exact_thresholds(counts, 3))
    assert (
        0.995 * best
        < entropy(thresholds.searched_thresholds(counts, 3, search.cuckoo_search))
        <= best + 1e-9
    )


def test_the_mask_in_a_box_is_the_solid_central_part(rng):
    x, y = np.indices((40, 40)) - 19.5
    true = abs(x) + abs(y) < 19
    patch = np.where(true & (np.hypot(x, y) > 3), 1.4, 0.6) + rng.normal(0, 0.04, true.shape)
    patch[:3, :3] = 1.4
    assert np.mean(thresholds.central_mask(thresholds.into_bands(patch, 3, None)) == true) > 0.95


def test_quality_measures_agree_with_scikit_image_and_piq():
    coarse = CAMERA // 64 * 64 + 32
    found = similarity.picture_quality(CAMERA, coarse)
    assert found["mse"] == pytest.approx(picture_metrics.mean_squared_error(CAMERA, coarse))
    assert found["psnr_db"] == pytest.approx(
        picture_metrics.peak_signal_noise_ratio(CAMERA, coarse, data_range=255)
    )
    # From piq 0.8.0: piq.fsim(x, y, data_range=255, chromatic=False).
    assert found["fsim"] == pytest.approx(0.7792, abs=1e-3)
    assert similarity.fsim(CAMERA, ndimage.gaussian_filter(CAMERA, 2)) == pytest.approx(
        0.8121, abs=1e-3
    )


def test_brann_recovers_the_noise_and_the_prior(rng):
    first, second = rng.normal(0, 0.7, (9, 5)), rng.normal(0, 0.7, (6, 3))
    inputs = rng.normal(size=(800, 8))
    clean = np.tanh(inputs @ first[:-1] + first[-1]) @ second[:-1] + second[-1]
    network = fit_brann(inputs, clean + rng.normal(0, 0.1, clean.shape), 6, rounds=120)
    assert (2 * network.beta) ** -0.5 == pytest.approx(0.1, rel=0.08)
    assert (2 * network.alpha) ** -0.5 == pytest.approx(0.7, rel=0.25)
    near, far = (network.predict(inputs[:50] * scale)[1].mean() for scale in (1, 8))
    assert far > near


def test_calibration_recovers_known_terms(rng):
    evidence, terms = rng.normal(0, 3, (4000, 4)), np.array([0.6, -0.8, 0.4])
    kinds = (chances_from(evidence, terms).cumsum(1) < rng.random((4000, 1))).sum(1)
    assert fit_calibration(evidence, kinds, has_none=True) == pytest.approx(terms, abs=0.08)


def test_lime_ranks_as_the_lime_package_and_deletion_confirms_it(rng):
    image, regions = CAMERA[::4, ::4] / 255, np.arange(16).reshape(4, 4).repeat(8, 0).repeat(8, 1)
    template = rng.normal(size=16)[regions]

    def score(batch):
        return np.tanh((batch * template).mean((1, 2)) * 3)

    ours = lime.region_weights(image, regions, score, image * 0, 1000, kept=16)
    theirs = LimeImageExplainer(random_state=0).explain_instance(
        image,
        lambda x: score(x[..., 0])[:, None],
        hide_color=0,
        top_labels=1,
        segmentation_fn=lambda _: regions,
    )
    assert stats.spearmanr(ours, [weight for _, weight in sorted(theirs.local_exp[0])])[0] > 0.95
    orders = [np.argsort(-ours), *(rng.permutation(16) for _ in range(20))]
    left = score(np.array([image * ~np.isin(regions, order[:3]) for order in orders]))
    assert left[0] <= left[1:].min()


@pytest.mark.parametrize("ndim", [2, 3])
def test_every_part_of_medu_net_is_used(ndim):
    network = MeduNet(ndim, 1, 2, width=8)
    logits = network(torch.rand(2, 1, *[32] * ndim))
    logits.square().sum().backward()
    assert logits.shape == (2, 2, *[32] * ndim)
    assert all(weight.grad is not None for weight in network.parameters())


@pytest.mark.parametrize("mosaic_share", [0, 1])
def test_boxes_follow_their_pixels_through_warps_and_mosaics(rng, monkeypatch, mosaic_share):
    monkeypatch.setattr(examples, "vary_picture", lambda image, _: image)
    mask = np.zeros((192, 192), bool)
    mask[70:100, 90:110] = True
    count = 0
    for _ in range(20):
        image, boxes = examples.draw_boxed([Slide(mask * 1.0, mask, 2)], 160, mosaic_share, rng)
        for x0, y0, x1, y1, kind in boxes[boxes[:, 4] > 0].int().tolist():
            count += 1
            assert kind == 2
            assert image[0, x0:x1, y0:y1].mean() > 0.45
    assert count >= 15


def test_the_letterbox_pads_least_and_leads_back_to_the_picture():
    data = np.zeros((300, 200, 1))
    data[20:280, 50:150], data[100:140, 80:100] = 1, 2
    framed = frame(Image(data, np.eye(4)), 160, 32)
    assert framed.data.shape == (160, 64, 1)
    back = resample(framed, Image(data, np.eye(4)).grid).data[:, :, 0]
    assert boxes_of(back > 0.75 * back.max()).tolist() == [[100, 80, 140, 100]]


def test_fitted_anchors_suit_the_boxes_better(rng):
    sizes = np.exp(rng.normal([2.5, 3.4], 0.3, (300, 2)))

    def best_iou(shapes):
        return box_iou(*(np.pad(x, [(0, 0), (2, 0)]) for x in (sizes, shapes))).max(1).mean()

    assert best_iou(anchors.fit_shapes(sizes)) > max(best_iou(anchors.PLAIN_SHAPES), 0.75)


def test_box_losses_and_suppression_by_hand():
    low, high, true = torch.tensor([0.0, 0]), torch.tensor([4.0, 4]), torch.tensor([2.0, 0, 6, 4])
    assert [x.item() for x in losses.box_overlap(low, high, true)] == pytest.approx(
        [1 / 3, 1 / 3 - 4 / 52]
    )
    focal = losses.binary_loss(torch.zeros(1), torch.ones(1), focal=True)
    assert focal.item() == pytest.approx(0.5**1.5 * np.log(2))
    boxes = np.array([[0, 0, 4, 4], [1, 0, 5, 4], [8, 8, 9, 9]])
    assert suppress(boxes, np.array([0.5, 0.9, 0.1]), 0.5, 10) == [1, 2]


def test_class_scores_agree_with_scikit_learn(rng):
    true, scores = rng.integers(3, size=200), rng.random(200).round(1)
    predicted = np.where(rng.random(200) < 0.6, true, 0)
    assert classes.auc(true == 1, scores) == pytest.approx(metrics.roc_auc_score(true == 1, scores))
    assert classes.balanced_accuracy(true, predicted) == pytest.approx(
        metrics.balanced_accuracy_score(true, predicted)
    )
    sure, right = np.array([0.95, 0.95, 0.65, 0.65]), np.array([True, False, True, True])
    assert classes.calibration_error(sure, right) == pytest.approx((0.45 + 0.35) / 2)


def test_map_agrees_with_the_coco_evaluator(rng):
    names, answers, truths, detections = ["a", "b"], [], [], []
    for number in range(60):
        kind, low = int(rng.integers(2)), rng.uniform(0, 60, (rng.integers(1, 3), 2))
        true = np.hstack([low, low + rng.uniform(10, 30, low.shape)])
        boxes = [
            {
                "xyxy": box + rng.normal(0, 2, 4),
                "type": names[kind ^ (rng.random() < 0.2)],
                "score": score,
            }
            for box, score in zip(rng.choice(true, 3), np.sort(rng.random(3))[::-1], strict=True)
        ]
        found = {"type": "a", "probabilities": {"none": 0, "a": 1, "b": 0}, "boxes": boxes}
        answers.append(answer_of(names[kind], true / 100, found, None, (100, 100)))

        def entry(box, kind, number=number):
            return {"image_id": number, "category_id": kind, "bbox": [*box[:2], *box[2:] - box[:2]]}

        truths += [entry(box, kind) | {"area": 400, "iscrowd": 0} for box in true]
        detections += [
            entry(x["xyxy"], names.index(x["type"])) | {"score": x["score"]} for x in boxes
        ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(60)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [truth | {"id": number} for number, truth in enumerate(truths, 1)],
    }
    coco.createIndex()
    evaluator = COCOeval(coco, coco.loadRes(detections), "bbox")
    for step in (evaluator.evaluate, evaluator.accumulate, evaluator.summarize):
        step()
    ours = Pool(answers).scores(np.ones(60, int))
    assert [ours["map50_95"], ours["map50"]] == pytest.approx(evaluator.stats[:2], abs=1e-6)
