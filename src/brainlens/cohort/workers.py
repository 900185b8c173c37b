"""Where jobs run: in processes on this machine, or on a Dask cluster."""

import logging
import os
import shutil
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from brainlens.errors import BrainlensError, missing_extra

_MOST_BY_DEFAULT = 8  # Each worker can take a gigabyte.
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
_BLAS_SETTINGS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

log = logging.getLogger(__name__)


@contextmanager
def open_workers(count: int, cores: int | None, scheduler: str | None) -> Iterator[Executor]:
    """An executor for `count` jobs. Whatever still runs when the block ends is stopped."""
    if scheduler:
        with _cluster(scheduler) as executor:
            yield executor
        return
    import loky

    allotted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    limit = int(allotted) if allotted.isdigit() else _MOST_BY_DEFAULT
    cores = cores or min(loky.cpu_count(), limit)
    size = min(count, cores)
    processes = _Processes(size, cores // size)
    try:
        yield processes
    finally:
        processes.stop()


@contextmanager
def _cluster(scheduler: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("--scheduler", "cluster") from error
    try:
        client = Client(scheduler, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise BrainlensError(f"No Dask scheduler answers at {scheduler}.") from error
    with client:
        if not client.nthreads():
            log.warning("The scheduler has no workers yet. Waiting for them.")
        yield client.get_executor(pure=False)


class _Processes(ThreadPoolExecutor):
    """Each thread hands its jobs to a process of its own, so that a crash costs only one job."""

    def __init__(self, size: int, threads_each: int) -> None:
        from loky.backend import get_context

        super().__init__(size)
        self._settings = dict.fromkeys(_BLAS_SETTINGS, "1")
        self._settings |= dict.fromkeys(_THREAD_SETTINGS, str(threads_each))
        # A worker that is stopped cannot delete the scans that it has unpacked.
        self._scratch = tempfile.mkdtemp(prefix="brainlens-")
        self._pools: dict[int, Any] = {}
        self._stopped, self._changing = False, threading.Lock()
        self._watched, self._held = get_context().Pipe(duplex=False)
        # loky starts a worker afresh when its memory has grown, as it does for a larger scan.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="loky")

    def submit(self, function: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        return super().submit(self._call_twice, function, *args)

    def stop(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        with self._changing:
            self._stopped = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)
        self.shutdown()
        self._held.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _call_twice(self, function: Callable[..., Any], *args: Any) -> Any:
        # The system may have killed the process for another job's use of memory.
        with suppress(BrokenExecutor):
            return self._call(function, *args)
        return self._call(function, *args)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        import loky

        thread = threading.get_ident()
        try:
            with self._changing:
                if self._stopped:
                    raise BrainlensError("The run was stopped.")
                if thread not in self._pools:
                    self._pools[thread] = loky.ProcessPoolExecutor(
                        1,
                        initializer=_follow,
                        initargs=(self._watched, self._scratch),
                        env=self._settings,
                    )
                future = self._pools[thread].submit(function, *args)
            return future.result()
        except BrokenExecutor:
            with self._changing:
                self._pools.pop(thread).shutdown(wait=False)
            raise


def _follow(parent: Any, scratch: str) -> None:
    """End this worker with its parent, even if that is killed. Ctrl-C is the parent's matter."""

    def wait() -> None:
        with suppress(EOFError, OSError):
            parent.recv()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)

    tempfile.tempdir = scratch
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
