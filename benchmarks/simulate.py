"""Simulated changes to real scans. They share no code with the training's augmentation."""

import nibabel
import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage, optimize
from scipy.spatial.transform import Rotation

VENTRICLES = (4, 5, 43, 44)
HIPPOCAMPI = (17, 53)


def voxels(image: nibabel.Nifti1Image) -> np.ndarray:
    return image.get_fdata(dtype=np.float32)


def with_noise(data: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Rician noise, as a share of the brightness of white matter."""
    sigma = share * np.percentile(data[data > data.mean()], 80)
    real, imaginary = rng.standard_normal((2, *data.shape), np.float32) * np.float32(sigma)
    return np.hypot(data + real, imaginary)


def moved(
    image: nibabel.Nifti1Image, degrees: np.ndarray, spacing_mm: np.ndarray, shape: np.ndarray
) -> nibabel.Nifti1Image:
    """The head turned in the scanner and read on a new grid, with cubic splines."""
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    steps = turn * spacing_mm / np.array(image.header.get_zooms())[:, None]
    offset = (np.array(image.shape) - 1) / 2 - steps @ (shape - 1) / 2
    data = ndimage.affine_transform(voxels(image), steps, offset, tuple(shape), order=3)
    affine = from_matvec(np.diag(spacing_mm), -spacing_mm * shape / 2)
    return nibabel.Nifti1Image(data.clip(0), affine)


def rescanned(image: nibabel.Nifti1Image, rng: np.random.Generator) -> nibabel.Nifti1Image:
    """Turned by up to 10 degrees about each axis, voxels changed by up to 20%, 2% noise."""
    zooms = np.array(image.header.get_zooms())
    spacing = zooms * rng.uniform(0.9, 1.2, 3)
    shape = ((image.shape * zooms + 24) / spacing).astype(int)
    again = moved(image, rng.uniform(-10, 10, 3), spacing, shape)
    return nibabel.Nifti1Image(with_noise(voxels(again), 0.02, rng), again.affine)


def atrophied(image: nibabel.Nifti1Image, labels: np.ndarray, loss: float) -> nibabel.Nifti1Image:
    """A smooth warp that takes `loss` of the hippocampi's volume and widens the ventricles."""
    hippocampi = np.isin(labels, HIPPOCAMPI).astype(np.float32)
    inward, outward = (
        np.array(np.gradient(ndimage.gaussian_filter(mask, 3)))
        for mask in (hippocampi, np.isin(labels, VENTRICLES).astype(np.float32))
    )
    places = np.indices(labels.shape, np.float32) + 15 * outward
    near = ndimage.binary_dilation(hippocampi, iterations=4)

    def excess(pull: float) -> float:
        left = ndimage.map_coordinates(
            hippocampi, places[:, near] - pull * inward[:, near], order=1
        )
        return left.sum() / hippocampi.sum() - (1 - loss)

    places -= optimize.brentq(excess, 0, 60) * inward
    return nibabel.Nifti1Image(ndimage.map_coordinates(voxels(image), places).clip(0), image.affine)


def shaded(image: nibabel.Nifti1Image) -> nibabel.Nifti1Image:
    """Coil shading: one corner of the scan is 3.3 times as bright as the opposite one."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in image.shape), indexing="ij", sparse=True)
    field = np.exp(0.25 * x + 0.2 * y - 0.15 * z + 0.15 * (x**2 + y**2))
    return nibabel.Nifti1Image((voxels(image) * field).astype(np.float32), image.affine)


def thick_slices(image: nibabel.Nifti1Image, factor: int) -> nibabel.Nifti1Image:
    data = voxels(image)[:, :, : image.shape[2] // factor * factor]
    data = data.reshape(*data.shape[:2], -1, factor).mean(3)
    affine = image.affine @ from_matvec(np.diag([1, 1, factor]), [0, 0, (factor - 1) / 2])
    return nibabel.Nifti1Image(data, affine)


def scanner_sized(image: nibabel.Nifti1Image, spacing_mm: float) -> nibabel.Nifti1Image:
    """A 256 mm cube of 12-bit values with noise throughout, as a scanner writes it."""
    shape = np.full(3, round(256 / spacing_mm))
    cube = moved(image, np.array([4, 0, 3]), np.full(3, spacing_mm), shape)
    data = with_noise(voxels(cube), 0.02, np.random.default_rng(0)) * 8
    return nibabel.Nifti1Image(data.astype(np.int16), cube.affine)


def grown(study: dict, labels: np.ndarray, gain: float) -> tuple[dict, np.ndarray]:
    """A radial warp that fades out around the tumor and adds `gain` to its volume."""
    whole = (labels > 0).astype(np.float32)
    places = np.indices(labels.shape, np.float32)
    offsets = places - np.array(ndimage.center_of_mass(whole), np.float32)[:, None, None, None]
    pull = offsets * ndimage.gaussian_filter(ndimage.binary_dilation(whole, iterations=6) * 1.0, 3)

    def warped(data: np.ndarray, strength: float, order: int) -> np.ndarray:
        return ndimage.map_coordinates(data, places - strength * pull, order=order)

    strength = optimize.brentq(
        lambda x: warped(whole, x, 1).sum() / whole.sum() - 1 - gain, 0, 0.5, xtol=1e-3
    )
    scans = {
        x: nibabel.Nifti1Image(warped(voxels(y), strength, 3).clip(0), y.affine)
        for x, y in study.items()
    }
    return scans, warped(labels, strength, 0)


def with_cavity(
    study: dict, center: np.ndarray, radius_mm: float, rng: np.random.Generator
) -> dict:
    """A ball of fluid, lined with 3 mm of blood that is as bright before contrast as after it."""
    first = next(iter(study.values()))
    offsets = np.moveaxis(np.indices(first.shape), 0, -1) - center
    depth_mm = radius_mm - np.linalg.norm(offsets * first.header.get_zooms(), axis=-1)
    levels = {"t1": (1.7, 0.35), "t1c": (1.7, 0.35), "t2": (1.2, 2.3), "flair": (1.5, 0.25)}
    changed = {}
    for name, scan in study.items():
        data = voxels(scan)
        filling = np.interp(depth_mm, [2, 4], levels[name]) * np.median(data[data > 0])
        share = np.interp(depth_mm, [-1, 1], [0, 1]) * (data > 0)
        data = data + share * (filling * rng.normal(1, 0.03, data.shape) - data)
        changed[name] = nibabel.Nifti1Image(data.astype(np.float32), scan.affine)
    return changed


def healthy_half(study: dict, labels: np.ndarray) -> dict | None:
    """The hemisphere without tumor and its mirror image. None if both have tumor."""
    brain = voxels(next(iter(study.values()))) > 0
    middle = round(ndimage.center_of_mass(brain)[0] + 0.5)
    for half in (np.s_[:middle], np.s_[: middle - 1 : -1]):
        if not labels[half].any():
            parts = {name: voxels(scan)[half] for name, scan in study.items()}
            affine = next(iter(study.values())).affine
            return {
                x: nibabel.Nifti1Image(np.concatenate([y, y[::-1]]), affine)
                for x, y in parts.items()
            }
    return None
