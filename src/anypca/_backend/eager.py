"""Keeping fits away from `torch.compile`, which cannot trace their threads and their NumPy."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """`torch.compiler.disable`, without importing torch or its compiler, which takes seconds.

    Asking whether the compiler is running would not do. It skips a frame that holds no tensor,
    such as this wrapper's, and still compiles those that the frame calls.
    """
    disabled: Callable[P, R] | None = None

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:  # so nothing has been compiled
            return function(*args, **kwargs)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*args, **kwargs)

    return call
