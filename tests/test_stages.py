from types import SimpleNamespace

import numpy as np
import pytest
from medpy.filter.smoothing import anisotropic_diffusion as medpy_diffusion
from scipy import ndimage
from scipy.spatial import distance

from brainlens.image.image import Image
from brainlens.measure.lesions import diameters
from brainlens.measure.parts import part_numbers
from brainlens.measure.scores import dice
from brainlens.methods.pictures.reading import read_off
from brainlens.methods.prediction import Prediction
from brainlens.models.card import Label
from brainlens.stages import strip, texture
from brainlens.stages.cmeans import fuzzy_c_means
from brainlens.stages.fuzzy import weighted_median
from brainlens.stages.intensity import standardize_contrast, zero_background
from brainlens.stages.shading import fit_shading
from brainlens.stages.smoothing import anisotropic_diffusion, bilateral


@pytest.mark.parametrize("shape", [(40, 5, 6), (150, 1, 4), (1, 1)])
def test_filters_show_no_seams_between_blocks(monkeypatch, shape):
    image = np.random.default_rng(0).random(shape)
    whole = bilateral(image, 1, 0.3), weighted_median(image, 0.1)
    monkeypatch.setattr(strip, "_BLOCK", 97)
    assert np.allclose(bilateral(image, 1, 0.3), whole[0], atol=1e-6)
    assert np.array_equal(weighted_median(image, 0.1), whole[1])
    expected = medpy_diffusion(image, 5, 0.3, 0.1)
    assert np.allclose(anisotropic_diffusion(image, 0.3), expected, atol=3e-5)


@pytest.mark.parametrize("shape", [(40, 5, 6), (150, 1, 4)])
def test_a_spatial_round_of_c_means_follows_its_equations(monkeypatch, shape):
    monkeypatch.setattr(strip, "_BLOCK", 97)
    image, start = np.random.default_rng(0).random(shape), np.array([[0.2], [0.7]])

    def memberships(centers):
        plain = (image - centers[:, None, None]) ** -2
        plain /= plain.sum(0)
        spatial = plain * ndimage.uniform_filter(plain, (1, 3, 3, 3), mode="nearest")
        return spatial / spatial.sum(0)

    inside = image > 0.1
    weights = memberships(start)[:, inside] ** 2
    found, centers = fuzzy_c_means(image[None], start, inside=inside, rounds=1)
    assert centers[:, 0] == pytest.approx(weights @ image[inside] / weights.sum(1), abs=1e-5)
    assert np.allclose(found, memberships(centers), atol=1e-5)


def test_texture_maps_show_no_seams_between_blocks(monkeypatch):
    gray = np.random.default_rng(0).integers(8, size=(23, 9, 2))
    whole = texture.texture_maps(gray, 8)
    monkeypatch.setattr(texture, "_BLOCK_PIXELS", 1)
    assert np.array_equal(texture.texture_maps(gray, 8), whole)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_parts_are_numbered_as_by_scipy(corners, ndim):
    rng = np.random.default_rng(0)
    for share in np.linspace(0, 1, 30):
        mask = (rng.random(rng.integers(1, 14, ndim)) < share).T
        parts, _ = ndimage.label(mask, np.ones([3] * ndim) if corners else None)
        assert np.array_equal(part_numbers(mask, corners=corners) + 1, parts[mask])


@pytest.mark.parametrize("seed", range(5))
def test_thickness_is_that_of_the_deepest_slice(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 30, 20)), 2) > 0
    planes = np.pad(mask, 1).transpose(2, 0, 1)
    depth_mm = max(ndimage.distance_transform_edt(x, [0.5, 1.5]).max() for x in planes)
    found = diameters(Image(mask, np.diag([0.5, 1.5, 2, 1])))
    assert found.thickness_mm == pytest.approx(2 * depth_mm - 1)


def test_contrast_is_standardized_to_a_set_spread():
    data = np.exp(np.random.default_rng(0).normal(3, 0.25, (9, 8, 7))).astype(np.float32)
    low, middle, high = np.percentile(standardize_contrast(data, 0), [35, 50, 75])
    assert [middle, np.log(high / low)] == pytest.approx([1, 0.18], abs=1e-4)


def test_a_known_shading_is_recovered():
    x, y, z = np.meshgrid(*[np.linspace(-1, 1, 30)] * 3, indexing="ij")
    shading = 700 * np.exp(0.4 * x - 0.2 * y * z + 0.2 * z**2)
    tissue = np.random.default_rng(0).choice([0.3, 0.7, 1], x.shape, p=[0.1, 0.5, 0.4])
    mask = x**2 + y**2 + z**2 < 1
    points_mm = 70 * np.stack([x, y, z], -1)[mask]
    fitted = fit_shading((tissue * shading)[mask], points_mm)
    assert np.allclose(fitted.at(points_mm), shading[mask], rtol=0.02)
    assert fitted.gray_to_white == pytest.approx(0.7, abs=0.01)


def test_a_brain_scaled_inside_its_mask_gets_a_dark_background():
    data = np.zeros((20, 20, 20))
    data[5:15, 5:15, 5:15] = np.random.default_rng(0).normal(0, 1, (10, 10, 10))
    cleaned = zero_background(data)
    assert not cleaned[data == 0].any()
    assert np.corrcoef(cleaned[data != 0], data[data != 0])[0, 1] > 0.98


def test_dice_agrees_with_scipy():
    first, second = np.random.default_rng(0).random((2, 500)) > 0.6
    assert dice(first, second) == pytest.approx(1 - distance.dice(first, second))
    assert dice(first & False, second & False) is None


def test_a_picture_gets_the_type_and_box_of_its_mask():
    spot = np.zeros((40, 30, 1), np.float32)
    spot[5:15, 20:24] = 1
    maps = {1: Image(0.1 * spot, np.eye(4)), 2: Image(0.8 * spot, np.eye(4))}
    card = SimpleNamespace(labels=[Label(name="a", value=1), Label(name="b", value=2)])
    found, _ = read_off(Prediction(maps), card, maps[1].grid)
    assert found["type"] == "b"
    assert found["probabilities"] == pytest.approx(
        {"none": 1 / 9, "a": 8 / 81, "b": 64 / 81}, abs=1e-4
    )
    assert found["boxes"] == [{"xyxy": [5, 20, 15, 24], "type": "b", "score": 0.9}]
