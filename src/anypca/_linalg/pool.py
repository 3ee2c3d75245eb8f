"""Threads that help one caller with its tasks. The caller may be interrupted at any moment.

It cannot deadlock: the threads wait only for the next task, and the caller waits only for a task
that one of them has taken, or for them to stop. They meet in queues that are written in C.
The futures of `concurrent.futures` would not do, as Ctrl-C can leave their locks held.
"""

import _thread
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# The caller hands in no task while it runs one, so each worker has to find its next one waiting.
_TASKS_PER_WORKER = 2


class _Task(Generic[R]):
    def __init__(self, function: Callable[[], R]) -> None:
        self._function = function
        self._context = contextvars.copy_context()  # carries NumPy's error state
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    @property
    def is_done(self) -> bool:
        return not self._outcome.empty()

    def run(self, kept: type[BaseException]) -> None:
        """An error of the kind that is `kept` is raised by `result`, and any other at once."""
        try:
            self._outcome.put((self._context.run(self._function), None))
        except kept as error:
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
    """At most `size` workers, of which the caller is one.

    Each of the others is a thread that starts when it is first needed, and begins with `prepare`.
    """

    def __init__(self, size: int, prepare: Callable[[], None]) -> None:
        self._size, self._prepare = size, prepare
        self._tasks: SimpleQueue[_Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._wanted = 0  # threads, of which some may not have started yet
        self._starting = threading.RLock()
        self._closed = False
        self._process = os.getpid()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order, with few waiting at a time. It may be left unfinished."""
        self._grow(min(self._size, len(items)) - 1)
        pending: deque[_Task[R]] = deque()
        for item in items:
            pending.append(_Task(partial(function, item)))
            self._tasks.put(pending[-1])
            if len(pending) == _TASKS_PER_WORKER * self._size:
                yield self._finish(pending.popleft())
        while pending:
            yield self._finish(pending.popleft())

    def close(self) -> None:
        """Drop the tasks that have not begun, and wait for the others. It may be called again."""
        self._closed = True
        if os.getpid() != self._process:  # a fork has none of the threads, and may find a lock held
            return
        self._tasks.put(None)
        with self._starting:
            threads = self._threads  # to which none is added from now on
        for thread in threads:
            thread.join()

    def _finish(self, task: _Task[R]) -> R:
        """Run tasks that no thread has taken, until this one is done or none is left."""
        if self._closed:
            raise RuntimeError("The workers have stopped: their fit has ended, or was forked.")
        with suppress(Empty):
            while not task.is_done and (waiting := self._tasks.get_nowait()):
                waiting.run(kept=Exception)  # Ctrl-C does not wait for its turn
        return task.result()

    def _grow(self, count: int) -> None:
        """If the system allows no more threads, the caller and those that exist do all the work."""
        if self._wanted < count:
            self._wanted = count
            # Ctrl-C inside `Thread.start` can leave the new thread stuck. Only the main thread is
            # ever interrupted, so a bare thread, which one call in C starts, does it instead.
            with suppress(RuntimeError):
                _thread.start_new_thread(self._start_threads, ())

    def _start_threads(self) -> None:
        with self._starting, suppress(RuntimeError):
            while len(self._threads) < self._wanted and not self._closed:
                thread = threading.Thread(target=self._work, name="anypca", daemon=True)
                thread.start()
                self._threads.append(thread)

    def _work(self) -> None:
        self._prepare()
        while (task := self._tasks.get()) and not self._closed:
            task.run(kept=BaseException)
            del task  # or its arrays would stay until the next one comes
        self._tasks.put(None)  # for the next thread
