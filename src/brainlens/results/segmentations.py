"""The DICOM SEG beside a mask: written on request, and from then on kept in step with it."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from brainlens.errors import InputError

if TYPE_CHECKING:
    from brainlens.results.result import Result

log = logging.getLogger(__name__)


def seg_path(mask_path: Path) -> Path:
    return mask_path.with_name(mask_path.name.split(".")[0] + ".dcm")


def is_replaceable(path: Path) -> bool:
    if not path.exists():
        return True
    from brainlens.io.dicom_seg import is_as_written

    return is_as_written(path)


def seg_files(result: "Result", folder: Path, *, asked: bool) -> dict[Path, bytes]:
    """One that cannot be made gets a warning, since the other results are still worth saving."""
    paths = {name: seg_path(folder / name) for name in result.masks if name.endswith(".nii.gz")}
    paths = {name: path for name, path in paths.items() if asked or path.exists()}
    if not paths:
        return {}
    from brainlens.io.dicom_seg import seg_bytes  # highdicom takes half a second to import.

    source = result.drawn_on or next(iter(result.scans.values())).dicom
    verdict = "fail, forced" if result.forced else result.quality.verdict
    files = {}
    try:
        if source is None:
            raise InputError("the scan was not read from DICOM")
        headers = source()
        for name, path in paths.items():
            if not is_replaceable(path):
                log.warning("%s was changed by another program, and is kept as it is.", path)
                continue
            mask = result.masks[name]
            title = f"brainlens {name.partition('_dseg')[0]} (quality {verdict})"
            files[path] = seg_bytes(mask.image, mask.labels, headers, title, edited=mask.edited)
    except InputError as error:
        log.warning("%s: no DICOM SEG is written, because %s.", folder.name, error)
    return files
