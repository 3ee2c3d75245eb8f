"""Holding BLAS to one thread, and leaving it as it was found.

A limit that belongs to the whole process is low exactly while `_holders` is not empty. Each step
here may be repeated, so one that Ctrl-C or a fork cut short is mended by taking it again.

threadpoolctl finds the libraries, but their own functions set the limits. Its setters depend on
its version: the newer ones give OpenBLAS to the first thread that calls them, and then silently
ignore all others, the user's included.
"""

import itertools
import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from anypca._backend.interrupts import temporarily

_POLL_SECONDS = 0.001

_holders: set[int] = set()  # the threads that want BLAS on one thread
_lenders: set[int] = set()  # those that have let go of it for the length of one LAPACK call
# Guards both. Nothing that runs under it waits for a thread that may want it.
_lock = threading.RLock()


class _Limit:
    """The number of threads of one library, where the whole process shares that number."""

    per_thread = False

    def __init__(self, read: Callable[[], int], write: Callable[[int], int]) -> None:
        self._read, self._write = read, write
        self.allowed = 1  # while the limit is lowered, what it was before

    def lower(self) -> None:
        if (current := self._read()) > 1:
            self.allowed = current
            self._write(1)

    def restore(self) -> None:
        if self.allowed > 1 and self._read() == 1:  # or else the user has set it since
            self._write(self.allowed)
        self.allowed = 1


class _OpenMpLimit(_Limit, threading.local):
    per_thread = True


class _MklLimit(_Limit, threading.local):
    """A thread that has no limit of its own follows that of the process, and has to go on so."""

    per_thread = True

    def __init__(self, read: Callable[[], int], write: Callable[[int], int]) -> None:
        super().__init__(read, write)
        self._replaced: list[int] = []

    def lower(self) -> None:
        if (current := self._read()) > 1:
            self.allowed = current
            # Only the setter tells the thread's own limit, or 0 for none. `extend` calls it and
            # stores the answer in one step, which an assignment would not.
            self._replaced.extend(map(self._write, [1]))

    def restore(self) -> None:
        if self._replaced:
            self._write(self._replaced[0])
        self.allowed, self._replaced = 1, []


@cache
def _found() -> list[_Limit]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    # FlexiBLAS only passes calls on to another library, which is listed too.
    return [_limit_of(library) for library in libraries if library.internal_api != "flexiblas"]


def _limit_of(library: Any) -> _Limit:
    functions = library.dynlib
    if library.internal_api == "mkl":
        return _MklLimit(functions.MKL_Get_Max_Threads, functions.MKL_Set_Num_Threads_Local)
    if library.internal_api == "openblas":
        if library.threading_layer == "openmp" and hasattr(functions, "omp_set_num_threads"):
            return _OpenMpLimit(functions.omp_get_max_threads, functions.omp_set_num_threads)
        for prefix, suffix in itertools.product(("", "scipy_"), ("", "64_", "_64")):
            read, write = (f"{prefix}openblas_{v}_num_threads{suffix}" for v in ("get", "set"))
            if hasattr(functions, write):
                return _Limit(functions[read], functions[write])
    return _Limit(library.get_num_threads, library.set_num_threads)


def hold() -> int:
    """Keep BLAS on one thread until this thread calls `release`. Return how many it was allowed."""
    with _lock:
        _holders.add(threading.get_ident())
        limits = _found()
        for limit in limits:
            limit.lower()
        return min([limit.allowed for limit in limits]) if limits else _allowed_by_environment()


def release() -> None:
    with _lock:
        _holders.discard(threading.get_ident())
        for limit in _found():
            if limit.per_thread or not _holders:
                limit.restore()


def hold_in_worker() -> None:
    """For a thread that works for a holder, and that ends before the holder lets go."""
    for limit in _found():
        if limit.per_thread:
            limit.lower()


def lent() -> AbstractContextManager[object]:
    """Let a holder's next LAPACK call use BLAS's threads, unless another fit holds them too."""

    def lend() -> None:
        with _lock:
            _lenders.add(threading.get_ident())
            release()

    def take_back() -> None:
        _lenders.discard(threading.get_ident())  # before the lock, under which a fork waits for it
        hold()

    return temporarily(lend, take_back)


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
