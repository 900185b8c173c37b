"""Training pictures, framed as prediction frames them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.datasets import Case, Dataset
from brainlens.methods.merging import Merged
from brainlens.methods.pictures.answer import fit_calibration
from brainlens.models.card import Card, Label, Recipe
from brainlens.models.model import Model
from brainlens.models.settings import TrainingRun
from brainlens.stages.framing import STORED_SIDE, frame


@dataclass(frozen=True, eq=False)
class Slide:
    image: np.ndarray
    mask: np.ndarray
    kind: int  # Its class, from 1. 0 is none.

    @classmethod
    def of(cls, picture: Image, mask: np.ndarray, kind: int) -> "Slide":
        framed = frame(picture, STORED_SIDE)
        inside = resample(picture.with_data(mask), framed.grid).data[:, :, 0] >= 0.5
        return cls(framed.data[:, :, 0].astype(np.float16), inside, kind)


@dataclass(frozen=True)
class Course:
    """The labels and slides of one or more data sets of pictures."""

    labels: list[Label]
    train: list[Slide]
    validation: list[Slide]  # The training slides, where there is no `val` split.

    @classmethod
    def of(cls, datasets: list[Dataset]) -> "Course":
        if unfit := [str(data.root) for data in datasets if not data.holds_pictures]:
            raise InputError(
                f"{unfit[0]} holds 3-D scans, and this method takes slices. To cut slices from "
                "it, name the column of its cases.csv that has their classes with --label."
            )
        labels = Merged.of(datasets).labels
        if not labels:
            raise InputError("Every picture has the class none, so there is nothing to learn.")
        kinds = {label.name.lower(): number for number, label in enumerate(labels, 1)}

        def load(data: Dataset, case: Case) -> Slide:
            (picture,), mask = data.read(case)
            return Slide.of(picture, mask.data > 0, kinds.get(data.class_of(case).lower(), 0))

        train, validation = (
            [load(data, case) for data in datasets for case in data.split(split)]
            for split in ("train", "val")
        )
        if not any(slide.mask.any() for slide in train):
            raise InputError("Every training mask is empty.")
        return cls(labels, train, validation or train)

    def filtered(self, clean: Callable[[np.ndarray], np.ndarray]) -> "Course":
        def cleaned(slides: list[Slide]) -> list[Slide]:
            return [replace(x, image=clean(x.image.astype("f4")).astype("f2")) for x in slides]

        train = cleaned(self.train)
        validation = train if self.validation is self.train else cleaned(self.validation)
        return Course(self.labels, train, validation)

    def calibrate(self, evidence: np.ndarray, folder: Path) -> None:
        """Fit and save the calibration, from the evidence for each validation slide."""
        kinds = np.array([slide.kind for slide in self.validation])
        has_none = not all(slide.kind for slide in self.train)
        np.savez(
            folder / "calibration.npz", terms=fit_calibration(evidence, kinds, has_none=has_none)
        )

    def draft(self, run: TrainingRun, stages: list[str], settings: dict[str, int]) -> Model:
        """The model so far, so that later stages learn from what prediction will really give."""
        card = Card(
            stages=stages,
            channels=["picture"],
            spacing_mm=None,
            labels=self.labels,
            settings=settings,
            steps={},
            training_cases=len(self.train),
            name="draft",
            method=run.method,
            brainlens_version="",
            command="",
            data=[],
        )
        return Model(run.folder, card)


def recipe_of(draft: Model, steps: dict[str, int]) -> Recipe:
    return Recipe.model_validate(draft.card.model_dump() | {"steps": steps})
