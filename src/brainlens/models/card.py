"""The model card, `model.json`: what a model is, and what it is worth."""

from typing import Literal

from pydantic import BaseModel, Field


class Label(BaseModel):
    """One map that a model gives. Its roles tell a task what the map is part of."""

    name: str
    value: int = Field(gt=0)
    roles: list[str] = []
    within: int | None = None  # The label that this one is part of, and is drawn over.


class Recipe(BaseModel):
    """What a method settled on while it trained."""

    stages: list[str]
    channels: list[str]
    spacing_mm: list[float] | None  # None for a model of pictures
    labels: list[Label]
    settings: dict[str, int] = {}
    optional_channels: list[str] = []  # Those that it also runs without.
    steps: dict[str, int]
    training_cases: int
    notes: list[str] = []


class DataCredit(BaseModel):
    name: str
    licence: str


class Score(BaseModel):
    name: str
    value: float
    cases: int
    split: str
    data: str


class Card(Recipe):
    format: Literal[1] = 1
    name: str
    method: str
    brainlens_version: str
    grouping: str | None = None
    label_column: str | None = None
    command: str
    data: list[DataCredit]
    scores: list[Score] = []

    def values_of(self, value: int) -> list[int]:
        """The values that a label covers in a mask: its own, and those drawn within it."""
        return [label.value for label in self.labels if value in (label.value, label.within)]
