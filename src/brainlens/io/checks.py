"""Reading every case of a data set before training, to name all its faults at once."""

import hashlib
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from brainlens.errors import InputError
from brainlens.io.datasets import Case, Dataset, digest_of
from brainlens.threads import thread_pool

_READERS = 2


@dataclass(frozen=True)
class Checked:
    datasets: list[Dataset]
    digest: str  # Of all that training can learn from.
    read_s: float  # What a case takes to read.
    skipped: list[str]  # The faults of unlabelled cases that were left out.


@dataclass(frozen=True)
class _Reading:
    fault: str = ""
    images: str = ""
    mask: str = ""
    unmarked: bool = False
    read_s: float = 0


def check_datasets(datasets: list[Dataset], *, needs_unlabelled: bool) -> Checked:
    faults, skipped = list[str](), list[str]()
    kept, seconds, digest = [], [], hashlib.sha256()
    for data in datasets:
        cases = [*data.cases, *data.unlabelled]
        with thread_pool(_READERS) as pool:
            readings = list(pool.map(_read, [data] * len(cases), cases))
        # A raw folder often holds the labelled scans as well, and those may be held out.
        seen = {reading.images for reading in readings[: len(data.cases)]}
        unlabelled = []
        for number, (case, reading) in enumerate(zip(cases, readings, strict=True)):
            is_raw = number >= len(data.cases)
            if reading.fault:
                (skipped if is_raw and not needs_unlabelled else faults).append(reading.fault)
            elif is_raw and reading.images not in seen:
                unlabelled.append(case)
            if case.split != "test":
                digest.update((case.split + reading.images + reading.mask).encode())
            seconds.append(reading.read_s)
        faults += [] if data.holds_pictures else _copies(data.cases, readings)
        pairs = zip(data.cases, readings, strict=False)
        read = [replace(case, digest=x.images, unmarked=x.unmarked) for case, x in pairs]
        kept.append(replace(data, cases=read, unlabelled=unlabelled))
    if faults:
        raise InputError("\n".join(faults))
    return Checked(kept, digest.hexdigest(), float(np.median(seconds)), skipped)


def _read(data: Dataset, case: Case) -> _Reading:
    started = time.monotonic()
    if missing := [str(x) for x in (*case.images, case.mask) if x and not x.is_file()]:
        return _Reading(f"{case.name}: {' and '.join(missing)} is missing.")
    try:
        images, mask = data.read(case) if case.mask else (data.read_images(case), None)
    except InputError as error:
        return _Reading(str(error) if case.name in str(error) else f"{case.name}: {error}")
    read_s = time.monotonic() - started
    if not data.holds_pictures and all(np.ptp(np.nan_to_num(x.data)) == 0 for x in images):
        return _Reading(f"{case.name}: its scan is blank.")
    unmarked = mask is not None and not mask.data.any()
    return _Reading("", digest_of(images), digest_of([mask] if mask else []), unmarked, read_s)


def _copies(cases: list[Case], readings: list[_Reading]) -> list[str]:
    """One scan under two patients would be trained on and scored."""
    alike = defaultdict(list)
    for case, reading in zip(cases, readings, strict=False):
        if reading.images:
            alike[reading.images].append(case)
    return [
        f"{' and '.join(case.name for case in group)} are the same scan. "
        "Remove the copies, or give them one patient in cases.csv."
        for group in alike.values()
        if len({case.patient for case in group}) > 1
    ]
