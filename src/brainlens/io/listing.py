"""From the files that a layout of scans holds, and its `cases.csv`, to cases with splits."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.datasets import FEW_PATIENTS, Case, held_out_fifth

Table = dict[str, dict[str, str]]
# BIDS names the subject first. BraTS ends a name with the number of the visit.
_PATIENT = re.compile(r"sub-[a-zA-Z0-9]+|BraTS-[A-Z]+-\d{5}(?=-\d{3})")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    images: list[Path]
    mask: Path | None


def list_cases(
    root: Path, entries: Mapping[str, Entry], table: Table | None, *, only_listed: bool
) -> tuple[list[Case], list[Case]]:
    """The labelled and the unlabelled cases. With `only_listed`, a table chooses the former."""
    if unknown := [name for name in table or () if name not in entries]:
        raise InputError(f"{root / 'cases.csv'} lists cases with no files: {', '.join(unknown)}")
    unlisted = [x for x, entry in entries.items() if entry.mask and table and x not in table]
    if unlisted := unlisted * only_listed:
        log.warning("Left out, since cases.csv does not list them: %s", ", ".join(unlisted))
    listed = []
    for name in dict.fromkeys([*(table or ()), *entries]):
        entry = entries[name]
        if name in unlisted:
            continue
        facts = (table or {}).get(name, {})
        match = _PATIENT.match(name)
        patient = facts.get("patient", match[0] if match else name)
        split = facts.get("split", "train")
        listed.append(Case(name, patient, split, entry.images, entry.mask, facts))

    cases = [case for case in listed if case.mask]
    patients = {case.patient for case in cases}
    # Fewer patients are all needed for training, and are cross-validated.
    if len(patients) >= FEW_PATIENTS and not any("split" in case.facts for case in cases):
        chosen = held_out_fifth(patients)
        cases = [replace(x, split="val") if x.patient in chosen else x for x in cases]
    held_out = {case.patient for case in listed + cases if case.split != "train"}
    return cases, [x for x in listed if not x.mask and x.patient not in held_out]
