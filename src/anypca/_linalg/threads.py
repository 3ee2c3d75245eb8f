"""Worker threads in place of BLAS threads.

OpenBLAS barely threads a narrow product, and its threads spin while they wait. So while any fit
runs, BLAS is held to one thread, and as many workers as the user allowed it take a block each.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_serial = contextvars.ContextVar("anypca_serial", default=False)


@cache
def _blas_libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _limit_blas(limits: Sequence[int]) -> None:
    for library, limit in zip(_blas_libraries(), limits, strict=True):
        library.set_num_threads(limit)


class _Workers:
    """A counted context: the BLAS limit is process-wide, so the last one to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limits: list[int] = []
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limits = [library.get_num_threads() for library in _blas_libraries()]
                _limit_blas([1] * len(self._limits))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                if self._pool is not None:
                    self._pool.shutdown(cancel_futures=True)
                    self._pool = None
                _limit_blas(self._limits)

    def count(self) -> int:
        """How many workers the caller may use. It must be inside this context."""
        return 1 if _serial.get() else min(self._limits, default=1)

    def map(self, function: Callable[[T], R], items: Sequence[T], most: int) -> Iterator[R]:
        """Results in order, from at most `most` workers, with few results waiting at a time."""
        with self:
            workers = min(self.count(), most, len(items))
            if workers <= 1:
                yield from map(function, items)
                return
            # One task more than the pool has threads keeps them all busy.
            window = workers + (workers == self.count())
            pending: deque[Future[R]] = deque()
            for item in items:
                pending.append(self._submit(function, item))
                if len(pending) >= window:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _submit(self, function: Callable[[T], R], item: T) -> Future[R]:
        with self._lock:
            if self._pool is None:
                # Builds of BLAS on OpenMP keep their limit per thread.
                single = [1] * len(self._limits)
                self._pool = ThreadPoolExecutor(min(self._limits), "anypca", _limit_blas, (single,))
            pool = self._pool
        context = contextvars.copy_context()  # carries NumPy's error state
        context.run(_serial.set, True)
        return pool.submit(context.run, function, item)

    @contextmanager
    def lent_to_blas(self) -> Iterator[None]:
        """Give the threads back for one large call that workers cannot share."""
        with self:
            if self.count() > 1:
                _limit_blas(self._limits)
            try:
                yield
            finally:
                _limit_blas([1] * len(self._limits))


WORKERS = _Workers()


@contextmanager
def serial() -> Iterator[None]:
    """Use no workers in this thread, because the caller already runs one task per core."""
    token = _serial.set(True)
    try:
        yield
    finally:
        _serial.reset(token)
