"""What a group of the benchmark yields: cases, each a job of ours beside the peers' jobs.

The peers' Python imports a group's module to reach its functions. So a group imports only NumPy,
SciPy and nibabel at its top, and brainlens or a peer inside the function that needs it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class Call:
    """`prepare(*arguments)` runs untimed in a new process, and returns the function to time.

    That function's result is the answer. Arguments and answer are pickled. With more than one
    repeat, an untimed call comes first. Times are multiplied by `scale`, for a job that does a
    known share of the work.
    """

    def __init__(
        self,
        prepare: Callable[..., Callable[[], Any]],
        *arguments: Any,
        repeats: int = 3,
        scale: float = 1,
    ) -> None:
        self.prepare, self.arguments, self.repeats, self.scale = prepare, arguments, repeats, scale


OUT = "<a new folder>"


class Command:
    """`python -m module arguments`, timed from start to exit. Its answer is the folder `OUT`."""

    def __init__(
        self, *arguments: Any, module: str = "brainlens", repeats: int = 1, scale: float = 1
    ) -> None:
        self.module, self.arguments, self.repeats, self.scale = module, arguments, repeats, scale


@dataclass
class Case:
    name: str
    ours: Call | Command
    peers: dict[str, Call | Command] = field(default_factory=dict)
    target_s: float | None = None
    target_ratio: float | None = None
    # Turns an answer, ours or a peer's, into a few words on its accuracy.
    score: Callable[[Any], str] | None = None
