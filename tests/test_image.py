import nibabel
import nibabel.processing
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from brainlens.image.align import fit_similarity
from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.measure.volumes import asymmetry_pct, volume_ml


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3).map(np.array)


@st.composite
def affines(draw):
    signs = draw(st.tuples(*[st.sampled_from([-1, 1])] * 3))
    axes = np.eye(3)[list(draw(st.permutations(range(3))))] * signs * draw(triples(0.5, 3))
    return from_matvec(axes, draw(triples(-100, 100)))


def lump():
    data = np.zeros((24, 26, 28), np.float32)
    data[9:13, 10:17, 12:16] = 1
    return ndimage.gaussian_filter(data, 1)


@given(affines())
def test_canonical_agrees_with_nibabel(affine):
    expected = nibabel.as_closest_canonical(nibabel.Nifti1Image(lump(), affine))
    image = Image(lump(), affine).canonical()
    assert np.array_equal(image.data, expected.get_fdata())
    assert np.allclose(image.affine, expected.affine)


@given(affines(), triples(0.6, 3))
def test_resampling_keeps_volume_and_place(affine, spacing_mm):
    image = Image(lump(), affine)
    moved = resample(image, image.canonical().grid.with_spacing(spacing_mm))
    assert volume_ml(moved) == pytest.approx(volume_ml(image), rel=0.02)
    assert np.allclose(moved.center_of_mass_mm(), image.center_of_mass_mm(), atol=0.2)


@pytest.mark.parametrize("degrees", [0, 20])
def test_resampling_agrees_with_nibabel(degrees):
    axes = Rotation.from_euler("x", degrees, degrees=True).as_matrix() * [0.7, 1, 0.9]
    grid = Grid((30, 30, 30), from_matvec(axes, [1.3, 2, -2.6]))
    source = nibabel.Nifti1Image(lump(), np.eye(4))
    expected = nibabel.processing.resample_from_to(source, (grid.shape, grid.affine), order=1)
    assert np.allclose(resample(Image(lump(), np.eye(4)), grid).data, expected.dataobj, atol=1e-3)


def test_larger_voxels_are_block_means():
    image = Image(np.random.default_rng(0).random((8, 8, 8), np.float32), np.eye(4))
    expected = image.data.reshape(2, 4, 2, 4, 2, 4).mean((1, 3, 5))
    assert np.allclose(resample(image, image.grid.with_spacing(4)).data, expected)


def test_likeliest_labels_agree_with_argmax():
    shares = np.random.default_rng(0).dirichlet([1, 1, 1], (5, 6, 7)).astype(np.float32)
    maps = {value: Image(shares[..., n], np.eye(4)) for n, value in ((1, 4), (2, 300))}
    labels = most_likely_labels(maps, maps[4].grid)
    assert np.array_equal(labels.data, np.array([0, 4, 300])[shares.argmax(-1)])


@given(triples(-1.5, 1.5), st.floats(0.5, 2), triples(-50, 50))
def test_a_known_pose_is_recovered(turn, scale, shift):
    pose = from_matvec(Rotation.from_rotvec(turn).as_matrix() * scale, shift)
    points = np.random.default_rng(0).normal(0, 30, (20, 3))
    assert np.allclose(fit_similarity(points, apply_affine(pose, points)), pose, atol=1e-8)


def test_a_fitted_pose_never_mirrors():
    points = np.random.default_rng(0).normal(0, 30, (20, 3))
    assert np.linalg.det(fit_similarity(points, points * [-1, 1, 1])) > 0


def test_volumes_in_closed_form():
    affine = np.diag([0.5, -0.5, 5, 1])
    assert volume_ml(Image(np.ones((10, 10, 10)), affine)) == pytest.approx(1.25)
    assert volume_ml(Image(np.full((10, 10, 10), 0.4), affine)) == pytest.approx(0.5)
    assert asymmetry_pct(3.3, 2.7) == pytest.approx(20)
