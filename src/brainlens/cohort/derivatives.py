"""BIDS derivatives: copies of the masks under the names that the standard gives them."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any

from brainlens import __version__
from brainlens.cohort.plan import Case
from brainlens.io.atomic import write_files
from brainlens.io.series import read_sidecar
from brainlens.results.masks import label_table_path
from brainlens.results.table import Row

_KEPT_ENTITIES = ("sub", "ses", "acq", "ce", "rec", "run")
_DESCRIPTION = {
    "Name": "brainlens",
    "BIDSVersion": "1.10.0",
    "DatasetType": "derivative",
    "GeneratedBy": [{"Name": "brainlens", "Version": __version__}],
}
_README = """\
Segmentations by brainlens, on the grids of the scans that they were drawn on.
They are for research only. Each sidecar gives the model, the quality verdict and the measurements.
These are copies: correct a mask in its case's folder, two levels up, and run again.
"""

log = logging.getLogger(__name__)


def write_derivatives(out: Path, cases: list[Case], rows: list[Row]) -> None:
    """A copy that the user has changed is neither replaced nor removed."""
    root, by_name = out / "derivatives" / "brainlens", {row.case: row for row in rows}
    _update(
        {root / "dataset_description.json": _json(_DESCRIPTION), root / "README": _README.encode()}
    )
    current = set()
    for case in cases:
        for path, source, sidecar in _masks(case, by_name):
            target, original = root / path, out / case.name / source
            current.add(target)
            if not (original.exists() and label_table_path(original).exists()):
                log.warning("%s or its table of labels is missing, and is not copied.", original)
                continue
            mask = original.read_bytes()
            if target.exists() and target.read_bytes() != mask and _is_changed(target):
                log.warning("%s has changes of yours, and is kept. They are not measured.", target)
                continue
            stated = sidecar | {"Case": case.name, "SHA256": hashlib.sha256(mask).hexdigest()}
            labels = label_table_path(original).read_bytes()
            _update(
                {target: mask, label_table_path(target): labels, _sidecar(target): _json(stated)}
            )
    planned = {case.name for case in cases}
    for target in {*root.glob("sub-*/**/*_dseg.nii.gz")} - current:
        stated = read_sidecar(_sidecar(target))
        row = by_name.get(stated.get("Case", ""))
        withdrawn = not row or row.case in planned or stated["Task"] not in row.records
        if withdrawn and not _is_changed(target):
            for path in (label_table_path(target), target, _sidecar(target)):
                path.unlink(missing_ok=True)


def _masks(case: Case, rows: dict[str, Row]) -> Iterator[tuple[Path, str, dict[str, Any]]]:
    """Each mask's place among the derivatives, its name in the case's folder, and its sidecar."""
    for task, record in rows[case.name].records.items() if case.name in rows else ():
        if task not in case.tasks or not record["masks"]:
            continue
        study, drawn_on = case, next(iter(record["inputs"].values()))["name"]
        if case.visits:
            baseline = next(x["name"] for x in record["measurements"]["visits"] if x["baseline"])
            study = next(visit for visit in case.visits if visit.name == baseline)
            drawn_on = next(iter(rows[baseline].records[case.compared]["inputs"].values()))["name"]
        source = next((x.path for x in study.series if f"/{x.title}" in drawn_on), None)
        entities = dict(re.findall(r"([a-z]+)-([A-Za-z0-9+]+)_", source.name if source else ""))
        # Another data set's subject may have had the name first, in these same results.
        if source is None or f"sub-{entities.get('sub')}" != case.subject:
            log.warning("%s gets no BIDS derivatives: its name is taken or not BIDS.", case.name)
            return
        # A zip can hold the data set in a folder of its own.
        folder = Path(*dropwhile(lambda part: part != case.subject, source.parent.parts))
        name = "_".join(f"{key}-{entities[key]}" for key in _KEPT_ENTITIES if key in entities)
        for file, mask in record["masks"].items():
            first, *others = filter(None, [case.compared, *file.partition("_dseg")[0].split("_")])
            label = first + "".join(word.capitalize() for word in others)
            sidecar = {
                "Description": f"The {label} mask of brainlens {task}, drawn on {source.name}.",
                "Manual": mask["edited"],
                "Task": task,
                "SpatialReference": "orig",
                "Model": record["model"],
                "Quality": record["quality"],
                "Measurements": record["measurements"],
            }
            if file.endswith("_dseg.nii.gz"):
                yield folder / f"{name}_desc-{label}_dseg.nii.gz", file, sidecar


def _sidecar(mask: Path) -> Path:
    return label_table_path(mask).with_suffix(".json")


def _is_changed(mask: Path) -> bool:
    found = hashlib.sha256(mask.read_bytes()).hexdigest()
    return found != read_sidecar(_sidecar(mask)).get("SHA256")


def _json(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _update(files: dict[Path, bytes]) -> None:
    write_files({x: data for x, data in files.items() if not x.exists() or x.read_bytes() != data})
