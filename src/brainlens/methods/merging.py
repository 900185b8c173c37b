"""One list of channels and labels for data sets that differ in both."""

from dataclasses import dataclass

import numpy as np

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.io.sequences import sequence_from_name
from brainlens.models.card import Card, Label


@dataclass(frozen=True)
class Merged:
    channels: list[str]
    optional_channels: list[str]
    labels: list[Label]

    @classmethod
    def of(cls, datasets: list[Dataset]) -> "Merged":
        """The data set with most labels names them, and the others add what it lacks."""
        if len({dataset.holds_pictures for dataset in datasets}) > 1:
            raise InputError("Pictures and 3-D scans cannot be trained on together.")
        leader, *others = sorted(datasets, key=lambda dataset: -len(dataset.labels))
        channels, labels = list(leader.channels), labels_of(leader)
        for dataset in others:
            taken = channel_slots(dataset.channels, channels)
            channels += [x for x, slot in zip(dataset.channels, taken, strict=True) if slot is None]
            for label in labels_of(dataset):
                if not counterparts(label, dataset, labels):
                    used = {known.value for known in labels}
                    value = max(used) + 1 if label.value in used else label.value
                    labels.append(label.model_copy(update={"value": value}))
        slots = [channel_slots(channels, dataset.channels) for dataset in datasets]
        optional = [x for x, *found in zip(channels, *slots, strict=True) if None in found]
        return cls(channels, optional, labels)

    @classmethod
    def like(cls, card: Card, datasets: list[Dataset]) -> "Merged":
        """For going on from a model: its channels, and its labels if the data has no others."""
        for dataset in datasets:
            channel_order(card, dataset)
        pairs = [(label, dataset) for dataset in datasets for label in labels_of(dataset)]
        known = all(counterparts(*pair, card.labels) for pair in pairs)
        labels = card.labels if known else cls.of(datasets).labels
        # Predictions must come back in the values of the user's own masks.
        own = {name.lower(): value for name, value in datasets[0].labels.items()}
        if own.keys() == {x.name.lower() for x in labels} and not any(x.within for x in labels):
            labels = [x.model_copy(update={"value": own[x.name.lower()]}) for x in labels]
        return cls(card.channels, card.optional_channels, labels)

    def allowed(self, dataset: Dataset) -> np.ndarray:
        """Which classes each of the data set's labels may be. Both count from background, 0."""
        rows = np.zeros((len(dataset.labels) + 1, len(self.labels) + 1), np.float32)
        for row, label in zip(rows[1:], labels_of(dataset), strict=True):
            found = counterparts(label, dataset, self.labels)
            row[1:] = [known in found for known in self.labels]
        # What a data set does not label hides in its background.
        rows[0] = ~rows.any(0)
        return rows


def labels_of(dataset: Dataset) -> list[Label]:
    roles = dataset.roles
    return [
        Label(name=name, value=value, roles=[role for role in roles if value in roles[role]])
        for name, value in dataset.labels.items()
    ]


def counterparts(label: Label, dataset: Dataset, known: list[Label]) -> list[Label]:
    """The known labels that make up one of the data set's, by name or else by role."""
    named = [other for other in known if other.name.lower() == label.name.lower()]
    if named or not label.roles:
        return named
    return [other for other in known if {*other.roles} & dataset.roles.keys() == {*label.roles}]


def channel_slots(wanted: list[str], present: list[str]) -> list[int | None]:
    """Where each wanted channel is among those present."""
    names = [name.lower() for name in present]
    if [name.lower() for name in wanted] == names or len(wanted) == len(present) == 1:
        return list(range(len(wanted)))
    slots = {sequence_from_name(name) or name: slot for slot, name in enumerate(names)}
    slots |= {name: slot for slot, name in enumerate(names)}
    return [slots.get(x.lower(), slots.get(sequence_from_name(x) or "")) for x in wanted]


def channel_order(card: Card, dataset: Dataset) -> list[int | None]:
    """The data set's channels in the model's order. It must have those that the model needs."""
    slots = channel_slots(card.channels, dataset.channels)
    lacking = {name for name, slot in zip(card.channels, slots, strict=True) if slot is None}
    suits = dataset.holds_pictures == (card.spacing_mm is None)
    if not suits or lacking - {*card.optional_channels} or lacking == {*card.channels}:
        raise InputError(
            f"The model takes {card.channels}, and {dataset.root} has {dataset.channels}."
        )
    return slots
