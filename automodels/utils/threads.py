"""A thread pool for kernels that release the GIL; unlike numba's own, it survives a fork."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any

from automodels.exceptions import InputError

_this_thread = threading.local()


def get_thread_count() -> int:
    """Return AUTOMODELS_NUM_THREADS, else NUMBA_NUM_THREADS, else the number of usable CPUs."""
    for name in ("AUTOMODELS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        if text := os.environ.get(name, "").strip():
            if not text.isdecimal() or int(text) < 1:
                message = f"{name} is {text!r}; it must be a positive integer"
                raise InputError(message, "invalid_argument", name=name, value=text)
            return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_threaded[Result](
    function: Callable[..., Result], tasks: Iterable[Iterable[Any]]
) -> list[Result]:
    """Return ``[function(*task) for task in tasks]``, computed on `get_thread_count` threads.

    A single task, a single thread and a call made from inside a task all run inline.
    """
    tasks = list(tasks)
    if len(tasks) < 2 or (count := get_thread_count()) == 1 or hasattr(_this_thread, "is_worker"):
        return [function(*task) for task in tasks]
    pool = _get_pool(count)
    futures = [pool.submit(function, *task) for task in tasks]
    try:
        return [future.result() for future in futures]
    except BaseException:
        # No task may still write into the caller's arrays after the exception propagates.
        wait([future for future in futures if not future.cancel()])
        raise


@lru_cache(maxsize=1)
def _get_pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "automodels", setattr, (_this_thread, "is_worker", True))


# Releasing the pool stops its threads, so that a forked child does not wait for them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_get_pool.cache_clear)
