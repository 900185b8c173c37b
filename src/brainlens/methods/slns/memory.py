"""The replay memory: the scans that a model has learnt from, kept in its `private` folder."""

from dataclasses import dataclass, field, fields
from pathlib import Path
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

    def save(self, folder: Path) -> None:
        arrays = {}
        for kind in fields(self):
            for number, example in enumerate(getattr(self, kind.name)):
                scaled = example.images.astype(np.float32) * _STEPS_PER_UNIT
                arrays[f"{kind.name}-{number}-images"] = scaled.round().astype(np.uint8)
                arrays[f"{kind.name}-{number}-classes"] = example.classes
                arrays[f"{kind.name}-{number}-allowed"] = example.allowed
        with replacing(folder / _FILE) as temporary:
            np.savez(temporary, **arrays)
