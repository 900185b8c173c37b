"""The replay memory: the scans that a model has learnt from, kept in its `private` folder."""

import hashlib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from brainlens.errors import ModelError
from brainlens.io.atomic import replacing
from brainlens.methods.unet.examples import Example

MAX_SELF_LABELLED = 100
_FILE = Path("private", "memory.npz")
_STEPS_PER_UNIT = 63  # Intensities end at 4, so they fit a byte.


@dataclass
class Memory:
    labelled: list[Example] = field(default_factory=list)
    validation: list[Example] = field(default_factory=list)
    self_labelled: list[Example] = field(default_factory=list)

    @classmethod
    def load(cls, folder: Path) -> "Memory":
        """Empty for a model that was passed on without it."""
        memory = cls()
        if not (folder / _FILE).exists():
            return memory
        try:
            with np.load(folder / _FILE, allow_pickle=False) as stored:
                for key in (name[:-7] for name in stored.files if name.endswith("-images")):
                    images = stored[f"{key}-images"] / np.float32(_STEPS_PER_UNIT)
                    example = Example.of(images, stored[f"{key}-classes"], stored[f"{key}-allowed"])
                    getattr(memory, key.split("-")[0]).append(example)
        except (BadZipFile, ValueError, EOFError, KeyError) as error:
            raise ModelError(f"{folder / _FILE} is damaged: {error}") from error
        return memory

    def add(self, labelled: list[Example], validation: list[Example]) -> None:
        """A scan is kept once, with its newest labels. One that was learnt from cannot validate."""
        taught = {_key(example): example for example in self.labelled + labelled}
        seen = taught.keys() | map(_key, self.self_labelled)
        held_out = {_key(example): example for example in self.validation + validation}
        self.labelled = list(taught.values())
        self.validation = [example for key, example in held_out.items() if key not in seen]

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {}
        for kind in fields(self):
            for number, example in enumerate(getattr(self, kind.name)):
                arrays[f"{kind.name}-{number}-images"] = _as_bytes(example)
                arrays[f"{kind.name}-{number}-classes"] = example.classes
                arrays[f"{kind.name}-{number}-allowed"] = example.allowed
        with replacing(folder / _FILE) as temporary:
            np.savez(temporary, **arrays)


def _as_bytes(example: Example) -> np.ndarray:
    return (example.images.astype(np.float32) * _STEPS_PER_UNIT).round().astype(np.uint8)


def _key(example: Example) -> bytes:
    return hashlib.sha256(_as_bytes(example).tobytes()).digest()
