"""What a fit has to leave as it found it, and ways to cut a fit short."""

import gc
import itertools
import sys
import threading
import time
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController


@cache
def _blas_libraries():
    return ThreadpoolController().select(user_api="blas").lib_controllers


def blas_threads():
    return [library.get_num_threads() for library in _blas_libraries()]


def process_state():
    torch = sys.modules.get("torch")
    return blas_threads(), np.geterr(), torch and torch.is_grad_enabled()


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "anypca"]


def assert_workers_stop():
    """Ctrl-C in `Thread.join` can return a moment before an idle thread is gone."""
    deadline = time.monotonic() + 10
    while workers():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def interrupt_at_every_step(action):
    """Run `action` again and again, with Ctrl-C at its first step, at its second, and so on.

    A step is a call or a line, in any library. Each error is yielded while its traceback is alive,
    as it stays in a notebook, so that nothing is cleaned up only by being collected.
    """
    for step in itertools.count():
        trace, previous = _Interrupter(step), sys.gettrace()
        gc.disable()  # Python would discard an interrupt in a callback of the collector, as JAX has
        sys.settrace(trace)
        try:
            action()
        except KeyboardInterrupt as error:
            sys.settrace(previous)
            yield error
        else:
            assert trace.steps_left >= 0, "the interrupt was swallowed"
            return
        finally:
            sys.settrace(previous)
            gc.enable()


class _Interrupter:
    def __init__(self, steps):
        self.steps_left = steps

    def __call__(self, frame, event, _):
        code = frame.f_code
        if code.co_name in ("__del__", "<genexpr>") or "weakref" in code.co_filename:
            return None  # Python discards the errors of finalisers
        if event in ("call", "line"):
            self.steps_left -= 1
            if self.steps_left == -1:
                raise KeyboardInterrupt
        return self
