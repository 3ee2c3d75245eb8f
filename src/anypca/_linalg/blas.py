"""Holding BLAS to one thread, and leaving it as it was found.

A limit that belongs to the whole process is low exactly while `_holders` is not empty. Each step
here may be repeated, so one that Ctrl-C cut short is mended by taking it again.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import TypeVar

from anypca._backend.interrupts import holding, temporarily
from anypca._linalg.blas_limits import blas_limits

R = TypeVar("R")

_POLL_SECONDS = 0.001

_holders: set[int] = set()  # the threads that want BLAS on one thread
_lenders: set[int] = set()  # those that have let go of it for the length of one LAPACK call
_lock = threading.RLock()  # guards both. Nothing under it waits for a thread that may want it


def _locked(function: Callable[[], R]) -> Callable[[], R]:
    return wraps(function)(partial(holding, _lock, function))


@_locked
def hold() -> int:
    """Keep BLAS on one thread until this thread calls `release`. Return how many it was allowed."""
    _holders.add(threading.get_ident())
    for limit in blas_limits():
        limit.lower()
    allowed = [limit.allowed for limit in blas_limits() if limit.tells_allowance]
    return min(allowed) if allowed else _allowed_by_environment()


@_locked
def release() -> None:
    _holders.discard(threading.get_ident())
    for limit in reversed(blas_limits()):
        if limit.per_thread or not _holders:
            limit.restore()


def hold_in_worker() -> None:
    """For a thread that works for a holder, and that ends before the holder lets go."""
    for limit in blas_limits():
        if limit.per_thread:
            limit.lower()


def lent() -> AbstractContextManager[object]:
    """Let a holder's next LAPACK call use BLAS's threads, unless another fit holds them too."""
    return temporarily(_lend, _take_back)


@_locked
def _lend() -> None:
    _lenders.add(threading.get_ident())
    release()


def _take_back() -> None:
    _lenders.discard(threading.get_ident())  # before the lock, under which a fork waits for it
    hold()


def _allowed_by_environment() -> int:
    """For a BLAS that threadpoolctl cannot see, such as Apple's Accelerate."""
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        if (text := os.environ.get(name, "")).isdigit() and int(text) > 0:
            return int(text)
    return os.cpu_count() or 1


def _before_fork() -> None:
    """OpenBLAS stops its threads at a fork, and a call that was using them would never return."""
    _lock.acquire()
    while _lenders - {threading.get_ident()}:
        time.sleep(_POLL_SECONDS)


def _after_fork_in_child() -> None:
    """The fits of the parent do not go on here, so they would never let go."""
    if _holders:
        _holders.clear()
        release()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_after_fork_in_child
    )
