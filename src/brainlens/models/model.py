"""A model folder, opened: its card and its networks."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from threading import Lock
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import ValidationError

from brainlens.errors import ModelError
from brainlens.io.atomic import write_files
from brainlens.models.card import Card
from brainlens.models.sessions import int8_path, open_session

CARD_FILE = "model.json"
LEARNT_FILE = Path("private", "learnt.txt")
_OPENING = Lock()
_SHIPPED = Path(__file__).parent / "shipped"


@dataclass
class Model:
    folder: Path
    card: Card
    _sessions: dict[str, Any] = field(default_factory=dict, repr=False)
    _arrays: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, repr=False)

    @cached_property
    def sha256(self) -> str:
        """Identifies the weights."""
        files = sorted([*self.folder.glob("*.onnx"), *self.folder.glob("*.npz")])
        # A model that only fuses atlases has nothing else.
        files = files or sorted(self.folder.glob("private/*.npz"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    @cached_property
    def learnt(self) -> set[str]:
        """The digests of the labelled scans that it, or a model before it, was trained on."""
        path = self.folder / LEARNT_FILE
        return {*path.read_text().split()} if path.exists() else set()

    def described(self) -> dict[str, Any]:
        return self.card.model_dump() | {"sha256": self.sha256}

    def network_files(self, network: str) -> list[Path]:
        """The trained network, and then its 8-bit copy if it has one."""
        path = self.folder / f"{network}.onnx"
        return [path, *filter(Path.exists, [int8_path(path)])]

    def run(self, network: str, images: np.ndarray) -> np.ndarray:
        """A network's output for (batch, channels, *sides)."""
        with _OPENING:
            if network not in self._sessions:
                self._sessions[network] = open_session(self.network_files(network)[-1])
        feed = {"images": np.ascontiguousarray(images, np.float32)}
        return self._sessions[network].run(None, feed)[0]

    def arrays(self, name: str) -> dict[str, np.ndarray]:
        if name not in self._arrays:
            path = self.folder / f"{name}.npz"
            try:
                with np.load(path, allow_pickle=False) as stored:
                    self._arrays[name] = dict(stored)
            except (OSError, ValueError, EOFError, BadZipFile) as error:
                raise ModelError(f"{path} is missing or damaged: {error}") from error
        return self._arrays[name]

    def save_card(self) -> None:
        write_files({self.folder / CARD_FILE: self.card.model_dump_json(indent=2) + "\n"})


ModelSource = str | os.PathLike[str] | Model


def open_model(source: ModelSource) -> Model:
    """Open a model folder, or a shipped model by its task's name."""
    if isinstance(source, Model):
        return source
    folder = Path(source)
    if not (folder / CARD_FILE).is_file():
        if str(source) in os.listdir(_SHIPPED):
            return shipped_model(str(source))
        raise ModelError(f"{folder} is not a model folder: it has no {CARD_FILE}.")
    try:
        stored = json.loads((folder / CARD_FILE).read_bytes())
        return Model(folder, Card.model_validate(stored))
    except ValidationError as error:
        fields = [".".join(map(str, problem["loc"])) for problem in error.errors()]
        if "format" in fields:
            raise ModelError(f"{folder} needs a newer version of brainlens.") from error
        raise ModelError(f"{folder / CARD_FILE} has wrong entries: {', '.join(fields)}") from error
    except ValueError as error:
        raise ModelError(f"{folder / CARD_FILE} is not valid JSON: {error}") from error


@cache
def shipped_model(task: str) -> Model:
    return open_model(_SHIPPED / task)
