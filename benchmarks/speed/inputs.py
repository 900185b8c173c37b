"""The benchmark's inputs, from `test` patients. `times` multiplies their voxels or their cases."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image

from benchmarks import simulate
from benchmarks.data_sets import image_file, label_file, labelled_rows, rows, write_rows

SEQUENCES = ("t1", "t1c", "t2", "flair")


def _made(write: Callable[..., None]) -> Callable[..., Path]:
    """The method fills a folder, once. Callers leave out that argument, and get the folder."""

    @wraps(write)
    def folder_of(self: "Inputs", *options: object) -> Path:
        folder = self.kept / "-".join(map(str, [write.__name__, *options]))
        if not folder.exists():
            partial = self.kept / f"{folder.name}.part"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            write(self, partial, *options)
            partial.rename(folder)
        return folder

    return folder_of


def _write_finer(source: Path, times: int, target: Path) -> None:
    from brainlens.image.resample import resample
    from brainlens.io.volumes import nifti_gz_bytes, read_volumes

    (scan,) = read_volumes(source)
    finer = resample(scan, scan.grid.with_spacing(scan.grid.spacing_mm / np.cbrt(times)))
    target.write_bytes(nifti_gz_bytes(finer.with_data(finer.data.round().astype(np.int16))))


@dataclass
class Inputs:
    data: Path
    kept: Path  # For the inputs.
    scratch: Path  # For what the cases write.

    def test_names(self, data_set: str, prefix: str = "") -> list[str]:
        return [x["id"] for x in rows(self.data / data_set, "test") if x["id"].startswith(prefix)]

    def head(self, times: int = 1) -> Path:
        """A whole head of 256³ voxels at 1 mm, with noise throughout."""
        return self._head(times) / "head_T1.nii.gz"

    @_made
    def _head(self, folder: Path, times: int) -> None:
        if times > 1:
            _write_finer(self.head(), times, folder / "head_T1.nii.gz")
        else:
            source = image_file(self.data / "anatomy", self.test_names("anatomy", "ixi")[0])
            nibabel.save(simulate.scanner_sized(nibabel.load(source), 1), folder / "head_T1.nii.gz")

    @_made
    def heads(self, folder: Path, count: int) -> None:
        for number in range(count):
            shutil.copy(self.head(), folder / f"p{number}_T1.nii.gz")

    def native(self, sequence: str) -> Path:
        """A file of the 1 mm glioma study, which has BraTS names. `seg` is its mask."""
        ending = {"t1c": "t1ce"}.get(sequence, sequence)
        return next((self.data / "samples" / "glioma-native").glob(f"*_{ending}.nii.gz"))

    @_made
    def glioma(self, folder: Path, times: int) -> None:
        for sequence in SEQUENCES:
            if times > 1:
                _write_finer(self.native(sequence), times, folder / f"{sequence}.nii.gz")
            else:
                shutil.copy(self.native(sequence), folder / f"{sequence}.nii.gz")

    @_made
    def moved_glioma(self, folder: Path) -> None:
        """As a scanner leaves it: 512 × 512 slices of 5 mm, the head moved between sequences."""
        spacing_mm, shape = np.array([0.47, 0.47, 5]), np.array([512, 512, 32])
        for number, sequence in enumerate(SEQUENCES):
            still = nibabel.as_closest_canonical(nibabel.load(self.native(sequence)))
            scan = simulate.moved(still, np.full(3, 2 * number), spacing_mm, shape)
            whole = nibabel.Nifti1Image(simulate.voxels(scan).astype(np.int16), scan.affine)
            nibabel.save(whole, folder / f"{sequence}.nii.gz")

    @_made
    def visits(self, folder: Path, count: int) -> None:
        """Saved results of the still and the moved glioma study, in turn."""
        import brainlens

        results = [brainlens.glioma(study) for study in (self.glioma(1), self.moved_glioma())]
        for number, result in enumerate(results):
            result.save(folder / f"visit{number:02}")
        for number in range(2, count):
            shutil.copytree(folder / f"visit{number % 2:02}", folder / f"visit{number:02}")

    @_made
    def cohort(self, folder: Path, count: int) -> None:
        """Glioma studies, those of `test` first. A T1 would add `anatomy`, so they have none."""
        source = self.data / "glioma"
        patients = sorted(rows(source), key=lambda row: row["split"] != "test")
        for number, row in enumerate(patients[:count]):
            (study := folder / f"p{number:02}").mkdir()
            for channel, sequence in enumerate(SEQUENCES[1:], 1):
                shutil.copy(image_file(source, row["id"], channel), study / f"{sequence}.nii.gz")

    @_made
    def stroke(self, folder: Path, name: str, times: int) -> None:
        for channel, sequence in enumerate(("dwi", "adc")):
            source = image_file(self.data / "stroke", name, channel)
            if times > 1:
                _write_finer(source, times, folder / f"{sequence}.nii.gz")
            else:
                shutil.copy(source, folder / f"{sequence}.nii.gz")

    def slices(self, count: int) -> list[dict[str, str]]:
        """Rows of slices with a tumor, spread over the patients."""
        found = [x for x in rows(self.data / "tumor-slices", "test") if x["source"] == "cheng"]
        return found[:: len(found) // count][:count]

    @_made
    def pictures(self, folder: Path, count: int) -> None:
        for row in self.slices(count):
            shutil.copy(self.data / "tumor-slices" / row["image"], folder)

    def picture(self, times: int = 1) -> Path:
        return self._picture(times) / "slice.png"

    @_made
    def _picture(self, folder: Path, times: int) -> None:
        with PIL.Image.open(self.data / "tumor-slices" / self.slices(1)[0]["image"]) as picture:
            size = [round(side * times**0.5) for side in picture.size]
            picture.resize(size).save(folder / "slice.png")

    @_made
    def case(self, folder: Path, data_set: str, times: int) -> None:
        """A test case's channels."""
        name = self.test_names(data_set)[0]
        for source in (self.data / data_set / "imagesTr").glob(f"{name}_*"):
            _write_finer(source, times, folder / source.name)

    @_made
    def crops(self, folder: Path, count: int) -> None:
        source = self.data / "hippocampus"
        for row in labelled_rows(source, "test")[:count]:
            shutil.copy(image_file(source, row["id"]), folder)

    @_made
    def subset(self, folder: Path, data_set: str, train: int, val: int) -> None:
        """A data set of so many cases, spread over each split."""
        source, chosen = self.data / data_set, []
        of_scans = (source / "dataset.json").exists()
        for split, count in {"train": train, "val": val}.items():
            found = (labelled_rows if of_scans else rows)(source, split)
            chosen += found[:: len(found) // count][:count]
        files = [source / "dataset.json"] * of_scans
        for row in chosen:
            if of_scans:
                files += [label_file(source, row["id"]), *source.glob(f"imagesTr/{row['id']}_*")]
            else:
                files += [source / row["image"], source / row["mask"]]
        for file in files:
            (copy := folder / file.relative_to(source)).parent.mkdir(exist_ok=True)
            shutil.copy(file, copy)
        write_rows(folder, chosen)
