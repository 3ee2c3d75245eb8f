"""Worker threads in place of BLAS threads.

OpenBLAS barely threads a narrow product, and its threads spin while they wait. So while a fit runs,
BLAS is held to one thread, and as many workers as the user allowed it take a block each.

All of that belongs to one `with workers_at_hand(...)` block in one thread. Its end stops the
workers and lets go of BLAS, whatever happened inside, and nothing else has to clean up. Fits in
other threads have their own workers, and a worker never hands work on, so none waits for another.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar

from anypca._backend.interrupts import temporarily
from anypca._linalg import blas
from anypca._linalg.pool import Pool
from anypca._linalg.ulimits import room_for_threads

T = TypeVar("T")
R = TypeVar("R")


class _ThisThread(threading.local):
    allowed = 0  # how many workers it may use; 0 outside `workers_at_hand`
    pool: Pool | None = None  # made when it is first needed
    serial = False


_this_thread = _ThisThread()


def workers_at_hand(limit: Callable[[], int]) -> AbstractContextManager[object]:
    """The block in which this thread may use `limit()` workers, if BLAS was allowed as many."""
    if _this_thread.allowed:
        return nullcontext()

    def begin() -> None:
        _this_thread.pool = None  # a second Ctrl-C may have left a closed one
        _this_thread.allowed = min(limit(), blas.hold())  # in this order: torch may ask BLAS

    return temporarily(begin, _end)


def _end() -> None:
    try:
        if _this_thread.pool is not None:
            _this_thread.pool.close()
            _this_thread.pool = None
    finally:  # even if a second Ctrl-C ends the wait for the workers
        _this_thread.allowed = 0
        blas.release()


def serial(is_serial: bool = True) -> AbstractContextManager[object]:
    """Use no workers in this thread, because the caller already runs one task per core."""
    set_serial = partial(setattr, _this_thread, "serial")
    return temporarily(partial(set_serial, is_serial), partial(set_serial, _this_thread.serial))


def worker_count() -> int:
    """How many workers this thread may use now, which is 0 outside `workers_at_hand`."""
    return min(_this_thread.allowed, 1) if _this_thread.serial else _this_thread.allowed


def map_on_workers(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """The results in order. They have to be taken before `workers_at_hand` ends."""
    if worker_count() <= 1:
        return map(function, items)
    if _this_thread.pool is None:
        size = int(min(_this_thread.allowed, 1 + room_for_threads()))
        if size <= 1:
            return map(function, items)
        _this_thread.pool = Pool(size, _become_worker)
    return _this_thread.pool.map(partial(_run_task, function), items)


def _run_task(function: Callable[[T], R], item: T) -> R:
    with serial():  # the caller runs tasks too, and then hands no work on, like any other worker
        return function(item)


def _become_worker() -> None:
    _this_thread.allowed = 1
    blas.hold_in_worker()


def lent_to_blas() -> AbstractContextManager[object]:
    """Give the threads back for one large call that workers cannot share."""
    return blas.lent() if worker_count() > 1 else nullcontext()


def _after_fork_in_child() -> None:
    """A loader may fork in the middle of a fit. Its child has none of that fit's workers."""
    if _this_thread.allowed:
        _end()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
