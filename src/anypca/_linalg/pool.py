"""Threads that run the tasks of one caller, which may be interrupted at any moment.

It cannot deadlock: workers wait only for the next task, and the caller waits only for a task that
it has handed in, or for workers that it has told to stop. They meet in queues that are written in
C. The futures of `concurrent.futures` would not do, as Ctrl-C can leave their locks held.
"""

import _thread
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class _Task(Generic[R]):
    def __init__(self, function: Callable[[], R]) -> None:
        self._function = function
        self._context = contextvars.copy_context()  # carries NumPy's error state
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome.put((self._context.run(self._function), None))
        except BaseException as error:
            self._outcome.put((None, error))

    def result(self) -> R:
        value, error = self._outcome.get()
        if error is None:
            return value
        try:
            raise error
        finally:
            del error  # whose traceback would keep this frame, and the fit's arrays, in a cycle


class Pool:
    """At most `size` threads. Each starts when it is first needed, and begins with `prepare`."""

    def __init__(self, size: int, prepare: Callable[[], None]) -> None:
        self._size, self._prepare = size, prepare
        self._tasks: SimpleQueue[_Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._starting = threading.RLock()
        self._closed = False

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order, with few waiting at a time. It may be left unfinished."""
        self._grow(min(self._size, len(items)))
        pending: deque[_Task[R]] = deque()
        for item in items:
            pending.append(_Task(partial(function, item)))
            self._tasks.put(pending[-1])
            if len(pending) > self._size:  # one task more than there are threads keeps all busy
                yield self._wait_for(pending.popleft())
        while pending:
            yield self._wait_for(pending.popleft())

    def close(self) -> None:
        """Drop the tasks that have not begun, and wait for the others. It may be called again."""
        self._closed = True
        self._tasks.put(None)
        with self._starting:
            threads = self._threads  # to which none is added from now on
        for thread in threads:
            thread.join()

    def _wait_for(self, task: _Task[R]) -> R:
        if self._closed:
            raise RuntimeError("The workers have stopped: their fit has ended, or was forked.")
        return task.result()

    def _grow(self, count: int) -> None:
        if len(self._threads) < count:
            # Ctrl-C inside `Thread.start` can leave the new thread stuck. Only the main thread is
            # ever interrupted, so a bare thread, which one call in C starts, does it instead.
            start = _Task(partial(self._start_threads, count))
            _thread.start_new_thread(start.run, ())
            self._wait_for(start)

    def _start_threads(self, count: int) -> None:
        with self._starting:
            while len(self._threads) < count and not self._closed:
                thread = threading.Thread(target=self._work, name="anypca", daemon=True)
                thread.start()
                self._threads.append(thread)

    def _work(self) -> None:
        self._prepare()
        while (task := self._tasks.get()) and not self._closed:
            task.run()
            del task  # or its arrays would stay until the next one comes
        self._tasks.put(None)  # for the next worker
