"""The steps that every task shares: reading, resampling, registration and writing."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from benchmarks.data_sets import image_file
from benchmarks.speed.case import Call, Case
from benchmarks.speed.inputs import Inputs

Volume = tuple[np.ndarray, np.ndarray]  # Voxels and their affine.
_TURN = Rotation.from_rotvec([5, -4, 6], degrees=True).as_matrix()
_MOTION = from_matvec(_TURN, [4, -3, 5])


def _centered(path: Path) -> Volume:
    scan = nibabel.load(path)
    zooms = np.array(scan.header.get_zooms(), float)
    return scan.get_fdata(dtype=np.float32), from_matvec(np.diag(zooms), -zooms * scan.shape / 2)


def _as_itk(data: np.ndarray, affine: np.ndarray) -> Any:
    import SimpleITK

    image, spacing = SimpleITK.GetImageFromArray(data.T), nibabel.affines.voxel_sizes(affine)
    image.SetSpacing(spacing)
    image.SetOrigin(affine[:3, 3])
    image.SetDirection((affine[:3, :3] / spacing).ravel())
    return image


def our_reading(path: Path) -> Callable[[], np.ndarray]:
    from brainlens.io.volumes import read_volumes

    return lambda: read_volumes(path)[0].data


def itk_reading(path: Path) -> Callable[[], np.ndarray]:
    import SimpleITK

    return lambda: SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)).T


def our_writing(mask: Volume, path: Path) -> Callable[[], Path]:
    from brainlens.image.image import Image
    from brainlens.io.volumes import nifti_gz_bytes

    def work() -> Path:
        path.write_bytes(nifti_gz_bytes(Image(*mask)))
        return path

    return work


def itk_writing(mask: Volume, path: Path) -> Callable[[], Path]:
    import SimpleITK

    image = _as_itk(*mask)

    def work() -> Path:
        SimpleITK.WriteImage(image, path, useCompression=True, compressionLevel=1)
        return path

    return work


def our_resampling(scan: Volume, target: np.ndarray) -> Callable[[], np.ndarray]:
    from brainlens.image.image import Image
    from brainlens.image.resample import resample

    image, grid = Image(*scan), Image(scan[0], target).grid
    return lambda: resample(image, grid).data


def itk_resampling(scan: Volume, target: np.ndarray) -> Callable[[], np.ndarray]:
    import SimpleITK

    image, grid = _as_itk(*scan), _as_itk(scan[0], target)
    return lambda: SimpleITK.GetArrayFromImage(SimpleITK.Resample(image, grid)).T


def our_registration(fixed: Volume, moving: Volume) -> Callable[[], np.ndarray]:
    from brainlens.image.image import Image
    from brainlens.image.register import register_rigid

    first, second = Image(*fixed), Image(*moving)
    return lambda: register_rigid(first, second, first.points_mm()).fixed_to_moving


def itk_registration(fixed: Volume, moving: Volume) -> Callable[[], np.ndarray]:
    import SimpleITK

    images = _as_itk(*fixed), _as_itk(*moving)
    shrinks = [round(level_mm / fixed[1][0, 0]) for level_mm in (4, 2)]  # Our own levels.

    def work() -> np.ndarray:
        method, found = SimpleITK.ImageRegistrationMethod(), SimpleITK.Euler3DTransform()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(0.05, 1)
        method.SetOptimizerAsRegularStepGradientDescent(2, 0.01, 200)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel(shrinks)
        method.SetSmoothingSigmasPerLevel([3, 0])
        method.SetInterpolator(SimpleITK.sitkLinear)
        method.SetInitialTransform(found, inPlace=True)
        method.Execute(*images)
        return from_matvec(np.reshape(found.GetMatrix(), (3, 3)), found.GetTranslation())

    return work


def dipy_registration(fixed: Volume, moving: Volume) -> Callable[[], np.ndarray]:
    from dipy.align import affine_registration

    options = {"static_affine": fixed[1], "moving_affine": moving[1], "level_iters": [1000, 100, 5]}
    pipeline = ["center_of_mass", "rigid"]
    return lambda: affine_registration(moving[0], fixed[0], pipeline=pipeline, **options)[1]


def images(inputs: Inputs) -> Iterator[Case]:
    """What every task does to its scans. The larger size has 8 times the voxels of the smaller.
    Registration undoes a known motion of 9° and 7 mm between a T1c and a FLAIR."""
    folder, name = inputs.data / "glioma", inputs.test_names("glioma")[0]
    sizes = {
        "2 mm": [image_file(folder, name, channel) for channel in (1, 3)],
        "1 mm": [inputs.native(sequence) for sequence in ("t1c", "flair")],
    }
    for size, (t1c, flair) in sizes.items():
        fixed, moving = _centered(t1c), _centered(flair)
        mask = (np.digitize(fixed[0], np.linspace(1, fixed[0].max(), 4)).astype("u1"), fixed[1])
        written = inputs.scratch / "mask.nii.gz"
        yield Case(
            f"Reading a `.nii.gz`, {size}",
            Call(our_reading, t1c),
            {"SimpleITK": Call(itk_reading, t1c)},
            score=_mean,
        )
        yield Case(
            f"Writing a mask, {size}",
            Call(our_writing, mask, written),
            {"SimpleITK": Call(itk_writing, mask, written)},
            score=lambda path: f"{path.stat().st_size / 1000:.0f} kB",
        )
        shift = from_matvec(np.eye(3), _MOTION[:3, 3] / 7)
        for how, motion in (("along the axes", shift), ("with a turn", _MOTION)):
            yield Case(
                f"Linear resampling {how}, {size}",
                Call(our_resampling, fixed, motion @ fixed[1]),
                {"SimpleITK": Call(itk_resampling, fixed, motion @ fixed[1])},
                score=_mean,
            )
        points = apply_affine(fixed[1], np.argwhere(fixed[0] > 0)[::50])
        pair = fixed, (moving[0], _MOTION @ moving[1])
        dipy = {"DIPY": Call(dipy_registration, *pair, repeats=1)} if size == "2 mm" else {}
        yield Case(
            f"Rigid registration, {size}",
            Call(our_registration, *pair),
            {"SimpleITK": Call(itk_registration, *pair, repeats=1)} | dipy,
            target_ratio=2,
            score=lambda found, points=points: _registration_error(found, points),
        )


def _mean(voxels: np.ndarray) -> str:
    return f"mean {voxels.mean(dtype=float):.2f}"


def _registration_error(found: np.ndarray, points_mm: np.ndarray) -> str:
    errors = apply_affine(found, points_mm) - apply_affine(_MOTION, points_mm)
    return f"off by {np.linalg.norm(errors, axis=1).mean():.2f} mm"
