"""The imitation's `cupyx`."""

from contextlib import contextmanager

from cupy.linalg import on_failure


@contextmanager
def errstate(*, linalg=None):
    token = on_failure.set(linalg or on_failure.get())
    try:
        yield
    finally:
        on_failure.reset(token)
