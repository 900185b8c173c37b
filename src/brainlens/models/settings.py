"""What the user chooses about a training run."""

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from brainlens.io.atomic import write_files
from brainlens.models.model import Model

PRESETS = ("default", "paper")
CURVE_SUFFIX = ".curve.npy"


@dataclass(frozen=True)
class Budget:
    """How long to train: `steps` if given, which is repeatable, else `minutes` on the clock."""

    minutes: float
    steps: int | None = None
    most_steps: float = math.inf  # Ends a run on the clock early.

    @property
    def seconds(self) -> float:
        return 60 * self.minutes if self.steps is None else math.inf

    def share_used(self, steps: int, spent_s: float) -> float:
        if self.steps is not None:
            return steps / self.steps
        return max(spent_s / self.seconds, steps / self.most_steps) if steps else 0

    def less(self, seconds: float) -> "Budget":
        """What is left after other work. Training keeps at least a third."""
        return Budget(max(self.minutes - seconds / 60, self.minutes / 3), self.steps)

    def part(self, share: float) -> "Budget":
        steps = None if self.steps is None else max(round(self.steps * share), 1)
        return Budget(self.minutes * share, steps)


@dataclass(frozen=True)
class TrainingRun:
    folder: Path
    budget: Budget
    seed: int
    method: str
    without: frozenset[str] = frozenset()
    paper: bool = False  # Whether to use the published settings.
    start: Model | None = None  # The model to go on from.
    backbone: str | None = None
    parent: "TrainingRun | None" = None  # The run that this one is a fold or the end of.

    @property
    def cache(self) -> Path:
        """For what all parts of one run share."""
        return (self.parent or self).checkpoints / "cases"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    def doubt(self, names: list[str]) -> None:
        """Name the cases whose masks seem wrong. The card is passed on, so it must not."""
        write_files({self.checkpoints / "doubted.json": json.dumps(names)})

    def doubted(self) -> list[str]:
        path = self.checkpoints / "doubted.json"
        return json.loads(path.read_bytes()) if path.exists() else []

    def stages(self, offered: Iterable[str]) -> list[str]:
        """The stages that are on. Those that the starting model lacks stay off."""
        had = self.start.card.stages if self.start else offered
        return [stage for stage in offered if stage in had and stage not in self.without]
