"""`with` blocks that clean up whenever Ctrl-C comes.

Python can raise KeyboardInterrupt on entering any function that is written in Python. That includes
an `__exit__`, whose work is then never done. So a `with` block that changes the state of the
process takes its context from here, and not from `contextlib`.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class _Closing(io.IOBase):
    """`contextlib.closing`, with the `__exit__` of files: it is in C, and calls `self.close()`."""


def interrupt_safe(
    function: Callable[P, Iterator[None]],
) -> Callable[P, AbstractContextManager[object]]:
    """Like `contextlib.contextmanager`, but the generator is sure to be resumed after its `yield`.

    As with `open`, it is the call that starts the work. The generator does not see the errors of
    the `with` block.
    """

    @wraps(function)
    def start(*args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[object]:
        steps, context = function(*args, **kwargs), _Closing()
        try:
            next(steps)
            context.close = partial(next, steps, None)  # type: ignore[method-assign]
            return context
        except BaseException:
            steps.close()  # type: ignore[attr-defined]
            raise

    return start


@interrupt_safe
def temporarily(change: Callable[[], object], undo: Callable[[], object]) -> Iterator[None]:
    """Call `change` before the block and `undo` after it.

    If either is interrupted, `undo` is called from its start. So it has to be right after any part
    of `change`, and after any part of itself.
    """
    try:
        change()
        yield
        undo()
    except BaseException:
        undo()
        raise


def holding(lock: Any, function: Callable[[], R]) -> R:
    """Call `function` under a reentrant `lock`, which is let go whatever happens."""
    was_held = lock._is_owned()
    try:
        with lock:
            return function()
    except BaseException:
        # Python can skip the exit of a `with` block: 3.14 does if Ctrl-C comes as it is entered.
        while not was_held and lock._is_owned():
            lock.release()
        raise
