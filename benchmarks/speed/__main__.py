"""Time brainlens beside its peers. Run it from the repository's root, on an idle machine."""

import argparse
import inspect
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks.speed.header import header
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.tables import FAILED, failure, timed_table
from benchmarks.speed.timing import OFFLINE

# Each group is the function of its name in this module, or else the module's `cases`.
GROUPS = {
    **dict.fromkeys(("start", "anatomy", "glioma", "stroke", "tumor"), "tasks"),
    "flops": "flops",
    **dict.fromkeys(("compare", "cohorts"), "tasks"),
    **dict.fromkeys(("training", "methods"), "learning"),
    "images": "images",
    "stages": "stages",
}


def table(name: str, inputs: Inputs, peer_python: Path | None, match: str) -> Iterator[str]:
    yield f"\n## {name}\n"
    try:
        module = import_module(f"benchmarks.speed.{GROUPS[name]}")
        group = getattr(module, name, None)
        yield f"{inspect.getdoc(group or module)}\n"
        found = group(inputs) if group else module.cases(inputs.data, inputs.scratch)
        if name == "flops":  # It writes a table of its own.
            yield from found
        else:
            chosen = (case for case in found if match in case.name)
            yield from timed_table(chosen, peer_python, inputs.scratch)
    except Exception as error:  # An input could not be made.
        yield failure("The rest of this group", error)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder that holds the data sets")
    add("--peers", type=Path, metavar="VENV", help="the peers' environment")
    add("--only", nargs="+", choices=GROUPS, default=GROUPS, metavar="GROUP", help=" ".join(GROUPS))
    add("--match", default="", metavar="TEXT", help="only the cases with this in their name")
    add("--out", type=Path, metavar="FILE", help="also write the tables here")
    add("--inputs", type=Path, metavar="FOLDER", help="keep the inputs here, for the next run")
    options = parser.parse_args()
    peer_python = options.peers and options.peers / "bin" / "python"
    for path in filter(None, (options.data / "anatomy", peer_python)):
        if not path.exists():
            parser.error(f"{path} does not exist")
    os.environ.update(OFFLINE)
    lines = []

    def say(line: str) -> None:
        print(line, flush=True)
        lines.append(line)
        if options.out:
            options.out.write_text("\n".join(lines) + "\n", "utf-8")

    say(header(peer_python))
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(options.data, options.inputs or Path(folder, "inputs"), Path(folder))
        for name in options.only:
            started = time.monotonic()
            for line in table(name, inputs, peer_python, options.match):
                say(line)
            print(f"{name} took {time.monotonic() - started:.0f} s.", file=sys.stderr)
    sys.exit(any(FAILED in line for line in lines))


if __name__ == "__main__":
    main()
