"""A data set: its cases, their splits, and reading them."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.image.resample import place_labels
from brainlens.io.pictures import PICTURE_SUFFIXES, read_picture, read_slice
from brainlens.io.roles import roles_of
from brainlens.io.volumes import ITK_SUFFIXES, NIBABEL_SUFFIXES, only_volume, read_volumes

NO_FINDING = "none"  # The class of a picture that shows nothing.
FEW_PATIENTS = 15  # Below this, one validation split would say too little.
SPLITS = ("train", "val", "test")
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "validation": "val",
    "valid": "val",
    "testing": "test",
}


@dataclass(frozen=True)
class Case:
    name: str
    patient: str
    split: str
    images: list[Path]
    mask: Path | None
    facts: dict[str, str]
    boxes: np.ndarray | None = None  # Corners as shares of the picture, where there is no mask.
    plane: int | None = None  # The axial slice, for a picture that is cut from a scan.
    repeats: bool = False  # Whether a near-duplicate of it is in a split that is trained on.
    # What the check before training found.
    digest: str = ""
    unmarked: bool = False

    @property
    def key(self) -> str:
        """Fit for a file name, and an order that owes nothing to site or date."""
        return hashlib.sha256(self.name.encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class Dataset:
    root: Path
    channels: list[str]
    labels: dict[str, int]
    cases: list[Case]
    licence: str = "not stated"
    groupings: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    # What each value in the mask files becomes. None where masks only outline a picture's class.
    relabelling: dict[int, int] | None = None
    unlabelled: list[Case] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.root.resolve().name

    @property
    def holds_pictures(self) -> bool:
        first = (self.cases or self.unlabelled)[0].images[0]
        return self.channels == ["picture"] or first.name.lower().endswith(PICTURE_SUFFIXES)

    @cached_property
    def roles(self) -> dict[str, list[int]]:
        """The label values that make up each structure that a task can ask for."""
        named = {name: [value] for name, value in self.labels.items()}
        named |= self.groupings.get("tissues", {})
        return roles_of(named)

    def split(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.split == name]

    def grouped(self, grouping: str | None) -> "Dataset":
        """The same data with one label for each group, numbered in the order listed."""
        if grouping is None:
            return self
        if grouping not in self.groupings:
            known = ", ".join(self.groupings) or "none"
            raise InputError(f"{self.root} has no grouping named {grouping!r}. It has: {known}.")
        groups = self.groupings[grouping]
        labels = {name: value for value, name in enumerate(groups, 1)}
        relabelling = dict.fromkeys(self.labels.values(), 0)
        relabelling |= {value: labels[name] for name, values in groups.items() for value in values}
        return replace(self, labels=labels, groupings={}, relabelling=relabelling)

    def with_labelled(self, count: int, seed: int) -> "Dataset":
        """Only `count` cases keep their labels. They have no split, and `val` is dropped."""
        pool = self.split("train")
        if not 0 < count <= len(pool):
            raise InputError(f"--labelled must be from 1 to {len(pool)}, the training cases.")
        pool.sort(key=lambda case: hashlib.sha256(f"{seed} {case.patient}".encode()).digest())
        cases = [replace(c, facts=c.facts | {"split": ""}) for c in pool[:count]]
        rest = [replace(case, mask=None) for case in pool[count:]]
        return replace(self, cases=cases + self.split("test"), unlabelled=rest + self.unlabelled)

    def with_held_out(self) -> "Dataset":
        """Where no split was given or made, a fifth of the patients validate."""
        pool = self.split("train")
        if self.split("val") or any(case.facts.get("split") for case in pool):
            return self
        patients = list(dict.fromkeys(case.patient for case in pool))
        return self.validating_on(patients[: round(len(patients) / 5)])

    def validating_on(self, patients: Collection[str]) -> "Dataset":
        cases = [replace(x, split="val") if x.patient in patients else x for x in self.cases]
        unlabelled = [case for case in self.unlabelled if case.patient not in patients]
        return replace(self, cases=cases, unlabelled=unlabelled)

    def folds(self, count: int) -> Iterator["Dataset"]:
        """Each has a share of the patients as `test`, and a fifth of the rest as `val`.

        The data set's own test split stays out.
        """
        pool = [case for case in self.cases if case.split != "test"]
        patients = _shuffled(case.patient for case in pool)
        if not 2 <= count <= len(patients):
            raise InputError(
                f"--folds must be from 2 to {len(patients)}, the patients outside test."
            )
        for fold in range(count):
            tested = {*patients[fold::count]}
            splits = dict.fromkeys(held_out_fifth({*patients} - tested), "val") | dict.fromkeys(
                tested, "test"
            )
            yield replace(
                self, cases=[replace(x, split=splits.get(x.patient, "train")) for x in pool]
            )

    def read_images(self, case: Case) -> list[Image]:
        """The case's channels, which share one grid."""
        if len(case.images) < len(self.channels):
            channels = read_volumes(case.images[0])
            if len(channels) != len(self.channels):
                raise InputError(
                    f"{case.name}: its scan has {len(channels)} volumes, and dataset.json names "
                    f"{len(self.channels)} channels."
                )
        else:
            channels = [_read_one(path, case.plane, labels=False) for path in case.images]
        if not self.holds_pictures:
            channels = [channel.canonical() for channel in channels]
        if not all(channel.grid.matches(channels[0].grid) for channel in channels):
            raise InputError(f"{case.name}: its images do not lie on the same grid.")
        return channels

    def read(self, case: Case) -> tuple[list[Image], Image]:
        """The case's channels and its labels, which share one grid."""
        assert case.mask
        channels, mask = self.read_images(case), _read_one(case.mask, case.plane, labels=True)
        if not self.holds_pictures:
            mask = mask.canonical()
        grid = channels[0].grid
        # Slicer crops a segmentation to its extent.
        fits = mask.grid.matches(grid) if self.holds_pictures else mask.grid.is_window_of(grid)
        if not fits:
            raise InputError(f"{case.name}: its images and labels do not lie on the same grid.")
        return channels, place_labels(mask.with_data(self._label_values(case, mask.data)), grid)

    def class_of(self, case: Case) -> str:
        """A picture's class: as listed, or else that of the highest value in its mask."""
        if self.relabelling is None:
            return case.facts["label"]
        names = {value: name for name, value in self.labels.items()}
        return names.get(int(self.read(case)[1].data.max()), NO_FINDING)

    def _label_values(self, case: Case, stored: np.ndarray) -> np.ndarray:
        if self.relabelling is None:
            value = self.labels.get(case.facts["label"], 0)
            # A mask drawn in white has gray edges once it has been resized or compressed.
            return (stored > (127 if stored.max() > 200 else 0)) * np.uint16(value)
        found = np.unique(stored[stored != 0])
        known = np.isin(found.round(), [0, *self.relabelling]) & (abs(found - found.round()) < 1e-3)
        if not known.all():
            unknown = ", ".join(f"{value:g}" for value in found[~known][:5])
            raise InputError(f"{case.name}: its labels hold {unknown}, which are no listed labels.")
        lookup = np.zeros(max(self.relabelling) + 1, np.uint16)
        lookup[list(self.relabelling)] = list(self.relabelling.values())
        return lookup[stored.round().astype(np.uint16)]


def digest_of(images: Iterable[Image]) -> str:
    """Tells a scan by its voxels, whatever its name or format."""
    return hashlib.sha256(b"".join(x.data.astype("f4").tobytes("F") for x in images)).hexdigest()


def held_out_fifth(patients: Iterable[str]) -> set[str]:
    return set(_shuffled(patients)[1::5])


def _shuffled(patients: Iterable[str]) -> list[str]:
    return sorted(set(patients), key=lambda patient: hashlib.sha256(patient.encode()).digest())


def _read_one(path: Path, plane: int | None, *, labels: bool) -> Image:
    if not path.name.lower().endswith((*NIBABEL_SUFFIXES, *ITK_SUFFIXES)):
        return read_picture(path, labels=True) if labels else read_slice(path)[0]
    volume = only_volume(read_volumes(path), str(path))
    if plane is None:
        return volume
    # As a radiologist sees it: the front at the top, and the patient's left on the right.
    return Image(volume.canonical().data[::-1, ::-1, [plane]], np.eye(4))
