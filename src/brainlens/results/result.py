"""`Result`: one task's answer for one case."""

import html
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel

from brainlens import __version__
from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.atomic import write_files
from brainlens.io.scans import DicomHeaders, Scan
from brainlens.io.volumes import nifti_gz_bytes, to_nibabel
from brainlens.results import folders
from brainlens.results.masks import Mask, is_edited, label_table_path
from brainlens.results.quality import Quality
from brainlens.results.report import Layout, render_report
from brainlens.results.segmentations import is_replaceable, seg_files, seg_path
from brainlens.threads import thread_pool

FORMAT = 1
Measurements = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Result:
    """Measurements, masks and a verdict. In a notebook it shows its report."""

    task: str
    scans: dict[str, Scan]
    card: dict[str, Any]  # The model's card, with the `sha256` of its weights.
    quality: Quality
    measurements: Measurements
    layout: Layout
    masks: dict[str, Mask] = field(default_factory=dict)
    # Measures again, taking the given masks in place of the model's probabilities.
    remeasure: Callable[[dict[str, Mask]], Measurements] | None = None
    images: dict[str, Image] = field(default_factory=dict)  # Further files, which are no masks.
    rests_on_edits: bool = False  # Whether a result that it was made from was corrected.
    drawn_on: DicomHeaders | None = None  # The masks' series, where that is not the first scan.

    @property
    def case(self) -> str:
        return next(iter(self.scans.values())).case

    @property
    def forced(self) -> bool:
        return self.quality.verdict == "fail" and any(
            x is not None for x in self.measurements.values()
        )

    @property
    def inputs(self) -> dict[str, dict[str, str | None]]:
        return {
            name: {"name": s.name, "sha256": s.sha256, "place_sha256": s.place_sha256}
            | ({"study_date": s.study_date} if s.study_date else {})
            for name, s in self.scans.items()
        }

    def mask(self, name: str) -> nibabel.Nifti1Image:
        """A mask by its file's name, with or without the ending: `mask("tissue")`."""
        for filename, mask in self.masks.items():
            if name in (filename, filename.rpartition("_")[0]):
                return to_nibabel(mask.image)
        raise KeyError(f"No mask named {name!r}. There are: {', '.join(self.masks) or 'none'}.")

    def to_dict(self) -> dict[str, Any]:
        """What `<task>.json` holds."""
        return {
            "format": FORMAT,
            "task": self.task,
            "brainlens_version": __version__,
            "inputs": self.inputs,
            "model": {key: self.card[key] for key in ("name", "method", "sha256")},
            "quality": {**asdict(self.quality), "forced": self.forced},
            "edited": self.rests_on_edits or any(mask.edited for mask in self.masks.values()),
            "masks": {name: mask.described() for name, mask in self.masks.items()},
            "measurements": self.measurements,
        }

    def save(self, folder: str | os.PathLike[str], *, dicom_seg: bool = False) -> "Result":
        """Write the JSON, masks and report into `folder`, and return the result as saved.

        A mask that the user has corrected there is kept, and measured in place of the model's.
        With `dicom_seg`, each mask of a DICOM scan is also written as a DICOM Segmentation.
        """
        folder = Path(folder)
        if not folders.accepts(folder, self.task, self.inputs):
            raise InputError(f"{folder} holds the results of another scan. Choose another folder.")
        return self.write(folder, dicom_seg=dicom_seg)

    def write(self, folder: Path, *, dicom_seg: bool = False) -> "Result":
        """As `save`, for a caller that knows the folder to be this study's."""
        if pinned := folders.foreign_edit(folder, self.task, self.inputs):
            raise InputError(
                f"{pinned} was corrected for a scan that has changed since. "
                "Move it away to measure the new one."
            )
        result = self._with_corrections(folder)
        earlier = folders.read_records(folder).get(self.task, {}).get("masks", {})
        stale = [folder / Path(name).name for name in earlier.keys() - result.masks.keys()]
        if kept := [path for path in stale if is_edited(path)]:
            raise InputError(
                f"{kept[0]} was edited, but this run makes no such mask, so nothing was changed. "
                "Use the options of the first run, or another folder."
            )
        report = folder / "report.html"
        existing = report.read_text("utf-8", errors="replace") if report.exists() else ""
        files: dict[Path, bytes | str] = {}
        with thread_pool(1) as pool:
            page = pool.submit(render_report, result, folder.resolve().name, existing)
            for name, mask in result.masks.items():
                files |= mask.files(folder / name)
            files |= {folder / name: nifti_gz_bytes(image) for name, image in self.images.items()}
            files |= seg_files(result, folder, asked=dicom_seg)
        record = json.dumps(result.to_dict(), indent=2, ensure_ascii=False, allow_nan=False)
        # The JSON comes last, so that it stands only beside whole files.
        write_files({**files, report: page.result(), folder / f"{self.task}.json": record + "\n"})
        for path in stale:
            path.unlink(missing_ok=True)
            label_table_path(path).unlink(missing_ok=True)
        for path in {seg_path(folder / Path(name).name) for name in earlier} - files.keys():
            if is_replaceable(path):
                path.unlink(missing_ok=True)
        return result

    def _with_corrections(self, folder: Path) -> "Result":
        found = {name: mask.corrected_at(folder / name) for name, mask in self.masks.items()}
        corrected = {name: mask for name, mask in found.items() if mask}
        measured = self.remeasure(corrected) if corrected and self.remeasure else self.measurements
        return replace(self, masks=self.masks | corrected, measurements=measured)

    def __repr__(self) -> str:
        return f"Result({self.task}, {self.case!r}, {self.quality.verdict}, {self.measurements})"

    def _repr_html_(self) -> str:
        page = html.escape(render_report(self, self.case))
        style = "width:100%;height:1000px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
