"""Examples kept on disk, so that memory does not grow with the data set."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, overload

import numpy as np

from brainlens.errors import InputError
from brainlens.io.atomic import replacing
from brainlens.io.datasets import Case, Dataset
from brainlens.methods.unet.examples import Example, Plan
from brainlens.models.settings import TrainingRun

_PREPARING_SHARE = 0.3
# In the order written, with how each is mapped. Mapping a small one costs more than reading it.
_ARRAYS: dict[str, Literal["c"] | None] = {
    "images": "c",
    "classes": "c",
    "allowed": None,
    "centers": None,
}


class Stored(Sequence[Example]):
    """Each is mapped when it is asked for, and only the part that a patch touches is read."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self.folders = list(folders)

    def __len__(self) -> int:
        return len(self.folders)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Stored": ...
    def __getitem__(self, index: int | slice) -> "Example | Stored":
        if isinstance(index, slice):
            return Stored(self.folders[index])
        images, classes, allowed, centers = (
            np.asarray(np.load(self.folders[index] / f"{name}.npy", mode))
            for name, mode in _ARRAYS.items()
        )
        return Example(images, classes, allowed, list(centers))


def store(example: Example, folder: Path) -> Path:
    for name in _ARRAYS:
        with replacing(folder / f"{name}.npy") as temporary:
            np.save(temporary, np.ascontiguousarray(getattr(example, name)))
    return folder


def is_stored(folder: Path) -> bool:
    return (folder / "centers.npy").exists()


def folder_of(run: TrainingRun, number: int, case: Case) -> Path:
    """`number` is the data set's. A case's name may hold what a folder's cannot."""
    return run.cache / f"{number}-{case.key}"


def prepare_cases(
    datasets: list[Dataset], plan: Plan, run: TrainingRun
) -> tuple[Stored, list[Case], list[str]]:
    """The training cases that there is time to prepare, and a note if that is not all."""
    listed = [(n, case) for n, data in enumerate(datasets) for case in data.split("train")]
    listed.sort(key=lambda entry: entry[1].key)
    deadline = time.monotonic() + run.budget.seconds * _PREPARING_SHARE
    examples, cases, marked = Stored(), [], False
    for number, case in listed:
        folder = folder_of(run, number, case)
        if not is_stored(folder):
            if marked and time.monotonic() > deadline:
                continue
            store(plan.example(datasets[number], case), folder)
        examples.folders.append(folder)
        cases.append(case)
        marked = marked or bool(examples[-1].centers)
    if not marked:
        raise InputError("Every training mask is empty.")
    note = f"There was time for {len(cases)} of the {len(listed)} training cases."
    return examples, cases, [note] * (len(cases) < len(listed))
