"""Time and peak memory of `glioma`, `compare` and `tumor`. Run it on an idle machine.

python benchmarks/tumor_speed.py DATA
"""

import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import simulate
from anatomy_speed import BRAINLENS, show, timed

import brainlens
from brainlens.image.image import Image
from brainlens.image.register import register_rigid
from brainlens.methods.spotter.predict import score_batch
from brainlens.models.model import shipped_model


def command(title: str, scratch: Path, *arguments, repeats: int = 3) -> None:
    show(
        title,
        [timed(BRAINLENS, *arguments, "-o", tempfile.mkdtemp(dir=scratch)) for _ in range(repeats)],
    )


def seconds(title: str, call) -> None:
    started = time.perf_counter()
    found = call()
    print(
        f"{title:<44}{time.perf_counter() - started:6.3f} s",
        found if isinstance(found, str) else "",
        flush=True,
    )


def gliomas(data: Path, scratch: Path) -> None:
    native = data / "samples" / "glioma-native"
    command("glioma, 1 mm study", scratch, "glioma", native, repeats=5)
    (scratch / "moved").mkdir()
    for number, path in enumerate(x for x in sorted(native.iterdir()) if "seg" not in x.name):
        # As a scanner leaves them: 512 × 512 slices of 5 mm, the head moved between sequences.
        scan = simulate.moved(
            nibabel.as_closest_canonical(nibabel.load(path)),
            np.full(3, 2 * number),
            np.array([0.47, 0.47, 5]),
            np.array([512, 512, 32]),
        )
        nibabel.save(
            nibabel.Nifti1Image(scan.get_fdata().astype(np.int16), scan.affine),
            scratch / "moved" / path.name,
        )
    command("glioma, 512 × 512 × 32, all moved", scratch, "glioma", scratch / "moved")
    command("compare, two studies", scratch, "compare", native, scratch / "moved", repeats=1)
    brainlens.glioma(native).save(scratch / "a")
    seconds("brainlens.glioma(), once loaded", lambda: brainlens.glioma(native))
    brainlens.glioma(scratch / "moved").save(scratch / "b")
    command("compare, two results", scratch, "compare", scratch / "a", scratch / "b")


def registration(data: Path) -> None:
    import SimpleITK as sitk
    from scipy.spatial.transform import Rotation

    t1c, flair = (
        nibabel.load(sorted((data / "glioma" / "imagesTr").glob(f"*_000{n}.*"))[0]) for n in (1, 3)
    )
    motion = nibabel.affines.from_matvec(
        Rotation.from_rotvec([5, -4, 6], degrees=True).as_matrix(), [4, -3, 5]
    )
    centered = nibabel.affines.from_matvec(2 * np.eye(3), -np.array(t1c.shape))
    fixed, moving = (
        Image(simulate.voxels(t1c), centered),
        Image(simulate.voxels(flair), motion @ centered),
    )
    points = fixed.points_mm()[::50]
    true = nibabel.affines.apply_affine(motion, points)

    def error(found) -> str:
        return f"off by {np.linalg.norm(found - true, axis=1).mean():.2f} mm"

    def as_itk(image: Image):
        made = sitk.GetImageFromArray(image.data.T)
        made.SetSpacing([2] * 3)
        made.SetOrigin(image.affine[:3, 3])
        made.SetDirection(image.affine[:3, :3].ravel() / 2)
        return made

    def ours() -> str:
        found = register_rigid(fixed, moving, fixed.points_mm()).fixed_to_moving
        return error(nibabel.affines.apply_affine(found, points))

    def theirs() -> str:
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(0.05, 1)
        method.SetOptimizerAsRegularStepGradientDescent(2, 0.01, 200)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel([2, 1])
        method.SetSmoothingSigmasPerLevel([3, 0])
        method.SetInterpolator(sitk.sitkLinear)
        method.SetInitialTransform(sitk.Euler3DTransform())
        found = method.Execute(as_itk(fixed), as_itk(moving))
        return error([found.TransformPoint(x) for x in points])

    seconds("rigid registration, brainlens", ours)
    seconds("rigid registration, SimpleITK", theirs)


def slices(data: Path, scratch: Path) -> None:
    from lime.lime_image import LimeImageExplainer

    pictures = sorted((data / "tumor-slices" / "images").iterdir())[::19][:200]
    command("tumor, one slice", scratch, "tumor", pictures[100], repeats=5)
    command("tumor --explain", scratch, "tumor", pictures[100], "--explain")
    with PIL.Image.open(pictures[100]) as picture:
        picture.resize((2048, 2048)).save(scratch / "large.png")
        small = np.asarray(picture.convert("L").resize((160, 160))) / 170
    command("tumor, one slice of 2048 × 2048", scratch, "tumor", scratch / "large.png")
    for count in (20, 200):
        command(f"tumor, {count} slices", scratch, "tumor", *pictures[:count], "--force", repeats=1)
    brainlens.tumor(pictures[0], explain=True)
    seconds("brainlens.tumor(), once loaded", lambda: brainlens.tumor(pictures[100]))
    seconds("the same with explain", lambda: brainlens.tumor(pictures[100], explain=True))

    def score(batch: np.ndarray) -> np.ndarray:
        return score_batch(shipped_model("tumor"), batch[..., 0])

    explainer = LimeImageExplainer(random_state=0)
    seconds(
        "the lime package on our network",
        lambda: explainer.explain_instance(small, score, num_samples=600),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        gliomas(Path(sys.argv[1]), Path(folder))
        registration(Path(sys.argv[1]))
        slices(Path(sys.argv[1]), Path(folder))
