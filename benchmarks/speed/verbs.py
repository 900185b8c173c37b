"""Cases for the Python verbs."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.speed.case import OUT, Call, Case


def verb(title: str, name: str, *arguments: Any, repeats: int = 3, **options: Any) -> Case:
    """Nothing is saved but what the verb itself writes. A single call includes its imports."""
    when = "once loaded" if repeats > 1 else "first call"
    call = Call(prepare_verb, name, arguments, options, repeats=repeats)
    return Case(f"`{name}()`, {title}, {when}", call)


def prepare_verb(name: str, arguments: tuple, options: dict[str, Any]) -> Callable[[], None]:
    import brainlens

    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            given = [Path(folder, "out") if x == OUT else x for x in arguments]
            result = getattr(brainlens, name)(*given, **options)
        # A refusal is quick, and would flatter the time.
        refused = isinstance(result, brainlens.Result) and result.quality.verdict == "fail"
        if refused and not options.get("force"):
            raise RuntimeError(" ".join(result.quality.reasons))

    return work
