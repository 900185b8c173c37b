"""Time brainlens beside its peers. Run it from the repository's root, on an idle machine."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.speed.tables import timed_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--peers", type=Path, metavar="VENV", help="the peers' environment")
    parser.add_argument("--only", nargs="+", default=["stages"], metavar="GROUP")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases so named")
    options = parser.parse_args()
    peer_python = options.peers and options.peers / "bin" / "python"
    with tempfile.TemporaryDirectory() as folder:
        for group in options.only:
            cases = import_module(f"benchmarks.speed.{group}").cases(options.data, Path(folder))
            chosen = (case for case in cases if options.match in case.name)
            for line in timed_table(chosen, peer_python, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
