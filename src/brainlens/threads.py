"""Threads for steps that can overlap, within the cores that the process was allotted."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any


class _InTurn(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def thread_pool(size: int) -> Executor:
    """With one core allotted, each call runs at once in the caller's thread."""
    return _InTurn() if os.environ.get("OMP_NUM_THREADS") == "1" else ThreadPoolExecutor(size)
