"""Threads for steps that can overlap, within the cores that the process was allotted."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

_MOST_CORES = 8


class _InTurn(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def allotted_cores() -> int:
    """Libraries left alone take every core of the machine, also those allotted to other jobs."""
    if (allotted := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(int(allotted), 1)
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_CORES)


def thread_pool(size: int) -> Executor:
    """With one core allotted, each call runs at once in the caller's thread."""
    return _InTurn() if allotted_cores() == 1 else ThreadPoolExecutor(size)
