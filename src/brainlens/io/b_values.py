"""The b-values of a diffusion series, from wherever its format keeps them."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.dicom import DicomSeries
from brainlens.io.sequences import b_value_in_name
from brainlens.io.series import Series, plain_name

# Siemens', Philips' and GE's own tags, for files that lack the standard one.
_PRIVATE_TAGS = {"siemens": (0x0019, 0x100C), "philips": (0x2001, 0x1003), "ge": (0x0043, 0x1039)}
_GE_OFFSET = 1_000_000_000
_MOST_B = 20_000


def stated_b_values(series: Series) -> list[float]:
    """In s/mm²: one for each volume of a file, or for each frame of DICOM. Empty if unknown."""
    if isinstance(series.source, DicomSeries):
        with warnings.catch_warnings(action="ignore"):
            frames = [b for header in series.source.headers() for b in _of_frames(header)]
        known = [b for b in frames if b is not None]
        # Some makers leave the tag out where b is 0.
        return [b or 0 for b in frames] if known else _in_name(series.description)
    name = plain_name(series.source)
    table = series.source.with_name(f"{name}.bval")
    if not table.is_file():
        return _in_name(name)
    try:
        values = [float(word) for word in table.read_text("utf-8-sig").replace(",", " ").split()]
    except ValueError:
        values = []
    if not values or not all(0 <= b <= _MOST_B for b in values):
        raise InputError(f"The .bval file beside {series.name} is no list of b-values in s/mm².")
    return values


def b_values_of(series: Series, volumes: list[Image]) -> list[float] | None:
    """One for each volume, or None if the series does not tell."""
    stated, count = stated_b_values(series), len(volumes)
    if isinstance(series.source, DicomSeries):
        if not stated or len(stated) % count:
            return None
        # dcm2niix orders the volumes in its own way, but the signal always falls as b rises.
        ranks = np.argsort(np.argsort([-volume.data.mean(dtype=float) for volume in volumes]))
        return np.sort(stated)[:: len(stated) // count][ranks].tolist()
    if (
        len(stated) != count
        and series.source.with_name(f"{plain_name(series.source)}.bval").is_file()
    ):
        raise InputError(
            f"{series.name} has {count} volumes on its fourth axis, and its .bval file has "
            f"{len(stated)} values."
        )
    return stated if len(stated) == count else None


def _in_name(name: str) -> list[float]:
    b = b_value_in_name(name)
    return [] if b is None else [b]


def _of_frames(header: Any) -> Iterator[float | None]:
    if "PerFrameFunctionalGroupsSequence" in header:
        shared = header.get("SharedFunctionalGroupsSequence", [])
        for frame in header.PerFrameFunctionalGroupsSequence:
            items = [x for group in (frame, *shared) for x in group.get("MRDiffusionSequence", [])]
            yield _number(items[0].get("DiffusionBValue")) if items else None
        return
    maker = str(header.get("Manufacturer", "")).lower()
    private = [
        header[tag].value
        for x, tag in _PRIVATE_TAGS.items()
        if maker.startswith(x) and tag in header
    ]
    found = [*map(_number, [header.get("DiffusionBValue"), *private])]
    found.append(b_value_in_name(str(header.get("SequenceName", ""))))
    yield next((b for b in found if b is not None), None)


def _number(value: Any) -> float | None:
    """A private tag may come as a list, or as the bytes of its text."""
    if isinstance(value, bytes):
        value = value.decode("latin-1").split("\\")
    try:
        first = value if isinstance(value, str | int | float) else value[0]
        number = float(first) % _GE_OFFSET
    except (TypeError, ValueError, IndexError):
        return None
    return number if number <= _MOST_B else None
