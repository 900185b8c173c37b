"""Simulated patients as a data set, which any method can be trained and scored on."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.io.atomic import write_files
from brainlens.io.datasets import SPLITS
from brainlens.io.layouts import open_dataset
from brainlens.io.tables import format_table
from brainlens.io.volumes import nifti_gz_bytes
from brainlens.methods.simulator.heads import labelled_heads
from brainlens.methods.simulator.lesions import PATTERNS
from brainlens.methods.simulator.patients import simulate
from brainlens.methods.simulator.scanner import Protocol
from brainlens.methods.simulator.sequences import CLASSES, four_classes, other_sequences

_CHANNELS = ("DWI", "ADC", "T1", "T2", "PWI", "Tmax")


def write_dataset(
    anatomy: str | os.PathLike[str],
    out: str | os.PathLike[str],
    cases: Mapping[str, int],
    *,
    channels: Sequence[str] = ("DWI", "ADC"),
    tissues: bool = False,
    slice_mm: float | None = None,
    seed: int = 0,
) -> None:
    """Write so many `cases` for each split, from the heads of that split in `anatomy`.

    With `tissues` the labels are the four classes, and else the lesion alone. The patterns of
    infarct take turns.
    """
    source, folder, rows = open_dataset(Path(anatomy), None), Path(out), []
    if not {*channels} <= {*_CHANNELS} or not cases.keys() <= {*SPLITS}:
        raise InputError(f"The channels can be {_CHANNELS}, and the splits {SPLITS}.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another folder.")
    for split, count in cases.items():
        heads = labelled_heads(source, split)
        if not heads:
            raise InputError(
                f"{anatomy} has no T1 with gray and white matter in its {split} split."
            )
        for number in range(count):
            rng = np.random.default_rng([seed, SPLITS.index(split), number])
            head, pattern = heads[number * len(heads) // count], PATTERNS[number % len(PATTERNS)]
            protocol = Protocol.at_random(rng)
            patient = simulate(
                head, [pattern], rng, replace(protocol, slice_mm=slice_mm or protocol.slice_mm)
            )
            scans = {"DWI": patient.dwi, "ADC": patient.adc}
            scans |= other_sequences(patient) if {*channels} - scans.keys() else {}
            lesion = patient.lesion.with_data((patient.lesion.data > 0.5).astype(np.uint8))
            name = f"{split}{number}-{pattern}"
            files = {f"imagesTr/{name}_{n:04}": scans[x] for n, x in enumerate(channels)}
            files[f"labelsTr/{name}"] = four_classes(patient) if tissues else lesion
            write_files({folder / f"{x}.nii.gz": nifti_gz_bytes(y) for x, y in files.items()})
            rows.append({"id": name, "patient": head.name, "split": split, "source": "simulated"})
    described = {
        "channel_names": dict(enumerate(channels)),
        "labels": {"background": 0} | (CLASSES if tissues else {"lesion": 1}),
        "file_ending": ".nii.gz",
        "licence": f"Simulated from: {source.licence}",
    }
    write_files(
        {folder / "cases.csv": format_table(rows), folder / "dataset.json": json.dumps(described)}
    )
