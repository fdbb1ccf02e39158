"""Spreading work over this machine's cores, once it has proved long enough to repay that."""

import atexit
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import chain, islice
from multiprocessing import current_process, resource_tracker
from operator import call
from typing import Any, TypeVar

import pyarrow as pa

from cbir_spark.errors import WorkerDiedError
from cbir_spark.imaging.filters import one_thread

SECONDS_ALONE = 1.5  # About what it takes to start the workers. Running ones repay a tenth.
_IDLE_SECONDS = 30  # After which they end. Until then the next stage finds them ready.
_WAITING_PER_CORE = 3  # Items. They may be large, so they are made only as they are needed.
# Otherwise a random.py among the user's files would be imported in the place of Python's.
_SAFE_PATH = {"PYTHONSAFEPATH": "1"}
# For libraries that a worker loads later, as it does PyTorch. Their threads would fight for cores.
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# Loky takes a worker that grows by 300 MB for a leaking one, and a model is larger than that.
_MAY_GROW = {"LOKY_MAX_MEMORY_LEAK_SIZE": "8e9"}
# glibc would hand each picture's arrays back to the system, and take a page fault for every page of
# the next one's. These are the limits that it reaches by itself after one large array.
KEEPS_PAGES = {"MALLOC_MMAP_THRESHOLD_": f"{2**25}", "MALLOC_TRIM_THRESHOLD_": f"{2**26}"}
_environment_lock = threading.Lock()
_last_spread = -float("inf")  # When `parallel_map` last had the workers.

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_cores() -> int:
    import loky

    return 1 if current_process().daemon else int(loky.cpu_count())


def count_threads() -> int:
    """Return the number of threads to use, which in a worker is one."""
    return int(pa.cpu_count())


def release_memory() -> None:
    """Give freed memory back. Arrow and malloc keep it, where another thread cannot reuse it."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], most: int | None = None
) -> list[Result]:
    """Return the results in order, of work that releases Python's lock for most of its time."""
    if len(items) < 2:
        return list(map(function, items))
    context = copy_context()
    with ThreadPoolExecutor(min(count_threads(), most or len(items))) as threads:
        return list(threads.map(lambda item: context.copy().run(function, item), items))


def parallel_map(function: Callable[[Item], Result], work: Iterable[Item]) -> Iterator[Result]:
    """Yield the results in order. The first items are worked on in this process."""
    global _last_spread
    items, started = iter(work), time.monotonic()
    are_running = started - _last_spread < _IDLE_SECONDS
    for item in items:
        yield _apply(function, item)
        if time.monotonic() - started > SECONDS_ALONE / (10 if are_running else 1):
            break
    ahead = list(islice(items, 2))
    if len(ahead) < 2 or count_cores() < 2:
        yield from (_apply(function, item) for item in chain(ahead, items))
    else:
        yield from in_workers(function, chain(ahead, items))
        _last_spread = time.monotonic()


def in_workers(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the results in order, with the work done in other processes if there can be any."""
    if current_process().daemon:  # It is a worker of someone's pool, and may have no children.
        yield from (_apply(function, item) for item in items)
        return
    import loky

    pool, cores = _pool(), count_cores()
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            with _ctrl_c_held_back():
                waiting.append(pool.submit(_apply, function, item))
            if len(waiting) > _WAITING_PER_CORE * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    except BaseException as error:
        pool.shutdown(wait=False, kill_workers=True)
        if isinstance(error, loky.BrokenProcessPool | MemoryError):
            raise WorkerDiedError(
                "A worker died, by its memory or a fault in a decoder: free some memory, or set "
                "LOKY_MAX_CPU_COUNT to use fewer cores."
            ) from error
        raise


def start_workers(rehearsal: Callable[[], None]) -> None:
    """Have each worker make this call, and wait for none. A failure will come again in earnest."""
    if not current_process().daemon:
        pool = _pool()
        for _ in range(count_cores()):
            with _ctrl_c_held_back():
                pool.submit(_apply, call, rehearsal)


def _pool() -> Any:
    # Loky starts its workers safely on every system, and needs no guard in a user's script.
    import loky

    with _starting_processes():
        return loky.get_reusable_executor(
            count_cores(),
            timeout=_IDLE_SECONDS,
            initializer=_end_with,
            initargs=(os.getpid(),),
            env=_SAFE_PATH | _ONE_THREAD | _MAY_GROW | KEEPS_PAGES,
        )


@contextmanager
def _starting_processes() -> Iterator[None]:
    """Keep the working folder off the path of the helper processes that a pool starts with."""
    with _environment_lock:
        added = _SAFE_PATH.keys() - os.environ.keys()
        os.environ.update({name: _SAFE_PATH[name] for name in added})
        try:
            resource_tracker.ensure_running()  # Started later, it would let Ctrl-C through.
            yield
        finally:
            for name in added:
                del os.environ[name]


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Hide Ctrl-C from workers that start meanwhile, so that they print no traceback."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with(parent: int) -> None:
    """End this worker with its parent, which cannot stop it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    atexit.register(os._exit, 0)  # Its parent waits, and unloading the libraries takes 0.4 s.
    threading.Thread(target=watch, daemon=True).start()


@one_thread()
def _apply(function: Callable[[Item], Result], item: Item) -> Result:
    return function(item)
