"""Finding a model's channels in what the user gave `predict`."""

import os
from dataclasses import replace
from pathlib import Path

from brainlens.errors import InputError
from brainlens.io.channels import case_and_channel, files_beside, load_stacked
from brainlens.io.dicom import is_dicom
from brainlens.io.scans import Scan, ScanSource, load_picture, load_scans
from brainlens.io.sequences import sequence_from_name
from brainlens.io.series import (
    CHANNEL_FILE,
    channel_files,
    open_series,
    plain_name,
    sequence_of_file,
)
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES
from brainlens.methods.merging import channel_slots
from brainlens.models.card import Card


def load_channels(source: ScanSource, card: Card, series: Path | None) -> dict[str, Scan]:
    wanted = card.channels
    if card.spacing_mm is None and isinstance(source, str | os.PathLike) and is_dicom(Path(source)):
        return {wanted[0]: load_picture(source)}
    if len(wanted) > 1 and isinstance(source, str | os.PathLike):
        path = Path(source)
        if (match := CHANNEL_FILE.fullmatch(plain_name(path))) and path.is_file():
            files = _by_channel(path, card).items()
            return {x: replace(load_scans(f, [x])[0], case=match["case"]) for x, f in files}
        if path.is_file() and (scans := _from_file(path, card)):
            return scans
        if card.optional_channels:
            with open_series(path, series) as found:
                present = {one.sequence for one in found}
            lacking = {x for x in card.optional_channels if sequence_from_name(x) not in present}
            wanted = [name for name in wanted if name not in lacking] or wanted
    return dict(zip(wanted, load_scans(source, wanted, series), strict=True))


def _from_file(path: Path, card: Card) -> dict[str, Scan] | None:
    if named := case_and_channel(path, card.channels):
        case, files = named[0], files_beside(path, named[0], card.channels)
        if lacking := [x for x in card.channels if x not in (*files, *card.optional_channels)]:
            raise InputError(f"{path} has no {' or '.join(lacking)} beside it for the model.")
        return {x: replace(load_scans(file, [x])[0], case=case) for x, file in files.items()}
    is_volume = path.name.lower().endswith((*NIBABEL_SUFFIXES, *ITK_SUFFIXES))
    return load_stacked(path, card.channels) if is_volume else None


def _by_channel(path: Path, card: Card) -> dict[str, Path]:
    """Files in nnU-Net's naming: by the names in their `dataset.json`, else in the card's order."""
    files = channel_files(path)
    named = [sequence_of_file(file) or "" for file in files]
    slots = channel_slots(card.channels, named)
    by_name = {
        x: files[slot] for x, slot in zip(card.channels, slots, strict=True) if slot is not None
    }
    if all(named) and by_name and by_name.keys() >= {*card.channels} - {*card.optional_channels}:
        return by_name
    if len(files) < len(card.channels):
        raise InputError(
            f"{path}: the model needs {', '.join(card.channels)}, in files numbered from _0000, "
            f"and there are {len(files)}."
        )
    return dict(zip(card.channels, files, strict=False))
