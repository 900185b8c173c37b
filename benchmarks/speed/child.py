"""Runs one pickled `Call` in this process, and replaces it with its times and its answer."""

import os
import pickle
import sys
import time
from pathlib import Path


def cpu_s() -> float:
    """Of this process and the workers that it has waited for."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def main(exchange: Path) -> None:
    call = pickle.loads(exchange.read_bytes())
    work, runs = call.prepare(*call.arguments), []
    if call.repeats > 1:
        work()
    for _ in range(call.repeats):
        answer = None  # The last answer would add to this run's peak memory.
        wall, cpu = time.perf_counter(), cpu_s()
        answer = work()
        runs.append((time.perf_counter() - wall, cpu_s() - cpu))
    exchange.write_bytes(pickle.dumps((runs, answer)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
